"""A solve is a good guest in the user's process."""

import io
import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import SIDES, blobs, formulate
from threadpoolctl import ThreadpoolController, threadpool_info

import svmqp
from svmqp.cli import main
from svmqp.support import threads
from svmqp.support.atomic import replacing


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


NO_END = {
    solver: {iterations: 10**9, "eps_abs": 1e-300, "eps_rel": 1e-300}
    for solver, iterations in (("OSQP", "max_iter"), ("SCS", "max_iters"))
}
ENDLESS = """
import json, sys, numpy as np, svmqp
rng = np.random.default_rng(0)
primal = svmqp.SoftMarginPrimal(rng.normal(size=(200, 5)), rng.integers(2, size=200))
svmqp.solve(primal)
try:
    print("ready", flush=True)
    svmqp.solve(primal, solver=sys.argv[1], solver_options=json.loads(sys.argv[2]))
except KeyboardInterrupt:
    print("interrupted")
"""


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
@pytest.mark.parametrize("solver", NO_END)
def test_ctrl_c_inside_a_solver(solver):
    handler = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    command = [sys.executable, "-c", handler + ENDLESS, solver, json.dumps(NO_END[solver])]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        try:
            assert child.stdout.readline() == "ready\n"
            time.sleep(0.5)
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=60)[0] == "interrupted\n"
        finally:
            child.kill()


@pytest.mark.parametrize("solver", NO_END)
def test_the_time_limit_reaches_the_solver(solver):
    options = {"solver": solver, "solver_options": NO_END[solver], "time_limit": 0.2}
    try:
        s = svmqp.solve(svmqp.SoftMarginPrimal(*blobs(200)), **options)
    except svmqp.ConvergenceError as error:
        s = error.solution
    assert "out of time" in s.stages[0].outcome


def test_a_blas_that_cannot_be_seen_leaves_all_cores(monkeypatch):
    monkeypatch.setattr(threads, "_blas_pools", lambda: ThreadpoolController().select(user_api=[]))
    monkeypatch.setattr(os, "cpu_count", lambda: 7)
    for limit, expected in (("", 7), ("2", 2)):
        monkeypatch.setenv("VECLIB_MAXIMUM_THREADS", limit)
        with threads.one_blas_thread() as count:
            assert count == expected


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_a_narrow_stream_loses_no_label(encoding, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding))
    s = svmqp.solve(svmqp.Dual(svmqp.machines.NuSVC(), [[0], [1]], ["α", "猫"]))
    print(s, repr(s), svmqp.certify(s), svmqp.compare(s, s), svmqp.audit(s.formulation, s))  # noqa: T201
    s.save(tmp_path / "s.npz")
    (tmp_path / "new").write_text("0 1:0\n0 1:1\n")
    assert main(["predict", str(tmp_path / "s.npz"), str(tmp_path / "new")]) == 0
    shown = sys.stdout.buffer.getvalue().decode(encoding)
    assert r"'\u732b' where f > 0, else '\u03b1'" in shown and "|w - w*|" in shown
    assert shown.split()[-2:] == [r"\u03b1", r"\u732b"]


def test_a_draft_is_made_in_the_folder_whose_rights_it_should_have(tmp_path):
    (tmp_path / "plain").touch()
    with replacing(tmp_path / "new") as draft:
        assert draft.parent == tmp_path
    with pytest.raises(ZeroDivisionError), replacing(tmp_path / "new") as draft:
        draft.write_text(str(1 / 0))
    assert len({path.stat().st_mode for path in tmp_path.iterdir()}) == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["new", "plain"]
