"""One plain, validated record of a problem."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

from svmqp.kernels import Kernel, Polynomial, Precomputed
from svmqp.kernels.base import BYTES_PER_FACTOR_ENTRY, pivoted_cholesky, rows_like
from svmqp.kernels.given import Given, kernel_for
from svmqp.kernels.gram import Gram
from svmqp.machines.base import Machine, Sample
from svmqp.support import inputs, tables
from svmqp.support.arrays import (
    EPS,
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
from svmqp.support.inputs import require_memory
from svmqp.support.tables import file_indices
from svmqp.terms.form import Terms, require_sound_terms, terms_of

INTERCEPTS = ("free", "none", "penalized")
COST_RANGE = (1e-150, 1e150)  # the largest cost's square must neither overflow nor vanish
BYTES_PER_FEATURE = 40.0  # the features, and the copies that a solve makes of them


@dataclass(frozen=True, eq=False)
class Instance:
    machine: Machine
    X: Rows
    y: Vector
    """As in `Sample`. For a classifier, +1 stands for classes[1]."""
    classes: NDArray[Any] | None
    weights: Vector
    """Sample weight × class weight. Rows of weight 0 are excluded."""
    kernel: Kernel
    intercept: str
    memory_limit: float
    origin: float = 0.0
    """The terms measure y and b from here, so that targets far from zero cost no digits."""
    index: Any = None
    """A DataFrame's row labels."""
    columns: Sequence[Any] | None = None
    """A DataFrame's column names, or the range of a LIBSVM file's indices."""
    label: str | None = None
    """The name of the column that y came from."""
    class_weights: tuple[float, ...] = (1.0, 1.0)
    """What `weights` holds of each class's weight."""
    is_balanced: bool = False
    """Whether class_weight was "balanced", so that `class_weights` follow from the rows."""

    @classmethod
    def build(
        cls,
        machine: Any,
        X: Any,
        y: Any,
        kernel: Any,
        sample_weight: Any,
        class_weight: Any,
        intercept: Any,
        memory_limit: Any,
    ) -> Instance:
        """Validate a user's arguments, and copy the data so that later edits cannot reach it."""
        if not isinstance(machine, Machine):
            given = machine.__name__ if isinstance(machine, type) else type(machine).__name__
            raise InputError(
                "The first argument must be a machine with its parameters, such as "
                f"svmqp.machines.EpsilonSVR(C=1), not {given}."
            )
        kernel = kernel_for(X, kernel)
        intercept = inputs.one_of("intercept", intercept, INTERCEPTS)
        if intercept not in machine.intercepts:
            raise NotApplicableError(
                f"intercept={intercept!r} does not apply to {type(machine).__name__}, whose "
                "parameters are stated for a free intercept. Leave it out."
            )
        if machine.is_own and hasattr(machine, "C"):
            inputs.positive_number("C", machine.C, infinite=True)
        memory_limit = inputs.positive_number("memory_limit", memory_limit, infinite=True)
        tables.require_same_index(X=X, y=y, sample_weight=sample_weight)
        with tables.naming_rows(X, y, sample_weight):
            kernel, rows = kernel.read("X", X)
            targets, classes = machine.read_targets(y, rows.shape[0])
            weights, class_weights = _row_weights(targets, classes, sample_weight, class_weight)
            data = cls(
                machine=machine,
                X=frozen(rows),
                y=read_only(targets),
                classes=None if classes is None else read_only(classes),
                weights=read_only(weights),
                kernel=kernel,
                intercept=intercept,
                memory_limit=memory_limit,
                origin=machine.origin(targets[weights > 0]) if intercept == "free" else 0.0,
                class_weights=class_weights,
                is_balanced=isinstance(class_weight, str),
                index=tables.first_index_of(X, y, sample_weight),
                columns=tables.column_names(X) or file_indices(X),
                label=tables.series_name(y),
            )
            _require_moderate_costs(data)
            sums = machine.sums(data.sample.take(data.included))
            balanced = intercept == "free" and not np.sum(sums)
            data = replace(data, kernel=kernel.settled(rows, balanced))
            machine.validate(data.sample)
        if machine.is_own:
            require_sound_terms(machine, data.sample.take(data.included))
        return data

    def row_name(self, row: int) -> str:
        return tables.row_name(self.index, row)

    def with_machine(self, **parameters: Any) -> Instance:
        return replace(self, machine=replace(self.machine, **parameters))

    def __getstate__(self) -> dict[str, Any]:
        # Of the caches only the factor stays: another machine may choose other pivots.
        kept = {field.name for field in fields(self)} | {"cholesky"}
        return {name: value for name, value in vars(self).items() if name in kept}

    @property
    def n(self) -> int:
        return len(self.y)

    @property
    def C(self) -> float:
        if not hasattr(self.machine, "C"):
            raise NotApplicableError(f"{self.machine!r} has no C. Use .machine for its parameters.")
        return float(self.machine.C)

    @property
    def labels(self) -> NDArray[Any]:
        """`classes`, for what only a classifier has."""
        if self.classes is None:
            name = self.machine.title
            raise NotApplicableError(f"{name} is not a classifier, so it has no classes or margin.")
        return self.classes

    @property
    def targets(self) -> NDArray[Any]:
        """y as it was given: for a classifier, each row's label."""
        return self.y if self.classes is None else self.classes[(self.y > 0).astype(np.intp)]

    @cached_property
    def included(self) -> Mask:
        return self.weights > 0

    @property
    def class_factors(self) -> Vector:
        """Each row's weight for a sample weight of 1."""
        return np.where(self.y > 0, *self.class_weights[::-1])

    @property
    def sample_weights(self) -> Vector:
        """The weights as they were given, before the class weights."""
        return self.weights / self.class_factors

    @cached_property
    def costs(self) -> Vector:
        """Cᵢ, or the weights for a machine without C."""
        with np.errstate(over="ignore"):
            costs = np.where(self.included, getattr(self.machine, "C", 1.0), 0.0) * self.weights
        return _floored(costs, self.included)

    @property
    def sample(self) -> Sample:
        return Sample(self.y, self.weights, self.costs, lambda: self.diagonal)

    @cached_property
    def diagonal(self) -> Vector:
        return self.kernel.diagonal(self.X)

    @cached_property
    def terms(self) -> Terms:
        """With several on each row, the first of every row comes first."""
        return terms_of(self.machine, replace(self.sample, y=self.y - self.origin), self.intercept)

    @cached_property
    def suffixes(self) -> list[str]:
        """One for each term that the machine puts on a row."""
        first = self.sample.take([self.included.argmax()])
        return [term.suffix for term in self.machine.terms(first)]

    def by_row(self, values: Any) -> Any:
        """The terms' values, with a column for each row."""
        return values.reshape(-1, self.n)

    def row_sums(self, values: Vector) -> Vector:
        return values if len(values) == self.n else self.by_row(values).sum(axis=0)

    def by_term(self, values: Any) -> Any:
        """Each term's row's value."""
        return values if len(self.terms) == self.n else values[self.terms.row]

    @cached_property
    def hard(self) -> bool:
        """Whether the primal has constraints without slack, and so may be infeasible."""
        return bool(self.terms.hard.any())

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
        self.require_memory(BYTES_PER_FEATURE * entries, work, "Use fewer rows or features")
        return self.kernel.explicit_features(self.X)

    @cached_property
    def cholesky(self) -> tuple[Matrix, Index]:
        self.kernel.require_features()
        self.require_memory(
            BYTES_PER_FACTOR_ENTRY * self.n**2,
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
        rows = rows_like(self.X, "Z", Z)
        if rows.shape[1] != self.X.shape[1]:
            precomputed = isinstance(self.kernel, Precomputed)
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

    def ridge_shifts(self, dual_coef: Vector) -> Vector:
        """What the ridge that stands for a given K's rounding adds to each row's f."""
        if not (isinstance(self.kernel, Given) and (repair := self.kernel.repair).ridge):
            return np.zeros(1)
        return repair.ridge * np.maximum(self.diagonal, repair.floor) * dual_coef

    def ridge_effect(self, dual_coef: Vector) -> float:
        return float(np.abs(self.ridge_shifts(dual_coef)).max())

    def has_rows_of(self, other: Instance) -> bool:
        """Whether the two have the same rows in the same feature space."""
        return self.kernel == other.kernel and same_rows(self.X, other.X)

    def take(self, rows: Index, weights: Vector | None = None) -> Instance:
        """Some of the rows, with their present weights or new ones. See also `rebalanced`."""
        return replace(
            self,
            X=self.kernel.restrict(self.X, rows),
            y=self.y[rows],
            weights=self.weights[rows] if weights is None else weights,
            index=None,
        )

    def rebalanced(self) -> Instance:
        """The problem that a user would get on these rows: "balanced" is worked out again."""
        if not self.is_balanced:
            return self
        weights, factors = _row_weights(self.y, self.classes, self.sample_weights, "balanced")
        return replace(self, weights=read_only(weights), class_weights=factors)

    def require_memory(self, needed: float, work: str, way_out: str) -> None:
        require_memory(needed, self.memory_limit, work, way_out)


def _row_weights(
    y: Vector, classes: Any, sample_weight: Any, class_weight: Any
) -> tuple[Vector, tuple[float, ...]]:
    weights = inputs.as_sample_weights(sample_weight, len(y))
    if classes is None:
        if class_weight is not None:
            raise InputError("This machine has no classes. Use sample_weight, not class_weight.")
        if not weights.any():
            raise InputError("sample_weight is zero on every row. Give some row a weight.")
        return _floored(weights, weights > 0), (1.0, 1.0)
    position, labels = (y > 0).astype(np.intp), classes.tolist()
    totals = np.bincount(position, weights).astype(float)
    if not totals.all():
        raise InputError(
            f"sample_weight is zero on every row of class {labels[totals.argmin()]!r}. "
            "Give both classes some weight."
        )
    with np.errstate(all="ignore"):
        factors = inputs.class_factors(class_weight, labels, totals)
        return _floored(weights * factors[position], weights > 0), tuple(factors.tolist())


def _floored(scaled: Vector, included: Mask) -> Vector:
    """Underflow must neither exclude a row nor make the inverse of its weight infinite."""
    largest = scaled.max(where=np.isfinite(scaled), initial=1.0)
    return np.where(included, np.maximum(scaled, TINY * largest), 0.0)


def _require_moderate_costs(data: Instance) -> None:
    """The largest cost sets the scale of α. The others may be negligible, but no whole class."""
    finite_C = np.isfinite(getattr(data.machine, "C", np.inf))
    costs, (low, high) = data.costs if finite_C else data.weights, COST_RANGE
    row = data.weights.argmax()
    if not low < costs[row] < high:
        raise tables.row_error(
            row,
            f"{'C times the' if finite_C else 'The'} weight of row {row}, the largest, is "
            f"{costs[row]:g}. Keep it between {low:g} and {high:g}.",
        )
    for sign, label in (
        () if data.classes is None else zip((-1, 1), data.classes.tolist(), strict=True)
    ):
        # The lighter class sets the size of the optimum, so `_floored` must not have decided it.
        if finite_C and costs[data.y == sign].max() < TINY * max(costs[row], 1.0) / EPS**2:
            raise InputError(
                f"The weights of class {label!r} are all too near 0 for float64. Raise them, or "
                "leave the class out."
            )
