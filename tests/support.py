"""Data, reference cases, and objectives recomputed without svmqp's own code."""

import json
import math
import os
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import cdist
from sklearn.datasets import load_breast_cancer, load_svmlight_file

import svmqp
from svmqp import machines
from svmqp.machines.base import Detector, Regressor

HERE = Path(__file__).parent
SMALL = json.loads((HERE / "cases/small.json").read_text())
OPTIMA = json.loads((HERE / "cases/optima.json").read_text())
KERNELS = [
    svmqp.Linear(),
    svmqp.Polynomial(3, gamma=0.5, offset=1),
    svmqp.Gaussian(gamma=0.5),
    svmqp.Laplacian(gamma=0.7),
    svmqp.Cauchy(sigma=1.5),
]
MACHINES = [
    machines.EpsilonSVR(C=3, epsilon=0.4),
    machines.NuSVC(nu=0.62),
    machines.OneClass(nu=0.31),
    machines.NuSVR(C=2, nu=0.43),
    machines.SVDD(C=0.11),
    machines.QuantileRegression(C=2, tau=0.77),
    machines.HuberHinge(C=2, delta=0.6),
    machines.LeastSquares(C=2),
    machines.EpsilonSVR(C=3, epsilon=0.4, loss="squared_epsilon_insensitive"),
]
SIDES = ["primal", "dual"]


class _Libsvm:
    """A module of LIBSVM's. A test that touches it skips if that could not be compiled."""

    def __init__(self, module):
        self._module = module

    def __getattr__(self, name):
        if name.startswith("_") or name == "pytestmark":  # pytest looks at every global
            raise AttributeError(name)
        reason = "install libsvm-official, which needs a C++ compiler"
        return getattr(pytest.importorskip(f"libsvm.{self._module}", reason=reason), name)


svmutil, libsvm_core = _Libsvm("svmutil"), _Libsvm("svm")


def data_path(name):
    if not os.environ.get("SVMQP_DATA"):
        pytest.skip("set SVMQP_DATA to the folder of public data sets")
    return Path(os.environ["SVMQP_DATA"]) / name


@cache
def dataset(name):
    if name == "sklearn:breast_cancer":
        return load_breast_cancer(return_X_y=True)
    if name == "mixture.csv":
        table = np.genfromtxt(data_path(name), delimiter=",", names=True)
        return np.column_stack([table[c] for c in table.dtype.names if c != "y"]), table["y"]
    if name.endswith((".csv", ".arff")):  # numbers throughout, and the target last
        lines = data_path(name).read_text().splitlines()
        table = np.loadtxt(
            [line for line in lines if line[:1] and line[0] in "-0123456789"], delimiter=","
        )
        return table[:, :-1], table[:, -1]
    return load_svmlight_file(data_path(name), zero_based=False)


def blobs(n=60, d=3, gap=1.0, seed=0):
    rng = np.random.default_rng(seed)
    y = np.where(np.arange(n) % 2, 1, -1)
    return rng.normal(size=(n, d)) + gap * y[:, None] / math.sqrt(d), y


def kernel_of(case):
    arguments = dict(case["kernel"])
    return getattr(svmqp, arguments.pop("name").capitalize())(**arguments)


def formulate(side, X, y, C, **options):
    """C=None is a hard margin."""
    if side == "dual":
        return svmqp.KernelDual(X, y, C or math.inf, **options)
    if C is None:
        return svmqp.HardMarginPrimal(X, y, **options)
    return svmqp.SoftMarginPrimal(X, y, C, **options)


def declare(side, machine, X, y=None, **options):
    """Any machine's primal or dual. A one-class machine is spared the y."""
    y = None if isinstance(machine, Detector) else y
    return (svmqp.Primal if side == "primal" else svmqp.Dual)(machine, X, y, **options)


def task(machine, n=40, d=3, seed=0):
    """Rows and targets that suit the machine. The rows are off the origin, as one-class needs."""
    X, y = blobs(n, d, seed=seed)
    if isinstance(machine, Regressor):
        y = 3 * np.sin(X[:, 0]) + X[:, -1] + np.random.default_rng(seed).normal(size=n) / 2 + 5
    return X + 1, y


def formulate_case(side, case):
    X, y = dataset(case["data"]) if "data" in case else (case["X"], case["y"])
    return formulate(side, X, y, case["C"], kernel=kernel_of(case), **case.get("options", {}))


def case_id(case):
    return case.get("name") or f"{case['data']}-{case['kernel']['name']}-{case['C']}"


def as_dense(X):
    return X.toarray() if sp.issparse(X) else np.asarray(X, dtype=float)


def textbook_gram(kernel, A, B):
    if isinstance(kernel, svmqp.Polynomial):
        return (kernel.gamma * A @ B.T + kernel.offset) ** kernel.degree
    squared = cdist(A, B, "sqeuclidean")
    if isinstance(kernel, svmqp.Gaussian):
        return np.exp(-kernel.gamma * squared)
    if isinstance(kernel, svmqp.Laplacian):
        return np.exp(-kernel.gamma * np.sqrt(squared))
    return 1 / (1 + squared / kernel.sigma**2)


def recomputed_objectives(solution, X, y, C):
    """Primal and dual objectives of the hinge problem, from the returned w, b and α alone."""
    X, y, kernel = as_dense(X), np.where(y == np.max(y), 1, -1), solution.formulation.kernel
    alpha = solution.alpha.astype(np.longdouble)
    assert alpha.min() >= 0 and alpha.max() <= (C or math.inf)
    assert abs(alpha @ y) <= 1e-14 * alpha.sum()
    if kernel == svmqp.Linear():
        w, w_of_alpha = solution.w.astype(np.longdouble), (alpha * y) @ X
        g, norm, norm_of_alpha = X @ w, w @ w, w_of_alpha @ w_of_alpha
    else:
        used = solution.support
        g = textbook_gram(kernel, X, X[used]) @ (alpha * y)[used]
        norm = norm_of_alpha = (alpha * y) @ g
    margins = y * (g + solution.b)
    if C is None:
        primal = norm / 2 / margins.min() ** 2
    else:
        primal = norm / 2 + C * np.maximum(1 - margins, 0).sum()
    return float(primal), float(alpha.sum() - norm_of_alpha / 2)


def corners_of(polygon):
    """Of a 3-D polygon, which matplotlib keeps in one of two private places."""
    return polygon._faces[0] if hasattr(polygon, "_faces") else polygon._vec[:3].T
