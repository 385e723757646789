"""Seeded small problems for every machine and variant, each judged against a proof.

    python tests/stress.py FIRST LAST [--extreme] [--own]

Ordinary ones have unscaled columns, ties, repeated rows, weights and the usual grid of C and γ.
With --own, each machine passes for one that a user wrote.
"""

import math
import sys
from collections import defaultdict

import numpy as np
from support import declare, textbook_gram

import svmqp
from svmqp import machines

FINEST = 2.3e-16  # a tolerance that sends nearly every problem to the precise finish


def _rows(rng, extreme):
    n, d = int(2 ** rng.uniform(2, 6.3)), int(rng.integers(1, 8))
    X = rng.normal(size=(n, d))
    signal = X @ rng.normal(size=d) + rng.choice([0, 0.3, 3]) * rng.normal(size=n)
    if rng.random() < 0.3:
        X, signal = np.round(2 * X), np.round(signal)
    if rng.random() < 0.2:
        X[: n // 4] = X[rng.integers(n, size=n // 4)]
    if rng.random() < 0.6:
        X = (X + rng.choice([0, 3, 30], d)) * 10 ** rng.uniform(
            *((-8, 6) if extreme else (-2, 3)), d
        )
    return X, signal


def _kernel(rng, extreme, d):
    gamma = 2.0 ** rng.integers(*((-30, 15) if extreme else (-15, 4)))
    polynomial = svmqp.Polynomial(int(rng.integers(2, 5)), gamma=1 / d, offset=int(rng.integers(2)))
    radial = (
        svmqp.Gaussian(gamma=gamma),
        svmqp.Laplacian(gamma=gamma),
        svmqp.Cauchy(sigma=gamma**-0.5),
    )
    return [svmqp.Linear(), polynomial, *radial][rng.choice(5, p=[0.25, 0.2, 0.35, 0.1, 0.1])]


def problem(seed, extreme=False, own=False):
    rng = np.random.default_rng([seed, extreme, 2])
    X, signal = _rows(rng, extreme)
    n, C = len(X), 2.0 ** rng.integers(*((-30, 41) if extreme else (-5, 16)))
    y = signal.argsort().argsort() >= max(1, int(n * rng.choice([0.5, 0.3, 0.1])))
    weights = rng.choice([0, 0.1, 1, 3], n) if rng.random() < 0.3 else np.ones(n)
    weights[[y.argmin(), y.argmax()]] = 1
    options = {"kernel": _kernel(rng, extreme, X.shape[1]), "sample_weight": weights}
    share, kind = rng.choice([1, 0.9, 0.5, 0.05]), seed % 10
    if kind in (0, 1, 4, 5, 6, 7):
        options["intercept"] = str(rng.choice(["free", "free", "none", "penalized"]))
    if kind == 0:
        loss = str(rng.choice(["hinge", "squared_hinge"]))
        machine = machines.CSVC(C=math.inf if rng.random() < 0.1 else C, loss=loss)
    elif kind == 1:
        machine = machines.EpsilonSVR(C=C, epsilon=rng.choice([0, 0.1, 1]))
    elif kind == 2:
        bound = 2 * min(weights[y].sum(), weights[~y].sum()) / weights.sum()
        machine = machines.NuSVC(nu=share * bound)
    elif kind == 3:
        machine = machines.OneClass(nu=share)
    else:
        machine = [
            machines.HuberHinge(C=C, delta=share),
            machines.LeastSquares(C=C),
            machines.QuantileRegression(C=C, tau=0.99 * share),
            machines.EpsilonSVR(C=C, epsilon=1 - share, loss="squared_epsilon_insensitive"),
            machines.NuSVR(C=C, nu=share),
            machines.SVDD(C=1 / (share * weights.sum())),
        ][kind - 4]
    if isinstance(machine, machines.Regressor):
        y = signal * rng.choice([1, 1e3]) + rng.choice([0, 1e6])
    if own:
        changes = {"dual": lambda *arguments: None, "__module__": __name__}
        machine = type("Own", (type(machine),), changes)(**vars(machine))
    if rng.random() < 0.15 and getattr(machine, "C", 1) < math.inf:
        X, options["kernel"] = textbook_gram(options["kernel"], X, X), svmqp.Precomputed()
    return declare(rng.choice(["primal", "dual"]), machine, X, y, **options), weights > 0


def verdict(seed, extreme=False, own=False):
    formulation, included = problem(seed, extreme, own)
    try:
        s = svmqp.solve(formulation, time_limit=20)
        reference = svmqp.solve(formulation, tol=FINEST, start=s, time_limit=20)
    except svmqp.NotSeparableError:
        return "not separable"
    except svmqp.ConvergenceError as error:
        return "undetermined" if "Gram matrix's own entries" in str(error) else "refused"
    except svmqp.InputError:  # the declaration was said to differ from the terms
        return "refused"
    if "no classifier" in str(reference):
        return "right" if "no classifier" in str(s) else "wrong"
    proof = svmqp.certify(reference)
    if formulation.kernel == svmqp.Precomputed():  # indefinite by rounding, so the bounds are wide
        optimum = reference.dual_objective
        assert "in place of" in proof.statement or proof.lower <= optimum + 1e-15 * abs(optimum)
    elif proof.relative_gap < 1e-12 or proof.lower == proof.upper:
        optimum = proof.lower
    else:
        return "not judged"
    f, truth = (answer.decision_values[included] for answer in (s, reference))
    unit = max(np.abs(truth - np.median(truth)).max(), s.evaluation.f_scale)
    plane = np.ptp(f - truth) <= 1e-7 * unit + 4 * np.spacing(np.abs(truth).max())
    errors = np.abs(np.subtract([s.primal_objective, s.dual_objective], optimum))
    return "right" if plane and errors.max() <= 1e-9 * abs(optimum) else "wrong"


def run(seeds, extreme=False, own=False):
    found = defaultdict(list)
    for seed in seeds:
        found[verdict(seed, extreme, own)].append(seed)
    return found


if __name__ == "__main__":
    for name, seeds in sorted(
        run(range(*map(int, sys.argv[1:3])), "--extreme" in sys.argv, "--own" in sys.argv).items()
    ):
        print(name, len(seeds), *(seeds[:20] if name in ("wrong", "refused", "not judged") else ()))
