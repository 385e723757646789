import json
from dataclasses import dataclass
from functools import partial

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import svm

import svmqp
from svmqp import machines
from svmqp.machines import Classifier, Declaration, Detector, Term
from svmqp.sensitivity import tableau
from svmqp.sensitivity.leave_one_out import _FitsWithoutRow
from svmqp.support.threads import numerical_work

GAUSSIAN = svmqp.Gaussian(gamma=0.5)


@dataclass(frozen=True, kw_only=True)
class MeanHinge(Classifier):
    """Every row's cap grows when another row is left out."""

    C: float = 1.0

    def primal(self, plane, rows):
        loss = rows.costs @ cp.pos(1 - cp.multiply(rows.y, plane.f)) / rows.n
        return Declaration(cp.Minimize(plane.norm_squared / 2 + loss))

    def terms(self, rows):
        return [Term(sign=rows.y, target=rows.y, cap=rows.costs / rows.n)]


MACHINES = [
    machines.CSVC(C=2),
    machines.CSVC(C=0.02),
    machines.CSVC(C=2, loss="squared_hinge"),
    machines.NuSVC(nu=0.6),
    machines.HuberHinge(C=2),
    machines.LeastSquares(C=2),
    machines.EpsilonSVR(C=2, epsilon=0.3),
    machines.EpsilonSVR(C=2, loss="squared_epsilon_insensitive"),
    machines.NuSVR(C=2, nu=0.4),
    machines.QuantileRegression(C=2, tau=0.25),
    machines.OneClass(nu=0.4),
    machines.SVDD(C=0.25),
    MeanHinge(C=20),
]


def data(machine, n=10, seed=0):
    rng = np.random.default_rng(seed)
    X, labels = rng.normal(size=(n, 2)), np.arange(n) % 2
    if isinstance(machine, Classifier):
        return X + labels[:, None], labels
    return X, None if isinstance(machine, Detector) else X[:, 0] + rng.normal(size=n)


def fit(machine, X, y, **options):
    return svmqp.solve(svmqp.Dual(machine, X, y, **options))


def refits(machine, X, y, sample_weight=None, **options):
    """The row is really deleted, and each solve starts from nothing."""
    found = []
    for row in range(len(X)):
        rest, y_rest, weights = (
            None if v is None else np.delete(v, row, axis=0) for v in (X, y, sample_weight)
        )
        solution = fit(machine, rest, y_rest, sample_weight=weights, **options)
        found.append(solution.decision_function(X[[row]])[0])
    return np.array(found)


def agreeing(machine, X, y, **options):
    found = svmqp.leave_one_out(fit(machine, X, y, **options))
    assert found.decision == pytest.approx(refits(machine, X, y, **options), rel=1e-9, abs=1e-9)
    return found


@pytest.mark.parametrize("machine", MACHINES, ids=repr)
def test_every_machine_agrees_with_refits_and_needs_none(machine):
    X, y = data(machine)
    X[8], weights = X[0], np.array([1, 1, 0, 1, 2, 1, 0.5, 1, 1, 1])
    assert agreeing(machine, X, y, kernel=GAUSSIAN, sample_weight=weights).refits == 0


@pytest.mark.parametrize("intercept", ["free", "none", "penalized"])
@pytest.mark.parametrize("kernel", [svmqp.Linear(), svmqp.Polynomial(degree=2, offset=1)], ids=repr)
def test_intercepts_and_singular_kernels(kernel, intercept):
    machine = machines.CSVC(C=3)
    assert agreeing(machine, *data(machine), kernel=kernel, intercept=intercept).refits == 0


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.sampled_from([0.1, 0.5, 1, 4]), st.booleans())
def test_ties_and_repeats_on_a_lattice(seed, C, classifies):
    rng = np.random.default_rng(seed)
    X = rng.integers(-2, 3, (7, 2)).astype(float)
    if classifies:
        agreeing(machines.CSVC(C=C), X, np.arange(7) % 2)
    else:
        agreeing(machines.EpsilonSVR(C=C, epsilon=0.5), X, rng.integers(0, 4, 7).astype(float))


def test_a_row_without_alpha_can_hold_b():
    # w = 0.2. Row 0 ends b's interval [−0.8, −0.4], which without it is [−0.8, 0.8].
    s = svmqp.solve(svmqp.KernelDual([[-3], [-1], [1]], [0, 0, 1], 0.1, sample_weight=[1, 1, 1]))
    assert s.alpha[0] == 0
    with pytest.raises(svmqp.InputError, match="row 2: it is the only row of class 1"):
        svmqp.leave_one_out(s)
    halves = {"sample_weight": [1, 1, 0.5, 0.5]}
    s = svmqp.solve(svmqp.KernelDual([[-3], [-1], [1], [1]], [0, 0, 1, 1], 0.1, **halves))
    assert s.decision_values[0] == pytest.approx(-1.2)
    assert svmqp.leave_one_out(s).decision[0] == pytest.approx(-0.6)


