"""What a solve shares with the rest of the process: BLAS's threads, locks and Numba's cache."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import svmqp
from svmqp.support.threads import one_blas_thread

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs POSIX")


def blas_threads():
    return max(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")


def in_another_thread(work):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


@pytest.fixture
def two_blas_threads():
    # Set from a thread that ends, so that this one has no claim on the limit.
    limit = in_another_thread(lambda: threadpool_limits(2, "blas"))
    yield
    in_another_thread(limit.restore_original_limits)


def test_the_last_of_two_overlapping_limits_gives_the_threads_back(two_blas_threads):
    entered, first_has_left = threading.Event(), threading.Event()

    def second():
        with one_blas_thread() as threads:
            entered.set()
            first_has_left.wait(60)
            return threads, blas_threads()

    with ThreadPoolExecutor(1) as pool:
        with one_blas_thread():
            seen = pool.submit(second)
            entered.wait(60)
        first_has_left.set()
        assert seen.result() == (2, 1)
        assert blas_threads() == 2


def test_other_threads_can_limit_blas_after_a_solve(two_blas_threads):
    def under_a_limit():
        with threadpool_limits(1, "blas"):
            return blas_threads()

    svmqp.solve(svmqp.KernelDual([[0], [2]], [0, 1]))
    assert (in_another_thread(under_a_limit), blas_threads()) == (1, 2)


FORK_WHILE_LOCKED = """
import os, signal, sys, threading, svmqp
from svmqp.solving.backend import _one_at_a_time
from svmqp.support.extended import precision
from svmqp.support.threads import one_blas_thread

def work():
    return svmqp.certify(svmqp.solve(svmqp.KernelDual([[0], [2]], [0, 1]))).upper

def hold():
    with _one_at_a_time, precision(100), one_blas_thread():
        held.set()
        threading.Event().wait()

work()
held = threading.Event()
threading.Thread(target=hold, daemon=True).start()
held.wait()
if not os.fork():
    signal.alarm(60)
    os._exit(abs(work() - 0.5) > 1e-9)
sys.exit(os.wait()[1] != 0)
"""


@needs_fork
def test_a_child_can_solve_though_its_parent_held_every_lock():
    assert subprocess.run([sys.executable, "-c", FORK_WHILE_LOCKED]).returncode == 0


NO_ROOM_TO_WRITE = """
import resource, signal
from svmqp.support.compiled import compiled

signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
print(compiled()(lambda x: x + 1)(2))
"""


@needs_fork
def test_compiled_code_runs_where_its_cache_cannot_be_written(tmp_path):
    (script := tmp_path / "full.py").write_text(NO_ROOM_TO_WRITE)
    assert subprocess.run([sys.executable, script], capture_output=True).stdout == b"3\n"
