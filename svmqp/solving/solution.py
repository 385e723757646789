"""The result of a solve, with everything needed to inspect it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import NDArray

from svmqp.conic.check.point import QPPoint
from svmqp.data.predictor import FittedPlane, to_plane
from svmqp.data.tasks import CLASSIFICATION
from svmqp.data.training_set import TrainingSet
from svmqp.formulations import Formulation
from svmqp.formulations.base import DerivedDual, Modified, only_plane, require_unmodified
from svmqp.formulations.machine_formulation import MachineFormulation
from svmqp.kernels import Linear
from svmqp.machines.base import Multiclass
from svmqp.machines.declaration import Named
from svmqp.solving import reports
from svmqp.solving.answers import Answer, QPAnswer, RawTermsAnswer, TermsAnswer
from svmqp.support.arrays import Index, Mask, Matrix, Rows, Vector, read_only
from svmqp.support.errors import InputError, NotApplicableError, refuse_modified
from svmqp.support.monitor import Stage
from svmqp.support.objects import as_given
from svmqp.support.report import Report, Reported, Verdict
from svmqp.support.threads import numerical_work
from svmqp.terms.check import optimal_set
from svmqp.terms.check.evaluation import Evaluation
from svmqp.terms.instance import Instance

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

TIE = 1e-12  # planes whose f differ by less than this share are level


@dataclass(frozen=True, eq=False, repr=False)
class Solution(Reported):
    """What `svmqp.solve` returns: w, b, the support vectors, the KKT residuals and more.

    It never changes. Its arrays are read-only, and run over the rows in the order that you gave.
    Everything but α, w and b is recomputed from the data, `status` included. An attribute that the
    model does not have, such as `w` under a Gaussian kernel, raises NotApplicableError.
    """

    answer: Answer
    tol: float
    """The tolerance of the check."""
    stages: tuple[Stage, ...] = ()
    """What ran, in order, with its time and its outcome."""

    def __post_init__(self) -> None:
        self.verdict  # noqa: B018  # check now, while the caller has set up the threads for it

    @property
    def formulation(self) -> Formulation:
        """The problem that was solved."""
        return self.answer.formulation

    # How good it is

    @property
    def verdict(self) -> Verdict:
        """The least tolerance at which the check passes, and the condition that sets it."""
        return self.answer.verdict

    @property
    def status(self) -> str:
        """The text "optimal" if the check passes at `tol`, else "inaccurate"."""
        return "optimal" if self.verdict.tolerance <= self.tol else "inaccurate"

    @property
    def precision(self) -> str:
        """The text "float64", or "extended" if more digits are kept than `alpha` and `b` show."""
        return "extended" if self.answer.is_extended else "float64"

    @property
    def assumptions(self) -> tuple[str, ...]:
        """What was assumed of a given kernel that does not meet Mercer's condition as it stands."""
        if not self.planes:
            return ()
        stated = self.data.kernel.assumptions
        if moved := max(plane.data.ridge_effect(plane.dual_coef) for plane in self.planes):
            return (*stated[:-1], f"{stated[-1]}, which adds up to {moved:.1e} to a row's f")
        return stated

    @property
    def primal_objective(self) -> float:
        """The minimising side's objective at a feasible point: an upper bound on the optimum."""
        return self.answer.objectives[0]

    @property
    def dual_objective(self) -> float:
        """The maximising side's objective at a feasible point: a lower bound on the optimum."""
        return self.answer.objectives[1]

    @property
    def relative_gap(self) -> float:
        """(primal − dual)/|primal|. Rounding can make it slightly negative."""
        return self.answer.objectives[2]

    @cached_property
    def kkt(self) -> Any:
        """The largest violation of each KKT condition. `kkt.max` is the largest of all."""
        return self.answer.residuals()

    # The plane

    @property
    def w(self) -> Vector:
        """The weights of f(x) = w·x + b, for a linear kernel."""
        kernel = self.formulation.kernel
        if not isinstance(kernel, Linear):
            raise NotApplicableError(
                f"With the kernel {kernel!r}, w is not a vector of the input space. "
                "Use w_norm, w_features or decision_function."
            )
        return self._each_plane(lambda plane: to_plane(kernel, plane.w_features, 0.0)[0])

    @property
    def w_features(self) -> Vector:
        """w on the columns of `kernel.features(X)`."""
        return self._each_plane(lambda plane: plane.w_features)

    @property
    def b(self) -> float:
        """The intercept. Where it is not unique, the middle of `b_interval`, or its finite end."""
        return self._each_plane(lambda plane: _whole_b(plane, plane.intercept))

    @property
    def w_norm(self) -> float:
        """‖w‖ in feature space."""
        return self._each_plane(lambda plane: plane.w_norm)

    @property
    def margin_width(self) -> float:
        """A classifier's 2/‖w‖, the distance between the planes f = ±1; 2ρ/‖w‖ for ν-SVC."""
        if self.is_multiclass:
            raise NotApplicableError("A multiclass model has no one margin. Use w_norm.")
        self._require_known_margin("margin_width")
        gap = len(self.plane.data.labels) * self.plane.f_scale  # one margin for each class
        return gap / self.w_norm if self.w_norm else math.inf if gap else 0.0

    @cached_property
    def b_interval(self) -> tuple[float, float]:
        """The least and the greatest b that is optimal with this w."""
        if self.qp_point is not None and self.status != "optimal":
            raise NotApplicableError("b_interval needs an optimum. Solve with refine=True.")
        low, high = self.answer.b_interval
        return _whole_b(self.plane, low), _whole_b(self.plane, high)

    @property
    def b_estimates(self) -> Mapping[str, float]:
        """The textbook's ways to find b that apply: "multiplier", "free_rows", "closest_rows"."""
        estimates = optimal_set.b_estimates(self._on_terms("b_estimates"))
        return MappingProxyType({name: _whole_b(self.plane, b) for name, b in estimates.items()})

    # The rows

    @property
    def dual_coef(self) -> Vector:
        """The c of f = K @ c + b at a machine's optimum: αy, or α − α* in regression."""
        self._require_support()
        return self._each_plane(lambda plane: plane.dual_coef + 0.0)

    @property
    def expansion(self) -> Vector:
        """A c with f = K @ c + b, on the training rows and then on any unlabelled ones.

        For a built-in machine it is `dual_coef`. Unlike that, it holds at any scale of objective.
        """
        if self.has_active_set:
            return self.dual_coef
        return self._each_plane(FittedPlane.kernel_expansion)

    @property
    def alpha(self) -> Vector:
        """The multipliers of the margin constraints, exact at a bound; |α − α*| in regression."""
        data = self.plane.data
        return read_only(data.task.alpha(self.dual_coef, data.y))

    @property
    def xi(self) -> Vector:
        """The slack: max(0, 1 − yf), or ξ + ξ* in regression. It is zero for a hard margin."""
        if len(self.planes) != 1 or self.plane.xi is None:
            raise NotApplicableError(
                "This model has no slack but its own variables. Use values, or value(xi)."
            )
        return read_only(self.plane.xi)

    @property
    def support(self) -> Index:
        """The rows with α > 0, in increasing order."""
        self._require_support()
        in_each = self._each_plane(lambda plane: plane.support).reshape(self.data.n, -1)
        return read_only(np.flatnonzero(in_each.any(axis=1)))

    @property
    def support_vectors(self) -> Rows:
        """The rows of X that `support` names."""
        return as_given(self.data.X[self.support])

    @property
    def roles(self) -> NDArray[np.str_]:
        """For each row: non_support, free, bounded_on_margin, excluded, or how it has slack."""
        return read_only(optimal_set.roles(self._on_terms("roles")))

    @property
    def plain_roles(self) -> NDArray[np.str_]:
        """The `roles` of a machine. Other models tell only the support vectors, or nothing."""
        if isinstance(self.answer, TermsAnswer):
            return self.roles
        if not self.knows_support:
            return np.full(self.data.n, "row")
        cases = [~self.data.included, np.isin(np.arange(self.data.n), self.support)]
        return np.select(cases, ["excluded", "support"], "non_support")

    @property
    def on_margin(self) -> Mask:
        """For each row: whether yf = 1, or it is on the tube's edge or a detector's boundary."""
        if not isinstance(self.answer, TermsAnswer):
            self._require_known_margin("on_margin")
            return read_only(self.plane.within(self.tol))
        terms = optimal_set.terms_on_margin(self.evaluation)
        return read_only(optimal_set.in_any_term(self.evaluation, terms))

    @cached_property
    def alpha_unique(self) -> bool:
        """Whether this α is the only optimal one."""
        return optimal_set.alpha_is_unique(self._on_terms("alpha_unique"))

    # By name

    @property
    def values(self) -> Mapping[str, Any]:
        """The formulation's variables, and the machine's own results such as "rho", by name."""
        values, own = self.answer.named[0], self.planes[0].values if self.planes else {}
        return _frozen({**values, **own, **self.formulation.general.aliases(values)})

    def value(self, expression: Any) -> Any:
        """Return the value of a CVXPY expression in the formulation's variables."""
        return self.formulation.declaration.evaluate(expression, self.answer.named[0])

    @property
    def multipliers(self) -> Mapping[str, Any]:
        """The multipliers of the formulation's constraints, by name."""
        return _frozen(self.answer.named[1])

    # Prediction

    @property
    def classes(self) -> NDArray[Any]:
        """A classifier's labels. Of two, the first stands for y = −1 and the second for y = +1."""
        several = self.formulation.general.classes
        return read_only(self.data.labels if several is None else several)

    @property
    def decision_values(self) -> Vector:
        """`decision_function` on the training rows."""
        return self._each_plane(lambda plane: plane.decision_values)

    def decision_function(self, Z: Any) -> Vector:
        """Return f(z) = w·φ(z) + b for each row of Z; for SVDD, R² − ‖φ(z) − w‖²."""
        rows = self.data.new_rows(Z)
        return np.array(self._each_plane(lambda plane: plane.decision_function(rows)))

    def predict(self, Z: Any) -> NDArray[Any]:
        """Return the prediction for each row of Z.

        A classifier gives the larger label where f > 0, and else the smaller. A regressor gives f.
        A detector gives −1 for a novelty, and else +1.
        """
        return self.predictions(self.decision_function(Z))

    def predictions(self, f: Vector) -> NDArray[Any]:
        """Return the predictions that these decision values stand for."""
        if self.is_multiclass:
            return self.classes[self._decided(f.reshape(len(f), len(self.planes)))]
        if self.is_degenerate:
            raise NotApplicableError(
                f"{self.formulation.machine!r} has w = 0 and ρ = 0 on these rows, so there is no "
                "classifier: f is 0 everywhere. A larger nu or another kernel may give one."
            )
        return self.data.task.predict(f, self.data.classes, self.plane.boundary_rounding)

    def _decided(self, f: Matrix) -> Index:
        """Return each row's class number: by a Multiclass's own rule, or else the largest f."""
        # Rounding must not decide a tie for the lead, or the primal and the dual could disagree.
        lead = f.max(axis=1, keepdims=True)
        f = np.where(f >= lead - TIE * np.abs(f).max(axis=1, keepdims=True), lead, f)
        if not (isinstance(self.data, Instance) and isinstance(self.data.machine, Multiclass)):
            return f.argmax(axis=1)
        numbers, count = (
            np.asarray(self.data.machine.decide(f, self.on_the_primal)),
            len(self.classes),
        )
        if numbers.shape != (len(f),) or not np.isin(numbers, np.arange(count)).all():
            raise InputError(
                f"{self.data.title}.decide must return one class number from 0 to {count - 1} for "
                f"each row of f. For {len(f)} rows and {f.shape[1]} planes it gave {numbers!r}."
            )
        return numbers.astype(np.intp)

    @cached_property
    def on_the_primal(self) -> Solution:
        """This solution under the primal's names, which a machine's own rule is written in."""
        model, point = self.formulation.general, cast(QPPoint, self.qp_point)
        source = model.base if isinstance(model, Modified) else model
        if not isinstance(source, DerivedDual):
            return self
        primal = QPAnswer(source.base, source.primal_point(model, point))
        with numerical_work():
            return Solution(primal, self.tol).on_the_primal

    @property
    def is_degenerate(self) -> bool:
        """Whether the margin ρ has shrunk to nothing, and f with it."""
        return any(plane.is_degenerate for plane in self.planes)

    # Keeping and showing

    def save(self, path: str | PathLike[str]) -> None:
        """Write an .npz file, with the training data, that `svmqp.load` reads."""
        from svmqp.files.saved import writing

        writing.save(self, path)

    def plot(self, ax: Axes | None = None, **options: Any) -> Axes:
        """Draw the boundary and margins, or the fit and its tube. See `svmqp.plots.solution`."""
        from svmqp import plots

        return plots.solution(self, ax, **options)

    def to_frame(self) -> pd.DataFrame:
        """Return a DataFrame with one line for each row, under the index that X had."""
        return reports.as_frame(self)

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes that apply, as plain Python values."""
        return reports.as_dict(self)

    def _report(self) -> Report:
        return reports.as_report(self)

    # For svmqp's own tools

    @property
    def planes(self) -> tuple[FittedPlane, ...]:
        return self.answer.planes

    @property
    def plane(self) -> FittedPlane:
        """The one plane. NotApplicableError if the model has several, or none."""
        return only_plane(self.planes)

    @property
    def data(self) -> TrainingSet:
        """The training rows, which all planes share."""
        return only_plane(self.formulation.training_sets[:1])

    @property
    def evaluation(self) -> Evaluation:
        """A machine's point on its terms."""
        return self._on_terms("That")

    @property
    def qp_point(self) -> QPPoint | None:
        """The point of the standard form, or None for a machine that was solved on its terms."""
        return self.answer.judged_point if isinstance(self.answer, QPAnswer) else None

    @property
    def has_active_set(self) -> bool:
        """Whether this is a machine's polished answer, whose α is exactly on a bound or off it."""
        return isinstance(self.answer, TermsAnswer) and not isinstance(self.answer, RawTermsAnswer)

    @property
    def is_multiclass(self) -> bool:
        """Whether the class comes from several planes, or from a Multiclass's own rule."""
        return self.formulation.general.classes is not None

    @property
    def predicts_largest_f(self) -> bool:
        """Whether each class has a plane, and the one with the largest f is predicted."""
        rule = getattr(type(getattr(self.data, "machine", None)), "decide", Multiclass.decide)
        has_plane_each = self.is_multiclass and len(self.planes) == len(self.classes)
        return has_plane_each and rule is Multiclass.decide

    @property
    def class_numbers(self) -> Index:
        """Each training row's place among the `classes`."""
        if (
            self.data.task == CLASSIFICATION and len(self.planes) > 1
        ):  # each is one against the rest
            return np.argmax([plane.data.y for plane in self.planes], axis=0)
        return self.data.task.class_numbers(self.data.y)

    @property
    def knows_support(self) -> bool:
        return bool(self.planes) and all(plane.support is not None for plane in self.planes)

    def _require_known_margin(self, feature: str) -> None:
        """Without terms, a margin is taken to be at f = ±1. Raise for a machine where it is not."""
        data = self.data
        if not isinstance(data, Instance) or data.has_terms:
            return
        if data.task != CLASSIFICATION or data.machine.spread:
            raise NotApplicableError(
                f"{feature} needs to know where the loss begins, which only a machine's terms "
                "tell. Use the solution's values and multipliers."
            )

    def _require_support(self) -> None:
        if self.planes and not self.knows_support:
            raise NotApplicableError(
                "This model has neither plane.f nor its machine's margin constraint, so nothing "
                "tells which rows hold the plane. Keep one of those, or read the multipliers."
            )

    def _on_terms(self, feature: str) -> Evaluation:
        """Return the point on the terms, for a `feature` that needs a machine's KKT conditions."""
        require_unmodified(self.formulation, feature)
        return cast(TermsAnswer, self.answer).evaluation

    def _each_plane(self, read: Callable[[FittedPlane], Any]) -> Any:
        """Return what `read` gives. With a plane for each class, the last axis runs over them."""
        if len(self.planes) > 1:
            return read_only(np.stack([read(plane) for plane in self.planes], axis=-1))
        return read_only(found) if np.ndim(found := read(self.plane)) else float(found)


def _frozen(named: Named) -> Mapping[str, Any]:
    return MappingProxyType({k: read_only(v) if np.ndim(v) else float(v) for k, v in named.items()})


def _whole_b(plane: FittedPlane, b: float) -> float:
    """Return b, with what a linear kernel's offset adds to it."""
    kernel = plane.data.kernel
    return float(to_plane(kernel, plane.w_features, b)[1]) if isinstance(kernel, Linear) else b


def require_optimum(solution: object, feature: str) -> None:
    """Raise unless this is a machine's polished optimum, whose active set the `feature` needs."""
    if not isinstance(solution, Solution):
        raise InputError(f"{feature} takes a Solution. Call solve on the formulation first.")
    if not isinstance(solution.formulation, MachineFormulation):
        refuse_modified(feature)
    if isinstance(solution.answer, RawTermsAnswer) or solution.status != "optimal":
        raise InputError(f"{feature} needs a refined, optimal solution. Solve with refine=True.")
