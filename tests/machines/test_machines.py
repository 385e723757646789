"""What every machine offers, and what each must refuse."""

import json
import math
import pickle
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support import KERNELS, MACHINES, SIDES, blobs, declare, formulate, task

import svmqp
from svmqp.cli import main
from svmqp.machines import CSVC, SVDD, EpsilonSVR, NuSVC, NuSVR, OneClass, QuantileRegression

every_machine = pytest.mark.parametrize("machine", MACHINES, ids=repr)
both_sides = pytest.mark.parametrize("side", SIDES)
machines, kernels = st.sampled_from(MACHINES), st.sampled_from(KERNELS)
seeds, sides = st.integers(0, 10**6), st.sampled_from(SIDES)
LINE = [[0], [1], [2], [4]]


def solved(side, *arguments, **options):
    return svmqp.solve(declare(side, *arguments, **options))


@every_machine
@pytest.mark.parametrize("kernel", [*KERNELS[:3], svmqp.Linear(gamma=2, offset=3)], ids=repr)
def test_sides_agree_with_each_other_and_with_the_proof(machine, kernel):
    X, y = task(machine)
    options = {"kernel": kernel, "sample_weight": np.arange(40) % 3}
    primal, dual = (
        solved("primal", machine, X, y, **options),
        solved("dual", machine, sp.csr_array(X), y, **options),
    )
    assert svmqp.compare(primal, dual, tol=1e-10).agree and dual.kkt.max < 1e-9
    K, b = kernel(X), dual.multipliers["balance"]  # dual.b has a linear kernel's offset in it
    f = (
        2 * K @ dual.dual_coef + b - K.diagonal()
        if type(machine) is SVDD
        else K @ dual.dual_coef + b
    )
    assert_allclose([dual.decision_function(X), primal.decision_values], [f, f], atol=1e-9)
    assert dual.b_interval[0] <= dual.b <= dual.b_interval[1]
    proof = svmqp.certify(primal)
    assert proof.relative_gap < 1e-12
    assert proof.lower == pytest.approx(primal.formulation.problem.solve("CLARABEL"), rel=1e-6)
    if isinstance(kernel, svmqp.Polynomial):
        truth = svmqp.exact(dual)
        assert Fraction(proof.lower) <= truth.objective <= Fraction(proof.upper)
        assert float(truth.b) == pytest.approx(dual.b)


@every_machine
def test_given_kernels(machine):
    X, y = task(machine)
    named = solved("dual", machine, X, y, kernel=KERNELS[2])
    for side, rows, kernel in [
        ("primal", KERNELS[2](X), svmqp.Precomputed()),
        ("dual", X, lambda A, B: KERNELS[2](A, B)),
    ]:
        s = solved(side, machine, rows, y, kernel=kernel)
        f = s.decision_values if side == "primal" else s.decision_function(rows)
        assert_allclose(f, named.decision_function(X), atol=1e-11)
        assert svmqp.certify(s).upper == pytest.approx(named.primal_objective, rel=1e-11)


@pytest.mark.parametrize("intercept", ["none", "penalized"])
@both_sides
def test_regression_with_other_intercepts(intercept, side):
    formulation = declare(side, MACHINES[0], *task(MACHINES[0]), intercept=intercept)
    s = svmqp.solve(formulation)
    assert s.primal_objective == pytest.approx(formulation.problem.solve("CLARABEL"), rel=1e-7)
    assert s.b == pytest.approx(0 if intercept == "none" else s.dual_coef.sum())


@given(machines, kernels, sides, seeds, st.booleans())
def test_weights_equal_repeated_rows(machine, kernel, side, seed, coarse):
    X, y = task(machine, 24, seed=seed)
    X, y = (np.round(X), np.round(y)) if coarse else (X, y)
    counts = np.random.default_rng(seed).integers(0, 4, 12).repeat(2) + (np.arange(24) < 2)
    weighted = solved(side, machine, X, y, kernel=kernel, sample_weight=counts)
    repeated = solved("dual", machine, X.repeat(counts, axis=0), y.repeat(counts), kernel=kernel)
    assert_allclose(weighted.decision_function(X), repeated.decision_function(X), atol=1e-8)


