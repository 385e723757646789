"""Pose a machine on each pair of classes, from one validated copy of the rows."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import combinations
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from svmqp.data.training_set import without_underflow
from svmqp.formulations.machine_formulation import MachineFormulation
from svmqp.kernels import Kernel
from svmqp.kernels.given import kernel_for
from svmqp.support import inputs, tables
from svmqp.support.arrays import Index, Rows, Vector, frozen, read_only
from svmqp.support.errors import InputError, SvmqpError
from svmqp.terms.instance import Instance

Pair: TypeAlias = tuple[int, int]
Value = TypeVar("Value")


@cache
def classes_of_pairs(classes: int) -> Index:
    """Return the first class of each pair in one line, and the second in another."""
    return read_only(np.array(np.triu_indices(classes, 1)))


class ByPairOfClasses(Mapping[Pair, Value]):
    """A read-only dict whose values are made on access."""

    _keys: Collection[Pair]

    def __iter__(self) -> Iterator[Pair]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def copy(self) -> dict[Pair, Value]:
        return dict(self)

    def __repr__(self) -> str:
        return repr(dict(self))


class PairRows(ByPairOfClasses[Index]):
    """The training rows of each pair. A single problem is the pair (0, 1)."""

    def __init__(self, positions: Index, labels: Sequence[Any] = ()) -> None:
        self._numbers = {label: k for k, label in enumerate(labels) if isinstance(label, str)}
        self.positions = positions
        """Each row's place among the classes, or −1 if its class was dropped."""
        self.classes = max(int(positions.max()) + 1, 2)
        self._keys = dict.fromkeys(combinations(range(self.classes), 2))

    def numbered(self, pair: Any) -> Pair:
        """Return a pair's key (i, j), given that key or two text labels in either order."""
        if pair in self._keys:
            return pair
        if isinstance(pair, tuple) and all(label in self._numbers for label in pair):
            numbers: Any = tuple(sorted(self._numbers[label] for label in pair))
            if numbers in self._keys:
                return numbers
        raise KeyError(pair)

    def __getitem__(self, pair: Pair) -> Index:
        pair = self.numbered(pair)
        return ((self.positions == pair[0]) | (self.positions == pair[1])).nonzero()[0]


class Names(NamedTuple):
    """What a DataFrame and a Series call the rows, the features and the target."""

    rows: Any
    columns: Any
    label: str | None

    @classmethod
    def of(cls, X: Any, y: Any, sample_weight: Any = None) -> Names:
        columns = tables.column_names(X) or tables.file_indices(X)
        return cls(tables.first_index_of(X, y, sample_weight), columns, tables.series_name(y))


@dataclass(frozen=True, eq=False)
class Pairs:
    """The problems of one against one. Each is posed on its `rows` when it is asked for."""

    first: MachineFormulation
    """The pair (0, 1), without its X. The other pairs take their options from it."""
    X: Rows
    kernel: Kernel
    sample_weights: Vector
    classes: NDArray[Any]
    class_weights: Vector
    rows: PairRows
    names: Names
    extra: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    _tested: dict[Pair, Kernel] = field(default_factory=dict)
    """Each validated pair's kernel. A user's kernel may be repaired differently for each pair."""

    @classmethod
    def of_one(cls, side: MachineFormulation) -> Pairs:
        """Return a machine without classes, as a single problem on all its rows."""
        data, none = side.instance, np.empty(0)
        rows, names = PairRows(np.zeros(data.n, np.intp)), Names(None, None, None)
        return cls(_without_X(side), data.X, data.kernel, data.weights, none, none, rows, names)

    @property
    def n(self) -> int:
        return len(self.sample_weights)

    @cached_property
    def formulations(self) -> dict[Pair, MachineFormulation]:
        return {pair: self.formulation(pair) for pair in self.rows}

    def formulation(self, pair: Pair) -> MachineFormulation:
        """Return a pair's problem, or raise an InputError that names the pair."""
        rows, data = self.rows[pair], self.first.instance
        changes: dict[str, Any] = {
            "X": frozen(self.X if len(rows) == self.n else self.kernel.restrict(self.X, rows)),
            "index": None if self.names.rows is None else self.names.rows[rows],
            "columns": None if self.kernel.is_precomputed else self.names.columns,
            "label": self.names.label,
        }
        if pair == (0, 1):
            return self.first.on(replace(data, **changes))
        positions, weights = self.rows.positions[rows], self.sample_weights[rows]
        with np.errstate(over="ignore"):
            weights = without_underflow(weights * self.class_weights[positions], weights > 0)
        data = replace(
            data,
            y=read_only(np.where(positions == pair[1], 1.0, -1.0)),
            weights=read_only(weights),
            classes=read_only(self.classes[list(pair)]),
            class_weights=tuple(self.class_weights[list(pair)].tolist()),
            kernel=self._tested.get(pair, self.kernel),
            extra={name: read_only(values[rows]) for name, values in self.extra.items()},
            **changes,
        )
        return self.first.on(data if pair in self._tested else self._validated(data, pair))

    def _validated(self, data: Instance, pair: Pair) -> Instance:
        try:
            data = data.fully_validated()
        except InputError as error:
            raise self.named(error, pair) from None
        self._tested[pair] = data.kernel
        return data

    def named(self, error: SvmqpError, pair: Pair) -> SvmqpError:
        """Return the error, with its pair in front if there are several."""
        return _named(error, self.classes[list(pair)]) if len(self.rows) > 1 else error


