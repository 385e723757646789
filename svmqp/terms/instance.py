"""A machine posed on a training set, and a proposed answer to that problem."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from svmqp.data import digits
from svmqp.data.predictor import Predictor
from svmqp.data.tasks import MULTICLASS
from svmqp.data.training_set import INTERCEPTS, TrainingSet, without_underflow
from svmqp.machines.base import C_of, Machine, Sample, states_terms
from svmqp.support import inputs, tables
from svmqp.support.arrays import EPS, TINY, Matrix, Vector
from svmqp.support.errors import InputError, NotApplicableError
from svmqp.support.extended import from_limbs, to_limbs
from svmqp.terms.form import Terms, require_sound_terms, terms_of

COST_RANGE = (1e-150, 1e150)  # the largest cost's square must neither overflow nor vanish


@dataclass(frozen=True, eq=False, kw_only=True)
class Instance(TrainingSet):
    """A whole problem: the rows, and the machine whose loss they get."""

    machine: Machine

    @classmethod
    def build(cls, machine: Machine, X: Any, y: Any, *, intercept: str, **options: Any) -> Instance:
        """Validate a machine and its data. The `options` are those of `TrainingSet.read`."""
        if not isinstance(machine, Machine):
            given = machine.__name__ if isinstance(machine, type) else type(machine).__name__
            raise InputError(
                "The first argument must be a machine with its parameters, such as "
                f"svmqp.machines.EpsilonSVR(C=1), not {given}."
            )
        if inputs.one_of("intercept", intercept, INTERCEPTS) not in machine.intercepts:
            raise NotApplicableError(
                f"intercept={intercept!r} does not apply to {machine.title}, whose "
                "parameters are stated for a free intercept. Leave it out."
            )
        if machine.is_own and C_of(machine) is not None:
            inputs.positive_number("C", C_of(machine), infinite=True)
        rows = TrainingSet.read(
            machine.prediction_task, X, y, intercept=intercept, title=machine.title, **options
        )
        origin = machine.origin(rows.y[rows.weights > 0]) if intercept == "free" else 0.0
        data = cls(machine=machine, **vars(replace(rows, origin=origin)))
        if not machine.is_own and (data.extra or data.unlabelled is not None):
            raise NotApplicableError(
                f"{machine.title} has no use for extra or unlabelled. Leave them out, or write a "
                "machine of your own."
            )
        return data.fully_validated()

    def fully_validated(self) -> Instance:
        """Return what `validated` does, after testing the costs and the kernel on the rows too."""
        with tables.naming_rows(index=self.index):
            _require_moderate_costs(self)
        is_balanced = self.has_terms and self.intercept == "free"
        if is_balanced:
            is_balanced = not np.sum(self.machine.sums(self.sample.take(self.included)))
        return self.with_tested_kernel(is_balanced).validated()

    def validated(self) -> Instance:
        """Return this instance, or raise InputError if its machine cannot be posed on its rows."""
        with tables.naming_rows(index=self.index):
            self.machine.validate(self.sample if self.has_terms else self.rows_for_primal)
        if self.machine.is_own and self.has_terms:
            require_sound_terms(self.machine, self.sample.take(self.included))
        return self

    @property
    def has_terms(self) -> bool:
        """Whether the terms engine takes it. Terms know nothing of extra or unlabelled rows."""
        is_plain = not self.extra and self.unlabelled is None and self.task != MULTICLASS
        return is_plain and states_terms(self.machine)

    @property
    def rows_for_primal(self) -> Sample:
        """The rows as `Machine.primal` sees them. Without terms, those of weight 0 are left out."""
        rows = self
        if not (self.has_terms or self.included.all()):
            rows = self.take(np.flatnonzero(self.included))
        y: Any = self.task.class_numbers(rows.y) if self.task == MULTICLASS else rows.y
        return replace(rows.sample, y=y, data=rows)

    def with_machine(self, **parameters: Any) -> Instance:
        """Return the same rows with other values of the machine's parameters."""
        return replace(self, machine=replace(self.machine, **parameters))

    @property
    def title(self) -> str:
        return self.machine.title

    def decision(self, f: Vector, diagonal: Callable[[], Vector]) -> Vector:
        return self.machine.decision(f, diagonal)

    @property
    def has_C(self) -> bool:
        return C_of(self.machine) is not None

    @property
    def C(self) -> float:
        if not self.has_C:
            raise NotApplicableError(f"{self.machine!r} has no C. Use .machine for its parameters.")
        return float(C_of(self.machine))

    @cached_property
    def costs(self) -> Vector:
        """Cᵢ = C × weight, or the weights for a machine without C."""
        with np.errstate(over="ignore"):
            costs = np.where(self.included, self.C if self.has_C else 1.0, 0.0) * self.weights
        return without_underflow(costs, self.included)

    @property
    def sample(self) -> Sample:
        """The rows as the machine's methods see them."""
        return Sample(self.y, self.weights, self.costs, lambda: self.diagonal)

    @cached_property
    def terms(self) -> Terms:
        """The dual's variables. With several on each row, the first of every row comes first."""
        return terms_of(self.machine, replace(self.sample, y=self.y - self.origin), self.intercept)

    @cached_property
    def suffixes(self) -> list[str]:
        """The ending of the variables' names, for each term that the machine puts on a row."""
        first = self.sample.take([self.included.argmax()])
        return [term.suffix for term in self.machine.terms(first)]

    @cached_property
    def hard(self) -> bool:
        """Whether the primal has constraints without slack, and so may be infeasible."""
        return self.has_terms and bool(self.terms.hard.any())

    def by_row(self, values: Any) -> Any:
        """Return one value for each term as a matrix with a column for each row."""
        return values.reshape(-1, self.n)

    def row_sums(self, values: Vector) -> Vector:
        """Return the sum of the terms' values on each row."""
        return values if len(values) == self.n else self.by_row(values).sum(axis=0)

    def by_term(self, values: Any) -> Any:
        """Return the rows' values, repeated for each of their terms."""
        return values if len(self.terms) == self.n else values[self.terms.row]


