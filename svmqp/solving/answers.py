"""An engine's answer to a formulation, in the one form that a `Solution` reads."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from svmqp.conic.check.point import QPPoint, QPResiduals
from svmqp.conic.solver import optimal_set
from svmqp.data.predictor import FittedPlane
from svmqp.data.training_set import TrainingSet
from svmqp.formulations import Formulation
from svmqp.formulations.base import only_plane
from svmqp.formulations.machine_formulation import MachineFormulation
from svmqp.kernels import Polynomial
from svmqp.machines.declaration import Named
from svmqp.support.arrays import EPS, squared_norms
from svmqp.support.report import Verdict
from svmqp.terms.check.evaluation import Evaluation
from svmqp.terms.check.optimal_set import b_interval, fitted_plane
from svmqp.terms.check.rules import KKTResiduals, RawAnswer, check, kkt_residuals
from svmqp.terms.instance import Instance, Point

NARROW = 1e-12  # of the scale of f: a shorter interval of b is rounding
RAW_BOUND_SHARE = 1e-5  # of the largest β: the solvers' usual tolerance


@dataclass(frozen=True, eq=False)
class Answer(ABC):
    """A point of a formulation, with what the check and the user's names make of it."""

    formulation: Formulation

    @property
    @abstractmethod
    def verdict(self) -> Verdict:
        """The least tolerance at which the point passes the check."""

    @property
    @abstractmethod
    def planes(self) -> tuple[FittedPlane, ...]: ...

    @property
    @abstractmethod
    def named(self) -> tuple[Named, Named]:
        """The variables' values and the constraints' multipliers, under their declared names."""

    @property
    @abstractmethod
    def objectives(self) -> tuple[float, float, float]:
        """The primal objective, the dual objective and their relative gap."""

    @property
    @abstractmethod
    def b_interval(self) -> tuple[float, float]:
        """The least and the greatest b that is optimal with this w."""

    @abstractmethod
    def residuals(self) -> KKTResiduals | QPResiduals: ...

    @property
    @abstractmethod
    def is_extended(self) -> bool:
        """Whether the point keeps more digits than float64."""


@dataclass(frozen=True, eq=False)
class TermsAnswer(Answer):
    """A polished point of a machine's terms. Each β is exactly on a bound, or off it."""

    formulation: MachineFormulation
    evaluation: Evaluation
    own_names: tuple[Named, Named] = field(default=({}, {}), kw_only=True)
    """The values and multipliers that only the primal of a user's own machine has names for."""
    enough: float = field(default=0.0, kw_only=True)
    """See `check`."""

    @cached_property
    def verdict(self) -> Verdict:
        return check(self.evaluation, self.enough)

    @cached_property
    def planes(self) -> tuple[FittedPlane]:
        return (fitted_plane(self.evaluation),)

    @property
    def named(self) -> tuple[Named, Named]:
        values, multipliers = self.formulation.named(self.evaluation)
        return {**self.own_names[0], **values}, {**self.own_names[1], **multipliers}

    @property
    def objectives(self) -> tuple[float, float, float]:
        return self._objectives_of(self.evaluation)

    def _objectives_of(self, point: Evaluation | RawAnswer) -> tuple[float, float, float]:
        scale = self.formulation.machine.objective_scale
        return scale * point.primal_objective, scale * point.dual_objective, point.relative_gap

    @property
    def b_interval(self) -> tuple[float, float]:
        return b_interval(self.evaluation)

    def residuals(self) -> KKTResiduals:
        return kkt_residuals(self.evaluation)

    @property
    def is_extended(self) -> bool:
        return self.evaluation.point.limbs is not None