def test_a_hard_margin_in_closed_form():
    # The boundary lies midway between the nearest rows that are left.
    X, y = [[-4], [-1], [1], [2], [9]], ["a", "a", "b", "b", "b"]
    found = svmqp.leave_one_out(svmqp.solve(svmqp.HardMarginPrimal(X, y)))
    assert found.decision == pytest.approx([-4, 0.2, 1 / 3, 2, 9])
    assert found.predictions.tolist() == ["a", "b", "b", "b", "b"]
    assert found.methods.tolist() == ["unchanged", "updated", "updated", "unchanged", "unchanged"]
    assert found.error == pytest.approx(0.2)


def test_at_a_breakpoint():
    # At C = ½ the two nearest rows reach their bound, and are still on the margin.
    X = np.array([[-3.0], [-2], [-1], [1], [2], [4]])
    assert agreeing(machines.CSVC(C=0.5), X, np.arange(6) > 2).refits == 0


def test_least_squares_has_the_formula_of_cawley_and_talbot():
    machine = machines.LeastSquares(C=5)
    X, y = data(machine, 60)
    system = np.pad(GAUSSIAN(X) + np.eye(60) / 10, (0, 1), constant_values=1)
    system[-1, -1], signs = 0, 2.0 * y - 1
    inverse = np.linalg.inv(system)[:-1, :-1]
    found = svmqp.leave_one_out(fit(machine, X, y, kernel=GAUSSIAN))
    assert found.decision == pytest.approx(signs - inverse @ signs / inverse.diagonal(), abs=1e-10)


@pytest.mark.parametrize(
    ("machine", "peer", "loss"),
    [
        (machines.CSVC(C=3), svm.SVC(C=3), lambda found, y: found != y),
        (machines.NuSVR(C=3, nu=0.4), svm.NuSVR(C=3, nu=0.4), lambda found, y: (found - y) ** 2),
        (machines.OneClass(nu=0.3), svm.OneClassSVM(nu=0.3), lambda found, y: found < 0),
    ],
)
def test_the_error_is_libsvms(machine, peer, loss):
    (X, y), weights = data(machine, 50), 1 + np.arange(50) % 3
    found = svmqp.leave_one_out(fit(machine, X, y, kernel=GAUSSIAN, sample_weight=weights))
    peer.set_params(gamma=0.5, tol=1e-9)
    theirs = np.concatenate(
        [
            peer.fit(X[rest], None if y is None else y[rest], weights[rest]).predict(X[~rest])
            for rest in ~np.eye(50, dtype=bool)
        ]
    )
    assert found.predictions == pytest.approx(theirs, abs=1e-4)
    assert found.error == pytest.approx(np.average(loss(theirs, y), weights=weights), rel=1e-4)
    assert found.refits == 0


def test_a_repeated_row_on_the_boundary_is_no_novelty():
    X = np.repeat(np.random.default_rng(0).normal(size=(6, 2)), 2, axis=0)
    assert svmqp.leave_one_out(fit(machines.SVDD(C=1), X, None, kernel=GAUSSIAN)).error == 0


def test_every_form_of_the_same_problem():
    X, y = data(machines.CSVC(), 20)
    expected = svmqp.leave_one_out(svmqp.solve(svmqp.KernelDual(X, y, 2))).decision
    for formulation in (
        svmqp.SoftMarginPrimal(sp.csr_array(X), y, 2),
        svmqp.KernelDual(X @ X.T, y, 2, kernel=svmqp.Precomputed()),
        svmqp.SoftMarginPrimal(X, y, 2, kernel=lambda A, B: A @ B.T),
    ):
        found = svmqp.leave_one_out(svmqp.solve(formulation))
        assert found.decision == pytest.approx(expected, abs=1e-9)
        assert found.refits == 0


def test_what_float64_cannot_verify_is_refitted():
    machine = machines.CSVC(C=np.inf)
    found = agreeing(machine, *data(machine, 8), kernel=svmqp.Gaussian(gamma=1e-5))
    assert found.solution.precision == "extended"
    assert found.refits > 0
    assert f"{found.refits}: by a solve of its own" in str(found)


def test_a_wrong_update_is_never_returned(monkeypatch):
    monkeypatch.setattr(tableau.Tableau, "attempts", lambda self, data: [stale(self.start, data)])

    def stale(start, data):
        beta = data.terms.clip(start.point.beta)
        return type(start).of(data, type(start.point)(beta, start.point.b))

    found = agreeing(machines.CSVC(), *data(machines.CSVC()), kernel=GAUSSIAN)
    assert found.refits == len(found.solution.support)


def test_past_the_memory_limit_it_refits(monkeypatch):
    X, y = data(machines.CSVC(), 200)
    X += 3 * y[:, None]
    dual = partial(svmqp.KernelDual, X, y, 10, kernel=GAUSSIAN)
    expected = svmqp.leave_one_out(svmqp.solve(dual()))
    monkeypatch.delattr(tableau, "Tableau")
    found = svmqp.leave_one_out(svmqp.solve(dual(memory_limit=1e6), strategy="working_set"))
    assert found.decision == pytest.approx(expected.decision)
    assert found.refits > 0 == expected.refits
    assert "memory_limit" in str(found)


