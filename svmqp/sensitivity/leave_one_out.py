"""The fit without each row in turn: unchanged, updated from the full fit, or solved again."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from svmqp.data.tasks import REGRESSION
from svmqp.machines.base import Machine
from svmqp.sensitivity.grid import Fold, as_machine_formulation
from svmqp.sensitivity.updates import NewtonUpdates, by_distance
from svmqp.solving.agreement import is_built_in
from svmqp.solving.answers import TermsAnswer
from svmqp.solving.driver import solve_on_own_engine
from svmqp.solving.solution import Solution
from svmqp.support.arrays import Vector, read_only, with_rows
from svmqp.support.errors import InputError, NotApplicableError, SvmqpError, applicable
from svmqp.support.monitor import Progress
from svmqp.support.payback import repays
from svmqp.support.report import Report, Reported, plain_values
from svmqp.support.threads import numerical_work
from svmqp.terms.check.evaluation import Evaluation
from svmqp.terms.instance import Instance
from svmqp.terms.solver.refinement import predicted_seconds

if TYPE_CHECKING:
    import pandas as pd

    from svmqp.sensitivity.tableau import Tableau

BYTES_PER_ENTRY = 56.0  # K, the tableau, four blocks while it is made, and the exchanges
NEAR_TERMS = 600  # with explicit features, the tableau has so many besides the free terms
MOST_EXPLICIT_TERMS = 1500  # with more, Newton's steps in w are faster
SECONDS_PER_ENTRY = 2e-8  # of K, for a fit without the tableau
UNWEIGHTED = ("gram", "features", "feature_sizes", "diagonal")  # caches that no weight changes
METHODS = {
    "unchanged": "the full fit is optimal without the row",
    "updated": "by a few steps from the full fit",
    "refitted": "by a solve of its own",
}


def leave_one_out(solution: Solution, *, progress: bool | None = None) -> LeaveOneOut:
    """Return what n refits would predict, each without one row and for that row.

    Every fit passes the check of `solve`, at the solution's `tol`. class_weight="balanced" is
    worked out on the rows of each fit. A machine without terms is posed and solved n times.

    Args:
        solution: The verified optimum of an unmodified machine, on all the rows.
        progress: Whether to show a bar. None shows one on long runs in a terminal or notebook.

    Returns:
        A LeaveOneOut, with each row's `decision`, `predictions` and `losses`, and their `error`.

    Raises:
        InputError: Some row cannot be left out, such as the only one of its class.
        NotApplicableError: The model is modified, or is not a machine.
        ConvergenceError: A fit did not pass the check.
    """
    if not isinstance(solution, Solution):
        raise InputError("leave_one_out takes a Solution. Call solve on the formulation first.")
    fits = _FitsWithoutRow(solution)
    data, decision, predictions, methods = fits.data, np.array(solution.decision_values), [], []
    with Progress(progress, "rows", data.n) as bar, numerical_work():
        for row in np.flatnonzero(data.included).tolist():
            _require_solvable(data, row)
        for row in range(data.n):
            try:
                fit, decision[row], method = fits.without(row)
            except SvmqpError as error:
                error.args = (f"Without {data.row_name(row)}: {error}",)
                raise
            predictions.append(None if fit.is_degenerate else fit.predictions(decision[[row]]))
            methods.append(method)
            bar.advance()
    return LeaveOneOut(solution, decision, predictions, np.array(methods), fits.lacks_memory)


class _FitsWithoutRow:
    """Finds the optimum without a row, by the cheapest of the METHODS that passes the check."""

    def __init__(self, full: Solution) -> None:
        self.full, self.formulation = (
            full,
            as_machine_formulation(full.formulation, "leave_one_out"),
        )
        data = self.data = self.formulation.instance
        if full.status != "optimal" or (data.has_terms and not full.has_active_set):
            raise InputError(
                "leave_one_out needs a refined, optimal solution. Solve with refine=True."
            )
        needed = BYTES_PER_ENTRY * len(data.terms) ** 2 if data.has_terms else 0.0
        self.lacks_memory = needed > data.memory_limit and not data.explicit

    @cached_property
    def pins_b(self) -> bool:
        terms = self.data.terms
        return bool(not terms.constrained or terms.totals(self.full.evaluation.free).all())

    @cached_property
    def tableau(self) -> Tableau | None:
        """The fastest way to a nearby fit. None if it would be too large, or not repay Numba."""
        data, start = self.data, self.full.evaluation
        near, count = np.arange(len(data.terms)), int(start.free.sum()) + NEAR_TERMS
        if data.explicit and count < len(near):
            near = np.sort(by_distance(start)[:count])
        is_large = data.explicit and len(near) > MOST_EXPLICIT_TERMS
        fits = start.active.sum() if self.rows_are_independent else data.n
        seconds = fits * (predicted_seconds(0) + SECONDS_PER_ENTRY * len(near) ** 2)
        if is_large or BYTES_PER_ENTRY * len(near) ** 2 > data.memory_limit:
            return None
        if not repays("svmqp.sensitivity.exchanges.follow", seconds):
            return None
        from svmqp.sensitivity.tableau import Tableau

        return Tableau(start, near)

    @cached_property
    def newton(self) -> NewtonUpdates:
        return NewtonUpdates(self.full.evaluation)

    def _attempts(self, data: Instance) -> Iterator[Evaluation]:
        if self.tableau is not None:
            yield from self.tableau.attempts(data)
        if data.explicit or (self.tableau is None and not self.lacks_memory):
            yield from self.newton.attempts(data)

    @cached_property
    def rows_are_independent(self) -> bool:
        """Whether leaving out a row is known to change no other row's terms, and no sum."""
        data = self.data
        return is_built_in(self.formulation) and not (data.is_balanced or data.terms.sums.any())

    def without(self, row: int) -> tuple[Solution, Any, str]:
        """Return the verified optimum without this row, its decision there, and the method used."""
        if not self.data.included[row]:
            return self.full, self.full.decision_values[row], "unchanged"
        if self.data.has_terms:
            fit, method = self._with_weight_zero(row)
            return fit, fit.decision_values[row], method
        # Any part of a primal may depend on any row, even one that is no support vector.
        fold = Fold(np.delete(np.arange(self.data.n), row), np.array([row]))
        formulation = self.formulation.on(self.data.take(fold.train).rebalanced())
        fit = solve_on_own_engine(formulation, tol=self.full.tol, progress=False)
        return fit, fit.decision_function(fold.held_out(self.data))[0], "refitted"

    def _with_weight_zero(self, row: int) -> tuple[Solution, str]:
        """Return the optimum of the terms with this row's weight at 0, and the method used."""
        is_unused = not self.data.by_row(self.full.evaluation.point.beta)[:, row].any()
        if is_unused and self.rows_are_independent and self.pins_b:
            return self.full, "unchanged"
        data, tol = _without(self.data, row), self.full.tol
        if self._is_unchanged(data):
            return self.full, "unchanged"
        formulation = self.formulation.on(data)
        for answer in self._attempts(data):
            if (
                fit := Solution(TermsAnswer(formulation, answer, enough=tol), tol)
            ).status == "optimal":
                return fit, "updated"
        fit = solve_on_own_engine(formulation, tol=tol, start=self.full, progress=False)
        return fit, "refitted"

    def _is_unchanged(self, data: Instance) -> bool:
        """Whether the full fit is optimal for `data`, because it has met all its KKT conditions.

        Without a free term, even a row with β = 0 may set an end of b's interval, so then it is
        not.
        """
        old, new = self.data.terms, data.terms
        if not self.pins_b or self.full.evaluation.point.beta[~new.included].any():
            return False
        return np.array_equal(old.sums, new.sums) and not any(
            ((getattr(old, name) != getattr(new, name)) & new.included).any()
            for name in ("target", "lower", "upper", "ridge", "group")
        )


