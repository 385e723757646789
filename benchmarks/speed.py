"""Time svmqp beside its peers: python benchmarks/speed.py [gaussian linear small scaling path]"""

import multiprocessing
import resource
import sys
from functools import partial

import numpy as np
from problems import load
from solvers import SOLVERS, ours, textbook, timed

import svmqp

LINEAR = svmqp.Linear()


def table(problems, solvers):
    """Seconds and the recomputed relative gap, and our time over each peer's."""
    print(f"\n| Problem | {' | '.join(solvers)} |\n{'|---' * (len(solvers) + 1)}|")
    ratios = []
    for name, problem in problems.items():
        cells, times = [], []
        for solver in solvers.values():
            seconds, answer = timed(solver, problem)
            primal, dual = problem.objectives(*answer)
            cells.append(f"{seconds:.3g} s ({abs(primal - dual) / primal:.0e})")
            times.append(seconds)
        ratios.append(times[0] / np.array(times[1:]))
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    means = zip(np.exp(np.log(ratios).mean(axis=0)), np.max(ratios, axis=0), strict=True)
    cells = [f"{mean:.2f} (worst {worst:.2f})" for mean, worst in means]
    print(f"| Our time over theirs, geometric mean | | {' | '.join(cells)} |")


def chosen(*names):
    return {name: SOLVERS[name] for name in names if name in SOLVERS}


def gaussian():
    gammas = {"a5a": 0.05, "a9a": 0.05, "magic_telescope.csv": 0.1, "20,000 × 20": 0.05}
    problems = {name: load(name, svmqp.Gaussian(gamma=gamma)) for name, gamma in gammas.items()}
    table(problems, chosen("svmqp", "SVC", "intelex, tol 1e-9"))


def linear():
    names = ["a9a", "w8a", "magic_telescope.csv", "100,000 × 20"]
    table({name: load(name, LINEAR) for name in names}, chosen("svmqp", "PIQP"))


def small():
    """Each repeat builds a new formulation on the same rows, as a search over C does."""
    names = ["heart_scale", "sonar_scale", "ionosphere_scale"]
    table({f"{name}, primal": load(name, LINEAR) for name in names}, chosen("svmqp", "OSQP", "SVC"))
    duals = {f"{name}, linear dual": load(name, LINEAR) for name in names}
    duals |= {f"{name}, Gaussian dual": load(name, svmqp.Gaussian(gamma=1 / 13)) for name in names}
    solvers = {
        "svmqp": partial(ours, dual=True),
        "OSQP": partial(textbook, solver="OSQP", dual=True),
    }
    table(duals, solvers | chosen("SVC"))


def _measure(rows, kernel):
    seconds = timed(ours, load(f"{rows:,} × 20", kernel))[0]
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit


def scaling():
    print(
        "\n| Kernel | Rows | Time | Peak memory | Time over the row above |\n|---|---|---|---|---|"
    )
    sizes = [(LINEAR, (10**5, 10**6)), (svmqp.Gaussian(gamma=0.05), (5000, 50_000, 200_000))]
    for kernel, rows in sizes:
        before = None
        for n in rows:
            with multiprocessing.get_context("spawn").Pool(1) as fresh:  # for a true peak
                seconds, peak = fresh.apply(_measure, (n, kernel))
            growth, before = f"{seconds / before:.0f}" if before else "", seconds
            print(
                f"| {type(kernel).__name__} | {n:,} | {seconds:.2f} s | {peak:.0f} MiB | {growth} |"
            )


def path():
    problem = load("mixture.csv", svmqp.Gaussian(gamma=1))
    dual = partial(svmqp.KernelDual, problem.X, problem.y, kernel=problem.kernel)
    whole, found = timed(lambda: svmqp.regularization_path(dual(), 0.01, 1e4, progress=False))
    apart = timed(lambda: [svmqp.solve(dual(C)) for C in np.geomspace(0.01, 1e4, 50)])[0]
    print(
        f"\nPath: {len(found.breakpoints)} breakpoints in {whole:.2f} s; 50 solves: {apart:.2f} s"
    )


PARTS = {"scaling": scaling, "gaussian": gaussian, "linear": linear, "small": small, "path": path}

if __name__ == "__main__":
    # A child process inherits our peak memory, so that is measured first.
    for part in sorted(sys.argv[1:] or PARTS, key=list(PARTS).index):
        PARTS[part]()
