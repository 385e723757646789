"""The check that defines "optimal": the KKT conditions, allowing for rounding and nothing else.

Each rule is an inequality in `tol`, and its function returns the smallest `tol` at which it holds.
A rule without `tol` returns 0 or ∞. docs/mathematics/check.md states the rules too.

The symbols are those of `Terms` and `Evaluation`:
    g = w·φ(x), and m is the sum of the magnitudes that make up g
    u = t − g − b, and the dual's gradient is u − rβ
    e = ε(|t| + |b| + m) is the rounding error to expect in the gradient
    c is the sum of β on each row, and P and D are the primal and dual objectives
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import MappingProxyType

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from svmqp.support.arrays import EPS, ROUNDING, Matrix, Vector, dense, read_only
from svmqp.support.report import Verdict, relative
from svmqp.terms.check.evaluation import Evaluation, relative_gap

BEYOND_FLOAT64 = "rounding error in f"
GAP = "the gap"
GIVEN_ROUNDING = "the rounding of the Gram matrix's own entries"
RIDGE_SHARE = 1e-2  # of f_scale: if K's ridge moves f by more, f has not even two digits
UNDETERMINED = 1e-6  # the share of the objective that the rounding of K may decide
SPREAD_SLACK = 100.0  # rounding may be this many times `tol` of f's spread, where that is small
NEGLIGIBLE = 1e-13  # an error that is not worth estimating closely, as a share of f_scale
WIDEST = 2048  # past this many features, the plain bound on w's error is used
PROBES = 4  # random patterns of signs for the rounding errors
INDEPENDENT = 1e-12  # a free row that adds less than this to the others' span counts as dependent


def check(answer: Evaluation, enough: float = 0.0) -> Verdict:
    """Return the smallest `tol` at which the answer passes, and the rule that needs it.

    To `check_conditions` it adds two rules for a Gram matrix whose entries came rounded:

    1. The ridge that was added to make K semidefinite moves f by at most RIDGE_SHARE·f_scale,
       and the objective by at most RIDGE_SHARE·|D|.
    2. For an answer with extra digits, ε|c|ᵀ|K||c| ≤ UNDETERMINED·|D|, since more digits cannot
       restore those that K has lost.

    Where one fails, `tol` must be at least its ratio. A `tol` below `enough` may be overestimated,
    up to `enough`, which saves time.
    """
    verdict = check_conditions(answer, enough)
    # A ridge makes any rows separable, so an answer that depends on it does not solve K's problem.
    ridge_share = relative(answer.instance.ridge_effect(answer.dual_coef), answer.f_scale)
    if ridge_share:
        on_objective = float(answer.instance.ridge_shifts(answer.dual_coef) @ answer.dual_coef)
        ridge_share = max(ridge_share, relative(on_objective, abs(answer.dual_objective)))
    if ridge_share > RIDGE_SHARE:
        return max(verdict, Verdict(ridge_share, GIVEN_ROUNDING), key=lambda each: each.tolerance)
    if answer.instance.kernel.has_exact_values or answer.point.limbs is None:
        return verdict
    share = relative(
        EPS * float(np.abs(answer.dual_coef) @ answer.sizes), abs(answer.dual_objective)
    )
    if share <= UNDETERMINED or answer.is_degenerate:
        return verdict
    # A K that its rounding has made indefinite leaves a gap.
    explained = verdict.tolerance < share or verdict.limited_by == GAP
    return Verdict(max(share, verdict.tolerance), GIVEN_ROUNDING) if explained else verdict


def check_conditions(answer: Evaluation, enough: float = 0.0) -> Verdict:
    """Return the verdict of the KKT conditions: the largest `tol` that any rule below needs.

    Before them, all values must be finite, and cᵀKc ≥ −8ε|c|ᵀ|K||c|.
    """
    with np.errstate(all="ignore"):
        if not (np.isfinite(answer.gradient).all() and np.isfinite(answer.rounding_errors).all()):
            return Verdict(math.inf, "values that are not finite")
        coef = answer.dual_coef
        if answer.point.w is None and coef @ answer.g < -ROUNDING * np.abs(coef) @ answer.sizes:
            return Verdict(math.inf, "a kernel that is not positive semidefinite")
        needed = {
            "the bounds on α": _bounds(answer),
            "stationarity in b": _intercept(answer),
            "the margin conditions": max(_margins(answer), _margin_differences(answer)),
            "stationarity in w": _weights(answer),
            BEYOND_FLOAT64: _resolution(answer, enough),
            GAP: _gap(answer),
        }
    rule = max(needed, key=needed.__getitem__)
    return Verdict(needed[rule], rule)


def _bounds(answer: Evaluation) -> float:
    """Dual feasibility: lower ≤ β ≤ upper, exactly."""
    return (
        0.0 if all((distance >= 0).all() for distance in answer.distances_to_bounds) else math.inf
    )


def _intercept(answer: Evaluation) -> float:
    """Stationarity in b, for each group.

    Free intercept: |Σβ − s| ≤ 8εΣ|β|.
    Penalized, so like one more weight: |Σβ − b| ≤ tol·‖(w, b)‖ + 8εΣ|β|.
    No intercept: b = 0.
    """
    terms, point = answer.terms, answer.point
    if terms.constrained:
        return 0.0 if answer.balanced else math.inf
    if not terms.has_intercept:
        return math.inf if point.b.any() else 0.0
    excess = answer.imbalance - answer.sum_rounding_bounds
    return relative(excess.max(), math.sqrt(answer.w_norm_squared + point.b @ point.b))


def _margins(answer: Evaluation) -> float:
    """The margin conditions, which are primal feasibility and complementary slackness.

    gradient ≤ tol·scale + 8e where β < upper, and −gradient ≤ tol·scale + 8e where β > lower.
    """
    return relative((answer.violations - answer.rounding_bounds).max(), answer.scale)


def _margin_differences(answer: Evaluation) -> float:
    """The margin conditions between two terms of a group, where b and its rounding cancel.

    With κ = t − g − rβ and δ = 8ε(|t| + m + |rβ|), for every βᵢ < upper and βⱼ > lower:
        (κᵢ − δᵢ) − (κⱼ + δⱼ) ≤ 2·tol·scale.

    It applies to a float64 answer with a free intercept and scale < f_scale, as at tiny C. Targets
    are measured from the one nearest b, so that those of the deciding terms cancel too.
    """
    terms, beta, sizes = answer.terms, answer.point.beta, answer.sizes
    if not terms.constrained or answer.scale == answer.f_scale or answer.point.limbs is not None:
        return 0.0
    if answer.point.w is not None:  # it carries the rounding of Σβφ, even where it is 0
        sizes = answer.instance.feature_sizes @ answer.w_of_beta_sizes
    distance = np.where(
        terms.included, np.abs(terms.target - terms.per_term(answer.point.b)), np.inf
    )
    nearest = np.array([terms.target[m][distance[m].argmin()] for m in terms.members])
    target, ridge_part = terms.target - terms.per_term(nearest), terms.ridge * beta
    kinks = target - answer.scores - ridge_part
    rounding_errors = ROUNDING * (
        np.abs(target) + answer.instance.by_term(sizes) + np.abs(ridge_part)
    )
    rising = np.where(beta < terms.upper, kinks - rounding_errors, -np.inf)
    falling = np.where(beta > terms.lower, kinks + rounding_errors, np.inf)
    excess = max(rising[m].max() - falling[m].min() for m in terms.members)
    return relative(excess, 2 * answer.scale)


def _weights(answer: Evaluation) -> float:
    """Stationarity in w: |wⱼ − Σβᵢφⱼ(xᵢ)| ≤ tol·‖w‖ + 8εΣ|βᵢφⱼ(xᵢ)|."""
    if answer.point.w is None or not answer.has_own_w:
        return 0.0
    excess: Vector = np.abs(answer.point.w - answer.w_of_beta) - ROUNDING * answer.w_of_beta_sizes
    return relative(excess.max(), math.sqrt(answer.w_norm_squared))


def _resolution(answer: Evaluation, enough: float) -> float:
    """Rounding is small enough for the other rules to mean something.

    On every term, e ≤ tol·max(f_scale, |u|), where e is at least the `inherited_error`.
    Also εm ≤ SPREAD_SLACK·tol·max(scale, variation), and tol ≥ ε of float64.
    If f_scale = 0, only a degenerate answer passes.
    """
    if answer.f_scale == 0:
        return EPS if answer.is_degenerate else math.inf
    included, errors = answer.terms.included, answer.rounding_errors
    sizes = np.maximum(answer.f_scale, np.abs(answer.deviations))
    if answer.has_own_w:
        harmless = max(NEGLIGIBLE, enough) * answer.instance.by_row(sizes).min(axis=0)
        errors = np.maximum(errors, answer.instance.by_term(inherited_error(answer, harmless)))
    worst = np.argmax(np.where(included, np.nan_to_num(errors / sizes), -1.0))
    spread = max(answer.scale, answer.variation)
    in_spread = relative(answer.score_rounding_errors[included].max(), SPREAD_SLACK * spread)
    return max(relative(errors[worst], sizes[worst]), in_spread, EPS)  # results are float64


def _gap(answer: Evaluation) -> float:
    """The duality gap, with its own rounding: |P − D| + ½Σ|β|e ≤ tol·min(|P|, |D|)."""
    if answer.optimum_is_zero:
        return 0.0
    primal, dual = answer.primal_objective, answer.dual_objective
    rounding = float(np.abs(answer.point.beta) @ answer.rounding_errors) / 2
    return relative(abs(primal - dual) + rounding, min(abs(primal), abs(dual)))


def inherited_error(answer: Evaluation, harmless: Vector) -> Vector:
    """Return an estimate of the error in each row's f that comes from the error in w = Σβφ.

    On unscaled data that sum cancels, and confirms w only coarsely. The free terms determine w in
    their own directions, but along all others the sum is the only evidence.

    The plain bound is |φ|·w_error_bound. If it is above `harmless` on some row, it is sharpened:
    errors of that size with random signs are projected off the directions that the free terms fix.
    """
    data, terms = answer.instance, answer.terms
    features, w_error = data.features, answer.w_error_bound
    bound = data.feature_sizes @ w_error
    free = np.flatnonzero(answer.free)
    if (bound <= harmless).all() or (features.shape[1] > WIDEST and sp.issparse(features)):
        return bound
    if answer.has_kink[free].any():
        free = free[answer.has_kink[free]]
    A, centre = dense(features[terms.row[free]]).copy(), np.zeros(features.shape[1])
    if terms.constrained:  # b takes up whatever a group's rows share
        groups = np.unique(terms.group[free])
        for group in groups:
            own = terms.group[free] == group
            centre += A[own][0] / len(groups)
            A[own] -= A[own][0]
        if len(groups) == 0:
            centre = dense(features[[int(data.included.argmax())]])[0]
    errors = w_error[:, None] * np.random.default_rng(0).choice([-1.0, 1.0], (len(w_error), PROBES))
    if terms.has_intercept and not terms.constrained:  # a penalized b is one more weight
        A = np.column_stack([A, np.ones(len(A))])
        errors = np.vstack([errors, np.full(PROBES, EPS * np.abs(answer.point.beta).sum())])
    ridge = terms.ridge[free]
    moves = (
        _damped(A / np.sqrt(ridge)[:, None], errors) if ridge.any() else _null_space_part(A, errors)
    )
    dw, db = moves[: len(w_error)], moves[len(w_error) :].sum(axis=0)
    return np.minimum(np.abs(features @ dw - centre @ dw + db).max(axis=1), bound)


def _null_space_part(A: Matrix, errors: Matrix) -> Matrix:
    """Return the projection of `errors` on the null space of A, for columns of any scale."""
    scales = np.abs(A).max(axis=0, initial=0.0)
    order = np.argsort(-scales)[: np.count_nonzero(scales)]  # large first keeps QR stable
    if len(order) == 0:
        return errors
    R, pivots = scipy.linalg.qr((A[:, order] / scales[order]).T, mode="r", pivoting=True)
    basis = pivots[: np.count_nonzero(np.abs(R.diagonal()) > INDEPENDENT * abs(R[0, 0]))]
    Q = scipy.linalg.qr(A[basis][:, order].T, mode="economic", pivoting=True)[0]
    moves = errors.copy()
    for _ in range(2):  # the second pass removes what the first one rounded
        moves[order] -= Q @ (Q.T @ moves[order])
    return moves


def _damped(A: Matrix, errors: Matrix) -> Matrix:
    """Return (I + AᵀA)⁻¹·errors: what remains of them when the free terms have a ridge."""
    if A.shape[1] > WIDEST:
        return errors
    R = np.linalg.qr(np.vstack([A, np.eye(A.shape[1])]), mode="r")
    return scipy.linalg.cho_solve((R, False), errors, check_finite=False)


@dataclass(frozen=True)
class RawAnswer:
    """A solver's unpolished answer. It passes if it is within `tol` of a point that does."""

    answer: Evaluation
    tol: float

    @cached_property
    def feasible(self) -> Evaluation:
        """A nearby feasible point: β clipped, put on any bound it nearly meets, and balanced."""
        answer, terms = self.answer, self.answer.terms
        if not np.isfinite(answer.gradient).all():
            return answer
        beta, bound = terms.clip(answer.point.beta), terms.ends(answer.gradient)
        relative_gradient = np.abs(answer.gradient) / (answer.scale or 1.0)
        beta = np.where(
            np.abs(bound - beta) <= np.minimum(relative_gradient, self.tol) * self._size,
            bound,
            beta,
        )
        if terms.constrained:
            beta = terms.balanced(terms.spread_over_free(beta), answer.gradient)
        return Evaluation.of(answer.instance, replace(answer.point, beta=beta, xi=None))

    @property
    def _size(self) -> float:
        return float(np.abs(self.answer.point.beta).max())

    def verdict(self) -> Verdict:
        """Return the smallest `tol` at which the answer passes.

        With β′ and g′ from `feasible`, that point must pass `check`, and:
            max|β′ − β| ≤ tol·max|β|,   |g′ − g| ≤ tol·f_scale + 8e,   |P − D(β′)| ≤ tol·|P|.
        """
        answer, feasible = self.answer, self.feasible
        with np.errstate(all="ignore"):
            moved = np.abs(feasible.point.beta - answer.point.beta).max()
            shift = np.abs(feasible.scores - answer.scores) - answer.rounding_bounds
            distance = max(relative(moved, self._size), relative(shift.max(), answer.f_scale))
            gap = abs(self.relative_gap)
        verdicts = check(feasible), Verdict(distance, "the bounds on α"), Verdict(gap, GAP)
        return max(verdicts, key=lambda v: math.inf if math.isnan(v.tolerance) else v.tolerance)

    @property
    def primal_objective(self) -> float:
        return self.answer.primal_objective

    @property
    def dual_objective(self) -> float:
        return self.feasible.dual_objective

    @property
    def relative_gap(self) -> float:
        return relative_gap(self.primal_objective, self.dual_objective)


