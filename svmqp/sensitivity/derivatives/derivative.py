"""One-sided derivatives of an optimum.

Where β or b is not unique, the objective is a maximum over the optimal β and a minimum over the
optimal b. So at the first step, each jumps to the optimal value that attains that extreme.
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
from svmqp.sensitivity.derivatives.general import GeneralDerivative
from svmqp.sensitivity.derivatives.perturbation import KernelRates, Perturbation, TermRates
from svmqp.sensitivity.derivatives.rates import ON_BOUND, PARTS, ActiveSet, Derivative, Rate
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
from svmqp.support.threads import numerical_work
from svmqp.terms.check.evaluation import Evaluation
from svmqp.terms.check.optimal_set import (
    alpha_is_unique,
    multiplier_intervals,
    preserved_quantities,
    terms_on_margin,
)
from svmqp.terms.instance import Point

NEGLIGIBLE_SLOPE = 1e-10  # relative to the magnitudes in it: a smaller slope is rounding error


def derivative(
    solution: Solution, parameter: str, direction: Any = None, side: int = 1
) -> Derivative:
    """Return the one-sided derivative of an optimum in a parameter, or along a change of the data.

    It is the limit of (value(p + h·direction) − value(p))/h as h goes to 0.

    Args:
        solution: The verified optimum of an unmodified machine.
        parameter: The name of one of the machine's or the kernel's parameters, or else
            "sample_weight", "X" or, in regression, "y". "X" and the kernel's parameters
            need a machine with terms.
        direction: For the data, an array of the same shape. For a parameter, a number (default 1).
        side: 1 takes h from above, and -1 from below. The two differ only at a breakpoint.

    Returns:
        A Derivative, with the rates of `objective`, `b`, `w`, `dual_coef` and `decision_function`.

    Raises:
        InputError: An argument is unusable, or the problem cannot move to that side.
        NotApplicableError: The model is modified, or the derivative does not exist.
        ConvergenceError: The derivative could not be verified.
    """
    require_optimum(solution, "derivative")
    if side not in (1, -1):
        raise InputError(f"side must be 1 or -1, not {side!r}.")
    title = f"The derivative in {parameter}, from {'above' if side > 0 else 'below'}"
    with numerical_work():
        change = Perturbation.of(solution.formulation.instance, parameter, direction, side)
        if solution.formulation.has_terms:
            return TermsDerivative(solution.evaluation, change, side, title)
        return GeneralDerivative(solution, change, side, title)


class TermsDerivative(Derivative):
    """The rates of a machine with terms."""

    def __init__(
        self,
        answer: Evaluation,
        change: Perturbation,
        side: int,
        title: str,
        rates: TermRates | None = None,
    ) -> None:
        super().__init__(side, title)
        self._change, self._data = change, answer.instance
        data, kernel = answer.instance, KernelRates(answer, change)
        self._rates = rates or TermRates.of(
            data, change, lambda: kernel.of_diagonal(data.X, change.X)
        )
        answer = self._with_best_beta(answer, kernel)
        low, high = multiplier_intervals(answer)
        answer, jumped = _with_required_b(answer, self._rates)
        if jumped.any():
            self._mark_missing(("b",), "b is not unique here, and jumps to an end of its interval")
        elif (low < high).any():
            self.notes += ("b is not unique. Its rate is that of the one that solve gives.",)
        self._active, self._kernel = ActiveSet(answer), KernelRates(answer, change)
        self._score_rates = self._kernel.of_scores(data.X, change.X)
        self.objective = side * data.machine.objective_scale * self._objective_rate() + 0.0

    def _with_best_beta(self, answer: Evaluation, kernel: KernelRates) -> Evaluation:
        """Return the optimum whose β the objective moves from, and note what is not unique."""
        data, change = answer.instance, self._change
        if alpha_is_unique(answer):
            if _has_dependent_ties(answer):
                self.notes += (
                    "Rows tie on the margin, so the rate of dual_coef may be one of many.",
                )
            return answer
        if (change.X is not None or kernel.adds_features) and _is_not_unique_after_merging(
            answer, change
        ):
            if kernel.adds_features or isinstance(data.kernel, Laplacian):
                raise NotApplicableError(
                    "α is not unique here, and this kernel has no smooth φ that way, so the rate "
                    "is not known. Move equal rows together, or start from a positive offset."
                )
            self._mark_missing(
                PARTS[1:], "α is not unique here, and the rate in X depends on which it is"
            )
        score_rates = data.by_term(kernel.of_scores(data.X, change.X))
        if data.explicit and kernel.moves:
            w_rate = kernel.of_w + np.zeros(data.features.shape[1])
            score_rates = score_rates + data.by_term(data.features @ w_rate)
        slopes = self._rates.target - score_rates
        beta = _best_beta(answer, slopes, np.abs(self._rates.target) + np.abs(score_rates))
        if beta is None:
            self.notes += ("α is not unique, so the rate of dual_coef is one of many.",)
            return answer
        self._mark_missing(("dual_coef",), "α is not unique here, and jumps")
        return Evaluation.of(data, replace(answer.point, beta=beta, limbs=None))

    def _objective_rate(self) -> float:
        """Return δt·β − ½δr·β² − ½δ‖w‖² + δs·b + Σ(a bound's multiplier × its rate)."""
        active, rates = self._active, self._rates
        answer, bound_rates = active.answer, active.bound_rates(rates)
        beta, multipliers = answer.point.beta, np.where(active.on_margin, 0.0, answer.gradient)
        ridge_part = rates.ridge @ np.where(rates.entering, bound_rates, beta) ** 2 / 2
        norm_part = answer.dual_coef @ self._score_rates / (1 if np.ndim(self._kernel.of_w) else 2)
        return float(
            rates.target @ beta
            - ridge_part
            - norm_part
            + multipliers @ bound_rates
            + rates.sums @ answer.point.b
        )

    @cached_property
    def _rate(self) -> Rate:
        rates, beta = self._rates, self._active.answer.point.beta
        rhs = rates.target - rates.ridge * beta - self._data.by_term(self._score_rates)
        with numerical_work():
            return self._active.solve(rates, rhs, self._kernel.of_w)

    @property
    def dual_coef(self) -> Vector:
        """The rate of `Solution.dual_coef`. Equal rows share theirs by weight, as in `solve`."""
        self._require("dual_coef")
        data, coef = self._data, self._active.answer.dual_coef
        rates = data.row_sums(self._rate.beta)
        y_rates = self._change.y
        moved_y = (
            first_identical(y_rates[:, None], data.y) if isinstance(y_rates, np.ndarray) else data.y
        )
        duplicates = np.unique(first_identical(data.X, moved_y), return_inverse=True)[1]
        weight_rates = np.broadcast_to(self._change.weights, data.n)
        total, total_rate, whole, whole_rate = (
            group_sums(duplicates, v)[duplicates] for v in (data.weights, weight_rates, coef, rates)
        )
        if self._change.X is None:
            with np.errstate(all="ignore"):
                share = data.weights / total
                shared = share * whole_rate + (weight_rates - share * total_rate) / total * whole
            rates = np.where((total > 0) & (np.bincount(duplicates)[duplicates] > 1), shared, rates)
        return read_only(self._side * rates + 0.0)

    @property
    def w(self) -> Vector:
        """The rate of `Solution.w`, for a linear kernel."""
        kernel = self._data.kernel
        if not isinstance(kernel, Linear):
            raise NotApplicableError("Only a linear kernel has w. Use decision_function.")
        self._require("w")
        width, root = self._data.X.shape[1], math.sqrt(kernel.gamma)
        from_gamma = (
            self._change.kernel.get("gamma", 0.0) / (2 * root) * self._active.answer.w_features
        )
        return read_only(self._side * (root * self._rate.w + from_gamma)[:width] + 0.0)  # type: ignore[operator]

    @property
    def b(self) -> float:
        self._require("b")
        if self._data.kernel.weights_in_input_space:  # b includes the share of the kernel's offset
            return float(self._f(np.zeros((1, self._data.X.shape[1])))[0])
        return self._side * float(self._rate.b.mean()) + 0.0

    def decision_function(self, Z: Any) -> Vector:
        """Return the rate of `Solution.decision_function` on rows Z, which do not move."""
        self._require("b")
        rows, decision = self._data.new_rows(Z), self._data.machine.decision

        def diagonal() -> Vector:
            require_diagonal(self._data)
            return self._side * self._kernel.of_diagonal(rows, None)

        zeros = np.zeros(rows.shape[0])
        return decision(self._f(rows), diagonal) - decision(zeros, lambda: zeros)

    def _f(self, Z: Rows) -> Vector:
        """Return δf(z) for each row of Z."""
        rate = self._rate
        with numerical_work():
            own = Point(rate.beta, rate.b, rate.w).predictor(self._data).scores(Z) + rate.b.mean()
            return self._side * (own + self._kernel.of_scores(Z, None)) + 0.0


def _has_dependent_ties(answer: Evaluation) -> bool:
    """Whether the terms on the margin are linearly dependent, with some of them on a bound.

    The bounds may then make α unique, and yet not its rate.
    """
    active, terms = ActiveSet(answer), answer.terms
    indices = np.flatnonzero(active.on_margin & answer.has_kink & terms.included)
    indices = indices[
        np.unique(terms.row[indices] * 2 + terms.group[indices], return_index=True)[1]
    ]
    if active.free[indices].all():
        return False
    return bool(np.linalg.matrix_rank(preserved_quantities(answer, indices)) < len(indices))


def _is_not_unique_after_merging(answer: Evaluation, change: Perturbation) -> bool:
    """Whether α is still not unique once equal rows that move together are merged."""
    data = answer.instance
    together = first_identical(data.X, data.y)
    together = together if change.X is None else first_identical(change.X, together)
    rows, group = np.unique(together, return_inverse=True)
    merged = data.take(rows, group_sums(group, data.weights))
    beta = np.concatenate([group_sums(group, line) for line in data.by_row(answer.point.beta)])
    point = Point(merged.terms.clip(beta), answer.point.b, answer.point.w)
    return not alpha_is_unique(Evaluation.of(merged, point))


def _best_beta(answer: Evaluation, slopes: Vector, sizes: Vector) -> Vector | None:
    """Return the optimal β with the largest slopes·β, or None if the present one is as good.

    This is a linear programme over the set of optima. `sizes` sets the rounding error of `slopes`.
    """
    terms, beta = answer.terms, answer.point.beta
    active = np.flatnonzero(terms_on_margin(answer) & answer.has_kink)
    if len(active) == 0 or not (slopes := slopes[active]).any():
        return None
    unit, scale = np.abs(beta).max() or 1.0, np.abs(slopes).max()
    kept = preserved_quantities(answer, active)
    step_bounds = np.column_stack([terms.lower - beta, terms.upper - beta])[active] / unit
    found = scipy.optimize.linprog(
        -slopes / scale, A_eq=kept, b_eq=np.zeros(len(kept)), bounds=step_bounds
    )
    if not found.success:
        raise ConvergenceError("α is not unique, and the one to move from was not found. Scale X.")
    if slopes @ found.x <= NEGLIGIBLE_SLOPE * sizes[active] @ np.abs(found.x):
        return None
    moved = beta.copy()
    moved[active] += unit * found.x
    for bound in (terms.lower, terms.upper):
        moved = np.where(np.abs(moved - bound) <= ON_BOUND * unit, bound, moved)
    return moved


def _with_required_b(answer: Evaluation, rates: TermRates) -> tuple[Evaluation, Mask]:
    """Return the optimum whose b the objective moves from, and the groups whose b jumped.

    If the bounded terms alone do not keep a group's sum, one of them must leave its bound. That
    takes b at the end of its interval where this term is on the margin.
    """
    low, high = multiplier_intervals(answer)
    bound_rates, sum_rates = ActiveSet(answer).bound_rates(rates), rates.sums
    shortfall = sum_rates - answer.terms.totals(bound_rates)
    noise = ROUNDING * (np.abs(sum_rates) + answer.terms.totals(np.abs(bound_rates)))
    forced = (high - low > answer.rounding_bounds.min()) & (np.abs(shortfall) > noise)
    b = np.where(forced, np.where(shortfall > 0, low, high), answer.point.b)
    if np.isinf(b).any():
        raise InputError("The problem becomes infeasible that way. Take the other side.")
    moved = replace(answer, point=replace(answer.point, b=b)) if forced.any() else answer
    return moved, b != answer.point.b
