"""Problems that float64 cannot verify still get their optimum, and keep its digits."""

import math
import pickle
from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse as sp
import stress
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import MinMaxScaler
from support import MACHINES, SIDES, as_dense, blobs, dataset, declare, formulate, task

import svmqp
from svmqp.cli import main
from svmqp.estimators import SVC
from svmqp.machines import EpsilonSVR, NuSVC, OneClass
from svmqp.support.monitor import Monitor

both_sides = pytest.mark.parametrize("side", SIDES)
STEPS, ALTERNATING = np.arange(8.0)[:, None], np.arange(8) % 2


def assert_proven(s, rtol=1e-12):
    proof = svmqp.certify(s)
    assert proof.relative_gap < 1e-12
    assert_allclose([s.primal_objective, s.dual_objective], proof.lower, rtol=rtol)


def exact_f(truth, kernel, X, is_ball=False):
    """A polynomial machine's f on its own rows, in fractions."""
    rows = np.vectorize(Fraction)(X)
    K = (Fraction(kernel.gamma) * rows @ rows.T + Fraction(kernel.offset)) ** kernel.degree
    f = K @ truth.dual_coef + truth.b
    return (2 * f - K.diagonal() if is_ball else f).astype(float)


@pytest.mark.parametrize(("seeds", "extreme"), [(range(120), False), (range(60), True)])
def test_a_slice_of_the_stress_test(seeds, extreme):
    found = stress.run(seeds, extreme)
    assert set(found) <= {"right", "not separable", "undetermined"}
    assert len(found["right"]) > 0.9 * len(seeds)


@both_sides
def test_a_quartic_on_thousands(side):
    X, y, kernel = 1e3 * STEPS[:6], [0, 0, 1, 0, 1, 1], svmqp.Polynomial(4)
    s = svmqp.solve(formulate(side, X, y, 1.0, kernel=kernel))
    truth = svmqp.exact(s)
    assert_allclose([s.primal_objective, s.dual_objective], float(truth.objective), rtol=1e-14)
    assert_allclose(s.decision_function(X), exact_f(truth, kernel, X), rtol=1e-14)
    assert s.precision == "extended" and "precise finish" in [stage.name for stage in s.stages]


@pytest.mark.parametrize("seed", range(12))
def test_f_is_right_where_the_free_rows_do_not_pin_w(seed):
    X, y = blobs(30, 3, seed=seed)
    X, kernel = (X + 30) * [1, 30, 300], svmqp.Polynomial(3, gamma=0.25, offset=1)
    s = svmqp.solve(svmqp.KernelDual(X, y, 4.0, kernel=kernel))
    assert_allclose(s.decision_function(X), exact_f(svmqp.exact(s), kernel, X), 1e-8, 1e-8)


def test_a_kernel_within_rounding_of_one():
    X = [[-3e-9, -1.2e-5], [-1.5e-9, 2.7e-6], [2e-10, -4.8e-6]]
    s = svmqp.solve(svmqp.KernelDual(X, [0, 1, 0], 2.0**38, kernel=svmqp.Cauchy(sigma=8)))
    assert s.dual_objective == pytest.approx(483347531810.8, rel=1e-12)


def test_a_wide_gaussian_on_one_feature():
    X = np.random.default_rng(4).normal(size=(20, 1))
    kernel = svmqp.Gaussian(gamma=2.0**-11)
    assert_proven(svmqp.solve(svmqp.KernelDual(X, np.arange(20) < 3, kernel=kernel)))


@pytest.mark.parametrize("gamma", [1e-2, 1e-9])
@both_sides
def test_a_hard_margin_with_a_wide_kernel(side, gamma):
    s = svmqp.solve(formulate(side, STEPS, ALTERNATING, None, kernel=svmqp.Gaussian(gamma=gamma)))
    assert_allclose(s.decision_function(STEPS), 2 * ALTERNATING - 1, rtol=1e-14)
    assert s.roles.tolist() == ["free"] * 8
    assert_proven(s)


@pytest.mark.parametrize("name", ["diabetes_01", "australian"])
@pytest.mark.parametrize("power", [-15, -7, -3])
def test_the_top_of_the_usual_grid(name, power):
    X, y = dataset(name)
    X = MinMaxScaler((-1, 1)).fit_transform(as_dense(X))
    s = svmqp.solve(svmqp.KernelDual(X, y, 2.0**15, kernel=svmqp.Gaussian(gamma=2.0**power)))
    assert_proven(s, rtol=1e-9)


def test_two_thousand_free_rows():
    X, y = blobs(2300, 12, gap=0.1)
    dual = svmqp.KernelDual(X, y, math.inf, kernel=svmqp.Gaussian(gamma=0.4))
    s = svmqp.solve(dual, tol=1e-15)
    assert s.precision == "extended" and np.sum(s.roles == "free") > 2000
    assert_allclose((y * s.decision_function(X))[s.support], 1, rtol=1e-15)


