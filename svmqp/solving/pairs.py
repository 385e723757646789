"""More than two classes: a Solution for each pair of them, and a vote."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import combinations
from os import PathLike
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from svmqp.formulations.machine_formulation import MachineFormulation
from svmqp.kernels.given import kernel_for
from svmqp.solving.driver import solve
from svmqp.solving.solution import Solution
from svmqp.support import inputs, tables
from svmqp.support.arrays import Index, Matrix, Vector
from svmqp.support.errors import ConvergenceError, InputError, NotSeparableError, SvmqpError
from svmqp.support.report import Report, Reported, listing
from svmqp.support.tables import file_indices

Pair: TypeAlias = tuple[int, int]


@dataclass(frozen=True, eq=False, repr=False)
class OneAgainstOne(Reported):
    """A classifier of three or more classes: one solution for each pair of them, and a vote.

    `solutions[i, j]` sets `classes[i]` against `classes[j]` on the training rows `rows[i, j]`. Its
    f is positive for class j. The pairs come in the order (0, 1), (0, 2), …, (1, 2), ….
    """

    classes: NDArray[Any]
    rows: Mapping[Pair, Index]
    solutions: Mapping[Pair, Solution]
    n: int
    """The number of training rows, with those of a class that has no weight."""

    @property
    def status(self) -> str:
        """The text "optimal" if every pair is, else "inaccurate"."""
        passed = all(s.status == "optimal" for s in self.solutions.values())
        return "optimal" if passed else "inaccurate"

    @property
    def support(self) -> Index:
        """The training rows with α > 0 in some pair, in increasing order."""
        parts = [self.rows[pair][s.support] for pair, s in self.solutions.items()]
        return np.unique(np.concatenate(parts))

    def decision_function(self, Z: Any) -> Matrix:
        """Return each pair's f, as len(Z) × pairs. A precomputed Z is K(new, training)."""
        if not self.solutions[0, 1].formulation.kernel.is_precomputed:
            return np.column_stack([s.decision_function(Z) for s in self.solutions.values()])
        K = inputs.as_rows("Z", Z)
        if K.shape[1] != self.n:
            raise InputError(
                f"Z has {K.shape[1]} columns, but the model was trained on {self.n} rows. "
                "Pass K(new rows, training rows)."
            )
        return np.column_stack(
            [s.decision_function(K[:, self.rows[pair]]) for pair, s in self.solutions.items()]
        )

    def predict(self, Z: Any) -> NDArray[Any]:
        """Return the class that wins most pairs. A tie goes to the first, as in LIBSVM."""
        return self.predictions(self.decision_function(Z))

    def predictions(self, f: Matrix) -> NDArray[Any]:
        """Return the classes that these decision values of the pairs vote for."""
        for solution in self.solutions.values():
            solution.predictions(f[:0, 0])  # refuses a pair that has no classifier
        return self.classes[votes(f, len(self.classes)).argmax(axis=1)]

    def save(self, path: str | PathLike[str]) -> None:
        """Write an .npz file, with one copy of the training data, that `svmqp.load` reads."""
        from svmqp.files.saved import writing

        writing.save_pairs(self, path)

    def to_dict(self) -> dict[str, Any]:
        """Return plain Python values. A pair's arrays, `support` too, run over its own `rows`."""
        return {
            "status": self.status,
            "classes": self.classes.tolist(),
            "support": self.support.tolist(),
            "pairs": [
                {"pair": list(pair), "rows": self.rows[pair].tolist(), **s.to_dict()}
                for pair, s in self.solutions.items()
            ],
        }

    def _report(self) -> Report:
        first, labels = self.solutions[0, 1].formulation, self.classes.tolist()
        model = [
            ("machine", repr(first.machine)),
            ("kernel", repr(first.kernel)),
            ("classes", listing([repr(label) for label in labels], most=12)),
            ("support vectors", f"{len(self.support):,} of {self.n:,} rows"),
        ]
        pairs = [
            (f"{labels[i]!r} against {labels[j]!r}", _summary(s))
            for (i, j), s in self.solutions.items()
        ]
        title = f"{type(first).__name__}, one against one on {len(labels)} classes: {self.status}"
        return Report(title, {"": model, "Pairs": pairs})


