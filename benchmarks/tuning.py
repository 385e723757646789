"""Time tune beside GridSearchCV(SVC()), on one thread: python benchmarks/tuning.py"""

import time

import numpy as np
from estimators import letters
from grid import CACHE, COSTS, GAMMAS, sample
from problems import load
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

import svmqp
from svmqp import estimators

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


def pipelines():
    """Tune a scaler and a multiclass SVC."""
    grid = {"svc__C": [0.1, 1, 10, 100], "svc__gamma": [0.01, "scale", 1]}
    segment = load("segment.scale", None)
    sets = {"segment.scale": (segment.dense, segment.targets), "4,000 letters": letters(4000)}

    def ours(X, y):
        steps = make_pipeline(StandardScaler(), estimators.SVC())
        result = svmqp.tune(steps, grid, X=X, y=y, progress=False)
        assert result.best[-1].fit_status_ == 0
        return result.scores.ravel()

    def peer(X, y):
        search = GridSearchCV(make_pipeline(StandardScaler(), SVC(**CACHE)), grid).fit(X, y)
        return search.cv_results_["mean_test_score"]

    for name, data in sets.items():
        line(f"{name}, in a pipeline", ours, peer, *data)


def line(name, ours, peer, X, y):
    (scores, seconds), (theirs, other) = timed(ours, X, y), timed(peer, X, y)
    cells = f"{seconds:.1f} s | {other:.1f} s | {seconds / other:.2f}"
    print(f"| {name} | {cells} | {np.abs(scores - theirs).max():.4f} |", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        estimators.SVC().fit(*letters(2000))  # load, or compile, each compiled part once
        ours(*sample("german.numer", 800))
        print("| Data | tune | GridSearchCV | Ratio | Largest difference in a score |")
        print("|---" * 5 + "|")
        pipelines()
        for name, rows in SETS.items():
            line(f"{name}, {rows:,} rows", ours, peer, *sample(name, rows))
