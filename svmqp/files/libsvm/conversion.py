"""Our results as the LIBSVM model that has the same decision function."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from svmqp.files.libsvm.predictor import LibsvmModel
from svmqp.files.libsvm.rows import first_index
from svmqp.kernels import Gaussian, Linear, Polynomial
from svmqp.machines.base import Classifier, Detector, Regressor, needs_diagonal
from svmqp.oracle.certify import require_plain_solution
from svmqp.solving.pairs import OneAgainstOne, Pair
from svmqp.solving.solution import Solution
from svmqp.support.arrays import EPS, Index, Rows, Vector
from svmqp.support.errors import ConvergenceError, InputError, NotApplicableError
from svmqp.terms.instance import Instance
from svmqp.terms.point import intercept

MOST_DRIFT = 1e-6  # of f's scale, by which f summed from α may differ from the solution's own
TYPES = {  # by task, with one sum and with the two that ν brings
    Classifier: ("c_svc", "nu_svc"),
    Regressor: ("epsilon_svr", "nu_svr"),
    Detector: ("one_class", "one_class"),
}


class Expansion(NamedTuple):
    """The decision function Σ coefficient·K(vector, z) + constant."""

    coefficients: Vector
    vectors: Rows
    constant: float
    rows: Index | None
    """The vectors' rows, or None if the one vector is w."""


def svm_type_of(data: Instance) -> str:
    """Raises if the format cannot hold this problem's model."""
    classes, kernel = data.classes, data.kernel
    if classes is not None and (
        classes.dtype.kind not in "biuf"
        or (classes % 1).any()
        or np.abs(classes * 1.0).max() >= 2**31
    ):
        raise InputError(
            f"LIBSVM's labels are integers, not {classes.tolist()}. Number the classes."
        )
    if not isinstance(kernel, Polynomial | Gaussian):
        raise InputError(f"LIBSVM has no kernel like {kernel!r}. Use save, which keeps any.")
    _decision_line(data)
    for task, names in TYPES.items():
        if isinstance(data.machine, task):
            return names[len(data.terms.sums) > 1]
    raise NotApplicableError(
        f"{type(data.machine).__name__} does not classify, regress or detect novelty, so LIBSVM "
        "has no type for it. Use save."
    )


def as_libsvm_model(result: Any) -> LibsvmModel:
    """From a Solution, a one-against-one result or a fitted estimator of ours."""
    if isinstance(result, OneAgainstOne):
        return _from_pairs(result.classes, result.rows, result.solutions)
    solutions = getattr(result, "solutions_", {(0, 1): result})
    if len(solutions) > 1:
        return _from_pairs(result.classes_, result.rows_, dict(solutions))
    solution = solutions[0, 1]
    if hasattr(solution, "fit"):
        raise InputError(
            "write_libsvm_model takes a Solution or a fitted svmqp estimator (out of its pipeline, "
            f"if any), but this {type(result).__name__} is neither."
        )
    require_plain_solution(solution, "write_libsvm_model")
    data = solution.evaluation.instance
    if data.classes is not None:
        return _from_pairs(data.classes, {(0, 1): np.arange(data.n)}, {(0, 1): solution})
    svm_type, (beta, vectors, b, _) = svm_type_of(data), _expansion(solution)
    return LibsvmModel(data.kernel, (), -b, beta, vectors, _features(data), svm_type)


