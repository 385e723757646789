"""A direction in the parameters or the data, and the rates of the terms and of K along it.

A rate, written δ, is a one-sided derivative along that direction.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields, replace
from fractions import Fraction
from numbers import Real
from typing import Any

import numpy as np

from svmqp.data.tasks import REGRESSION
from svmqp.kernels import Cauchy, Gaussian, Kernel, Laplacian, Polynomial
from svmqp.kernels.radial import squared_distances
from svmqp.machines.base import C_of, Machine, Sample
from svmqp.support import inputs, tables
from svmqp.support.arrays import Mask, Matrix, Rows, Vector, dense, squared_norms
from svmqp.support.errors import InputError, NotApplicableError
from svmqp.terms.check.evaluation import Evaluation
from svmqp.terms.exact_terms import each_exact, exact_machine
from svmqp.terms.form import stacked
from svmqp.terms.instance import Instance

PROBE = 1e-12  # a relative step, to test whether a parameter may move to that side
DATA = ("sample_weight", "X", "y")
STRIP_ENTRIES = 2**20  # entries of δK computed at a time
STEP = Fraction(1, 2**1200)  # far below any weight: the difference quotient has every digit right


@dataclass(frozen=True)
class Perturbation:
    """A direction of change: the rate of each parameter, and of the weights, y and X."""

    machine: dict[str, float] = field(default_factory=dict)
    kernel: dict[str, float] = field(default_factory=dict)
    weights: Vector | float = 0.0
    y: Vector | float = 0.0
    X: Matrix | None = None

    @classmethod
    def of(cls, data: Instance, name: str, direction: Any, side: int) -> Perturbation:
        """Return the validated perturbation that moves `name` by `side` × `direction`."""
        of_machine, of_kernel = _numeric_parameters(data.machine), _numeric_parameters(data.kernel)
        if isinstance(data.kernel, Gaussian):
            of_kernel["sigma"] = data.kernel.sigma
        whole = [each.name for each in fields(data.machine) if each.type in (int, "int")]
        if name in whole or (name == "degree" and isinstance(data.kernel, Polynomial)):
            raise NotApplicableError(
                f"{name} is a whole number, so it has no derivative. Use tune."
            )
        inputs.one_of("The parameter", name, [*of_machine, *of_kernel, *DATA])
        if name in DATA:
            return _of_data(data, name, direction, side)
        direction = 1.0 if direction is None else direction
        rate = side * float(inputs.as_vector("direction", direction, 1)[0])
        if name == "sigma" and name not in of_machine and isinstance(data.kernel, Gaussian):
            return cls(kernel={"gamma": -rate / of_kernel[name] ** 3})
        if np.isinf(value := (of_kernel | of_machine)[name]):
            raise NotApplicableError(f"{name} is infinite, so it has no derivative.")
        moved = {name: value + np.sign(rate) * PROBE * (abs(value) or 1.0)}
        try:
            if name in of_machine:
                data.with_machine(**moved).validated()
            else:
                replace(data.kernel, **moved)  # type: ignore[type-var]
        except InputError as error:
            raise InputError(
                f"{name} = {value:g} cannot move that way. Take the other side."
            ) from error
        return cls(machine={name: rate}) if name in of_machine else cls(kernel={name: rate})


def _numeric_parameters(owner: Machine | Kernel) -> dict[str, float]:
    names = [each.name for each in fields(owner)]  # type: ignore[arg-type]
    values = {name: getattr(owner, name) for name in names if name != "degree"}
    return {
        k: float(v) for k, v in values.items() if isinstance(v, Real) and not isinstance(v, bool)
    }


def _of_data(data: Instance, name: str, direction: Any, side: int) -> Perturbation:
    """Return the validated perturbation of "X", "y" or "sample_weight"."""
    shape = data.X.shape if name == "X" else (data.n,)
    if direction is None:
        raise InputError(
            f"A derivative in {name} needs direction=, an array of shape {shape}. "
            "For every row's weight at once, use influence."
        )
    tables.require_equal_indexes({"X": data.index, "direction": tables.index_of(direction)})
    if name == "X":
        if not (data.kernel.has_exact_values or data.kernel.is_precomputed):
            raise NotApplicableError(
                "A callable kernel has no known slope in X. Use a built-in one."
            )
        rates = side * dense(inputs.as_rows("direction", direction))
        if isinstance(data.columns, tuple) and rates.shape == shape:
            data.new_rows(direction)  # a table must have the columns of X
        if rates.shape != shape:
            raise InputError(f"direction has shape {rates.shape}. Give it that of X, {shape}.")
        if data.kernel.is_precomputed and not np.allclose(rates, rates.T, 1e-12, 0):
            raise InputError("A Gram matrix stays symmetric. Give a symmetric direction.")
        return Perturbation(X=rates)
    rates = side * inputs.as_vector("direction", direction, data.n)
    if name == "y":
        if data.task != REGRESSION:
            raise NotApplicableError("Only regression targets can move. Use sample_weight.")
        return Perturbation(y=rates)
    if (leaving := (rates < 0) & ~data.included).any():
        raise InputError(
            f"The weight of {data.row_name(int(leaving.argmax()))} is 0, and cannot fall. "
            "Take the other side."
        )
    return Perturbation(weights=weight_rates(data, rates))


def weight_rates(data: Instance, rates: Vector) -> Vector:
    """Return the rates of sample weight × class weight, from those of the sample weights."""
    found = rates * data.class_factors
    for members, shares in balancing(data):
        found += members * data.weights * (shares @ rates)
    return found


def balancing(data: Instance) -> Iterator[tuple[Mask, Vector]]:
    """Yield each class's rows and ∂log(class weight)/∂sample_weightᵢ, under "balanced" only."""
    weights, numbers = data.sample_weights, data.task.class_numbers(data.y)
    for members in (numbers == k for k in np.unique(numbers) if data.is_balanced):
        yield members, 1 / weights.sum() - members / weights[members].sum()


