"""The oracle and the test kit on machines that state only their primal."""

import functools
from dataclasses import dataclass

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from gallery import NAMES, PRIMALS, page
from scipy.sparse.csgraph import laplacian
from sklearn.datasets import make_moons
from sklearn.neighbors import kneighbors_graph
from sklearn.svm import SVC, LinearSVC
from support import blobs

import svmqp
from svmqp import Candidate, audit, testing
from svmqp.machines import CSVC, Classifier, Declaration
from svmqp.oracle.semidefinite import diagonal_lower_bound, made_dominant

X, Y = blobs(30)
GAUSSIAN = svmqp.Gaussian(gamma=0.3)


@dataclass(frozen=True, kw_only=True)
class Hinge(Classifier):
    C: float = 1.0
    scale: float = 1.0

    def primal(self, plane, rows):
        xi = cp.Variable(len(rows), name="xi")
        constraints = {"margin": cp.multiply(rows.y, plane.f) >= 1 - xi, "slack": xi >= 0}
        cost = self.scale * (plane.norm_squared / 2 + rows.costs @ xi)
        return Declaration(cp.Minimize(cost), constraints=constraints)


@functools.cache
def solved(name):
    return svmqp.solve(PRIMALS[name]), svmqp.solve(PRIMALS[name].dual())


@pytest.mark.parametrize(("name", "side"), [(name, k % 2) for k, name in enumerate(NAMES)])
def test_the_gallery_is_audited_and_traced(name, side):
    own, other = solved(name)[side], solved(name)[1 - side]
    problem, w = own.formulation, other.w_features
    right = [own, other, Candidate(w=w, b=other.b)]
    wrong = [Candidate(w=1.5 * w, b=other.b)]
    if name != "one_norm":
        for part in ["expansion", "dual_coef", *([] if own.is_multiclass else ["alpha"])]:
            right.append(Candidate(b=other.b, **{part: getattr(other, part)}))
        wrong.append(Candidate(dual_coef=1.5 * other.dual_coef, b=other.b))
    values = {key: own.values[key] for key in problem.variables}
    by_name = Candidate(values=values, multipliers=own.multipliers)
    for candidate in [*right, by_name]:
        assert audit(problem, candidate, tol=1e-6, optimum=own)
    for candidate in [*wrong, Candidate(values={k: 1.5 * v for k, v in values.items()})]:
        assert not audit(problem, candidate, optimum=own, diagnose=False)
    run = svmqp.trace(problem, [wrong[0], other], optimum=own)
    assert run["primal_suboptimality"][1] < 1e-8 < run["primal_suboptimality"][0]
    run = svmqp.trace(problem, iterations=20, every=10, optimum=other)
    assert np.isfinite(run["kkt"]).all()


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize("name", NAMES)
def test_the_gallery_is_proven(name, side):
    proof, other = svmqp.certify(solved(name)[side]), solved(name)[1 - side]
    assert proof.relative_gap < 1e-9, proof
    assert proof.lower == pytest.approx(other.primal_objective, rel=1e-9)


@pytest.mark.parametrize("side", [svmqp.Primal, svmqp.Dual])
@pytest.mark.parametrize("kernel", [svmqp.Linear(), GAUSSIAN], ids=repr)
def test_the_c_svc_from_its_primal_at_another_scale(side, kernel):
    options = {"kernel": kernel, "sample_weight": np.arange(30) % 3}
    problem, known = side(Hinge(C=2, scale=7), X, Y, **options), side(CSVC(C=2), X, Y, **options)
    best, settings = svmqp.solve(problem), {"gamma": 0.3, "tol": 1e-9}
    settings["kernel"] = "rbf" if kernel == GAUSSIAN else "linear"
    for C in (2, 0.2):
        fitted = SVC(C=C, **settings).fit(X, Y, options["sample_weight"])
        assert audit(problem, fitted, optimum=best).passed == (C == 2)
    assert audit(problem, svmqp.solve(known), optimum=best)
    assert audit(known, best)
    assert not audit(problem, Candidate(dual_coef=best.expansion, b=best.b), optimum=best)
    with pytest.raises(svmqp.InputError, match="another problem"):
        audit(side(Hinge(), X, Y, **options), best, optimum=best)


def test_a_linear_kernel_with_an_offset():
    problem = svmqp.Primal(Hinge(scale=3), X, Y, kernel=svmqp.Linear(gamma=2, offset=1))
    s = svmqp.solve(problem)
    for part in ("w", "alpha", "expansion"):
        assert audit(problem, Candidate(b=s.b, **{part: getattr(s, part)}), optimum=s)


def test_unlabelled_rows_that_cost_nothing_leave_the_c_svc():
    problem = svmqp.Primal(page.Universum(C_U=0), X, Y, kernel=GAUSSIAN, unlabelled=X[:5] + 0.5)
    known = svmqp.solve(svmqp.KernelDual(X, Y, 1.0, kernel=GAUSSIAN))
    assert svmqp.compare(svmqp.solve(problem), known)
    assert audit(problem, known)


def test_liblinear_solves_crammer_and_singers_problem():
    problem = PRIMALS["crammer_singer"]
    fitted = LinearSVC(multi_class="crammer_singer", fit_intercept=False, tol=1e-6, random_state=0)
    fitted.set_params(max_iter=100_000)
    assert audit(problem.dual(), fitted.fit(problem.instance.X, page.species))