def formulate_pairs(
    formulate: Callable[..., MachineFormulation],
    X: Any,
    y: Any,
    *,
    kernel: Any = None,
    sample_weight: Any = None,
    class_weight: Any = None,
    extra: Mapping[str, NDArray[Any]] | None = None,
    whole: bool = False,
    **options: Any,
) -> Pairs:
    """Return the problems of one against one.

    `formulate` is `partial(Dual, machine)`, `partial(Primal, machine)` or a class such as
    `KernelDual`. "balanced" counts all classes, and a class with no weight is dropped. Each pair
    gets its own rows of `extra`. With `whole`, the one problem (0, 1) has all the classes.
    """
    tables.require_same_index(X=X, y=y, sample_weight=sample_weight)
    with tables.naming_rows(X, y, sample_weight):
        kernel, matrix = kernel_for(X, kernel).read("X", X)
        labels, classes = inputs.as_classes(y, matrix.shape[0])
        weights = inputs.as_sample_weights(sample_weight, len(labels))
    if not weights.any():
        raise InputError("Every sample weight is zero. Give two classes some weight.")
    positions = np.searchsorted(classes, labels)
    totals = np.bincount(positions, weights, len(classes)).astype(float)
    is_kept = totals > 0
    if isinstance(class_weight, Mapping):  # it may name a class that is dropped
        dropped = classes[~is_kept].tolist()
        class_weight = {label: v for label, v in class_weight.items() if label not in dropped}
    classes, positions = classes[is_kept], np.where(is_kept, np.cumsum(is_kept) - 1, -1)[positions]
    if len(classes) < 2:
        raise InputError("y has one class with any weight. Give rows of two or more classes.")
    factors = inputs.class_factors(class_weight, classes.tolist(), totals[is_kept])
    if kernel.is_precomputed:
        kernel.gram(matrix, matrix)  # refuses a matrix that is not square

    rows = PairRows(np.minimum(positions, 0) if whole else positions, classes.tolist())
    names, first = Names.of(X, y, sample_weight), rows[0, 1]
    if class_weight is not None and len(rows) > 1:
        class_weight = {classes.item(k): factors[k] for k in (0, 1)}
    extra = {name: np.array(values) for name, values in (extra or {}).items()}
    if extra:
        options["extra"] = {name: values[first] for name, values in extra.items()}
    options |= {"kernel": kernel, "sample_weight": weights[first], "class_weight": class_weight}
    try:
        with tables.naming_rows(index=None if names.rows is None else names.rows[first]):
            side = formulate(kernel.restrict(matrix, first), labels[first], **options)
    except InputError as error:
        raise _named(error, classes[:2]) if len(rows) > 1 else error from None
    return Pairs(_without_X(side), matrix, kernel, weights, classes, factors, rows, names, extra)


def _without_X(side: MachineFormulation) -> MachineFormulation:
    return side.on(replace(side.instance, X=None))


def _named(error: SvmqpError, classes: NDArray[Any]) -> SvmqpError:
    error.args = ("Among the rows of classes {!r} and {!r}: {}".format(*classes.tolist(), error),)
    return error
