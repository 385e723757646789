"""The answer to a formulation, with everything needed to inspect it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import asdict
from functools import cached_property
from os import PathLike
from types import MappingProxyType
from typing import Any

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

from svmqp.formulations import Formulation
from svmqp.kernels import Linear
from svmqp.optimality import intercept, roles
from svmqp.optimality.check import Verdict, check
from svmqp.optimality.evaluation import Evaluation
from svmqp.optimality.kkt import KKTResiduals, kkt_residuals
from svmqp.optimality.uniqueness import alpha_is_unique
from svmqp.problem.point import scores, to_plane
from svmqp.support.arrays import Index, Mask, Rows, Vector, read_only, weighted_sum
from svmqp.support.errors import NotApplicableError
from svmqp.support.report import Report, Reported, plain_values, solution_report
from svmqp.support.stage import Stage

DICT_KEYS = (
    "status", "primal_objective", "dual_objective", "relative_gap", "classes", "w", "b",
    "b_interval", "w_norm", "margin_width", "support", "alpha", "xi", "roles",
)  # fmt: skip


class Solution(Reported):
    """What `solve` returns. Arrays are read-only and indexed by the user's rows.

    Everything but α, w and b is recomputed from the data, `status` included.
    """

    def __init__(
        self,
        formulation: Formulation,
        at: Evaluation,
        tol: float,
        raw: tuple[dict[str, Any], dict[str, Any]] | None = None,
    ) -> None:
        self.formulation = formulation
        self.tol = tol
        self.stages: tuple[Stage, ...] = ()
        self.evaluation = at
        self._raw = raw
        self.verdict = self._judge()

    def _judge(self) -> Verdict:
        return check(self.evaluation)

    @property
    def status(self) -> str:
        """ "optimal" if the check passes at `tol`, else "inaccurate"."""
        return "optimal" if self.verdict.tolerance <= self.tol else "inaccurate"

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
        return read_only(to_plane(kernel, self.w_features, 0.0)[0])

    @property
    def w_features(self) -> Vector:
        """w on the columns of `kernel.features(X)`."""
        w = self.evaluation.point.w
        return read_only(
            weighted_sum(self.evaluation.instance.features, self.evaluation.beta)
            if w is None
            else w
        )

    @property
    def b(self) -> float:
        """The intercept: for an unmodified model, the middle of `b_interval`."""
        return self._user_b(self.evaluation.point.b)

    @property
    def w_norm(self) -> float:
        """‖w‖ in feature space."""
        w = self.evaluation.point.w
        return (
            math.sqrt(self.evaluation.w_norm_squared)
            if w is None
            else float(scipy.linalg.norm(w, check_finite=False))
        )

    @property
    def margin_width(self) -> float:
        """2/‖w‖, the distance between the planes f = ±1 in feature space."""
        return 2 / self.w_norm if self.w_norm else math.inf

    @cached_property
    def b_interval(self) -> tuple[float, float]:
        """The least and greatest optimal b."""
        low, high = intercept.b_interval(self.evaluation)
        return self._user_b(low), self._user_b(high)

    @property
    def b_estimates(self) -> Mapping[str, float]:
        """Those of "multiplier", "free_rows" and "closest_rows" that apply."""
        estimates = intercept.b_estimates(self.evaluation)
        return MappingProxyType({name: self._user_b(b) for name, b in estimates.items()})

    @property
    def _b_choices(self) -> tuple[float, float]:
        """The values of b that are known to be as good as this one."""
        return self.b_interval

    def _user_b(self, b: float) -> float:
        kernel = self.formulation.kernel
        return float(to_plane(kernel, self.w_features, b)[1]) if isinstance(kernel, Linear) else b

    # The rows

    @property
    def alpha(self) -> Vector:
        """The multipliers of the margin constraints; exactly 0 or Cᵢ at a bound."""
        return read_only(self.evaluation.point.alpha)

    @property
    def xi(self) -> Vector:
        """The slack, max(0, 1 − yf); zero for a hard margin."""
        return read_only(self.evaluation.xi)

    @property
    def support(self) -> Index:
        """The rows with α > 0, in increasing order."""
        return read_only(np.flatnonzero(self.evaluation.above_zero))

    @property
    def support_vectors(self) -> Rows:
        return self.evaluation.instance.X[self.support]

    @property
    def roles(self) -> NDArray[np.str_]:
        """Per row: non_support, free, bounded_on_margin, inside_margin, misclassified, excluded."""
        return read_only(roles.roles(self.evaluation, self._reading_tol))

    @property
    def _plain_roles(self) -> NDArray[np.str_]:
        """As much of the roles as this kind of model has."""
        return self.roles

    @property
    def on_margin(self) -> Mask:
        """Per row: whether yf = 1."""
        return read_only(roles.on_margin(self.evaluation, self._reading_tol))

    @cached_property
    def alpha_unique(self) -> bool:
        """Whether this α is the only optimal one."""
        return alpha_is_unique(self.evaluation, self.on_margin)

    @property
    def _reading_tol(self) -> float:
        """Refined margins are good to rounding, whatever `tol` was; raw ones are not."""
        return roles.RAW_ACCURACY if self.evaluation.bound_tolerance else 1e-11

    # How good it is

    @property
    def primal_objective(self) -> float:
        """½‖w‖² + ΣCᵢξᵢ at a feasible point: an upper bound on the optimum, up to rounding."""
        return self.evaluation.primal_objective

    @property
    def dual_objective(self) -> float:
        """Σα − ½‖Σαᵢyᵢφ(xᵢ)‖²: a lower bound on the optimum if α is feasible."""
        return self.evaluation.dual_objective

    @property
    def relative_gap(self) -> float:
        """(primal − dual)/primal. Rounding can make it slightly negative."""
        return self.evaluation.relative_gap

    @cached_property
    def kkt(self) -> KKTResiduals:
        return kkt_residuals(self.evaluation)

    @property
    def values(self) -> Mapping[str, Any]:
        """The formulation's variables, by name."""
        return self._by_name(0)

    @property
    def multipliers(self) -> Mapping[str, Any]:
        """The multipliers of the formulation's constraints, by name."""
        return self._by_name(1)

    def _by_name(self, which: int) -> Mapping[str, Any]:
        at = self.evaluation
        named = (self._raw or self.formulation._named(at.point, at.xi, at.margins))[which]
        if which == 0:
            named = {**named, **self.formulation._aliases(named)}
        return MappingProxyType(
            {name: read_only(v) if np.ndim(v) else float(v) for name, v in named.items()}
        )

    # Prediction

    @property
    def classes(self) -> NDArray[Any]:
        """The two labels: the one for y = −1, then the one for y = +1."""
        return read_only(self.evaluation.instance.classes)

    def decision_function(self, Z: Any) -> Vector:
        """f(z) = w·φ(z) + b for each row of Z."""
        data, point = self.evaluation.instance, self.evaluation.point
        return scores(data, point, data.new_rows(Z)) + point.b

    def predict(self, Z: Any) -> NDArray[Any]:
        """The larger label where f > 0, and the smaller where f ≤ 0."""
        return self.classes[(self.decision_function(Z) > 0).astype(np.intp)]

    # Keeping and showing

    def save(self, path: str | PathLike[str]) -> None:
        """Write an .npz file, with the training data, that `svmqp.load` reads."""
        from svmqp.files.archive import save

        save(self, path)

    def plot(self, ax: Any = None, **options: Any) -> Any:
        """The boundary, margins, roles and slack. See `svmqp.plots.solution`."""
        from svmqp import plots

        return plots.solution(self, ax, **options)

    def to_frame(self) -> Any:
        """A DataFrame with one row per sample, under the index that X had."""
        import pandas as pd

        at, data = self.evaluation, self.evaluation.instance
        columns = {
            "label": data.classes[(data.y > 0).astype(np.intp)],
            "y": data.y.astype(int),
            "decision": at.f,
            "margin": at.margins,
            "alpha": self.alpha,
            "C": data.costs,
            "xi": self.xi,
            "role": self._plain_roles,
            "on_margin": self.on_margin,
        }
        return pd.DataFrame(columns | dict(getattr(self.kkt, "per_row", {})), index=data.index)

    def to_dict(self) -> dict[str, Any]:
        """The attributes that apply, as plain Python values."""
        found = {name: getattr(self, name) for name in DICT_KEYS if hasattr(self, name)}
        return {
            "formulation": type(self.formulation).__name__,
            "C": self.formulation.C,
            "kernel": repr(self.formulation.kernel),
            **plain_values(found),
            "kkt": self.kkt.to_dict() | {"max": self.kkt.max},
            "stages": [asdict(stage) for stage in self.stages],
        }

    def _report(self) -> Report:
        return solution_report(self)