@given(
    kernels, sides, seeds, st.sampled_from([-1e6, 2.0**40]), st.sampled_from([2.0**-30, 1, 2.0**30])
)
def test_targets_far_from_zero_and_on_any_scale_cost_no_digits(kernel, side, seed, shift, unit):
    X, y = task(MACHINES[0], seed=seed)
    y = np.round(64 * y) / 64
    plain = solved("dual", EpsilonSVR(C=2, epsilon=0.3), X, y, kernel=kernel)
    machine = EpsilonSVR(C=2 * unit, epsilon=0.3 * unit)
    moved = solved(side, machine, X, (y + shift) * unit, kernel=kernel)
    assert_allclose(moved.dual_coef / unit, plain.dual_coef, atol=1e-9)
    assert moved.primal_objective / unit**2 == pytest.approx(plain.primal_objective, rel=1e-12)
    assert svmqp.certify(moved).relative_gap < 1e-12


@every_machine
@pytest.mark.parametrize("kernel", [KERNELS[0], svmqp.Gaussian(gamma=0.1)], ids=repr)
def test_working_sets_and_start(machine, kernel):
    X, y = task(machine, 1500, 5)
    formulation = declare("dual", machine, X, y, kernel=kernel, sample_weight=np.arange(1500) % 3)
    s = svmqp.solve(formulation)
    assert "OSQP" not in [stage.name for stage in s.stages] and abs(s.relative_gap) < 1e-11
    again = svmqp.solve(declare("primal", machine, X, y, kernel=kernel), start=s)
    assert svmqp.compare(again, solved("dual", machine, X, y, kernel=kernel), tol=1e-9).agree


@both_sides
def test_regression_by_hand(side):
    X, y = [[0], [1], [2], [3], [1], [2], [9]], [0, 1, 2, 3, 5, -4, 0]
    weights = [9, 9, 9, 9, 0.1, 0.1, 0]
    s = solved(side, EpsilonSVR(epsilon=0.3), X, y, sample_weight=weights)
    assert_allclose([*s.w, s.b, *s.predict([[10]])], [0.8, 0.3, 8.3])
    assert s.roles.tolist() == [
        "free", "non_support", "non_support", "free", "above_tube", "below_tube", "excluded",
    ]  # fmt: skip
    assert_allclose(s.xi[:6], [0, 0, 0, 0, 3.6, 5.6])
    assert_allclose(s.dual_coef, [-0.3, 0, 0, 0.3, 0.1, -0.1, 0])
    assert_allclose(s.to_frame()["residual"][4:6], [3.9, -5.9])
    assert s.alpha_unique and s.on_margin.tolist() == [True, False, False, True] + [False] * 3
    assert svmqp.exact(s).w == ((3 - 2 * Fraction(0.3)) / 3,)


@both_sides
def test_a_tube_of_no_width(side):
    s = solved(side, EpsilonSVR(C=10, epsilon=0), [[0], [1], [2]], [0, 1, 2])
    assert_allclose([*s.w, s.b], [1, 0], atol=1e-14)
    assert not s.alpha_unique
    assert solved(side, EpsilonSVR(C=10, epsilon=0), [[0], [1]], [0, 1]).alpha_unique


@both_sides
def test_one_class_by_hand(side):
    s = solved(side, OneClass(nu=0.375), [[1], [2], [3], [4]])
    assert_allclose([*s.w, s.b, s.values["rho"], *s.alpha], [2, -4, 4, 1, 0.5, 0, 0])
    assert s.roles.tolist() == ["outlier", "free", "non_support", "non_support"]
    assert s.predict([[1], [2], [9]]).tolist() == [-1, 1, 1]


