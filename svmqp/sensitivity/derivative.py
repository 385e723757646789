"""One-sided derivatives of an optimum.

The objective is a maximum over the optimal β and a minimum over the optimal b. So at the first
step each jumps to the one that the direction favours.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.optimize

from svmqp.data.predictor import require_diagonal
from svmqp.kernels import Laplacian, Linear
from svmqp.sensitivity.motion import KernelRates, Motion, TermRates
from svmqp.sensitivity.rates import ON_BOUND, Margin, Rate
from svmqp.solving.solution import Solution, require_optimum
from svmqp.support.arrays import (
    ROUNDING,
    Mask,
    Rows,
    Vector,
    first_identical,
    group_sums,
    read_only,
)
from svmqp.support.errors import ConvergenceError, InputError, NotApplicableError
from svmqp.support.report import Report, Reported, listing, plain_values
from svmqp.support.threads import numerical_work
from svmqp.terms.check.evaluation import Evaluation
from svmqp.terms.check.optimal_set import (
    alpha_is_unique,
    kept_by,
    multiplier_intervals,
    terms_on_margin,
)
from svmqp.terms.point import Point

PARTS = ("objective", "b", "w", "dual_coef")
NO_GAIN = 1e-10  # of the magnitudes in it: a gain that is only rounding


class Derivative(Reported):
    """The rates of a solution's objective, b, w, dual_coef and decision function.

    One that does not exist raises NotApplicableError. `notes` says what is not unique.
    """

    def __init__(
        self,
        answer: Evaluation,
        motion: Motion,
        side: int,
        title: str,
        rates: TermRates | None = None,
    ) -> None:
        self._side, self._title, self._motion, self._data = side, title, motion, answer.instance
        self._missing: dict[str, str] = {}
        self.notes: tuple[str, ...] = ()
        data, kernel = answer.instance, KernelRates(answer, motion)
        self._rates = rates or TermRates.of(
            data, motion, lambda: kernel.of_diagonal(data.X, motion.X)
        )
        answer = self._from_the_favoured_beta(answer, kernel)
        low, high = multiplier_intervals(answer)
        answer, jumped = favoured_b(
            answer, Margin(answer).bound_rates(self._rates), self._rates.sums
        )
        if jumped.any():
            self._lose(("b",), "b is not unique here, and jumps to an end of its interval")
        elif (low < high).any():
            self.notes += ("b is not unique. Its rate is that of the one that solve gives.",)
        self._margin, self._kernel = Margin(answer), KernelRates(answer, motion)
        self._drift = self._kernel.of_scores(data.X, motion.X)
        self.objective = side * data.machine.objective_scale * self._objective_rate() + 0.0

    def _from_the_favoured_beta(self, answer: Evaluation, kernel: KernelRates) -> Evaluation:
        data, motion = answer.instance, self._motion
        if alpha_is_unique(answer):
            if _has_dependent_ties(answer):
                self.notes += (
                    "Rows tie on the margin, so the rate of dual_coef may be one of many.",
                )
            return answer
        if (motion.X is not None or kernel.grows) and _is_more_than_twins(answer, motion):
            if kernel.grows or isinstance(data.kernel, Laplacian):
                raise NotApplicableError(
                    "α is not unique here, and this kernel has no smooth φ that way, so the rate "
                    "is not known. Move equal rows together, or start from a positive offset."
                )
            self._lose(PARTS[1:], "α is not unique here, and the rate in X depends on which it is")
        drift = data.by_term(kernel.of_scores(data.X, motion.X))
        if data.explicit and kernel.moves:
            drift = drift + data.by_term(
                data.features @ (kernel.of_w + np.zeros(data.features.shape[1]))
            )
        gains = self._rates.target - drift
        if (
            beta := favoured_beta(answer, gains, np.abs(self._rates.target) + np.abs(drift))
        ) is None:
            self.notes += ("α is not unique, so the rate of dual_coef is one of many.",)
            return answer
        self._lose(("dual_coef",), "α is not unique here, and jumps")
        return Evaluation.of(data, replace(answer.point, beta=beta, limbs=None))

    def _lose(self, names: tuple[str, ...], reason: str) -> None:
        self._missing = dict.fromkeys(names, reason) | self._missing
        self.notes += (f"{reason}.",)

    def _require(self, name: str) -> None:
        if name in self._missing:
            left = ", ".join(part for part in PARTS if part not in self._missing)
            raise NotApplicableError(f"{self._missing[name]}, so {name} has no rate. Use {left}.")

    def _objective_rate(self) -> float:
        """δt·β − ½δr·β² − ½δ‖w‖² + δs·b, and each bound's motion times the force on it."""
        margin, rates = self._margin, self._rates
        answer, held = margin.answer, margin.bound_rates(rates)
        beta, forces = answer.point.beta, np.where(margin.level, 0.0, answer.gradient)
        Px = rates.ridge @ np.where(rates.entering, held, beta) ** 2 / 2
        stretching = answer.dual_coef @ self._drift / (1 if np.ndim(self._kernel.of_w) else 2)
        return float(
            rates.target @ beta - Px - stretching + forces @ held + rates.sums @ answer.point.b
        )

    @cached_property
    def _rate(self) -> Rate:
        rates, beta = self._rates, self._margin.answer.point.beta
        push = rates.target - rates.ridge * beta - self._data.by_term(self._drift)
        with numerical_work():
            return self._margin.solve(rates, push, self._kernel.of_w)

    @property
    def dual_coef(self) -> Vector:
        """Equal rows go on sharing theirs by weight, as in `solve`."""
        self._require("dual_coef")
        data, coef = self._data, self._margin.answer.dual_coef
        rates = data.row_sums(self._rate.beta)
        moved_y = (
            data.y
            if np.ndim(self._motion.y) == 0
            else first_identical(self._motion.y[:, None], data.y)
        )
        twins = np.unique(first_identical(data.X, moved_y), return_inverse=True)[1]
        weight_rates = np.broadcast_to(self._motion.weights, data.n)
        total, total_rate, whole, whole_rate = (
            group_sums(twins, v)[twins] for v in (data.weights, weight_rates, coef, rates)
        )
        if self._motion.X is None:
            with np.errstate(all="ignore"):
                share = data.weights / total
                shared = share * whole_rate + (weight_rates - share * total_rate) / total * whole
            rates = np.where((total > 0) & (np.bincount(twins)[twins] > 1), shared, rates)
        return read_only(self._side * rates + 0.0)

    @property
    def w(self) -> Vector:
        """For a linear kernel."""
        kernel = self._data.kernel
        if not isinstance(kernel, Linear):
            raise NotApplicableError("Only a linear kernel has w. Use decision_function.")
        self._require("w")
        width, root = self._data.X.shape[1], math.sqrt(kernel.gamma)
        stretch = (
            self._motion.kernel.get("gamma", 0.0) / (2 * root) * self._margin.answer.w_features
        )
        return read_only(self._side * (root * self._rate.w + stretch)[:width] + 0.0)  # type: ignore[operator]

    @property
    def b(self) -> float:
        self._require("b")
        if isinstance(self._data.kernel, Linear):  # its b has the offset's share
            return float(self._f(np.zeros((1, self._data.X.shape[1])))[0])
        return self._side * float(self._rate.b.mean()) + 0.0

    def decision_function(self, Z: Any) -> Vector:
        """The rate of `Solution.decision_function` on rows Z, which do not move."""
        self._require("b")
        rows, decision = self._data.new_rows(Z), self._data.machine.decision

        def diagonal() -> Vector:
            require_diagonal(self._data)
            return self._side * self._kernel.of_diagonal(rows, None)

        zeros = np.zeros(rows.shape[0])
        return decision(self._f(rows), diagonal) - decision(zeros, lambda: zeros)

    def _f(self, Z: Rows) -> Vector:
        rate = self._rate
        with numerical_work():
            own = Point(rate.beta, rate.b, rate.w).predictor(self._data).scores(Z) + rate.b.mean()
            return self._side * (own + self._kernel.of_scores(Z, None)) + 0.0

    def to_dict(self) -> dict[str, Any]:
        found = {name: getattr(self, name) for name in PARTS if hasattr(self, name)}
        return plain_values(found) | {"notes": list(self.notes)}

    def _report(self) -> Report:
        found = self.to_dict()
        notes = [("note", note) for note in found.pop("notes")]
        lines = [
            (k, listing(v, ".6g", most=5) if np.ndim(v) else f"{v:.12g}") for k, v in found.items()
        ]
        return Report(self._title, {"": lines + notes})


