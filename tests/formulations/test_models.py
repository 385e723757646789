"""Users' own models: stated, solved, dualised and saved."""

import json
import pickle

import cvxpy as cp
import models
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import dump_svmlight_file, load_wine
from sklearn.linear_model import Lasso
from sklearn.svm import LinearSVC
from support import KERNELS, MACHINES, SIDES, blobs, dataset, declare, task

import svmqp
from svmqp.cli import main

X, y = blobs(40, 4)
FIVE = {
    "l1": lambda: models.l1(X * [1, 1e3, 1e-2, 1], y),
    "elastic net": lambda: models.elastic_net(X + 50, y),
    "pinball": lambda: models.pinball(X, y, kernel=KERNELS[2]),
    "Crammer and Singer": lambda: models.crammer_singer(*load_wine(return_X_y=True)),
    "fair": lambda: models.fair(X, y),
}


@pytest.mark.parametrize("name", FIVE)
def test_it_agrees_with_clarabel_and_closes_the_gap_with_its_dual(name):
    model = FIVE[name]()
    dual = model.dual()
    s, t = svmqp.solve(model), svmqp.solve(dual)
    for formulation in (model, dual):
        assert formulation.problem.solve("CLARABEL") == pytest.approx(s.primal_objective, rel=1e-6)
    assert t.dual_objective == pytest.approx(s.primal_objective, rel=1e-11)
    assert svmqp.compare(s, t, tol=1e-9).agree and svmqp.compare(t, s).w < 1e-8
    assert set(model.constraints) <= set(dual.variables) == set(t.values)
    for constraint, multiplier in s.multipliers.items():
        assert_allclose(t.values[constraint], multiplier, atol=1e-8)
    rows = model.training_sets[0].X
    assert_allclose(t.decision_function(rows), s.decision_values, atol=1e-8)


def test_crammer_and_singer_against_liblinear():
    rows, labels = load_wine(return_X_y=True)
    rows, labels = rows / rows.std(axis=0) - 4, np.array(["a", "b", "c"])[labels]
    s = svmqp.solve(models.crammer_singer(rows, labels, C=0.1))
    options = {"fit_intercept": False, "tol": 1e-10, "max_iter": 10**6, "random_state": 0}
    peer = LinearSVC(C=0.1, multi_class="crammer_singer", **options).fit(rows, labels)
    assert_allclose(s.w.T, peer.coef_, atol=1e-7)
    assert_allclose(rows.T @ s.dual_coef, s.w, atol=1e-12)
    assert_array_equal(s.predict(rows), peer.predict(rows))
    assert s.to_frame()["label"].tolist() == labels.tolist() and list(s.values)[:2] == ["w", "w_2"]


def test_the_lasso_is_a_regression_with_exact_zeros():
    rows = pd.DataFrame(X, columns=list("abcd"))
    plane, targets = svmqp.Plane(rows), X[:, 0] + X[:, 1] ** 2 / 9
    cost = cp.sum_squares(plane.f - targets) / 80 + 0.2 * cp.norm1(plane.w)
    s = svmqp.solve(svmqp.Model(cp.Minimize(cost), plane=plane, y=targets))
    peer = Lasso(alpha=0.2, tol=1e-14).fit(X, targets)
    assert_allclose([*s.w, s.b], [*peer.coef_, peer.intercept_], rtol=1e-10)
    assert_allclose(s.dual_coef, (targets - s.predict(rows)) / 40, atol=1e-14)
    assert s.value(cost) == pytest.approx(s.primal_objective) and plane.w.value is None


@pytest.mark.parametrize("kernel", KERNELS[:3], ids=repr)
def test_the_hinge_written_by_hand_is_the_built_in_one(kernel):
    plane = svmqp.Plane(X, kernel=kernel)
    cost = plane.norm_squared / 2 + 2 * cp.sum(cp.pos(1 - cp.multiply(y, plane.f + 0)))
    s = svmqp.solve(svmqp.Model(cp.Minimize(cost), plane=plane, y=y))
    same = svmqp.solve(svmqp.KernelDual(X, y, 2, kernel=kernel))
    assert svmqp.compare(s, same, tol=1e-9).agree and s.support.tolist() == same.support.tolist()
    assert_allclose(s.alpha, same.alpha, atol=1e-9)
    assert not hasattr(s, "xi")


