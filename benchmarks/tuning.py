"""Time tune beside GridSearchCV(SVC()), on one thread: python benchmarks/tuning.py"""

import time

import numpy as np
from grid import CACHE, COSTS, GAMMAS, sample
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

import svmqp

SETS = {"german.numer": 1000, "spam.csv": 2000}
GRID = {"C": 2.0 ** np.array(COSTS), "gamma": 2.0 ** np.array(GAMMAS)}


def ours(X, y):
    dual = svmqp.KernelDual(X, y, kernel=svmqp.Gaussian(gamma=1))
    result = svmqp.tune(dual, GRID, progress=False)
    assert result.best.status == "optimal"  # GridSearchCV refits too
    return result.scores.ravel()


def peer(X, y):
    return GridSearchCV(SVC(**CACHE), GRID).fit(X, y).cv_results_["mean_test_score"]


def timed(work, X, y):
    start = time.process_time()
    return work(X, y), time.process_time() - start


if __name__ == "__main__":
    with threadpool_limits(1):
        ours(*sample("german.numer", 300))  # load, or compile, each compiled part once
        print("| Data | tune | GridSearchCV | Ratio | Largest difference in a score |")
        print("|---|---|---|---|---|")
        for name, rows in SETS.items():
            (a, ta), (b, tb) = (timed(work, *sample(name, rows)) for work in (ours, peer))
            figures = f"{ta:.1f} s | {tb:.1f} s | {ta / tb:.2f} | {np.abs(a - b).max():.4f}"
            print(f"| {name}, {rows:,} rows | {figures} |", flush=True)
