"""Derivatives against one-sided differences of refits, and by hand."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from support import KERNELS, MACHINES, blobs, dataset, declare, task

import svmqp
from svmqp import machines as m

EVERY = [m.CSVC(C=0.7), m.CSVC(loss="squared_hinge"), *MACHINES]
KINDS = [*KERNELS, svmqp.Linear(gamma=2, offset=3), svmqp.Polynomial(2, gamma=0.5)]
STEP = 2.0**-22
LINE, SIGNS = [[-2], [-1], [1], [2]], [0, 0, 1, 1]


def fitted(given_, name=None, move=0.0):
    """The optimum, with one input moved."""
    given_ = dict(given_)
    if name in given_:
        given_[name] = given_[name] + move
    elif hasattr(given_["machine"], name or ""):
        given_["machine"] = replace(
            given_["machine"], **{name: getattr(given_["machine"], name) + move}
        )
    elif name == "sigma":
        given_["kernel"] = type(given_["kernel"])(sigma=given_["kernel"].sigma + move)
    elif name:
        given_["kernel"] = replace(
            given_["kernel"], **{name: getattr(given_["kernel"], name) + move}
        )
    return svmqp.solve(declare("dual", **given_))


def assert_is_the_limit(given_, name, direction=None, side=1):
    """Returns the derivative. What it does not give must really jump."""
    s, Z = fitted(given_), np.asarray(given_["X"])[:5] + 0.3
    d = svmqp.derivative(s, name, direction, side)
    near, far = (
        fitted(given_, name, k * side * STEP * (1 if direction is None else direction))
        for k in (1, 2)
    )
    readers = {
        "objective": lambda x: getattr(x, "objective" if x is d else "primal_objective"),
        "b": lambda x: x.b,
        "w": lambda x: x.w,
        "dual_coef": lambda x: x.dual_coef,
        "f": lambda x: x.decision_function(Z),
    }
    for part, read in readers.items():
        if (part == "w" and not hasattr(s, "w")) or (
            part == "dual_coef"
            and "one of many" in str(d)
            and len(np.unique(given_["X"], axis=0)) == len(given_["X"])
        ):
            continue
        limit = (4 * read(near) - 3 * read(s) - read(far)) / (2 * side * STEP)
        try:
            found = read(d)
        except svmqp.NotApplicableError:
            assert d.notes and (name == "X" or np.abs(limit).max() > 1e3), part
            continue
        if part != "dual_coef" or "one of many" not in str(d):
            size = np.abs(limit).max() + np.abs(read(s)).max() + 1e-3
            assert_allclose(found, limit, atol=1e-5 * size, err_msg=f"{part} in {name}")
    return d


def random_case(machine, kernel, seed, coarse):
    rng = np.random.default_rng(seed)
    X, y = task(machine, 20, 2, seed)
    X, y = (np.round(X), np.round(y)) if coarse else (X, y)
    weights = (
        np.ones(20)
        if rng.random() < 0.5
        else rng.integers(0, 4, 10).repeat(2) + (np.arange(20) < 12) * 1.0
    )
    given_ = {"machine": machine, "kernel": kernel, "X": X, "y": y, "sample_weight": weights}
    given_["intercept"] = str(rng.choice(machine.intercepts))
    numbers = [k for owner in (machine, kernel) for k, v in vars(owner).items() if type(v) is float]
    directions = {"sample_weight": rng.normal(size=20), "X": rng.normal(size=X.shape)}
    directions |= {"y": rng.normal(size=20)} if isinstance(machine, m.Regressor) else {}
    name, side = str(rng.choice([*numbers, *directions])), int(rng.choice([1, -1]))
    side = 1 if name == "offset" and not kernel.offset else side
    directions["sample_weight"][weights == 0] = side * rng.random((weights == 0).sum())
    return given_, name, directions.get(name), side


@settings(max_examples=120)
@given(st.sampled_from(EVERY), st.sampled_from(KINDS), st.integers(0, 10**6), st.booleans())
def test_against_refits(machine, kernel, seed, coarse):
    given_, name, direction, side = random_case(machine, kernel, seed, coarse)
    try:
        assert_is_the_limit(given_, name, direction, side)
    except svmqp.NotApplicableError as error:
        assert "no smooth φ" in str(error) and not fitted(given_).alpha_unique


def test_the_two_sides_of_a_breakpoint():
    # w = 6C up to C = 1/12, then 1/2 up to 1/4, then 2C up to 1/2, and then 1.
    for C, below, above in [(1 / 12, 6, 0), (1 / 4, 0, 2), (1 / 2, 2, 0), (0.05, 6, 6)]:
        s = svmqp.solve(svmqp.SoftMarginPrimal(LINE, SIGNS, C))
        found = [svmqp.derivative(s, "C", side=side) for side in (-1, 1)]
        assert_allclose([d.w[0] for d in found], [below, above], atol=1e-12)
        assert_allclose([d.objective for d in found], s.xi.sum(), atol=1e-12)


def test_with_no_free_row_b_may_jump():
    s = svmqp.solve(svmqp.KernelDual(LINE, SIGNS, 0.05))
    assert "b is not unique" in str(svmqp.derivative(s, "C"))
    d = svmqp.derivative(s, "sample_weight", [0, 1, 0, 0])
    assert_allclose([*d.w, *d.dual_coef], [-0.05, 0.05, -0.05, 0, 0], atol=1e-15)
    for attempt in (
        lambda: d.b,
        lambda: d.decision_function(LINE),
        lambda: svmqp.influence(s, LINE),
    ):
        with pytest.raises(svmqp.NotApplicableError, match="jumps"):
            attempt()


def test_equal_rows_share_their_rate():
    X, y = blobs(12, 2)
    given_ = {
        "machine": m.CSVC(C=5),
        "kernel": KERNELS[2],
        "X": X.repeat(2, 0),
        "y": y.repeat(2),
        "sample_weight": np.ones(24),
    }
    direction = np.arange(24) % 3
    d = assert_is_the_limit(given_, "sample_weight", direction)
    moved = fitted(given_, "sample_weight", STEP * direction).dual_coef - fitted(given_).dual_coef
    assert_allclose(d.dual_coef, moved / STEP, atol=1e-4)
    assert hasattr(assert_is_the_limit(given_, "X", X[::-1].repeat(2, 0)), "b")


def test_sigma_class_weights_a_gram_matrix_and_sparse_rows(tmp_path):
    X, y = blobs(20, 2)
    given_ = {
        "machine": m.CSVC(),
        "kernel": KERNELS[2],
        "X": X,
        "y": y,
        "sample_weight": np.ones(20),
        "class_weight": {1: 3},
    }
    assert_is_the_limit(given_, "sigma")
    d = assert_is_the_limit(given_, "sample_weight", X[:, 0])
    fitted(given_ | {"X": sp.csr_array(X)}).save(tmp_path / "s.npz")
    assert_allclose(
        svmqp.influence(svmqp.load(tmp_path / "s.npz"), X) @ X[:, 0],
        d.decision_function(X),
        atol=1e-12,
    )
    assert_is_the_limit(given_ | {"X": KERNELS[2](X), "kernel": svmqp.Precomputed()}, "X", X @ X.T)


@pytest.mark.parametrize("C", [1e-3, 1e3])
def test_unscaled_data_against_the_linearity_in_c(C):
    X, y = dataset("sklearn:breast_cancer")
    s, later = (svmqp.solve(svmqp.KernelDual(X, y, c)) for c in (C, C * (1 + 1e-5)))
    rate = (later.decision_values - s.decision_values) / (C * 1e-5)
    assert_allclose(
        svmqp.derivative(s, "C").decision_function(X), rate, atol=1e-6 * np.abs(rate).max()
    )


@pytest.mark.parametrize("kernel", KERNELS[:3:2], ids=repr)
@pytest.mark.parametrize("machine", EVERY, ids=repr)
def test_influence_is_each_rows_derivative(machine, kernel):
    X, y = task(machine, 14, 2)
    intercept = machine.intercepts[-1] if kernel == KERNELS[0] else "free"
    weights = np.arange(14) % 5 * 0.71
    s = svmqp.solve(
        declare("primal", machine, X, y, kernel=kernel, sample_weight=weights, intercept=intercept)
    )
    each = [
        svmqp.derivative(s, "sample_weight", row).decision_function(X[:3]) for row in np.eye(14)
    ]
    assert_allclose(svmqp.influence(s, X[:3]), np.transpose(each), atol=1e-10)


def test_influence_at_a_breakpoint():
    s = svmqp.solve(svmqp.KernelDual(LINE, SIGNS, 0.25, intercept="none"))
    assert_allclose(svmqp.influence(s, [[1]]), [[0, 0.25, 0.25, 0]], atol=1e-14)


def test_refusals():
    X, y = blobs(10)
    s, hard = (
        svmqp.solve(svmqp.KernelDual(X, y)),
        svmqp.KernelDual(LINE, SIGNS, math.inf, sample_weight=[1, 0, 1, 1]),
    )
    tube = svmqp.solve(svmqp.Dual(m.EpsilonSVR(epsilon=0), X, y))
    for arguments, message in [
        ((s, "nu"), "must be"),
        ((s, "degree"), "whole number"),
        ((s, "X"), "needs direction"),
        ((s, "X", X[1:]), "shape"),
        ((s, "y", y), "regression"),
        ((s, "C", None, 0), "side"),
        ((tube, "epsilon", None, -1), "other side"),
        ((svmqp.solve(hard), "C"), "infinite"),
        ((svmqp.solve(hard), "sample_weight", [0, 1, 0, 0]), "hard margin"),
        ((svmqp.solve(hard), "sample_weight", [0, -1, 0, 0]), "cannot fall"),
        ((svmqp.solve(s.formulation, refine=False), "C"), "refined"),
        ((svmqp.solve(s.formulation.modify()), "C"), "modified"),
        ((s.formulation, "C"), "takes a Solution"),
    ]:
        with pytest.raises(svmqp.InputError, match=message):
            svmqp.derivative(*arguments)


def test_the_plot_names_the_rows_that_matter_most():
    X, y = blobs(30, 2)
    s = svmqp.solve(svmqp.KernelDual(pd.DataFrame(X, index=[f"${k}$" for k in range(30)]), y))
    rates = svmqp.influence(s, X[:2])
    ax = svmqp.plots.influence(s, rates[0], Figure().add_subplot(), top=3)
    first = np.abs(rates[0]).argmax()
    assert [bar.get_width() for bar in ax.patches][::3] == [rates[0, first]]
    assert ax.get_yticklabels()[0].get_text().startswith(rf"\${first}\$")
    with pytest.raises(svmqp.InputError, match="one row"):
        svmqp.plots.influence(s, rates)


def test_terms_that_round_a_fraction_are_refused():
    class Root(m.CSVC):
        def primal(self, plane, rows):
            return super().primal(plane, replace(rows, costs=rows.weights * self.C**0.5))

        def terms(self, rows):
            return [m.Term(sign=rows.y, target=rows.y, cap=rows.weights * self.C**0.5)]

    s = svmqp.solve(svmqp.Primal(Root(C=2), *blobs(20)))
    with pytest.raises(svmqp.NotApplicableError, match="plain arithmetic"):
        svmqp.derivative(s, "C")
    assert svmqp.certify(s).upper == pytest.approx(s.primal_objective)


def test_a_direction_must_have_the_columns_of_x():
    X, y = blobs(10, 2)
    frame = pd.DataFrame(X, columns=["a", "b"])
    with pytest.raises(svmqp.InputError, match="same columns"):
        svmqp.derivative(svmqp.solve(svmqp.KernelDual(frame, y)), "X", frame[["b", "a"]])


@pytest.mark.parametrize("machine", [m.CSVC(), m.CSVC(loss="squared_hinge"), m.NuSVC(nu=0.4)])
def test_balanced_class_weights_move_with_the_sample_weights(machine):
    X, y = blobs(20, 2)
    weights, direction = np.arange(20) % 7 * 0.31, np.abs(X[:, 0])
    given_ = {"machine": machine, "kernel": KERNELS[2], "X": X, "y": y}
    given_ |= {"sample_weight": weights, "class_weight": "balanced"}
    d = assert_is_the_limit(given_, "sample_weight", direction)
    rates = svmqp.influence(fitted(given_), X[:3])
    assert_allclose(rates @ direction, d.decision_function(X[:3]), atol=1e-10)


@pytest.mark.parametrize("name", ["sample_weight", "y", "X"])
def test_a_direction_must_have_the_index_of_the_rows(name):
    frame = pd.DataFrame({"a": [0.0, 1, 3, 7]}, index=list("pqrs"))
    s = svmqp.solve(svmqp.Dual(m.EpsilonSVR(), frame, frame.a**2))
    direction = frame if name == "X" else frame.a
    expected = svmqp.derivative(s, name, direction.to_numpy()).objective
    assert svmqp.derivative(s, name, direction).objective == expected
    with pytest.raises(svmqp.InputError, match=r"direction\.loc\[X\.index\]"):
        svmqp.derivative(s, name, direction[::-1])


def test_a_rate_that_overflows_under_a_squared_loss_is_refused():
    dual = svmqp.KernelDual(LINE, SIGNS, loss="squared_hinge", sample_weight=[1e-200, 1, 1, 1])
    with pytest.raises(svmqp.NotApplicableError, match="set the weights below"):
        svmqp.influence(svmqp.solve(dual), [[1]])


def test_a_hard_margin_does_not_feel_its_weights():
    s = svmqp.solve(svmqp.KernelDual(LINE, SIGNS, math.inf))
    assert svmqp.derivative(s, "sample_weight", [1, 2, 3, 4]).objective == 0