@pytest.mark.parametrize("machine", MACHINES, ids=repr)
@both_sides
def test_every_machine_keeps_its_digits(machine, side, tmp_path):
    X, y = task(machine, 16, 2)
    X, kernel = X + 1e7, svmqp.Polynomial(2, offset=1)
    s = svmqp.solve(declare(side, machine, X, y, kernel=kernel), tol=1e-14)
    f = exact_f(svmqp.exact(s), kernel, X, isinstance(machine, svmqp.machines.SVDD))
    assert s.precision == "extended"
    assert_allclose(s.decision_function(X), f, rtol=1e-13, atol=1e-13 * np.abs(f).max())
    assert_proven(s)
    s.save(tmp_path / "s.npz")
    for copy in (svmqp.load(tmp_path / "s.npz"), pickle.loads(pickle.dumps(s))):
        assert copy.to_dict() == s.to_dict() and svmqp.compare(copy, s, tol=1e-13).agree
        assert_array_equal(copy.decision_function(X), s.decision_function(X))


def test_an_audit_the_path_and_the_estimator_get_the_digits():
    kernel = svmqp.Gaussian(gamma=0.01)
    dual = svmqp.KernelDual(STEPS, ALTERNATING, 1e13, kernel=kernel)
    s = svmqp.solve(dual)
    assert s.precision == "extended" and svmqp.audit(dual, s, tol=1e-12).passed
    assert not svmqp.audit(svmqp.KernelDual(STEPS, ALTERNATING, 1e9, kernel=kernel), s).passed
    on_path = svmqp.regularization_path(dual, 1e9, 1e14).at(1e13)
    fitted = SVC(C=1e13, gamma=0.01).fit(STEPS, ALTERNATING)
    for other in (on_path, fitted):
        assert_allclose(other.decision_function(STEPS), s.decision_function(STEPS), rtol=1e-13)


def test_a_libsvm_model_that_needs_more_digits_is_refused_however_its_sums_round(tmp_path):
    for ulps in range(30):  # for about one γ in five, float64 gets f on the rows right by luck
        kernel = svmqp.Gaussian(gamma=0.01 + ulps * math.ulp(0.01))
        s = svmqp.solve(svmqp.KernelDual(STEPS, ALTERNATING, 1e13, kernel=kernel))
        with pytest.raises(svmqp.InputError, match="f would be off"):
            svmqp.write_libsvm_model(s, tmp_path / "model")


def test_the_path_with_a_narrow_kernel():
    X, y = np.random.default_rng(0).normal(size=(30, 20)), np.arange(30) % 2
    path = svmqp.regularization_path(svmqp.KernelDual(X, y, kernel=svmqp.Gaussian(gamma=4)))
    assert path.at(10).dual_objective == pytest.approx(15, rel=1e-14)  # K = I, so every α is 1


@pytest.mark.parametrize("degree", [1, 2])
def test_a_given_gram_matrix_of_unscaled_data(degree):
    X, y = dataset("sklearn:breast_cancer")
    kernel = svmqp.Polynomial(degree, gamma=1000.0 ** (1 - degree), offset=degree - 1)
    given = svmqp.solve(svmqp.KernelDual(kernel(X), y, kernel=svmqp.Precomputed()))
    named = svmqp.solve(svmqp.KernelDual(X, y, kernel=kernel))
    assert given.precision == "extended"
    assert given.dual_objective == pytest.approx(named.dual_objective, rel=1e-6)


def test_a_gram_matrix_whose_own_rounding_decides(tmp_path):
    X, y = blobs(40)
    K = svmqp.Linear()(X + 1e6)
    with pytest.raises(svmqp.ConvergenceError, match=r"own entries.*Pass the rows") as caught:
        svmqp.solve(svmqp.KernelDual(K, y, kernel=svmqp.Precomputed()))
    caught.value.solution.save(tmp_path / "s.npz")
    assert caught.value.solution.status == svmqp.load(tmp_path / "s.npz").status == "inaccurate"


def test_a_margin_far_below_float64_is_not_called_none():
    X, y = blobs(20, 1, gap=0)
    s = svmqp.solve(svmqp.Dual(NuSVC(nu=0.1), X, y, kernel=svmqp.Gaussian(gamma=0.01)))
    assert 0 < s.values["rho"] < 1e-20 and np.mean(s.predict(X) == y) >= 0.9
    assert_proven(s)


@both_sides
def test_optima_of_exactly_zero(side):
    X = blobs(40, 2)[0]
    for epsilon, y in [(0, np.full(40, 3.0)), (1, np.arange(40) % 3 + 2)]:
        s = svmqp.solve(declare(side, EpsilonSVR(epsilon=epsilon), X, y))
        assert (s.primal_objective, s.dual_objective, s.b, len(s.support)) == (0, 0, 3, 0)
    assert "no classifier" in str(svmqp.solve(declare(side, OneClass(), [[-1], [1]])))


