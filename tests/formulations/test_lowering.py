"""The direct standard form is CVXPY's, and a kept OSQP setup changes no bit."""

import math

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from support import KERNELS, MACHINES, SIDES, blobs, declare, task

import svmqp
from svmqp.formulations.compilation import lowered
from svmqp.machines import CSVC


def in_order(ours, theirs):
    return np.concatenate(
        [
            np.arange(ours[name].start, ours[name].stop)
            for name in sorted(theirs, key=lambda k: theirs[k].start)
        ]
    )


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("kernel", KERNELS[:3:2], ids=repr)
@pytest.mark.parametrize("intercept", ["free", "none", "penalized"])
@pytest.mark.parametrize(
    "machine", [CSVC(C=2), CSVC(C=math.inf), CSVC(loss="squared_hinge"), *MACHINES], ids=repr
)
def test_against_cvxpy(machine, intercept, kernel, side):
    X, y = task(machine, 9)
    options = {"kernel": kernel, "sample_weight": np.arange(9) % 3 + 0.5}
    options |= {"intercept": intercept} if intercept in machine.intercepts else {}
    formulation = declare(side, machine, sp.csr_array(X), y, **options)
    ours, theirs = lowered(formulation.declaration), formulation.to_qp()
    two_terms = len(formulation.instance.suffixes) == 2  # a square of α − α*
    if side == "dual" and (two_terms or not formulation.constraints):
        assert ours is None
        return
    x, rows = in_order(ours.variables, theirs.variables), in_order(ours.rows, theirs.rows)
    for found, expected in [
        (ours.P.toarray()[np.ix_(x, x)], theirs.P.toarray()),
        (ours.A.toarray()[np.ix_(rows, x)], theirs.A.toarray()),
        (ours.q[x], theirs.q),
        (ours.l[rows], theirs.l),
        (ours.u[rows], theirs.u),
        ([ours.offset, ours.sign], [theirs.offset, theirs.sign]),
    ]:
        assert_allclose(found, expected, rtol=1e-14)


def test_anything_else_is_left_to_cvxpy():
    primal = svmqp.SoftMarginPrimal(*blobs())
    w = primal.variables["w"]
    for penalty in (cp.norm1(w), cp.sum_squares(w - 1), w[0], cp.Variable(name="t", nonneg=True)):
        assert lowered(primal.modify(penalty=penalty).declaration) is None


def test_an_earlier_solve_changes_nothing():
    def solved(C, gamma):
        return svmqp.solve(svmqp.KernelDual(*blobs(), C, kernel=svmqp.Gaussian(gamma=gamma)))

    solved(1, 2)
    cold, _, kept = solved(5, 1), solved(0.1, 1), solved(5, 1)
    assert_array_equal(kept.alpha, cold.alpha)
    assert kept.stages[0].outcome == cold.stages[0].outcome