@dataclass(frozen=True)
class TermRates:
    """The rate of each part of `Terms`. It is 0 for an infinite bound."""

    target: Vector
    ridge: Vector
    lower: Vector
    upper: Vector
    sums: Vector
    entering: Mask
    """The terms of rows that gain their first weight. Their `ridge` holds r × step, not δr."""

    @classmethod
    def of(
        cls, data: Instance, change: Perturbation, diagonal_rate: Callable[[], Vector | float]
    ) -> TermRates:
        """Return the rates as difference quotients in exact fractions, so any machine has them.

        `diagonal_rate()` returns δK(xᵢ, xᵢ). It is called only if the machine reads K(xᵢ, xᵢ).
        """
        step = each_exact(STEP)
        rows = data.included | (np.broadcast_to(change.weights, data.n) > 0)
        before = _exact_terms(data, change, diagonal_rate, data.included, 0 * step)
        after = _exact_terms(data, change, diagonal_rate, rows, step)
        entering = data.by_term(rows & ~data.included)
        found = {}
        for name, values in after.items():
            is_finite = np.abs(values) != np.inf
            if name == "ridge":  # an entering term's ridge grows like 1/step
                values = np.where(entering, values * step * step, values)
            elif name == "target":
                values = np.where(entering, 0, values)
            difference = np.where(is_finite, values, 0) - np.where(is_finite, before[name], 0)
            try:
                found[name] = np.array([float(Fraction(rate)) for rate in difference / step])
            except OverflowError as error:
                raise NotApplicableError(
                    f"The rate of a term's {name} overflows float64. Under a squared loss, set "
                    "the weights below 1e-150 to 0."
                ) from error
            if name in ("lower", "upper"):  # an entering term's box opens at once
                found[name] = np.where(
                    entering & ~is_finite, np.where(values > 0, np.inf, -np.inf), found[name]
                )
        return cls(**found, entering=entering)


def _exact_terms(
    data: Instance,
    change: Perturbation,
    diagonal_rate: Callable[[], Vector | float],
    rows: Mask,
    step: Any,
) -> dict[str, Any]:
    """Return the parts of the terms in fractions, after a `step`. They are 0 outside `rows`."""
    machine = exact_machine(data.machine)
    for name, rate in change.machine.items():
        vars(machine)[name] = getattr(machine, name) + step * rate

    def moved(values: Vector, rates: Vector | float) -> Any:
        return (each_exact(values) + each_exact(np.broadcast_to(rates, data.n)) * step)[rows]

    weights = moved(data.weights, change.weights)
    C = C_of(machine) if data.has_C else 1
    costs = np.full(len(weights), C, dtype=object) if np.inf == C else weights * C
    y = moved(data.y - data.origin, change.y)
    sample = Sample(y, weights, costs, lambda: moved(data.diagonal, diagonal_rate()))
    try:
        stated, sums = machine.terms(sample), np.array(machine.sums(sample), dtype=object)
    except TypeError as error:
        raise NotApplicableError(
            f"The terms of {machine.title} are differentiated in fractions, which they do not "
            f"take ({error}). Keep them to plain arithmetic."
        ) from error
    parts = {}
    for name in ("target", "ridge", "floor", "cap"):
        parts[name] = np.full(len(data.terms), 0 * step, dtype=object)
        parts[name][data.by_term(rows)] = each_exact(stacked(stated, name, len(y), object))
    floor, cap, is_positive = parts.pop("floor"), parts.pop("cap"), data.terms.sign > 0
    bounds = {
        "lower": np.where(is_positive, floor, -cap),
        "upper": np.where(is_positive, cap, -floor),
    }
    return parts | bounds | {"sums": each_exact(sums)}


