"""A solve is a good guest in the user's process."""

import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import SIDES, blobs, formulate
from threadpoolctl import threadpool_info

import svmqp


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("solver", ["clarabel", "HIGHS", "SCS"])
@pytest.mark.parametrize("refine", [True, False])
def test_other_solvers(side, solver, refine, capfd):
    formulation = formulate(side, *blobs(), 1.0)
    s = svmqp.solve(formulation, solver=solver, refine=refine)
    assert s.stages[0].name == solver.upper()
    assert_allclose(s.alpha, svmqp.solve(formulation).alpha, atol=1e-12 if refine else 1e-2)
    assert capfd.readouterr() == ("", "")


def test_a_false_infeasible_is_neither_printed_nor_believed(capfd):
    primal = svmqp.HardMarginPrimal([[-1], [-1e-6], [1e-6], [1]], [0, 0, 1, 1])
    with pytest.raises(svmqp.ConvergenceError, match="no proof"):
        svmqp.solve(primal, refine=False)
    s = svmqp.solve(primal, solver_options={"max_iter": 10_000})
    assert "infeasible" in s.stages[0].outcome
    assert s.w == pytest.approx(1e6)
    assert capfd.readouterr() == ("", "")


def test_threads_get_the_same_bits_and_leave_no_trace():
    dual = svmqp.KernelDual(*blobs(150), kernel=svmqp.Gaussian(gamma=1))
    first = svmqp.solve(dual)
    before = threadpool_info(), sys.stdout
    with ThreadPoolExecutor(3) as pool:
        for s in pool.map(svmqp.solve, [dual] * 6):
            assert_array_equal(s.alpha, first.alpha)
    assert (threadpool_info(), sys.stdout) == before


ENDLESS = """
import numpy as np, svmqp
rng = np.random.default_rng(0)
primal = svmqp.SoftMarginPrimal(rng.normal(size=(200, 5)), rng.integers(2, size=200))
svmqp.solve(primal)
try:
    print("ready", flush=True)
    svmqp.solve(primal, solver_options={"max_iter": 10**9, "eps_abs": 1e-300, "eps_rel": 1e-300})
except KeyboardInterrupt:
    print("interrupted")
"""


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_ctrl_c_inside_osqp():
    handler = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    command = [sys.executable, "-c", handler + ENDLESS]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        try:
            assert child.stdout.readline() == "ready\n"
            time.sleep(0.5)
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=60)[0] == "interrupted\n"
        finally:
            child.kill()
