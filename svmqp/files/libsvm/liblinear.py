"""LIBLINEAR's model files: one plane, or one for each class."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from svmqp.data.training_set import TrainingSet
from svmqp.files.cells import parse_number
from svmqp.files.libsvm.predictor import LibsvmModel
from svmqp.files.libsvm.rows import with_width
from svmqp.files.text import read_text
from svmqp.kernels import Linear
from svmqp.machines import CSVC, EpsilonSVR, OneClass
from svmqp.machines.base import Machine
from svmqp.oracle.candidate import Candidate
from svmqp.support.arrays import Matrix
from svmqp.support.atomic import FilePath
from svmqp.support.errors import InputError
from svmqp.support.inputs import as_rows

# For each solver_type: LIBSVM's name for its task, and our machine if one has its objective.
SOLVERS: dict[str, tuple[str, Machine | None]] = {
    "L2R_L1LOSS_SVC_DUAL": ("c_svc", CSVC()),
    "L2R_L2LOSS_SVC_DUAL": ("c_svc", CSVC(loss="squared_hinge")),
    "L2R_L2LOSS_SVC": ("c_svc", CSVC(loss="squared_hinge")),
    "L2R_L1LOSS_SVR_DUAL": ("epsilon_svr", EpsilonSVR()),
    "L2R_L2LOSS_SVR_DUAL": ("epsilon_svr", EpsilonSVR(loss="squared_epsilon_insensitive")),
    "L2R_L2LOSS_SVR": ("epsilon_svr", EpsilonSVR(loss="squared_epsilon_insensitive")),
    "ONECLASS_SVM": ("one_class", OneClass()),
    "MCSVM_CS": ("c_svc", None),
    "L1R_L2LOSS_SVC": ("c_svc", None),
    "L2R_LR": ("c_svc", None),
    "L2R_LR_DUAL": ("c_svc", None),
    "L1R_LR": ("c_svc", None),
}


def read_liblinear_model(path: FilePath) -> LiblinearModel:
    """Read what LIBLINEAR's `train` wrote, with any of its solvers.

    Args:
        path: The model file, plain or compressed.

    Returns:
        A model that predicts as LIBLINEAR does, and that `svmqp.audit` takes.

    Raises:
        InputError: If the file is unreadable, damaged or not a LIBLINEAR model.
    """
    return parse_liblinear_model(read_text(path), str(path))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LiblinearModel(LibsvmModel):
    """A linear LIBSVM model whose one vector is w.

    With other than two classes, `vectors` and `rho` have a plane for each of `labels`.
    """

    solver_type: str
    bias: float
    """The constant feature that was added to each row; negative if there was none."""

    @property
    def machine(self) -> Machine | None:
        """The machine with its loss, or None if svmqp has none.

        The file holds no parameters, so the machine has its defaults.
        """
        return SOLVERS[self.solver_type][1]

    @property
    def intercept(self) -> str | None:
        """How b was treated. None for a penalty ½(b/bias)² that is not ½b²."""
        if self.svm_type == "one_class":
            return "free"
        return "none" if self.bias <= 0 else "penalized" if self.bias == 1 else None

    @property
    def parts(self) -> dict[Any, LibsvmModel]:
        """With more than two classes, the model of each label as +1 against the rest as −1."""
        if len(self.labels) <= 2:
            return super().parts
        return {
            self.labels[k]: replace(
                self, labels=(1, -1), rho=float(self.rho[k]), vectors=self.vectors[[k]]
            )
            for k in np.argsort(self.labels)
        }

    def decision_function(self, Z: Any) -> NDArray[np.float64]:
        """Return f, positive for the larger label. With more than two, each label has a column."""
        planes = self._vectors_for(Z)
        rows = with_width(sp.csr_array(as_rows("Z", Z)), planes.shape[1])
        f = (rows @ planes.T).toarray() - self.rho
        return f[:, np.argsort(self.labels)] if np.ndim(self.rho) else self._sign * f[:, 0]

    def predictions(self, f: NDArray[np.float64]) -> NDArray[Any]:
        if not np.ndim(self.rho):
            return super().predictions(f)
        in_file_order = f[:, np.argsort(np.argsort(self.labels))]  # a tie goes to the first
        return np.array(self.labels)[in_file_order.argmax(axis=1)]

    def as_candidate(self, data: TrainingSet) -> Candidate:
        if len(self.labels) > 2:
            raise InputError(
                f"The model has a plane for each of the labels {sorted(self.labels)}. Audit "
                "model.parts[label] on the problem whose y is 1 for that label and -1 otherwise."
            )
        return super().as_candidate(data)


def parse_liblinear_model(text: str, source: str) -> LiblinearModel:
    head, *body = re.split(r"^[ \t]*w[ \t]*$", text, maxsplit=1, flags=re.MULTILINE)
    fields = {words[0]: words[1:] for line in head.split("\n") if (words := line.split())}
    if not body or "solver_type" not in fields:
        raise InputError(
            f"{source} is not a whole LIBLINEAR model. Give a file that liblinear-train wrote."
        )
    if (solver := " ".join(fields["solver_type"])) not in SOLVERS:
        raise InputError(f"{source} has solver_type {solver!r}. svmqp reads {', '.join(SOLVERS)}.")

    def stated(name: str, count: int = 1, kind: type = int) -> list[Any]:
        values = [parse_number(word, ".") for word in fields.get(name, [])]
        if len(values) != count or not all(np.isfinite(v) and kind(v) == v for v in values):
            wanted = "whole" if kind is int else "finite"
            raise InputError(f"{source} needs a line '{name}' with {count} {wanted} number(s).")
        return [*map(kind, values)]

    svm_type = SOLVERS[solver][0]
    (k,), (width,), (bias,) = stated("nr_class"), stated("nr_feature"), stated("bias", kind=float)
    labels = tuple(stated("label", k)) if svm_type == "c_svc" else ()
    if k < 1 or width < 1 or k != (len(set(labels)) or 2):
        raise InputError(
            f"{source} has nr_class {k}, nr_feature {width} and the labels {list(labels)}. Give a "
            "model trained on at least one feature, with a label of its own for each class."
        )
    shape = width + (bias >= 0), k if k > 2 or solver == "MCSVM_CS" else 1
    table = _weights(body[0], shape, source, head.count("\n") + 1)
    if k == 2:  # LIBLINEAR predicts from the first plane, even where Crammer–Singer has two
        table = table[:, :1]
    rho = -bias * table[width] if bias >= 0 else np.zeros(table.shape[1])
    rho += stated("rho", kind=float) if svm_type == "one_class" else 0
    return LiblinearModel(
        kernel=Linear(),
        labels=labels,
        rho=rho if k != 2 else float(rho[0]),
        coefficients=np.ones(1),
        vectors=sp.csr_array(table[:width].T),
        features=range(1, width + 1),
        svm_type=svm_type,
        solver_type=solver,
        bias=bias,
    )


def _weights(body: str, shape: tuple[int, int], source: str, first_line: int) -> Matrix:
    """Return the weights: a row for each feature and for the bias, and a column for each plane."""
    lines, table = body.split("\n"), []
    for number, line in enumerate(lines, first_line):
        if row := [parse_number(word, ".") for word in line.split()]:
            if len(row) != shape[1] or not np.isfinite(row).all():
                raise InputError(
                    f"{source}, line {number} ({line[:60].strip()!r}) must hold {shape[1]} finite "
                    "weight(s). Give the file as liblinear-train wrote it."
                )
            table.append(row)
    if len(table) != shape[0]:
        raise InputError(
            f"{source} announces {shape[0]} lines of weights but holds {len(table)}. "
            "It may be cut short; copy it again."
        )
    if not body[-1].isspace():  # LIBLINEAR ends each weight with a space
        raise InputError(
            f"{source} stops within its last weight. It may be cut short; copy it again, or end "
            "that line if it is whole."
        )
    return np.array(table)