def test_support_is_unknown_where_the_model_does_not_use_f():
    plane = svmqp.Plane(X)
    cost = plane.norm_squared + cp.sum(cp.pos(1 - cp.multiply(y, X @ plane.w)))
    s = svmqp.solve(svmqp.Model(cp.Minimize(cost), plane=plane, y=y))
    assert s.b == 0 and "support" not in s.to_dict()
    with pytest.raises(svmqp.NotApplicableError, match=r"plane\.f"):
        _ = s.dual_coef


def test_a_bare_problem_gets_its_values():
    x, target = cp.Variable(2), cp.Parameter(value=3.0)
    problem = cp.Problem(cp.Maximize(-cp.sum_squares(x - target)), [x <= [1, 5]])
    s = svmqp.solve(problem)
    assert (problem.status, problem.value, s.primal_objective) == ("optimal", -4, -4)
    assert_allclose([x.value, problem.constraints[0].dual_value], [[1, 3], [4, 0]])
    target.value = 2.0
    assert svmqp.solve(problem).value(x).tolist() == [1, 2]
    for attempt in (lambda: s.w, lambda: s.predict(X), lambda: s.support, s.to_frame):
        with pytest.raises(svmqp.NotApplicableError, match="no plane"):
            attempt()


def test_modify_replaces_the_objective_and_drops_constraints():
    primal = svmqp.SoftMarginPrimal(X, y)
    w, xi = primal.variables["w"], primal.variables["xi"]
    lasso = primal.modify(objective=cp.Minimize(cp.norm1(w) + cp.sum(xi)))
    assert svmqp.compare(svmqp.solve(lasso), svmqp.solve(models.l1(X, y)), tol=1e-10).agree
    squares = cp.Minimize(cp.sum_squares(w) / 2 + cp.sum_squares(xi))
    margin = {"margin": cp.multiply(y, X @ w + primal.variables["b"]) + xi - 1 == 0}
    s = svmqp.solve(primal.modify(margin, objective=squares, drop=["margin", "slack"]))
    same = svmqp.solve(svmqp.Dual(svmqp.machines.LeastSquares(), X, y))
    assert svmqp.compare(s, same, tol=1e-10).agree
    with pytest.raises(svmqp.UnboundedError):
        svmqp.solve(
            primal.modify(drop="slack", penalty=-cp.sum(xi) / 2, objective=cp.Minimize(cp.sum(w)))
        )


def test_a_change_that_hides_b_or_the_support_gives_neither():
    dual, primal = svmqp.KernelDual(X, y), svmqp.SoftMarginPrimal(X, y)
    alpha, w, b = dual.variables["alpha"], primal.variables["w"], primal.variables["b"]
    for changed in (
        dual.modify({"balance": -y @ alpha == 0}, drop="balance"),
        dual.modify(objective=cp.Maximize(2 * dual.problem.objective.expr)),
    ):
        s = svmqp.solve(changed)
        assert_allclose(s.values["alpha"], svmqp.solve(dual).alpha, atol=1e-10)
        with pytest.raises(svmqp.NotApplicableError, match="no plane"):
            s.predict(X)
    hard = svmqp.KernelDual(X, y, kernel=KERNELS[2]).modify(drop="upper")
    assert svmqp.compare(
        svmqp.solve(hard), svmqp.solve(svmqp.HardMarginPrimal(X, y, kernel=KERNELS[2]))
    ).agree
    cost = cp.sum_squares(w) / 2 + cp.sum(cp.huber(cp.pos(1 - cp.multiply(y, X @ w + b)), 0.5))
    s = svmqp.solve(primal.modify(objective=cp.Minimize(cost), drop=["margin", "slack"]))
    assert_allclose(s.w, svmqp.solve(svmqp.Dual(svmqp.machines.HuberHinge(), X, y)).w)
    assert not hasattr(s, "support") and len(s.to_frame()) == 40


def test_a_bare_problem_with_a_repeated_constraint_and_then_with_no_optimum():
    x, low = cp.Variable(2), cp.Parameter(value=1.0)
    floor = x >= low
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x)), [floor, floor, x <= 3])
    svmqp.solve(problem)
    assert floor.dual_value.tolist() == [1, 1]
    low.value = 9.0
    with pytest.raises(svmqp.InfeasibleError):
        svmqp.solve(problem)
    assert (problem.status, problem.value, x.value) == ("infeasible", np.inf, None)


