"""LIBSVM's model files, for binary C-SVC. There f = Σ coef·K − rho is positive for labels[0]."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from svmqp.files.libsvm_data import parse_libsvm, with_width
from svmqp.files.text import read_text
from svmqp.formulations.base import require_c_svc
from svmqp.kernels import Gaussian, Kernel, Linear, Polynomial
from svmqp.oracle.adapters import libsvm_kernel
from svmqp.oracle.candidate import Candidate
from svmqp.oracle.certify import require_plain_solution
from svmqp.problem.instance import Instance
from svmqp.results.solution import Solution
from svmqp.support.arrays import Rows, Vector
from svmqp.support.atomic import FilePath, replacing
from svmqp.support.errors import InputError
from svmqp.support.inputs import as_rows

MOST_DRIFT = 1e-6  # by which f summed from α may differ from the solution's own
PARAMETERS = {"linear": (), "rbf": ("gamma",), "polynomial": ("degree", "gamma", "coef0")}


@dataclass(frozen=True, eq=False, repr=False)
class LibsvmModel:
    """A model as its file has it. `decision_function` has svmqp's sign."""

    kernel: Kernel
    labels: tuple[int, int]
    rho: float
    coefficients: Vector
    vectors: Rows
    features: range
    """The file's index for each column of `vectors`."""

    @property
    def classes(self) -> NDArray[Any]:
        return np.sort(self.labels)

    @property
    def _sign(self) -> float:
        return 1.0 if self.labels[0] > self.labels[1] else -1.0

    def decision_function(self, Z: Any) -> Vector:
        """Positive for the larger label. Features that either side lacks are zero."""
        rows = sp.csr_array(as_rows("Z", Z))
        width = max(rows.shape[1], len(self.features))
        gram = self.kernel.gram(with_width(rows, width), with_width(self.vectors, width))
        return self._sign * (gram.times(self.coefficients)[0] - self.rho)

    def predict(self, Z: Any) -> NDArray[Any]:
        return np.where(self._sign * self.decision_function(Z) > 0, *self.labels)

    def as_candidate(self, data: Instance) -> Candidate:
        """The file names no rows, so match its vectors to them, at its 8 digits if need be."""
        if (
            data.labels.dtype.kind not in "biuf"
            or (np.trunc(data.labels * 1.0) != self.classes).any()
        ):
            raise InputError(
                f"The model has the labels {self.classes.tolist()}, but the data has "
                f"{data.labels.tolist()}. Audit it on its own training data."
            )
        beta, first = self._sign * self.coefficients, _first_index(data)
        if self.kernel == Linear() and len(beta) == 1:  # the one vector is w itself
            by_index = np.append(np.zeros(self.features.start), beta @ self.vectors)[first:]
            w = np.pad(by_index, (0, max(data.X.shape[1] - len(by_index), 0)))
            return Candidate(w=w, b=-self._sign * self.rho)
        rows = np.full(len(beta), -1)
        for digits in (17, 8):
            unused = defaultdict(list)
            for row, key in reversed(list(enumerate(_keys(sp.csr_array(data.X), first, digits)))):
                unused[data.y[row], key].append(row)
            taken = set(rows.tolist())
            for k, key in enumerate(_keys(self.vectors, self.features.start, digits)):
                twins = unused[np.sign(beta[k]), key]
                while rows[k] < 0 and twins:
                    row = twins.pop()
                    rows[k] = row if data.included[row] and row not in taken else -1
        if (rows < 0).any():
            raise InputError(
                f"The model's support vector {rows.argmin() + 1} is not a row of the data with its "
                "label. Audit the model on its own training data, scaled in the same way."
            )
        return Candidate(dual_coef=beta, support=rows, b=-self._sign * self.rho)


def read_libsvm_model(path: FilePath) -> LibsvmModel:
    """Read what `svm-train` wrote, for two classes and a linear, polynomial or RBF kernel."""
    return parse_libsvm_model(read_text(path), str(path))


def parse_libsvm_model(text: str, source: str) -> LibsvmModel:
    head, *body = re.split(r"^[ \t]*SV[ \t]*$", text, maxsplit=1, flags=re.MULTILINE)
    fields = {words[0]: words[1:] for line in head.split("\n") if (words := line.split())}
    if not body or "svm_type" not in fields:
        raise InputError(f"{source} is not a whole LIBSVM model. Give a file that svm-train wrote.")
    for name, allowed in (
        ("svm_type", ["c_svc"]),
        ("nr_class", ["2"]),
        ("kernel_type", [*PARAMETERS]),
    ):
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

    kind = fields["kernel_type"][0]
    parameters: Any = {"gamma": 1, "degree": 1, "coef0": 0} | {
        k: numbers(k)[0] for k in PARAMETERS[kind]
    }
    kernel: Any = libsvm_kernel(kind, **parameters)
    vectors, coefficients = parse_libsvm(body[0], source, first_line=head.count("\n") + 1)
    if not len(coefficients) == numbers("total_sv")[0] == sum(numbers("nr_sv", 2)):
        raise InputError(
            f"{source} announces {numbers('total_sv')[0]:g} support vectors but holds "
            f"{len(coefficients)}. It may be cut short; copy it again."
        )
    if not _ends_whole(body[0], vectors.shape[1] - 1):
        raise InputError(
            f"{source} stops within its last line. It may be cut short; copy it again, or end "
            "that line if it is whole."
        )
    first = 0 if (vectors.indices == 0).any() else 1
    vectors = with_width(vectors, max(vectors.shape[1], 2))[:, first:]
    one, other = map(int, numbers("label", 2))
    features = range(first, first + vectors.shape[1])
    return LibsvmModel(kernel, (one, other), numbers("rho")[0], coefficients, vectors, features)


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
    first, last = _first_index(data), data.X.shape[1] - 1
    keys = _keys(vectors, first, 17)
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


def _first_index(data: Instance) -> int:
    return data.columns.start if isinstance(data.columns, range) else 1


def _keys(rows: Rows, first: int, digits: int) -> list[str]:
    """Each row as LIBSVM writes it."""
    pairs = zip((rows.indices + first).tolist(), rows.data.tolist(), strict=True)
    entries = [f"{index}:{value:.{digits}g}" if value else "" for index, value in pairs]
    spans = zip(rows.indptr[:-1], rows.indptr[1:], strict=True)
    return [" ".join(filter(None, entries[start:stop])) for start, stop in spans]
