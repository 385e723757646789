"""The check rejects an answer perturbed in each way that a KKT condition names."""

from dataclasses import replace

import numpy as np
import pytest
from support import blobs

import svmqp
from svmqp.terms.check.evaluation import Evaluation
from svmqp.terms.check.extended import evaluate
from svmqp.terms.check.rules import check, kkt_residuals
from svmqp.terms.instance import Point

NUDGE = 1e-7


def judged(s, alpha=None, b=None, **changes):
    changes["beta"] = (s.alpha if alpha is None else alpha) * s.evaluation.instance.y
    changes["b"] = np.array([s.b if b is None else b])
    return Evaluation.of(s.evaluation.instance, replace(s.evaluation.point, **changes))


def nudged(s, *moves):
    """α with `amount` added on the first positive row of each role."""
    alpha = s.alpha.copy()
    for role, amount in moves:
        alpha[np.flatnonzero((s.roles == role) & (s.evaluation.instance.y > 0))[0]] += amount
    return alpha


@pytest.fixture(params=[svmqp.Linear(), svmqp.Gaussian(gamma=0.5)], ids=repr)
def s(request):
    return svmqp.solve(svmqp.KernelDual(*blobs(80, 5), kernel=request.param))


@pytest.mark.parametrize(
    ("residual", "moves"),
    [
        ("stationarity_b", [("free", NUDGE)]),
        ("dual_feasibility", [("non_support", -NUDGE), ("free", NUDGE)]),
        ("dual_feasibility", [("inside_margin", NUDGE), ("free", -NUDGE)]),
        ("complementarity_margin", [("non_support", NUDGE), ("free", -NUDGE)]),
        ("primal_feasibility", [("inside_margin", -NUDGE), ("free", NUDGE)]),
    ],
)
def test_wrong_alpha(s, residual, moves):
    at = judged(s, alpha=nudged(s, *moves))
    assert check(at).tolerance > 1e-9 > s.kkt.max
    assert getattr(kkt_residuals(at), residual) > 1e-10


def test_slack_on_a_row_below_its_bound(s):
    at = judged(s, alpha=nudged(s, ("inside_margin", -NUDGE), ("free", NUDGE)), xi=s.xi)
    assert check(at).tolerance > 1e-9
    assert kkt_residuals(at).complementarity_slack > 1e-10


@pytest.mark.parametrize("shift", [NUDGE, -NUDGE, np.nan])
def test_wrong_b(s, shift):
    assert check(judged(s, b=s.b + shift)).tolerance > 1e-9


def test_w_that_meets_the_margins_but_is_not_the_sum():
    s = svmqp.solve(svmqp.HardMarginPrimal([[0, 0], [2, 0]], [-1, 1]))
    at = judged(s, w=np.array([1, NUDGE]))
    assert check(at).limited_by == "stationarity in w"
    assert kkt_residuals(at).stationarity_w == NUDGE


@pytest.mark.parametrize("C", [1e-6, 1e-18])
def test_wrong_support_at_tiny_C_where_the_gap_cannot_tell(C):
    data = svmqp.KernelDual([[0], [1], [3]], [-1, -1, 1], C).instance
    right = Evaluation.of(data, Point(np.array([0, -C, C]), np.array([-1.0]), np.array([2 * C])))
    wrong = Evaluation.of(data, Point(np.array([-C, 0, C]), np.array([-1.0]), np.array([3 * C])))
    assert check(right.with_b(np.array([-1 - 2 * C]))).tolerance < 1e-9 < check(wrong).tolerance


def test_float64_cannot_tell():
    X, y = blobs()
    primal = svmqp.SoftMarginPrimal(X + 1e9, y)
    rough = svmqp.solve(primal, tol=1e-5)
    assert (rough.status, rough.precision) == ("optimal", "float64")
    assert rough.verdict.tolerance > 1e-9 and rough.verdict.limited_by == "rounding error in f"
    assert svmqp.solve(primal).precision == "extended"


@pytest.mark.parametrize("part", ["beta", "balanced beta", "b"])
def test_an_extended_answer_is_held_to_its_own_digits(part):
    s = svmqp.solve(svmqp.KernelDual(blobs()[0] + 1e9, blobs()[1], kernel=svmqp.Polynomial(2)))
    beta, b = (limbs.copy() for limbs in s.evaluation.point.limbs)
    first, second = np.flatnonzero(s.roles == "free")[:2]
    beta[1, first] += 1e-25 * (part != "b")  # far below the last digit of α
    beta[1, second] -= 1e-25 * (part == "balanced beta")
    b[-1] += NUDGE * (part == "b")
    moved = evaluate(s.evaluation.instance, replace(s.evaluation.point, limbs=(beta, b)))
    assert check(moved).tolerance > 1e-9 > check(s.evaluation).tolerance


@pytest.mark.parametrize("kernel", [svmqp.Linear(), svmqp.Gaussian(gamma=0.5)], ids=repr)
@pytest.mark.parametrize("kind", [svmqp.SoftMarginPrimal, svmqp.KernelDual])
def test_a_raw_answer_is_judged_to_the_tolerance_asked_for(kind, kernel):
    formulation = kind(*blobs(80, 5), kernel=kernel)
    best = svmqp.solve(formulation)
    tight = {"eps_abs": 1e-9, "eps_rel": 1e-9, "max_iter": 100_000, "polishing": False}
    for options, tol, status in [
        (tight, 1e-5, "optimal"),
        (tight, 1e-13, "inaccurate"),
        *[({"max_iter": budget}, 1e-5, "inaccurate") for budget in (3, 10, 30)],
    ]:
        raw = svmqp.solve(formulation, refine=False, tol=tol, solver_options=options)
        assert raw.status == status
        assert raw.dual_objective <= best.dual_objective * (1 + 1e-13)
        assert raw.primal_objective >= best.primal_objective * (1 - 1e-13)
        assert status == "inaccurate" or raw.relative_gap < tol
