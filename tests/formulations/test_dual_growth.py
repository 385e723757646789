"""The dual of a model that has a constraint object for each row."""

import cProfile

import cvxpy as cp
import pytest
from support import blobs

import svmqp


def with_one_slack_vector(margins):
    xi = cp.Variable(len(margins), name="xi")
    return cp.sum(xi), [*(margin >= 1 - xi[i] for i, margin in enumerate(margins)), xi >= 0]


def with_a_slack_each(margins):
    slacks = [cp.Variable(nonneg=True) for _ in margins]
    return sum(slacks), [margin >= 1 - xi for margin, xi in zip(margins, slacks, strict=True)]


def with_nested_atoms(margins):
    return sum(cp.maximum(cp.pos(1 - margin), -margin) for margin in margins), []


def row_by_row(hinge, n):
    (X, y), w, b = blobs(n, 2), cp.Variable(2, name="w"), cp.Variable(name="b")
    loss, constraints = hinge([sign * (row @ w + b) for row, sign in zip(X, y, strict=True)])
    return svmqp.Model(cp.Minimize(cp.sum_squares(w) / 2 + loss), constraints)


def calls_to_dualise(model):
    model.to_qp()  # CVXPY's compilation is not ours to count
    with cProfile.Profile() as profile:
        model.dual()
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize("hinge", [with_one_slack_vector, with_a_slack_each, with_nested_atoms])
def test_it_is_the_svms_dual_and_takes_linear_work(hinge):
    small, large = row_by_row(hinge, 12), row_by_row(hinge, 48)
    assert calls_to_dualise(large) < 4.5 * calls_to_dualise(small)
    same = svmqp.solve(svmqp.KernelDual(*blobs(12, 2)))
    assert svmqp.solve(small.dual()).dual_objective == pytest.approx(same.dual_objective)
