"""Convert svmqp's results into the LIBSVM model that has the same decision function."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from svmqp.data.tasks import CLASSIFICATION, DETECTION, REGRESSION
from svmqp.data.training_set import TrainingSet
from svmqp.files.libsvm.predictor import LibsvmModel
from svmqp.files.libsvm.rows import first_index
from svmqp.kernels import Gaussian, Linear, Polynomial
from svmqp.machines.base import needs_diagonal
from svmqp.oracle.certify import require_plain_solution
from svmqp.solving.pairing import Pair
from svmqp.solving.pairs import OneAgainstOne
from svmqp.solving.solution import Solution
from svmqp.support.arrays import EPS, Index, Rows, Vector
from svmqp.support.errors import ConvergenceError, InputError, NotApplicableError
from svmqp.terms.instance import Instance

MAX_ERROR = 1e-6  # of f's scale, by which f summed from α may differ from the solution's own
TYPES = {  # by task, with one sum and with the two that ν brings
    CLASSIFICATION: ("c_svc", "nu_svc"),
    REGRESSION: ("epsilon_svr", "nu_svr"),
    DETECTION: ("one_class", "one_class"),
}


def as_libsvm_model(result: Any) -> LibsvmModel:
    """Return the model of a Solution, a one-against-one result or a fitted svmqp estimator."""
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
    data = solution.formulation.instance
    if data.classes is not None:
        return _from_pairs(data.classes, {(0, 1): np.arange(data.n)}, {(0, 1): solution})
    svm_type, (beta, vectors, b, _) = svm_type_of(data), _expansion(solution)
    return LibsvmModel(
        data.kernel, (), -b, beta, vectors, _features(data), svm_type, scaling=data.scaling
    )


def svm_type_of(data: Instance) -> str:
    """Return LIBSVM's svm_type for a problem, or raise if the format cannot hold its model."""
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
    _machine_scale_and_shift(data)  # raises if LIBSVM cannot state the decision value
    return TYPES[data.task][len(data.terms.sums) > 1]


def _from_pairs(
    classes: NDArray[Any], rows: Mapping[Pair, Index], solutions: Mapping[Pair, Solution]
) -> LibsvmModel:
    """Return the classifier that holds the solution of each pair of classes.

    For labels p < q, the coefficients of p's vectors go in row q − 1, and q's in row p.
    """
    (svm_type,) = {svm_type_of(s.formulation.instance) for s in solutions.values()}
    # Two labels keep f's sign. More are in order, so that a tied vote ends as it does in svmqp.
    order, sign = ([1, 0], 1.0) if len(classes) == 2 else (list(range(len(classes))), -1.0)
    rho, blocks, entries = [], [], []
    for number, (p, q) in enumerate(combinations(range(len(order)), 2)):
        beta, vectors, b, used = _expansion(solutions[p, q])
        y = np.ones(1) if used is None else solutions[p, q].data.y[used]
        row_ids = np.array([-1 - number]) if used is None else rows[p, q][used]
        of_p = sign * y > 0
        entries.append((np.where(of_p, p, q), row_ids, np.where(of_p, q - 1, p), sign * beta))
        blocks.append(vectors)
        rho.append(-sign * b)
    owner, row_ids, line, beta = map(np.concatenate, zip(*entries, strict=True))
    # A row that serves several pairs is written once.
    _, kept, column = np.unique([owner, row_ids], axis=1, return_index=True, return_inverse=True)
    table = np.zeros((len(order) - 1, len(kept)))
    table[line, column.ravel()] = beta
    data = solutions[0, 1].data
    return LibsvmModel(
        kernel=data.kernel,
        labels=tuple(int(classes[i]) for i in order),
        rho=np.array(rho) if len(rho) > 1 else rho[0],
        coefficients=table if len(rho) > 1 else table[0],
        vectors=sp.vstack(blocks, format="csr")[kept],
        features=_features(data),
        svm_type=svm_type,
        scaling=data.scaling,
        counts=tuple(np.bincount(owner[kept], minlength=len(order)).tolist()),
    )


class Expansion(NamedTuple):
    """The decision function Σ coefficient·K(vector, z) + constant."""

    coefficients: Vector
    vectors: Rows
    constant: float
    rows: Index | None
    """The vectors' rows, or None if the one vector is w."""


def _expansion(solution: Solution) -> Expansion:
    """Return an optimum's decision function as a sum over its support vectors.

    Where that sum is too inaccurate in float64, a linear model has w as its one vector.
    """
    if solution.status != "optimal":
        raise ConvergenceError(
            f"The answer fails the check on {solution.verdict.limited_by}, and a LIBSVM model "
            "cannot say so. Solve to the optimum (refined, with no time limit), or use save.",
            solution,
        )
    plane, data = solution.plane, solution.data
    scale, shift = _file_scale_and_shift(solution)
    rows: Any = np.flatnonzero(plane.dual_coef)
    beta, vectors = plane.dual_coef[rows], data.X[rows]
    if plane.w is not None or plane.coef_limbs is not None:
        g, sizes = data.gram.times(plane.dual_coef)
        # These sums can round right by luck, and those for new rows will not.
        usual_rounding = EPS / 2 * sizes.max() / np.sqrt(max(len(rows), 1))
        error = max(np.abs(g - plane.g).max(), usual_rounding)
        if error > MAX_ERROR * plane.f_scale:
            if data.kernel == Linear():  # on unscaled data Σβx is too coarse for w
                beta, vectors, rows = np.ones(1), solution.w[None, :], None
            else:
                raise InputError(
                    f"In LIBSVM's form f would be off by {error:.1g}. Scale X, or use save."
                )
    return Expansion(
        scale * beta, sp.csr_array(vectors), float(scale * plane.intercept + shift), rows
    )


def _file_scale_and_shift(solution: Solution) -> tuple[float, float]:
    """Return (scale, shift) with the file's decision value = scale·f + shift. ν-SVC has f/ρ."""
    data = solution.formulation.instance
    is_nu_svc = svm_type_of(data) == "nu_svc"
    rho = solution.values[str(data.machine.spread)] if is_nu_svc else 1.0
    if solution.is_degenerate or not rho > 0:
        raise NotApplicableError(
            f"{data.machine!r} has ρ = 0 on these rows, so there is no model to write: f is 0 "
            "everywhere. A larger nu or another kernel may give one."
        )
    return (1 / rho, 0.0) if is_nu_svc else _machine_scale_and_shift(data)


def _machine_scale_and_shift(data: Instance) -> tuple[float, float]:
    """Return (scale, shift) with the machine's decision value = scale·f + shift, or raise.

    For SVDD it is 2f − K(z, z), and a Gaussian kernel has K(z, z) = 1.
    """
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


def _features(data: TrainingSet) -> range:
    return range(first_index(data), first_index(data) + data.X.shape[1])
