"""What a machine is given, and what it must state."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from svmqp.data.tasks import CLASSIFICATION, DETECTION, MULTICLASS, REGRESSION, Task
from svmqp.data.training_set import TrainingSet
from svmqp.machines.declaration import Declaration, Plane, Span
from svmqp.support.arrays import Matrix, Rows, Vector, centre_of
from svmqp.support.errors import InputError
from svmqp.support.objects import as_given

CURVATURE = {"free": 0.0, "penalized": 1.0, "none": math.inf}


@dataclass(frozen=True)
class Sample:
    """The training rows as a machine's methods see them.

    For proofs, `Machine.terms` is also given exact fractions, so it should keep to plain
    arithmetic.
    """

    y: Vector
    """±1 for two classes; 0, 1, 2, … for a Multiclass; a regressor's targets; 1 for a detector."""
    weights: Vector
    costs: Vector
    """Cᵢ = C × weight."""
    find_diagonal: Callable[[], Vector]
    """Few machines need it, so it is computed when asked for."""
    data: TrainingSet | None = None
    """The same rows in full. Only `Machine.primal` is given them."""

    @property
    def X(self) -> Rows:
        """The rows themselves."""
        return as_given(self._whole("X").X)

    @property
    def extra(self) -> Mapping[str, NDArray[Any]]:
        """The arrays that were given as `extra=`, with one entry for each row."""
        return _Extra(self._whole("extra").extra)

    @property
    def unlabelled(self) -> Rows | None:
        """The rows that were given as `unlabelled=`, or None."""
        return self._whole("unlabelled").unlabelled

    def _whole(self, name: str) -> TrainingSet:
        if self.data is None:
            raise InputError(
                f"Only a machine's primal can read rows.{name}. If terms need it, leave them out."
            )
        return self.data

    @property
    def diagonal(self) -> Vector:
        """K(xᵢ, xᵢ) = ‖φ(xᵢ)‖²."""
        return self.find_diagonal()

    @property
    def n(self) -> float:
        """The sum of the weights, which counts the rows."""
        return self.weights.sum()

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: Any) -> Sample:
        return Sample(
            self.y[rows], self.weights[rows], self.costs[rows], lambda: self.diagonal[rows]
        )


class _Extra(dict[str, NDArray[Any]]):
    def __missing__(self, name: str) -> NoReturn:
        raise InputError(
            f"The machine reads rows.extra[{name!r}], but was given {list(self) or 'no extra'}. "
            f"Pose it with extra={{{name!r}: values}}."
        )


class Formula(NamedTuple):
    """One side of a machine in LaTeX.

    In it, NORM stands for ½‖w‖², PLANE for f(xᵢ), COST for Cᵢ, WEIGHT for a row's weight and
    KERNEL for K(xᵢ, xⱼ).
    """

    unknowns: str
    """Besides w and b."""
    objective: str
    constraints: str
    sums: str = ""
    """The constraints that only a free intercept brings."""


@dataclass(frozen=True, kw_only=True)
class Machine(ABC):
    """A loss with its parameters. It holds no data, so it can be posed on any rows.

    Only `primal` is required. docs/guides/own-machine.md shows how to write one.
    """

    prediction_task: ClassVar[Task]
    intercepts: ClassVar[Sequence[str]] = tuple(CURVATURE)
    spread: ClassVar[str | None] = None
    """If the dual has two sums, their multipliers are b − v and b + v. This names v, such as ρ."""
    objective_scale: ClassVar[int] = 1
    """The factor by which the declared objective and slack exceed those of the terms."""

    @abstractmethod
    def primal(self, plane: Plane, rows: Sample) -> Declaration:
        """Return the primal problem, written in the plane's `f`, `w`, `b` and `norm_squared`."""

    def dual(self, span: Span, rows: Sample) -> Declaration | None:
        """Return the dual as a textbook writes it, or None to have it declared from the terms."""
        return None

    def terms(self, rows: Sample) -> Sequence[Term]:
        """Return the dual's variables: one `Term` for each kind. Every row has a weight > 0.

        This is optional, and only for speed. Without it the general engine solves the primal, which
        under a kernel takes time in proportion to n³.
        """
        raise NotImplementedError

    def sums(self, rows: Sample) -> Sequence[float]:
        """Return what the β of each group must add up to, where the intercept is free."""
        return [0.0]

    def validate(self, rows: Sample) -> None:  # noqa: B027
        """Raise InputError if the parameters leave the dual infeasible on these rows."""

    def values(self, b: Vector, w_norm_squared: float) -> dict[str, float]:
        """Return the machine's own results, such as ρ, from the multipliers of those sums."""
        return {self.spread: (b[1] - b[0]) / 2} if self.spread else {}

    def decision(self, f: Vector, diagonal: Callable[[], Vector]) -> Vector:
        """Return the decision values, from f(z) and K(z, z). These may be floats or balls."""
        return f

    def formulas(self) -> tuple[Formula, Formula] | None:
        """Return the primal and the dual in LaTeX, or None."""
        return None

    def origin(self, y: Vector) -> float:
        """Return a constant to subtract from y and b, so that large targets cost no digits."""
        return 0.0

    def slack_roles(
        self, f: Vector, y: Vector, alpha: Vector, rounding: Vector
    ) -> NDArray[np.str_]:
        """Return the role that each row has if it is a support vector with slack."""
        return np.full(len(f), "with_slack")

    @property
    def title(self) -> str:
        return type(self).__name__

    @property
    def is_own(self) -> bool:
        """Whether a user wrote it, so that its terms must still be checked against its primal."""
        return not type(self).__module__.startswith("svmqp.")

    def _store(self, **parameters: Any) -> None:
        """Set validated parameters on a frozen dataclass."""
        self.__dict__.update(parameters)


