import contextlib
import os

import joblib
import pytest
from distributed import Client, LocalCluster
from support import blobs

import svmqp


@contextlib.contextmanager
def dask():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with (
        LocalCluster(n_workers=2, **options) as cluster,
        Client(cluster),
        joblib.parallel_config(backend="dask"),
    ):
        yield


@pytest.mark.filterwarnings("default")  # the cluster's own
@pytest.mark.parametrize(
    ("backend", "n_jobs"),
    [
        (contextlib.nullcontext, None),
        (contextlib.nullcontext, 2),
        (dask, -1),
        (lambda: joblib.parallel_config(backend="multiprocessing"), 2),
    ],
)
def test_one_failure_loses_nothing(backend, n_jobs):
    X, y = blobs(gap=0.3)
    sweep = [
        svmqp.KernelDual(X, y, 0.1),
        svmqp.HardMarginPrimal(X, y),
        svmqp.SoftMarginPrimal(X, y),
    ]
    expected = [svmqp.solve(formulation) for formulation in sweep[::2]]
    with backend():
        first, failure, last = svmqp.solve_many(sweep, n_jobs=n_jobs)
    assert isinstance(failure, svmqp.NotSeparableError)
    assert failure.witness.sum() == pytest.approx(2)
    assert [first.b, last.b] == [s.b for s in expected]


def test_a_dead_worker_loses_nothing():
    home = os.getpid()

    def fatal_elsewhere(A, B):
        return A @ B.T if os.getpid() == home else os._exit(1)

    sweep = [svmqp.KernelDual(*blobs(), kernel=k) for k in (fatal_elsewhere, svmqp.Linear())]
    failure, solution = svmqp.solve_many(sweep, n_jobs=2)
    assert isinstance(failure, Exception) and solution.status == "optimal"


def test_a_bad_option_is_raised_at_once():
    with pytest.raises(svmqp.InputError, match="strategy"):
        svmqp.solve_many([svmqp.KernelDual(*blobs())], strategy="fast")
