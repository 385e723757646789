"""A model as LIBSVM holds it. There f = Σ coef·K − rho is positive for a pair's first label."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from svmqp.data.scaling import Scaling
from svmqp.data.training_set import TrainingSet
from svmqp.files.libsvm.rows import first_index, support_rows, with_width
from svmqp.kernels import Kernel, Linear, Precomputed
from svmqp.kernels.gram import Gram, compact
from svmqp.kernels.radial import squared_distances
from svmqp.oracle.candidate import Candidate
from svmqp.oracle.foreign.readers import libsvm_kernel
from svmqp.support.arrays import Matrix, Rows, dense
from svmqp.support.errors import InputError
from svmqp.support.inputs import as_rows
from svmqp.support.tables import ZeroBasedRows
from svmqp.terms.instance import Instance

CLASSIFIERS, REGRESSORS = ("c_svc", "nu_svc"), ("epsilon_svr", "nu_svr")
SVM_TYPES = (*CLASSIFIERS, "one_class", *REGRESSORS)
PARAMETERS = {
    "linear": (),
    "polynomial": ("degree", "gamma", "coef0"),
    "rbf": ("gamma",),
    "sigmoid": ("gamma", "coef0"),
    "precomputed": (),
}


@dataclass(frozen=True, eq=False, repr=False)
class LibsvmModel:
    """What `svmqp.read_libsvm_model` returns: it predicts, and `svmqp.audit` takes it.

    The fields are as in the file, and `decision_function` has svmqp's sign.
    """

    kernel: Kernel
    labels: tuple[int, ...]
    """In the file's order. Regression and one-class models have none."""
    rho: Any
    """A number; with k > 2 classes, one for each pair of `labels`."""
    coefficients: NDArray[np.float64]
    """One for each vector; with k > 2 classes, k − 1 such rows."""
    vectors: Rows
    """With a precomputed kernel, unit vectors that each pick one training row's column."""
    features: range
    """The file's index for each column of `vectors`."""
    svm_type: str = "c_svc"
    counts: tuple[int, ...] = ()
    """How many of the vectors, which come class by class, belong to each of `labels`."""
    scaling: Scaling | None = None
    """For a model that is being written: what was applied to its training rows."""

    @property
    def classes(self) -> NDArray[Any] | None:
        """The sorted labels, or None for regression and one-class."""
        return np.sort(self.labels) if self.labels else None

    @cached_property
    def parts(self) -> dict[tuple[int, int], LibsvmModel]:
        """The two-class model of classes[i] against classes[j], for i < j."""
        if len(self.labels) <= 2:
            return {(0, 1): self} if len(self.labels) == 2 else {}
        rank = np.argsort(np.argsort(self.labels)).tolist()
        pairs = zip(combinations(range(len(rank)), 2), self.rho, strict=True)
        parts = {
            (min(rank[p], rank[q]), max(rank[p], rank[q])): self._part(p, q, rho)
            for (p, q), rho in pairs
        }
        return dict(sorted(parts.items()))

    def _part(self, p: int, q: int, rho: float) -> LibsvmModel:
        """Return the two-class model of the labels at the positions p < q.

        The coefficients of p's vectors are in row q − 1, and q's in row p.
        """
        owner = np.repeat(np.arange(len(self.labels)), self.counts)
        beta = self.coefficients[q - 1] * (owner == p) + self.coefficients[p] * (owner == q)
        used = np.flatnonzero(beta)
        return replace(
            self,
            labels=(self.labels[p], self.labels[q]),
            rho=float(rho),
            coefficients=beta[used],
            vectors=self.vectors[used],
            counts=(int(np.sum(owner[used] == p)), int(np.sum(owner[used] == q))),
        )

    @property
    def _sign(self) -> float:
        """The factor ±1 that makes the file's f positive for the larger label."""
        return -1.0 if len(self.labels) == 2 and self.labels[0] < self.labels[1] else 1.0

    def decision_function(self, Z: Any) -> NDArray[np.float64]:
        """Return f for each row of Z, positive for the larger label.

        With more than two classes there is a column for each of `parts`, and with one class no
        column. Features that either side lacks are zero. With a precomputed kernel, Z is K(new
        rows, training rows).
        """
        if len(self.labels) == 1:
            return np.empty((as_rows("Z", Z).shape[0], 0))
        if len(self.labels) > 2:
            return np.column_stack([part.decision_function(Z) for part in self.parts.values()])
        rows, vectors = sp.csr_array(as_rows("Z", Z)), self._vectors_for(Z)
        if not len(self.coefficients):  # as when the tube holds every row
            return np.full(rows.shape[0], -self._sign * self.rho)
        if self.kernel.is_precomputed:
            return self._sign * (self._support_columns(Z) @ self.coefficients - self.rho)
        width = max(rows.shape[1], vectors.shape[1])
        gram = self.kernel.gram(with_width(rows, width), with_width(vectors, width))
        return self._sign * (gram.times(self.coefficients)[0] - self.rho)

    def _support_columns(self, K: Rows) -> Rows:
        """Return K(new rows, support vectors), out of K(new rows, training rows)."""
        # In rows that were read with their index 0, that column holds the row's own number.
        values = sp.csr_array(as_rows("Z", K))[:, int(isinstance(K, ZeroBasedRows)) :]
        if values.shape[1] < len(self.features):
            raise InputError(
                f"The model uses training row {len(self.features):,}, but there are only "
                f"{values.shape[1]:,} kernel values for each row. Pass K(new rows, training rows)."
            )
        return values[:, self.vectors.indices]

    def _first_column(self, width: int) -> int:
        """Return the column of the model's first feature, in data that count from 0.

        If the model's last index is `width`, it must count the same features from 1.
        """
        return 0 if self.features.stop == width + 1 else self.features.start

    def _vectors_for(self, Z: Any) -> Rows:
        """Return the vectors in the columns of Z, with a column of zeros in front if need be.

        A model file does not show that it counts from 0 unless one of its vectors uses that index.
        """
        if not (isinstance(Z, ZeroBasedRows) and self._first_column(Z.shape[1])):
            return self.vectors
        return sp.hstack([sp.csr_array((self.vectors.shape[0], 1)), self.vectors], format="csr")

    def predict(self, Z: Any) -> NDArray[Any]:
        """Return what LIBSVM predicts for each row of Z.

        That is the label with most votes, f in regression, or for one class −1 where f ≤ 0.
        """
        return self.predictions(self.decision_function(Z))

    def predictions(self, f: NDArray[np.float64]) -> NDArray[Any]:
        """Return the predictions that these decision values stand for."""
        if not self.labels:
            return f if self.svm_type in REGRESSORS else np.where(f > 0, 1, -1)
        labels = np.array(self.labels)  # a tie goes to the first in the file's order
        votes = np.zeros((len(f), len(labels)))
        for part, column in zip(self.parts.values(), f.reshape(len(f), -1).T, strict=True):
            votes += np.where(part._sign * column > 0, *part.labels)[:, None] == labels
        return labels[votes.argmax(axis=1)]

    def as_candidate(self, data: TrainingSet) -> Candidate:
        """Return the model as an answer on the data's rows, in the file's own scale."""
        if self.kernel.is_precomputed:
            raise InputError(
                "A model file with a precomputed kernel can predict, but cannot be audited. Audit "
                "what svm_train returned, or give its coefficients and rows as a Candidate."
            )
        self.kernel.validate(data.X)
        self._require_labels_of(data)
        beta, b = self._sign * self.coefficients, -self._sign * self.rho
        start = self.features.start if first_index(data) else self._first_column(data.X.shape[1])
        if self.kernel == Linear() and len(beta) == 1:  # the one vector is w itself
            by_index = np.append(np.zeros(start), beta @ self.vectors)
            w = by_index[first_index(data) :]
            return Candidate(w=np.pad(w, (0, max(data.X.shape[1] - len(w), 0))), b=b)
        # The sign of β tells the class too, unless α may be negative, as in a user's own model.
        by_class = self.labels and (not isinstance(data, Instance) or data.terms.two_sided.any())
        sides = np.repeat([self._sign, -self._sign], self.counts) if by_class else np.sign(beta)
        rows = support_rows(self.vectors, start, beta, sides, data)
        return Candidate(dual_coef=beta, support=rows, b=b)

    def _require_labels_of(self, data: TrainingSet) -> None:
        ours = [] if data.classes is None else data.classes.tolist()
        numbers = data.classes is None or data.classes.dtype.kind in "biuf"
        if not numbers or [*map(int, ours)] != sorted(self.labels):  # LIBSVM truncates them
            raise InputError(
                f"The {self.svm_type} model has the labels {sorted(self.labels)}, but the problem "
                f"has {ours}. Audit it on its own training data, with its own kind of machine."
            )