class Classifier(Machine):
    """A machine for two labels. Where f > 0, it predicts the larger."""

    prediction_task = CLASSIFICATION

    def slack_roles(
        self, f: Vector, y: Vector, alpha: Vector, rounding: Vector
    ) -> NDArray[np.str_]:
        cases = [alpha < 0, y * f >= -rounding]
        return np.select(cases, ["beyond_margin", "inside_margin"], "misclassified")


class Regressor(Machine):
    """A machine for real targets. It predicts f."""

    prediction_task = REGRESSION

    def origin(self, y: Vector) -> float:
        # A user's own loss may depend on y itself, and not only on y − f.
        return 0.0 if self.is_own else float(centre_of(y[:, None])[0])

    def slack_roles(
        self, f: Vector, y: Vector, alpha: Vector, rounding: Vector
    ) -> NDArray[np.str_]:
        return np.where(y > f, "above_tube", "below_tube")


class Multiclass(Machine):
    """A machine for two or more classes, with several planes and its own rule to predict by.

    `rows.y` counts the sorted classes from 0, and `primal` is given a list of planes.
    """

    prediction_task = MULTICLASS

    def planes(self, rows: Sample) -> int:
        """Return how many planes `primal` is to get. The default is one for each class."""
        return int(rows.y.max()) + 1

    def decide(self, f: Matrix, solution: Any) -> NDArray[np.integer]:
        """Return each row's class number, from its f on each plane. The default is the largest f.

        Args:
            f: A row for each point, and a column for each plane.
            solution: The primal's `Solution`, even if the dual was solved. A rule can read more
                from it, such as thresholds in its `values`.
        """
        return f.argmax(axis=1)


class Detector(Machine):
    """A machine without y. It predicts +1 where the decision value is ≥ 0, and −1 for a novelty."""

    prediction_task = DETECTION
    intercepts: ClassVar[Sequence[str]] = ("free",)

    def slack_roles(
        self, f: Vector, y: Vector, alpha: Vector, rounding: Vector
    ) -> NDArray[np.str_]:
        return np.full(len(f), "outlier")


@dataclass(frozen=True, kw_only=True)
class Term:
    """One dual variable on each row, β = sign·α, with floor ≤ α ≤ cap.

    A machine's terms state its dual. Each field is a number, or an array over the rows:

        maximise    Σ(target·β − ½·ridge·β²) − ½‖Σβφ(x)‖²
        subject to  floor ≤ α ≤ cap,  and with a free intercept Σβ = 0

    The hinge loss, for example, is `Term(sign=rows.y, target=rows.y, cap=rows.costs)`.
    """

    target: Any
    cap: Any
    sign: Any = 1
    floor: Any = 0
    ridge: Any = 0
    group: Any = 0
    suffix: str = ""
    """What the declarations add to the names "alpha", "xi", "margin" and so on, for this term."""


def needs_diagonal(machine: Any) -> bool:
    """Whether the decision value of a machine, or of a training set, depends on K(z, z)."""
    f = np.zeros(1)
    return bool(machine.decision(f, lambda: f + 1) != machine.decision(f, lambda: f + 2))


def C_of(machine: Machine) -> Any:
    """Return the machine's parameter C, which multiplies the weights, or None if it has none."""
    return getattr(machine, "C", None)


def states_terms(machine: Machine) -> bool:
    """Whether the machine has `terms`. A subclass drops inherited ones with `terms = None`."""
    return type(machine).terms not in (None, Machine.terms)
