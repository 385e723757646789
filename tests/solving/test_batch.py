"""Small pairs that are solved and checked together in compiled code."""

import os
import runpy
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm
from sklearn.datasets import load_digits, load_iris

import svmqp
from svmqp import estimators
from svmqp.kernels.gram import Gram
from svmqp.support import monitor
from svmqp.support.compiled import compiled
from svmqp.terms.check.batch import Batch, check_all
from svmqp.terms.solver.batch import solve_all

COMPILED = "SMO and active set"


def random_fit(seed):
    """Return an estimator fitted to rows with repeats, weights, and any scale."""
    rng = np.random.default_rng(seed)
    n, C = rng.integers(12, 150), 10 ** rng.uniform(-4, 5)
    X = rng.normal(size=(n, rng.integers(1, 8))) * 10 ** rng.uniform(-1, 1) + rng.choice([0, 5])
    X = X.round() if rng.random() < 0.3 else X
    signal = X[:, 0] / (X.std() or 1) + rng.normal(size=n) * rng.choice([0.01, 0.5])
    labels = np.argsort(np.argsort(signal)) * rng.integers(2, 5) // n
    model, y = [
        (estimators.SVC(C=C, class_weight=[None, "balanced"][seed % 2]), labels),
        (estimators.SVC(C=C, loss="squared_hinge"), labels),
        (estimators.NuSVC(nu=rng.uniform(0.05, 0.6)), labels),
        (estimators.SVR(C=C, epsilon=rng.choice([0, 0.1])), signal + rng.choice([0, 1e6])),
        (estimators.NuSVR(C=C), signal),
        (estimators.OneClassSVM(nu=rng.uniform(0.05, 1)), None),
    ][rng.integers(6)]
    model.set_params(kernel=str(rng.choice(["rbf", "rbf", "linear", "poly", "laplacian"])))
    weights = rng.integers(0, 4, n) / 3 if rng.random() < 0.4 else None
    return model.fit(sp.csr_array(X) if rng.random() < 0.2 else X, y, weights)


def compiled_answers_hold(seed):
    """Assert that compiled code gave only what `solve` gives, and return how many it gave."""
    try:
        model = random_fit(seed)
    except svmqp.InputError as error:
        assert "nu" in str(error) or "class" in str(error)
        return 0
    found = [s for s in model.solutions_.values() if s.stages[0].name == COMPILED]
    for s in found:
        other = svmqp.solve(s.formulation, strategy="working_set")
        assert s.status == "optimal" and svmqp.compare(s, other).agree
        assert_array_equal(s.roles, other.roles)
    return len(found)


@settings(max_examples=40)
@given(st.integers(0, 10**6))
def test_what_compiled_code_accepts_passes_the_full_check(seed):
    compiled_answers_hold(seed)


@pytest.mark.parametrize("kind", ["SVC", "NuSVC"])
@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
def test_digits_need_no_fallback_and_agree_with_libsvm(kind, kernel):
    X, y = (each[:900] for each in load_digits(return_X_y=True))
    options = {"kernel": kernel, "decision_function_shape": "ovo", "tol": 1e-9}
    ours, theirs = (getattr(each, kind)(**options).fit(X / 16, y) for each in (estimators, svm))
    assert {s.stages[0].name for s in ours.solutions_.values()} == {COMPILED}
    assert_array_equal(ours.support_, theirs.support_)
    assert_allclose(ours.decision_function(X / 16), theirs.decision_function(X / 16), atol=1e-4)
    assert_allclose(ours.decision_function(X[:1] / 16), ours.decision_function(X / 16)[:1], 1e-12)


def test_no_kernel_value_is_computed_twice_and_no_solution_is_made(monkeypatch):
    X, y = load_digits(return_X_y=True)
    asked, visit = Counter(), Gram._for_each_tile

    def counting(self, rows, columns, *rest, **options):
        asked.update((a, b) for a in np.unique(y[rows]) for b in np.unique(y[columns]) if a <= b)
        visit(self, rows, columns, *rest, **options)

    monkeypatch.setattr(Gram, "_for_each_tile", counting)
    monkeypatch.delattr(svmqp.Solution, "__post_init__")
    monkeypatch.setattr("svmqp.solving.batch.in_parallel", lambda work, jobs: [*map(work, jobs)])
    estimators.SVC().fit(X, y)
    assert len(asked) == 55 and set(asked.values()) == {1}


@pytest.mark.parametrize("fault", ["none", "alpha", "b", "sum", "bound", "nan"])
def test_a_planted_error_fails_the_compiled_check(fault):
    X, y = (each[50:140] for each in load_iris(return_X_y=True))
    y, K, zeros = 2.0 * y - 3, svmqp.Gaussian(gamma=0.5)(X), np.zeros(90)
    box = np.minimum(y, 0), np.maximum(y, 0)
    batch = Batch(
        np.arange(90), y, *box, zeros, np.zeros(90, int), np.array([0, 90]), np.zeros((1, 1))
    )
    beta, b, _ = solve_all(batch, K)
    free, unused = np.flatnonzero(np.abs(beta) % 1), np.flatnonzero(beta == 0)
    beta[free[:2]] += {"alpha": [1e-7, -1e-7], "sum": [1e-12, 0], "nan": np.nan}.get(fault, 0)
    beta[unused[0]] -= 1e-20 * y[unused[0]] * (fault == "bound")
    needed = check_all(batch, K, K, beta, b + 1e-8 * (fault == "b"))
    assert (needed[0] <= 1e-9) == (fault == "none")


FIRST_USE = """
import svmqp
from sklearn.datasets import load_iris
from svmqp.estimators import SVC
from svmqp.support import compiled

def refuse(text):
    raise AssertionError(text)

compiled.announce = refuse
X, y = load_iris(return_X_y=True)
SVC().fit(X, y).predict(X)
dual = svmqp.KernelDual(X.repeat(2, 0), y.repeat(2) == 1, kernel=svmqp.Gaussian(gamma=1))
svmqp.tune(dual, {"C": [1, 10], "gamma": [0.1, 1]})
assert svmqp.leave_one_out(svmqp.solve(dual)).refits == 0
"""


def test_small_work_after_installing_compiles_nothing(tmp_path):
    fresh = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    assert subprocess.run([sys.executable, "-c", FIRST_USE], env=fresh).returncode == 0


@pytest.mark.parametrize("wanted", [True, False])
def test_compiling_shows_in_the_bar(wanted, capsys, tmp_path):
    (script := tmp_path / "new.py").write_text("def successor(x):\n    return x + 1")
    with monitor.Progress(wanted, "fits"), monitor.Progress(False, "steps"):
        assert compiled()(runpy.run_path(str(script))["successor"])(1) == 2
    assert ("compiling" in capsys.readouterr().err) == wanted
