"""The rows that a model is fitted to, with their targets, their weights and the kernel."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy.linalg
import scipy.sparse as sp
from numpy.typing import NDArray

from svmqp.data.scaling import Scaling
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
    dense,
    frozen,
    read_only,
    same_rows,
    stored_entries,
)
from svmqp.support.errors import InputError, NotApplicableError
from svmqp.support.objects import ObjectRows
from svmqp.support.report import listing

INTERCEPTS = ("free", "none", "penalized")
BYTES_PER_FEATURE = 40.0  # the features, and the copies that a solve makes of them


@dataclass(frozen=True, eq=False, kw_only=True)
class TrainingSet:
    """A validated, read-only copy of a user's data, and the feature space that f lives in."""

    X: Rows
    y: Vector
    """The targets as the `task` reads them: for two classes ±1, where +1 stands for classes[1]."""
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
    extra: dict[str, NDArray[Any]] = field(default_factory=dict)
    """Further data by name, with one entry for each row."""
    unlabelled: Rows | None = None
    """Rows without y. The plane spans them too."""
    scaling: Scaling | None = None
    """What has been applied to X, and will be to new rows."""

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
        extra: Mapping[str, Any] | None = None,
        unlabelled: Any = None,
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
            weights, class_weights = _row_weights(
                task, targets, classes, sample_weight, class_weight
            )
        data = TrainingSet(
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
        if extra is None and unlabelled is None:
            return data
        return replace(data, extra=_extra(data, extra), unlabelled=_unlabelled(data, unlabelled))

    def with_tested_kernel(self, coefficients_sum_to_zero: bool) -> Self:
        """Return a copy whose kernel is known to be positive semidefinite on these rows.

        If Σ dual_coef = 0 at every feasible point, it only has to be so in those directions.
        """
        with tables.naming_rows(index=self.index):
            tested = self.kernel.settled(self.spanning_rows, coefficients_sum_to_zero)
        return replace(self, kernel=tested)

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
        return self.y if self.classes is None else self.classes[self.task.class_numbers(self.y)]

    @property
    def target_scale(self) -> float:
        """Half the range of y on the included rows, which is 1 for labels ±1."""
        return float(np.ptp(self.y[self.included])) / 2

    @property
    def class_factors(self) -> Vector:
        """Each row's weight for a sample weight of 1."""
        return np.take(self.class_weights, self.task.class_numbers(self.y))

    @property
    def sample_weights(self) -> Vector:
        """The weights as they were given, before the class weights."""
        return self.weights / self.class_factors

    def row_name(self, row: int) -> str:
        return tables.row_name(self.index, row)

    def row_listing(self, rows: Any) -> str:
        """Return some rows as text for a report: by their labels, if X had an index."""
        return listing(rows if self.index is None else [*map(repr, self.index[rows].tolist())])

    def take(self, rows: Index, weights: Vector | None = None) -> Self:
        """Return some of the rows, with their present weights or new ones. Unlabelled ones stay."""
        return replace(
            self,
            X=self.kernel.restrict(self.X, rows),
            y=self.y[rows],
            weights=self.weights[rows] if weights is None else weights,
            index=None,
            extra={name: values[rows] for name, values in self.extra.items()},
        )

    def rebalanced(self) -> Self:
        """Return the same rows with class_weight="balanced" worked out again, as after `take`."""
        if not self.is_balanced:
            return self
        weights, factors = _row_weights(
            self.task, self.y, self.classes, self.sample_weights, "balanced"
        )
        return replace(self, weights=read_only(weights), class_weights=factors)

    def new_rows(self, Z: Any, name: str = "Z") -> Rows:
        """Return validated rows to predict on. They must have the columns of X."""
        rows = rows_like(self.X, name, Z)
        if rows.shape[1] != self.X.shape[1]:
            precomputed = self.kernel.is_precomputed
            raise InputError(
                f"{name} has {rows.shape[1]} columns, but the model was trained on "
                f"{self.X.shape[1]}. "
                + ("Pass K(new rows, training rows)." if precomputed else "Pass the same features.")
            )
        names = tables.column_names(Z)
        if isinstance(self.columns, tuple) and names not in (None, self.columns):
            raise InputError(
                f"{name} has the columns {list(names or ())}, but the model was trained on "
                f"{list(self.columns)}. Pass the same columns in the same order."
            )
        return rows if self.scaling is None else self.scaling(rows)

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
    def spanning_rows(self) -> Rows:
        """The rows that w is a combination of: X, and then any unlabelled rows."""
        if self.unlabelled is None:
            return self.X
        parts = [self.X, self.unlabelled]
        return sp.vstack(parts, format="csr") if sp.issparse(self.X) else np.vstack(parts)

    @cached_property
    def spanning_features(self) -> Rows:
        """Φ with ΦΦᵀ = K on those rows: φ itself if it is `explicit`, else a Cholesky factor."""
        if not (isinstance(self.kernel, Polynomial) and self.explicit):
            return self.cholesky[0]
        rows = self.spanning_rows
        n, width = rows.shape[0], self.kernel.monomials(rows.shape[1])
        entries = stored_entries(rows) if self.kernel.degree == 1 else n * width
        work = f"A solve on {n:,} × {width:,} features"
        self.require_memory(BYTES_PER_FEATURE * entries, work, "Use fewer rows or features")
        return self.kernel.explicit_features(rows)

    @cached_property
    def features(self) -> Rows:
        """Φ on the rows of X."""
        return (
            self.spanning_features if self.unlabelled is None else self.spanning_features[: self.n]
        )

    @cached_property
    def feature_sizes(self) -> Rows:
        """|Φ|, which sizes the rounding error of a product with Φ."""
        return abs(self.features)

    @cached_property
    def cholesky(self) -> tuple[Matrix, Index]:
        """A pivoted Cholesky factor of K, and the rows on which it is lower triangular."""
        self.kernel.require_features()
        rows = self.spanning_rows
        self.require_memory(
            BYTES_PER_FACTOR_ENTRY * rows.shape[0] ** 2,
            f"Factoring the Gram matrix of {rows.shape[0]:,} rows",
            "Use w_norm and decision_function, which need no features",
        )
        return pivoted_cholesky(self.kernel.gram(rows, rows).block())

    def expansion(self, w: Vector) -> Vector:
        """Return coefficients c with Σcᵢφ(xᵢ) = w, for a w over the Cholesky features."""
        features, pivots = self.cholesky
        c = np.zeros(len(features))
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


def _extra(data: TrainingSet, given: Mapping[str, Any] | None) -> dict[str, NDArray[Any]]:
    """Return read-only copies of the arrays in `extra=`."""
    if not isinstance(given, Mapping | None) or not all(isinstance(k, str) for k in given or ()):
        raise InputError("extra must be a dict from names to arrays, such as {'group': g}.")
    extra = {}
    for name, values in (given or {}).items():
        what = f"extra[{name!r}]"
        tables.require_equal_indexes({"X": data.index, what: tables.index_of(values)})
        try:
            array = np.array(values.toarray() if sp.issparse(values) else values)
        except ValueError as error:
            raise InputError(f"{what} has entries of different lengths. Pad them.") from error
        if array.shape[:1] != (data.n,):
            raise InputError(
                f"X has {data.n} rows but {what} has shape {array.shape}. Give one entry for each "
                "row. What is the same for all rows belongs in the machine, as a parameter."
            )
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            row = data.row_name(np.argwhere(~np.isfinite(array))[0, 0])
            raise InputError(
                f"{what} is missing or infinite in {row}. Fill it in, or drop the row."
            )
        extra[name] = read_only(array)
    return extra


def _unlabelled(data: TrainingSet, given: Any) -> Rows | None:
    """Return a read-only copy of the rows in `unlabelled=`."""
    if given is None:
        return None
    if data.kernel.is_precomputed or isinstance(data.X, ObjectRows):
        raise NotApplicableError(
            "unlabelled needs rows of numbers, and a kernel that can be evaluated on them. "
            "Give X as a matrix, with one of svmqp's kernels or a function."
        )
    rows = data.new_rows(given, "unlabelled")
    return frozen(sp.csr_array(rows) if sp.issparse(data.X) else dense(rows))


def _row_weights(
    task: Task, y: Vector, classes: NDArray[Any] | None, sample_weight: Any, class_weight: Any
) -> tuple[Vector, tuple[float, ...]]:
    """Return each row's sample weight × class weight, and the class weights."""
    weights = inputs.as_sample_weights(sample_weight, len(y))
    if classes is None:
        if class_weight is not None:
            raise InputError("This machine has no classes. Use sample_weight, not class_weight.")
        if not weights.any():
            raise InputError("sample_weight is zero on every row. Give some row a weight.")
        return without_underflow(weights, weights > 0), (1.0, 1.0)
    position, labels = task.class_numbers(y), classes.tolist()
    totals = np.bincount(position, weights, len(labels)).astype(float)
    if not totals.all():
        raise InputError(
            f"sample_weight is zero on every row of class {labels[totals.argmin()]!r}. "
            f"Give {'both' if len(labels) == 2 else 'all'} classes some weight."
        )
    with np.errstate(all="ignore"):
        factors = inputs.class_factors(class_weight, labels, totals)
        return without_underflow(weights * factors[position], weights > 0), tuple(factors.tolist())


def without_underflow(weights: Vector, included: Mask) -> Vector:
    """Return the weights, raised where an included row's would be 0 or have an infinite inverse."""
    largest = weights.max(where=np.isfinite(weights), initial=1.0)
    return np.where(included, np.maximum(weights, TINY * largest), 0.0)
