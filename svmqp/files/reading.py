"""Read a data file: tell its format, and check the options against it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from svmqp.files.cells import SAMPLE_SIZE, NeedsText, first_lines, option
from svmqp.files.dataset import TARGETS, Dataset, Template, template_of
from svmqp.files.libsvm.rows import SPACED_VALUE, is_unlabelled
from svmqp.files.libsvm_dataset import from_libsvm
from svmqp.files.tables import columns
from svmqp.files.tables.arff import is_arff, read_arff
from svmqp.files.tables.dataset import from_table
from svmqp.files.tables.table import read_grid
from svmqp.files.text import read_text
from svmqp.support.atomic import FilePath
from svmqp.support.errors import InputError
from svmqp.support.inputs import one_of, positive_integer
from svmqp.support.tables import KernelValues, NamedColumns

LIBSVM_START = re.compile(r"\s*[^\s,;#]++\s+\w+:[^\s,;:]+(\s+\w+:|\s*(#|$))")
# With commas inside, a line shows its format only if it is all indices and numbers.
LIBSVM_WITH_COMMAS = re.compile(r"\s*[-+.\deE,]++ +(\d+:[-+.\deE]+(,\d+)?(\s+|$))+(#|$)")
SEVERAL_FIELDS = re.compile(r"[^\s#,;|]*[\s,;|]+[^\s#]")


def read_data(
    path: FilePath,
    *,
    label: str | int | None = None,
    drop: Sequence[str | int] = (),
    classes: Sequence[Any] | None = None,
    drop_incomplete: bool = False,
    like: Any = None,
    format: str | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    zero_based: bool | None = None,
    n_features: int | None = None,
    targets: str | None = None,
) -> Dataset:
    """Read LIBSVM format, ARFF, CSV or TSV, plain or compressed.

    docs/files.md describes the options.

    label, drop: columns of a table, by name in any letter case or by number from 1.
    classes: keep the rows with these labels.
    like: a Solution or the training Dataset, whose features this file must line up with.
    targets: what y is: "classes", "numbers" or "none". It follows `like`, or else is "classes",
    or "none" for LIBSVM format without labels.
    """
    text, source = read_text(path), str(path)
    template = None if like is None else _template(like)
    if targets is None and template:
        targets = template.targets
    elif targets is None:
        targets = (
            "none" if format != "table" and is_unlabelled(text) and _is_libsvm(text) else "classes"
        )
    if one_of("targets", targets, TARGETS) == "numbers" and classes is not None:
        raise InputError(f"Numeric targets have no classes. Leave out {option('classes')}.")
    drop = [drop] if isinstance(drop, str | int) else list(drop)
    if format is None:
        format = "arff" if is_arff(text) else "libsvm" if _is_libsvm(text) else "table"
    table_options = {
        "label": label,
        "drop": drop or None,
        "drop_incomplete": drop_incomplete or None,
    }
    layout = {"header": header, "delimiter": delimiter, "decimal": decimal}
    if one_of("format", format, ("libsvm", "table", "arff")) == "libsvm":
        _refuse_unused(table_options | layout, f"{source} is in LIBSVM format")
        return from_libsvm(text, source, targets, classes, template, zero_based, n_features)
    if template and template.may_be_wider and n_features is not None:
        width, n_features = max(positive_integer("n_features", n_features), template.width), None
        template = replace(template, features=None, width=width)
    _refuse_unused({"zero_based": zero_based, "n_features": n_features}, f"{source} is a table")
    dataset = partial(
        from_table,
        source=source,
        label=label,
        drop=drop,
        targets=targets,
        classes=classes,
        drop_incomplete=drop_incomplete,
        like=template,
    )
    if format == "arff":
        _refuse_unused(layout, f"{source} is in ARFF")
        found = dataset(read_arff(text, source))
        X = found.X.to_numpy().view(NamedColumns)
        X.names = tuple(found.features)
        return replace(found, X=X)
    decimal = decimal and one_of("decimal", decimal, (".", ","))
    mentioned = [label, *drop, *columns.LABEL_NAMES, template and template.label]
    names = {str(name).casefold() for name in mentioned if name is not None}
    grid = partial(read_grid, text, source, delimiter, decimal, header, names)
    with suppress(NeedsText, InputError):  # only the text can say which cell is at fault
        return dataset(grid(as_text=False))
    return dataset(grid(as_text=True))


def _template(like: Any) -> Template:
    if not isinstance(like, Dataset):
        return template_of(like)
    classes = list(set(like.y)) if like.y is not None and like.targets == "classes" else []
    kernel = isinstance(like.X, KernelValues)
    return Template(
        like.features, like.X.shape[1], like.targets, classes, like.label, kernel_values=kernel
    )


def _is_libsvm(text: str) -> bool:
    """By most lines, since a title such as "Exported 12:30" has the same form."""
    lines = [
        line
        for line in first_lines(SPACED_VALUE.sub(":", text[:SAMPLE_SIZE]))
        if SEVERAL_FIELDS.match(line.strip())
    ]
    if not lines:
        return is_unlabelled(text)
    fitting = [line for line in lines if LIBSVM_START.match(line) or LIBSVM_WITH_COMMAS.match(line)]
    return len(lines) <= 2 * len(fitting)


def _refuse_unused(options: dict[str, Any], reason: str) -> None:
    if given := [name for name, value in options.items() if value is not None]:
        raise InputError(
            f"{reason}, to which {option(given[0])} does not apply. "
            f"Leave it out, or correct the format with {option('format')}."
        )
