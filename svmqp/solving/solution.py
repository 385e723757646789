"""The answer to a formulation, with everything needed to inspect it."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import cached_property
from os import PathLike
from types import MappingProxyType
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from svmqp.conic.check.point import QPPoint
from svmqp.formulations import Formulation
from svmqp.formulations.base import Named, only_plane, require_unmodified
from svmqp.formulations.machine_formulation import Judged
from svmqp.kernels import Linear
from svmqp.support.arrays import ROUNDING_UNITS, Index, Mask, Rows, Vector, read_only
from svmqp.support.errors import InputError, NotApplicableError
from svmqp.support.monitor import Stage
from svmqp.support.objects import as_given
from svmqp.support.report import Line, Report, Reported, listing, plain_values
from svmqp.terms import point
from svmqp.terms.check import optimal_set
from svmqp.terms.check.evaluation import Evaluation
from svmqp.terms.check.optimal_set import alpha_is_unique
from svmqp.terms.check.residuals import kkt_residuals
from svmqp.terms.check.rules import RawAnswer, check
from svmqp.terms.instance import Instance

DICT_KEYS = (
    "status", "precision", "primal_objective", "dual_objective", "relative_gap", "classes", "w",
    "b", "b_interval", "w_norm", "margin_width", "support", "alpha", "xi", "roles",
)  # fmt: skip


class Solution(Reported):
    """What `solve` returns. Arrays are read-only and indexed by the user's rows.

    Everything but α, w and b is recomputed from the data, `status` included. A machine is judged
    on its terms, and any other model on its standard form.
    """

    def __init__(
        self,
        formulation: Formulation,
        planes: Evaluation | Sequence[Evaluation],
        tol: float,
        raw: tuple[Named, Named] | None = None,
        general: QPPoint | None = None,
    ) -> None:
        self.formulation = formulation
        self.tol = tol
        self.stages: tuple[Stage, ...] = ()
        self.planes = (planes,) if isinstance(planes, Evaluation) else tuple(planes)
        self.raw = raw
        """The values and multipliers, where they are a solver's own."""
        self.general = general
        self.own_named: tuple[Named, Named] = {}, {}
        """The values and multipliers that only a user's own machine has names for."""
        rough = general or (RawAnswer(self.evaluation, tol) if raw else None)
        self._judged = rough or self.evaluation
        self.verdict = rough.verdict() if rough else check(self.evaluation)

    @property
    def evaluation(self) -> Evaluation:
        return only_plane(self.planes)

    def _each_plane(self, read: Callable[[Evaluation], Any]) -> Any:
        """With a plane for each class, the last axis runs over them."""
        if len(self.planes) > 1:
            return read_only(np.stack([read(plane) for plane in self.planes], axis=-1))
        return read_only(found) if np.ndim(found := read(self.evaluation)) else float(found)

    @property
    def status(self) -> str:
        """ "optimal" if the check passes at `tol`, else "inaccurate"."""
        return "optimal" if self.verdict.tolerance <= self.tol else "inaccurate"

    @property
    def precision(self) -> str:
        """ "float64", or "extended" if the answer keeps more digits than `alpha` and `b` show."""
        return "float64" if (self.general or self.evaluation.point).limbs is None else "extended"

    @property
    def assumptions(self) -> tuple[str, ...]:
        """What was assumed of a given kernel that does not meet Mercer's condition as it stands."""
        if not self.planes:
            return ()
        stated = self.instance.kernel.assumptions
        if moved := max(plane.instance.ridge_effect(plane.dual_coef) for plane in self.planes):
            return (*stated[:-1], f"{stated[-1]}, which adds up to {moved:.1e} to a row's f")
        return stated

    def _on_terms(self, feature: str) -> Evaluation:
        """For what rests on the machine's own optimality conditions."""
        require_unmodified(self.formulation, feature)
        return self.evaluation

    @property
    def _scale(self) -> int:
        return self.evaluation.instance.machine.objective_scale

    @property
    def instance(self) -> Instance:
        return (self.planes or (self.evaluation,))[0].instance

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
        return self._each_plane(lambda plane: point.to_plane(kernel, plane.w_features, 0.0)[0])

    @property
    def w_features(self) -> Vector:
        """w on the columns of `kernel.features(X)`."""
        return self._each_plane(lambda plane: plane.w_features)

    @property
    def b(self) -> float:
        """The intercept: for an unmodified model, the middle of `b_interval`, or its finite end."""
        return self._each_plane(lambda p: _user_b(p, point.intercept(p.instance, p.point.b)))

    @property
    def w_norm(self) -> float:
        """‖w‖ in feature space."""
        return self._each_plane(lambda plane: plane.w_norm)

    @property
    def margin_width(self) -> float:
        """A classifier's 2/‖w‖, the distance between the planes f = ±1; 2ρ/‖w‖ for ν-SVC."""
        gap = len(self.evaluation.instance.labels) * self.evaluation.f_scale  # one for each side
        return gap / self.w_norm if self.w_norm else math.inf if gap else 0.0

    @cached_property
    def b_interval(self) -> tuple[float, float]:
        """The least and greatest optimal b."""
        low, high = optimal_set.b_interval(self._on_terms("b_interval"))
        return _user_b(self.evaluation, low), _user_b(self.evaluation, high)

    @property
    def b_estimates(self) -> Mapping[str, float]:
        """Those of "multiplier", "free_rows" and "closest_rows" that apply."""
        estimates = optimal_set.b_estimates(self._on_terms("b_estimates"))
        return MappingProxyType(
            {name: _user_b(self.evaluation, b) for name, b in estimates.items()}
        )

    # The rows

    def _require_support(self) -> None:
        if self.general and not self.formulation.reader.knows_support(self.formulation):
            raise NotApplicableError(
                "This model has neither plane.f nor its machine's margin constraint, so nothing "
                "tells which rows hold the plane. Keep one of those, or read the multipliers."
            )

    @property
    def dual_coef(self) -> Vector:
        """The sum of each row's β, so that f = K @ dual_coef + b: αy, or α − α* in regression."""
        self._require_support()
        return self._each_plane(lambda plane: plane.dual_coef + 0.0)

    @property
    def alpha(self) -> Vector:
        """The multipliers of the margin constraints, exact at a bound; |α − α*| in regression."""
        data = self.evaluation.instance
        return read_only(data.machine.alpha(self.dual_coef, data.y))

    @property
    def xi(self) -> Vector:
        """The slack: max(0, 1 − yf), or ξ + ξ* in regression. It is zero for a hard margin."""
        if not hasattr(self.formulation, "machine"):
            raise NotApplicableError("A Model has no slack but its own. Use values, or value(xi).")
        return read_only(self._scale * self.evaluation.instance.row_sums(self.evaluation.xi))

    @property
    def support(self) -> Index:
        """The rows with α > 0, in increasing order."""
        self._require_support()
        return read_only(
            np.flatnonzero(
                self._each_plane(optimal_set.support).reshape(self.instance.n, -1).any(axis=1)
            )
        )

    @property
    def support_vectors(self) -> Rows:
        return as_given(self.instance.X[self.support])

    @property
    def roles(self) -> NDArray[np.str_]:
        """Per row: non_support, free, bounded_on_margin, excluded, or how it has slack."""
        return read_only(optimal_set.roles(self._on_terms("roles")))

    @property
    def plain_roles(self) -> NDArray[np.str_]:
        """As much of the roles as this kind of model has."""
        if not hasattr(self, "support"):
            return np.full(self.evaluation.instance.n, "row")
        cases = [~self.evaluation.instance.included, optimal_set.support(self.evaluation)]
        return getattr(self, "roles", np.select(cases, ["excluded", "support"], "non_support"))

    @property
    def on_margin(self) -> Mask:
        """Per row: whether yf = 1, or the row is on the tube's edge or the boundary."""
        answer = self.evaluation
        if self.general:  # a free α no longer means that
            close = np.abs(answer.deviations) <= self.tol * answer.f_scale + answer.rounding_bounds
            return read_only(optimal_set.in_any_term(answer, close & answer.terms.included))
        return read_only(optimal_set.in_any_term(answer, optimal_set.terms_on_margin(answer)))

    @cached_property
    def alpha_unique(self) -> bool:
        """Whether this α is the only optimal one."""
        return alpha_is_unique(self._on_terms("alpha_unique"))

    # How good it is

    @property
    def primal_objective(self) -> float:
        """The minimising side's, at a feasible point: above the optimum, up to rounding."""
        return self._judged.primal_objective * (1 if self.general else self._scale)

    @property
    def dual_objective(self) -> float:
        """The maximising side's: below the optimum. A raw α is first made feasible."""
        return self._judged.dual_objective * (1 if self.general else self._scale)

    @property
    def relative_gap(self) -> float:
        """(primal − dual)/|primal|. Rounding can make it slightly negative."""
        return self._judged.relative_gap

    @cached_property
    def kkt(self) -> Any:
        return self.general.residuals() if self.general else kkt_residuals(self.evaluation)

    @property
    def values(self) -> Mapping[str, Any]:
        """The formulation's variables, and the machine's own results such as "rho", by name."""
        values, own = self.named[0], self.planes[0].values if self.planes else {}
        return _frozen({**values, **own, **self.formulation.aliases(values)})

    def value(self, expression: Any) -> Any:
        """That of a CVXPY expression in the formulation's variables."""
        return self.formulation.declaration.evaluate(expression, self.named[0])

    @property
    def multipliers(self) -> Mapping[str, Any]:
        """The multipliers of the formulation's constraints, by name."""
        return _frozen(self.named[1])

    @property
    def named(self) -> tuple[Named, Named]:
        if self.raw:
            return self.raw
        answer, side = self.evaluation, cast(Any, self.formulation)
        gradient = np.where(np.abs(answer.gradient) > answer.rounding_bounds, answer.gradient, 0.0)
        values, multipliers = side.named(
            Judged(answer.point, answer.dual_coef, answer.xi, gradient, answer.values)
        )
        return {**self.own_named[0], **values}, {**self.own_named[1], **multipliers}

    # Prediction

    @property
    def classes(self) -> NDArray[Any]:
        """A classifier's two labels: the one for y = −1, then the one for y = +1."""
        several = self.formulation.reader.classes
        return read_only(self.evaluation.instance.labels if several is None else several)

    @property
    def decision_values(self) -> Vector:
        """`decision_function` on the training rows."""
        return self._each_plane(lambda plane: plane.decision)

    def decision_function(self, Z: Any) -> Vector:
        """f(z) = w·φ(z) + b for each row of Z; for SVDD, R² − ‖φ(z) − w‖²."""
        rows = self.instance.new_rows(Z)
        return np.array(self._each_plane(lambda p: point.decision(p.instance, p.point, rows)))

    def predict(self, Z: Any) -> NDArray[Any]:
        """The larger label where f > 0, else the smaller; f in regression; −1 for a novelty."""
        return self.predictions(self.decision_function(Z))

    def predictions(self, f: Vector) -> NDArray[Any]:
        if len(self.planes) > 1:
            return self.classes[f.argmax(axis=1)]
        answer, data = self.evaluation, self.evaluation.instance
        if self.is_degenerate:
            raise NotApplicableError(
                f"{data.machine!r} has w = 0 and ρ = 0 on these rows, so there is no classifier: "
                "f is 0 everywhere. A larger nu or another kernel may give one."
            )
        rounding = answer.rounding_bounds[optimal_set.terms_on_margin(answer)].max(initial=0.0)
        return data.machine.predict(f, data.classes, self._scale * rounding)

    @property
    def is_degenerate(self) -> bool:
        """Whether the margin ρ has shrunk to nothing, and f with it."""
        return any("rho" in plane.values and _has_no_w(plane) for plane in self.planes)

    # Keeping and showing

    def save(self, path: str | PathLike[str]) -> None:
        """Write an .npz file, with the training data, that `svmqp.load` reads."""
        from svmqp.files.saved import writing

        if self.general:
            writing.save_model(self.formulation, self.general, self.tol, self.stages, path)
        else:
            writing.save(self.formulation, self.evaluation, self.tol, self.raw, self.stages, path)

    def plot(self, ax: Any = None, **options: Any) -> Any:
        """The boundary and margins, or the fit and its tube. See `svmqp.plots.solution`."""
        from svmqp import plots

        return plots.solution(cast(Any, self), ax, **options)

    def to_frame(self) -> Any:
        """A DataFrame with one row per sample, under the index that X had."""
        import pandas as pd

        data = self.instance
        if len(self.planes) > 1:
            labels = self.classes[self._each_plane(lambda plane: plane.instance.y).argmax(axis=1)]
            each = {
                f"decision[{c}]": f
                for c, f in zip(self.classes, self.decision_values.T, strict=True)
            }
            roles_ = np.where(np.isin(np.arange(data.n), self.support), "support", "non_support")
            return pd.DataFrame({"label": labels, **each, "role": roles_}, index=data.index)
        columns = data.machine.columns(self.decision_values, data.y, data.classes) | {
            **({"alpha": self.alpha} if hasattr(self, "alpha") else {}),
            **(
                {"dual_coef": self.dual_coef}
                if data.classes is None and hasattr(self, "alpha")
                else {}
            ),
            "C" if hasattr(data.machine, "C") else "weight": data.costs,
            **({"xi": self.xi} if hasattr(self, "xi") else {}),
            "role": self.plain_roles,
            "on_margin": self.on_margin,
        }
        return pd.DataFrame(columns | dict(getattr(self.kkt, "per_row", {})), index=data.index)

    def to_dict(self) -> dict[str, Any]:
        """The attributes that apply, as plain Python values."""
        found = {name: getattr(self, name) for name in DICT_KEYS if hasattr(self, name)}
        stated = {"formulation": type(self.formulation).__name__}
        if machine := getattr(self.formulation, "machine", None):
            stated |= {"machine": type(machine).__name__, **vars(machine)}
        if self.planes:
            stated["kernel"] = repr(self.formulation.kernel)
            if hasattr(self, "dual_coef") and not (hasattr(self, "classes") and "alpha" in found):
                found["dual_coef"] = self.dual_coef  # α alone does not give its sign
            found |= self.planes[0].values
            found |= {"assumptions": list(self.assumptions)} if self.assumptions else {}
        if self.general:
            found |= {k: plain_values(dict(getattr(self, k))) for k in ("values", "multipliers")}
        return {
            **stated,
            **plain_values(found),
            "kkt": self.kkt.to_dict() | {"max": self.kkt.max},
            "stages": [asdict(stage) for stage in self.stages],
        }

    def _report(self) -> Report:
        return solution_report(self)


