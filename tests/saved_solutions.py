"""Solutions that a release saved in formats 2 to 4, and all that it said of each.

With the release first on PYTHONPATH, `python tests/saved_solutions.py` adds those that
`cases/formats_2_to_4` lacks. A file that is there must never be written again.
"""

import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd
import scipy.sparse as sp

import svmqp
from svmqp import machines

FOLDER = Path(__file__).parent / "cases/formats_2_to_4"
X = np.random.default_rng(0).normal(size=(12, 2)).round(2)
Y, THREE = np.where(X[:, 0] + X[:, 1] ** 2 > 0.3, 1, -1), np.tile(["b", "a", "c"], 4)
REAL, WEIGHTS = 100 + X[:, 0] + np.sin(3 * X[:, 1]), np.arange(12) % 4
Z, RBF = np.array([[0.5, -1.0], [2.0, 0.25]]), svmqp.Gaussian(gamma=0.5)
FRAME = pd.DataFrame(X, columns=["u", "v"], index=pd.date_range("2020-01-01", periods=12))


# A lambda, since a solution's report shows the function's name.
quadratic = lambda A, B: (A @ B.T + 1) ** 2  # noqa: E731


@dataclass(frozen=True, kw_only=True)
class Pinball(machines.Classifier):
    C: float = 1.0
    tau: float = 0.3

    def primal(self, plane, rows):
        u = 1 - cp.multiply(rows.y, plane.f)
        loss = rows.costs @ cp.maximum(u, -self.tau * u)
        return machines.Declaration(cp.Minimize(plane.norm_squared / 2 + loss))

    def terms(self, rows):
        return [
            machines.Term(target=rows.y, cap=rows.costs, sign=rows.y, floor=-self.tau * rows.costs)
        ]


def load(path):
    """The file's name says which code it needs."""
    code = {"kernel": quadratic} if "callable" in path.stem else {}
    return svmqp.load(path, **code | ({"machine": Pinball} if "pinball" in path.stem else {}))


def contents(s, name):
    """What a user can read of a solution, as plain values."""
    found = {"to_dict": s.to_dict()}
    if "no_plane" not in name:
        rows = Z @ X.T if "precomputed" in name else Z
        found |= {"decision": s.decision_function(rows), "predict": s.predict(rows)}
    if isinstance(s, svmqp.Solution):
        found |= {"values": dict(s.values), "multipliers": dict(s.multipliers), "tol": s.tol}
        if "no_plane" not in name:
            frame = s.to_frame()
            found |= {"index": [*map(str, frame.index)], "frame": frame.to_dict("list")}
    return json.loads(json.dumps(found, default=lambda array: array.tolist()))


def by_command(*options):
    """Only the command line makes a one-against-one result."""
    with tempfile.TemporaryDirectory() as folder:
        FRAME.assign(label=THREE).to_csv(Path(folder, "data.csv"), index=False)
        command = [sys.executable, "-m", "svmqp", "solve", "data.csv", "--save", "s.npz", *options]
        subprocess.run(command, cwd=folder, capture_output=True, check=False)
        return svmqp.load(Path(folder, "s.npz"))


def l1_model(rows, **options):
    plane, xi = svmqp.Plane(rows, **options), cp.Variable(12, name="xi")
    constraints = {"margin": cp.multiply(Y, plane.f) >= 1 - xi, "slack": xi >= 0}
    cost = cp.norm1(plane.w) / 10 + plane.norm_squared + cp.sum(xi)
    return svmqp.Model(cp.Minimize(cost), constraints, plane=plane, y=Y)


def problems():
    x, plane = cp.Variable(2, name="x"), svmqp.Plane(X)
    planes = [svmqp.Plane(X) for _ in "abc"]
    fits = [
        p.norm_squared + cp.sum_squares(p.f - (c == THREE))
        for p, c in zip(planes, "abc", strict=True)
    ]
    primal, dual = svmqp.SoftMarginPrimal(X, Y), svmqp.KernelDual(X, Y, kernel=RBF)
    squared = machines.EpsilonSVR(loss="squared_epsilon_insensitive")
    least_absolute = cp.Minimize(plane.norm_squared + cp.norm1(plane.f - REAL))
    return {
        "2_nu_svc_frame": svmqp.Dual(machines.NuSVC(nu=0.4), FRAME, np.where(Y > 0, "yes", "no")),
        "2_huber_weighted": svmqp.Primal(
            machines.HuberHinge(), X, Y, sample_weight=WEIGHTS, class_weight="balanced"
        ),
        "2_least_squares": svmqp.Dual(machines.LeastSquares(), X, Y, intercept="penalized"),
        "2_epsilon_svr_sparse": svmqp.Primal(machines.EpsilonSVR(), sp.csr_array(X), REAL),
        "2_squared_svr": svmqp.Dual(squared, X, REAL, kernel=svmqp.Cauchy(sigma=2)),
        "2_nu_svr_callable": svmqp.Dual(machines.NuSVR(), X, REAL, kernel=quadratic),
        "2_quantile_precomputed": svmqp.Dual(
            machines.QuantileRegression(tau=0.7), X @ X.T, REAL, kernel=svmqp.Precomputed()
        ),
        "2_one_class": svmqp.Primal(machines.OneClass(), X, kernel=RBF),
        "2_svdd": svmqp.Dual(machines.SVDD(C=0.3), X, kernel=svmqp.Laplacian(gamma=1)),
        "2_pinball": svmqp.Dual(Pinball(C=2), X, Y, kernel=RBF),
        "2_extended": svmqp.KernelDual(X + 1e3, Y, kernel=svmqp.Polynomial(3, offset=1)),
        "2_raw": svmqp.Primal(machines.NuSVR(), X, REAL),
        "2_raw_callable": svmqp.Primal(machines.EpsilonSVR(), X, REAL, kernel=quadratic),
        "4_model_frame": l1_model(FRAME),
        "4_model_callable": l1_model(X, kernel=quadratic),
        "4_regression": svmqp.Model(least_absolute, {}, plane=plane, y=REAL),
        "4_planes": svmqp.Model(cp.Minimize(sum(fits)), {}, plane=planes, y=THREE),
        "4_no_plane": svmqp.Model(cp.Maximize(x[0] - cp.sum_squares(x)), {"sum": cp.sum(x) == 3}),
        "4_modified_primal": primal.modify({"cap": primal.variables["w"] <= 0.3}),
        "4_modified_dual": dual.modify({"cap": dual.variables["alpha"][0] <= 0.1}),
        "4_modified_pinball": svmqp.Primal(Pinball(), X, Y).modify(),
        "4_derived": l1_model(X).dual(),
        "4_extended": svmqp.SoftMarginPrimal(X + 1e9, Y).modify(),
        "4_raw": l1_model(X),
    }


def solutions():
    for name, problem in problems().items():
        rough = {"refine": False, "solver_options": {"max_iter": 30}} if "raw" in name else {}
        yield name, svmqp.solve(problem, **rough)
    yield "3_text_labels", by_command("--class-weight", "a=2")
    yield "3_nu_svc", by_command("--machine", "NuSVC", "--kernel", "gaussian", "--gamma", "1")
    yield "3_raw", by_command("--no-refine", "--solver", "SCS")


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name, s in solutions():
        if not (FOLDER / f"{name}.npz").exists():
            s.save(FOLDER / f"{name}.npz")
            (FOLDER / f"{name}.json").write_text(json.dumps(contents(s, name)) + "\n")
