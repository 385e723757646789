"""Solve every cell of the full grid on small sets: python benchmarks/refusals.py [NAME ...]"""

import sys
import time

from problems import load
from sklearn.preprocessing import MinMaxScaler

import svmqp

SETS = [
    "australian", "banknote.csv", "breast-cancer", "diabetes_01", "fourclass", "german.numer",
    "heart_scale", "ionosphere_scale", "leu", "liver-disorders_train_test", "mixture.csv",
    "sonar.csv", "sonar_scale", "svmguide3", "wisc_bc_data.csv",
]  # fmt: skip
GRID = [(2.0**c, 2.0**g) for c in range(-5, 16, 2) for g in range(-15, 4, 2)]


def sweep(X, y):
    refused, extended, gap, seconds = [], 0, 0.0, []
    for C, gamma in GRID:
        start = time.perf_counter()
        try:
            s = svmqp.solve(
                svmqp.KernelDual(X, y, C, kernel=svmqp.Gaussian(gamma=gamma)), progress=False
            )
            extended, gap = extended + (s.precision == "extended"), max(gap, abs(s.relative_gap))
        except svmqp.SvmqpError:
            refused.append((C, gamma))
        seconds.append(time.perf_counter() - start)
    return f"{refused or 0} | {extended} | {gap:.0e} | {sum(seconds):.1f} s | {max(seconds):.2f} s"


if __name__ == "__main__":
    print(
        "| Data | Refused | Extended | Worst gap | All cells | Slowest |" + "\n" + "|---" * 6 + "|"
    )
    for name in sys.argv[1:] or SETS:
        problem = load(name, None)
        scaled = MinMaxScaler((-1, 1)).fit_transform(problem.dense)
        for label, X in (("as it is", problem.dense), ("scaled", scaled)):
            print(f"| {name}, {label} | {sweep(X, problem.y)} |", flush=True)
