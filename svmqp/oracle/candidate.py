"""Another solver's answer, and its translation to a problem's own rows."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from svmqp.data.predictor import to_plane
from svmqp.data.training_set import TrainingSet
from svmqp.kernels import Linear
from svmqp.support.arrays import ROUNDING, Index, Vector, dense, weighted_sum
from svmqp.support.errors import InputError
from svmqp.support.inputs import as_floats, as_vector
from svmqp.terms.form import Terms
from svmqp.terms.instance import Instance
from svmqp.terms.point import Point

STRAY_SHARE = 1e-3  # of the largest α: an interior-point solver's zeros are this small
SIX_DIGITS = 1e-5  # a command line or a file often holds a number no more closely
NO_B = 1e-12  # of the size of f: a b that was computed where there is none
VALUES = ("rho", "epsilon", "radius_squared")


@dataclass(frozen=True, kw_only=True, eq=False)
class Candidate:
    """Any part of an answer, for f = w·x + b = K @ dual_coef + b, with the larger label as +1.

    Give `dual_coef` (αᵢyᵢ; αᵢ − αᵢ* in regression) or `alpha` (in regression the pair (α, α*)), on
    all rows or on the zero-based rows in `support`. `rho`, `epsilon` and `radius_squared` are as
    in `Solution.values`. What is left out is unknown: an omitted b is not 0.

    With `Linear(offset=)`, b is the plane's whole constant, as in a Solution: it includes
    offset·Σc. Only b = 0 is read as adding nothing to K @ c.

    `expansion` is any c with f = K @ c + b, on the same rows. It states w = Σcᵢφ(xᵢ) and, unlike
    `dual_coef`, is not held to the dual's constraints.

    `values` and `multipliers` are dicts by the names of a formulation's variables and constraints,
    as in a Solution. With a plane for each class, the last axis of `w` and `b` runs over them.
    """

    w: Any = None
    b: Any = None
    alpha: Any = None
    dual_coef: Any = None
    expansion: Any = None
    support: Any = None
    rho: Any = None
    epsilon: Any = None
    radius_squared: Any = None
    values: Any = None
    multipliers: Any = None

    def __post_init__(self) -> None:
        # A solver may go on changing its arrays, as it does between the iterates of a trace.
        vars(self).update({name: _copied(part) for name, part in vars(self).items()})

    @property
    def is_by_name(self) -> bool:
        """Whether it gives `values` or `multipliers`, and nothing else."""
        given = {name for name, part in vars(self).items() if part is not None}
        return bool(given) and given <= {"values", "multipliers"}


@dataclass(frozen=True)
class Finding:
    """One fault or explanation. `code` is stable; `message` is for people."""

    code: str
    message: str
    details: dict[str, Any] = field(default_factory=dict)

    @property
    def causes(self) -> tuple[str, ...]:
        """Its code or, if that is "ambiguous", the codes of its alternatives."""
        return tuple(each["code"] for each in self.details.get("alternatives", [vars(self)]))

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


@dataclass(frozen=True, eq=False)
class Claim:
    """A candidate in the shapes of one instance."""

    w: Vector | None = None
    b: float | None = None
    coef: Vector | None = None
    """β for each term, or its sum for each row."""
    spread: float | None = None
    """The value of `Machine.spread`."""
    point: Point | None = field(default=None, init=False)
    """A solution's own point, with its w and all its digits. A changed claim loses it."""

    @classmethod
    def of(cls, candidate: Candidate, data: TrainingSet) -> Claim:
        w = b = None
        if candidate.w is not None:
            width = data.X.shape[1] if isinstance(data.kernel, Linear) else data.features.shape[1]
            name = "w" if isinstance(data.kernel, Linear) else "w, over kernel.features(X),"
            w = as_vector(name, dense(candidate.w), width, finite=False)
        if candidate.b is not None:
            b = _number("b", candidate.b)
            if data.intercept == "none" and abs(b) <= NO_B * (
                (data.terms.f_scale if isinstance(data, Instance) else data.target_scale) or 1.0
            ):
                b = 0.0
        if candidate.expansion is not None:
            if w is not None:
                raise InputError("w and expansion both state the plane. Give one of them.")
            c = _on_all_rows("expansion", candidate.expansion, candidate.support, data.n)
            with np.errstate(all="ignore"):
                w = weighted_sum(data.features, c)
                if isinstance(data.kernel, Linear):
                    w, constant = to_plane(data.kernel, w, 0.0)
                    b = constant if b == 0 else b
        name = data.machine.spread or "" if isinstance(data, Instance) else ""
        spread = stated_values(candidate).get(name)
        return cls(w, b, _coef(candidate, data), spread)

    def backed_by(self, point: Point) -> Claim:
        claim = replace(self)
        vars(claim)["point"] = point
        return claim

    @property
    def has_w(self) -> bool:
        """Whether it gives w, outright or as Σβφ."""
        return self.w is not None or self.coef is not None

    @property
    def has_plane(self) -> bool:
        """Whether it states a part of the primal's answer."""
        return self.w is not None or self.b is not None or self.spread is not None

    def beta(self, data: Instance) -> Vector:
        """β for each term. It is zero if the claim has none."""
        if self.point is not None:
            return self.point.beta
        if self.coef is None:
            return np.zeros(len(data.terms))
        return self.coef if len(self.coef) == len(data.terms) else split(data, self.coef)

    def dual_coef(self, data: TrainingSet) -> Vector:
        """Return the sum of β on each row. It is zero if the claim has none."""
        if isinstance(data, Instance):
            return data.row_sums(self.beta(data))
        return np.zeros(data.n) if self.coef is None else self.coef

    def times(self, factor: float) -> Claim:
        parts: Any = (self.w, self.b, self.coef, self.spread)
        scaled: Any = (None if part is None else factor * part for part in parts)
        return Claim(*scaled)