def test_a_models_own_dual_coef_passes_at_any_scale():
    plane = svmqp.Plane(X, kernel=GAUSSIAN)
    loss = cp.mean(cp.pos(1 - cp.multiply(np.where(Y > 0, 1, -1), plane.f)))
    model = svmqp.Model(cp.Minimize(0.01 * plane.norm_squared + loss), plane=plane, y=Y)
    s = svmqp.solve(model)
    assert audit(model, Candidate(dual_coef=s.dual_coef, b=s.b)).codes == ()


@pytest.mark.parametrize("factor", [1.0, 0.1])
def test_the_published_laplacian_form_is_proven(factor):
    rows, y = make_moons(100, noise=0.08, random_state=0)
    near = kneighbors_graph(rows, 6)
    L = sp.csr_array(laplacian(near.maximum(near.T)))
    plane = svmqp.Plane(rows, kernel=svmqp.Gaussian(gamma=4))
    loss = cp.sum(cp.pos(1 - cp.multiply(2 * y[:8] - 1, plane.f[:8])))
    cost = loss + 0.01 * plane.norm_squared + factor * cp.quad_form(plane.f, L, assume_PSD=True)
    proof = svmqp.certify(svmqp.solve(svmqp.Model(cp.Minimize(cost), plane=plane, y=y)))
    assert proof.upper - proof.lower < 1e-9
    assert ("raised" in proof.statement) == (factor != 1)


def test_dominance_is_judged_exactly():
    ring = np.roll(np.eye(90), 1, axis=0)
    L, rows = 2 * np.eye(90) - ring - ring.T, np.arange(90)
    assert (diagonal_lower_bound(sp.csc_array(L)) == 0).all()
    L[0, 0] = np.nextafter(2, 0)
    assert (diagonal_lower_bound(sp.csc_array(L)) < 0).all()
    assert (diagonal_lower_bound(made_dominant(sp.csc_array(L), rows)) == 0).all()
    L[0, 0] = 2 - 1e-9
    assert made_dominant(sp.csc_array(L), rows) is None


def test_what_cannot_apply_says_why(tmp_path):
    sparse, several = solved("one_norm")[0], solved("crammer_singer")[0]
    with pytest.raises(svmqp.InputError, match=r"do not determine w.*Give w"):
        audit(sparse.formulation, Candidate(alpha=sparse.alpha), optimum=sparse)
    with pytest.raises(svmqp.InputError, match="is a Multiclass"):
        audit(svmqp.KernelDual(X, Y), several)
    for s in (*solved("one_norm"), several):
        with pytest.raises(svmqp.NotApplicableError, match="exact needs a machine's terms"):
            svmqp.exact(s)
        with pytest.raises(svmqp.NotApplicableError, match="needs a machine's terms"):
            svmqp.write_libsvm_model(s, tmp_path / "model")


def test_data_is_read_like_a_multiclass(tmp_path):
    (path := tmp_path / "new.txt").write_text("2 1:1 4:2\n0 2:1\n")
    data = svmqp.read_data(path, like=solved("crammer_singer")[0])
    assert data.X.shape == (2, 4)
    assert list(data.y) == [2, 0]


def test_the_kit_judges_a_solver_of_an_own_machine():
    def fit(case, factor=1):
        model = SVC(C=factor * case.C, kernel="precomputed", tol=1e-8).fit(case.gram, case.y)
        return Candidate(dual_coef=model.dual_coef_, support=model.support_, b=model.intercept_)

    cases = testing.cases("easy", machine=Hinge)[:4]
    assert testing.check_solver(fit, cases).counts == {"passed": 4}
    assert not testing.check_solver(lambda case: fit(case, 0.1), cases[:1], diagnose=False)


@pytest.mark.parametrize(
    ("machine", "counts"), [(page.Twin, {2}), (page.Ordinal, {2, 3}), (page.CrammerSinger, {2, 3})]
)
def test_the_kit_has_cases_for_a_multiclass(machine, counts):
    cases = testing.cases("easy", "gaussian", machine=machine)
    assert {len(set(case.y)) for case in cases} == counts
    verdicts = testing.check_solver(lambda case: svmqp.solve(case.formulation.dual()), cases)
    assert verdicts.counts == {"passed": len(cases)}


@pytest.mark.parametrize("name", ["Fair", "SVMPlus", "LaplacianSVM", "Universum"])
def test_the_kit_says_what_it_cannot_make(name):
    with pytest.raises(svmqp.InputError, match=r"only X and y.*assert_optimal.*(extra|unlabelled)"):
        testing.cases(machine=getattr(page, name))


def test_a_proof_is_tight_though_most_exact_repairs_are_ill_conditioned():
    """On a long graph, solving for the largest entries alone moves the multipliers by 0.5."""
    rows, y = make_moons(200, noise=0.08, random_state=0)
    known = np.r_[np.flatnonzero(y)[:3], np.flatnonzero(y == 0)[:3]]
    near = kneighbors_graph(rows, 6)
    L = sp.csr_array(laplacian(near.maximum(near.T)))
    plane, xi = svmqp.Plane(rows, kernel=svmqp.Gaussian(gamma=4)), cp.Variable(6, name="xi")
    cost = cp.sum(xi) + 0.01 * plane.norm_squared + cp.quad_form(plane.f, L, assume_PSD=True)
    margin = cp.multiply(2 * y[known] - 1, plane.f[known]) >= 1 - xi
    model = svmqp.Model(cp.Minimize(cost), [margin, xi >= 0], plane=plane, y=y)
    proof = svmqp.certify(svmqp.solve(model))
    assert proof.upper - proof.lower < 1e-9
