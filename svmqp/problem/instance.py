"""One plain, validated record of a problem."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse as sp
from numpy.typing import NDArray

from svmqp.kernels import Kernel, Linear, Polynomial, Precomputed, as_kernel
from svmqp.kernels.base import pivoted_cholesky
from svmqp.kernels.gram import Gram
from svmqp.support import inputs
from svmqp.support.arrays import Index, Mask, Matrix, Rows, Vector, read_only, stored_entries
from svmqp.support.errors import InputError
from svmqp.support.memory import require_memory

LOSSES = ("hinge", "squared_hinge")
INTERCEPTS = ("free", "none", "penalized")


@dataclass(frozen=True, eq=False)
class Instance:
    X: Rows
    y: Vector
    """±1; +1 stands for classes[1]."""
    classes: NDArray[Any]
    C: float
    """Infinite for a hard margin."""
    weights: Vector
    """Sample weight × class weight. Rows of weight 0 are excluded."""
    kernel: Kernel
    loss: str
    intercept: str
    memory_limit: float
    index: Any = None
    """A DataFrame's row labels."""
    columns: Sequence[Any] | None = None
    """A DataFrame's column names, or the range of a LIBSVM file's indices."""
    label: str | None = None
    """The name of the column that y came from."""

    @classmethod
    def build(
        cls,
        X: Any,
        y: Any,
        C: Any,
        kernel: Any,
        sample_weight: Any,
        class_weight: Any,
        loss: Any,
        intercept: Any,
        memory_limit: Any,
    ) -> Instance:
        """Validate a user's arguments, and copy the data so that later edits cannot reach it."""
        C = inputs.positive_number("C", C, infinite=True)
        kernel = Linear() if kernel is None else as_kernel(kernel)
        loss = inputs.one_of("loss", loss, LOSSES)
        intercept = inputs.one_of("intercept", intercept, INTERCEPTS)
        memory_limit = inputs.positive_number("memory_limit", memory_limit, infinite=True)
        rows = inputs.as_rows("X", X)
        signs, classes = inputs.as_labels(y, rows.shape[0])
        weights = _row_weights(signs, classes.tolist(), sample_weight, class_weight, C)
        kernel.validate(rows)
        is_frame = hasattr(X, "columns")
        return cls(
            X=rows if sp.issparse(rows) else read_only(rows),
            y=read_only(signs),
            classes=read_only(classes),
            C=C,
            weights=read_only(weights),
            kernel=kernel,
            loss="hinge" if math.isinf(C) else loss,
            intercept=intercept,
            memory_limit=memory_limit,
            index=getattr(X, "index", None) if is_frame else None,
            columns=tuple(X.columns) if is_frame else None,
            label=y.name if isinstance(getattr(y, "name", None), str) else None,
        )

    def __getstate__(self) -> dict[str, Any]:
        # Of the caches only the factor stays: another machine may choose other pivots.
        kept = {field.name for field in fields(self)} | {"cholesky"}
        return {name: value for name, value in vars(self).items() if name in kept}

    @property
    def n(self) -> int:
        return len(self.y)

    @property
    def hard(self) -> bool:
        return math.isinf(self.C)

    @cached_property
    def included(self) -> Mask:
        return self.weights > 0

    @cached_property
    def costs(self) -> Vector:
        """Cᵢ."""
        return np.where(self.included, self.C, 0.0) * self.weights

    @cached_property
    def upper(self) -> Vector:
        """The bound on αᵢ: Cᵢ for the hinge, none for the squared hinge."""
        return self.costs if self.loss == "hinge" else np.where(self.included, np.inf, 0.0)

    @cached_property
    def ridge(self) -> Vector:
        """The dual's extra diagonal: 1/(2Cᵢ) for the squared hinge, where ξᵢ = ridgeᵢ·αᵢ."""
        squared = self.included & (self.loss == "squared_hinge")
        return np.divide(0.5, self.costs, out=np.zeros(self.n), where=squared)

    @cached_property
    def gram(self) -> Gram:
        return self.kernel.gram(self.X, self.X)

    @property
    def explicit(self) -> bool:
        """Whether φ is written out, so that f is computed from w and not from α."""
        return self.kernel.is_explicit(self.X.shape[1])

    @cached_property
    def features(self) -> Rows:
        """Φ, as `kernel.features` gives it."""
        if not (isinstance(self.kernel, Polynomial) and self.explicit):
            return self.cholesky[0]
        width = self.kernel.monomials(self.X.shape[1])
        entries = stored_entries(self.X) if self.kernel.degree == 1 else self.n * width
        work = f"A solve on {self.n:,} × {width:,} features"
        self.require_memory(40.0 * entries, work, "Use fewer rows or features")
        return self.kernel.explicit_features(self.X)

    @cached_property
    def cholesky(self) -> tuple[Matrix, Index]:
        self.require_memory(
            32.0 * self.n**2,
            f"Factoring the Gram matrix of {self.n:,} rows",
            "Use w_norm and decision_function, which need no features",
        )
        return pivoted_cholesky(self.gram.block())

    def expansion(self, w: Vector) -> Vector:
        """Coefficients c with Σcᵢφ(xᵢ) = w, for a w over the Cholesky features."""
        features, pivots = self.cholesky
        c = np.zeros(self.n)
        rank = len(pivots)
        c[pivots] = scipy.linalg.solve_triangular(features[pivots, :rank].T, w[:rank])
        return c

    def new_rows(self, Z: Any) -> Rows:
        """Validate rows to predict on."""
        rows = inputs.as_rows("Z", Z)
        if rows.shape[1] != self.X.shape[1]:
            precomputed = isinstance(self.kernel, Precomputed)
            raise InputError(
                f"Z has {rows.shape[1]} columns, but the model was trained on {self.X.shape[1]}. "
                + ("Pass K(new rows, training rows)." if precomputed else "Pass the same features.")
            )
        if (
            isinstance(self.columns, tuple)
            and tuple(getattr(Z, "columns", self.columns)) != self.columns
        ):
            raise InputError(
                f"Z has the columns {list(Z.columns)}, but the model was trained on "
                f"{list(self.columns)}. Pass the same columns in the same order."
            )
        return rows

    def take(self, rows: Index, weights: Vector | None = None) -> Instance:
        """The same problem on some of the rows, which may be given new weights."""
        return replace(
            self,
            X=self.kernel.restrict(self.X, rows),
            y=self.y[rows],
            weights=self.weights[rows] if weights is None else weights,
            index=None,
        )

    def objective(self, w_norm_squared: float, b: float, xi: Vector) -> float:
        """½‖w‖² + ΣCᵢξᵢ, with ξᵢ² for the squared hinge and + ½b² for a penalized intercept."""
        norm = w_norm_squared + (b * b if self.intercept == "penalized" else 0.0)
        loss = 0.0 if self.hard else np.sum(self.costs * (xi if self.loss == "hinge" else xi**2))
        return float(norm / 2 + loss)

    def describe(self) -> str:
        parts = [f"{self.n} × {self.X.shape[1]}", f"C={self.C:g}", f"kernel={self.kernel!r}"]
        if self.loss != "hinge":
            parts.append(f"loss={self.loss!r}")
        if self.intercept != "free":
            parts.append(f"intercept={self.intercept!r}")
        return ", ".join(parts)

    def require_memory(self, needed: float, work: str, way_out: str) -> None:
        require_memory(needed, self.memory_limit, work, way_out)


def _row_weights(
    signs: Vector, classes: list[Any], sample_weight: Any, class_weight: Any, C: float
) -> Vector:
    weights = inputs.as_sample_weights(sample_weight, len(signs))
    position = (signs > 0).astype(np.intp)
    totals = np.bincount(position, weights).astype(float)
    if not totals.all():
        raise InputError(
            f"sample_weight is zero on every row of class {classes[totals.argmin()]!r}. "
            "Give both classes some weight."
        )
    used = weights > 0
    with np.errstate(all="ignore"):
        weights *= inputs.class_factors(class_weight, classes, totals)[position]
        costs = weights * (1.0 if math.isinf(C) else C)
    if (outside := used & ~((costs > 1e-150) & (costs < 1e150))).any():
        row = outside.argmax()
        raise InputError(
            f"C times the weight of row {row} is {costs[row]:g}. Keep it between 1e-150 and 1e150."
        )
    return weights
