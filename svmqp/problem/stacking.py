"""From the terms that a machine states to one long vector of each kind, term after term."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from svmqp.problem.machine import Machine, Sample
from svmqp.problem.terms import CURVATURE, PER_TERM, Term, Terms
from svmqp.support.errors import InputError


def stacked(stated: Sequence[Term], name: str, n: int, dtype: Any = float) -> Any:
    out = np.empty((len(stated), n), dtype)
    for line, term in zip(out, stated, strict=True):
        line[:] = getattr(term, name)
    return out.ravel()


def terms_of(machine: Machine, rows: Sample, intercept: str) -> Terms:
    """An excluded row keeps its targets, so that it still has a slack, but its box is {0}."""
    included = rows.weights > 0
    if included.all():
        return _of_included(machine, rows, intercept)
    inner, ones = _of_included(machine, rows.take(included), intercept), np.ones(len(rows))
    outer = _of_included(machine, replace(rows, weights=ones, costs=ones), intercept)
    fields = {name: getattr(outer, name) for name in PER_TERM if name != "row"}
    for name, values in fields.items():
        if name in ("lower", "upper", "ridge", "weight"):
            values[:] = 0
        values[included[outer.row]] = getattr(inner, name)
    return replace(inner, row=outer.row, **fields)


def require_sound_terms(machine: Machine, rows: Sample) -> None:
    """Refuse a user's terms if they are no dual of the kind that `Terms` describes."""
    name, stated = type(machine).__name__, machine.terms(rows)
    if not (isinstance(stated, Sequence) and stated and all(type(t) is Term for t in stated)):
        raise InputError(f"{name}.terms must return a list of Term, with one or more in it.")
    try:
        target, sign, floor, cap, ridge, group = (
            stacked(stated, field, len(rows))
            for field in ("target", "sign", "floor", "cap", "ridge", "group")
        )
    except (TypeError, ValueError) as error:
        raise InputError(
            f"A Term of {name} has the wrong shape or type ({error}). Give each field a number, "
            "or one for each row."
        ) from error
    sums = np.array(machine.sums(rows), dtype=float)
    rules = {
        "a finite target": np.isfinite(target),
        "a sign of +1 or −1": np.abs(sign) == 1,
        "floor ≤ 0 ≤ cap, with floor < cap": (floor <= 0) & (cap >= 0) & (floor < cap),
        "a finite ridge ≥ 0": np.isfinite(ridge) & (ridge >= 0),
        "a suffix of its own": len({term.suffix for term in stated}) == len(stated),
        "a group for each of `sums`": set(group) == set(range(sums.size)),
        "one finite sum, or two and a name in `spread`": np.isfinite(sums).all()
        and sums.shape == (2 if machine.spread else 1,),
        "intercepts = ('free',) if a sum is not 0": not sums.any()
        or tuple(machine.intercepts) == ("free",),
    }
    if broken := [rule for rule, holds in rules.items() if not np.all(holds)]:
        raise InputError(f"The terms of {name} need {broken[0]}. Correct them.")


def _of_included(machine: Machine, rows: Sample, intercept: str) -> Terms:
    stated, n = machine.terms(rows), len(rows)
    sign, floor, cap = (stacked(stated, name, n) for name in ("sign", "floor", "cap"))
    sums, ridge = np.array(machine.sums(rows), dtype=float), stacked(stated, "ridge", n)
    weight = np.tile(rows.weights / rows.weights.mean(), len(stated))
    return Terms(
        row=np.tile(np.arange(n), len(stated)),
        target=stacked(stated, "target", n),
        lower=np.where(sign > 0, floor, -cap) + 0.0,
        upper=np.where(sign > 0, cap, -floor) + 0.0,
        ridge=ridge,
        sign=sign,
        two_sided=floor < 0,
        group=stacked(stated, "group", n, np.intp),
        weight=np.where(np.isinf(cap) & (ridge == 0), 1.0, weight),  # a constraint has no weight
        sums=sums,
        curvature=CURVATURE[intercept],
        sum_sizes=np.zeros(len(sums)),
    )
