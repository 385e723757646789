"""The tools that make many fits never run OSQP, even on problems where `solve` does."""

from dataclasses import dataclass

import numpy as np
import osqp
import pytest

import svmqp
from svmqp import estimators, machines

rng = np.random.default_rng(0)
X = rng.normal(size=(24, 2))
y = np.where(X[:, 0] + 0.3 * rng.normal(size=24) > 0, 1, -1)


@dataclass(frozen=True, kw_only=True)
class Own(machines.CSVC):
    pass


@pytest.fixture
def osqp_runs(monkeypatch):
    """A list that grows with each run. Raising would not do, since `tune` catches errors."""
    runs, solve = [], osqp.OSQP.solve

    def counted(self, *args, **options):
        runs.append(self)
        return solve(self, *args, **options)

    monkeypatch.setattr(osqp.OSQP, "solve", counted)
    return runs


def test_solve_runs_osqp_on_these_rows(osqp_runs):
    svmqp.solve(svmqp.KernelDual(X, y))
    assert osqp_runs


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("name", ["SVC", "SVR", "NuSVC", "NuSVR", "OneClassSVM"])
def test_an_estimator_does_not(name, kernel, osqp_runs):
    getattr(estimators, name)(kernel=kernel).fit(X + 3, y).predict(X)
    assert not osqp_runs


@pytest.mark.parametrize("cv", [2, "loo"])
@pytest.mark.parametrize("machine", [machines.CSVC(), Own()])
def test_tune_does_not(machine, cv, osqp_runs):
    found = svmqp.tune(svmqp.Dual(machine, X, y), {"C": [0.5, 2]}, cv=cv)
    assert found.best.status == "optimal" and not found.failures
    assert not osqp_runs


def test_leave_one_out_does_not_when_it_refits(osqp_runs, monkeypatch):
    solution = svmqp.solve(svmqp.KernelDual(X, y), strategy="working_set")
    monkeypatch.setattr(
        "svmqp.sensitivity.leave_one_out._FitsWithoutRow._attempts", lambda self, data: []
    )
    assert svmqp.leave_one_out(solution).refits > 0
    assert not osqp_runs


def test_the_path_does_not(osqp_runs):
    svmqp.regularization_path(svmqp.KernelDual(X, y), 0.1, 10).at(1)
    assert not osqp_runs