def _without(data: Instance, row: int) -> Instance:
    """Return the instance with this row's weight at 0, sharing the cached kernel values."""
    rest = replace(data, weights=with_rows(data.weights, np.array([row]), 0.0)).rebalanced()
    vars(rest).update({name: vars(data)[name] for name in UNWEIGHTED if name in vars(data)})
    return rest


def _require_solvable(data: Instance, row: int) -> None:
    """Raise InputError if the problem without this row has no optimum."""
    start = f"leave_one_out cannot leave out {data.row_name(row)}"
    if data.classes is not None and (data.included & (data.y == data.y[row])).sum() == 1:
        label = data.classes.tolist()[data.task.class_numbers(data.y)[row]]
        raise InputError(
            f"{start}: it is the only row of class {label!r} with any weight. "
            "Each class needs two rows."
        )
    if data.included.sum() == 1:
        raise InputError(f"{start}: it is the only row with any weight. Give two rows or more.")
    if type(data.machine).validate is Machine.validate:  # it accepts any rows
        return
    try:
        data.machine.validate(_without(data, row).rows_for_primal)
    except InputError as error:
        raise InputError(f"{start}. Without it, {error}") from None


class LeaveOneOut(Reported):
    """For each row, the prediction of the fit without it. Arrays are read-only, in X's order."""

    def __init__(
        self,
        solution: Solution,
        decision: Vector,
        predictions: Sequence[NDArray[Any] | None],
        methods: NDArray[np.str_],
        lacked_memory: bool,
    ) -> None:
        self.solution = solution
        self.decision = read_only(decision)
        """The decision value at xᵢ of the fit without row i, in a column for each plane."""
        self.methods = read_only(methods)
        """How each fit was found: "unchanged", "updated" or "refitted"."""
        self._data, self._lacked_memory = solution.formulation.instance, lacked_memory
        self._degenerate = [row for row, found in enumerate(predictions) if found is None]
        self._predictions = np.zeros(0) if self._degenerate else np.concatenate(predictions)  # type: ignore[arg-type]

    @property
    def refits(self) -> int:
        """How many fits took a solve of their own."""
        return int((self.methods == "refitted").sum())

    @property
    def predictions(self) -> NDArray[Any]:
        """What the fit without row i predicts for xᵢ."""
        if self._degenerate:
            raise NotApplicableError(
                f"Without any one of the rows {self._data.row_listing(self._degenerate)}, "
                f"{self._data.machine!r} has w = 0 and ρ = 0, so it predicts nothing. A larger nu "
                "or another kernel may give a classifier."
            )
        return read_only(self._predictions)

    @property
    def measure(self) -> str:
        """The name of the quantity that `error` is."""
        if self._data.classes is not None:
            return "misclassification rate"
        return "mean squared error" if self._data.task == REGRESSION else "share of novelties"

    @property
    def losses(self) -> Vector:
        """Each row's squared error; or 1 for a wrong label or a novelty, and otherwise 0."""
        data = self._data
        if data.task == REGRESSION:
            return read_only((self.predictions - data.y) ** 2)
        return read_only(1.0 * (self.predictions != data.targets))

    @property
    def error(self) -> float:
        """The mean of `losses`, under the fit's own weights: sample weight × class weight."""
        rows = self._data.included
        return float(np.average(self.losses[rows], weights=self._data.weights[rows]))

    def to_frame(self) -> pd.DataFrame:
        """Return a DataFrame with one row per sample, under the index that X had."""
        import pandas as pd

        data = self._data
        columns = data.task.columns(self.decision, data.y, data.classes)
        if not self._degenerate:
            columns |= {"prediction": self.predictions, "loss": self.losses}
        full = data.task.columns(self.solution.decision_values, data.y, data.classes)
        columns |= {f"full_{name}": full[name] for name in full if name.startswith("decision")}
        columns |= {"weight": data.weights, "method": self.methods}
        return pd.DataFrame(columns, index=data.index)

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes that apply, as plain Python values."""
        names = "measure", "error", "refits", "decision", "predictions", "losses", "methods"
        return plain_values(applicable(self, names))

    def _report(self) -> Report:
        if self._degenerate:
            rows = self._data.row_listing(self._degenerate)
            error = f"none: w = 0 and ρ = 0 without any one of the rows {rows}"
        else:
            error = f"{self.error:.6g}"
        fits = [
            (method, f"{count:,}: {meaning}")
            for method, meaning in METHODS.items()
            if (count := int((self.methods == method).sum())) or method == "refitted"
        ]
        if self.refits and self._lacked_memory:
            fits.append(("memory", "the factorisation would pass memory_limit; raise it for speed"))
        lines = [("problem", repr(self.solution.formulation)), (self.measure, error)]
        return Report(
            f"Leave-one-out on {self._data.n:,} rows",
            {"": lines, f"Fits, each verified at tol={self.solution.tol:g}": fits},
        )