@pytest.mark.parametrize(
    ("machine", "y", "weights", "message"),
    [
        (machines.CSVC(), list("aabb"), [1, 1, 0, 1], r"row 3 \(index 'z'\).*only row.*'b'"),
        (machines.NuSVC(nu=0.9), [0, 0, 1, 1], None, "row 0 .*nu = 0.9 is infeasible"),
        (machines.SVDD(C=0.25), None, None, "row 0 .*C = 0.25 is infeasible"),
        (machines.EpsilonSVR(), [1, 2, 3, 4], [0, 1, 0, 0], "row 1 .*only row with any weight"),
    ],
)
def test_a_row_that_cannot_be_left_out_is_named(machine, y, weights, message):
    X = pd.DataFrame({"x": [0.0, 1, 3, 4]}, index=list("wxyz"))
    with pytest.raises(svmqp.InputError, match=message):
        svmqp.leave_one_out(fit(machine, X, y, sample_weight=weights))


def test_a_fit_without_a_classifier_predicts_nothing():
    X, y = np.array([[0.0], [1], [2], [0.5], [1.5], [9]]), np.arange(6) > 2
    found = agreeing(machines.NuSVC(nu=0.75), X, y)
    with pytest.raises(svmqp.NotApplicableError, match=r"rows \[.*5\].*w = 0"):
        _ = found.error
    assert "w = 0" in str(found)
    assert "error" not in found.to_dict()
    assert "prediction" not in found.to_frame()


def test_it_needs_an_optimum():
    dual = svmqp.KernelDual(*data(machines.CSVC()), 1)
    with pytest.raises(svmqp.InputError, match="takes a Solution"):
        svmqp.leave_one_out(dual)
    with pytest.raises(svmqp.InputError, match="refine=True"):
        svmqp.leave_one_out(svmqp.solve(dual, refine=False))


def test_tables_and_the_bar(capsys):
    X, y = data(machines.CSVC())
    s = svmqp.solve(svmqp.KernelDual(pd.DataFrame(X, index=list("abcdefghij")), y, 1))
    found = svmqp.leave_one_out(s, progress=True)
    assert "/10" in capsys.readouterr().err
    frame = found.to_frame()
    assert frame.index.tolist() == list("abcdefghij")
    assert frame["decision"].tolist() == found.decision.tolist()
    assert frame["loss"].mean() == pytest.approx(found.error)
    assert json.loads(json.dumps(found.to_dict()))["predictions"] == found.predictions.tolist()
    assert "misclassification rate" in found._repr_html_()
    assert not found.decision.flags.writeable


@pytest.mark.parametrize("weights", [None, np.arange(14) % 4 / 2])
@pytest.mark.parametrize("machine", MACHINES[:6], ids=repr)
def test_balanced_is_worked_out_without_the_row(machine, weights):
    X, y = data(machine, 14)
    y[:5] = 0
    agreeing(machine, X, y, kernel=GAUSSIAN, class_weight="balanced", sample_weight=weights)


@pytest.mark.parametrize("kernel", [GAUSSIAN, svmqp.Linear()], ids=repr)
@pytest.mark.parametrize(
    "machine", [machines.CSVC(), machines.NuSVC(), machines.EpsilonSVR()], ids=repr
)
def test_without_compiled_code(machine, kernel, monkeypatch):
    monkeypatch.setattr("svmqp.sensitivity.leave_one_out.repays", lambda *_: False)
    assert "updated" in agreeing(machine, *data(machine), kernel=kernel).methods


@pytest.mark.parametrize(
    ("machine", "options"),
    [
        (machines.CSVC(), {}),
        (machines.CSVC(), {"class_weight": "balanced"}),
        (machines.CSVC(), {"intercept": "penalized"}),
        (machines.CSVC(loss="squared_hinge"), {}),
        (machines.NuSVC(nu=0.7), {}),
        (machines.EpsilonSVR(), {}),
    ],
    ids=repr,
)
def test_a_linear_fit_on_many_rows_is_updated_without_a_gram_matrix(machine, options):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 4))
    y = X[:, 0] + rng.normal(size=4000)
    y = y > 0.3 if isinstance(machine, machines.Classifier) else y
    full = svmqp.solve(svmqp.Primal(machine, X, y, memory_limit=2**26, **options))
    fits = _FitsWithoutRow(full)
    for row in full.support[:6]:
        with numerical_work():
            _, decision, method = fits.without(row)
        rest = svmqp.Primal(machine, np.delete(X, row, 0), np.delete(y, row), **options)
        assert decision == pytest.approx(svmqp.solve(rest).decision_function(X[[row]])[0], abs=1e-9)
        assert method == "updated"