def test_limits_stop_it_and_keep_the_best_attempt(monkeypatch):
    X, y = blobs(100, 1, gap=0)
    options = {"kernel": svmqp.Gaussian(gamma=0.5), "memory_limit": 2**21}
    with pytest.raises(svmqp.ConvergenceError, match="past the memory limit"):
        svmqp.solve(svmqp.KernelDual(X, y, math.inf, **options))
    dual, tick = svmqp.KernelDual(X, y, math.inf, kernel=options["kernel"]), Monitor.tick

    def late(self, rows=0):
        self._deadline = 0
        tick(self)

    monkeypatch.setattr(Monitor, "tick", late)
    with pytest.raises(svmqp.ConvergenceError, match="time limit") as caught:
        svmqp.solve(dual)
    assert caught.value.solution.stages[-2].outcome == "out of time"


def test_ctrl_c_leaves_flint_as_it_was(monkeypatch):
    import flint

    def interrupt(self, rows=0):
        raise KeyboardInterrupt

    monkeypatch.setattr(Monitor, "tick", interrupt)
    with pytest.raises(KeyboardInterrupt):
        svmqp.solve(svmqp.KernelDual(STEPS, ALTERNATING, 1e13, kernel=svmqp.Gaussian(gamma=0.01)))
    assert flint.ctx.prec == 53


def test_predict_says_that_a_model_is_inaccurate(tmp_path, capsys):
    (tmp_path / "new").write_text("1 1:2 2:1 3:1\n")
    for refine in (True, False):
        s = svmqp.solve(svmqp.KernelDual(*blobs()), refine=refine, solver_options={"max_iter": 5})
        s.save(tmp_path / "s.npz")
        assert main(["predict", str(tmp_path / "s.npz"), str(tmp_path / "new")]) == 0
        assert ("inaccurate" in capsys.readouterr().err) != refine


def test_a_modified_primal_predicts_with_its_digits():
    X, y = blobs()
    X = np.round(1024 * X) / 1024
    far = svmqp.solve(svmqp.SoftMarginPrimal(X + 2.0**36, y).modify())
    near = svmqp.solve(svmqp.SoftMarginPrimal(X, y))
    assert far.precision == "extended"
    assert_allclose(far.decision_function(X + 2.0**36), near.decision_function(X), atol=1e-11)


def test_rounded_monomials_decide_nothing_in_a_modified_primal():
    X, y = blobs(40, 2)
    soft = svmqp.SoftMarginPrimal(X + 1e6, y, kernel=svmqp.Polynomial(3, offset=1))
    hard = svmqp.HardMarginPrimal(
        1.7e9 + STEPS[:3], [1, 0, 1], kernel=svmqp.Polynomial(2, offset=1)
    )
    for primal in (soft, hard):
        assert_proven(svmqp.solve(primal))
        with pytest.raises(svmqp.ConvergenceError):
            svmqp.solve(primal.modify())
    hard = svmqp.HardMarginPrimal([[0.1], [0.7]], [0, 1], kernel=svmqp.Polynomial(2))
    with pytest.raises(svmqp.InfeasibleError, match="margin, small"):
        svmqp.solve(hard.modify({"small": hard.variables["w_features"] <= 1}))


@pytest.mark.parametrize(
    "kernel", [svmqp.Gaussian(gamma=1e-9), svmqp.Polynomial(2, gamma=1e-9, offset=1)], ids=repr
)
def test_wide_sparse_rows_stay_sparse(kernel):
    X, y = sp.random_array((60, 50_000), density=0.002, rng=0, format="csr"), blobs()[1]
    s = svmqp.solve(svmqp.KernelDual(X, y, math.inf, kernel=kernel, memory_limit=2**26))
    assert s.precision == "extended"
    assert_allclose(s.decision_function(X), y, rtol=1e-14)


def test_predictions_on_many_rows_and_on_far_ones():
    X, y = blobs(150, 2, gap=0.3)
    dual = svmqp.KernelDual(X, y, 2.0**20, kernel=svmqp.Gaussian(gamma=0.5), memory_limit=5e7)
    s, Z = svmqp.solve(dual), np.vstack([[1e200, 0], np.tile(X, (400, 1))])
    f = s.decision_function(Z)
    assert s.precision == "extended" and f[0] == s.b
    assert_allclose(f[-150:], s.decision_function(X), rtol=1e-14)


def test_coefficients_that_cancel_keep_their_digits():
    """Here α and α* are near 10¹⁰, and differ by 10⁵."""
    assert stress.verdict(258, extreme=True) == "right"
