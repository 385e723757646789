"""More than two classes: a Solution for each pair of them, and a vote."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from svmqp.solving.answers import TermsAnswer
from svmqp.solving.batch import StoredPoint, solve_small_pairs
from svmqp.solving.driver import solve
from svmqp.solving.pairing import ByPairOfClasses, Pair, Pairs, classes_of_pairs
from svmqp.solving.settings import Settings
from svmqp.solving.solution import Solution
from svmqp.support import inputs
from svmqp.support.arrays import Index, Matrix
from svmqp.support.errors import ConvergenceError, InputError, NotSeparableError, SvmqpError
from svmqp.support.monitor import Progress
from svmqp.support.report import Report, Reported, listing
from svmqp.support.threads import numerical_work
from svmqp.terms.check.extended import evaluate
from svmqp.terms.instance import Point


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
    first, second = classes_of_pairs(classes)
    lines, size = classes * np.arange(len(f))[:, None], classes * len(f)
    wins = np.bincount((lines + np.where(f > 0, second, first)).ravel(), minlength=size).astype(
        float
    )
    if break_ties:
        gains, losses = (np.bincount((lines + k).ravel(), f.ravel(), size) for k in (second, first))
        wins += (gains - losses) / (3 * (np.abs(gains - losses) + 1))
    return wins.reshape(len(f), classes)


def _summary(s: Solution) -> str:
    found = "no classifier" if s.is_degenerate else f"{len(s.support):,} support vectors"
    return f"{s.status}, objective {s.primal_objective:.12g}, gap {s.relative_gap:.1e}, {found}"


class StoredSolutions(ByPairOfClasses[Solution]):
    """Each pair's Solution. One that is kept as a point is rebuilt and checked on access."""

    def __init__(self, pairs: Pairs, answers: dict[Pair, Solution | StoredPoint]) -> None:
        self.pairs, self.answers, self._keys = pairs, answers, answers
        self._held: WeakValueDictionary[Pair, Solution] = WeakValueDictionary()

    def __getitem__(self, pair: Pair) -> Solution:
        if isinstance(answer := self.answers[pair := self.pairs.rows.numbered(pair)], Solution):
            return answer
        if (solution := self._held.get(pair)) is None:
            side = self.pairs.formulation(pair)
            with numerical_work():
                found = TermsAnswer(side, evaluate(side.instance, answer.point))
                solution = self._held[pair] = Solution(found, answer.tol, answer.stages)
        return solution

    @property
    def points(self) -> dict[Pair, Point]:
        """Each pair's β, b and w, for a machine with terms."""
        items = self.answers.items()
        return {pair: (s.evaluation if isinstance(s, Solution) else s).point for pair, s in items}

    def __contains__(self, pair: object) -> bool:
        return pair in self.pairs.rows

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.pairs, self.answers)


def solve_pairs(pairs: Pairs, **options: Any) -> OneAgainstOne:
    """Return every pair's Solution, found with the `options` of `solve`. An error names its pair.

    A ConvergenceError comes after all pairs are tried. It carries a OneAgainstOne of the best
    attempts, if each pair has one. A NotSeparableError's witness runs over all the rows.
    """

    def whole(solutions: StoredSolutions) -> OneAgainstOne:
        return OneAgainstOne(pairs.classes, pairs.rows, dict(solutions), pairs.n)

    try:
        return whole(solve_and_store(pairs, **options))
    except ConvergenceError as error:
        if isinstance(error.solution, StoredSolutions):
            error.solution = whole(error.solution)
        raise


def solve_and_store(
    pairs: Pairs, *, progress: bool | None = None, **options: Any
) -> StoredSolutions:
    """Return what `solve_pairs` finds, but make no Solution of a pair until it is asked for.

    Small pairs are solved together in compiled code, and the rest by `solve`.
    """
    settings, failures = Settings.validated(**options), []
    answers: dict[Pair, Any] = dict.fromkeys(pairs.rows)
    is_one = len(answers) == 1  # then the bar of `solve` says more
    with Progress(progress, "pairs", len(answers)) as bar:
        answers |= solve_small_pairs(pairs, settings, bar)
        for pair in [pair for pair, answer in answers.items() if answer is None]:
            side = pairs.formulation(pair)
            try:
                answers[pair] = solve(side, progress=progress if is_one else False, **options)
            except ConvergenceError as error:
                failures.append(pairs.named(error, pair))
                if error.solution is None:
                    raise
                answers[pair] = error.solution
            except NotSeparableError as error:
                witness, error.witness = error.witness, np.zeros(pairs.n)
                error.witness[pairs.rows[pair]] = witness
                if len(witness) < pairs.n:
                    error.args = (
                        f"{error} Rows are numbered within the pair, except in .witness.",
                    )
                raise pairs.named(error, pair) from None
            except SvmqpError as error:  # a machine without terms is only posed when it is solved
                pairs.named(error, pair)
                raise
            bar.advance(not is_one)
    result = StoredSolutions(pairs, answers)
    if failures:
        count = f"{len(failures)} pairs did not pass. " if len(failures) > 1 else ""
        raise ConvergenceError(f"{count}{failures[0]}", result)
    return result
