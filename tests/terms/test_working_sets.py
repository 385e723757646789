"""Large problems, warm starts and limits."""

import io
import sys
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from support import KERNELS, SIDES, blobs, formulate, recomputed_objectives

import svmqp

GAUSSIAN = svmqp.Gaussian(gamma=0.1)


def assert_no_gap(s, X, y, C):
    primal, dual = recomputed_objectives(s, X, y, C)
    assert primal == pytest.approx(dual, rel=1e-11)


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_strategies_agree(side, kernel):
    formulation = formulate(side, *blobs(260, 5), 1.0, kernel=kernel)
    direct, subset = (svmqp.solve(formulation, strategy=s) for s in ("direct", "working_set"))
    assert svmqp.compare(direct, subset, tol=1e-10).agree
    assert direct.stages[0].rows == svmqp.solve(formulation).stages[0].rows == 260
    assert direct.stages[0].name == "OSQP" and "OSQP" not in [t.name for t in subset.stages]


@pytest.mark.parametrize("C", [1e-7, 1.0, 100.0, None])
@pytest.mark.parametrize("kernel", [*KERNELS[:2], GAUSSIAN, KERNELS[4]], ids=repr)
def test_unbalanced_classes_beyond_one_working_set(kernel, C):
    X, y = blobs(3000, 6, gap=1 if C else 5)
    keep = (y > 0) | (np.arange(3000) % 6 == 0)
    assert_no_gap(
        svmqp.solve(formulate("dual", X[keep], y[keep], C, kernel=kernel)), X[keep], y[keep], C
    )


@pytest.mark.parametrize("kernel", KERNELS[:3:2], ids=repr)
def test_thousands_of_copies_of_a_few_rows(kernel):
    X, y = blobs(20_000, 2, gap=0.3)
    s = svmqp.solve(svmqp.KernelDual(X > 0, y, 0.1, kernel=kernel))
    assert s.stages[-2].rows == 8
    assert abs(s.relative_gap) < 1e-12


@pytest.mark.parametrize("kernel", [KERNELS[0], GAUSSIAN], ids=repr)
def test_no_square_matrix(kernel):
    dual = svmqp.KernelDual(*blobs(12_000, 6, gap=2), kernel=kernel)
    tracemalloc.start()
    svmqp.solve(dual)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12_000**2  # an eighth of the Gram matrix


@pytest.mark.parametrize(
    ("side", "kernel", "n"),
    [("primal", KERNELS[0], 4000), ("dual", KERNELS[0], 90), ("dual", GAUSSIAN, 900)],
)
def test_a_million_sparse_columns(side, kernel, n):
    X = sp.random_array((n, 10**6), density=1e-5, rng=0, format="csr")
    y = blobs(n)[1]
    s = svmqp.solve(formulate(side, X, y, 0.3, kernel=kernel))
    assert sp.issparse(s.support_vectors) and abs(s.relative_gap) < 1e-12
    assert_allclose((y * s.decision_function(X))[s.roles == "free"], 1, atol=1e-11)


@pytest.mark.parametrize("kernel", [KERNELS[0], GAUSSIAN], ids=repr)
@pytest.mark.parametrize("C", [0.01, 1.0, 3.0, 300.0])
def test_start(kernel, C):
    X, y = blobs(2000, 5)
    earlier = svmqp.solve(svmqp.KernelDual(X, y, 1.0, kernel=kernel))
    s = svmqp.solve(svmqp.SoftMarginPrimal(X, y, C, kernel=kernel), start=earlier)
    assert_no_gap(s, X, y, C)
    assert s.stages[0].name == "start"
    if C == 1:
        assert sum(t.iterations for t in s.stages) < sum(t.iterations for t in earlier.stages) / 2
    with pytest.raises(svmqp.InputError, match="different rows"):
        svmqp.solve(svmqp.KernelDual(X[:9], y[:9]), start=earlier)


@pytest.mark.parametrize("kernel", [KERNELS[0], GAUSSIAN], ids=repr)
def test_time_limit_gives_an_attempt_to_go_on_from(kernel):
    X, y = blobs(2500, 5)
    dual = svmqp.KernelDual(X, y, kernel=kernel)
    with pytest.raises(svmqp.ConvergenceError, match="time limit") as caught:
        svmqp.solve(dual, time_limit=1e-9)
    assert caught.value.solution.status == "inaccurate"
    assert abs(caught.value.solution.alpha @ y) < 1e-12
    assert "out of time" in caught.value.solution.stages[-2].outcome
    assert_no_gap(svmqp.solve(dual, start=caught.value.solution), X, y, 1.0)


def test_memory_limit():
    huge = svmqp.KernelDual(*blobs(200_000, 2))
    for attempt in (lambda: huge.problem, lambda: svmqp.solve(huge, strategy="direct")):
        with pytest.raises(svmqp.MemoryLimitError, match=r"200,000.*4\.0 GiB.*working_set"):
            attempt()
    narrow = svmqp.KernelDual(*blobs(50_000, 10), 10.0, kernel=svmqp.Gaussian(gamma=100))
    with pytest.raises(svmqp.MemoryLimitError, match="free support vectors"):
        svmqp.solve(narrow)
    with pytest.raises(svmqp.MemoryLimitError, match="memory_limit"):
        _ = svmqp.KernelDual(*blobs(), memory_limit=1000).problem


def test_free_rows_that_level_off_are_not_refused():
    X = np.random.default_rng(0).uniform(size=(20_000, 2))
    board = svmqp.KernelDual(
        X, np.floor(4 * X).sum(axis=1) % 2, 10, kernel=svmqp.Gaussian(gamma=1000)
    )
    assert abs(svmqp.solve(board).relative_gap) < 1e-11


def test_many_inseparable_rows():
    X, y = blobs(50_000, 4)
    with pytest.raises(svmqp.NotSeparableError) as caught:
        svmqp.solve(svmqp.HardMarginPrimal(X, y))
    assert_allclose((caught.value.witness * y) @ X, 0, atol=1e-14)


@pytest.mark.parametrize(
    ("progress", "terminal", "shown"),
    [(None, True, True), (None, False, False), (False, True, False), (True, False, True)],
)
def test_progress_bar(progress, terminal, shown, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr("svmqp.support.monitor.PATIENCE_SECONDS", 0)
    svmqp.solve(svmqp.KernelDual(*blobs()), progress=progress)
    assert ("steps" in stream.getvalue()) == shown
