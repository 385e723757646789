"""LIBSVM's five types, against LIBSVM itself in both directions."""

import math
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support import libsvm_core as svm
from support import svmutil

import svmqp
from svmqp import estimators, machines
from svmqp.files.libsvm.model import parse_libsvm_model

RNG = np.random.default_rng(0)
X, Z = RNG.normal(size=(48, 3)), RNG.normal(size=(300, 3))
FOUR = np.tile([7, -2, 9, 3], 12)  # unsorted, and unrelated to X so that votes tie
TWO, REAL = np.where(X[:, 0] + X[:, 1] ** 2 > 1, 2, 5), 100 + X[:, 0] + np.sin(3 * X[:, 1])
RBF = svmqp.Gaussian(gamma=0.5)


def peer_predictions(path):
    """Through the C function: svmutil.svm_predict overruns its buffer on a multiclass ν-SVC."""
    peer = svmutil.svm_load_model(str(path))
    f = np.empty((len(Z), math.comb(peer.get_nr_class(), 2)))
    labels = [
        svm.libsvm.svm_predict_values(
            peer, svm.gen_svm_nodearray(z.tolist())[0], np.ctypeslib.as_ctypes(values)
        )
        for z, values in zip(Z, f, strict=True)
    ]
    return np.array(labels), f


def trained(path, y, flags, rows=X):
    svmutil.svm_save_model(str(path), svmutil.svm_train(y, rows, f"-q {flags}"))
    return svmqp.read_libsvm_model(path)


@pytest.mark.parametrize("kernel", ["-t 0", "-t 1 -d 2 -r 1", "-t 2"])
@pytest.mark.parametrize(
    ("svm_type", "flags", "y"),
    [
        ("c_svc", "-s 0 -b 1", FOUR),
        ("nu_svc", "-s 1", TWO),
        ("nu_svc", "-s 1 -n 0.9", FOUR),
        ("one_class", "-s 2", TWO),
        ("epsilon_svr", "-s 3", REAL),
        ("epsilon_svr", "-s 3 -p 50", REAL),  # no support vector
        ("nu_svr", "-s 4", REAL),
    ],
)
def test_we_predict_as_libsvm_does(svm_type, flags, y, kernel, tmp_path):
    model = trained(tmp_path / "m", y, f"{flags} {kernel}")
    labels, f = peer_predictions(tmp_path / "m")
    assert model.svm_type == svm_type
    assert_allclose(model.predict(Z), labels, rtol=1e-12)
    if "svc" not in svm_type:
        assert model.classes is None and not model.parts
        assert_allclose(model.decision_function(Z), f[:, 0], atol=1e-11)
        return
    assert model.classes.tolist() == sorted(set(y))
    pairs = [(p, q) for k, p in enumerate(model.labels) for q in model.labels[k + 1 :]]
    for (p, q), column in zip(pairs, f.T, strict=True):
        part = model.parts[tuple(np.searchsorted(model.classes, sorted([p, q])))]
        assert_allclose(part.decision_function(Z), np.sign(p - q) * column, atol=1e-9)


@pytest.mark.parametrize(("side", "kernel"), [(svmqp.Dual, RBF), (svmqp.Primal, svmqp.Linear())])
@pytest.mark.parametrize(
    ("machine", "y", "svm_type"),
    [
        (machines.NuSVC(nu=0.7), TWO, "nu_svc"),
        (machines.HuberHinge(), TWO, "c_svc"),
        (machines.LeastSquares(), TWO, "c_svc"),
        (machines.EpsilonSVR(), REAL, "epsilon_svr"),
        (machines.EpsilonSVR(epsilon=50), REAL, "epsilon_svr"),
        (machines.EpsilonSVR(loss="squared_epsilon_insensitive"), REAL, "epsilon_svr"),
        (machines.QuantileRegression(tau=0.8), REAL, "epsilon_svr"),
        (machines.NuSVR(), REAL, "nu_svr"),
        (machines.OneClass(), None, "one_class"),
    ],
    ids=lambda value: repr(value) if hasattr(value, "terms") else "",
)
def test_libsvm_predicts_as_we_do(machine, y, svm_type, side, kernel, tmp_path):
    s = svmqp.solve(side(machine, X + (y is None), y, kernel=kernel))
    svmqp.write_libsvm_model(s, tmp_path / "m")
    labels, f = peer_predictions(tmp_path / "m")
    ours = s.decision_function(Z) / (s.values["rho"] if svm_type == "nu_svc" else 1)
    model = svmqp.read_libsvm_model(tmp_path / "m")
    assert model.svm_type == svm_type
    assert_allclose(labels, s.predict(Z), rtol=1e-12)
    assert_allclose([f[:, 0], model.decision_function(Z)], [ours, ours], atol=1e-10)
    found = model.as_candidate(s.formulation.instance)
    assert sorted(found.support) == np.flatnonzero(s.dual_coef).tolist()