def _frozen(named: Named) -> Mapping[str, Any]:
    return MappingProxyType({k: read_only(v) if np.ndim(v) else float(v) for k, v in named.items()})


def _user_b(plane: Evaluation, b: float) -> float:
    kernel = plane.instance.kernel
    return (
        float(point.to_plane(kernel, plane.w_features, b)[1]) if isinstance(kernel, Linear) else b
    )


def _has_no_w(plane: Evaluation) -> bool:
    """A linear kernel's offset is a constant feature, whose weight only shifts ρ."""
    kernel = plane.instance.kernel
    if not (isinstance(kernel, Linear) and kernel.offset):
        return plane.is_degenerate
    rounding = ROUNDING_UNITS * plane.roundoff * plane.w_of_beta_sizes
    return bool((np.abs(plane.w_features) <= rounding)[:-1].all())


def require_optimum(solution: Any, feature: str) -> None:
    """For what builds on a machine's exact active set."""
    if not isinstance(solution, Solution):
        raise InputError(f"{feature} takes a Solution. Call solve on the formulation first.")
    require_unmodified(solution.formulation, feature)
    if solution.raw or solution.status != "optimal":
        raise InputError(f"{feature} needs a refined, optimal solution. Solve with refine=True.")


def solution_report(s: Any) -> Report:
    objectives = [
        ("primal objective", f"{s.primal_objective:.12g}"),
        ("dual objective", f"{s.dual_objective:.12g}"),
        ("relative gap", f"{s.relative_gap:.1e}"),
    ]
    sections = {
        "": objectives
        + (_plane(s) if len(s.planes) == 1 else [])
        + ([] if s.general else _support(s)),
        **(_named(s) if s.general else {}),
        **({"Assumed": [("kernel", text) for text in s.assumptions]} if s.assumptions else {}),
        "KKT residuals": [(name, f"{value:.1e}") for name, value in s.kkt.to_dict().items()],
        "Stages": [(stage.name, str(stage).removeprefix(f"{stage.name}: ")) for stage in s.stages],
    }
    return Report(f"{s.formulation!r}: {s.status}", sections)


