"""More than two classes: a Solution for each pair of them, and a vote."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from svmqp.kernels import Precomputed
from svmqp.results import saving
from svmqp.results.solution import Solution
from svmqp.support import inputs
from svmqp.support.arrays import Index, Matrix
from svmqp.support.errors import InputError
from svmqp.support.report import Report, Reported, listing

Pair: TypeAlias = tuple[int, int]


@dataclass(frozen=True, eq=False, repr=False)
class OneAgainstOne(Reported):
    """`solutions[i, j]` sets `classes[i]` against `classes[j]` on the training rows `rows[i, j]`.

    Its f is positive for class j. The pairs come in the order (0, 1), (0, 2), …, (1, 2), ….
    """

    classes: NDArray[Any]
    rows: Mapping[Pair, Index]
    solutions: Mapping[Pair, Solution]
    n: int
    """The number of training rows, with those of a class that has no weight."""

    @property
    def status(self) -> str:
        """ "optimal" if every pair is, else "inaccurate"."""
        passed = all(s.status == "optimal" for s in self.solutions.values())
        return "optimal" if passed else "inaccurate"

    @property
    def support(self) -> Index:
        """The training rows with α > 0 in some pair, in increasing order."""
        parts = [self.rows[pair][s.support] for pair, s in self.solutions.items()]
        return np.unique(np.concatenate(parts))

    def decision_function(self, Z: Any) -> Matrix:
        """Each pair's f, as len(Z) × pairs. A precomputed kernel takes K(new, all training)."""
        if not isinstance(self.solutions[0, 1].formulation.kernel, Precomputed):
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
        """The class that wins most pairs. Of several such, the first, as in LIBSVM."""
        f = self.decision_function(Z)
        for solution in self.solutions.values():
            solution.predictions(f[:0, 0])  # refuses a pair that has no classifier
        return self.classes[votes(f, len(self.classes)).argmax(axis=1)]

    def save(self, path: str | PathLike[str]) -> None:
        """Write an .npz file, with one copy of the training data, that `svmqp.load` reads."""
        saving.save_pairs(self, path)

    def to_dict(self) -> dict[str, Any]:
        """Plain Python values. A pair's arrays, `support` too, run over its own `rows`."""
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
    """Each class's wins, from the pairs' f. As in a Solution, f = 0 is for the first class.

    `break_ties` adds less than a third of a vote for the summed f, as scikit-learn does.
    """
    first, second = np.eye(classes)[np.array(np.triu_indices(classes, 1))]
    wins, confidence = (f > 0) @ second + (f <= 0) @ first, f @ (second - first)
    return wins + confidence / (3 * (np.abs(confidence) + 1)) if break_ties else wins


def _summary(s: Solution) -> str:
    found = "no classifier" if s.is_degenerate else f"{len(s.support):,} support vectors"
    return f"{s.status}, objective {s.primal_objective:.12g}, gap {s.relative_gap:.1e}, {found}"
