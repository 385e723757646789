import pickle

import cvxpy as cp
import highspy
import numpy as np
import osqp
import pytest
import qpsolvers
from numpy.testing import assert_allclose
from support import KERNELS, SIDES, blobs, dataset, formulate

import svmqp

X, Y = blobs(80, 6)
X[:, :2] *= -1
GROUP = X[:, 2] - X[:, 2].mean()


def changes(name, primal):
    w, b = primal.variables["w"], primal.variables["b"]
    cap = cp.Variable(name="cap", nonneg=True)
    return {
        "nonneg": {"constraints": {"nonneg": w >= 0}},
        "l1": {"penalty": 15 * cp.norm1(w)},
        "fair": {"constraints": {"fair": GROUP @ (X @ w + b) / len(Y) == 0.01}},
        "fair within": {"constraints": {"fair": cp.abs(GROUP @ X @ w) <= 1}},
        "new variable": {
            "constraints": {"capped": cp.abs(w) <= cap},
            "penalty": 9 * cp.square(cap),
        },
    }[name]


def by_clarabel(formulation):
    return formulation.problem.solve(
        "CLARABEL", tol_gap_abs=1e-11, tol_gap_rel=1e-11, tol_feas=1e-11
    )


@pytest.mark.parametrize("name", ["nonneg", "l1", "fair", "fair within", "new variable"])
def test_against_clarabel(name):
    primal = svmqp.SoftMarginPrimal(X, Y)
    plain = svmqp.solve(primal)
    modified = primal.modify(**changes(name, primal))
    s = svmqp.solve(modified)
    assert_allclose([s.primal_objective, s.dual_objective], by_clarabel(modified), rtol=1e-9)
    for key, variable in modified.variables.items():
        assert_allclose(s.values[key], variable.value, atol=1e-6)
    for key, constraint in modified.constraints.items():
        assert_allclose(s.multipliers[key], constraint.dual_value, atol=1e-5)
        assert max(s.kkt.per_constraint[key].values()) < 1e-12
    assert_allclose(s.decision_function(X), X @ s.values["w"] + s.values["b"])
    assert s.status == "optimal" and s.kkt.max < 1e-12 and "modified" in str(s)
    assert not svmqp.compare(s, plain).agree
    assert svmqp.solve(primal).b == plain.b and len(primal.problem.constraints) == 2


def test_zeros_are_exact():
    primal = svmqp.SoftMarginPrimal(X, Y)
    for name in ("nonneg", "l1"):
        w = svmqp.solve(primal.modify(**changes(name, primal))).w
        assert np.count_nonzero(w) == np.count_nonzero(np.abs(w) > 1e-6) < len(w)


@pytest.mark.parametrize("name", ["sklearn:breast_cancer", "heart_scale", "australian", "a1a"])
@pytest.mark.parametrize("C", [1e-4, 1.0, 1e3])
def test_real_data(name, C):
    primal = svmqp.SoftMarginPrimal(*dataset(name), C)
    w = primal.variables["w"]
    modified = primal.modify({"nonneg": w >= 0}).modify(penalty=C * cp.norm1(w))
    s = svmqp.solve(modified)
    assert s.primal_objective == pytest.approx(modified.problem.solve("CLARABEL"), rel=1e-6)
    assert abs(s.relative_gap) < 1e-11


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("C", [1.0, None])
@pytest.mark.parametrize("kernel", KERNELS[:3], ids=repr)
def test_no_change_changes_nothing(side, C, kernel):
    plain = formulate(side, *blobs(40, gap=1 if C else 4), C, kernel=kernel)
    a, b = svmqp.solve(plain), svmqp.solve(plain.modify())
    assert svmqp.compare(a, b).agree
    assert_allclose(a.decision_function(X[:, :3]), b.decision_function(X[:, :3]), atol=1e-8)


def test_a_penalty_is_subtracted_from_the_dual():
    hard = svmqp.KernelDual(X, Y, np.inf, kernel=KERNELS[2])
    ridge = svmqp.solve(hard.modify(penalty=cp.sum_squares(hard.variables["alpha"]) / 4))
    squared = svmqp.solve(svmqp.KernelDual(X, Y, kernel=KERNELS[2], loss="squared_hinge"))
    assert svmqp.compare(ridge, squared, tol=1e-10).agree