@both_sides
def test_multipliers_on_a_half_line(side):
    s = solved(side, OneClass(nu=1), [[1], [2]])
    assert (s.b_interval, s.b) == ((-math.inf, -6), -6) and "-inf" in str(s)
    assert svmqp.exact(s).b_interval == (-math.inf, -6)
    s = solved(side, NuSVC(nu=0.5), LINE, [0, 0, 0, 1])
    assert s.b_interval == (-math.inf, -5) and (s.b, s.values["rho"]) == (-5, 3)


@pytest.mark.parametrize("kernel", KERNELS[:3:2], ids=repr)
@pytest.mark.parametrize("n", [70, 2100])
def test_nu_at_a_bound_that_float64_rounds(kernel, n):
    X, y = blobs(n)[0], np.arange(n) % 7 < 3
    s = solved("dual", NuSVC(nu=6 / 7), X, y, kernel=kernel)
    assert_array_equal(s.alpha[y], 1)
    assert s.b_interval[0] == -math.inf and abs(s.relative_gap) < 1e-12


@both_sides
@pytest.mark.parametrize("kernel", [KERNELS[0], lambda A, B: A @ B.T], ids=["linear", "given"])
@pytest.mark.parametrize("machine", [NuSVC(nu=0.1), OneClass(nu=0.1)], ids=repr)
def test_no_classifier(machine, kernel, side):
    X, y = blobs(200, 2, gap=0.2)
    s = solved(side, machine, X, y, kernel=kernel)
    assert s.values["rho"] == 0 and s.relative_gap == 0 and "no classifier" in str(s)
    assert_allclose(s.decision_function(X), 0, atol=1e-13)
    with pytest.raises(svmqp.NotApplicableError, match="no classifier"):
        s.predict(X)


def test_an_offset_does_not_hide_that_there_is_no_boundary():
    s = solved("dual", OneClass(nu=0.3), *blobs(60, 2), kernel=svmqp.Linear(offset=2))
    assert "no classifier" in str(s)


@every_machine
@both_sides
@pytest.mark.parametrize("refine", [True, False])
def test_save_pickle_and_show(machine, side, refine, tmp_path):
    X, y = task(machine)
    X = pd.DataFrame(X, index=range(100, 140), columns=list("abc"))
    s = svmqp.solve(declare(side, machine, X, y, kernel=KERNELS[2]), refine=refine)
    s.save(tmp_path / "s.npz")
    assert np.load(tmp_path / "s.npz")["version"] == 2
    for copy in (svmqp.load(tmp_path / "s.npz"), pickle.loads(pickle.dumps(s))):
        assert copy.formulation.machine == machine and str(copy) == str(s)
        assert json.dumps(copy.to_dict()) == json.dumps(s.to_dict())
        assert_array_equal(copy.predict(X), s.predict(X))
        assert copy.to_frame().equals(s.to_frame()) and copy.to_frame().index[0] == 100
    assert not any(word in s.formulation._repr_latex_() for word in ("NORM", "COST", "WEIGHT"))


def test_the_command_line_predicts_with_any_saved_machine(tmp_path, capsys):
    solved("dual", EpsilonSVR(C=9, epsilon=0), [[0], [1]], [1, 3]).save(tmp_path / "s.npz")
    (tmp_path / "new").write_text("0 1:2\n0 1:3\n")
    assert main(["predict", str(tmp_path / "s.npz"), str(tmp_path / "new")]) == 0
    assert_allclose(list(map(float, capsys.readouterr().out.split())), [5, 7])


@every_machine
@both_sides
def test_modify(machine, side):
    plain = declare(side, machine, *task(machine))
    assert svmqp.compare(svmqp.solve(plain.modify()), svmqp.solve(plain)).agree