def test_svdd_is_one_class_only_where_the_diagonal_is_constant(tmp_path):
    s = svmqp.solve(svmqp.Dual(machines.SVDD(C=0.1), X, kernel=RBF))
    svmqp.write_libsvm_model(s, tmp_path / "m")
    labels, f = peer_predictions(tmp_path / "m")
    assert_array_equal(labels, s.predict(Z))
    assert_allclose(f[:, 0], s.decision_function(Z), atol=1e-13)
    on_a_sphere = X / np.linalg.norm(X, axis=1, keepdims=True)  # new rows need not be
    with pytest.raises(svmqp.NotApplicableError, match=r"SVDD holds K\(z, z\)"):
        s = svmqp.solve(svmqp.Dual(machines.SVDD(C=0.1), on_a_sphere))
        svmqp.write_libsvm_model(s, tmp_path / "m")


def test_a_decision_value_that_is_not_linear_in_f(tmp_path):
    @dataclass(frozen=True, kw_only=True)
    class Squashed(machines.OneClass):
        def decision(self, f, diagonal):
            return np.tanh(f)

    with pytest.raises(svmqp.NotApplicableError, match="not linear"):
        svmqp.write_libsvm_model(svmqp.solve(svmqp.Dual(Squashed(), X, kernel=RBF)), tmp_path / "m")


@pytest.mark.parametrize(
    ("name", "y", "flags"),
    [
        ("SVC", FOUR, "-s 0"),
        ("NuSVC", FOUR, "-s 1"),
        ("NuSVC", TWO, "-s 1"),
        ("OneClassSVM", TWO, "-s 2"),
        ("SVR", REAL, "-s 3"),
        ("NuSVR", REAL, "-s 4"),
    ],
)
def test_an_estimators_file_is_the_one_that_libsvm_trains(name, y, flags, tmp_path):
    fitted = getattr(estimators, name)(gamma=0.5).fit(X, y)
    svmqp.write_libsvm_model(fitted, tmp_path / "ours")
    assert_allclose(peer_predictions(tmp_path / "ours")[0], fitted.predict(Z), rtol=1e-12)
    ours = svmqp.read_libsvm_model(tmp_path / "ours")
    theirs = trained(tmp_path / "theirs", y, f"{flags} -g 0.5 -e 1e-9")
    assert (ours.svm_type, ours.vectors.shape) == (theirs.svm_type, theirs.vectors.shape)
    assert_allclose(ours.decision_function(Z), theirs.decision_function(Z), atol=1e-4)


def test_many_classes_on_unscaled_rows_are_written_as_planes(tmp_path):
    rows = X * [1e6, 1, 1e-2]
    fitted = estimators.SVC(kernel="linear", C=100).fit(rows, FOUR)
    svmqp.write_libsvm_model(fitted, tmp_path / "m")
    peer = svmutil.svm_load_model(str(tmp_path / "m"))
    f = svmutil.svm_predict([], rows, peer, "-q")[2]
    assert peer.get_nr_sv() == 6
    assert_allclose(f, fitted.set_params(decision_function_shape="ovo").decision_function(rows))


def test_what_has_no_model(tmp_path):
    s = svmqp.solve(svmqp.Dual(machines.NuSVC(), [[0], [1], [0], [1]], [0, 0, 1, 1]))
    with pytest.raises(svmqp.NotApplicableError, match="ρ = 0"):
        svmqp.write_libsvm_model(s, tmp_path / "m")
    with pytest.raises(svmqp.InputError, match="fitted svmqp estimator"):
        svmqp.write_libsvm_model(estimators.SVR(), tmp_path / "m")
    assert not (tmp_path / "m").exists()


def test_equal_rows_of_a_regression_are_told_apart_by_their_targets(tmp_path):
    rows, y = np.zeros((4, 1)) + 1, [0.0, 9.0, 5.0, -9.0]
    data = svmqp.Dual(machines.EpsilonSVR(epsilon=6), rows, y).instance
    found = trained(tmp_path / "m", y, "-s 3 -p 6", rows).as_candidate(data)
    assert dict(zip(found.support, found.dual_coef, strict=True)) == {1: 1, 3: -1}


THREE = (
    "svm_type c_svc\nkernel_type linear\nnr_class 3\ntotal_sv 3\nrho -1 -1 -3\nlabel 4 2 3\n"
    "nr_sv 1 1 1\nSV\n2 0.5 2:1 \n-2 2 1:1 2:1 \n-0.5 -2 1:2 2:1 \n"
)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(0, len(THREE) - 2))
def test_a_file_that_is_cut_short_is_refused(length):
    assert parse_libsvm_model(THREE, "m").predict([[0, 1], [1, 1], [2, 1]]).tolist() == [4, 2, 3]
    with pytest.raises(svmqp.InputError):
        parse_libsvm_model(THREE[:length], "m")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("c_svc", "nu_svr", "nr_class 3"),
        ("4 2 3", "4 2 4", "repeats a label"),
        ("rho -1", "rho", "rho"),
        ("-2 2 ", "-2 ", "line 10"),
        ("1:2", "1:x", "line 11"),
    ],
)
def test_a_damaged_file_of_many_classes(old, new, message):
    with pytest.raises(svmqp.InputError, match=message):
        parse_libsvm_model(THREE.replace(old, new), "m")
