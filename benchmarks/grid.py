"""Time the grid that users search, on one thread: python benchmarks/grid.py [PART ...] [FIGURE.png]

The parts are "classifier", "machines", "cliffs" and "squared".
"""

import sys
import time
import warnings

import numpy as np
from problems import load
from sklearn import svm
from sklearn.preprocessing import scale
from solvers import IntelSVC
from threadpoolctl import threadpool_limits

import svmqp
from svmqp import machines

SETS = {
    "german.numer": 1000,
    "splice_train_test": 2000,
    "spam.csv": 3000,
    "svmguide1": 3089,
    "magic_telescope.csv": 4000,
}
GAMMAS, COSTS, NUS = (-13, -9, -5, -1, 3), (-3, 1, 5, 9, 13), (0.05, 0.1, 0.2, 0.35, 0.5)
CACHE = {"cache_size": 2000}


def sample(name, rows=None):
    problem = load(name, None)
    chosen = np.random.default_rng(0).permutation(len(problem.y))[:rows]
    return scale(problem.dense[chosen]), problem.y[chosen]


def seconds(work, *arguments):
    start = time.process_time()
    with warnings.catch_warnings(action="ignore"):
        work(*arguments)
    return time.process_time() - start


def ours(machine, X, y, gamma):
    return svmqp.solve(
        svmqp.Dual(machine, X, y, kernel=svmqp.Gaussian(gamma=gamma)), progress=False
    )


def cells(machine, peers, X, y, values, gammas=GAMMAS):
    """Seconds by solver, value and γ. `machine` and each peer are made from a value."""
    times = np.empty((1 + len(peers), len(values), len(gammas)))
    for i, value in enumerate(values):
        for j, gamma in enumerate(2.0 ** np.array(gammas)):
            fits = [peer(value).set_params(gamma=gamma, **CACHE).fit for peer in peers]
            times[0, i, j] = seconds(ours, machine(value), X, y, gamma)
            times[1:, i, j] = [seconds(fit, X, y) for fit in fits]
    return times


def line(name, times):
    totals = times.sum(axis=(1, 2))
    peers = " | ".join(f"{total:.1f} s ({totals[0] / total:.2f})" for total in totals[1:])
    print(f"| {name} | {totals[0]:.1f} s | {peers} |", flush=True)
    return totals[0] / totals[1:]


def classifier():
    kinds = [svm.SVC, *([IntelSVC] if IntelSVC else [])]
    peers = [lambda C, kind=kind: kind(C=C) for kind in kinds]
    print("\n| Data | svmqp | SVC | intelex |\n|---|---|---|---|")
    found, ratios = {}, []
    for name, rows in SETS.items():
        found[name] = cells(
            lambda C: machines.CSVC(C=C), peers, *sample(name, rows), 2.0 ** np.array(COSTS)
        )
        ratios.append(line(f"{name}, {rows:,} rows", found[name]))
    print("| Geometric mean | |", *(f"{r:.2f} |" for r in np.exp(np.log(ratios).mean(axis=0))))
    return found


def other_machines():
    print("\n| Problem | svmqp | scikit-learn |\n|---|---|---|")
    abalone, cpu = load("abalone.scale", None), load("cpu.small.arff", None)
    for name, X, y in [
        ("abalone.scale", abalone.dense, abalone.targets),
        ("cpu.small.arff", scale(cpu.dense), scale(cpu.targets)),
    ]:
        make, peer = lambda C: machines.EpsilonSVR(C=C), lambda C: svm.SVR(C=C)
        line(f"ε-SVR, {name}", cells(make, [peer], X, y, (0.125, 2, 32), (-9, -5, -1)))
    X, y = sample("spam.csv")
    make, peer = lambda nu: machines.NuSVC(nu=nu), lambda nu: svm.NuSVC(nu=nu)
    line("ν-SVC, spam.csv", cells(make, [peer], X, y, NUS[1::2] + NUS[-1:], (-9, -5, -1)))
    make, peer = lambda nu: machines.OneClass(nu=nu), lambda nu: svm.OneClassSVM(nu=nu)
    line("One-class, spam.csv", cells(make, [peer], X, None, NUS[::2], (-9, -5, -1)))


def cliffs():
    print("\n| Problem | svmqp | Against |\n|---|---|---|")
    make, peer = lambda C: machines.CSVC(C=C), lambda C: svm.SVC(C=C)
    spam = load("spam.csv", None)
    line(
        "Unscaled spam.csv, γ = 1, C = 10; `SVC`",
        cells(make, [peer], spam.dense, spam.y, [10], [0]),
    )
    line(
        "20,000 × 20, γ = 1, C = 10; `SVC`", cells(make, [peer], *sample("20,000 × 20"), [10], [0])
    )


def squared_hinge():
    print("\n| Data | C = 0.1 | C = 1 | C = 32 |\n|---|---|---|---|")
    sets = dict.fromkeys(["german.numer", "svmguide1", "spam.csv", "a5a"])
    for name, rows in (sets | {"magic_telescope.csv": 8000}).items():
        X, y = sample(name, rows)
        ratios = [
            np.divide(
                *(
                    seconds(ours, machines.CSVC(C=C, loss=loss), X, y, 1 / X.shape[1])
                    for loss in ("squared_hinge", "hinge")
                )
            )
            for C in (0.1, 1, 32)
        ]
        print(f"| {name}, {len(y):,} rows |", *(f"{ratio:.1f} |" for ratio in ratios), flush=True)


def draw(found, path):
    import matplotlib.pyplot as plt
    from matplotlib.colors import LogNorm

    figure, axes = plt.subplots(1, len(found), figsize=(12, 3), sharey=True, layout="constrained")
    for ax, (name, times) in zip(axes, found.items(), strict=True):
        ratios = times[0] / times[1]
        image = ax.imshow(ratios, cmap="RdBu_r", norm=LogNorm(0.05, 20), origin="lower")
        for (i, j), ratio in np.ndenumerate(ratios):
            colour = "white" if abs(np.log(ratio)) > 1.8 else "black"
            ax.text(j, i, f"{ratio:.2f}", ha="center", va="center", size=8, color=colour)
        ax.set(title=name, xlabel="log₂ γ", xticks=range(5), xticklabels=GAMMAS)
    axes[0].set(ylabel="log₂ C", yticks=range(5), yticklabels=COSTS)
    figure.colorbar(image, ax=axes, label="our time over SVC's", shrink=0.8, format="%g")
    figure.savefig(path, dpi=90)


PARTS = {
    "classifier": classifier,
    "machines": other_machines,
    "cliffs": cliffs,
    "squared": squared_hinge,
}

if __name__ == "__main__":
    figures = [word for word in sys.argv[1:] if word.endswith(".png")]
    X, y = sample("2,000 × 20")
    for tol in (1e-9, 1e-15):  # load, or compile, each compiled part once
        svmqp.solve(svmqp.KernelDual(X, y, 100, kernel=svmqp.Gaussian(gamma=0.05)), tol=tol)
    with threadpool_limits(1):
        for part in [word for word in sys.argv[1:] if word in PARTS] or PARTS:
            if (found := PARTS[part]()) and figures:
                draw(found, figures[0])
