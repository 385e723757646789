"""The rows that a model is fitted to, with their targets, their weights and the kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

from svmqp.data.tasks import Task
from svmqp.kernels import Kernel, Polynomial
from svmqp.kernels.base import BYTES_PER_FACTOR_ENTRY, pivoted_cholesky, rows_like
from svmqp.kernels.given import Given, kernel_for
from svmqp.kernels.gram import Gram
from svmqp.support import inputs, tables
from svmqp.support.arrays import (
    TINY,
    Index,
    Mask,
    Matrix,
    Rows,
    Vector,
    frozen,
    read_only,
    same_rows,
    stored_entries,
)
from svmqp.support.errors import InputError, NotApplicableError

INTERCEPTS = ("free", "none", "penalized")
BYTES_PER_FEATURE = 40.0  # the features, and the copies that a solve makes of them


@dataclass(frozen=True, eq=False, kw_only=True)
class TrainingSet:
    """A validated, read-only copy of a user's data, and the feature space that f lives in."""

    X: Rows
    y: Vector
    """±1 for a classifier, where +1 stands for classes[1]; a regressor's targets; else 1."""
    task: Task
    classes: NDArray[Any] | None
    weights: Vector
    """Sample weight × class weight. Rows of weight 0 are excluded."""
    kernel: Kernel
    intercept: str
    memory_limit: float
    origin: float = 0.0
    """b is stored less this constant, so that targets far from zero cost no digits."""
    index: Any = None
    """A DataFrame's row labels."""
    columns: Sequence[Any] | None = None
    """A DataFrame's column names, or the range of a LIBSVM file's indices."""
    label: str | None = None
    """The name of the column that y came from."""
    class_weights: tuple[float, ...] = (1.0, 1.0)
    """The factor of each class in `weights`."""
    is_balanced: bool = False
    """Whether class_weight was "balanced", so that `class_weights` follow from the rows."""

    @staticmethod
    def read(
        task: Task,
        X: Any,
        y: Any,
        *,
        kernel: Any,
        intercept: str,
        memory_limit: float,
        sample_weight: Any = None,
        class_weight: Any = None,
        title: str = "This model",
    ) -> TrainingSet:
        """Validate a user's arguments, and copy the data so that later edits cannot reach it.

        The kernel is not yet tested on the rows: call `with_tested_kernel` next.
        """
        kernel = kernel_for(X, kernel)
        intercept = inputs.one_of("intercept", intercept, INTERCEPTS)
        memory_limit = inputs.positive_number("memory_limit", memory_limit, infinite=True)
        tables.require_same_index(X=X, y=y, sample_weight=sample_weight)
        with tables.naming_rows(X, y, sample_weight):
            kernel, rows = kernel.read("X", X)
            targets, classes = task.read_targets(y, rows.shape[0], title)
            weights, class_weights = _row_weights(targets, classes, sample_weight, class_weight)
        return TrainingSet(
            X=frozen(rows),
            y=read_only(targets),
            task=task,
            classes=None if classes is None else read_only(classes),
            weights=read_only(weights),
            kernel=kernel,
            intercept=intercept,
            memory_limit=memory_limit,
            class_weights=class_weights,
            is_balanced=isinstance(class_weight, str),
            index=tables.first_index_of(X, y, sample_weight),
            columns=tables.column_names(X) or tables.file_indices(X),
            label=tables.series_name(y),
        )

    def with_tested_kernel(self, coefficients_sum_to_zero: bool) -> Self:
        """Return a copy whose kernel is known to be positive semidefinite on these rows.

        If Σ dual_coef = 0 at every feasible point, it only has to be so in those directions.
        """
        with tables.naming_rows(index=self.index):
            return replace(self, kernel=self.kernel.settled(self.X, coefficients_sum_to_zero))

    def __getstate__(self) -> dict[str, Any]:
        # Of the caches only the factor stays, since another computer may choose other pivots.
        kept = {field.name for field in fields(self)} | {"cholesky"}
        return {name: value for name, value in vars(self).items() if name in kept}

    # The rows

    @property
    def title(self) -> str:
        """What error messages call the model."""
        return "This model"

    @property
    def n(self) -> int:
        return len(self.y)

    @cached_property
    def included(self) -> Mask:
        return self.weights > 0

    @property
    def labels(self) -> NDArray[Any]:
        """`classes`, or a NotApplicableError if this is not a classifier."""
        if self.classes is None:
            raise NotApplicableError(
                f"{self.title} is not a classifier, so it has no classes or margin."
            )
        return self.classes

    @property
    def targets(self) -> NDArray[Any]:
        """y as it was given: for a classifier, each row's label."""
        return self.y if self.classes is None else self.classes[(self.y > 0).astype(np.intp)]

    @property
    def target_scale(self) -> float:
        """Half the range of y on the included rows, which is 1 for labels ±1."""
        return float(np.ptp(self.y[self.included])) / 2

    @property
    def class_factors(self) -> Vector:
        """Each row's weight for a sample weight of 1."""
        return np.where(self.y > 0, *self.class_weights[::-1])

    @property
    def sample_weights(self) -> Vector:
        """The weights as they were given, before the class weights."""
        return self.weights / self.class_factors

    def row_name(self, row: int) -> str:
        return tables.row_name(self.index, row)

    def take(self, rows: Index, weights: Vector | None = None) -> Self:
        """Return some of the rows, with their present weights or new ones."""
        return replace(
            self,
            X=self.kernel.restrict(self.X, rows),
            y=self.y[rows],
            weights=self.weights[rows] if weights is None else weights,
            index=None,
        )

    def rebalanced(self) -> Self:
        """Return the same rows with class_weight="balanced" worked out again, as after `take`."""
        if not self.is_balanced:
            return self
        weights, factors = _row_weights(self.y, self.classes, self.sample_weights, "balanced")
        return replace(self, weights=read_only(weights), class_weights=factors)

    def new_rows(self, Z: Any) -> Rows:
        """Return validated rows to predict on. They must have the columns of X."""
        rows = rows_like(self.X, "Z", Z)
        if rows.shape[1] != self.X.shape[1]:
            precomputed = self.kernel.is_precomputed
            raise InputError(
                f"Z has {rows.shape[1]} columns, but the model was trained on {self.X.shape[1]}. "
                + ("Pass K(new rows, training rows)." if precomputed else "Pass the same features.")
            )
        names = tables.column_names(Z)
        if isinstance(self.columns, tuple) and names not in (None, self.columns):
            raise InputError(
                f"Z has the columns {list(names or ())}, but the model was trained on "
                f"{list(self.columns)}. Pass the same columns in the same order."
            )
        return rows

    def require_memory(self, needed: float, work: str, way_out: str) -> None:
        inputs.require_memory(needed, self.memory_limit, work, way_out)

    # The feature space

    def decision(self, f: Vector, diagonal: Callable[[], Vector]) -> Vector:
        """Return the decision values, from f(z) and K(z, z). Without a machine they are f."""
        return f

    @cached_property
    def diagonal(self) -> Vector:
        return self.kernel.diagonal(self.X)

    @cached_property
    def gram(self) -> Gram:
        return self.kernel.gram(self.X, self.X)

    @property
    def explicit(self) -> bool:
        """Whether φ is written out, so that f is computed from w and not from α."""
        return self.kernel.is_explicit(self.X.shape[1])

    @cached_property
    def features(self) -> Rows:
        """Φ with ΦΦᵀ = K: φ of each row if that is `explicit`, else a Cholesky factor of K."""
        if not (isinstance(self.kernel, Polynomial) and self.explicit):
            return self.cholesky[0]
        width = self.kernel.monomials(self.X.shape[1])
        entries = stored_entries(self.X) if self.kernel.degree == 1 else self.n * width
        work = f"A solve on {self.n:,} × {width:,} features"
        self.require_memory(BYTES_PER_FEATURE * entries, work, "Use fewer rows or features")
        return self.kernel.explicit_features(self.X)

    @cached_property
    def cholesky(self) -> tuple[Matrix, Index]:
        """A pivoted Cholesky factor of K, and the rows on which it is lower triangular."""
        self.kernel.require_features()
        self.require_memory(
            BYTES_PER_FACTOR_ENTRY * self.n**2,
            f"Factoring the Gram matrix of {self.n:,} rows",
            "Use w_norm and decision_function, which need no features",
        )
        return pivoted_cholesky(self.gram.block())

    def expansion(self, w: Vector) -> Vector:
        """Return coefficients c with Σcᵢφ(xᵢ) = w, for a w over the Cholesky features."""
        features, pivots = self.cholesky
        c = np.zeros(self.n)
        rank = len(pivots)
        c[pivots] = scipy.linalg.solve_triangular(features[pivots, :rank].T, w[:rank])
        return c

    def ridge_shifts(self, dual_coef: Vector) -> Vector:
        """Return how far each row's f moves, where a given K needed a ridge to be semidefinite."""
        if not (isinstance(self.kernel, Given) and (repair := self.kernel.repair).ridge):
            return np.zeros(1)
        return repair.ridge * np.maximum(self.diagonal, repair.floor) * dual_coef

    def ridge_effect(self, dual_coef: Vector) -> float:
        """Return the largest of the `ridge_shifts`."""
        return float(np.abs(self.ridge_shifts(dual_coef)).max())

    def has_rows_of(self, other: TrainingSet) -> bool:
        """Whether the two have the same rows in the same feature space."""
        return self.kernel == other.kernel and same_rows(self.X, other.X)