def votes(f: Matrix, classes: int, break_ties: bool = False) -> Matrix:
    """Return how many pairs each class wins, from the pairs' f. At f = 0 the first class wins.

    `break_ties` adds less than a third of a vote for the summed f, as scikit-learn does.
    """
    first, second = np.eye(classes)[np.array(np.triu_indices(classes, 1))]
    wins, confidence = (f > 0) @ second + (f <= 0) @ first, f @ (second - first)
    return wins + confidence / (3 * (np.abs(confidence) + 1)) if break_ties else wins


def _summary(s: Solution) -> str:
    found = "no classifier" if s.is_degenerate else f"{len(s.support):,} support vectors"
    return f"{s.status}, objective {s.primal_objective:.12g}, gap {s.relative_gap:.1e}, {found}"


@dataclass(frozen=True, eq=False)
class Pairs:
    """The problems of one against one: `formulations[i, j]` is on the rows `rows[i, j]`."""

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
    extra: Mapping[str, NDArray[Any]] | None = None,
    whole: bool = False,
    **options: Any,
) -> Pairs:
    """Return a formulation for each pair of classes.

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
    if isinstance(class_weight, Mapping):  # it may name a class that is dropped
        dropped = np.setdiff1d(classes, labels[weights > 0]).tolist()
        class_weight = {label: v for label, v in class_weight.items() if label not in dropped}
    classes = np.unique(labels[weights > 0])
    if len(classes) < 2:
        raise InputError("y has one class with any weight. Give rows of two or more classes.")
    member = labels == classes[:, None]
    totals = np.array([weights[rows].sum() for rows in member])
    factors = inputs.class_factors(class_weight, classes.tolist(), totals)
    if precomputed := kernel.is_precomputed:
        kernel.gram(matrix, matrix)  # refuses a matrix that is not square

    numbers = range(len(classes))
    groups = {(0, 1): list(numbers)} if whole else {p: list(p) for p in combinations(numbers, 2)}
    rows_of = {pair: np.flatnonzero(member[group].any(axis=0)) for pair, group in groups.items()}
    pairs = Pairs(classes, factors, rows_of, {}, len(labels))
    index = tables.first_index_of(X, y, sample_weight)
    for pair, rows in rows_of.items():
        part = kernel.restrict(matrix, rows), labels[rows]
        own_index = None if index is None else index[rows]
        options["class_weight"] = class_weight
        if class_weight is not None and len(classes) > 2:
            options["class_weight"] = {classes.item(k): factors[k] for k in groups[pair]}
        if extra:
            options["extra"] = {name: values[rows] for name, values in extra.items()}
        try:
            with tables.naming_rows(index=own_index):
                side = formulate(*part, kernel=kernel, sample_weight=weights[rows], **options)
        except InputError as error:
            raise _naming(error, pairs, pair) from None
        named = replace(
            side.instance,
            index=own_index,
            columns=None if precomputed else tables.column_names(X) or file_indices(X),
            label=tables.series_name(y),
        )
        pairs.formulations[pair] = side.on(named)
    return pairs


def solve_pairs(pairs: Pairs, **options: Any) -> OneAgainstOne:
    """Solve each pair, with the `options` of `solve`. An error names its pair.

    A ConvergenceError comes after all pairs are tried. It carries a OneAgainstOne of the best
    attempts, if each pair has one. A NotSeparableError's witness runs over all the rows.
    """
    solutions, failures = {}, []
    for pair, formulation in pairs.formulations.items():
        try:
            solutions[pair] = solve(formulation, **options)
        except ConvergenceError as error:
            failures.append(_naming(error, pairs, pair))
            if error.solution is None:
                raise
            solutions[pair] = error.solution
        except NotSeparableError as error:
            witness, error.witness = error.witness, np.zeros(pairs.n)
            error.witness[pairs.rows[pair]] = witness
            if len(witness) < pairs.n:
                error.args = (f"{error} Rows are numbered within the pair, except in .witness.",)
            raise _naming(error, pairs, pair) from None
        except SvmqpError as error:  # a machine without terms is only posed when it is solved
            _naming(error, pairs, pair)
            raise
    result = OneAgainstOne(pairs.classes, pairs.rows, solutions, pairs.n)
    if failures:
        count = f"{len(failures)} pairs did not pass. " if len(failures) > 1 else ""
        raise ConvergenceError(f"{count}{failures[0]}", result)
    return result


def _naming(error: SvmqpError, pairs: Pairs, pair: Pair) -> SvmqpError:
    """Return the error, with its pair in front if there are several."""
    if len(pairs.rows) > 1:
        first, second = pairs.classes[list(pair)].tolist()
        error.args = (f"Among the rows of classes {first!r} and {second!r}: {error}",)
    return error