def _require_moderate_costs(data: Instance) -> None:
    """Raise unless the largest cost is in COST_RANGE, and no whole class has underflowed."""
    finite_C = data.has_C and np.isfinite(data.C)
    costs, (low, high) = data.costs if finite_C else data.weights, COST_RANGE
    row = data.weights.argmax()
    if not low < costs[row] < high:
        raise tables.row_error(
            row,
            f"{'C times the' if finite_C else 'The'} weight of row {row}, the largest, is "
            f"{costs[row]:g}. Keep it between {low:g} and {high:g}.",
        )
    if data.classes is None or not finite_C:
        return
    for number, label in enumerate(data.classes.tolist()):
        # The lighter class sets the size of the optimum, so its costs must be the user's own.
        if (
            costs[data.task.class_numbers(data.y) == number].max()
            < TINY * max(costs[row], 1.0) / EPS**2
        ):
            raise InputError(
                f"The weights of class {label!r} are all too near 0 for float64. Raise them, or "
                "leave the class out."
            )


@dataclass(frozen=True, eq=False)
class Point:
    """A candidate primal and dual point, with f(x) = w·φ(x) + b. It need not be optimal."""

    beta: Vector
    b: Vector
    """Each group's multiplier, measured from `instance.origin`. The intercept is their mean."""
    w: Vector | None = None
    """Weights on `instance.features`. None means w = Σβₖφ(x_row(k))."""
    xi: Vector | None = None
    """A solver's own slack, for each term. None means the slack that f implies."""
    limbs: tuple[Matrix, Matrix] | None = None
    """β and b with more digits, as in `support.extended`. The fields above are then rounded."""

    def dual_coef(self, instance: Instance) -> Vector:
        """Return the sum of β on each row. α − α* may cancel, so any extra digits are used."""
        if self.limbs is None or len(self.beta) == instance.n:
            return instance.row_sums(self.beta)
        return np.sum([*map(instance.row_sums, self.limbs[0])], axis=0)

    def predictor(self, instance: Instance) -> Predictor:
        """Return the function f that this point defines, with all its digits."""
        coef_limbs = None
        if self.limbs is not None:
            beta, b = self.limbs
            with digits.working_precision(len(beta)):
                coef = instance.row_sums(np.array(from_limbs(beta)))
                coef_limbs = to_limbs([*coef, np.mean(from_limbs(b))], len(beta))
        return Predictor(
            data=instance,
            dual_coef=self.dual_coef(instance),
            b=float(self.b.mean()),
            w=self.w,
            coef_limbs=coef_limbs,
        )


def intercept(instance: Instance, b: Vector) -> float:
    """Return the b of f(x) = w·φ(x) + b, from the groups' multipliers."""
    return float(b.mean() + instance.origin)