def test_the_duals_solution_passes_the_models_audit_whatever_the_names():
    x, z = cp.Variable(2, name="x"), cp.Variable(2, name="z")
    model = svmqp.Model(cp.Minimize(cp.sum(x) + cp.sum_squares(z)), {"x": x >= 1, "z": z + x >= 2})
    assert svmqp.audit(model, svmqp.solve(model.dual())).passed


@pytest.mark.parametrize("name", ["l1", "pinball", "Crammer and Singer"])
def test_the_command_line_predicts(name, tmp_path, capsys):
    s = svmqp.solve(FIVE[name]())
    s.save(tmp_path / "s.npz")
    rows = s.formulation.training_sets[0].X[::9]
    dump_svmlight_file(rows, s.predict(rows), str(tmp_path / "new"), zero_based=False)
    assert main(["predict", str(tmp_path / "s.npz"), str(tmp_path / "new")]) == 0
    assert "Accuracy: 100" in capsys.readouterr().err


def test_a_built_in_primal_gives_its_declared_dual():
    assert type(svmqp.HardMarginPrimal(X, y).dual()) is svmqp.KernelDual
    dual = svmqp.Primal(MACHINES[1], X, y).dual()
    assert type(dual) is svmqp.Dual and dual.machine == MACHINES[1]


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("machine", MACHINES, ids=repr)
def test_the_derived_dual_of_every_machine(machine, side):
    formulation = declare(side, machine, *task(machine, 14), kernel=KERNELS[2])
    derived = svmqp.solve(formulation.modify().dual())
    assert svmqp.compare(derived, svmqp.solve(formulation), tol=1e-8).agree


def test_derived_duals_read_as_the_textbooks():
    dual = svmqp.SoftMarginPrimal(X, y, C=2).modify().dual()
    assert [v.name() for v in dual.problem.variables()] == ["margin"]
    assert list(dual.constraints) == ["margin_sign", "xi", "b"]
    for part in (
        r"\sum \alpha - \tfrac12 \|X^\top(y \circ \alpha)\|^2",
        r"0 \le \alpha \le C",
        r"y^\top \alpha = 0",
    ):
        assert part in dual._repr_latex_()
    s, same = svmqp.solve(dual), svmqp.solve(svmqp.KernelDual(X, y, 2))
    assert_allclose(
        [s.values["margin"], s.values["slack"]], [same.alpha, 2 - same.alpha], atol=1e-11
    )
    assert_allclose([s.multipliers["b"], *s.multipliers["xi"]], [same.b, *same.xi], atol=1e-11)
    assert r"- 1 \le X^\top(y \circ \alpha) \le 1" in models.l1(X, y).dual()._repr_latex_()


def test_a_derived_dual_predicts_with_all_digits_on_unscaled_data():
    rows, labels = dataset("sklearn:breast_cancer")
    primal = svmqp.SoftMarginPrimal(rows[:200], labels[:200], C=100)
    s = svmqp.solve(primal.modify().dual())
    assert_allclose(
        s.decision_function(rows), svmqp.solve(primal).decision_function(rows), atol=1e-9
    )


def test_names_stay_text_in_a_formula():
    x = cp.Variable(2)
    formula = (
        svmqp.Model(cp.Minimize(cp.sum_squares(x)), {r"$\bad}<": x >= 1}).dual()._repr_latex_()
    )
    assert (
        r"\bad" not in formula
        and "<" not in formula
        and formula.count("$") - formula.count(r"\$") == 4
    )


def modified_dual():
    dual = svmqp.KernelDual(X, np.where(y > 0, "yes", "no"), kernel=KERNELS[2])
    return dual.modify({"few": cp.sum(dual.variables["alpha"]) <= 9})


def bare():
    x = cp.Variable((2, 2), nonneg=True, name="x")
    return svmqp.Model(cp.Maximize(x[0, 1] - cp.sum_squares(x - 1)), [x.T @ [1, 2] == 1])


