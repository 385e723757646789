"""Time the estimators on one thread: python benchmarks/estimators.py [PART ...]

The parts are "fit", "others", "predict", "text" and "first".
"""

import os
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from statistics import geometric_mean

import numpy as np
import pandas as pd
import scipy.sparse as sp
from problems import load
from sklearn import datasets, svm
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import scale
from threadpoolctl import threadpool_limits

import svmqp
from svmqp import estimators


def seconds(work, *arguments, total=0.5):
    """Return the least processor time of one call, out of as many as fit in `total` seconds."""
    times = []
    while sum(times) < total or (len(times) < 3 and sum(times) < 10 * total):
        start = time.process_time()
        with warnings.catch_warnings(action="ignore"):
            work(*arguments)
        times.append(time.process_time() - start)
    return min(times)


def table(title, peer, lines):
    """Print our time and the peer's for each (name, ours, theirs)."""
    print(f"\n| {title} | svmqp | {peer} | Ratio |\n|---|---|---|---|")
    ratios = []
    for name, ours, theirs in lines:
        ratios.append(ours / theirs)
        print(
            f"| {name} | {1e3 * ours:,.2f} ms | {1e3 * theirs:,.2f} ms | {ratios[-1]:.1f} |",
            flush=True,
        )
    print(f"| Geometric mean | | | {geometric_mean(ratios):.1f} |")


def letters(rows):
    frame = pd.read_csv(os.path.join(os.environ["SVMQP_DATA"], "letterdata.csv"))[:rows]
    return frame.drop(columns="letter").to_numpy(float), frame["letter"].to_numpy(str)


def tables():
    for name in ("iris", "wine", "breast_cancer", "digits"):
        X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        yield name.replace("_", " "), X, y
    yield "8,000 letters", *letters(8000)


def both(kind, X, y, **parameters):
    """Return our seconds to fit, and scikit-learn's."""
    return [seconds(getattr(module, kind)(**parameters).fit, X, y) for module in (estimators, svm)]


def fit():
    for title, prepare in (("`SVC(C=10)`, standardised", scale), ("As they are", np.asarray)):
        lines = ((name, *both("SVC", prepare(X), y, C=10)) for name, X, y in tables())
        table(title, "scikit-learn", lines)


def others():
    X, y = np.random.default_rng(0).normal(size=(150, 5)), np.arange(150) % 50
    diabetes, targets = map(scale, datasets.load_diabetes(return_X_y=True))
    digits, labels = datasets.load_digits(return_X_y=True)
    segment = load("segment.scale", None)
    cases = [
        ("150 rows in 50 classes", "SVC", X, y, {"C": 10}),
        ("Digits, `NuSVC`", "NuSVC", digits, labels, {"nu": 0.2}),
        ("Digits, linear", "SVC", digits / 16, labels, {"kernel": "linear"}),
        ("Digits, cubic", "SVC", digits, labels, {"kernel": "poly"}),
        ("segment.scale, C = 1000", "SVC", segment.dense, segment.targets, {"C": 1000}),
        ("segment.scale, C = 0.01", "SVC", segment.dense, segment.targets, {"C": 0.01}),
        ("Diabetes, `SVR`", "SVR", diabetes, targets, {}),
        ("Diabetes, `NuSVR`", "NuSVR", diabetes, targets, {}),
        ("Diabetes, `OneClassSVM`", "OneClassSVM", diabetes, None, {}),
    ]
    lines = ((name, *both(kind, X, y, **given)) for name, kind, X, y, given in cases)
    table("Other fits", "scikit-learn", lines)


def predict():
    for title, count in (("Predicting one row", 1), ("Predicting every row", None)):
        lines = []
        for name, X, y in tables():
            models = [module.SVC(C=10).fit(X := scale(X), y) for module in (estimators, svm)]
            lines.append((name, *(seconds(model.predict, X[:count]) for model in models)))
        table(title, "scikit-learn", lines)


def text_like(rows, columns=47_000, words=100):
    """Return tf-idf rows of unit length, with words in Zipf's proportions, and noisy labels."""
    rng = np.random.default_rng(0)
    odds = 1 / (10.0 + np.arange(columns))
    drawn = rng.choice(columns, rows * words, p=odds / odds.sum()).astype(np.int32)
    documents = np.arange(rows, dtype=np.int32).repeat(words)
    counts = sp.csr_array((np.ones(len(drawn)), (documents, drawn)), (rows, columns))
    X = sp.csr_array(TfidfTransformer(sublinear_tf=True).fit_transform(counts))
    scores = X[:, :2000] @ rng.normal(size=2000)
    return X, scores + rng.normal(0, 0.3 * scores.std(), rows) > np.median(scores)


def text():
    def ours(X, y, **options):
        return svmqp.solve(svmqp.SoftMarginPrimal(X, y, **options), progress=False)

    ours(*text_like(1000))
    print(
        "\n| Rows | Loss | `LinearSVC` | Free intercept | Penalized | None |\n" + "|---" * 6 + "|"
    )
    for rows in (5000, 20_000, 200_000):
        X, y = text_like(rows)
        for loss in ("hinge", "squared_hinge"):
            peers = (svm.LinearSVC(loss=loss, fit_intercept=given) for given in (True, False))
            with_b, without = (seconds(peer.fit, X, y) for peer in peers)
            ratios = [
                seconds(partial(ours, loss=loss, intercept=intercept), X, y) / theirs
                for intercept, theirs in {
                    "free": with_b,
                    "penalized": with_b,
                    "none": without,
                }.items()
            ]
            cells = " | ".join(f"{ratio:.1f}" for ratio in ratios)
            print(f"| {rows:,} | {loss.replace('_', ' ')} | {with_b:.2f} s | {cells} |", flush=True)


FIRST_USES = {
    "`SVC().fit` on iris": "SVC().fit(*load_iris(return_X_y=True))",
    "`tune` on 333 rows, 9 cells": "svmqp.tune(dual, {'C': [0.1, 1, 10], 'gamma': [0.01, 0.1, 1]})",
    "`leave_one_out` on 333 rows": "svmqp.leave_one_out(svmqp.solve(dual))",
    "`SVC().fit` on 2,000 rows, which compiles": "SVC().fit(*make_classification(2000))",
}
FIRST_USE = """
import time, svmqp, svmqp.sensitivity.tune
from sklearn.datasets import load_iris, make_classification
from svmqp.estimators import SVC
X, y = make_classification(333, 4, random_state=0)
dual, start = svmqp.KernelDual(X, y, kernel=svmqp.Gaussian(gamma=0.25)), time.perf_counter()
{}
print(f"{{time.perf_counter() - start:.2f}}", end="")
"""


def first():
    print("\n| First use after installing | Seconds |\n|---|---|")
    for name, code in FIRST_USES.items():
        with tempfile.TemporaryDirectory() as empty:
            command = [sys.executable, "-c", FIRST_USE.format(code)]
            fresh = os.environ | {"NUMBA_CACHE_DIR": empty}
            print(f"| {name} | {subprocess.check_output(command, env=fresh, text=True)} |")


PARTS = {"first": first, "fit": fit, "others": others, "predict": predict, "text": text}

if __name__ == "__main__":
    with threadpool_limits(1):
        estimators.SVC().fit(*letters(2000))  # load, or compile, the compiled code
        for part in sys.argv[1:] or PARTS:
            PARTS[part]()
