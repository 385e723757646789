"""Another solver's answer, and its translation to a problem's own rows."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from svmqp.kernels import Linear
from svmqp.problem.instance import Instance
from svmqp.problem.point import Point
from svmqp.support.arrays import Index, Vector, dense
from svmqp.support.errors import InputError
from svmqp.support.inputs import as_floats, as_vector

STRAY_SHARE = 1e-3  # of the largest α: an interior-point solver's zeros are this small


@dataclass(frozen=True, kw_only=True, eq=False)
class Candidate:
    """Any part of an answer, for f(x) = w·x + b with the larger label as +1.

    Give `alpha` or `dual_coef` (αᵢyᵢ), on all rows or on the zero-based rows in `support`.
    What is left out is unknown: an omitted b is not 0.
    """

    w: Any = None
    b: Any = None
    alpha: Any = None
    dual_coef: Any = None
    support: Any = None


@dataclass(frozen=True)
class Finding:
    """One fault or explanation. `code` is stable; `message` is for people."""

    code: str
    message: str
    details: dict[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


@dataclass(frozen=True, eq=False)
class Claim:
    """A candidate in the shapes of one instance."""

    w: Vector | None
    b: float | None
    alpha: Vector | None
    point: Point | None = field(default=None, init=False)
    """A solution's own point, with its w and all its digits. A changed claim loses it."""

    @classmethod
    def of(cls, candidate: Candidate, data: Instance) -> Claim:
        w = b = None
        if candidate.w is not None:
            width = data.X.shape[1] if isinstance(data.kernel, Linear) else data.features.shape[1]
            name = "w" if isinstance(data.kernel, Linear) else "w, over kernel.features(X),"
            w = as_vector(name, dense(candidate.w), width, finite=False)
        if candidate.b is not None:
            b = float(as_vector("b", candidate.b, 1, finite=False)[0])
        claim = cls(w, b, _alpha(candidate, data))
        if claim.w is None and claim.b is None and claim.alpha is None:
            raise InputError("The candidate is empty. Give at least one of w, b, alpha, dual_coef.")
        return claim

    def backed_by(self, point: Point) -> Claim:
        claim = replace(self)
        vars(claim)["point"] = point
        return claim

    def non_finite(self) -> list[str]:
        parts = {"w": self.w, "b": self.b, "alpha": self.alpha}.items()
        return [name for name, value in parts if value is not None and not np.isfinite(value).all()]


def loss_of(data: Instance) -> str:
    return str(vars(data.machine)["loss"])


def _alpha(candidate: Candidate, data: Instance) -> Vector | None:
    given = {k: v for k in ("alpha", "dual_coef") if (v := getattr(candidate, k)) is not None}
    if len(given) > 1 or (not given and candidate.support is not None):
        raise InputError("Give exactly one of alpha and dual_coef; support names its rows.")
    if not given:
        return None
    ((name, values),) = given.items()
    rows = np.arange(data.n) if candidate.support is None else _rows(candidate.support, data.n)
    values = as_floats(name, dense(values))
    if values.size == data.n > len(rows):  # given on every row after all
        if np.abs(np.delete(values, rows)).max() > STRAY_SHARE * np.abs(values).max():
            raise InputError(
                f"{name} is not zero outside support. Give one that matches the other."
            )
        rows = np.arange(data.n)
    alpha = np.zeros(data.n)
    if len(rows) or values.size:
        alpha[rows] = as_vector(name, values, len(rows), finite=False)
    return alpha * data.y + 0.0 if name == "dual_coef" else alpha


def _rows(support: Any, n: int) -> Index:
    if np.asarray(support).dtype == bool and np.shape(support) == (n,):
        return np.flatnonzero(support)
    rows = as_floats("support", support).ravel()
    if not np.isin(rows, np.arange(n)).all() or len(np.unique(rows)) < len(rows):
        raise InputError(f"support must list distinct rows, counted from 0 to {n - 1}.")
    return rows.astype(np.intp)
