"""Time leave-one-out beside n SVC refits: python benchmarks/leave_one_out.py [SAMPLE] [--all]

SVC is timed on SAMPLE of its refits, chosen at random, and the time is scaled up to n. Ours
includes the first solve. --all runs the whole usual grid. Times are CPU seconds on one thread.
"""

import sys
import time

import numpy as np
from grid import CACHE, COSTS, GAMMAS, sample
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

import svmqp

SETS = {"german.numer": 1000, "spam.csv": 2000}
# log₂ γ and log₂ C: the grid's corners, and cells near its middle.
CELLS = [(-13, -3), (-13, 13), (-9, 9), (-5, 1), (-5, 5), (-1, 1), (3, -3), (3, 13)]
LINEAR = [(None, -3), (None, 1)]


def ours(X, y, gamma, C):
    kernel = svmqp.Gaussian(gamma=gamma) if gamma else svmqp.Linear()
    start = time.process_time()
    solution = svmqp.solve(svmqp.KernelDual(X, y, C, kernel=kernel), progress=False)
    return svmqp.leave_one_out(solution, progress=False), time.process_time() - start


def peer(X, y, gamma, C, rows):
    model = SVC(C=C, **({"gamma": gamma} if gamma else {"kernel": "linear"}), **CACHE)
    decisions, seconds = [], 0.0
    for row in rows:
        rest = np.delete(X, row, axis=0), np.delete(y, row)
        start = time.process_time()
        model.fit(*rest)
        seconds += time.process_time() - start
        decisions.append(model.decision_function(X[[row]])[0])
    return np.array(decisions), seconds * len(y) / len(rows)


def main(count, cells):
    print(f"SVC is timed on {count} random refits in each cell.\n")
    print("| Data | γ | C | Error | Refitted | svmqp | n × `SVC` | Ratio | Largest difference |")
    print("|---" * 9 + "|")
    for name, n in SETS.items():
        X, y = sample(name, n)
        rows = np.random.default_rng(0).permutation(n)[:count]
        for log_gamma, log_C in cells:
            setting = X, y, None if log_gamma is None else 2.0**log_gamma, 2.0**log_C
            (found, seconds), (decisions, theirs) = ours(*setting), peer(*setting, rows)
            difference = np.abs(found.decision[rows] - decisions).max()
            print(
                f"| {name} | {'linear' if log_gamma is None else f'2^{log_gamma}'} | 2^{log_C} "
                f"| {found.error:.4f} | {found.refits} | {seconds:.2f} s | {theirs:.0f} s "
                f"| {seconds / theirs:.3f} | {difference:.0e} |",
                flush=True,
            )


def many_rows():
    X, y = sample("10,000 × 20")
    found, seconds = ours(X, y, None, 1.0)
    support = len(found.solution.support)
    print(
        f"Linear, 10,000 rows, {support:,} in the support: {seconds:.0f} s, {found.refits} refits\n"
    )


if __name__ == "__main__":
    counts = [int(word) for word in sys.argv[1:] if word.isdigit()]
    grid = [(g, c) for g in GAMMAS for c in COSTS] if "--all" in sys.argv else CELLS
    with threadpool_limits(1):
        ours(*sample("german.numer", 600), 0.05, 100)  # load, or compile, each compiled part once
        many_rows()
        main(counts[0] if counts else 20, grid + LINEAR)
