"""Machines that state only their primal, against built-in ones, Clarabel and their papers."""

import pickle
from dataclasses import dataclass, replace

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from gallery import NAMES, PRIMALS, page
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.svm import LinearSVC
from support import blobs

import svmqp
from svmqp.machines import CSVC, Classifier, Declaration, EpsilonSVR, Multiclass, Regressor

X, Y = blobs(60)
KERNELS = [svmqp.Linear(), svmqp.Gaussian(gamma=0.3), svmqp.Polynomial(2, offset=1)]
SIDES = [svmqp.Primal, svmqp.Dual]


@dataclass(frozen=True, kw_only=True)
class Hinge(Classifier):
    C: float = 1.0
    scale: float = 1.0

    def primal(self, plane, rows):
        loss = rows.costs @ cp.pos(1 - cp.multiply(rows.y, plane.f))
        return Declaration(cp.Minimize(self.scale * (plane.norm_squared / 2 + loss)))


class Tube(EpsilonSVR):
    terms = None


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
@pytest.mark.parametrize("intercept", ["free", "none", "penalized"])
def test_the_c_svc_from_its_primal_alone(side, kernel, intercept):
    weights = np.random.default_rng(0).integers(0, 3, len(Y))
    options = {"kernel": kernel, "intercept": intercept, "sample_weight": weights}
    own, known = (svmqp.solve(side(m, X, Y, **options)) for m in (Hinge(C=2), CSVC(C=2)))
    assert_array_equal(own.support, known.support)
    assert_allclose(own.alpha, known.alpha, atol=1e-7)
    assert_allclose(own.decision_function(X + 0.1), known.decision_function(X + 0.1), atol=1e-8)
    assert own.primal_objective == pytest.approx(known.primal_objective, rel=1e-10)
    assert svmqp.compare(own, known).agree


@pytest.mark.parametrize("side", SIDES)
def test_a_subclass_can_drop_the_terms(side):
    target = np.sin(X[:, 0])
    own, known = (svmqp.solve(side(m, X, target)) for m in (Tube(), EpsilonSVR()))
    assert own.qp_point is not None
    assert_allclose(own.predict(X), known.predict(X), atol=1e-9)


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("change", [lambda side: side, lambda side: side.modify()])
@pytest.mark.parametrize("machine", [Hinge(C=1e-3), CSVC(C=1e-3)], ids=repr)
def test_b_is_the_middle_of_its_interval(side, change, machine):
    labels = np.arange(len(X)) % 2  # balanced, so at a tiny C no row is on the margin
    known = svmqp.solve(svmqp.KernelDual(X, labels, 1e-3))
    own = svmqp.solve(change(side(machine, X, labels)))
    assert known.b_interval[1] - known.b_interval[0] > 1
    assert_allclose([own.b, *own.b_interval], [known.b, *known.b_interval], atol=1e-9)


@pytest.mark.parametrize("name", NAMES)
def test_the_gallery_closes_its_gap_and_agrees_with_clarabel(name):
    problem = PRIMALS[name]
    primal, dual = svmqp.solve(problem), svmqp.solve(problem.dual())
    assert isinstance(dual.formulation, svmqp.Dual)
    assert dual.dual_objective == pytest.approx(primal.primal_objective, rel=1e-9)
    assert svmqp.compare(primal, dual).agree
    peer = cp.Problem(problem.problem.objective, problem.problem.constraints)
    assert peer.solve(solver="CLARABEL") == pytest.approx(primal.primal_objective, rel=1e-6)
    assert_allclose(dual.decision_values, primal.decision_values, atol=1e-6)
    assert len(primal.to_frame()) == primal.data.n and "optimal" in str(dual)
    assert primal.to_dict()["machine"] == type(problem.machine).__name__


def test_the_gallery_predicts_by_the_papers_rules():
    twin, rows = svmqp.solve(page.twin), page.X[:, :10]
    distances = np.abs(rows @ twin.w + twin.b) / np.linalg.norm(twin.w, axis=0)
    assert_array_equal(twin.predict(rows), distances.argmin(axis=1))
    assert np.mean(twin.predict(rows) == page.y) > 0.9

    ordinal, rows = svmqp.solve(page.ordinal), page.ordinal.instance.X
    assert_array_equal(
        ordinal.predict(rows), np.digitize(rows @ ordinal.w, ordinal.values["theta"])
    )

    data = page.crammer_singer.instance
    peer = LinearSVC(multi_class="crammer_singer", fit_intercept=False, tol=1e-10, max_iter=10**6)
    peer.fit(data.X, data.y)
    assert_allclose(svmqp.solve(page.crammer_singer).w, peer.coef_.T, atol=1e-5)


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
@pytest.mark.parametrize("side", SIDES)
def test_the_expansion_rebuilds_f_at_any_scale(kernel, side):
    s = svmqp.solve(side(Hinge(scale=0.02), X, Y, kernel=kernel))
    assert_allclose(kernel(X + 1, X) @ s.expansion + s.b, s.decision_function(X + 1), atol=1e-8)
    assert_array_equal(np.flatnonzero(s.expansion), s.support)