def test_raw_other_solvers_pickles_and_workers():
    primal = svmqp.SoftMarginPrimal(X, Y)
    modified = primal.modify(**changes("new variable", primal))
    s = svmqp.solve(modified)
    rough = {"tol_gap_abs": 1e-5, "tol_gap_rel": 1e-5}  # an interior point is never the optimum
    raw = svmqp.solve(modified, refine=False, solver="CLARABEL", solver_options=rough)
    assert raw.status == "inaccurate"
    assert_allclose(raw.w, s.w, atol=1e-3)
    for other in (pickle.loads(pickle.dumps(s)), *svmqp.solve_many([modified] * 2, n_jobs=2)):
        assert other.values["cap"] == pytest.approx(s.values["cap"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda w: {"penalty": -cp.norm1(w)}, "not convex"),
        (lambda w: {"constraints": {"c": cp.sum_squares(w) >= 1}}, "'c' is not convex"),
        (lambda w: {"penalty": cp.lambda_max(cp.diag(w))}, "semidefinite"),
        (lambda w: {"constraints": {"c": w == cp.Variable(6, integer=True)}}, "is integer"),
        (lambda w: {"penalty": cp.abs(w)}, "scalar"),
        (lambda w: {"constraints": {"margin": w >= 0}}, "taken"),
        (lambda w: {"constraints": [w >= 0]}, "dict"),
        (lambda w: {"constraints": {"c": True}}, "bool"),
        (lambda w: {"constraints": {"c": w <= cp.Parameter()}}, "parameter"),
        (lambda w: {"penalty": cp.quad_form(w, -np.eye(6), assume_PSD=True)}, "indefinite"),
        (lambda w: {"constraints": {"c": X[:0] @ w >= 0}}, "empty"),
        (lambda w: {"penalty": cp.sum(svmqp.KernelDual(X, Y).variables["alpha"])}, "named 'alpha'"),
        (lambda w: {"penalty": cp.norm1(svmqp.SoftMarginPrimal(X, Y).variables["w"])}, "named 'w'"),
    ],
)
def test_bad_change(change, message):
    primal = svmqp.SoftMarginPrimal(X, Y)
    with pytest.raises(svmqp.InputError, match=message):
        primal.modify(**change(primal.variables["w"]))


@pytest.mark.parametrize("refine", [True, False])
def test_infeasible_and_unbounded(refine):
    primal = svmqp.SoftMarginPrimal(X, Y)
    w = primal.variables["w"]
    with pytest.raises(svmqp.InfeasibleError, match="high, low"):
        svmqp.solve(primal.modify({"high": w >= 1, "low": cp.sum(w) <= 0}), refine=refine)
    with pytest.raises(svmqp.UnboundedError, match="xi"):
        svmqp.solve(primal.modify(penalty=-2 * cp.sum(primal.variables["xi"])), refine=refine)


def test_a_tiny_unbounded_cost_is_not_optimal():
    model = svmqp.SoftMarginPrimal(X, Y).modify(penalty=1e-9 * cp.Variable(name="t"))
    with pytest.raises(svmqp.UnboundedError, match="along t"):
        svmqp.solve(model)


def test_w_and_b_are_the_users_under_a_scaled_linear_kernel():
    primal = svmqp.SoftMarginPrimal(X, Y, kernel=svmqp.Linear(gamma=2, offset=4))
    w, b = primal.variables["w"], primal.variables["b"]
    s = svmqp.solve(primal.modify({"b": b == 0.5, "w": w[0] == 3}, cp.quad_form(w, np.eye(6))))
    assert_allclose([s.b, s.values["b"], s.w[0], s.values["w"][0]], [0.5, 0.5, 3, 3])


def test_what_does_not_apply():
    primal = svmqp.SoftMarginPrimal(X, Y)
    with pytest.raises(svmqp.InputError, match="modify"):
        primal.problem.constraints.append(primal.variables["w"] >= 0)
    modified = primal.modify(**changes("nonneg", primal))
    s = svmqp.solve(modified)
    for attempt in (
        lambda: s.alpha_unique,
        lambda: s.kkt.stationarity_w,
        lambda: svmqp.regularization_path(modified),
    ):
        with pytest.raises(svmqp.NotApplicableError, match="modified"):
            attempt()


@pytest.mark.parametrize("kind", ["soft", "hard", "dual", "squared", "l1"])
def test_other_solvers_read_the_standard_form(kind, tmp_path):
    primal = svmqp.SoftMarginPrimal(X, Y)
    formulation = {
        "soft": primal,
        "hard": svmqp.HardMarginPrimal(*blobs(gap=4)),
        "dual": svmqp.KernelDual(X, Y, kernel=KERNELS[2]),
        "squared": svmqp.SoftMarginPrimal(X, Y, loss="squared_hinge", intercept="penalized"),
        "l1": primal.modify(penalty=cp.norm1(primal.variables["w"]) + 7),
    }[kind]
    s, qp = svmqp.solve(formulation), formulation.to_qp()
    peer = osqp.OSQP()
    peer.setup(*qp, eps_abs=1e-9, eps_rel=1e-9, max_iter=10**6, verbose=False)
    result = peer.solve(raise_error=True)
    for name, place in qp.variables.items():
        assert_allclose(result.x[place], s.values[name], atol=1e-5)
    for name, place in qp.rows.items():
        assert_allclose(result.y[place], s.multipliers[name], atol=1e-5)
    x = qpsolvers.solve_qp(**qp.to_qpsolvers(), solver="clarabel")
    assert qp.objective(x) == pytest.approx(s.primal_objective, rel=1e-6)

    qp.write_mps(tmp_path / "problem.mps")
    highs = highspy.Highs()
    highs.setOptionValue("output_flag", False)
    highs.readModel(str(tmp_path / "problem.mps"))
    highs.run()
    assert qp.sign * highs.getObjectiveValue() == pytest.approx(s.primal_objective, rel=1e-6)
    assert highs.getLp().col_names_ == qp.variable_names


@pytest.mark.parametrize("C", [1.0, np.inf])
def test_slack_of_a_capped_dual_is_that_of_the_smaller_C(C):
    X, y = blobs()
    dual = svmqp.KernelDual(X, y, C)
    capped = svmqp.solve(dual.modify({"cap": dual.variables["alpha"] <= 0.3}))
    assert capped.xi.max() > 1
    assert_allclose(capped.xi, svmqp.solve(svmqp.KernelDual(X, y, 0.3)).xi, atol=1e-9)