def file_kernel(
    kernel_type: str, gamma: float = 1.0, degree: float = 1, coef0: float = 0.0
) -> Kernel:
    """Return the kernel that a model file states: one that svmqp solves with, if there is one."""
    try:
        return libsvm_kernel(kernel_type, gamma, int(degree), coef0) or Precomputed()
    except InputError:
        return PredictionKernel(kernel_type, gamma, int(degree), coef0)


@dataclass(frozen=True)
class PredictionKernel(Kernel):
    """One of LIBSVM's formulas at any parameters, where it need not be positive semidefinite."""

    kernel_type: str
    gamma: float
    degree: int
    coef0: float

    def gram(self, A: Rows, B: Rows) -> Gram:
        return Gram(*compact(A, B), self._evaluate)

    def _evaluate(self, A: Rows, B: Rows) -> Matrix:
        if self.kernel_type == "rbf":
            return np.exp(-self.gamma * squared_distances(A, B))
        base = self.gamma * dense(A @ B.T) + self.coef0
        # LIBSVM's power is 1 at any degree below 1.
        return np.tanh(base) if self.kernel_type == "sigmoid" else base ** max(self.degree, 0)

    def validate(self, X: Rows) -> None:
        raise InputError(
            f"This {self.kernel_type} kernel can predict, but svmqp cannot solve or audit with it. "
            "Train with a linear, polynomial or RBF kernel with gamma > 0, coef0 ≥ 0 and "
            "degree ≥ 1, which make it positive semidefinite."
        )
