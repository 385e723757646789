"""Seeded answers with known faults, and what `audit` makes of them.

A fault is planted as a solver's author would make it: by solving another problem, or by writing
the answer down wrongly. Whether the answer is then wrong is decided by the textbook objectives
below. Nothing here uses svmqp.oracle, but for `audit` and `Candidate`.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from support import textbook_gram

import svmqp
from svmqp import machines

TOL = 1e-4
DIGITS = 10  # of every number in half of the answers, as if read from a file
SYMPTOMS = {"box_violated", "equality_violated", "margin_violated", "not_converged"}


@dataclass(frozen=True)
class Problem:
    machine: object
    X: np.ndarray
    y: np.ndarray
    kernel: object
    weights: np.ndarray
    intercept: str = "free"

    def declared(self):
        y = None if self.is_a("OneClass") else self.y
        options = {"kernel": self.kernel, "sample_weight": self.weights}
        return svmqp.Dual(self.machine, self.X, y, intercept=self.intercept, **options)

    def is_a(self, *names):
        return type(self.machine).__name__ in names

    @property
    def classifies(self):
        return isinstance(self.machine, machines.Classifier)

    def with_machine(self, **changes):
        return replace(self, machine=replace(self.machine, **changes))


def problem(rng):
    n, d = int(rng.integers(15, 50)), int(rng.integers(2, 6))
    X = rng.normal(size=(n, d))
    signal = X @ rng.normal(size=d) + np.sin(2 * X[:, 0]) + rng.normal(size=n) + 1
    if rng.random() < 0.4:
        X = (X + rng.choice([0, 3], d)) * 10 ** rng.uniform(-1, 2, d)
    gamma, C = 2 ** rng.uniform(-2, 2) / X.var(axis=0).sum(), 10 ** rng.uniform(-1, 2)
    kernel = [
        svmqp.Linear(),
        svmqp.Polynomial(int(rng.integers(2, 4)), gamma=gamma, offset=1),
        svmqp.Gaussian(gamma=gamma),
        svmqp.Laplacian(gamma=gamma**0.5),
        svmqp.Cauchy(sigma=gamma**-0.5),
    ][rng.choice(5, p=[0.35, 0.25, 0.2, 0.1, 0.1])]
    nu = rng.uniform(0.2, 0.5)
    machine = [
        machines.CSVC(C=C),
        machines.CSVC(C=C, loss="squared_hinge"),
        machines.EpsilonSVR(C=C, epsilon=0.3),
        machines.NuSVC(nu=nu),
        machines.NuSVR(C=C, nu=nu),
        machines.OneClass(nu=nu),
        machines.QuantileRegression(C=C, tau=nu),
        machines.HuberHinge(C=C, delta=nu),
        machines.LeastSquares(C=C),
    ][rng.choice(9, p=[0.26, 0.1, 0.16, 0.08, 0.08, 0.08, 0.08, 0.08, 0.08])]
    labels = np.where(signal > np.quantile(signal, rng.uniform(0.35, 0.65)), 1.0, -1.0)
    weights = [np.ones(n), np.where(labels > 0, 3.0, 1.0), rng.choice([0.5, 1, 2], n)]
    y = labels if isinstance(machine, machines.Classifier) else signal
    return Problem(machine, X, y, kernel, weights[rng.choice(3, p=[0.5, 0.25, 0.25])])


# The textbook's objectives, with a free intercept


def primal(p, f, b, w_squared):
    m, y, n = p.machine, p.y, p.weights.sum()
    costs, u, miss = getattr(m, "C", 1) * p.weights, np.maximum(1 - y * f, 0), y - f
    plus = lambda values: np.maximum(values, 0)  # noqa: E731
    loss = {
        "CSVC": lambda: costs @ (u if m.loss == "hinge" else u * u),
        "HuberHinge": lambda: costs @ np.where(u < m.delta, u * u / 2 / m.delta, u - m.delta / 2),
        "LeastSquares": lambda: costs @ (1 - y * f) ** 2,
        "EpsilonSVR": lambda: costs @ plus(abs(miss) - m.epsilon),
        "QuantileRegression": lambda: costs @ np.maximum(m.tau * miss, (m.tau - 1) * miss),
        "NuSVC": lambda: min(costs @ plus(rho - y * f) - m.nu * n * rho for rho in y * f),
        "NuSVR": lambda: min(costs @ plus(abs(miss) - e) + m.C * m.nu * n * e for e in abs(miss)),
        "OneClass": lambda: costs @ plus(-f) + m.nu * n * b,
    }
    return w_squared / 2 + loss[type(m).__name__]()


def dual(p, K, beta):
    """The objective, and the relative miss of the constraints."""
    m, y, n = p.machine, p.y, p.weights.sum()
    costs, size = getattr(m, "C", 1) * p.weights, abs(beta).sum()
    alpha = y * beta if p.classifies else beta
    gain, low, high = {
        "CSVC": lambda: (
            (y @ beta, 0, 1)
            if m.loss == "hinge"
            else (y @ beta - beta**2 @ (0.25 / costs), 0, math.inf)
        ),
        "HuberHinge": lambda: (y @ beta - beta**2 @ (m.delta / 2 / costs), 0, 1),
        "LeastSquares": lambda: (y @ beta - beta**2 @ (0.25 / costs), -math.inf, math.inf),
        "EpsilonSVR": lambda: (y @ beta - m.epsilon * size, -1, 1),
        "QuantileRegression": lambda: (y @ beta, m.tau - 1, m.tau),
        "NuSVC": lambda: (0, 0, 1),
        "NuSVR": lambda: (y @ beta, -1, 1),
        "OneClass": lambda: (0, 0, 1),
    }[type(m).__name__]()
    misses = [abs(alpha - np.clip(alpha, low * costs, high * costs)).max() / abs(beta).max()]
    misses.append(abs(beta.sum() - (m.nu * n if p.is_a("OneClass") else 0)) / size)
    if p.is_a("NuSVC", "NuSVR"):
        excess = 1 - m.nu * costs.sum() / size
        misses.append(abs(excess) if p.classifies else excess)
    return gain - beta @ K @ beta / 2, max(misses)


def error(p, best, answer):
    K, errors = textbook_gram(p.kernel, p.X, p.X), []
    if (beta := answer.get("dual_coef")) is not None:
        value, miss = dual(p, K, beta)
        errors += [(best - value) / abs(best), miss]
    if (b := answer.get("b")) is not None:
        w = answer.get("w")
        g, w_squared = (K @ beta, beta @ K @ beta) if w is None else (p.X @ w, w @ w)
        errors.append((primal(p, g + b, b, w_squared) - best) / abs(best))
    return max(errors)


# Faults in the problem. Each returns the problem that was solved instead, or a false value.


def _factor(rng, least=1.5, most=10):
    return math.exp(rng.choice([-1, 1]) * rng.uniform(math.log(least), math.log(most)))


def _parameter(name, most):
    return lambda p, rng: (
        hasattr(p.machine, name)
        and p.with_machine(**{name: getattr(p.machine, name) * _factor(rng, 1.3, most)})
    )


def _intercept(name):
    return lambda p, rng: name in p.machine.intercepts and replace(p, intercept=name)


def _loss(before, after):
    return lambda p, rng: getattr(p.machine, "loss", "") == before and p.with_machine(loss=after)


def _polynomial(change):
    return lambda p, rng: (
        type(p.kernel) is svmqp.Polynomial
        and replace(p, kernel=replace(p.kernel, **change(p, rng)))
    )


def _width(p, rng):
    name = "sigma" if isinstance(p.kernel, svmqp.Cauchy) else "gamma"
    kernel = replace(p.kernel, **{name: getattr(p.kernel, name) * _factor(rng)})
    return not isinstance(kernel, svmqp.Linear) and replace(p, kernel=kernel)


def _family(p, rng):
    gamma = _factor(rng, 1, 3) / p.X.var(axis=0).sum()
    kernels = [svmqp.Linear(), svmqp.Gaussian(gamma=gamma), svmqp.Laplacian(gamma=gamma**0.5)]
    if type(p.kernel) is not svmqp.Polynomial:
        kernels.append(svmqp.Polynomial(3, gamma=1 / p.X.shape[1]))
    others = [kernel for kernel in kernels if type(kernel) is not type(p.kernel)]
    return replace(p, kernel=others[rng.integers(len(others))])


IN_THE_KERNEL = {
    "wrong_kernel_scale": _width,
    "wrong_degree": _polynomial(lambda p, rng: {"degree": p.kernel.degree + rng.choice([-1, 1])}),
    "wrong_offset": _polynomial(lambda p, rng: {"offset": rng.choice([0, _factor(rng)])}),
    "wrong_kernel": _family,
}
IN_THE_PROBLEM = IN_THE_KERNEL | {
    "wrong_C": _parameter("C", 30),
    "wrong_epsilon": _parameter("epsilon", 3),
    "wrong_nu": _parameter("nu", 1.9),
    "wrong_tau": _parameter("tau", 1.9),
    "wrong_delta": _parameter("delta", 3),
    "weights_ignored": lambda p, rng: np.ptp(p.weights) and replace(p, weights=p.weights**0),
    "no_intercept": _intercept("none"),
    "penalized_intercept": _intercept("penalized"),
    "squared_hinge": _loss("hinge", "squared_hinge"),
    "plain_hinge": _loss("squared_hinge", "hinge"),
    "squared_loss": _loss("epsilon_insensitive", "squared_epsilon_insensitive"),
}

# Faults in writing it down: the parts that each needs, whom it can befall, and what it changes.
IN_THE_ANSWER = {
    "labels_flipped": ("", "classifier", lambda a, rng: {k: -v for k, v in a.items()}),
    "alpha_signed": ("dual_coef", "classifier", lambda a, rng: {"dual_coef": abs(a["dual_coef"])}),
    "dual_coef_sign": ("dual_coef", "regressor", lambda a, rng: {"dual_coef": -a["dual_coef"]}),
    "wrong_scale": ("", "scale-free", lambda a, rng: _times(a, _factor(rng))),
    "support_off_by_one": (
        "dual_coef",
        "any",
        lambda a, rng: {"dual_coef": np.roll(a["dual_coef"], rng.choice([-1, 1]))},
    ),
    "row_order": (
        "dual_coef",
        "any",
        lambda a, rng: {"dual_coef": rng.permutation(a["dual_coef"])},
    ),
    "w_inconsistent": ("w dual_coef", "any", lambda a, rng: {"w": a["w"] * _factor(rng)}),
    "intercept_sign": ("b", "any", lambda a, rng: {"b": -a["b"]}),
    "intercept_wrong": ("b", "any", lambda a, rng: {"b": a["b"] + _factor(rng, 1, 5) / 2}),
}
FAULTS = [*IN_THE_PROBLEM, "not_converged", *IN_THE_ANSWER]
# Two of these would be one fault, or none.
ALIKE = [
    set(IN_THE_KERNEL),
    {"no_intercept", "penalized_intercept"},
    {"intercept_sign", "intercept_wrong", "no_intercept"},
    {"support_off_by_one", "row_order"},
    {"labels_flipped", "alpha_signed"},
    {"squared_hinge", "plain_hinge"},
]


def _times(answer, factor):
    return {name: factor * part for name, part in answer.items()}


def _applies(fault, p, parts):
    if fault in IN_THE_PROBLEM:
        possible = IN_THE_PROBLEM[fault](p, np.random.default_rng(0))
        return bool(possible) and not (fault in IN_THE_KERNEL and "w" in parts)
    if fault == "not_converged":
        return True
    if fault == "alpha_signed" and p.is_a("LeastSquares"):  # its α has either sign
        return False
    needs, whom, _ = IN_THE_ANSWER[fault]
    kinds = {
        "classifier": p.classifies,
        "regressor": isinstance(p.machine, machines.Regressor),
        "scale-free": p.is_a("NuSVC", "OneClass"),
    }
    return kinds.get(whom, True) and set(needs.split()) <= set(parts)


def _answer(p, parts, faults, seed):
    rngs = {fault: np.random.default_rng([seed, FAULTS.index(fault)]) for fault in faults}
    for fault in filter(IN_THE_PROBLEM.get, faults):
        p = IN_THE_PROBLEM[fault](p, rngs[fault])
    s = svmqp.solve(p.declared(), strategy="working_set")
    answer = {name: np.array(getattr(s, name)) for name in parts}
    if rng := rngs.get("not_converged"):  # part of the way from another feasible point
        start = svmqp.solve(replace(p, X=rng.permutation(p.X)).declared(), strategy="working_set")
        left = 10 ** rng.uniform(-2, 0)
        answer = {k: part + left * (getattr(start, k) - part) for k, part in answer.items()}
    for fault in filter(IN_THE_ANSWER.get, faults):
        answer |= IN_THE_ANSWER[fault][2](answer, rngs[fault])
    printed = np.vectorize(lambda value: float(f"{value:.{DIGITS}g}"))
    return {name: printed(part) if seed % 2 else part for name, part in answer.items()}


@dataclass(frozen=True)
class Outcome:
    seed: int
    faults: tuple
    left_out: str = ""
    passed: bool = False
    codes: tuple = ()
    effective: tuple = ()
    """Those of the faults that alone would make the answer wrong."""
    alternatives: tuple = ()
    """The codes that an "ambiguous" finding offers."""

    def _covers(self, codes):
        return set(self.effective) <= set(codes) and bool(set(self.faults) & set(codes))

    @property
    def named(self):
        """Outright, and not as one of several."""
        return self._covers(self.codes)

    @property
    def offered(self):
        """Only as one of several."""
        return not self.named and self._covers(self.codes + self.alternatives)

    @property
    def misnamed(self):
        """A false cause is stated, or alternatives of which none is true."""
        all_false = self.alternatives and not set(self.alternatives) & set(self.faults)
        return bool(set(self.codes) - set(self.faults) - SYMPTOMS - {"ambiguous"} or all_false)


def drawn(seed, count):
    """The first fault is taken in turn, on the first random problem that it can befall."""
    rng, first = np.random.default_rng([seed, count]), FAULTS[seed // 2 % len(FAULTS)]
    while True:
        p = problem(rng)
        forms = ["dual_coef b", "dual_coef b", "dual_coef", "w b", "w b", "w b", "w b dual_coef"]
        parts = forms[rng.integers(7 if p.kernel == svmqp.Linear() else 3)].split()
        faults = {first, *rng.choice(FAULTS, count - 1).tolist()}
        distinct = len(faults) == count and all(len(faults & alike) < 2 for alike in ALIKE)
        if distinct and all(_applies(fault, p, parts) for fault in faults):
            return p, parts, tuple(sorted(faults, key=FAULTS.index))


def outcome(seed, count, diagnose=math.inf):
    p, parts, faults = drawn(seed, count)
    try:
        optimum = svmqp.solve(p.declared(), strategy="working_set")
        answers = {some: _answer(p, parts, some, seed) for some in {(), faults, *zip(faults)}}
    except svmqp.InputError:
        return Outcome(seed, faults, "ν is infeasible")
    best = optimum.dual_objective
    if abs(best) < 1e-12 or not all(np.any(a.get("dual_coef", 1)) for a in answers.values()):
        return Outcome(seed, faults, "the optimum is 0")
    is_wrong = {some: error(p, best, answer) > TOL for some, answer in answers.items()}
    if is_wrong[()]:
        return Outcome(seed, faults, "rounding alone makes it wrong")
    if not is_wrong[faults]:
        return Outcome(seed, faults, "still within tol")
    candidate = svmqp.Candidate(**answers[faults])
    report = svmqp.audit(
        optimum.formulation, candidate, tol=TOL, optimum=optimum, diagnose=diagnose
    )
    effective = tuple(fault for fault in faults if is_wrong[fault,])
    offered = tuple(code for f in report.findings if f.code == "ambiguous" for code in f.causes)
    return Outcome(seed, faults, "", report.passed, report.codes, effective, offered)
