"""Own models and their derived duals, against Clarabel through CVXPY.

Run as `python benchmarks/models.py [ROWS] [--gaussian | --digits | --cones]`. Times are CPU seconds
on one thread, from a fresh model, so both include CVXPY's compilation.

`--digits` times kernel Crammer–Singer on 300 digits in 10 classes, written in two ways, and gives
svmqp's peak memory. `--cones` times ten conic models on the breast cancer data, scaled and not.
"""

import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path

import cvxpy as cp
import numpy as np
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.preprocessing import scale
from threadpoolctl import threadpool_limits

import svmqp
from svmqp.machines import Declaration, Multiclass

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

FEATURES, CLASSES = 50, 3
HEADER = "| Model | svmqp | Clarabel | Ratio | Objectives differ by |"
RSS_BYTES = 1 if sys.platform == "darwin" else 1024


def hinge(plane, y, C, penalty, **more):
    xi = cp.Variable(len(y), name="xi")
    constraints = {"margin": cp.multiply(y, plane.f) >= 1 - xi, "slack": xi >= 0} | more
    return svmqp.Model(cp.Minimize(penalty + C * cp.sum(xi)), constraints, plane=plane, y=y)


def signs(labels):
    return np.where(labels == labels[0], 1.0, -1.0)


def l1(X, labels, C):
    plane = svmqp.Plane(X)
    return hinge(plane, signs(labels), C, cp.norm1(plane.w))


def elastic_net(X, labels, C):
    plane = svmqp.Plane(X)
    return hinge(plane, signs(labels), C, cp.norm1(plane.w) + plane.norm_squared / 2)


def pinball(X, labels, C, kernel=None):
    plane, y = svmqp.Plane(X, kernel=kernel), signs(labels)
    xi, shortfall = cp.Variable(len(y), name="xi"), 1 - cp.multiply(y, plane.f)
    constraints = {"short": xi >= shortfall, "beyond": xi >= -0.5 * shortfall}
    cost = plane.norm_squared / 2 + C * cp.sum(xi)
    return svmqp.Model(cp.Minimize(cost), constraints, plane=plane, y=y)


def gaussian_pinball(X, labels, C):
    return pinball(X, labels, C, svmqp.Gaussian(gamma=1 / X.shape[1]))


def crammer_singer(X, labels, C):
    own = (labels[:, None] == np.unique(labels)).astype(float)
    W, xi = cp.Variable((X.shape[1], own.shape[1]), name="W"), cp.Variable((len(X), 1), name="xi")
    lead = cp.sum(cp.multiply(own, X @ W), axis=1, keepdims=True) - X @ W
    cost = cp.sum_squares(W) / 2 + C * cp.sum(xi)
    return svmqp.Model(cp.Minimize(cost), {"margin": lead >= 1 - own - xi})


def fair(X, labels, C):
    """f may hardly covary with a group, here the upper half in the first feature."""
    plane, group = svmqp.Plane(X), X[:, 0] > np.median(X[:, 0])
    covariance = (group - group.mean()) @ plane.f / len(X)
    limits = {"above": covariance <= 0.01, "below": covariance >= -0.01}
    return hinge(plane, signs(labels), C, plane.norm_squared / 2, **limits)


MODELS = [l1, elastic_net, pinball, crammer_singer, fair]


def timed(solve, make, repeats):
    best = np.inf
    for _ in range(repeats):
        model, start = make(), time.process_time()
        result = solve(model)
        best = min(best, time.process_time() - start)
    return best, result


def digits_with_scores(X, labels, kernel):
    """The gallery's class, which has a variable for each score."""
    from gallery import page

    return svmqp.Primal(page.CrammerSinger(), X, labels, kernel=kernel, intercept="none")


def digits_plain(X, labels, kernel):
    return svmqp.Primal(PlainCrammerSinger(), X, labels, kernel=kernel, intercept="none")