def _from_pairs(
    classes: Any, rows: Mapping[Pair, Index], solutions: Mapping[Pair, Solution]
) -> LibsvmModel:
    """For labels p < q, the coefficients of p's vectors go in row q − 1, and q's in row p."""
    (svm_type,) = {svm_type_of(s.evaluation.instance) for s in solutions.values()}
    # Two labels keep f's sign. More are in order, so that a tied vote ends as it does in svmqp.
    order, sign = ([1, 0], 1.0) if len(classes) == 2 else (list(range(len(classes))), -1.0)
    rho, blocks, entries = [], [], []
    for number, (p, q) in enumerate(combinations(range(len(order)), 2)):
        beta, vectors, b, used = _expansion(solutions[p, q])
        y = np.ones(1) if used is None else solutions[p, q].evaluation.instance.y[used]
        names = np.array([-1 - number]) if used is None else rows[p, q][used]
        of_p = sign * y > 0
        entries.append((np.where(of_p, p, q), names, np.where(of_p, q - 1, p), sign * beta))
        blocks.append(vectors)
        rho.append(-sign * b)
    owner, names, line, beta = map(np.concatenate, zip(*entries, strict=True))
    # A row that serves several pairs is written once.
    _, kept, column = np.unique([owner, names], axis=1, return_index=True, return_inverse=True)
    table = np.zeros((len(order) - 1, len(kept)))
    table[line, column.ravel()] = beta
    data = solutions[0, 1].evaluation.instance
    return LibsvmModel(
        kernel=data.kernel,
        labels=tuple(int(classes[i]) for i in order),
        rho=np.array(rho) if len(rho) > 1 else rho[0],
        coefficients=table if len(rho) > 1 else table[0],
        vectors=sp.vstack(blocks, format="csr")[kept],
        features=_features(data),
        svm_type=svm_type,
        counts=tuple(np.bincount(owner[kept], minlength=len(order)).tolist()),
    )


def _expansion(solution: Solution) -> Expansion:
    if solution.status != "optimal":
        raise ConvergenceError(
            f"The answer fails the check on {solution.verdict.limited_by}, and a LIBSVM model "
            "cannot say so. Solve to the optimum (refined, with no time limit), or use save.",
            solution,
        )
    evaluation, data = solution.evaluation, solution.evaluation.instance
    scale, shift = _decision_from_f(solution)
    rows: Any = np.flatnonzero(evaluation.dual_coef)
    beta, vectors = evaluation.dual_coef[rows], data.X[rows]
    if evaluation.point.w is not None or evaluation.point.limbs:
        g, sizes = data.gram.times(evaluation.dual_coef)
        # These sums can round right by luck, and those for new rows will not.
        usual_rounding = EPS / 2 * sizes.max() / np.sqrt(max(len(rows), 1))
        drift = max(np.abs(g - evaluation.g).max(), usual_rounding)
        if drift > MOST_DRIFT * evaluation.f_scale:
            if data.kernel == Linear():  # on unscaled data Σβx is too coarse for w
                beta, vectors, rows = np.ones(1), solution.w[None, :], None
            else:
                raise InputError(
                    f"In LIBSVM's form f would be off by {drift:.1g}. Scale X, or use save."
                )
    b = intercept(data, evaluation.point.b)
    return Expansion(scale * beta, sp.csr_array(vectors), float(scale * b + shift), rows)


def _decision_from_f(solution: Solution) -> tuple[float, float]:
    """The file's decision value is scale·f + shift."""
    data = solution.evaluation.instance
    if solution.is_degenerate or (
        svm_type_of(data) == "nu_svc" and not solution.values[str(data.machine.spread)] > 0
    ):
        raise NotApplicableError(
            f"{data.machine!r} has ρ = 0 on these rows, so there is no model to write: f is 0 "
            "everywhere. A larger nu or another kernel may give one."
        )
    if svm_type_of(data) == "nu_svc":
        return 1 / solution.values[str(data.machine.spread)], 0.0
    return _decision_line(data)


def _decision_line(data: Instance) -> tuple[float, float]:
    """The machine's decision value as scale·f + shift, such as 2f − K(z, z) for SVDD."""
    name = type(data.machine).__name__
    if needs_diagonal(data.machine) and not isinstance(data.kernel, Gaussian):
        raise NotApplicableError(
            f"The decision value of {name} holds K(z, z), which varies with z under "
            f"{data.kernel!r}, and LIBSVM has no such term. Use a Gaussian kernel, or save."
        )
    f = np.array([0.0, 1.0, -3.0, 0.25, 1024.0])
    values = data.machine.decision(f, lambda: np.ones(len(f)))
    scale, shift = float(values[1] - values[0]), float(values[0])
    if not np.allclose(values, scale * f + shift, rtol=1e-12, atol=0):
        raise NotApplicableError(
            f"The decision value of {name} is not linear in f, as LIBSVM's is. Use save."
        )
    return scale, shift


def _features(data: Instance) -> range:
    return range(first_index(data), first_index(data) + data.X.shape[1])
