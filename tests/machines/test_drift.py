"""A declaration and its terms cannot drift apart unnoticed."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from support import KERNELS, SIDES, blobs, declare, task

import svmqp
from svmqp.machines import EpsilonSVR, NuSVC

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
    assert svmqp.solve(dual).status == "optimal" and dual.notes == [1500, 150]