def _row_weights(
    y: Vector, classes: NDArray[Any] | None, sample_weight: Any, class_weight: Any
) -> tuple[Vector, tuple[float, ...]]:
    """Return each row's sample weight × class weight, and the two class weights."""
    weights = inputs.as_sample_weights(sample_weight, len(y))
    if classes is None:
        if class_weight is not None:
            raise InputError("This machine has no classes. Use sample_weight, not class_weight.")
        if not weights.any():
            raise InputError("sample_weight is zero on every row. Give some row a weight.")
        return without_underflow(weights, weights > 0), (1.0, 1.0)
    position, labels = (y > 0).astype(np.intp), classes.tolist()
    totals = np.bincount(position, weights).astype(float)
    if not totals.all():
        raise InputError(
            f"sample_weight is zero on every row of class {labels[totals.argmin()]!r}. "
            "Give both classes some weight."
        )
    with np.errstate(all="ignore"):
        factors = inputs.class_factors(class_weight, labels, totals)
        return without_underflow(weights * factors[position], weights > 0), tuple(factors.tolist())


def without_underflow(weights: Vector, included: Mask) -> Vector:
    """Return the weights, raised where an included row's would be 0 or have an infinite inverse."""
    largest = weights.max(where=np.isfinite(weights), initial=1.0)
    return np.where(included, np.maximum(weights, TINY * largest), 0.0)
