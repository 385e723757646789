"""Every solver on the proven optima: python benchmarks/accuracy.py [FIGURE.png]"""

import json
import multiprocessing
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from problems import load
from solvers import SOLVERS, timed

import svmqp

CASES = json.loads((Path(__file__).parents[1] / "tests/cases/optima.json").read_text())
TIME_LIMIT = 5.0


def problem_of(case):
    arguments = dict(case["kernel"])
    kernel = getattr(svmqp, arguments.pop("name").capitalize())(**arguments)
    return load(case["data"], kernel, case["C"])


def serve(connection):
    """Solve in a process of its own, which can be stopped when a solver runs too long."""
    while True:
        name, problem = connection.recv()
        connection.send("started")
        try:
            connection.send(timed(SOLVERS[name], problem, budget=0.1))
        except Exception:
            connection.send(None)


def measure():
    """For each solver, (seconds, relative error of its plane's objective) on the cases it ends."""
    results, worker = {name: [] for name in SOLVERS}, None
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["solvers", "svmqp.solving.driver"])
    for case in CASES:
        problem = problem_of(case)
        for name in SOLVERS:
            if worker is None:
                ours, theirs = context.Pipe()
                worker = context.Process(target=serve, args=(theirs,), daemon=True)
                worker.start()
            ours.send((name, problem))
            ours.recv()
            if not ours.poll(TIME_LIMIT):
                worker = worker.kill()
            elif (result := ours.recv()) and result[1][0] is not None:
                error = abs(problem.objectives(*result[1])[0] / case["upper"] - 1)
                results[name].append((result[0], error))
    return {name: np.array(rows) for name, rows in results.items()}


def draw(results, path):
    figure, axes = plt.subplots(
        2, 3, figsize=(9, 5.5), sharex=True, sharey=True, layout="constrained"
    )
    peers = [name for name in results if name != "svmqp"]
    for ax, peer in zip(axes.flat, peers, strict=False):
        for name, style in [(peer, {"c": "#D55E00", "marker": "x"}), ("svmqp", {"c": "#0072B2"})]:
            seconds, errors = results[name].T
            label = name if name == "svmqp" else "the solver named"
            ax.scatter(seconds, np.clip(errors, 1e-16, 1), s=20, label=label, **style)
        ax.set(xscale="log", yscale="log", title=f"{peer}: {len(results[peer])} finished")
    figure.supxlabel("seconds")
    figure.supylabel("relative error of the objective, clipped at 1")
    figure.legend(*axes.flat[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    results = measure()
    print(f"| Solver | Done in {TIME_LIMIT:g} s | Within 1e-6 | Within 1e-11 | Worst | Median |")
    print("|---" * 6 + "|")
    for name, rows in results.items():
        seconds, errors = rows.T
        counts = f"{len(rows)} | {sum(errors <= 1e-6)} | {sum(errors <= 1e-11)}"
        print(f"| {name} | {counts} | {errors.max():.0e} | {np.median(seconds):.3f} s |")
    if len(sys.argv) > 1:
        draw(results, sys.argv[1])
