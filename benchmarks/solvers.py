"""Each solver as a function from a problem to (α, b, w or None)."""

import time
import warnings
from functools import partial

import cvxpy as cp
import numpy as np
from sklearn.svm import SVC

import svmqp

try:
    from sklearnex.svm import SVC as IntelSVC
except ImportError:
    IntelSVC = None


def ours(problem, dual=False):
    X, y, C = problem.X, problem.y, problem.C
    if dual or not problem.linear:
        formulation = svmqp.KernelDual(X, y, C or np.inf, kernel=problem.kernel)
    else:
        formulation = svmqp.SoftMarginPrimal(X, y, C) if C else svmqp.HardMarginPrimal(X, y)
    s = svmqp.solve(formulation, progress=False)
    return s.alpha, s.b, s.w if problem.linear else None


def libsvm(problem, estimator=SVC, **options):
    X, kernel = problem.dense, problem.kernel
    if problem.linear:
        options["kernel"] = "linear"
    elif isinstance(kernel, svmqp.Gaussian):
        options["gamma"] = kernel.gamma
    elif isinstance(kernel, svmqp.Polynomial):
        options |= {"kernel": "poly", "gamma": kernel.gamma, "coef0": kernel.offset}
        options["degree"] = kernel.degree
    else:
        X, options["kernel"] = problem.gram(X, X), "precomputed"
    model = estimator(C=problem.C or 1e10, cache_size=2000, **options).fit(X, problem.y)
    alpha = np.zeros(len(problem.y))
    alpha[model.support_] = np.abs(model.dual_coef_[0])
    return alpha, model.intercept_[0], None


def textbook(problem, solver, dual=False):
    """CVXPY as a tutorial writes it: the primal for a linear kernel, else the dual."""
    X, y, C = problem.X, problem.y, problem.C
    if problem.linear and not dual:
        w, b, xi = cp.Variable(X.shape[1]), cp.Variable(), cp.Variable(len(y))
        margin = cp.multiply(y, X @ w + b) >= (1 - xi if C else 1)
        objective = cp.sum_squares(w) / 2 + (C * cp.sum(xi) if C else 0)
        cp.Problem(cp.Minimize(objective), [margin, xi >= 0] if C else [margin]).solve(
            solver=solver
        )
        return margin.dual_value, b.value, w.value
    alpha, Q = cp.Variable(len(y)), np.outer(y, y) * problem.gram(problem.dense, problem.dense)
    constraints = [y @ alpha == 0, alpha >= 0] + ([alpha <= C] if C else [])
    objective = cp.sum(alpha) - cp.quad_form(alpha, cp.psd_wrap(Q)) / 2
    cp.Problem(cp.Maximize(objective), constraints).solve(solver=solver)
    return alpha.value, constraints[0].dual_value, None


SOLVERS = {
    "svmqp": ours,
    "SVC": libsvm,
    "SVC, tol 1e-9": partial(libsvm, tol=1e-9),
    "OSQP": partial(textbook, solver="OSQP"),
    "Clarabel": partial(textbook, solver="CLARABEL"),
    "PIQP": partial(textbook, solver="PIQP"),
}
if IntelSVC is not None:
    SOLVERS["intelex, tol 1e-9"] = partial(libsvm, estimator=IntelSVC, tol=1e-9)


def timed(work, *arguments, budget=8.0):
    """The best time of up to seven runs, stopping once `budget` seconds are spent; and a result."""
    times = []
    while len(times) < 7 and sum(times) < budget:
        start = time.perf_counter()
        with warnings.catch_warnings(action="ignore"):
            result = work(*arguments)
        times.append(time.perf_counter() - start)
    return min(times), result