@pytest.mark.parametrize("name", ["semi", "universum", "twin", "one_norm", "crammer_singer"])
def test_the_expansion_covers_unlabelled_rows_and_each_plane(name):
    s = svmqp.solve(PRIMALS[name])
    rows, new = s.data.spanning_rows, s.data.X[:9] + 0.1
    assert_allclose(
        s.data.kernel(new, rows) @ s.expansion + s.b, s.decision_function(new), atol=1e-7
    )


def test_a_w_outside_the_rows_span_has_no_expansion():
    s = svmqp.solve(svmqp.Primal(page.OneNorm(C=10), page.X[:12], page.y[:12]))
    with pytest.raises(svmqp.NotApplicableError, match="no combination of the rows"):
        s.expansion  # noqa: B018


def test_a_row_of_weight_zero_is_in_no_constraint():
    z, kept = X[:, 1] > 0, np.arange(len(X)) % 3 > 0
    weighted = svmqp.Primal(page.Fair(c=0.01), X, Y, extra={"z": 1.0 * z}, sample_weight=kept)
    dropped = svmqp.Primal(page.Fair(c=0.01), X[kept], Y[kept], extra={"z": 1.0 * z[kept]})
    assert_allclose(svmqp.solve(weighted).w, svmqp.solve(dropped).w, atol=1e-10)


def test_labels_of_text_with_class_weights_and_sparse_rows():
    data, names = page.crammer_singer.instance, np.array(["a", "b", "c"])
    options = {"intercept": "none", "class_weight": {"b": 3}}
    s = svmqp.solve(
        svmqp.Dual(page.CrammerSinger(), sp.csr_array(data.X), names[page.species], **options)
    )
    same = svmqp.Primal(
        page.CrammerSinger(),
        data.X,
        page.species,
        intercept="none",
        sample_weight=1 + 2 * (data.y == 1),
    )
    assert_array_equal(s.predict(data.X), names[svmqp.solve(same).predict(data.X)])


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("name", ["svm_plus", "semi", "ordinal", "twin"])
def test_saved_and_pickled(side, name, tmp_path):
    s, path = svmqp.solve(side.of(PRIMALS[name].instance)), tmp_path / "s.npz"
    s.save(path)
    loaded, new = svmqp.load(path, machine=type(s.formulation.machine)), s.data.X + 0.1
    assert type(loaded.formulation) is side
    for other in (loaded, pickle.loads(pickle.dumps(s)), svmqp.solve(loaded.formulation)):
        assert other.status == "optimal" and other.values.keys() >= s.values.keys()
        assert_allclose(other.decision_function(new), s.decision_function(new), atol=1e-8)
        assert_array_equal(other.predict(new), s.predict(new))


def test_a_modified_one_is_saved_with_extra_text(tmp_path):
    extra = {"site": pd.Series(["north", "south"] * 30)}
    primal = svmqp.Primal(Hinge(), X, Y, extra=extra)
    s = svmqp.solve(primal.modify({"positive": primal.variables["w"] >= 0}))
    s.save(tmp_path / "s.npz")
    loaded = svmqp.load(tmp_path / "s.npz", machine=Hinge)
    assert_array_equal(loaded.w, s.w)
    assert loaded.data.extra["site"].tolist() == extra["site"].tolist()


def test_a_changed_class_is_noticed_on_loading(tmp_path):
    class Changed(Hinge):
        def primal(self, plane, rows):
            return Hinge.primal(replace(self, scale=2), plane, rows)

    svmqp.solve(svmqp.Primal(Hinge(), X, Y)).save(tmp_path / "s.npz")
    with pytest.raises(svmqp.InputError, match="Give the class that it was solved with"):
        svmqp.load(tmp_path / "s.npz", machine=Changed)