@dataclass(frozen=True)
class KKTResiduals:
    """The largest absolute violation of each condition; all are ≥ 0.

    The formulas are the classifier's. Another machine's have its own margins, sums and bounds.
    """

    stationarity_w: float
    """|w − Σαᵢyᵢφ(xᵢ)|. Zero where w is defined by that sum."""
    stationarity_b: float
    """|Σαᵢyᵢ|. For a penalized intercept |b − Σαᵢyᵢ|, and without one |b|."""
    primal_feasibility: float
    """max(0, 1 − ξᵢ − yᵢf(xᵢ), −ξᵢ)."""
    dual_feasibility: float
    """max(0, −αᵢ, αᵢ − Cᵢ). The squared hinge has no upper bound."""
    complementarity_margin: float
    """|αᵢ(yᵢf(xᵢ) − 1 + ξᵢ)|."""
    complementarity_slack: float
    """|(Cᵢ − αᵢ)ξᵢ|. Zero for a hard margin, and |2Cᵢξᵢ − αᵢ| for the squared hinge."""
    _per_row: dict[str, Vector] = field(repr=False, compare=False)

    @property
    def per_row(self) -> Mapping[str, Vector]:
        """The last four residuals on each of the user's rows."""
        return MappingProxyType({name: read_only(row) for name, row in self._per_row.items()})

    def to_dict(self) -> dict[str, float]:
        """Return the six residuals by name."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    @property
    def max(self) -> float:
        return float(np.max(list(self.to_dict().values())))


def kkt_residuals(answer: Evaluation) -> KKTResiduals:
    """Return the answer's residuals, in the units of the machine's own objective."""
    terms, point, xi, signs = answer.terms, answer.point, answer.xi, answer.slack_signs
    alpha, cap = signs * point.beta, signs * terms.ends(signs)
    surplus = (xi - signs * answer.deviations) * terms.included
    with np.errstate(all="ignore"):
        slack = np.where(
            answer.has_kink, (cap - alpha) * xi, np.minimum(xi / terms.ridge, cap) - alpha
        )
    scale = answer.instance.machine.objective_scale
    surplus, xi, slack = scale * surplus, scale * xi, scale * slack
    per_term = {
        "primal_feasibility": np.maximum(np.maximum(-surplus, -xi), 0),
        "dual_feasibility": np.abs(point.beta - terms.clip(point.beta)),
        "complementarity_margin": np.abs(alpha * surplus),
        "complementarity_slack": np.where(terms.hard, 0.0, np.abs(slack)),
    }
    per_row = {name: answer.instance.by_row(v).max(axis=0) + 0.0 for name, v in per_term.items()}
    return KKTResiduals(
        stationarity_w=0.0 if point.w is None else np.abs(point.w - answer.w_of_beta).max().item(),
        stationarity_b=float(answer.imbalance.max()),
        **{name: float(values.max()) for name, values in per_row.items()},
        _per_row=per_row,
    )