class KernelRates:
    """How w·φ(z) changes with the kernel and X, while `dual_coef` stays fixed.

    δ(w·φ(z)) = φ(z)·`of_w` + `of_scores`(z). Without explicit features, `of_w` is 0.
    """

    def __init__(self, answer: Evaluation, change: Perturbation) -> None:
        self.answer, self.change, self.kernel = answer, change, answer.instance.kernel
        data, self.moves = answer.instance, bool(change.kernel) or change.X is not None
        # An offset that leaves 0 brings new features, which only K can describe.
        self.adds_features = "offset" in change.kernel and not vars(self.kernel)["offset"]
        self._by_features = data.explicit and not self.adds_features
        self.of_w: Any = 0.0
        if self.moves and self._by_features:
            self.of_w = answer.dual_coef @ self._features(data.X, change.X)

    def of_scores(self, Z: Rows, rates: Matrix | None) -> Vector:
        """Return w·δφ(z), or δK(z, X)·dual_coef, for rows Z that move at `rates` (None: fixed)."""
        answer, X = self.answer, self.answer.instance.X
        if self.kernel.is_precomputed and rates is not None:
            return rates @ answer.dual_coef
        if not self.moves or self.kernel.is_precomputed:
            return np.zeros(Z.shape[0])
        if self._by_features:
            return self._features(Z, rates) @ answer.w_features
        used = np.flatnonzero(answer.dual_coef)
        if len(used) == 0:
            return np.zeros(Z.shape[0])
        B = dense(X[used])
        dB = np.zeros_like(B) if self.change.X is None else self.change.X[used]
        found, strips = [], 1 + Z.shape[0] * max(B.shape) // STRIP_ENTRIES
        for rows in np.array_split(np.arange(Z.shape[0]), strips):
            A = dense(Z[rows])
            dA = np.zeros_like(A) if rates is None else rates[rows]
            found.append(self._gram(A, dA, B, dB) @ answer.dual_coef[used])
        return np.concatenate(found)

    def of_diagonal(self, Z: Rows, rates: Matrix | None) -> Vector:
        """Return δK(z, z), for rows Z that move at `rates` (None: fixed)."""
        if self.kernel.is_precomputed and rates is not None:
            return rates.diagonal()
        if not isinstance(self.kernel, Polynomial):
            return np.zeros(Z.shape[0])
        return self._of_polynomial(
            squared_norms(Z), 0.0 if rates is None else 2 * (dense(Z) * rates).sum(axis=1)
        )

    def _rate(self, name: str) -> float:
        return self.change.kernel.get(name, 0.0)

    def _of_polynomial(self, inner: Any, inner_rate: Any) -> Any:
        """Return δ(γ·inner + offset)^degree."""
        kernel: Any = self.kernel
        base_rate = self._rate("gamma") * inner + kernel.gamma * inner_rate + self._rate("offset")
        base = kernel.gamma * inner + kernel.offset
        return kernel.degree * base ** (kernel.degree - 1) * base_rate

    def _gram(self, A: Matrix, dA: Matrix, B: Matrix, dB: Matrix) -> Matrix:
        """Return δK(A, B), for rows that move at the rates dA and dB."""
        if isinstance(self.kernel, Polynomial):
            return self._of_polynomial(A @ B.T, dA @ B.T + A @ dB.T)
        K, squares = self.kernel.gram(A, B).block(), squared_distances(A, B)
        a, b = A - B[0], B - B[0]
        squares_rate = 2 * (
            (a * dA).sum(axis=1)[:, None] + (b * dB).sum(axis=1) - a @ dB.T - dA @ b.T
        )
        match self.kernel:  # `squares_rate` is δ‖x − z‖²
            case Gaussian(gamma=gamma):
                return -K * (self._rate("gamma") * squares + gamma * squares_rate)
            case Cauchy(sigma=sigma):
                return (
                    -K * K * (squares_rate - 2 * squares * self._rate("sigma") / sigma) / sigma**2
                )
            case Laplacian(gamma=gamma):  # between equal rows, δ‖x − z‖ = ‖δx − δz‖
                distance, speed = np.sqrt(squares), np.sqrt(squared_distances(dA, dB))
                distance_rate = np.where(squares > 0, squares_rate / (2 * distance), speed)
                return -K * (self._rate("gamma") * distance + gamma * distance_rate)
        raise NotImplementedError(self.kernel)

    def _features(self, Z: Rows, rates: Matrix | None) -> Matrix:
        """Return δφ(z), by the product rule on the monomials of u = (√γ z, √offset)."""
        kernel: Any = self.kernel
        root, U = math.sqrt(kernel.gamma), dense(Z)
        dU = self._rate("gamma") / (2 * root) * U + (0.0 if rates is None else root * rates)
        U = root * U
        if kernel.offset:
            constant, ones = math.sqrt(kernel.offset), np.ones((len(U), 1))
            U = np.hstack([U, constant * ones])
            dU = np.hstack([dU, self._rate("offset") / (2 * constant) * ones])
        if kernel.degree == 1:
            return dU
        return np.column_stack(
            [
                math.sqrt(multiplicity)
                * sum(
                    p * dU[:, j] * math.prod(U[:, k] ** (q - (k == j)) for k, q in powers.items())
                    for j, p in powers.items()
                )
                for powers, multiplicity in kernel.expansion(Z.shape[1])
            ]
        )