class PlainCrammerSinger(Multiclass):
    """Each plane's f is in the constraints themselves."""

    C: float = 1.0

    def primal(self, planes, rows):
        xi = cp.Variable(len(rows), name="xi")
        own = sum(cp.multiply(rows.y == k, plane.f) for k, plane in enumerate(planes))
        constraints = {
            f"margin_{k}": own - plane.f >= 1.0 * (rows.y != k) - xi
            for k, plane in enumerate(planes)
        }
        cost = sum(plane.norm_squared for plane in planes) / 2 + rows.costs @ xi
        return Declaration(cp.Minimize(cost), constraints=constraints)


def digits_row(build):
    """Return a row of the table. Run it in a new process, whose peak memory is then svmqp's."""
    X, labels = (part[:300] for part in load_digits(return_X_y=True))

    def make():
        return build(X / 16, labels, svmqp.Gaussian(gamma=0.1))

    with threadpool_limits(1):
        ours, s = timed(svmqp.solve, make, 1)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * RSS_BYTES
        peer, value = timed(lambda model: model.problem.solve(cp.CLARABEL, max_threads=1), make, 1)
    return f"{table_row(build.__name__, ours, peer, s, value)} {peak / 1e9:.2f} |"


def conic_problems():
    """Yield the name of each conic model, and a function that poses it on given rows and signs."""
    from conic.test_conic_models import MODELS
    from gallery import CONIC, PRIMALS

    for name in CONIC:
        yield name, partial(svmqp.Primal, PRIMALS[name].machine)
    for name, write in MODELS.items():

        def pose(X, y, write=write):
            plane = svmqp.Plane(X)
            cost, constraints = write(plane.w, cp.multiply(y, plane.f))
            return svmqp.Model(cp.Minimize(cost), constraints, plane=plane, y=y)

        yield name, pose


def conic_table():
    X, labels = load_breast_cancer(return_X_y=True)
    print(f"{HEADER}\n{'|---' * 5}|")
    ratios = []
    for (name, pose), (kind, rows) in product(conic_problems(), (("", scale(X)), (", raw", X))):
        make = partial(pose, rows, signs(labels))
        ours, s = timed(svmqp.solve, make, 3)
        peer, value = timed(lambda model: model.problem.solve(cp.CLARABEL), make, 3)
        print(table_row(name + kind, ours, peer, s, value), flush=True)
        ratios.append(ours / peer)
    print(f"\nGeometric mean {np.exp(np.log(ratios).mean()):.1f}, worst {max(ratios):.1f}")


def table_row(name, ours, peer, solution, value):
    difference = abs(solution.primal_objective / value - 1)
    return f"| {name} | {ours:.2f} | {peer:.2f} | {ours / peer:.1f} | {difference:.0e} |"


def main():
    if "--cones" in sys.argv:
        return conic_table()
    if "--digits" in sys.argv:
        print(f"{HEADER} Peak GB |\n{'|---' * 6}|")
        with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
            for row in pool.map(digits_row, [digits_with_scores, digits_plain]):
                print(row, flush=True)
        return
    rows = next((int(word) for word in sys.argv[1:] if word.isdigit()), 2000)
    rng = np.random.default_rng(0)
    labels = rng.integers(CLASSES, size=rows)
    X = rng.normal(size=(rows, FEATURES)) + 0.25 * rng.normal(size=(CLASSES, FEATURES))[labels]
    print(f"{HEADER}\n{'|---' * 5}|")
    for build in [gaussian_pinball] if "--gaussian" in sys.argv else MODELS:
        repeats = 1 if build is gaussian_pinball else 2
        for side, make in (
            ("", lambda build=build: build(X, labels, 1.0)),
            (", dual", lambda build=build: build(X, labels, 1.0).dual()),
        ):
            ours, s = timed(svmqp.solve, make, repeats)
            peer, value = timed(lambda model: model.problem.solve(cp.CLARABEL), make, repeats)
            print(table_row(build.__name__ + side, ours, peer, s, value), flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
