"""The compiled stage finds Newton's answer for every machine, and is a good guest."""

import math
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn.datasets import make_classification
from support import KERNELS, MACHINES, blobs, declare, recomputed_objectives, task

import svmqp
from svmqp.machines import CSVC, OneClass
from svmqp.terms.solver import refinement, working_set

ALL = [CSVC(C=0.01), CSVC(C=300), CSVC(loss="squared_hinge"), CSVC(C=math.inf), *MACHINES]
GRAMS = [*KERNELS[2:], svmqp.Gaussian(gamma=30), lambda A, B: (A @ B.T + 1) ** 2]


def names(s):
    return [stage.name for stage in s.stages]


@pytest.mark.parametrize("machine", ALL, ids=repr)
@given(
    st.sampled_from(GRAMS),
    st.integers(0, 10**6),
    st.sampled_from(["free", "none", "penalized"]),
    st.booleans(),
)
def test_it_agrees_with_newtons_method(machine, kernel, seed, intercept, in_blocks):
    X, y = blobs(90, gap=6, seed=seed) if machine == ALL[3] else task(machine, 90, seed=seed)
    options = {
        "kernel": kernel,
        "intercept": intercept if intercept in machine.intercepts else "free",
    }
    dual = declare("dual", machine, np.round(4 * X) / 4, y, **options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(refinement, "UNCOMPILED_TERMS", 0)
        patch.setattr(working_set, "WHOLE_TERMS", 0 if in_blocks else 1000)
        compiled = svmqp.solve(dual)
    plain = svmqp.solve(dual)
    assert "block descent" in set(names(compiled)) - set(names(plain))
    assert svmqp.compare(compiled, plain, tol=1e-8).agree


@pytest.mark.parametrize(("gamma", "C"), [(2.0**-9, 2.0**9), (0.5, 2.0**5), (8, 2)])
def test_the_corners_of_the_grid_need_no_fallback(gamma, C):
    X, y = blobs(1600, 8)
    s = svmqp.solve(svmqp.KernelDual(X, y, C, kernel=svmqp.Gaussian(gamma=gamma)))
    assert names(s) == ["block descent", "check"]
    primal, dual = recomputed_objectives(s, X, y, C)
    assert primal == pytest.approx(dual, rel=1e-10)


@pytest.mark.parametrize("machine", [CSVC(C=10), OneClass()], ids=repr)
def test_more_free_rows_than_a_factor_has_room_for(machine):
    X, y = blobs(3000, 12)
    s = svmqp.solve(
        declare("dual", machine, X, y, kernel=svmqp.Gaussian(gamma=1.5), memory_limit=5e7)
    )
    free = s.roles == "free"
    assert s.precision == "float64" and 8 * free.sum() ** 2 > 5e7
    assert_allclose(s.decision_function(X)[free], y[free] * (machine != OneClass()), atol=1e-13)


@pytest.mark.parametrize("kernel", [svmqp.Gaussian(gamma=8), svmqp.Cauchy(sigma=0.3)], ids=repr)
@pytest.mark.parametrize("far", [1e2, 1e7])
def test_far_rows_cost_no_digits(kernel, far):
    X = blobs(600, 6)[0] / 3
    X[:3], X[300:] = X[:3] - far, X[300:] + far * (np.arange(300) % 2)[:, None]
    squared = cdist(X, X, "sqeuclidean")
    K = np.exp(-8 * squared) if isinstance(kernel, svmqp.Gaussian) else 1 / (1 + squared / 0.09)
    assert_allclose(kernel(X), K, atol=1e-13, rtol=0)
    assert_allclose(kernel.working_gram(X, np.float32).square(np.arange(600)), K, atol=1e-4)


def test_in_joblib_workers():
    duals = [svmqp.KernelDual(*blobs(800), C, kernel=KERNELS[2]) for C in (1, 10)]
    for s, dual in zip(svmqp.solve_many(duals, n_jobs=2), duals, strict=True):
        assert "block descent" in names(s) and svmqp.compare(s, svmqp.solve(dual)).agree


def run(code, **options):
    subprocess.run([sys.executable, "-c", code], check=True, **options)


def test_small_problems_and_the_demo_do_not_load_numba():
    run(
        "import sys, numpy as np, svmqp, svmqp.cli; svmqp.cli.main(['demo']);"
        "X = np.random.default_rng(0).normal(size=(700, 3));"
        "svmqp.solve(svmqp.KernelDual(X, X[:, 0] > 0, kernel=svmqp.Gaussian(gamma=1)));"
        "assert 'numba' not in sys.modules"
    )


def test_where_no_cache_can_be_written(tmp_path):
    package = Path(svmqp.__file__).parent
    shutil.copytree(package, tmp_path / "svmqp", ignore=shutil.ignore_patterns("__pycache__"))
    # A file in a folder's place stops even a user who may write anywhere.
    blocked = tmp_path / "svmqp/terms/solver/__pycache__"
    blocked.touch()
    homes = dict.fromkeys(
        ["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR", "LOCALAPPDATA"], str(blocked)
    )
    code = (
        "import numpy as np; from svmqp.terms.solver import smo;"
        "assert smo.gather(np.eye(2), np.array([1])) == 1 and smo.gather.stats.cache_path is None"
    )
    run(code, cwd=tmp_path, env=os.environ | homes)


@pytest.mark.parametrize(
    ("loss", "used", "unused"),
    [("hinge", "SMO", "conjugate"), ("squared_hinge", "conjugate-gradient", "active-set")],
)
def test_stages_name_the_steps_that_were_taken(loss, used, unused):
    X, y = make_classification(2000, 8, random_state=0)
    s = svmqp.solve(svmqp.Dual(CSVC(loss=loss), X, y, kernel=svmqp.Gaussian(gamma=0.1)))
    stage = s.stages[0]
    counts = re.findall(r"([\d,]+) (?:SMO|active-set|conjugate-gradient)", stage.outcome)
    assert used in stage.outcome and unused not in str(s.stages)
    assert sum(int(count.replace(",", "")) for count in counts) == stage.iterations


def test_a_set_too_large_to_factor_is_shrunk_before_a_refusal():
    X, y = make_classification(2200, 5, flip_y=0.3, random_state=0)
    kernel = svmqp.Gaussian(gamma=1)
    s = svmqp.solve(svmqp.KernelDual(X, y, 1e4, kernel=kernel, memory_limit=1e8))
    primal, dual = recomputed_objectives(s, X, y, 1e4)
    assert primal == pytest.approx(dual, rel=1e-9)
