"""`read_data`: recognise a file's format, check the options against it, and call its reader."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from svmqp.files.cells import option
from svmqp.files.dataset import TARGETS, Dataset, ReadOptions, Template, targets_of
from svmqp.files.libsvm.dataset import is_libsvm, read_libsvm
from svmqp.files.libsvm.predictor import REGRESSORS, LibsvmModel
from svmqp.files.libsvm.rows import is_unlabelled
from svmqp.files.tables.arff import is_arff, read_arff
from svmqp.files.tables.binary import PARQUET, WORKBOOK, as_csv, binary_format
from svmqp.files.tables.delimited import read_delimited
from svmqp.files.text import as_text, read_bytes
from svmqp.machines.base import needs_diagonal
from svmqp.solving.pairs import OneAgainstOne
from svmqp.solving.solution import Solution
from svmqp.support.atomic import FilePath
from svmqp.support.errors import InputError
from svmqp.support.inputs import one_of, positive_integer
from svmqp.support.tables import KernelValues


class DataFormat(NamedTuple):
    """A format of data files. To add one, write its functions in a file and list it in FORMATS."""

    description: str
    """How an error message goes on after "the file is"."""
    matches: Callable[[str], bool]
    read: Callable[[str, ReadOptions], Dataset]
    options: tuple[str, ...]
    """Those of FORMAT_OPTIONS that apply to it. The others are refused."""
    is_unlabelled: Callable[[str], bool] = lambda text: False
    """Whether the text itself shows that there is no y."""


COLUMN_OPTIONS = ("label", "drop", "categorical", "drop_incomplete")
LAYOUT_OPTIONS = ("header", "delimiter", "decimal")
INDEX_OPTIONS = ("zero_based", "n_features")
FORMAT_OPTIONS = (*COLUMN_OPTIONS, *INDEX_OPTIONS, *LAYOUT_OPTIONS)
FORMATS = {  # a file has the first format that matches
    "arff": DataFormat("in ARFF", is_arff, read_arff, COLUMN_OPTIONS),
    "libsvm": DataFormat("in LIBSVM format", is_libsvm, read_libsvm, INDEX_OPTIONS, is_unlabelled),
    "table": DataFormat(
        "a table", lambda text: True, read_delimited, COLUMN_OPTIONS + LAYOUT_OPTIONS
    ),
}


def read_data(
    path: FilePath,
    *,
    label: str | int | None = None,
    drop: Sequence[str | int] = (),
    classes: Sequence[Any] | None = None,
    drop_incomplete: bool = False,
    like: Dataset | Solution | OneAgainstOne | LibsvmModel | None = None,
    format: str | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    zero_based: bool | None = None,
    n_features: int | None = None,
    targets: str | None = None,
    categorical: Sequence[str | int] = (),
    sheet: str | None = None,
) -> Dataset:
    """Read LIBSVM format, ARFF, CSV, TSV, Parquet or a workbook. See docs/reference/data.md.

    A text column with few values becomes a 0/1 column for each value.

    Args:
        path: The file.
        label: A table's label column, by name in any letter case or by number from 1.
        drop: Columns to leave out, given in the same way.
        classes: Keep only the rows with these labels.
        drop_incomplete: Leave out a table's rows that have missing values.
        like: A solution, a LIBSVM model or the training Dataset, whose features this file must
            line up with.
        format: "libsvm", "table" or "arff". By default the content decides.
        header: Whether a CSV or TSV file has a header, if it leaves that unclear.
        delimiter: Its character between cells, likewise.
        decimal: Its decimal mark, "." or ",", likewise.
        zero_based: Whether LIBSVM indices count from 0.
        n_features: Pad LIBSVM rows with zeros to this width.
        targets: What y is: "classes", "numbers" or "none". It follows `like`, or else is
            "classes", or "none" for LIBSVM format without labels.
        categorical: Further columns to read as categories, such as numeric codes.
        sheet: The name of a workbook's sheet, if several have data.

    Returns:
        A Dataset, which unpacks as X, y. Its `notes` list every choice that was made.

    Raises:
        InputError: If the file is unreadable or ambiguous, or an option does not apply to it.
    """
    content, categorical = read_bytes(path), _as_list(categorical)
    stored_as = binary_format(content)
    if sheet is not None and stored_as != WORKBOOK:
        raise InputError(
            f"{path} is no workbook, so it has no sheets. Leave out {option('sheet')}."
        )
    if stored_as:
        text, declared = as_csv(content, str(path), sheet, "," if decimal == "," else ".")
        format, delimiter = format or "table", ","
        header, categorical = stored_as == PARQUET or header, categorical + declared
    else:
        text = as_text(content, path)
    del content
    template = None if like is None else _template_of(like)
    if format is None:
        format = next(name for name, each in FORMATS.items() if each.matches(text))
    kind = FORMATS[one_of("format", format, tuple(FORMATS))]
    if targets is None and template:
        targets = template.targets
    elif targets is None:
        targets = "none" if kind.is_unlabelled(text) else "classes"
    if one_of("targets", targets, TARGETS) == "numbers" and classes is not None:
        raise InputError(f"Numeric targets have no classes. Leave out {option('classes')}.")
    has_own_width = "n_features" not in kind.options  # then the option states the model's
    if has_own_width and n_features is not None and template and template.may_be_wider:
        width, n_features = max(positive_integer("n_features", n_features), template.width), None
        template = replace(template, features=None, width=width)
    options = ReadOptions(
        source=str(path),
        targets=targets,
        classes=classes,
        like=template,
        label=label,
        drop=_as_list(drop) or None,
        categorical=categorical or None,
        drop_incomplete=drop_incomplete or None,
        header=header,
        delimiter=delimiter,
        decimal=decimal,
        zero_based=zero_based,
        n_features=n_features,
    )
    for name in FORMAT_OPTIONS:
        if name not in kind.options and vars(options)[name] is not None:
            raise InputError(
                f"{path} is {kind.description}, to which {option(name)} does not apply. "
                f"Leave it out, or correct the format with {option('format')}."
            )
    data = kind.read(text, options)
    return replace(data, notes=(stored_as, *data.notes[1:])) if stored_as else data


def _as_list(columns: Sequence[str | int]) -> list[str | int]:
    return [columns] if isinstance(columns, str | int) else list(columns)


def _template_of(like: object) -> Template:
    """Return what a model, or its training data, expects of a new file."""
    if isinstance(like, Dataset):
        return Template(
            features=like.features,
            width=like.X.shape[1],
            targets=like.targets,
            classes=list(set(like.y)) if like.y is not None and like.targets == "classes" else [],
            label=like.label,
            kernel_values=isinstance(like.X, KernelValues),
        )
    if isinstance(like, LibsvmModel):
        regresses = like.svm_type in REGRESSORS
        return Template(
            features=like.features,
            width=len(like.features),
            targets="classes" if like.labels else "numbers" if regresses else "none",
            classes=sorted(like.labels),
            may_be_wider=True,
            kernel_values=like.kernel.is_precomputed,
        )
    if not isinstance(like, Solution | OneAgainstOne):
        raise InputError(
            "like must be a Solution, or what read_data returned for the training file."
        )
    data = (like if isinstance(like, Solution) else like.solutions[0, 1]).data
    precomputed, targets = data.kernel.is_precomputed, targets_of(data.task)
    return Template(
        features=data.columns,
        width=like.n if precomputed and isinstance(like, OneAgainstOne) else data.X.shape[1],
        targets=targets,
        classes=like.classes.tolist() if targets == "classes" else [],
        label=data.label,
        ignores_new_features=data.kernel.is_of_inner_products and not needs_diagonal(data),
        kernel_values=precomputed,
    )
