"""Own models on data as it comes, against Clarabel and against their derived duals."""

import models
import numpy as np
import pytest
import stress
from pytest import approx
from sklearn.datasets import load_breast_cancer, load_wine

import svmqp
from svmqp import machines

X, LABELS = load_wine(return_X_y=True)


@pytest.mark.parametrize("C", [1e-5, 1e5])
@pytest.mark.parametrize("name", ["l1", "elastic_net", "pinball", "crammer_singer", "fair"])
def test_wine_at_the_ends_of_C(name, C):
    y = LABELS if name == "crammer_singer" else np.where(LABELS == 1, 1, -1)
    model = getattr(models, name)(X, y, C)
    s = svmqp.solve(model)
    assert s.primal_objective == approx(svmqp.solve(model.dual()).dual_objective, rel=1e-9)
    assert s.primal_objective == approx(model.problem.solve("CLARABEL"), rel=1e-6, abs=1e-8)
    assert s.stages[0].name == "OSQP"
    assert not any("in balls" in stage.outcome for stage in s.stages)


@pytest.mark.parametrize("seed, extreme", [(160, False), (384, False), (120, True), (144, True)])
def test_an_own_machine_whose_C_is_far_above_every_alpha(seed, extreme):
    assert stress.verdict(seed, extreme, own=True) == "right"


def test_an_optimum_far_beyond_the_first_start():
    primal = svmqp.Primal(machines.NuSVC(nu=0.3), *load_breast_cancer(return_X_y=True))
    s = svmqp.solve(primal.modify())
    assert s.primal_objective == approx(svmqp.solve(primal).primal_objective, rel=1e-9)
    assert not any("in balls" in stage.outcome for stage in s.stages)
