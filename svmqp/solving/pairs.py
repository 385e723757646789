"""Split a problem of many classes into one for each pair of them, and solve those."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from svmqp.formulations.side import MachineFormulation
from svmqp.kernels import Precomputed
from svmqp.kernels.default import kernel_for
from svmqp.results.pairs import OneAgainstOne, Pair
from svmqp.solving.driver import solve
from svmqp.support import inputs, tables
from svmqp.support.arrays import Index, Vector
from svmqp.support.errors import ConvergenceError, InputError, NotSeparableError, SvmqpError
from svmqp.support.numbering import file_indices


@dataclass(frozen=True, eq=False)
class Pairs:
    """`formulations[i, j]` sets `classes[i]` against `classes[j]` on the rows `rows[i, j]`."""

    classes: NDArray[Any]
    class_weights: Vector
    rows: dict[Pair, Index]
    formulations: dict[Pair, MachineFormulation]
    n: int


def formulate_pairs(
    formulate: Callable[..., MachineFormulation],
    X: Any,
    y: Any,
    *,
    kernel: Any = None,
    sample_weight: Any = None,
    class_weight: Any = None,
    **options: Any,
) -> Pairs:
    """`formulate(X, y, kernel=, sample_weight=, class_weight=, **options)` for each pair.

    `formulate` is `partial(Dual, machine)`, `partial(Primal, machine)` or a class such as
    `KernelDual`. "balanced" counts all classes, and a class with no weight is dropped.
    """
    tables.require_same_index(X=X, y=y, sample_weight=sample_weight)
    with tables.naming_rows(X, y, sample_weight):
        kernel, matrix = kernel_for(X, kernel).read("X", X)
        labels, classes = inputs.as_classes(y, matrix.shape[0])
        weights = inputs.as_sample_weights(sample_weight, len(labels))
    if not weights.any():
        raise InputError("Every sample weight is zero. Give two classes some weight.")
    if isinstance(class_weight, Mapping):  # it may name a class that is dropped
        dropped = np.setdiff1d(classes, labels[weights > 0]).tolist()
        class_weight = {label: v for label, v in class_weight.items() if label not in dropped}
    classes = np.unique(labels[weights > 0])
    if len(classes) < 2:
        raise InputError("y has one class with any weight. Give rows of two or more classes.")
    member = labels == classes[:, None]
    totals = np.array([weights[rows].sum() for rows in member])
    factors = inputs.class_factors(class_weight, classes.tolist(), totals)
    if precomputed := isinstance(kernel, Precomputed):
        kernel.gram(matrix, matrix)  # refuses a matrix that is not square

    pairs = Pairs(classes, factors, {}, {}, len(labels))
    index = tables.first_index_of(X, y, sample_weight)
    for pair in combinations(range(len(classes)), 2):
        rows = pairs.rows[pair] = np.flatnonzero(member[list(pair)].any(axis=0))
        part = kernel.restrict(matrix, rows), labels[rows]
        own_index = None if index is None else index[rows]
        options["class_weight"] = class_weight
        if class_weight is not None and len(classes) > 2:
            options["class_weight"] = {classes.item(k): factors[k] for k in pair}
        try:
            with tables.naming_rows(index=own_index):
                side = formulate(*part, kernel=kernel, sample_weight=weights[rows], **options)
        except InputError as error:
            raise _naming(error, classes, pair) from None
        named = replace(
            side.instance,
            index=own_index,
            columns=None if precomputed else tables.column_names(X) or file_indices(X),
            label=tables.series_name(y),
        )
        pairs.formulations[pair] = side.on(named)
    return pairs


def solve_pairs(pairs: Pairs, **options: Any) -> OneAgainstOne:
    """`solve(formulation, **options)` for each pair. An error names its pair.

    A ConvergenceError comes after all pairs are tried. It carries a OneAgainstOne of the best
    attempts, if each pair has one. A NotSeparableError's witness runs over all the rows.
    """
    solutions, failures = {}, []
    for pair, formulation in pairs.formulations.items():
        try:
            solutions[pair] = solve(formulation, **options)
        except ConvergenceError as error:
            failures.append(_naming(error, pairs.classes, pair))
            if error.solution is None:
                raise
            solutions[pair] = error.solution
        except NotSeparableError as error:
            witness, error.witness = error.witness, np.zeros(pairs.n)
            error.witness[pairs.rows[pair]] = witness
            if len(witness) < pairs.n:
                error.args = (f"{error} Rows are numbered within the pair, except in .witness.",)
            raise _naming(error, pairs.classes, pair) from None
    result = OneAgainstOne(pairs.classes, pairs.rows, solutions, pairs.n)
    if failures:
        count = f"{len(failures)} pairs did not pass. " * (len(failures) > 1)
        raise ConvergenceError(f"{count}{failures[0]}", result)
    return result


def _naming(error: SvmqpError, classes: NDArray[Any], pair: Pair) -> SvmqpError:
    """The error, with its pair in front if there are several."""
    if len(classes) > 2:
        first, second = classes[list(pair)].tolist()
        error.args = (f"Among the rows of classes {first!r} and {second!r}: {error}",)
    return error
