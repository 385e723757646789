"""Another solver's answer, and its translation to a problem's own rows."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any, TypeGuard

import numpy as np

from svmqp.data.predictor import to_plane
from svmqp.data.training_set import TrainingSet
from svmqp.kernels import Linear
from svmqp.support.arrays import ROUNDING, Index, Vector, dense, weighted_sum
from svmqp.support.errors import InputError
from svmqp.support.inputs import as_floats, as_vector
from svmqp.terms.form import Terms
from svmqp.terms.instance import Instance, Point

STRAY_SHARE = 1e-3  # of the largest α: an interior-point solver's zeros are this small
SIX_DIGITS = 1e-5  # a command line or a file often holds a number no more closely
NO_B = 1e-12  # of the size of f: without an intercept, a b this small is rounding error
VALUES = ("rho", "epsilon", "radius_squared")


@dataclass(frozen=True, kw_only=True, eq=False)
class Candidate:
    """Another solver's answer, or any part of it, for `audit` and `trace`.

    It states f = w·x + b = K @ dual_coef + b, with the larger label as +1. What is left out is
    unknown: an omitted b is not 0. The arrays are copied, and are checked only when they are used.

    Args:
        w: The weights; with a nonlinear kernel, those on `kernel.features(X)`. With a plane for
            each class, the last axis of `w` and `b` runs over the planes.
        b: The intercept. With `Linear(offset=)` it is the plane's whole constant, as in a Solution,
            and so includes offset·Σc. The exception is b = 0 beside coefficients c, which is read
            as f = K @ c.
        alpha: The multipliers α; in regression, the pair (α, α*).
        dual_coef: αᵢyᵢ; in regression, αᵢ − αᵢ*. Give this or `alpha`. As in a Solution, both are
            in the objective's scale: if that holds s·½‖w‖², then f = K @ dual_coef / s + b.
        expansion: Any c with f = K @ c + b. It states w = Σcᵢφ(xᵢ) and, unlike `dual_coef`, need
            not meet the dual's constraints. It may run on over the unlabelled rows.
        support: The zero-based rows that `alpha`, `dual_coef` or `expansion` is on. Default: all.
        rho: As in `Solution.values`.
        epsilon: Likewise.
        radius_squared: Likewise.
        values: A dict by the names of a formulation's variables, as in a Solution.
        multipliers: A dict by the names of its constraints.
        seconds: For `trace`: how long the solver had run when it reached this iterate.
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
    seconds: Any = None

    def __post_init__(self) -> None:
        # A solver may go on changing its arrays, as it does between the iterates of a trace.
        vars(self).update({name: _copied(part) for name, part in vars(self).items()})

    @property
    def given(self) -> set[str]:
        """The names of the parts of an answer that it has."""
        return {name for name, part in vars(self).items() if part is not None} - {"seconds"}

    @property
    def is_by_name(self) -> bool:
        """Whether it gives `values` or `multipliers`, and nothing else."""
        return bool(self.given) and self.given <= {"values", "multipliers"}


@dataclass(frozen=True)
class Finding:
    """One fault or explanation. `code` is stable; `message` is for people."""

    code: str
    message: str
    details: dict[str, Any] = field(default_factory=dict)

    @property
    def causes(self) -> tuple[str, ...]:
        """Its code or, if that is "ambiguous", the codes of its alternatives."""
        return tuple(each["code"] for each in self.alternatives)

    @property
    def alternatives(self) -> list[dict[str, Any]]:
        """The `code`, `message`, `details` and `group` of each of its `causes`."""
        return self.details.get("alternatives", [vars(self) | {"group": 0}])

    @property
    def label(self) -> str:
        """Its name in a report. An error without a known cause need not be an early stop."""
        return "unexplained" if self.code == "not_converged" else self.code

    @property
    def summary(self) -> str:
        """Its label or, if it is ambiguous, its alternatives."""
        return " or ".join(dict.fromkeys(self.causes)) if self.code == "ambiguous" else self.label

    def with_note(self, note: str) -> Finding:
        """Return a copy with one more sentence in its message."""
        return replace(self, message=f"{self.message} {note}")

    def __str__(self) -> str:
        return f"{self.label}: {self.message}"


