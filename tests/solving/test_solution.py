import json
import math
import pickle
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import KERNELS, SIDES, blobs, formulate

import svmqp


@pytest.mark.parametrize("side", SIDES)
def test_every_role(side):
    X, y = [[-3], [-1], [1], [0.5], [-0.5], [9]], [-1, -1, 1, 1, 1, -1]
    s = svmqp.solve(formulate(side, X, y, 1.0, sample_weight=[1, 9, 9, 0.1, 0.1, 0]))
    assert s.roles.tolist() == [
        "non_support", "free", "free", "inside_margin", "misclassified", "excluded",
    ]  # fmt: skip
    assert_allclose(s.xi[:5], [0, 0, 0, 0.5, 1.5])
    assert s.on_margin.tolist() == [False, True, True, False, False, False]
    assert s.support_vectors.ravel().tolist() == [-1, 1, 0.5, -0.5]
    assert s.margin_width == pytest.approx(2)


@pytest.mark.parametrize("side", SIDES)
def test_a_bounded_vector_on_the_margin_has_no_slack(side):
    s = svmqp.solve(formulate(side, [[0.1], [2.1]], [-1, 1], 0.5))
    assert s.roles.tolist() == ["bounded_on_margin"] * 2
    assert (s.alpha.tolist(), s.xi.tolist()) == ([0.5, 0.5], [0, 0])


def test_zero_w():
    s = svmqp.solve(svmqp.SoftMarginPrimal([[1], [1]], ["a", "b"]))
    assert (s.margin_width, s.b_interval, s.b) == (math.inf, (-1, 1), 0)
    assert s.predict([[5]]).tolist() == ["a"]


def test_three_estimates_of_b():
    s = svmqp.solve(svmqp.KernelDual(*blobs(gap=3), math.inf))
    assert len(s.b_estimates) == 3
    assert_allclose(list(s.b_estimates.values()), s.b)


@pytest.mark.parametrize(
    ("X", "y", "kernel", "unique"),
    [
        ([[0, 0], [0, 1], [2, 0]], [0, 0, 1], KERNELS[0], True),  # on the margin, with α = 0
        ([[0, 0], [0, 1], [0, 2], [2, 0]], [0, 0, 0, 1], KERNELS[0], True),  # dependent, but stuck
        ([[0, 0], [0, 1], [0, -1], [2, 0]], [0, 0, 0, 1], KERNELS[0], False),
        ([[0, 0], [0, 0], [2, 0]], [0, 0, 1], KERNELS[2], False),
        ([[0, 0], [0, 1], [2, 0]], [0, 0, 1], KERNELS[2], True),
        ([[0, 0], [0, 1], [0, -1], [2, 0]], [0, 0, 0, 1], lambda A, B: A @ B.T, False),
    ],
)
def test_alpha_unique(X, y, kernel, unique):
    assert svmqp.solve(svmqp.HardMarginPrimal(X, y, kernel=kernel)).alpha_unique is unique


def test_w_with_a_kernel_points_elsewhere():
    s = svmqp.solve(svmqp.KernelDual(*blobs(), kernel=KERNELS[2]))
    with pytest.raises(svmqp.SvmqpError, match="w_norm, w_features or decision_function"):
        _ = s.w
    assert np.linalg.norm(s.w_features) == pytest.approx(s.w_norm)


@pytest.mark.parametrize("refine", [True, False])
@pytest.mark.parametrize("kernel", KERNELS[::2], ids=repr)
def test_pickles_and_stays_read_only(refine, kernel):
    X, y = blobs()
    s = svmqp.solve(svmqp.SoftMarginPrimal(X, y, kernel=kernel), refine=refine)
    text = str(s)
    copy = pickle.loads(pickle.dumps(s))
    assert_array_equal(copy.decision_function(X), s.decision_function(X))
    assert str(copy) == text
    for array in (copy.alpha, s.xi, s.w_features, s.values["xi"], *s.kkt.per_row.values()):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 1


def test_compare_sees_through_equal_objectives():
    X, y = blobs()
    tiny = [svmqp.solve(svmqp.KernelDual(X, y, 1e-9, kernel=kernel)) for kernel in KERNELS[:3:2]]
    mirrored = [svmqp.solve(svmqp.KernelDual(sign * X, y)) for sign in (1, -1)]
    assert not svmqp.compare(*tiny).agree and not svmqp.compare(*mirrored).agree


def test_compare():
    X, y = blobs()
    a, b = (svmqp.solve(svmqp.KernelDual(X, y, C)) for C in (1, 0.1))
    c = svmqp.compare(a, b)
    assert not c.agree and "disagree" in str(c)
    assert c.w == pytest.approx(np.linalg.norm(a.w - b.w))
    assert set(c.support_only_b) == set(b.support) - set(a.support) != set()
    assert json.loads(json.dumps(c.to_dict()))["b"] == abs(a.b - b.b)
    with pytest.raises(svmqp.InputError, match="different rows"):
        svmqp.compare(a, svmqp.solve(svmqp.KernelDual(X[:9], y[:9])))


@pytest.mark.parametrize("kind", [svmqp.SoftMarginPrimal, svmqp.KernelDual])
def test_a_few_rows_inside_the_other_class_give_w_exactly_zero(kind):
    X = np.random.default_rng(0).normal(size=(60, 2))
    s = svmqp.solve(kind(X, np.argsort(np.argsort(np.linalg.norm(X, axis=1))) < 8))
    assert not s.w.any() and s.margin_width == np.inf and s.b == pytest.approx(-1, abs=1e-15)


@pytest.mark.parametrize("seed", range(6))
def test_the_tolerance_that_an_error_names_can_be_met(seed):
    primal = svmqp.SoftMarginPrimal(*blobs(seed=seed))
    with pytest.raises(svmqp.ConvergenceError) as caught:
        svmqp.solve(primal, tol=1e-18)
    named = float(re.search(r"meets tol=(\S+),", str(caught.value))[1])
    assert svmqp.solve(primal, tol=named).status == "optimal"
