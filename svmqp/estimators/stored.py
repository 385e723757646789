"""A fit's solutions, kept as one copy of the rows and a point for each pair of classes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, NamedTuple, TypeVar, cast
from weakref import WeakValueDictionary

import numpy as np

from svmqp.formulations.side import MachineFormulation
from svmqp.kernels import Precomputed
from svmqp.optimality.extended import evaluate
from svmqp.problem.instance import Instance
from svmqp.problem.point import Point
from svmqp.results.pairs import Pair
from svmqp.results.solution import Solution
from svmqp.support import tables
from svmqp.support.arrays import Index, Rows, frozen, read_only
from svmqp.support.numbering import file_indices
from svmqp.support.stage import Stage
from svmqp.support.threads import one_blas_thread

Value = TypeVar("Value")


class _LikeADict(Mapping[Pair, Value]):
    def copy(self) -> dict[Pair, Value]:
        return dict(self)

    def __repr__(self) -> str:
        return repr(dict(self))


class PairRows(_LikeADict[Index]):
    """The training rows of each pair. A machine without classes has one pair, (0, 1), of all."""

    def __init__(self, positions: Index) -> None:
        self.positions = positions
        """Each row's place among the classes, or −1 if its class was dropped."""
        self.classes = max(int(positions.max()) + 1, 2)
        self._pairs = dict.fromkeys(combinations(range(self.classes), 2))

    def __getitem__(self, pair: Pair) -> Index:
        if pair not in self._pairs:
            raise KeyError(pair)
        return np.flatnonzero((self.positions == pair[0]) | (self.positions == pair[1]))

    def __iter__(self) -> Iterator[Pair]:
        return iter(self._pairs)

    def __len__(self) -> int:
        return len(self._pairs)


class Names(NamedTuple):
    """What a DataFrame and a Series call the rows, the features and the target."""

    rows: Any
    columns: Any
    label: str | None

    @classmethod
    def of(cls, X: Any, y: Any) -> Names:
        columns = tables.column_names(X) or file_indices(X)
        return cls(tables.index_of(X), columns, tables.series_name(y))


@dataclass(frozen=True)
class StoredPoint:
    """What a Solution has besides its rows."""

    formulation: MachineFormulation
    """Its instance lacks X, the weights and a classifier's y."""
    point: Point
    tol: float
    stages: tuple[Stage, ...]


class StoredSolutions(_LikeADict[Solution]):
    """Each Solution is put together and checked afresh on access, and lives while it is held."""

    def __init__(
        self, X: Rows, rows: PairRows, solutions: Mapping[Pair, Solution], names: Names
    ) -> None:
        self.names = names
        self.X, self.rows, self.weights = X, rows, np.zeros(X.shape[0])
        self.answers: dict[Pair, StoredPoint] = {}
        self._held: WeakValueDictionary[Pair, Solution] = WeakValueDictionary()
        for pair, s in solutions.items():
            data = s.formulation.instance
            self.weights[rows[pair]] = data.weights
            shared: Any = {"X": None, "weights": None}
            shared |= {} if data.classes is None else {"y": None}
            bare = cast(MachineFormulation, s.formulation).of(replace(data, **shared))
            self.answers[pair] = StoredPoint(bare, s.evaluation.point, s.tol, s.stages)

    def instance(self, pair: Pair) -> Instance:
        bare, rows = self.answers[pair].formulation.instance, self.rows[pair]
        X = self.X if len(rows) == self.X.shape[0] else bare.kernel.restrict(self.X, rows)
        signs = np.where(self.rows.positions[rows] == pair[1], 1.0, -1.0)
        return replace(
            bare,
            X=frozen(X),
            y=read_only(bare.y if bare.classes is None else signs),
            weights=read_only(self.weights[rows]),
            index=None if self.names.rows is None else self.names.rows[rows],
            columns=None if isinstance(bare.kernel, Precomputed) else self.names.columns,
            label=self.names.label,
        )

    def __getitem__(self, pair: Pair) -> Solution:
        if (solution := self._held.get(pair)) is None:
            answer, data = self.answers[pair], self.instance(pair)
            with one_blas_thread(), np.errstate(all="ignore"):
                evaluation = evaluate(data, answer.point)
                solution = Solution(answer.formulation.of(data), evaluation, answer.tol)
            solution.stages, self._held[pair] = answer.stages, solution
        return solution

    def __contains__(self, pair: object) -> bool:
        return pair in self.answers

    def __iter__(self) -> Iterator[Pair]:
        return iter(self.answers)

    def __len__(self) -> int:
        return len(self.answers)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_held"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _held=WeakValueDictionary())
