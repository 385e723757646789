"""A small SMO and a Pegasos, each with bugs that can be switched on."""

import numpy as np

from svmqp import Candidate, Gaussian


def smo(case, bug=None, steps=200_000):
    *_, last = smo_iterates(case, bug, steps, every=steps)
    return last


def smo_iterates(case, bug=None, steps=200_000, every=1):
    y, C, K = case.y, case.C, case.gram
    if bug == "first label is positive":
        y = y * y[0]
    if bug == "C divided by n":
        C /= len(y)
    if bug == "gamma halved" and isinstance(case.kernel, Gaussian):
        K = Gaussian(gamma=case.kernel.gamma / 2)(case.X)
    if bug == "float32 cache":
        K = K.astype(np.float32).astype(float)
    low, high = np.minimum(C * y, 0), np.maximum(C * y, 0)
    beta, gradient, active = np.zeros(len(y)), y.copy(), np.ones(len(y), bool)
    active[-1] = bug != "skipped last row"
    for count in range(1, 6 if bug == "few iterations" else steps):
        rising, falling = active & (beta < high), active & (beta > low)
        if bug == "wrong working set":
            falling &= beta != 0
            falling[np.argmin(y)] |= not beta.any()
        i = np.argmax(np.where(rising, gradient, -np.inf))
        gain = np.where(falling & rising.any(), gradient[i] - gradient, 0)
        if gain.max() < 1e-10:
            break
        if bug == "no unshrinking" and count % 3 == 0:
            active &= (falling & (gain >= 0)) | (rising & (gradient >= gradient[falling].min()))
        curvature = K[i, i] + K.diagonal() - 2 * K[i]
        j = np.argmax(np.maximum(gain, 0) ** 2 / np.maximum(curvature, 1e-12))
        if bug == "no guard on curvature":
            with np.errstate(all="ignore"):
                beta[i] += 0 * gain[j] / curvature[j]
        step = min(gain[j] / max(curvature[j], 1e-12), high[i] - beta[i], beta[j] - low[j])
        own = step
        if bug == "second variable not clipped":
            own = step = min(gain[j] / max(curvature[j], 1e-12), high[i] - beta[i])
        if bug == "variables clipped separately":
            own = min(gain[j] / max(curvature[j], 1e-12), high[i] - beta[i])
        beta[i] += own
        beta[j] -= step
        change = own * K[i] - step * K[j]
        if bug == "stale gradient":  # rows whose α has reached C are no longer updated
            change[np.abs(beta) == C] = 0
        gradient -= change
        if count % every == 0:
            yield Candidate(dual_coef=beta)
    else:
        if np.isinf(C):
            raise RuntimeError("not separable")
    b = (gradient[beta < high].max() + gradient[beta > low].min()) / 2
    if bug == "b averaged over all support vectors":
        b = gradient[beta != 0].mean()
    yield Candidate(dual_coef=beta, b=-b if bug == "returns rho" else b)


def pegasos(case, steps, bug=None):
    """With mini-batches, a constant feature for b, and averaging over the second half."""
    X, y, rng = case.X, case.y, np.random.default_rng(0)
    rate = 1 / case.C if bug == "lambda is 1/C" else 1 / (case.C * len(y))
    ones = np.zeros(len(y)) if bug == "no bias" else np.ones(len(y))
    Z, w = np.column_stack([X, ones]), np.zeros(X.shape[1] + 1)
    mean = np.zeros_like(w)
    for t, rows in enumerate(rng.integers(len(y), size=(steps, 32)), start=1):
        slack = 1 - y[rows] * (Z[rows] @ w)
        pull = {
            "squared hinge": 2 * np.clip(slack, 0, 5),
            "updates on mistakes only": slack >= 1,
        }.get(bug, slack > 0)
        w += ((pull * y[rows]) @ Z[rows] / len(rows) / rate - w) / t
        mean += w * (t > steps // 2)
    mean /= steps - steps // 2
    return Candidate(w=mean[:-1], b=mean[-1])


def terms_smo(case, bug=None, steps=50_000):
    """ε-SVR, ν-SVR, ν-SVC and one-class in LIBSVM's common form, written from the textbook."""
    K, y, n, machine = case.gram, case.y, len(case.X), case.machine
    C, nu, epsilon = case.C, getattr(machine, "nu", None), getattr(machine, "epsilon", 0)
    if bug == "nu halved":
        nu /= 2
    if bug == "epsilon is the whole width":
        epsilon /= 2
    if bug == "C divided by n":
        C /= n
    if bug == "gamma halved" and isinstance(case.kernel, Gaussian):
        K = Gaussian(gamma=case.kernel.gamma / 2)(case.X)
    if y is None:
        rows, sign, target = np.arange(n), np.ones(n), np.zeros(n)
    elif type(machine).__name__ == "NuSVC":
        rows, sign, target = np.arange(n), y, np.zeros(n)
    else:
        rows, sign = np.tile(np.arange(n), 2), np.repeat([1.0, -1.0], n)
        target = y[rows] - sign * epsilon
    groups = [sign == s for s in np.unique(sign)] if nu else [sign != 0]
    beta, Q = np.zeros(len(rows)), K[np.ix_(rows, rows)]
    for group in groups if nu else ():
        beta[group] = sign[group] * C * np.clip(nu * n / len(groups) - np.arange(group.sum()), 0, 1)
    low, high = np.minimum(C * sign, 0), np.maximum(C * sign, 0)
    gradient, levels = target - Q @ beta, np.zeros(len(groups))
    for _ in range(3 if bug == "few iterations" else steps):
        worst = 0
        for g, group in enumerate(groups):
            rising, falling = group & (beta < high), group & (beta > low)
            i = np.argmax(np.where(rising, gradient, -np.inf))
            levels[g] = (gradient[i] + gradient[falling].min()) / 2
            gain = np.where(falling, np.maximum(gradient[i] - gradient, 0), 0)
            curvature = np.maximum(Q[i, i] + Q.diagonal() - 2 * Q[i], 1e-12)
            j, worst = np.argmax(gain**2 / curvature), max(worst, gain.max())
            step = min(gain[j] / curvature[j], high[i] - beta[i], beta[j] - low[j])
            beta[i] += step
            beta[j] -= step
            gradient -= step * (Q[i] - Q[j])
        if worst < 1e-10:
            break
    coef, b = np.bincount(rows, beta), levels.mean()
    if bug == "alpha adds up to 1":
        coef, b = coef / (nu * n), b / (nu * n)
    if bug == "divided by rho":
        coef, b = coef / (np.ptp(levels) / 2), b / (np.ptp(levels) / 2)
    coef = {"alpha* minus alpha": -coef, "no signs": np.abs(coef)}.get(bug, coef)
    return Candidate(dual_coef=coef, b=-b if bug == "returns rho" else b)