@pytest.mark.parametrize(("before", "now"), [(one, other) for one in SIDES for other in SIDES])
def test_start(before, now):
    start = svmqp.solve(before(Hinge(C=1), X, Y))
    s = svmqp.solve(now(Hinge(C=1.1), X, Y), start=start)
    assert s.stages[0].name == "start"
    assert_allclose(s.w, svmqp.solve(svmqp.KernelDual(X, Y, 1.1)).w, atol=1e-9)


class Concave(Regressor):
    def primal(self, plane, rows):
        return Declaration(cp.Minimize(plane.norm_squared - cp.norm1(plane.f - rows.y)))


class Undecided(page.CrammerSinger):
    def decide(self, f, solution):
        return f.max(axis=1)


class Bare(Multiclass):
    def primal(self, planes, rows):
        return cp.Minimize(planes[0].norm_squared)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: svmqp.Primal(Concave(), X, X[:, 0]), "Concave.primal.*not convex"),
        (lambda: svmqp.Dual(Concave(), X, X[:, 0]), "Concave.primal.*not convex"),
        (lambda: svmqp.Primal(Bare(), X, Y), "must return Declaration"),
        (lambda: svmqp.Primal(page.Fair(), X, Y), r"rows.extra\['z'\].*extra="),
        (lambda: svmqp.Primal(page.Fair(), X, Y, extra={"z": Y[1:]}), "60 rows but extra"),
        (lambda: svmqp.Primal(page.Fair(), X, Y, extra=Y), "must be a dict"),
        (lambda: svmqp.Primal(page.Fair(), X, Y, extra={"z": Y * np.nan}), "missing.*row 0"),
        (lambda: svmqp.Primal(page.Universum(), X, Y, unlabelled=X[:, :1]), "unlabelled has 1"),
        (lambda: svmqp.Primal(page.Universum(), X, Y), "unlabelled="),
        (lambda: svmqp.Primal(CSVC(), X, Y, unlabelled=X), "no use for"),
        (lambda: svmqp.solve(svmqp.Primal(Undecided(), X, Y)).predict(X), "class number"),
        (lambda: svmqp.regularization_path(svmqp.Primal(Hinge(), X, Y)), "needs a machine's terms"),
        (lambda: svmqp.solve(svmqp.Primal(Hinge(), X, Y)).roles, "needs a machine's terms"),
    ],
)
def test_errors_name_the_cause_and_the_way_out(attempt, message):
    with pytest.raises(svmqp.InputError, match=message):
        svmqp.solve(attempt())


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("unit", [1e-9, 1, 1e6])
def test_the_interval_of_b_has_the_unit_of_the_targets(side, unit):
    parameters, target = {"C": 1e-3 * unit, "epsilon": 0.01 * unit}, unit * np.sin(3 * X[:, 0])
    own, known = (svmqp.solve(side(m(**parameters), X, target)) for m in (Tube, EpsilonSVR))
    assert known.b_interval[0] < known.b_interval[1]
    assert_allclose([own.b, *own.b_interval], [known.b, *known.b_interval], atol=1e-9 * unit)
    with pytest.raises(svmqp.NotApplicableError, match="where the loss begins"):
        own.on_margin  # noqa: B018


@pytest.mark.parametrize("intercept", ["none", "free"])
@pytest.mark.parametrize("machine", [page.Ordinal(C=0.01), page.CrammerSinger(C=0.01)], ids=repr)
def test_both_sides_choose_the_same_thresholds(machine, intercept):
    ranks = np.arange(18) % 3
    primal, dual = (svmqp.solve(s(machine, X[:18], ranks, intercept=intercept)) for s in SIDES)
    assert_allclose(primal.decision_values, dual.decision_values, atol=1e-9)
    assert_array_equal(primal.predict(X), dual.predict(X))


def test_the_gallery_on_other_numbers_of_classes():
    with pytest.raises(svmqp.InputError, match="two classes"):
        svmqp.solve(svmqp.Primal(page.Twin(), X, np.arange(len(X)) % 3))
    ordinal = svmqp.solve(svmqp.Primal(page.Ordinal(), X, Y, intercept="none"))
    assert_allclose(ordinal.primal_objective, svmqp.solve(svmqp.Dual(CSVC(), X, Y)).dual_objective)


def test_a_derivative_where_a_cone_starts_to_bind_is_refused_as_such():
    s = svmqp.solve(svmqp.Primal(page.Robust(radius=0.0), X, Y))
    with pytest.raises(svmqp.NotApplicableError, match="cone starts"):
        svmqp.derivative(s, "radius")