def _plane(s: Any) -> list[Line]:
    data, lines = s.evaluation.instance, []
    if s.is_degenerate:
        lines.append(("no classifier", "w = 0 and ρ = 0. A larger nu or another kernel may help."))
    elif data.classes is not None:
        negative, positive = data.classes.tolist()
        lines.append(("labels", f"{positive!r} where f > 0, else {negative!r}"))
    if weights := [f"{value:.6g}" for value in getattr(s, "w", [])[:6]]:
        if isinstance(data.columns, tuple):
            weights = [f"{name}: {w}" for name, w in zip(data.columns, weights, strict=False)]
        lines.append(("w", listing(weights, most=5, total=len(s.w))))
    low, high = getattr(s, "b_interval", (s.b, s.b))
    interval = f"  (any b in [{low:.9g}, {high:.9g}] suits this w)" if low < high else ""
    lines.append(("b", f"{s.b:.12g}{interval}"))
    lines += [(k, f"{v:.12g}") for k, v in s.evaluation.values.items()]
    return lines + (
        [("margin width", f"{s.margin_width:.12g}")]
        if hasattr(s, "classes") and hasattr(s.formulation, "machine")
        else []
    )


def _support(s: Any) -> list[Line]:
    counts = Counter(s.roles[s.support].tolist())
    by_role = ", ".join(f"{count:,} {role}" for role, count in sorted(counts.items()))
    return [
        ("support vectors", f"{len(s.support):,}: {by_role}" if counts else "none"),
        ("support rows", listing(s.support)),
    ]


def _named(s: Any) -> dict[str, list[Line]]:
    """All of a user's own model, and what a modified one has added."""
    shown = getattr(s.formulation, "added", s.multipliers)
    values = {} if hasattr(s.formulation, "added") else s.values
    multipliers = {name: s.multipliers[name] for name in shown}
    return {
        heading: [(name, _numbers(v)) for name, v in named.items()]
        for heading, named in (("Values", values), ("Multipliers", multipliers))
    }


def _numbers(value: Any) -> str:
    return listing(np.ravel(value), ".4g", most=5) if np.ndim(value) else f"{value:.12g}"