def stated_values(candidate: Candidate) -> dict[str, float]:
    given = {name: getattr(candidate, name) for name in VALUES}
    return {name: _number(name, value) for name, value in given.items() if value is not None}


def loss_of(data: Instance) -> str:
    """The machine's `loss`, or "" if it has no choice of one."""
    return str(getattr(data.machine, "loss", ""))


def _copied(part: Any) -> Any:
    if isinstance(part, Mapping):
        return {name: _copied(value) for name, value in part.items()}
    return np.array(part) if isinstance(part, memoryview) else deepcopy(part)


def _number(name: str, value: Any) -> float:
    return float(as_vector(name, value, 1, finite=False)[0])


def _coef(candidate: Candidate, data: TrainingSet) -> Vector | None:
    alpha, support = candidate.alpha, candidate.support
    refusal = InputError("Give exactly one of alpha and dual_coef; support names its rows.")
    if candidate.dual_coef is not None:
        coef = _on_all_rows("dual_coef", candidate.dual_coef, support, data.n)
        if alpha is not None:  # as in a solution's JSON, which has both where α has no sign
            stated = _on_all_rows("alpha", alpha, support, data.n)
            if not np.allclose(stated, data.task.alpha(coef, data.y), SIX_DIGITS, 0):
                raise refusal
        return coef
    if alpha is None:
        if support is not None and candidate.expansion is None:
            raise refusal
        return None
    up, down = (data.task.alpha(np.full(data.n, way), data.y) for way in (1.0, -1.0))
    if np.array_equal(up, -down):  # then a row's α tells its coefficient
        return _on_all_rows("alpha", alpha, support, data.n) * up + 0.0
    values = as_floats("alpha", dense(alpha))
    signs = data.terms.sign if isinstance(data, Instance) else np.ones(data.n)
    count = len(signs) // data.n
    sizes = {count * data.n, count * len(_rows(support, data.n))}
    is_stack = values.shape[:1] == (count,) if values.ndim == 2 else values.size != data.n
    if count == 1 or values.size not in sizes or not is_stack:
        pair = ", or alpha as the pair (α, α*)" if count == 2 else ""
        raise InputError(
            f"In regression one alpha for each row has no sign. Give dual_coef, with "
            f"f = K @ dual_coef + b{pair}."
        )
    parts = [_on_all_rows("alpha", part, support, data.n) for part in values.reshape(count, -1)]
    return np.concatenate(parts) * signs + 0.0


def _on_all_rows(name: str, values: Any, support: Any, n: int) -> Vector:
    rows, values = _rows(support, n), as_floats(name, dense(values))
    if values.size == n > len(rows):  # given on every row after all
        if np.abs(np.delete(values, rows)).max() > STRAY_SHARE * np.abs(values).max():
            raise InputError(
                f"{name} is not zero outside support. Give one that matches the other."
            )
        rows = np.arange(n)
    full = np.zeros(n)
    if len(rows) or values.size:
        full[rows] = as_vector(name, values, len(rows), finite=False)
    return full


def _rows(support: Any, n: int) -> Index:
    if support is None:
        return np.arange(n)
    if np.asarray(support).dtype == bool and np.shape(support) == (n,):
        return np.flatnonzero(support)
    rows = as_floats("support", support).ravel()
    if not np.isin(rows, np.arange(n)).all() or len(np.unique(rows)) < len(rows):
        shift = "Subtract 1" if rows.max() == n else "Add 1" if rows.min() == -1 else ""
        hint = f" It may be off by one. {shift} if so." if shift and np.ptp(rows) < n else ""
        raise InputError(f"support must list distinct rows, counted from 0 to {n - 1}.{hint}")
    return rows.astype(np.intp)


def split(data: Instance, coef: Vector) -> Vector:
    """The β with these row sums that serves the dual best; exactly so for two terms on a row.

    What the boxes cannot hold goes to a term of its own sign, where it shows as a violation.
    """
    terms, places = data.terms, data.by_row(np.arange(len(data.terms)))
    beta, rest = np.zeros(len(terms)), coef
    for place in places:
        beta[place] = np.clip(rest, terms.lower[place], terms.upper[place])
        rest = rest - beta[place]
    for one, other in itertools.combinations(places, 2):
        moved = _exchange(terms, beta, one, other)
        beta[one] += moved
        beta[other] -= moved
    beta[places[np.argmax(terms.sign[places] * rest, axis=0), np.arange(data.n)]] += rest
    return beta


def _exchange(terms: Terms, beta: Vector, one: Index, other: Index) -> Vector:
    """How much each row should move from its `other` term to its `one`. That leaves w alone."""
    most = np.minimum(terms.upper[one] - beta[one], beta[other] - terms.lower[other])
    least = np.maximum(terms.lower[one] - beta[one], beta[other] - terms.upper[other])
    group, other_group = terms.group[one], terms.group[other]
    if (group == other_group).all():
        slope = terms.target - terms.ridge * beta
        with np.errstate(all="ignore"):
            step = (slope[one] - slope[other]) / (terms.ridge[one] + terms.ridge[other])
        return np.clip(np.nan_to_num(step), least, most)
    # Between two groups the sums decide: ν-SVR spends on α = α* what ε = 0 leaves of its budget.
    lacks = terms.sums - terms.totals(beta)
    lack = float(np.mean(lacks[group] - lacks[other_group])) / 2
    room = np.minimum(most if lack > 0 else -least, abs(lack))
    if not (abs(lack) > ROUNDING * np.abs(beta).sum() and room.any()):
        return np.zeros(len(one))
    return np.sign(lack) * room * min(abs(lack) / room.sum(), 1.0)
