"""A direction in the parameters or the data, and how the terms move along it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from fractions import Fraction
from typing import Any

import numpy as np

from svmqp.kernels import Gaussian, Polynomial, Precomputed, Radial
from svmqp.machines import Regressor
from svmqp.problem.exact_terms import each_exact, exact_machine
from svmqp.problem.instance import Instance
from svmqp.problem.machine import Sample
from svmqp.problem.stacking import stacked
from svmqp.support import inputs, tables
from svmqp.support.arrays import Mask, Matrix, Vector, dense
from svmqp.support.errors import InputError, NotApplicableError

STEP = Fraction(1, 2**1200)  # far below any weight: the difference quotient has every digit right
PROBE = 1e-12  # a relative move that float64 can hold, to see whether that side exists
DATA = ("sample_weight", "X", "y")


@dataclass(frozen=True)
class Motion:
    """The rate of each input that moves."""

    machine: dict[str, float] = field(default_factory=dict)
    kernel: dict[str, float] = field(default_factory=dict)
    weights: Any = 0.0
    y: Any = 0.0
    X: Matrix | None = None

    @classmethod
    def of(cls, data: Instance, name: Any, direction: Any, side: int) -> Motion:
        """Along `side` × `direction`."""
        own, theirs = _numbers(data.machine), _numbers(data.kernel)
        theirs |= {"sigma": data.kernel.sigma} if isinstance(data.kernel, Gaussian) else {}
        if name == "degree" and isinstance(data.kernel, Polynomial):
            raise NotApplicableError("degree is a whole number, so it has no derivative. Use tune.")
        inputs.one_of("The parameter", name, [*own, *theirs, *DATA])
        if name in DATA:
            return _of_data(data, name, direction, side)
        rate = side * float(
            inputs.as_vector("direction", 1.0 if direction is None else direction, 1)[0]
        )
        if name == "sigma" and isinstance(data.kernel, Gaussian):
            return cls(kernel={"gamma": -rate / theirs[name] ** 3})
        if np.isinf(value := (own | theirs)[name]):
            raise NotApplicableError(f"{name} is infinite, so it has no derivative.")
        moved = {name: value + np.sign(rate) * PROBE * (abs(value) or 1.0)}
        try:
            if name in own:
                probe = data.with_machine(**moved)
                probe.machine.validate(probe.sample)
            else:
                replace(data.kernel, **moved)  # type: ignore[type-var]
        except InputError as error:
            raise InputError(
                f"{name} = {value:g} cannot move that way. Take the other side."
            ) from error
        return cls(machine={name: rate}) if name in own else cls(kernel={name: rate})


def _numbers(owner: Any) -> dict[str, float]:
    values = {
        each.name: getattr(owner, each.name) for each in fields(owner) if each.name != "degree"
    }
    return {
        k: float(v)
        for k, v in values.items()
        if isinstance(v, int | float) and not isinstance(v, bool)
    }


def _of_data(data: Instance, name: str, direction: Any, side: int) -> Motion:
    shape = data.X.shape if name == "X" else (data.n,)
    if direction is None:
        raise InputError(
            f"A derivative in {name} needs direction=, an array of shape {shape}. "
            "For every row's weight at once, use influence."
        )
    tables.require_equal_indexes({"X": data.index, "direction": tables.index_of(direction)})
    if name == "X":
        if not isinstance(data.kernel, Polynomial | Radial | Precomputed):
            raise NotApplicableError(
                "A callable kernel has no known slope in X. Use a built-in one."
            )
        rates = side * dense(inputs.as_rows("direction", direction))
        if isinstance(data.columns, tuple) and rates.shape == shape:
            data.new_rows(direction)  # a table must have the columns of X
        if rates.shape != shape:
            raise InputError(f"direction has shape {rates.shape}. Give it that of X, {shape}.")
        if isinstance(data.kernel, Precomputed) and not np.allclose(rates, rates.T, 1e-12, 0):
            raise InputError("A Gram matrix stays symmetric. Give a symmetric direction.")
        return Motion(X=rates)
    rates = side * inputs.as_vector("direction", direction, data.n)
    if name == "y":
        if not isinstance(data.machine, Regressor):
            raise NotApplicableError("Only regression targets can move. Use sample_weight.")
        return Motion(y=rates)
    if (leaving := (rates < 0) & ~data.included).any():
        raise InputError(
            f"The weight of {data.row_name(int(leaving.argmax()))} is 0, and cannot fall. "
            "Take the other side."
        )
    return Motion(weights=weight_rates(data, rates))


def weight_rates(data: Instance, rates: Vector) -> Vector:
    """The rates of sample weight × class weight, from those of the sample weights."""
    found = rates * data.class_factors
    for members, shares in balancing(data):
        found += members * data.weights * (shares @ rates)
    return found


def balancing(data: Instance) -> Iterator[tuple[Mask, Vector]]:
    """For each class under "balanced", its rows and ∂log(class weight)/∂sample_weightᵢ."""
    weights = data.sample_weights
    for members in (data.y < 0, data.y > 0) if data.is_balanced else ():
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
    """The terms of rows that gain their first weight. Their `ridge` is r times the step."""

    @classmethod
    def of(cls, data: Instance, motion: Motion, diagonal_rate: Any) -> TermRates:
        """`diagonal_rate()` is that of K(xᵢ, xᵢ)."""
        step = each_exact(STEP)
        rows = data.included | (np.broadcast_to(motion.weights, data.n) > 0)
        before = _parts(data, motion, diagonal_rate, data.included, 0 * step)
        after = _parts(data, motion, diagonal_rate, rows, step)
        entering = data.by_term(rows & ~data.included)
        found = {}
        for name, values in after.items():
            is_finite = np.abs(values) != np.inf
            if name == "ridge":  # an entering term's is as large as the step is small
                values = np.where(entering, values * step * step, values)
            elif name == "target":
                values = np.where(entering, 0, values)
            change = np.where(is_finite, values, 0) - np.where(is_finite, before[name], 0)
            try:
                found[name] = np.array([float(Fraction(rate)) for rate in change / step])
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


def _parts(
    data: Instance, motion: Motion, diagonal_rate: Any, rows: Mask, step: Any
) -> dict[str, Any]:
    """The terms in fractions, one step along. The other rows' are 0."""
    machine = exact_machine(data.machine)
    for name, rate in motion.machine.items():
        vars(machine)[name] = getattr(machine, name) + step * rate

    def moved(values: Vector, rates: Any) -> Any:
        return (each_exact(values) + each_exact(np.broadcast_to(rates, data.n)) * step)[rows]

    weights = moved(data.weights, motion.weights)
    price = getattr(machine, "C", 1)
    costs = np.full(len(weights), price, dtype=object) if price == np.inf else weights * price
    y = moved(data.y - data.origin, motion.y)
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
    floor, cap, rises = parts.pop("floor"), parts.pop("cap"), data.terms.sign > 0
    bounds = {"lower": np.where(rises, floor, -cap), "upper": np.where(rises, cap, -floor)}
    return parts | bounds | {"sums": each_exact(sums)}