SAVED = FIVE | {
    "modified dual": modified_dual,
    "modified regression": lambda: svmqp.Primal(MACHINES[3], X, 9 + X[:, 0] ** 2).modify(),
    "dual without its sum": lambda: svmqp.KernelDual(X, y).modify(drop="balance"),
    "bare": bare,
    "derived": lambda: models.elastic_net(X, y).dual(),
}


@pytest.mark.parametrize("name", SAVED)
def test_save_and_pickle(name, tmp_path):
    s = svmqp.solve(SAVED[name](), tol=1e-15 if name == "l1" else 1e-9)
    s.save(tmp_path / "s.npz")
    loaded = svmqp.load(tmp_path / "s.npz")
    loaded.save(tmp_path / "again.npz")
    for copy in (loaded, svmqp.load(tmp_path / "again.npz"), pickle.loads(pickle.dumps(s))):
        assert json.dumps(copy.to_dict()) == json.dumps(s.to_dict()) and str(copy) == str(s)
        assert copy.formulation._repr_latex_() == s.formulation._repr_latex_()
    assert s.to_dict()["multipliers"].keys() == s.formulation.constraints.keys()
    changed = svmqp.solve(loaded.formulation.modify())
    for other in (changed, svmqp.solve(loaded.formulation.dual())):
        assert other.primal_objective == pytest.approx(s.primal_objective, rel=1e-11)
    if s.formulation.training_sets:
        rows = s.formulation.training_sets[0].X + 0.1
        assert_array_equal(loaded.decision_function(rows), s.decision_function(rows))
        assert_allclose(changed.dual_coef, s.dual_coef, atol=1e-7)


x = cp.Variable(4, name="x")


@pytest.mark.parametrize(
    ("cost", "constraints", "message"),
    [
        (cp.sum(x) - cp.norm1(X @ x), [], r"not convex.* norm1\(\[40×4\] @ x\)"),
        (x[0] * x[1], [], r"not convex.* x\[0\] \* x\[1\]"),
        (cp.quad_form(x, cp.psd_wrap(np.diag([1, 1, 1, -1e-3]))), [], "indefinite"),
        (0, [x >= 0, cp.abs(x) == 1], r"'constraint_1' is not convex.* abs\(x\)"),
        (cp.lambda_max(cp.diag(x)), [], r"because of lambda_max.*is semidefinite"),
        (0, [cp.diag(x) >> 0], "'constraint_0' is semidefinite"),
        (cp.Variable(name="k", integer=True), [], "k is integer"),
        (cp.sum(x), [x >= np.array([0, -np.inf, 0, np.inf])], "NaN or inf"),
        (cp.Parameter(name="p") * x[0], [], "parameter p"),
        (1, [], "no variables"),
    ],
)
def test_what_svmqp_does_not_take_is_refused_by_name(cost, constraints, message):
    with pytest.raises(svmqp.InputError, match=message):
        svmqp.solve(cp.Problem(cp.Minimize(cost), constraints))


def test_bad_arguments():
    plane, other, primal = svmqp.Plane(X), svmqp.Plane(X + 1), svmqp.SoftMarginPrimal(X, y)
    goal = cp.Minimize(plane.norm_squared + other.norm_squared)
    for attempt, message in [
        (lambda: svmqp.Model(plane.norm_squared), "Minimize"),
        (lambda: svmqp.Model(goal, {"a": True}), "is a bool"),
        (lambda: svmqp.Model(goal, y=y), "plane="),
        (lambda: svmqp.Model(goal, plane=X), "svmqp.Plane"),
        (lambda: svmqp.Model(goal, plane=svmqp.Plane(X)), "does not use the plane"),
        (lambda: svmqp.Model(goal, plane=plane, y=y[1:]), "40 rows"),
        (lambda: svmqp.Model(goal, plane=[plane, plane], y=y), "twice"),
        (lambda: svmqp.Model(goal, plane=[plane, other], y=y), "differ"),
        (lambda: svmqp.Model(goal, plane=plane, task="regression"), "needs y"),
        (lambda: primal.modify(drop=["margins"]), "drop takes names"),
        (lambda: primal.modify(objective=cp.Minimize(x[0]), drop=["margin"]), "holds w"),
        (lambda: svmqp.solve(primal).value(x), "not this model's"),
        (lambda: svmqp.solve(goal), "takes a formulation"),
    ]:
        with pytest.raises(svmqp.InputError, match=message):
            attempt()