def _has_dependent_ties(answer: Evaluation) -> bool:
    """Their bounds may pin α itself, and yet not its rate."""
    margin, terms = Margin(answer), answer.terms
    places = np.flatnonzero(margin.level & answer.has_kink & terms.included)
    places = places[np.unique(terms.row[places] * 2 + terms.group[places], return_index=True)[1]]
    return not margin.free[places].all() and np.linalg.matrix_rank(kept_by(answer, places)) < len(
        places
    )


def _is_more_than_twins(answer: Evaluation, motion: Motion) -> bool:
    """Whether α's freedom is more than that among equal rows that move together."""
    data = answer.instance
    together = first_identical(data.X, data.y)
    together = together if motion.X is None else first_identical(motion.X, together)
    rows, group = np.unique(together, return_inverse=True)
    merged = data.take(rows, group_sums(group, data.weights))
    beta = np.concatenate([group_sums(group, line) for line in data.by_row(answer.point.beta)])
    return not alpha_is_unique(
        Evaluation.of(merged, Point(merged.terms.clip(beta), answer.point.b, answer.point.w))
    )


def derivative(
    solution: Solution, parameter: str, direction: Any = None, side: int = 1
) -> Derivative:
    """How the optimum moves with a parameter of the machine or kernel, or along a `direction`.

    The data's parameters are "sample_weight", "X" and, in regression, "y". The result is the limit
    of (value(p + h·direction) − value(p))/h as h goes to 0 from above, or with side=-1 from below.
    The two differ only at a breakpoint.
    """
    require_optimum(solution, "derivative")
    if side not in (1, -1):
        raise InputError(f"side must be 1 or -1, not {side!r}.")
    answer = solution.evaluation
    title = f"The derivative in {parameter}, from {'above' if side > 0 else 'below'}"
    with numerical_work():
        return Derivative(
            answer, Motion.of(answer.instance, parameter, direction, side), side, title
        )


