"""The machines against what svmqp did not compute: known optima, closed forms and LIBSVM."""

import json
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import svm
from sklearn.datasets import load_iris
from sklearn.preprocessing import scale
from support import (
    HERE,
    KERNELS,
    MACHINES,
    SIDES,
    dataset,
    declare,
    kernel_of,
    task,
    textbook_gram,
)

import svmqp
from svmqp import machines

TIGHT = {"eps_abs": 1e-10, "eps_rel": 1e-10, "max_iter": 400_000}
both_sides = pytest.mark.parametrize("side", SIDES)


def cases(name):
    """Those of the machines that exist."""
    listed = json.loads((HERE / "cases" / name).read_text())
    known = [case for case in listed if case["machine"] in machines.__all__]
    return [case for case in known if "loss" not in case["parameters"]]


def machine_of(case):
    return getattr(machines, case["machine"])(**case["parameters"])


@both_sides
@pytest.mark.parametrize(
    "case", cases("machines.json"), ids=lambda c: f"{c['machine']}-{c['kernel']['name']}"
)
def test_real_data(case, side):
    X, y = dataset(case["data"])
    X = X[y < 0] if case["machine"] == "OneClass" else X
    s = svmqp.solve(declare(side, machine_of(case), X, y, kernel=kernel_of(case)))
    proof = svmqp.certify(s)
    found = [s.primal_objective, s.dual_objective, proof.lower, proof.upper]
    assert_allclose(found, case["objective"], rtol=1e-9)
    assert 0 < proof.relative_gap < 1e-12


@both_sides
@pytest.mark.parametrize("case", cases("small_machines.json"), ids=lambda c: c["name"])
def test_small_case(case, side):
    expected = dict(case["expected"])
    arguments = side, machine_of(case), case["X"], case["y"]
    if "error" in expected:
        with pytest.raises(svmqp.InputError, match=r"at most 0\.5"):
            declare(*arguments)
        return
    s = svmqp.solve(declare(*arguments, kernel=kernel_of(case)))
    objective = expected.pop("objective")
    assert_allclose([s.primal_objective, s.dual_objective], objective, rtol=1e-13, atol=1e-28)
    for name, value in expected.items():
        found = s.values[name] if name == "rho" else getattr(s, name)
        assert_allclose(found, value, rtol=1e-13, err_msg=name)


def libsvm(machine, K, y, weights):
    """LIBSVM's f on the training rows, and what it was divided by."""
    options = {"kernel": "precomputed", "tol": 1e-10}
    if isinstance(machine, machines.EpsilonSVR):
        return svm.SVR(**vars(machine), **options).fit(K, y, weights).predict(K)
    if isinstance(machine, machines.OneClass):
        peer = svm.OneClassSVM(nu=machine.nu, **options).fit(K, sample_weight=weights)
        return peer.decision_function(K)
    peer = svm.NuSVC(nu=machine.nu, **options).fit(K, y, weights)
    rho = machine.nu * weights.sum() / np.abs(peer.dual_coef_).sum()
    return rho * peer.decision_function(K)


@both_sides
@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
@pytest.mark.parametrize("machine", MACHINES, ids=repr)
def test_each_declaration_is_libsvms_problem(machine, kernel, side):
    X, y = task(machine, 30)
    weights = np.arange(30) % 3 + 0.5
    formulation = declare(side, machine, X, y, kernel=kernel, sample_weight=weights)
    raw = svmqp.solve(formulation, refine=False, solver_options=TIGHT)
    refined = svmqp.solve(formulation)
    f = libsvm(machine, textbook_gram(kernel, X, X), y, weights)
    for s in (raw, refined):  # LIBSVM rounds K to float32
        assert_allclose(s.decision_function(X), f, atol=3e-5 * max(np.abs(f).max(), abs(s.b)))
    assert raw.support.tolist() == refined.support.tolist()
    for kind in ("values", "multipliers"):
        assert getattr(raw, kind).keys() == getattr(refined, kind).keys()
        for name, value in getattr(refined, kind).items():
            assert_allclose(getattr(raw, kind)[name], value, rtol=1e-6, atol=1e-5, err_msg=name)


def test_published_one_class_on_iris():
    X = load_iris().data
    X = (X - X.mean(axis=0)) / X.std(axis=0, ddof=1)
    dual = svmqp.Dual(machines.OneClass(nu=0.05), X, kernel=svmqp.Gaussian(gamma=0.05))
    assert len(svmqp.solve(dual).support) == 9


def svr_gap(s, X, y, machine):
    """The relative duality gap, from the returned numbers alone."""
    coef, f = s.dual_coef, s.decision_function(X)
    assert np.abs(coef).max() <= machine.C and abs(math.fsum(coef)) <= 1e-14 * np.abs(coef).sum()
    if s.formulation.kernel == svmqp.Linear():
        norm, dual_norm = s.w @ s.w, sum(math.fsum(coef * x) ** 2 for x in (X - X.mean(axis=0)).T)
    else:
        norm = dual_norm = coef @ (f - s.b)
    primal = norm / 2 + machine.C * np.maximum(np.abs(y - f) - machine.epsilon, 0).sum()
    return 1 - (y @ coef - machine.epsilon * np.abs(coef).sum() - dual_norm / 2) / primal


@both_sides
@pytest.mark.parametrize("name", ["concrete.csv", "cpu.small.arff"])
def test_unscaled_regression(name, side):
    (X, y), machine = dataset(name), machines.EpsilonSVR()
    assert abs(svr_gap(svmqp.solve(declare(side, machine, X, y)), X, y, machine)) < 1e-11


def test_twenty_thousand_houses():
    (X, y), machine = map(scale, dataset("cal.housing.arff")), machines.EpsilonSVR()
    s = svmqp.solve(svmqp.Dual(machine, X, y, kernel=svmqp.Gaussian(gamma=1 / 8)))
    assert abs(svr_gap(s, X, y, machine)) < 1e-11