@dataclass(frozen=True, eq=False)
class Claim:
    """A candidate's numbers, validated and in the shapes of one problem. None means not given."""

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
        """Read a candidate for these rows. Raise InputError if it does not fit them."""
        w = b = None
        if candidate.w is not None:
            width = data.X.shape[1] if isinstance(data.kernel, Linear) else data.features.shape[1]
            name = "w" if isinstance(data.kernel, Linear) else "w, over kernel.features(X),"
            w = as_vector(name, dense(candidate.w), width, finite=False)
        if candidate.b is not None:
            b = _number("b", candidate.b)
            f_scale = data.terms.f_scale if has_terms(data) else data.target_scale
            if data.intercept == "none" and abs(b) <= NO_B * (f_scale or 1.0):
                b = 0.0
        if candidate.expansion is not None:
            if w is not None:
                raise InputError("w and expansion both state the plane. Give one of them.")
            c, support = dense(candidate.expansion), candidate.support
            is_labelled = support is None and np.size(c) == data.n
            features = data.features if is_labelled else data.spanning_features
            c = _on_all_rows("expansion", c, support, features.shape[0])
            with np.errstate(all="ignore"):
                w = weighted_sum(features, c)
                if isinstance(data.kernel, Linear):
                    w, constant = to_plane(data.kernel, w, 0.0)
                    b = constant if b == 0 else b
        spread_name = data.machine.spread if has_terms(data) else None
        spread = stated_values(candidate).get(spread_name or "")
        return cls(w, b, _coef(candidate, data), spread)

    def backed_by(self, point: Point) -> Claim:
        """Return a copy that is evaluated at `point`, which may have more digits than float64."""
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
        """Return β for each term. It is zero if the claim has none."""
        if self.point is not None:
            return self.point.beta
        if self.coef is None:
            return np.zeros(len(data.terms))
        return self.coef if len(self.coef) == len(data.terms) else _split(data, self.coef)

    def dual_coef(self, data: TrainingSet) -> Vector:
        """Return the sum of β on each row. It is zero if the claim has none."""
        if has_terms(data):
            return data.row_sums(self.beta(data))
        return np.zeros(data.n) if self.coef is None else self.coef

    def times(self, factor: float) -> Claim:
        """Return the claim with each of its parts multiplied by `factor`."""
        parts: Any = (self.w, self.b, self.coef, self.spread)
        scaled: Any = (None if part is None else factor * part for part in parts)
        return Claim(*scaled)


def has_terms(data: TrainingSet) -> TypeGuard[Instance]:
    """Return whether these are the rows of a machine with terms."""
    return isinstance(data, Instance) and data.has_terms


def stated_values(candidate: Candidate) -> dict[str, float]:
    """Return those of `rho`, `epsilon` and `radius_squared` that the candidate gives."""
    given = {name: getattr(candidate, name) for name in VALUES}
    return {name: _number(name, value) for name, value in given.items() if value is not None}


def loss_of(data: Instance) -> str:
    """Return the machine's `loss`, or "" if it has no choice of one."""
    return str(getattr(data.machine, "loss", ""))


def _copied(part: Any) -> Any:
    if isinstance(part, Mapping):
        return {name: _copied(value) for name, value in part.items()}
    return np.array(part) if isinstance(part, memoryview) else deepcopy(part)


def _number(name: str, value: Any) -> float:
    return float(as_vector(name, value, 1, finite=False)[0])


def _coef(candidate: Candidate, data: TrainingSet) -> Vector | None:
    """Return the candidate's signed coefficients: for each row, or for each term if (α, α*)."""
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
    up, down = (data.task.alpha(np.full(data.n, sign), data.y) for sign in (1.0, -1.0))
    if np.array_equal(up, -down):  # then a row's α tells its coefficient
        return _on_all_rows("alpha", alpha, support, data.n) * up + 0.0
    values = as_floats("alpha", dense(alpha))
    signs = data.terms.sign if has_terms(data) else np.ones(data.n)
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
    """Return `values`, which are given on the rows in `support`, with zeros on the others."""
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
    """Return the row numbers in `support`, which may be a list, a mask, or None for all rows."""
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


def _split(data: Instance, coef: Vector) -> Vector:
    """Return the β with these row sums and the best dual objective; exactly so for two terms a row.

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
    """Return how much β each row should move from its `other` term to its `one`, which keeps w."""
    most = np.minimum(terms.upper[one] - beta[one], beta[other] - terms.lower[other])
    least = np.maximum(terms.lower[one] - beta[one], beta[other] - terms.upper[other])
    group, other_group = terms.group[one], terms.group[other]
    if (group == other_group).all():
        slope = terms.target - terms.ridge * beta
        with np.errstate(all="ignore"):
            step = (slope[one] - slope[other]) / (terms.ridge[one] + terms.ridge[other])
        return np.clip(np.nan_to_num(step), least, most)
    # Between two groups, meet the sums: at ε = 0, ν-SVR fills them by raising both α and α*.
    deficits = terms.sums - terms.totals(beta)
    deficit = float(np.mean(deficits[group] - deficits[other_group])) / 2
    capacity = np.minimum(most if deficit > 0 else -least, abs(deficit))
    if not (abs(deficit) > ROUNDING * np.abs(beta).sum() and capacity.any()):
        return np.zeros(len(one))
    return np.sign(deficit) * capacity * min(abs(deficit) / capacity.sum(), 1.0)