@both_sides
@pytest.mark.parametrize("intercept", ["free", "none", "penalized"])
@pytest.mark.parametrize(("C", "loss"), [(2, "hinge"), (2, "squared_hinge"), (None, "hinge")])
def test_the_released_classes_declare_the_c_svc(side, intercept, C, loss, tmp_path):
    X, y = blobs(12, gap=5)
    options = {"intercept": intercept, "sample_weight": np.arange(12) % 3}
    released = formulate(side, X, y, C, **options, **({"loss": loss} if C else {}))
    general = declare(side, CSVC(C=C or math.inf, loss=loss), X, y, **options)
    for ours, theirs in zip(general.to_qp(), released.to_qp(), strict=True):
        assert (ours != theirs).sum() == 0
    svmqp.solve(general).save(tmp_path / "s.npz")
    assert np.load(tmp_path / "s.npz")["version"] == 1
    assert type(svmqp.load(tmp_path / "s.npz").formulation) is type(general)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        *[(lambda nu=nu: NuSVC(nu=nu), "at most 1") for nu in (0, -1, 1.5, math.nan, "0.5", True)],
        (lambda: OneClass(nu=2), "nu is a share"),
        (lambda: EpsilonSVR(epsilon=-0.1), "epsilon must be a non-negative"),
        (lambda: EpsilonSVR(loss="hinge"), "loss must be"),
        (lambda: QuantileRegression(tau=1), "between 0 and 1"),
        (lambda: svmqp.Dual(SVDD(C=0.2), LINE), r"at least 0\.25,"),
        (lambda: svmqp.Dual(NuSVR(), LINE, [1] * 4, intercept="none"), "free intercept"),
        (lambda: EpsilonSVR(C=math.inf), "C must be a positive, finite"),
        (
            lambda: svmqp.Dual(NuSVC(), LINE, [0, 0, 1, 1], sample_weight=[1, 1, 1, 17]),
            r"most 0\.2,",
        ),
        (lambda: svmqp.Dual(EpsilonSVR(), LINE, [1, 2, "x", 4]), "'x' in row 2"),
        (lambda: svmqp.Dual(EpsilonSVR(), LINE, [1, math.nan, 3, 4]), "NaN in row 1"),
        (lambda: svmqp.Dual(EpsilonSVR(), LINE, [1, 2, 3, 1e200]), "row 3"),
        (lambda: svmqp.Dual(EpsilonSVR(), LINE, [1, 2, 3]), "4 entries"),
        (lambda: svmqp.Dual(EpsilonSVR(), LINE), "needs y"),
        (lambda: svmqp.Primal(NuSVC(), LINE), "needs y"),
        (lambda: svmqp.Primal(OneClass(), LINE, [1] * 4), "takes no y"),
        (lambda: svmqp.Primal(OneClass(), LINE, class_weight="balanced"), "no classes"),
        (lambda: svmqp.Primal(OneClass(), LINE, sample_weight=[0] * 4), "zero on every row"),
        (lambda: svmqp.Primal(OneClass(), LINE, intercept="none"), "free intercept"),
        (lambda: svmqp.Primal(OneClass, LINE), "with its parameters"),
        (lambda: svmqp.Primal(LINE, [0, 0, 1, 1]), "first argument"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(svmqp.InputError, match=message):
        make()


def test_what_does_not_apply_says_why():
    s = solved("dual", OneClass(), LINE)
    for attempt in (
        lambda: s.classes,
        lambda: s.margin_width,
        lambda: s.formulation.C,
        lambda: s.formulation.lagrangian(w=[0], b=0, alpha=[0] * 4),
        lambda: svmqp.regularization_path(s.formulation),
    ):
        with pytest.raises(svmqp.NotApplicableError, match="OneClass"):
            attempt()
    with pytest.raises(svmqp.InputError, match="same kind of machine"):
        svmqp.solve(svmqp.Dual(EpsilonSVR(), LINE, [1] * 4), start=s)


@both_sides
def test_alpha_and_alpha_star_do_not_overlap(side):
    s = solved(side, EpsilonSVR(epsilon=0), [[2], [2], [-1]], [0, -1, -1], kernel=KERNELS[4])
    assert s.support.tolist() == [0, 1] and s.dual_coef.tolist() == [1, -1, 0]
