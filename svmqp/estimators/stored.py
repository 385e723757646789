"""A fit's solutions, kept as one copy of the rows and a point for each pair of classes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, NamedTuple, TypeVar, cast
from weakref import WeakValueDictionary

import numpy as np

from svmqp.data.predictor import BLOCK_ROWS
from svmqp.formulations.machine_formulation import MachineFormulation
from svmqp.kernels import Kernel
from svmqp.solving.answers import TermsAnswer
from svmqp.solving.pairs import Pair
from svmqp.solving.solution import Solution
from svmqp.support import tables
from svmqp.support.arrays import Index, Matrix, Rows, frozen, read_only
from svmqp.support.monitor import Stage
from svmqp.support.tables import file_indices
from svmqp.support.threads import numerical_work, one_blas_thread
from svmqp.terms.check.extended import evaluate
from svmqp.terms.instance import Instance, Point

BLOCK_ENTRIES = 2**20  # kernel values held at a time: 8 MB
FEWEST_ROWS = 512  # in such a block, so that threads can share it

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

    def given_to(self, data: Instance, rows: Index) -> Instance:
        """Return a training set that is made of these rows, with their names."""
        index = None if self.rows is None else self.rows[rows]
        columns = None if data.kernel.is_precomputed else self.columns
        return replace(data, index=index, columns=columns, label=self.label)


@dataclass(frozen=True)
class StoredPoint:
    """What a Solution has besides its rows."""

    formulation: MachineFormulation
    """Its instance lacks X, the weights and a classifier's y."""
    point: Point
    tol: float
    stages: tuple[Stage, ...]


class StoredSolutions(_LikeADict[Solution]):
    """Each pair's Solution, rebuilt and checked on access, and cached while a caller holds it."""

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
            if data.classes is not None:
                shared["y"] = None
            bare = cast(MachineFormulation, s.formulation).of(replace(data, **shared))
            self.answers[pair] = StoredPoint(bare, s.evaluation.point, s.tol, s.stages)

    def instance(self, pair: Pair) -> Instance:
        """Return a pair's training set, rebuilt from the shared rows."""
        bare, rows = self.answers[pair].formulation.instance, self.rows[pair]
        X = self.X if len(rows) == self.X.shape[0] else bare.kernel.restrict(self.X, rows)
        signs = np.where(self.rows.positions[rows] == pair[1], 1.0, -1.0)
        y = read_only(bare.y if bare.classes is None else signs)
        data = replace(bare, X=frozen(X), y=y, weights=read_only(self.weights[rows]))
        return self.names.given_to(data, rows)

    def __getitem__(self, pair: Pair) -> Solution:
        if (solution := self._held.get(pair)) is None:
            answer, data = self.answers[pair], self.instance(pair)
            with numerical_work():
                found = TermsAnswer(answer.formulation.of(data), evaluate(data, answer.point))
                solution = self._held[pair] = Solution(found, answer.tol, answer.stages)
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


class Decisions:
    """Computes the decision values of all the pairs at once.

    Pairs with an explicit w share one matrix product. The others share their kernel values, since a
    support vector serves many pairs. A pair goes through its own `Predictor` if it keeps more
    digits than float64, or has no w and no other pair to share with.
    """

    def __init__(self, stored: StoredSolutions) -> None:
        self.stored, self.pairs = stored, list(stored)
        self.alone: list[int] = []
        """The pairs that go through their own Predictor."""
        self.constants = np.zeros((2, len(stored)))
        """b and the origin that it is measured from, added in that order."""
        self.planes: dict[int, Matrix] = {}
        coefficients = {}
        for k, (pair, answer) in enumerate(stored.answers.items()):
            data, found = stored.instance(pair), answer.point
            self.constants[:, k] = found.b.mean(), data.origin
            if found.limbs is None and found.w is not None and data.explicit:
                self.planes[k] = found.w
            elif found.limbs is not None or len(stored) == 1:
                self.alone.append(k)
            else:
                coefficients[k] = stored.rows[pair], found.predictor(data).expansion
        self.kernel: Kernel = data.kernel
        self.by_class: list[tuple[Index, list[int], Matrix]] = []
        """A class's support vectors, the pairs that use them, and their coefficients there."""
        positions = stored.rows.positions
        for c in range(stored.rows.classes):
            if used := [k for k in coefficients if c in self.pairs[k]]:
                parts = (coefficients[k] for k in used)
                table = np.column_stack([coef[positions[rows] == c] for rows, coef in parts])
                support = table.any(axis=1)
                self.by_class.append(
                    (np.flatnonzero(positions == c)[support], used, table[support])
                )

    def __call__(self, Z: Rows) -> Matrix:
        """Return f as len(Z) × pairs, positive for a pair's second class. It may overflow."""
        f = np.zeros((Z.shape[0], len(self.pairs)))
        with np.errstate(all="ignore"):
            if self.planes:
                self._add_planes(f, Z)
            if self.by_class:
                self._add_expansions(f, Z)
        f += self.constants[0]
        f += self.constants[1]
        for k in self.alone:
            f[:, k] = self._by_predictor(self.pairs[k], Z)
        return f

    def _add_planes(self, f: Matrix, Z: Rows) -> None:
        W = np.column_stack(list(self.planes.values()))
        for start in range(0, len(f), BLOCK_ROWS):
            rows = slice(start, start + BLOCK_ROWS)
            f[rows, list(self.planes)] = self.kernel.explicit_features(Z[rows]) @ W

    def _add_expansions(self, f: Matrix, Z: Rows) -> None:
        gram, everything = self.kernel.gram(Z, self.stored.X), np.arange(len(f))
        for support, used, table in self.by_class:
            step = max(FEWEST_ROWS, BLOCK_ENTRIES // max(len(support), 1))
            for start in range(0, len(f), step):
                rows = slice(start, start + step)
                K = gram.block(everything[rows], support)
                with one_blas_thread():
                    f[rows, used] += K @ table

    def _by_predictor(self, pair: Pair, Z: Rows) -> Matrix:
        data = self.stored.instance(pair)
        if data.kernel.is_precomputed and data.n < Z.shape[1]:
            Z = Z[:, self.stored.rows[pair]]
        return self.stored.answers[pair].point.predictor(data).decision_function(Z)