def favoured_beta(answer: Evaluation, gains: Vector, sizes: Vector) -> Vector | None:
    """The optimal β with the largest gains·β, or None if this one is as good as any."""
    terms, beta = answer.terms, answer.point.beta
    margin = np.flatnonzero(terms_on_margin(answer) & answer.has_kink)
    if len(margin) == 0 or not (gains := gains[margin]).any():
        return None
    unit, scale = np.abs(beta).max() or 1.0, np.abs(gains).max()
    kept = kept_by(answer, margin)
    rooms = np.column_stack([terms.lower - beta, terms.upper - beta])[margin] / unit
    found = scipy.optimize.linprog(
        -gains / scale, A_eq=kept, b_eq=np.zeros(len(kept)), bounds=rooms
    )
    if not found.success:
        raise ConvergenceError("α is not unique, and the one to move from was not found. Scale X.")
    if gains @ found.x <= NO_GAIN * sizes[margin] @ np.abs(found.x):
        return None
    moved = beta.copy()
    moved[margin] += unit * found.x
    for bound in (terms.lower, terms.upper):
        moved = np.where(np.abs(moved - bound) <= ON_BOUND * unit, bound, moved)
    return moved


def favoured_b(
    answer: Evaluation, bound_rates: Vector, sum_rates: Vector
) -> tuple[Evaluation, Mask]:
    """The answer, and the groups whose multiplier had to go to an end of its interval.

    If the bounded terms alone do not keep a group's sum, one at that end leaves its bound.
    """
    low, high = multiplier_intervals(answer)
    lack = sum_rates - answer.terms.totals(bound_rates)
    noise = ROUNDING * (np.abs(sum_rates) + answer.terms.totals(np.abs(bound_rates)))
    forced = (high - low > answer.rounding_bounds.min()) & (np.abs(lack) > noise)
    b = np.where(forced, np.where(lack > 0, low, high), answer.point.b)
    if np.isinf(b).any():
        raise InputError("The problem becomes infeasible that way. Take the other side.")
    moved = replace(answer, point=replace(answer.point, b=b)) if forced.any() else answer
    return moved, b != answer.point.b
