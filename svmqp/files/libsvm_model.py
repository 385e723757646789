"""LIBSVM's model files, for binary C-SVC. There f = Σ coef·K − rho is positive for labels[0]."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import scipy.sparse as sp

from svmqp.files.libsvm_data import first_index, parse_libsvm, row_texts, with_width
from svmqp.files.libsvm_predictor import CLASSIFIERS, SVM_TYPES, LibsvmModel
from svmqp.files.numbers import parse_number
from svmqp.files.text import read_text
from svmqp.formulations.base import require_c_svc
from svmqp.kernels import Gaussian, Linear, Polynomial
from svmqp.oracle.adapters import libsvm_kernel
from svmqp.oracle.certify import require_plain_solution
from svmqp.problem.instance import Instance
from svmqp.results.solution import Solution
from svmqp.support.arrays import Matrix, Rows
from svmqp.support.atomic import FilePath, replacing
from svmqp.support.errors import InputError

MOST_DRIFT = 1e-6  # by which f summed from α may differ from the solution's own
PARAMETERS = {"linear": (), "rbf": ("gamma",), "polynomial": ("degree", "gamma", "coef0")}


def read_libsvm_model(path: FilePath) -> LibsvmModel:
    """Read what `svm-train` wrote, of any type, with a linear, polynomial or RBF kernel."""
    return parse_libsvm_model(read_text(path), str(path))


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
    parameters: Any = {"gamma": 1, "degree": 1, "coef0": 0} | {
        k: numbers(k)[0] for k in PARAMETERS[kind]
    }
    kernel: Any = libsvm_kernel(kind, **parameters)
    (k,), (total,), classifies = whole("nr_class", 1), whole("total_sv", 1), svm_type in CLASSIFIERS
    rho = numbers("rho", k * (k - 1) // 2) if len(fields.get("label", "..")) == k > 1 else []
    if not rho or (k > 2 and not classifies):
        raise InputError(
            f"{source} has nr_class {k}, which does not fit its labels or its svm_type. "
            "Give a model that svm-train wrote, for at least two classes if it is a classifier."
        )
    labels, counts = (whole("label", k), whole("nr_sv", k)) if classifies else ((), ())
    if len(set(labels)) < len(labels) or min(counts, default=0) < 0:
        raise InputError(f"{source} repeats a label or has a negative nr_sv. Copy it again.")
    vectors, coefficients = _vectors(body[0], k - 1, source, head.count("\n") + 1)
    if not vectors.shape[0] == total == sum(counts or [total]):
        raise InputError(
            f"{source} announces {total} support vectors but holds "
            f"{vectors.shape[0]}. It may be cut short; copy it again."
        )
    if not _ends_whole(body[0], vectors.shape[1] - 1):
        raise InputError(
            f"{source} stops within its last line. It may be cut short; copy it again, or end "
            "that line if it is whole."
        )
    first = 0 if (vectors.indices == 0).any() else 1
    vectors = with_width(vectors, max(vectors.shape[1], 2))[:, first:]
    features = range(first, first + vectors.shape[1])
    offsets, coefficients = (np.array(rho), coefficients) if k > 2 else (rho[0], coefficients[0])
    return LibsvmModel(kernel, labels, offsets, coefficients, vectors, features, svm_type, counts)


def _vectors(body: str, count: int, source: str, first_line: int) -> tuple[Rows, Matrix]:
    """The vectors, and the `count` coefficients that start each line, as columns."""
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


def _ends_whole(body: str, last_index: int) -> bool:
    """LIBSVM ends each vector with a space and a newline. Editors may remove the newline."""
    last = body.rpartition("\n")[2]
    spaced = last.endswith(" ") or " \n" not in body
    return not last.strip() or (spaced and last.split()[-1].startswith(f"{last_index}:"))


def write_libsvm_model(solution: Solution, path: FilePath) -> None:
    """Write a model that LIBSVM loads, with every digit kept."""
    require_plain_solution(solution, "write_libsvm_model")
    require_c_svc(solution.formulation, "write_libsvm_model", "it writes C-SVC models. Use save")
    evaluation, data = solution.evaluation, solution.evaluation.instance
    head = [*libsvm_header(data), "nr_class 2"]
    rows = np.flatnonzero(evaluation.dual_coef)
    rows = rows[np.argsort(-data.y[rows], kind="stable")]
    beta, vectors, b = (
        evaluation.dual_coef[rows],
        sp.csr_array(data.X[rows]),
        float(evaluation.point.b[0]),
    )
    if evaluation.point.w is not None or evaluation.point.limbs:
        drift = np.abs(data.gram.times(evaluation.dual_coef)[0] - evaluation.g).max()
        if (
            drift > MOST_DRIFT and data.kernel == Linear()
        ):  # on unscaled data Σβx is too coarse for w
            beta, vectors = np.ones(1), sp.csr_array(solution.w[None, :])
        elif drift > MOST_DRIFT and solution.status == "optimal":
            raise InputError(
                f"In LIBSVM's form f would be off by {drift:.1g}. Scale X, or use save."
            )
    low, high = data.labels.astype(int).tolist()
    head += [f"total_sv {len(beta)}", f"rho {-b!r}", f"label {high} {low}"]
    head += [f"nr_sv {np.sum(beta > 0)} {np.sum(beta < 0)}", "SV"]
    first, last = first_index(data), data.X.shape[1] - 1
    keys = row_texts(vectors, first, 17)
    if last not in vectors.nonzero()[1]:  # so that the file shows the data's width
        keys[0] += f" {first + last}:0"
    lines = head + [f"{value!r} {key} " for value, key in zip(beta.tolist(), keys, strict=True)]
    with replacing(path) as draft:
        draft.write_bytes("\n".join([*lines, ""]).encode())


def libsvm_header(data: Instance) -> list[str]:
    """The lines for the kernel. Raises if the format cannot hold this problem's model."""
    classes, kernel = data.labels, data.kernel
    if (
        classes.dtype.kind not in "biuf"
        or (classes % 1).any()
        or np.abs(classes * 1.0).max() >= 2**31
    ):
        raise InputError(
            f"LIBSVM's labels are integers, not {classes.tolist()}. Number the classes."
        )
    if kernel == Linear():
        lines = ["kernel_type linear"]
    elif isinstance(kernel, Polynomial):
        lines = ["kernel_type polynomial", f"degree {kernel.degree}"]
        lines += [f"gamma {kernel.gamma!r}", f"coef0 {kernel.offset!r}"]
    elif isinstance(kernel, Gaussian):
        lines = ["kernel_type rbf", f"gamma {kernel.gamma!r}"]
    else:
        raise InputError(f"LIBSVM has no kernel like {kernel!r}. Use save, which keeps any.")
    return ["svm_type c_svc", *lines]
