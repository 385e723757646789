"""The machines against what svmqp did not compute: known optima, closed forms and LIBSVM."""

import json
import math

import numpy as np
import pandas as pd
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
    data_path,
    dataset,
    declare,
    kernel_of,
    task,
    textbook_gram,
)

import svmqp
from svmqp import machines

TIGHT = {"eps_abs": 1e-10, "eps_rel": 1e-10, "max_iter": 400_000, "adaptive_rho": 0, "rho": 1.0}
both_sides = pytest.mark.parametrize("side", SIDES)


def cases(name):
    return json.loads((HERE / "cases" / name).read_text())


def machine_of(case):
    return getattr(machines, case["machine"])(**case["parameters"])


@both_sides
@pytest.mark.parametrize(
    "case", cases("machines.json"), ids=lambda c: f"{c['machine']}-{c['kernel']['name']}"
)
def test_real_data(case, side):
    X, y = dataset(case["data"])
    X = X[y < 0] if case["machine"] in ("OneClass", "SVDD") else X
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
        return (
            svm.SVR(C=machine.C, epsilon=machine.epsilon, **options).fit(K, y, weights).predict(K)
        )
    if isinstance(machine, machines.NuSVR):
        return svm.NuSVR(**vars(machine), **options).fit(K, y, weights).predict(K)
    if isinstance(machine, machines.OneClass):
        peer = svm.OneClassSVM(nu=machine.nu, **options).fit(K, sample_weight=weights)
        return peer.decision_function(K)
    peer = svm.NuSVC(nu=machine.nu, **options).fit(K, y, weights)
    rho = machine.nu * weights.sum() / np.abs(peer.dual_coef_).sum()
    return rho * peer.decision_function(K)


@both_sides
@pytest.mark.parametrize("kernel", KERNELS[:3], ids=repr)
@pytest.mark.parametrize("machine", MACHINES, ids=repr)
def test_each_declaration_has_the_refined_answer_and_libsvms(machine, kernel, side):
    X, y = task(machine, 30)
    weights = np.arange(30) % 3 + 0.5
    formulation = declare(side, machine, X, y, kernel=kernel, sample_weight=weights)
    raw = svmqp.solve(formulation, refine=False, solver_options=TIGHT)
    refined = svmqp.solve(formulation)
    in_libsvm = machine in MACHINES[:4]
    K = textbook_gram(kernel, X, X)
    f = libsvm(machine, K, y, weights) if in_libsvm else raw.decision_values
    for s in (raw, refined):  # LIBSVM rounds K to float32
        assert_allclose(s.decision_function(X), f, atol=3e-5 * max(np.abs(f).max(), abs(s.b)))
    assert raw.support.tolist() == refined.support.tolist()
    assert_allclose(raw.xi, refined.xi, rtol=1e-6, atol=1e-5)
    assert_allclose(raw.dual_coef, refined.dual_coef, rtol=1e-6, atol=1e-5)
    shared = "margin_opposite" in raw.multipliers  # a row on f may split its α between the two
    for kind in ("values",) if shared else ("values", "multipliers"):
        assert getattr(raw, kind).keys() == getattr(refined, kind).keys()
        for name, value in getattr(refined, kind).items():
            assert_allclose(getattr(raw, kind)[name], value, rtol=1e-6, atol=1e-5, err_msg=name)


def test_published_nu_svr_on_whiteside():
    table = pd.read_csv(data_path("whiteside.csv"))
    X, y = table[["Gas"]], table["Temp"]
    dual = svmqp.Dual(machines.NuSVR(C=10, nu=0.9), X, y, kernel=svmqp.Gaussian(gamma=1))
    s, K = svmqp.solve(dual), dual.kernel(X)
    assert (s.predict(X) - y).sum() == pytest.approx(6.680052068, abs=1e-9)  # as Clarabel finds
    # The published figure is LIBSVM's, which trains on K in float32. Redo the free rows so.
    rough, free = K.astype(np.float32) - K, s.roles == "free"
    E = np.sign(s.dual_coef[free, None]) == [1, -1]
    system = np.block([[(K + rough)[np.ix_(free, free)], E], [E.T, np.zeros((2, 2))]])
    step = np.linalg.lstsq(system, np.append(-rough[free] @ s.dual_coef, [0, 0]))[0]
    f = s.predict(X) + K[:, free] @ step[:-2] + step[-2:].mean()
    assert (f - y).sum() == pytest.approx(6.68001, abs=5e-6)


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
