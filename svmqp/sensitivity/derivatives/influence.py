"""How each row's weight moves a prediction."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from svmqp.sensitivity.derivatives.derivative import TermsDerivative
from svmqp.sensitivity.derivatives.general import GeneralDerivative
from svmqp.sensitivity.derivatives.perturbation import (
    Perturbation,
    TermRates,
    balancing,
    weight_rates,
)
from svmqp.sensitivity.derivatives.rates import ActiveSet, Derivative
from svmqp.solving.solution import Solution, require_optimum
from svmqp.support.arrays import Matrix, Rows
from svmqp.support.errors import NotApplicableError
from svmqp.support.monitor import Progress
from svmqp.support.threads import numerical_work
from svmqp.terms.check.evaluation import Evaluation
from svmqp.terms.check.optimal_set import in_any_term
from svmqp.terms.instance import Instance

AGREEMENT = 1e-7  # relative, with a verified derivative along a random direction
COMPLEX_STEP = 1e-100
BYTES_PER_ENTRY = 40.0


def influence(solution: Solution, Z: Any, *, progress: bool | None = None) -> Matrix:
    """Return ∂decision(z)/∂sample_weightᵢ, with a row for each z and a column for each training
    row.

    At a breakpoint it is the derivative for a weight that grows. With several planes, a last axis
    runs over them. A machine without terms takes one `derivative` for each training row.

    Args:
        solution: The verified optimum of an unmodified machine.
        Z: The rows to predict on.
        progress: Whether to show a bar. None shows one on long runs in a terminal or notebook.

    Raises:
        InputError: Z is unusable, or the work would pass the `memory_limit`.
        NotApplicableError: The model is modified, or f has no derivative in some row's weight.
        ConvergenceError: A derivative could not be verified.
    """
    require_optimum(solution, "influence")
    data = solution.formulation.instance
    rows = data.new_rows(Z)
    width = len(data.terms) if data.has_terms else data.n * len(solution.planes)
    data.require_memory(BYTES_PER_ENTRY * rows.shape[0] * width, "influence", "Use fewer rows of Z")
    with Progress(progress, "rows") as bar, numerical_work():
        if not data.has_terms:
            return _one_by_one(
                data, rows, bar, lambda change, _: GeneralDerivative(solution, change, 1, "")
            )
        answer = solution.evaluation
        rates = TermRates.of(data, Perturbation(weights=data.class_factors), lambda: 0.0)
        sums = _sum_rates(data) * data.class_factors
        found = _all_at_once(answer, rows, rates, sums)
        if found is not None and _is_confirmed(answer, rows, found):
            return found + 0.0

        def along(change: Perturbation, row: int) -> Derivative:
            known = _of_row(data, rates, sums, row) if found is None else None
            return TermsDerivative(answer, change, 1, "", known)

        return _one_by_one(data, rows, bar, along)


def _is_confirmed(answer: Evaluation, Z: Rows, found: Matrix) -> bool:
    """Whether `found` agrees with a verified derivative along a random direction.

    It does not if a user's terms make one row depend on another's weight.
    """
    data = answer.instance
    direction = np.random.default_rng(0).random(data.n)
    change = Perturbation(weights=weight_rates(data, direction))
    along = TermsDerivative(answer, change, 1, "").decision_function(Z)
    error = np.abs(found @ direction - along).max()
    typical_rate = answer.f_scale / data.sample_weights.mean()  # at a vertex every rate is 0
    return bool(error <= AGREEMENT * max((np.abs(found) @ direction).max(), typical_rate))


def _of_row(data: Instance, rates: TermRates, sums: Matrix, row: int) -> TermRates | None:
    """Return the terms' rates in one row's weight, picked out of those in all the weights.

    None if other rows may depend on that weight, as under a user's terms or "balanced".
    """
    own = data.terms.row == row
    parts = {
        name: np.where(own, v, np.zeros_like(v))
        for name, v in vars(rates).items()
        if name != "sums"
    }
    is_coupled = data.machine.is_own or data.is_balanced
    return None if is_coupled else TermRates(**parts, sums=sums[:, row])


def _one_by_one(
    data: Instance, Z: Rows, bar: Progress, along: Callable[[Perturbation, int], Derivative]
) -> Matrix:
    """Return the influences by one derivative for each row. `along(change, row)` gives it.

    A breakpoint needs this, since there each row's weight may free different terms.
    """
    columns, n = [], data.n
    for row in range(n):
        try:
            change = Perturbation(weights=weight_rates(data, 1.0 * (np.arange(n) == row)))
            columns.append(along(change, row).decision_function(Z))
        except NotApplicableError as error:
            raise NotApplicableError(
                f"f has no rate in the weight of {data.row_name(row)}: "
                f"{str(error).split(', so ')[0]}. "
                "Use derivative(solution, 'sample_weight', direction) for what has one."
            ) from None
        bar.advance()
    return np.stack(columns, axis=1)


def _all_at_once(answer: Evaluation, Z: Rows, rates: TermRates, sums: Matrix) -> Matrix | None:
    """Return the influences by one adjoint solve for each z, or None at a breakpoint.

    Let (λ, μ) solve the free terms' symmetric system for (K_Fz, the mean over groups).
    Then δf(z) = Σ_F λ·rhs + μ·δs + Σ_B (K_zk − K_kF·λ − μ_group)·δβ_k.
    """
    data, terms, active = answer.instance, answer.terms, ActiveSet(answer)
    tied = active.on_margin & ~active.free & (terms.included | (rates.ridge == 0))
    if len(terms.sums) == 1:  # a term that ties with a free one of its own row adds nothing
        tied &= ~data.by_term(in_any_term(answer, active.free))
    if tied.any() or not terms.totals(active.free).all():
        return None
    bound_rates, rhs = active.bound_rates(rates), rates.target - rates.ridge * answer.point.beta
    on_rhs, on_sums, on_bounded = active.adjoint(Z)
    by_term = on_rhs * rhs + on_bounded * bound_rates
    found = by_term.reshape(len(by_term), -1, data.n).sum(axis=1) + on_sums @ sums
    scaled = found * data.sample_weights  # the rates in the logarithms of the weights
    for members, shares in balancing(data):
        found += np.outer(scaled @ members, shares)
    zeros = np.zeros_like(found)
    return data.machine.decision(found, lambda: zeros) - data.machine.decision(zeros, lambda: zeros)


def _sum_rates(data: Instance) -> Matrix:
    """Return ∂sums/∂weightᵢ, by complex-step differentiation."""
    rates = np.zeros((len(data.terms.sums), data.n))
    for row in range(data.n) if data.terms.sums.any() else ():
        weights = data.weights + 0j
        weights[row] += COMPLEX_STEP * 1j
        costs = weights * data.C if data.has_C else weights
        rows = replace(data.sample, weights=weights, costs=costs)  # type: ignore[arg-type]
        rates[:, row] = np.imag(data.machine.sums(rows)) / COMPLEX_STEP
    return rates
