"""A declaration and its terms cannot drift apart unnoticed, and a new machine is one class."""

from dataclasses import dataclass, replace

import cvxpy as cp
import numpy as np
import pytest
from sklearn.metrics import mean_pinball_loss
from support import KERNELS, SIDES, blobs, declare, task

import svmqp
from svmqp.machines import EpsilonSVR, NuSVC
from svmqp.machines.tasks import Regressor
from svmqp.problem.declaration import Declaration
from svmqp.problem.terms import Term

CHANGES = {
    "a dearer slack": lambda d, v: {"objective": cp.Minimize(d.objective.expr + cp.sum(v["xi"]))},
    "a slight cost": lambda d, v: {"objective": cp.Minimize(d.objective.expr + v["b"] / 1000)},
    "a constant": lambda d, v: {"objective": cp.Minimize(d.objective.expr + 1)},
    "an L1 penalty": lambda d, v: {"objective": cp.Minimize(d.objective.expr + cp.norm1(v["w"]))},
    "one more constraint": lambda d, v: {"constraints": d.constraints | {"sign": v["w"] <= 0}},
    "a tighter one": lambda d, v: {"constraints": d.constraints | {"slack": v["xi"] >= 0.1}},
    "a looser one": lambda d, v: {"constraints": d.constraints | {"slack": v["xi"] >= -0.1}},
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize(("n", "memory_limit"), [(60, 2**30), (900, 2**30), (9000, 2**22)])
def test_a_subclass_that_declares_another_problem(change, n, memory_limit):
    class Changed(svmqp.SoftMarginPrimal):
        def _declare(self):
            declared = super()._declare()
            return replace(declared, **CHANGES[change](declared, declared.variables))

    with pytest.raises(svmqp.InputError, match="not the problem that its machine's terms state"):
        svmqp.solve(Changed(*blobs(n), memory_limit=memory_limit))


def test_a_subclass_that_changes_nothing():
    class Same(svmqp.KernelDual):
        pass

    assert svmqp.solve(Same(*blobs(600))).status == "optimal"


class WrongTube(EpsilonSVR):
    def terms(self, rows):
        return [replace(term, target=rows.y) for term in super().terms(rows)]


class WrongBudget(NuSVC):
    def sums(self, rows):
        return [0.99 * total for total in super().sums(rows)]


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("kernel", KERNELS[:3:2], ids=repr)
@pytest.mark.parametrize("machine", [WrongTube(), WrongBudget(nu=0.6)], ids=repr)
def test_terms_with_a_slip(machine, kernel, side):
    with pytest.raises(svmqp.InputError, match="not the problem"):
        svmqp.solve(declare(side, machine, *task(machine), kernel=kernel))


@dataclass(frozen=True, kw_only=True)
class Quantile(Regressor):
    """Its box has 0 inside, as no other machine's has."""

    C: float
    tau: float

    def primal(self, plane, rows):
        over, under = (cp.Variable(len(rows), name=name) for name in ("xi", "xi_opposite"))
        cost = rows.costs @ (self.tau * over + (1 - self.tau) * under)
        constraints = {
            "margin": rows.y - plane.f <= over,
            "margin_opposite": plane.f - rows.y <= under,
            "slack": over >= 0,
            "slack_opposite": under >= 0,
        }
        variables = plane.variables | {"xi": over, "xi_opposite": under}
        return Declaration(cp.Minimize(plane.norm_squared / 2 + cost), variables, constraints)

    def dual(self, span, rows):
        alpha = cp.Variable(len(rows), name="alpha")
        box = span.box(alpha, rows.costs * self.tau, floor=rows.costs * (self.tau - 1))
        objective = cp.Maximize(rows.y @ alpha - span.norm_squared(alpha) / 2)
        return Declaration(objective, {"alpha": alpha}, box | span.balance(cp.sum(alpha) == 0))

    def terms(self, rows):
        return [Term(target=rows.y, floor=rows.costs * (self.tau - 1), cap=rows.costs * self.tau)]


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("kernel", KERNELS[:3:2], ids=repr)
@pytest.mark.parametrize("n", [50, 900])
def test_a_new_machine_needs_no_other_change(side, kernel, n):
    machine, weights = Quantile(C=2.0, tau=0.8), np.arange(n) % 3
    X, y = task(machine, n)
    s = svmqp.solve(declare(side, machine, X, y, kernel=kernel, sample_weight=weights))
    loss = mean_pinball_loss(y, s.predict(X), sample_weight=weights, alpha=0.8) * weights.sum()
    proof = svmqp.certify(s)
    assert [proof.lower, proof.upper] == pytest.approx([s.w_norm**2 / 2 + 2 * loss] * 2, rel=1e-12)
    assert s.kkt.max < 1e-10 and weights @ (s.roles == "above_tube") <= 0.2 * weights.sum()


class WiderTube(EpsilonSVR):
    def terms(self, rows):
        return EpsilonSVR(epsilon=2 * self.epsilon).terms(rows)


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize(("shift", "tol"), [(1e8, 1e-9), (0, 0.1)])
def test_neither_large_targets_nor_a_loose_tolerance_hide_a_slip(side, shift, tol):
    X, y = task(WiderTube())
    with pytest.raises(svmqp.InputError, match="not the problem"):
        svmqp.solve(declare(side, WiderTube(epsilon=0.01), X, y + shift), tol=tol)


def test_a_declaration_with_other_names():
    class Renamed(svmqp.HardMarginPrimal):
        def _declare(self):
            declared = super()._declare()
            return replace(declared, constraints={"sides": declared.constraints["margin"]})

    with pytest.raises(svmqp.InputError, match="nothing named 'margin'"):
        svmqp.solve(Renamed([[0], [1]], [0, 1]))


def test_a_sample_keeps_a_subclasss_attributes_and_a_feasible_nu():
    class Noted(svmqp.Dual):
        def _declare(self):
            self.notes.append(self.instance.n)
            return super()._declare()

    X, y = blobs(1500)[0], np.arange(1500) < 105
    dual = Noted(NuSVC(nu=1), X, y, class_weight="balanced", memory_limit=1e8)
    dual.notes = []
    assert svmqp.solve(dual).status == "optimal" and dual.notes == [150, 1500, 150]
