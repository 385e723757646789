"""LP-like QPs with dependent rows and noisy zeros, and Clarabel as the start."""

import signal
import time

import cvxpy as cp
import numpy as np
import pytest
from pytest import approx

import svmqp
from svmqp.support.monitor import Monitor


def flow(seed, noise):
    """A flow through 40 nodes, whose balances are dependent. Some hold `noise` in place of 0."""
    rng, nodes, arcs = np.random.default_rng(seed), 40, 160
    tails = np.arange(arcs) % nodes
    heads = (tails + np.where(np.arange(arcs) < nodes, 1, rng.integers(1, nodes, arcs))) % nodes
    incidence = np.eye(nodes)[:, tails] - np.eye(nodes)[:, heads]
    supply = noise * rng.normal(size=nodes)
    supply[[0, 1, 20]] = 0.1, 0.2, -0.3
    x = cp.Variable(arcs, name="x")
    cost = rng.integers(1, 4, arcs) @ x + cp.sum_squares(x[:5])
    return svmqp.Model(cp.Minimize(cost), {"balance": incidence @ x == supply, "sign": x >= 0})


@pytest.mark.parametrize("noise, precision", [(0.0, "float64"), (1e-16, "extended")])
@pytest.mark.parametrize("seed", range(3))
def test_dependent_rows(seed, noise, precision):
    model = flow(seed, noise)
    s = svmqp.solve(model, strategy="working_set")
    assert s.primal_objective == approx(model.problem.solve("CLARABEL"), rel=1e-7)
    assert s.precision == precision and "in balls" not in str(s.stages)


def test_the_time_limit_stops_clarabel():
    with pytest.raises(svmqp.ConvergenceError, match="time limit") as caught:
        svmqp.solve(flow(0, 0.0), strategy="working_set", time_limit=1e-6)
    assert sum(stage.iterations for stage in caught.value.solution.stages) == 0


def test_ctrl_c_stops_clarabel(monkeypatch):
    steps = []

    def count_step(*_):
        steps.append(1)
        if len(steps) == 2:
            signal.raise_signal(signal.SIGINT)
            time.sleep(0.5)

    monkeypatch.setattr(Monitor, "count_step", count_step)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job has none
    try:
        with pytest.raises(KeyboardInterrupt):
            svmqp.solve(flow(0, 0.0), strategy="working_set")
    finally:
        signal.signal(signal.SIGINT, before)
    assert len(steps) < 5