@dataclass(frozen=True, eq=False)
class RawTermsAnswer(TermsAnswer):
    """A solver's own numbers for a machine. They pass if a point within `tol` of them does."""

    output: tuple[Named, Named]
    tol: float

    @classmethod
    def of(
        cls, side: MachineFormulation, point: Point, output: tuple[Named, Named], tol: float
    ) -> RawTermsAnswer:
        """Return the answer, with a β read as on its bound if it is within the solver's error."""
        evaluation = Evaluation.of(side.instance, point)
        if check(evaluation).tolerance > tol:
            outside = np.abs(point.beta - evaluation.terms.clip(point.beta)).max()
            error = max(2 * outside, RAW_BOUND_SHARE * np.abs(point.beta).max())
            evaluation = replace(evaluation, bound_tolerance=float(error))
        return cls(side, evaluation, output, tol)

    @cached_property
    def _judged(self) -> RawAnswer:
        return RawAnswer(self.evaluation, self.tol)

    @cached_property
    def verdict(self) -> Verdict:
        return self._judged.verdict()

    @property
    def named(self) -> tuple[Named, Named]:
        return self.output

    @property
    def objectives(self) -> tuple[float, float, float]:
        return self._objectives_of(self._judged)


@dataclass(frozen=True, eq=False)
class QPAnswer(Answer):
    """A point of any formulation's standard form."""

    point: QPPoint

    @cached_property
    def planes(self) -> tuple[FittedPlane, ...]:
        return self.formulation.general.planes(self.point)

    @cached_property
    def b_interval(self) -> tuple[float, float]:
        model, b = self.formulation.general, only_plane(self.planes).intercept
        if (functions := model.plane_functions(model)) is None:
            return b, b
        low, high = optimal_set.range_of(self.point, functions)
        return (b + low, b + high) if high - low > NARROW * self.planes[0].f_scale else (b, b)

    @cached_property
    def judged_point(self) -> QPPoint:
        """The point, with how far the rounding of the kernel can move its objective."""
        model = self.formulation.general
        error = sum(_kernel_error(model, plane) for plane in self.planes)
        if not error and holds_gram(model) == self.point.holds_gram:
            return self.point  # with the sums that it has cached
        return replace(self.point, feature_error_bound=error, holds_gram=holds_gram(model))

    @cached_property
    def verdict(self) -> Verdict:
        return self.judged_point.verdict()

    @property
    def named(self) -> tuple[Named, Named]:
        return self.formulation.unpack(self.point)

    @property
    def objectives(self) -> tuple[float, float, float]:
        return *self.point.objectives(), self.point.relative_gap

    def residuals(self) -> QPResiduals:
        return self.point.residuals()

    @property
    def is_extended(self) -> bool:
        return self.point.limbs is not None


def _kernel_error(model: Formulation, plane: FittedPlane) -> float:
    """Return how far the objective can be moved by the rounding of this plane's features."""
    data, coef, error = plane.data, np.abs(plane.dual_coef), 0.0
    if is_factored(model):
        # ΦΦᵀ misses Kᵢⱼ by about ε‖φᵢ‖‖φⱼ‖, and the objective moves as βᵀKβ does.
        error = float(coef @ np.sqrt(squared_norms(data.features))) ** 2
    elif has_rounded_monomials(model):  # each moves f by its share of |Φ||w|
        error = float(coef @ plane.sizes)
    if _depends_on_the_diagonal(data):
        error += float(coef @ data.diagonal)
    return EPS * error


def _depends_on_the_diagonal(data: TrainingSet) -> bool:
    """Whether a machine's targets hold Kᵢᵢ, which is rounded even where the features are not."""
    if not (isinstance(data, Instance) and data.has_terms):
        return False
    low, high = (
        data.machine.terms(replace(data.sample, find_diagonal=partial(np.full, data.n, level)))
        for level in (1.0, 2.0)
    )
    return not all(np.array_equal(a.target, b.target) for a, b in zip(low, high, strict=True))


def holds_gram(model: Formulation) -> bool:
    """Whether the model is written over the Gram matrix."""
    return bool(model.training_sets) and not model.is_over_features


def is_factored(model: Formulation) -> bool:
    """Whether the model is written over a Cholesky factor of the Gram matrix."""
    return model.is_over_features and not model.training_sets[0].explicit


def has_rounded_monomials(model: Formulation) -> bool:
    """Whether the model is written over explicit features other than X itself."""
    if not model.is_over_features or is_factored(model):
        return False
    kernel = model.kernel
    return isinstance(kernel, Polynomial) and (kernel.degree, kernel.gamma) != (1, 1)
