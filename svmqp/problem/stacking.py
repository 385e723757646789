"""From the terms that a machine states to one long vector of each kind, term after term."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from svmqp.problem.machine import Machine, Sample
from svmqp.problem.terms import CURVATURE, PER_TERM, Term, Terms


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
    real = Sample(rows.y[included], rows.weights[included], rows.costs[included])
    inner = _of_included(machine, real, intercept)
    outer = _of_included(machine, Sample(rows.y, *np.ones((2, len(rows)))), intercept)
    fields = {name: getattr(outer, name) for name in PER_TERM if name != "row"}
    for name, values in fields.items():
        if name in ("lower", "upper", "ridge", "weight"):
            values[:] = 0
        values[included[outer.row]] = getattr(inner, name)
    return replace(inner, row=outer.row, **fields)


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
