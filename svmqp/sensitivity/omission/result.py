"""What `leave_one_out` returns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from svmqp.machines.tasks import Detector
from svmqp.results.solution import Solution
from svmqp.support.arrays import Vector, read_only
from svmqp.support.errors import NotApplicableError
from svmqp.support.report import Report, Reported, listing, plain_values

METHODS = {
    "unchanged": "the full fit is optimal without the row",
    "updated": "from the full fit, on one factorisation",
    "refitted": "by a warm-started solve",
}


class LeaveOneOut(Reported):
    """Each row as the fit without it sees it. Arrays are read-only and run over the user's rows."""

    def __init__(
        self,
        solution: Solution,
        decision: Vector,
        predictions: Sequence[Any],
        methods: NDArray[np.str_],
        had_memory: bool,
    ) -> None:
        self.solution = solution
        self.decision = read_only(decision)
        """The decision value at xᵢ of the fit without row i."""
        self.methods = read_only(methods)
        """How each fit was found: "unchanged", "updated" or "refitted"."""
        self._data, self._had_memory = solution.evaluation.instance, had_memory
        self._degenerate = [row for row, found in enumerate(predictions) if found is None]
        self._predictions = np.zeros(0) if self._degenerate else np.concatenate(predictions)

    @property
    def refits(self) -> int:
        """How many fits took a solve of their own."""
        return int((self.methods == "refitted").sum())

    @property
    def predictions(self) -> NDArray[Any]:
        """What the fit without row i predicts for xᵢ."""
        if self._degenerate:
            raise NotApplicableError(
                f"Without any one of the rows {listing(self._degenerate)}, {self._data.machine!r} "
                "has w = 0 and ρ = 0, so it predicts nothing. A larger nu or another kernel may "
                "give a classifier."
            )
        return read_only(self._predictions)

    @property
    def measure(self) -> str:
        """What `error` is."""
        if self._data.classes is not None:
            return "misclassification rate"
        is_detector = isinstance(self._data.machine, Detector)
        return "share of novelties" if is_detector else "mean squared error"

    @property
    def losses(self) -> Vector:
        """Each row's squared error; or 1 for a wrong label or a novelty, and otherwise 0."""
        data = self._data
        if self.measure == "mean squared error":
            return read_only((self.predictions - data.y) ** 2)
        truth = data.targets
        return read_only(1.0 * (self.predictions != truth))

    @property
    def error(self) -> float:
        """The mean of `losses`, under the fit's own weights: sample weight × class weight."""
        rows = self._data.included
        return float(np.average(self.losses[rows], weights=self._data.weights[rows]))

    def to_frame(self) -> Any:
        """A DataFrame with one row per sample, under the index that X had."""
        import pandas as pd

        data = self._data
        columns = data.machine.columns(self.decision, data.y, data.classes)
        if not self._degenerate:
            columns |= {"prediction": self.predictions, "loss": self.losses}
        columns |= {
            "full_decision": self.solution.decision_values,
            "weight": data.weights,
            "method": self.methods,
        }
        return pd.DataFrame(columns, index=data.index)

    def to_dict(self) -> dict[str, Any]:
        """The attributes that apply, as plain Python values."""
        names = "measure", "error", "refits", "decision", "predictions", "losses", "methods"
        return plain_values({name: getattr(self, name) for name in names if hasattr(self, name)})

    def _report(self) -> Report:
        if self._degenerate:
            error = f"none: w = 0 and ρ = 0 without any one of the rows {listing(self._degenerate)}"
        else:
            error = f"{self.error:.6g}"
        fits = [
            (method, f"{count:,}: {meaning}")
            for method, meaning in METHODS.items()
            if (count := int((self.methods == method).sum())) or method == "refitted"
        ]
        if self.refits and not self._had_memory:
            fits.append(("memory", "the factorisation would pass memory_limit; raise it for speed"))
        lines = [("problem", repr(self.solution.formulation)), (self.measure, error)]
        return Report(
            f"Leave-one-out on {self._data.n:,} rows",
            {"": lines, f"Fits, each verified at tol={self.solution.tol:g}": fits},
        )
