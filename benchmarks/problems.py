"""The benchmarks' data, and a judge of accuracy that does not use svmqp's solver or check."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.io import arff
from scipy.spatial.distance import cdist
from sklearn.datasets import load_breast_cancer, load_svmlight_file, make_classification
from sklearn.metrics.pairwise import rbf_kernel

import svmqp

TABLES = {
    "banknote.csv": {},
    "sonar.csv": {},
    "spam.csv": {"label": "spam", "drop": ["test"]},
    "wisc_bc_data.csv": {"label": "diagnosis", "drop": ["id"]},
}


@dataclass
class Problem:
    X: object
    y: np.ndarray
    C: float | None
    kernel: object
    targets: np.ndarray

    @property
    def linear(self):
        return self.kernel == svmqp.Linear()

    @property
    def dense(self):
        return self.X.toarray() if sp.issparse(self.X) else self.X

    def gram(self, A, B):
        kernel = self.kernel
        if isinstance(kernel, svmqp.Polynomial):
            return (kernel.gamma * A @ B.T + kernel.offset) ** kernel.degree
        if isinstance(kernel, svmqp.Gaussian) and len(self.y) > 5000:
            return rbf_kernel(A, B, gamma=kernel.gamma)
        squared = cdist(A, B, "sqeuclidean")
        if isinstance(kernel, svmqp.Gaussian):
            return np.exp(-kernel.gamma * squared)
        if isinstance(kernel, svmqp.Laplacian):
            return np.exp(-kernel.gamma * np.sqrt(squared))
        return 1 / (1 + squared / kernel.sigma**2)

    def objectives(self, alpha, b, w=None):
        """The primal objective of the plane, and the dual objective of α clipped to its box."""
        beta = np.clip(alpha, 0, self.C) * self.y
        if self.linear:
            w_of_alpha = beta @ self.X
            w = w_of_alpha if w is None else w
            g, norm, dual_norm = self.X @ w, w @ w, w_of_alpha @ w_of_alpha
        else:
            X, used = self.dense, np.flatnonzero(beta)
            blocks = np.array_split(X, len(X) // 500 + 1)
            g = np.concatenate([self.gram(block, X[used]) @ beta[used] for block in blocks])
            norm = dual_norm = beta @ g
        margins = self.y * (g + b)
        if self.C is None:
            primal = norm / 2 / margins.min() ** 2 if margins.min() > 0 else np.inf
        else:
            primal = norm / 2 + self.C * np.maximum(1 - margins, 0).sum()
        return primal, np.abs(beta).sum() - dual_norm / 2


def load(name, kernel, C=1.0):
    X, labels = _rows(name)
    return Problem(X, np.where(labels == max(labels), 1.0, -1.0), C, kernel, labels)


def _rows(name):
    if name.endswith(" × 20"):
        return make_classification(int(name.split()[0].replace(",", "")), 20, random_state=0)
    if name == "sklearn:breast_cancer":
        return load_breast_cancer(return_X_y=True)
    if not os.environ.get("SVMQP_DATA"):
        sys.exit("Set SVMQP_DATA to the folder of public data sets.")
    path = Path(os.environ["SVMQP_DATA"]) / name
    if name == "magic_telescope.csv":
        table = pd.read_csv(path, index_col=0)
        X = table.drop(columns="class").to_numpy()
        return (X - X.mean(axis=0)) / X.std(axis=0), (table["class"] == "g").to_numpy()
    if name == "mixture.csv":
        table = np.genfromtxt(path, delimiter=",", names=True)
        return np.column_stack([table[c] for c in table.dtype.names if c != "y"]), table["y"]
    if name.endswith(".arff"):
        table = pd.DataFrame(arff.loadarff(path)[0]).to_numpy()
        return table[:, :-1], table[:, -1]
    if name in TABLES:
        data = svmqp.read_data(path, **TABLES[name])
        return np.asarray(data.X), np.asarray(data.y) == max(data.y)
    return load_svmlight_file(path, zero_based=False)
