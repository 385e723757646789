"""The Maros–Mészáros QPs, against their published optima and Clarabel through CVXPY.

Run as `SVMQP_DATA=folder python benchmarks/maros_meszaros.py [NAME ...]`. The folder's
maros_meszaros/ holds optima.json, and a .mat file for each problem: min ½xᵀPx + qᵀx + r subject
to l ≤ Ax ≤ u. Times are CPU seconds on one thread, and include CVXPY's compilation.
"""

import json
import math
import os
import sys
import time
import warnings
from collections import Counter
from pathlib import Path
from statistics import geometric_mean

import cvxpy as cp
import numpy as np
import scipy.io
from threadpoolctl import threadpool_limits

import svmqp

TIME_LIMIT = 10.0
INFINITE = 1e19  # the files write a missing bound as ±10²⁰
PUBLISHED_ACCURACY = 1e-5  # some of the optima are right to six digits only


def declared(arrays):
    lower, upper, q = (np.ravel(arrays[key]).astype(float) for key in ("l", "u", "q"))
    A, x = arrays["A"].tocsr().astype(float), cp.Variable(len(q), name="x")
    fixed = lower == upper
    constraints = []
    if len(rows := np.flatnonzero(fixed)):
        constraints.append(A[rows] @ x == upper[rows])
    for sign, bound in ((1, upper), (-1, lower)):
        if len(rows := np.flatnonzero(~fixed & (sign * bound < INFINITE))):
            constraints.append(sign * A[rows] @ x <= sign * bound[rows])
    curved = cp.quad_form(x, arrays["P"].astype(float), assume_PSD=True)
    return cp.Problem(cp.Minimize(curved / 2 + q @ x + arrays["r"].item()), constraints)


def by_svmqp(problem, optimum):
    """Return the outcome, and the precision of the answer or the name of the error."""
    try:
        s = svmqp.solve(problem, time_limit=TIME_LIMIT)
    except svmqp.SvmqpError as error:
        return "refused", type(error).__name__
    is_right = math.isclose(s.primal_objective, optimum, rel_tol=PUBLISHED_ACCURACY, abs_tol=1e-6)
    return "solved" if is_right else "wrong", s.precision


def by_clarabel(problem):
    with warnings.catch_warnings(action="ignore"):
        try:
            problem.solve(cp.CLARABEL, max_threads=1)
        except cp.SolverError:
            return "failed"
    return problem.status


def timed(solve, *arguments):
    start = time.process_time()
    return solve(*arguments), time.process_time() - start


def main():
    if "SVMQP_DATA" not in os.environ:
        sys.exit("Set SVMQP_DATA to the folder that holds maros_meszaros/.")
    folder = Path(os.environ["SVMQP_DATA"]) / "maros_meszaros"
    optima = json.loads((folder / "optima.json").read_text())
    outcomes, ratios = Counter(), []
    print(f"| Problem | svmqp | Seconds | Clarabel | Seconds | Ratio |\n{'|---' * 6}|")
    for name in sys.argv[1:] or optima:
        arrays = scipy.io.loadmat(folder / f"{name}.mat")
        status, peer = timed(by_clarabel, declared(arrays))
        (outcome, remark), ours = timed(by_svmqp, declared(arrays), optima[name])
        outcomes[outcome] += 1
        if outcome == "solved":
            ratios.append(ours / peer)
        cells = f"{outcome}, {remark} | {ours:.2f} | {status} | {peer:.2f} | {ours / peer:.1f}"
        print(f"| {name} | {cells} |", flush=True)
    print("\n" + ", ".join(f"{count} {outcome}" for outcome, count in outcomes.items()))
    if ratios:
        print(f"Geometric mean of the ratio, on those solved: {geometric_mean(ratios):.1f}")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
