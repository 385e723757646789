"""Where refinement starts: the QP solver's answer on all rows or some, or an earlier solution."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from svmqp.formulations.machine_formulation import MachineFormulation
from svmqp.solving.answers import as_point
from svmqp.solving.settings import Settings
from svmqp.solving.solution import Solution
from svmqp.support.arrays import (
    Index,
    stored_entries,
    used_columns,
    with_rows,
)
from svmqp.support.errors import InputError
from svmqp.support.monitor import Monitor
from svmqp.terms.check.separability import find_witness, refuse_with
from svmqp.terms.instance import Instance
from svmqp.terms.point import Point
from svmqp.terms.solver.preparation import Merged
from svmqp.terms.solver.refinement import Guess, carried_over, sampling_order

DIRECT_ROWS = 500  # "auto" gives the solver the whole problem up to here,
DIRECT_ENTRIES = 600_000  # unless the features are more than this
ENTRIES_PER_COLUMN = 10  # what a variable of its own costs CVXPY, even in an empty column
SUBSET_ROWS, SUBSET_ENTRIES = (8, 150), 75_000
KERNEL_SUBSET_ROWS = 50  # a kernel's answer on more rows would tell the next stage no more
WITNESS_ROWS, WITNESS_WIDTH = 2000, 150  # a search this small takes milliseconds


def first_guess(
    formulation: MachineFormulation, merged: Merged, settings: Settings, monitor: Monitor
) -> Guess:
    data = merged.instance
    if settings.start is not None:
        monitor.record("start", data.n, "taken from an earlier solution; no QP solver was run")
        return _from_solution(settings.start, merged)
    if is_solved_whole(formulation, settings):
        answer = settings.backend.guess(formulation, monitor)
        return Guess(merged.gather(as_point(formulation, answer)), data.n)
    return _from_subset(formulation, data, settings, monitor)


def is_solved_whole(formulation: MachineFormulation, settings: Settings) -> bool:
    whole = settings.strategy == "direct" or (
        settings.strategy == "auto" and _is_small(formulation)
    )
    return whole and settings.start is None


def _from_subset(
    formulation: MachineFormulation, data: Instance, settings: Settings, monitor: Monitor
) -> Guess:
    per_row = stored_entries(data.features) / data.n if data.explicit else 1
    count = np.clip(SUBSET_ENTRIES / max(per_row, 1), *SUBSET_ROWS)
    rows = sampling_order(data)[: int(count) if data.explicit else KERNEL_SUBSET_ROWS]
    subset, columns = sampled(data, rows), None
    if data.explicit and sp.issparse(data.features):
        columns = np.union1d(used_columns(subset.X), 0)  # no variables for empty columns
        subset = replace(subset, X=subset.X[:, columns])
    part = formulation.on(subset)
    point = as_point(part, settings.backend.guess(part, monitor))
    w = point.w if data.explicit else None
    if w is not None and columns is not None:
        columns = np.append(columns, np.arange(data.X.shape[1], data.features.shape[1]))
        w = with_rows(np.zeros(data.features.shape[1]), columns, w)
    beta = np.zeros((len(data.suffixes), data.n))
    beta[:, rows] = subset.by_row(point.beta)
    return Guess(Point(beta.ravel(), point.b, w), len(rows))


def sampled(data: Instance, rows: Index) -> Instance:
    """The problem on some rows, with weights that keep it feasible.

    Classes keep their shares, for ν; and the rows get the whole weight if they need it for a sum.
    """
    weights = data.weights[rows]
    if data.classes is not None:
        side = (data.y > 0).astype(np.intp)
        factors = np.bincount(side, data.weights) / np.bincount(side[rows], weights)
        weights = weights * factors[side[rows]] * (weights.sum() / data.weights.sum())
    sample = data.take(rows, weights)
    try:
        data.machine.validate(sample.sample)
    except InputError:
        return data.take(rows, weights * (data.weights.sum() / weights.sum()))
    return sample


def _is_small(formulation: MachineFormulation) -> bool:
    data = formulation.instance
    if data.n > DIRECT_ROWS or not data.explicit:
        return data.n <= DIRECT_ROWS
    return (
        stored_entries(data.features) + ENTRIES_PER_COLUMN * data.features.shape[1]
        <= DIRECT_ENTRIES
    )


def _from_solution(start: Solution, merged: Merged) -> Guess:
    data, earlier = merged.original, start.evaluation
    beta = carried_over(earlier, data)
    same_features = data.explicit and earlier.instance.kernel == data.kernel
    w = earlier.point.w if same_features and earlier.instance.X.shape == data.X.shape else None
    point = merged.gather(Point(beta, earlier.point.b + (earlier.instance.origin - data.origin), w))
    return Guess(
        point, merged.instance.n, merged.instance.by_term(earlier.g[merged.representatives])
    )


def refuse_if_a_sample_overlaps(merged: Merged, monitor: Monitor) -> None:
    """A witness on some rows is one for all, and much cheaper than watching Newton diverge."""
    data = merged.instance
    if data.hard and data.explicit and data.features.shape[1] < min(WITNESS_WIDTH, data.n):
        rows = sampling_order(data)[:WITNESS_ROWS]
        if (found := find_witness(data.take(rows))) is not None:
            witness = with_rows(np.zeros(merged.original.n), merged.representatives[rows], found)
            refuse_with(data, witness)
        monitor.record("witness search", len(rows), "the classes may be separable")
