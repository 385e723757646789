"""Read and write LIBSVM's model files, of all five types and any number of classes."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from svmqp.files.cells import parse_number
from svmqp.files.libsvm.conversion import as_libsvm_model
from svmqp.files.libsvm.liblinear import parse_liblinear_model
from svmqp.files.libsvm.predictor import (
    CLASSIFIERS,
    PARAMETERS,
    SVM_TYPES,
    LibsvmModel,
    file_kernel,
)
from svmqp.files.libsvm.ranges import beside, remove_ours, write_ranges
from svmqp.files.libsvm.rows import MAX_INDEX, parse_libsvm, row_texts, with_width
from svmqp.files.text import read_text
from svmqp.kernels import Gaussian, Kernel, Linear, Polynomial
from svmqp.support.arrays import Matrix, Rows
from svmqp.support.atomic import FilePath, replacing
from svmqp.support.errors import InputError


def read_libsvm_model(path: FilePath) -> LibsvmModel:
    """Read what `svm-train` wrote, of any type and with any kernel, or a LIBLINEAR model.

    Args:
        path: The model file, plain or compressed.

    Returns:
        A model that predicts as LIBSVM does, and that `svmqp.audit` takes.

    Raises:
        InputError: If the file is unreadable, damaged or not such a model.
    """
    text = read_text(path)
    return PARSERS.get(first_word(text), parse_libsvm_model)(text, str(path))


def first_word(text: str) -> str:
    return "".join(text.split(maxsplit=1)[:1])


def parse_libsvm_model(text: str, source: str) -> LibsvmModel:
    head, *body = re.split(r"^[ \t]*SV[ \t]*$", text, maxsplit=1, flags=re.MULTILINE)
    fields = {words[0]: words[1:] for line in head.split("\n") if (words := line.split())}
    if not body or "svm_type" not in fields:
        raise InputError(f"{source} is not a whole LIBSVM model. Give a file that svm-train wrote.")
    for name, allowed in (("svm_type", SVM_TYPES), ("kernel_type", [*PARAMETERS])):
        if (found := " ".join(fields.get(name, []))) not in allowed:
            raise InputError(
                f"{source} has {name} {found!r}. svmqp reads {' or '.join(allowed)} only."
            )

    def numbers(name: str, count: int = 1) -> list[float]:
        try:
            values = [float(word) for word in fields.get(name, [])]
        except ValueError:
            values = []
        if len(values) != count or not np.isfinite(values).all():
            raise InputError(f"{source} needs a line '{name}' with {count} finite number(s).")
        return values

    def whole(name: str, count: int) -> tuple[int, ...]:
        if any(value % 1 for value in numbers(name, count)):
            raise InputError(f"{source} needs whole numbers in its line '{name}'.")
        return tuple(map(int, numbers(name, count)))

    svm_type, kind = fields["svm_type"][0], fields["kernel_type"][0]
    stated = {k: (whole if k == "degree" else numbers)(k, 1)[0] for k in PARAMETERS[kind]}
    kernel = file_kernel(kind, **stated)
    (k,), (total,), classifies = whole("nr_class", 1), whole("total_sv", 1), svm_type in CLASSIFIERS
    if k < 1 or k != (len(fields.get("label", [])) if classifies else 2):
        raise InputError(
            f"{source} has nr_class {k}, which does not fit its labels or its svm_type. "
            "Give a model that svm-train wrote."
        )
    rho = numbers("rho", k * (k - 1) // 2)
    labels, counts = (whole("label", k), whole("nr_sv", k)) if classifies else ((), ())
    if len(set(labels)) < len(labels) or min(counts, default=0) < 0:
        raise InputError(f"{source} repeats a label or has a negative nr_sv. Copy it again.")
    vectors, coefficients = _vectors(body[0], max(k - 1, 1), source, head.count("\n") + 1)
    if not vectors.shape[0] == total == sum(counts or [total]):
        raise InputError(
            f"{source} announces {total} support vectors but holds "
            f"{vectors.shape[0]}. It may be cut short; copy it again."
        )
    if not _last_line_is_whole(body[0], vectors.shape[1] - 1):
        raise InputError(
            f"{source} stops within its last line. It may be cut short; copy it again, or end "
            "that line if it is whole."
        )
    if kernel.is_precomputed:
        vectors = _row_selectors(vectors, source)
    first = 0 if (vectors.indices == 0).any() else 1
    vectors = with_width(vectors, max(vectors.shape[1], 2))[:, first:]
    features = range(first, first + vectors.shape[1])
    offsets, coefficients = (np.array(rho), coefficients) if k != 2 else (rho[0], coefficients[0])
    return LibsvmModel(kernel, labels, offsets, coefficients, vectors, features, svm_type, counts)


PARSERS = {"svm_type": parse_libsvm_model, "solver_type": parse_liblinear_model}  # by first word


def _vectors(body: str, count: int, source: str, first_line: int) -> tuple[Rows, Matrix]:
    """Return the vectors, and as a column for each the `count` coefficients that start its line."""
    lines, table = body.split("\n"), []
    for number, line in enumerate(lines):
        if not (words := line.partition("#")[0].split(maxsplit=count)):
            continue
        table.append([parse_number(word, ".") for word in words[:count]])
        if len(words) < count or not np.isfinite(table[-1]).all():
            raise InputError(
                f"{source}, line {first_line + number} must start with {count} finite "
                "coefficient(s). It may be cut short; copy it again."
            )
        lines[number] = " ".join(words[count - 1 :])
    vectors = parse_libsvm("\n".join(lines), source, first_line)[0]
    return vectors, np.reshape(table, (-1, count)).T.copy()


def _row_selectors(vectors: Rows, source: str) -> Rows:
    """Return each vector "0:j" of a precomputed kernel as the unit vector that picks index j."""
    numbers = vectors[:, [0]].toarray().ravel()
    if ((numbers < 1) | (numbers > MAX_INDEX) | (numbers % 1 != 0)).any():
        raise InputError(
            f"{source} has a precomputed kernel, so each vector must read '0:j' for its training "
            "row j, counted from 1. Give a model that svm-train wrote."
        )
    entries = np.ones(len(numbers)), numbers.astype(np.intp), np.arange(len(numbers) + 1)
    return sp.csr_array(entries, shape=(len(numbers), int(numbers.max(initial=1)) + 1))


def _last_line_is_whole(body: str, last_index: int) -> bool:
    """Return whether the last vector is complete.

    LIBSVM ends each vector with a space and a newline. Editors may remove the newline. Without
    it, the line is trusted only if it reaches the last feature.
    """
    last = body.rpartition("\n")[2]
    spaced = last.endswith(" ") or " \n" not in body
    return not last.strip() or (spaced and last.split()[-1].startswith(f"{last_index}:"))


def write_libsvm_model(solution: Any, path: FilePath, *, zero_based: bool | None = None) -> None:
    """Write a model that LIBSVM loads, with every digit kept.

    If the solution has a scaling, svm-scale's range file is written beside it, as `path`.range.

    Args:
        solution: A Solution, a one-against-one result or a fitted svmqp estimator.
        path: The file to write.
        zero_based: Whether to count features from 0. By default they count as in the file that X
            was read from, or else from 1.

    Raises:
        InputError: If the format cannot hold the labels or the kernel, or f accurately enough.
        NotApplicableError: For a modified model or one of your own, or a decision function that
            LIBSVM cannot state.
        ConvergenceError: If the solution is not optimal.
    """
    model = as_libsvm_model(solution)
    if zero_based is not None:
        first = 0 if zero_based else 1
        model = replace(model, features=range(first, first + len(model.features)))
    fields = {
        "svm_type": [model.svm_type],
        **_kernel_fields(model.kernel),
        "nr_class": [max(len(model.labels), 2)],
        "total_sv": [model.vectors.shape[0]],
        "rho": np.ravel(model.rho).tolist(),
        "label": model.labels,
        "nr_sv": model.counts,
    }
    head = [" ".join([name, *map(str, values)]) for name, values in fields.items() if values]
    rows = row_texts(model.vectors, model.features.start, 17)
    if rows and len(model.features) - 1 not in model.vectors.nonzero()[1]:
        rows[0] += f" {model.features[-1]}:0"  # so that the file shows the data's width
    if rows and model.features.start == 0 and not any(row.startswith("0:") for row in rows):
        rows[0] = f"0:0 {rows[0]}"  # and that it counts from 0
    table = zip(np.atleast_2d(model.coefficients).T.tolist(), rows, strict=True)
    body = [" ".join([*map(repr, coefficients), row, ""]) for coefficients, row in table]
    with replacing(path) as draft:
        draft.write_bytes("\n".join([*head, "SV", *body, ""]).encode())
        if model.scaling is not None:
            write_ranges(model.scaling, model.features, beside(path))
    if model.scaling is None:
        remove_ours(beside(path))


def _kernel_fields(kernel: Kernel) -> dict[str, Any]:
    """Return the header lines that state a kernel."""
    if kernel == Linear():
        return {"kernel_type": ["linear"]}
    if isinstance(kernel, Gaussian):
        return {"kernel_type": ["rbf"], "gamma": [kernel.gamma]}
    assert isinstance(kernel, Polynomial)  # svm_type_of has refused any other
    parameters = {"degree": [kernel.degree], "gamma": [kernel.gamma], "coef0": [kernel.offset]}
    return {"kernel_type": ["polynomial"], **parameters}
