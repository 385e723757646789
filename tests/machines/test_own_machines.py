"""A user's own machine gets the whole driver, and a slip in it is an error."""

import math
from dataclasses import dataclass, replace

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import KERNELS, SIDES, blobs, dataset, declare, task

import svmqp
from svmqp import machines
from svmqp.machines import Classifier, Declaration, Regressor, Term

both_sides = pytest.mark.parametrize("side", SIDES)


@dataclass(frozen=True, kw_only=True)
class Pinball(Classifier):
    C: float = 1.0
    tau: float = 0.3

    def loss(self, plane, rows):
        u = 1 - cp.multiply(rows.y, plane.f)
        return rows.costs @ cp.maximum(u, -self.tau * u)

    def primal(self, plane, rows):
        return Declaration(cp.Minimize(plane.norm_squared / 2 + self.loss(plane, rows)))

    def terms(self, rows):
        return [Term(sign=rows.y, target=rows.y, floor=-self.tau * rows.costs, cap=rows.costs)]


@dataclass(frozen=True, kw_only=True)
class Huber(Regressor):
    C: float = 1.0

    def primal(self, plane, rows):
        return Declaration(
            cp.Minimize(plane.norm_squared / 2 + rows.costs @ cp.huber(rows.y - plane.f))
        )

    def terms(self, rows):
        ridge = np.exp(-np.log(2 * rows.costs))  # fractions have no logarithm
        return [Term(target=rows.y, floor=-2 * rows.costs, cap=2 * rows.costs, ridge=ridge)]


@both_sides
@pytest.mark.parametrize("machine", [Pinball(C=2), Huber(C=2)], ids=repr)
@pytest.mark.parametrize(
    ("kernel", "intercept"), [(KERNELS[0], "none"), (KERNELS[1], "penalized"), (KERNELS[2], "free")]
)
def test_it_is_solved_and_certified(side, machine, kernel, intercept):
    options = {"kernel": kernel, "intercept": intercept, "sample_weight": np.arange(40) % 3}
    formulation = declare(side, machine, *task(machine), **options)
    s, raw = svmqp.solve(formulation), svmqp.solve(formulation, refine=False, solver="CLARABEL")
    proof = svmqp.certify(s)
    assert proof.relative_gap < 1e-12
    assert proof.lower == pytest.approx(formulation.problem.solve("CLARABEL"), rel=1e-7)
    assert svmqp.compare(s, raw, tol=1e-3).agree
    assert svmqp.compare(s, svmqp.solve(formulation.modify())).agree


@both_sides
@pytest.mark.parametrize("C", [1e-6, 1e6])
def test_unscaled_data_at_any_c(side, C):
    s = svmqp.solve(declare(side, Pinball(C=C), *dataset("sklearn:breast_cancer")))
    assert svmqp.certify(s).relative_gap < 1e-11


@both_sides
@pytest.mark.parametrize("name", machines.BUILT_IN)
def test_each_built_in_machine_passes_as_a_users_own_without_its_dual(side, name):
    theirs = machines.BUILT_IN[name]
    own = type("Own", (theirs,), {"dual": lambda *arguments: None, "__module__": __name__})
    X, y = task(own())
    s, same = (
        svmqp.solve(declare(side, kind(), X, y, kernel=KERNELS[2])) for kind in (own, theirs)
    )
    assert_allclose(s.decision_values, same.decision_values, atol=1e-12)
    for name, value in same.values.items():
        assert_allclose(s.values[name], value, atol=1e-9, err_msg=name)


SLIPS = {
    "floor": lambda term: replace(term, floor=0),
    "a slight floor": lambda term: replace(term, floor=term.floor * (1 + 1e-5)),
    "cap": lambda term: replace(term, cap=term.cap / 2),
    "weights": lambda term: replace(term, cap=1.0),
    "sign": lambda term: replace(term, sign=1),
    "target": lambda term: replace(term, target=1.001 * term.target),
    "ridge": lambda term: replace(term, ridge=1e-3),
}


@both_sides
@pytest.mark.parametrize("slip", SLIPS)
def test_a_slip_in_the_terms(side, slip):
    class Slipped(Pinball):
        def terms(self, rows):
            return [SLIPS[slip](term) for term in super().terms(rows)]

    weights = np.append(np.ones(59), 3)
    with pytest.raises(svmqp.InputError, match="not the problem that its terms state"):
        svmqp.solve(declare(side, Slipped(), *blobs(gap=0.2), sample_weight=weights))


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (lambda plane: plane.norm_squared / 2, "norm_squared / 2"),
        (lambda plane: plane.b / 100, "slope in b"),
        (lambda plane: 1e-3, "and the primal's"),
        (lambda plane: cp.norm1(plane.variables["w"]), "may use only"),
        (lambda plane: cp.sum(cp.logistic(plane.f)), "another slope"),
    ],
)
def test_a_primal_with_more_in_it(extra, message):
    class Larger(Pinball):
        def loss(self, plane, rows):
            return super().loss(plane, rows) + extra(plane)

    with pytest.raises(svmqp.InputError, match=message):
        svmqp.solve(svmqp.Dual(Larger(), *blobs()))


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        (Term(target=1, cap=1), "list of Term"),
        ([Term(target=[1, 2], cap=1)], "wrong shape"),
        ([Term(target=math.nan, cap=1)], "finite target"),
        ([Term(target=1, cap=1, sign=2)], "a sign"),
        ([Term(target=1, cap=2, floor=1)], "floor ≤ 0 ≤ cap"),
        ([Term(target=1, cap=1, ridge=-1)], "ridge ≥ 0"),
        ([Term(target=1, cap=1)] * 2, "suffix"),
        ([Term(target=1, cap=1, group=1)], "a group for each"),
    ],
)
def test_terms_that_are_no_dual(terms, message):
    with pytest.raises(svmqp.InputError, match=message):
        svmqp.Dual(type("Odd", (Pinball,), {"terms": lambda self, rows: terms})(), *blobs())


def test_no_route_passes_a_slip(tmp_path):
    class Slipped(Pinball):
        def loss(self, plane, rows):
            return 3 * super().loss(plane, rows)

    dual = svmqp.Dual(Slipped(), *blobs())
    svmqp.solve(svmqp.Dual(Pinball(), *blobs())).save(tmp_path / "s.npz")
    for attempt in (
        lambda: svmqp.solve(dual, refine=False),
        lambda: svmqp.solve(dual.modify()),
        lambda: svmqp.solve(dual.dual()),
        lambda: svmqp.load(tmp_path / "s.npz", machine=Slipped),
    ):
        with pytest.raises(svmqp.InputError, match="not the problem"):
            attempt()
    with pytest.raises(svmqp.InputError, match="C must be"):
        svmqp.Dual(Pinball(C="a"), *blobs())


def test_a_loss_may_depend_on_y_itself():
    class Relative(Regressor):
        def primal(self, plane, rows):
            loss = cp.sum(cp.pos(cp.abs(rows.y - plane.f) - abs(rows.y) / 10))
            return Declaration(cp.Minimize(plane.norm_squared / 2 + loss))

        def terms(self, rows):
            return [
                Term(sign=way, target=rows.y - way * abs(rows.y) / 10, cap=1, suffix=str(way))
                for way in (1, -1)
            ]

    primal = svmqp.Primal(Relative(), *task(Relative()))
    assert svmqp.solve(primal).primal_objective == pytest.approx(primal.problem.solve("CLARABEL"))
