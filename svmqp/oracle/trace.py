"""`trace`: how far each iterate of a solver is from the optimum."""

from __future__ import annotations

import copy
import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from svmqp.formulations import Formulation
from svmqp.formulations.base import QPModel
from svmqp.formulations.machine_formulation import MachineFormulation
from svmqp.formulations.model import as_formulation
from svmqp.oracle.candidate import Candidate
from svmqp.oracle.compare import reference
from svmqp.oracle.osqp_run import OSQPRun
from svmqp.oracle.scoring import FEASIBILITY
from svmqp.oracle.trace_measures import ERRORS, OnStandardForm, OnTerms, Row
from svmqp.solving.solution import Solution
from svmqp.support.arrays import Index, Vector, read_only, spread
from svmqp.support.errors import InputError, NotApplicableError
from svmqp.support.inputs import positive_integer, positive_number
from svmqp.support.monitor import Progress
from svmqp.support.report import Report, Reported, plain_values
from svmqp.support.threads import numerical_work

MEASURES = (
    "primal_suboptimality", "dual_suboptimality", "kkt",
    "support_size", "support_missing", "support_extra",
)  # fmt: skip
NOISE = 1e-10  # a relative objective may rise by this much through rounding
REPORTED_ROWS = 8
SAMPLES = 100  # evenly spaced, and as many in a constant ratio: enough for a curve on either axis

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Trace(Reported):
    """What `trace` returns: measures of each iterate, as `columns[name]` or `trace[name]`.

    A measure is NaN where the candidate does not give what it needs.
    """

    label: str
    iteration: Index
    """How many steps the solver had made: 1 for its first iterate."""
    columns: Mapping[str, Vector]
    """`MEASURES`, "seconds", "infeasibility", and each KKT residual, whose largest is "kkt"."""
    optimum: Solution
    optimal_support_size: int
    support_of: str
    """What the support counts: "rows" of the data or, without a plane, "inequalities"."""
    status: str | None
    """The status that OSQP reports for its last iterate. None for other solvers."""
    infeasible_iterates: str
    """How an infeasible iterate is turned into a bound on the optimum, in words."""

    def __len__(self) -> int:
        return len(self.iteration)

    def __getitem__(self, name: str) -> Vector:
        return self.columns[name]

    @property
    def seconds(self) -> Vector:
        """How long the solver had run at each iterate, without the time spent measuring it."""
        return self.columns["seconds"]

    def time_to(self, error: float) -> float | None:
        """Return the seconds to the first iterate that is within `error`, or None if none is.

        An iterate's error is the largest of its relative suboptimalities and its infeasibility.

        Raises:
            NotApplicableError: The iterates came as a list, without `seconds`.
        """
        self.require_seconds()
        errors = np.fmax.reduce([self[name] for name in ERRORS])
        reached = self.seconds[errors <= positive_number("error", error, zero=True)]
        return float(reached[0]) if len(reached) else None

    def require_seconds(self) -> None:
        if np.isnan(self.seconds).any():
            raise NotApplicableError(
                f"The trace of {self.label} has no times. Give each Candidate its seconds=, or "
                "trace a generator, which is timed for you."
            )

    @property
    def first_bad_step(self) -> int | None:
        """The first iteration that is infeasible, or worse than the one before. None if none is.

        The dual is judged if the iterates give α, and else the primal. A descent method such as
        SMO has no bad step. OSQP and stochastic methods have many, and are none the worse.
        """
        dual = self["dual_suboptimality"]
        errors = dual if np.isfinite(dual).any() else self["primal_suboptimality"]
        is_worse = np.append(False, errors[1:] > errors[:-1] * (1 + NOISE) + NOISE)
        bad = self.iteration[is_worse | (self["infeasibility"] > FEASIBILITY)]
        return int(bad[0]) if len(bad) else None

    def to_frame(self) -> pd.DataFrame:
        """Return a DataFrame with one row per iterate, indexed by the iteration."""
        import pandas as pd

        return pd.DataFrame(dict(self.columns), index=pd.Index(self.iteration, name="iteration"))

    def to_dict(self) -> dict[str, Any]:
        found = plain_values({**vars(self), **self.columns}, but=("columns",))
        return found | {"optimum": self.optimum.dual_objective}

    def plot(self, *others: Trace, **options: Any) -> Any:
        """Draw this trace and any others in one figure. See `svmqp.plots.trace`."""
        from svmqp import plots

        return plots.trace(self, *others, **options)

    def _report(self) -> Report:
        bad = self.first_bad_step
        about = [
            ("optimum", f"{self.optimum.dual_objective:.12g}"),
            ("its support", f"{self.optimal_support_size:,} {self.support_of}"),
            *([("OSQP reports", self.status)] if self.status else []),
            *([("first bad step", f"{bad:,}")] if bad and not self.status else []),
            ("if infeasible", self.infeasible_iterates),
        ]
        steps = [
            (f"{self.iteration[k]:,}", self._summary(k)) for k in spread(len(self), REPORTED_ROWS)
        ]
        return Report(
            f"Trace of {self.label}: {len(self):,} of {self.iteration[-1]:,} iterates",
            {"": about, "Relative suboptimality, largest KKT residual and support": steps},
        )

    def _summary(self, k: int) -> str:
        primal, dual, kkt, size, missing, extra = (self[name][k] for name in MEASURES)
        errors = {"primal": primal, "dual": dual, "KKT": kkt}
        parts = [f"{name} {value:.1e}" for name, value in errors.items() if not np.isnan(value)]
        if not np.isnan(size):
            parts.append(f"support {size:,.0f} ({missing:,.0f} missing, {extra:,.0f} extra)")
        return ", ".join(parts)


def trace(
    formulation: Any,
    solver: str | Iterable[Any] = "OSQP",
    *,
    solver_options: Mapping[str, Any] | None = None,
    iterations: int | None = None,
    every: int | None = None,
    optimum: Solution | None = None,
    label: str | None = None,
    progress: bool | None = None,
) -> Trace:
    """Measure a solver's iterates against the optimum, which is solved for once.

    Args:
        formulation: A formulation, or a CVXPY problem.
        solver: "OSQP", for one cold run on `formulation.to_qp()`. Or a sequence or generator of
            candidates, as `audit` takes them, or of dicts with "values" and "multipliers" by name.
            Each is measured before the next is asked for. A generator is timed, unless its
            candidates state their own `seconds`.
        solver_options: OSQP's own options.
        iterations: How many to take. OSQP then stops early only at tolerances in `solver_options`.
        every: Measure the multiples of this, and the last. By default every candidate is measured,
            and up to 200 iterates of OSQP.
        optimum: A solution of this problem, to save the solve. A machine's may be of either side.
        label: The trace's name in the report and the legend.
        progress: Whether to show a progress bar. By default a long run shows one.

    Returns:
        A Trace, with the time, suboptimality, KKT residuals and support of each measured iterate.

    Raises:
        InputError: An argument or a candidate is invalid, or `optimum` is another problem's.
        NotApplicableError: The solver named is not OSQP, or its run cannot be repeated in steps.
        ConvergenceError: The optimum could not be found accurately enough.
    """
    iterations = None if iterations is None else positive_integer("iterations", iterations)
    every = None if every is None else positive_integer("every", every)
    _require_solver(solver, solver_options)
    model = as_formulation(formulation, "trace")
    steps: Iterator[tuple[int, float, Any]]
    measure: Callable[[Any], Row]
    if isinstance(solver, str):
        measurer, optimum = _measurer(model, optimum, not model.has_terms, progress)
        model.qp.require_qp("Tracing OSQP", "Give the iterates of another solver as candidates")
        run = OSQPRun(model.to_qp(), solver_options or {}, iterations)
        steps, measure = run.points(_spaced(run.length, every)), measurer.of_point
        status, name = run.status, f"OSQP on {type(formulation).__name__}"
    else:
        steps = _sampled(_timed(solver), iterations, every or 1)
        if (first := next(steps, None)) is None:
            raise InputError("There are no candidates. A generator can be traced only once.")
        by_name = isinstance(first[2], Candidate) and first[2].is_by_name
        measurer, optimum = _measurer(model, optimum, by_name, progress)
        steps, measure = itertools.chain([first], steps), measurer.of_candidate
        status, name = None, getattr(solver, "__name__", "candidates")
    rows: dict[int, Row] = {}
    with Progress(progress, "iterates") as bar:
        for iteration, seconds, iterate in steps:  # a user's solver keeps its own threads
            with numerical_work():
                try:
                    rows[iteration] = {"seconds": seconds} | measure(iterate)
                except InputError as error:
                    raise InputError(f"At iteration {iteration:,}: {error}") from error
            bar.advance()
    names = dict.fromkeys(itertools.chain(MEASURES, ["seconds", "infeasibility"], *rows.values()))
    columns = {k: np.array([row.get(k, np.nan) for row in rows.values()], float) for k in names}
    return Trace(
        label=name if label is None else str(label),
        iteration=read_only(np.array(list(rows))),
        columns={k: read_only(column) for k, column in columns.items()},
        optimum=optimum,
        optimal_support_size=int(measurer.support.sum()),
        support_of=measurer.support_of,
        status=status,
        infeasible_iterates=measurer.infeasible,
    )


def _measurer(
    model: Formulation, given: Solution | None, by_name: bool, progress: bool | None
) -> tuple[OnTerms | OnStandardForm, Solution]:
    """Return what measures iterates on the form that the optimum is in, and the optimum."""
    model, optimum = reference(model, given, by_name=by_name, progress=progress)
    with np.errstate(all="ignore"):
        if optimum.qp_point is None:
            return OnTerms(cast(MachineFormulation, model), optimum), optimum
        return OnStandardForm(cast(QPModel, model), optimum), optimum


def _timed(solver: Iterable[Any]) -> Iterator[tuple[float, Any]]:
    """Yield each candidate after its seconds: its own, or the time spent inside a generator."""
    spent, resumed = 0.0 if isinstance(solver, Iterator) else np.nan, time.perf_counter()
    for given in solver:
        spent += time.perf_counter() - resumed
        candidate = _from_dict(given)
        stated = candidate.seconds if isinstance(candidate, Candidate) else None
        yield spent if stated is None else positive_number("seconds", stated, zero=True), candidate
        resumed = time.perf_counter()


def _from_dict(given: Any) -> Any:
    """Return a dict as a Candidate, and anything else as it is.

    The dict holds "values", "multipliers" and "seconds", or else is itself the values.
    """
    if not isinstance(given, Mapping):
        return given
    parts = {k: given[k] for k in ("values", "multipliers") if isinstance(given.get(k), Mapping)}
    return Candidate(**parts, seconds=given.get("seconds")) if parts else Candidate(values=given)


def _require_solver(solver: object, options: object) -> None:
    if not isinstance(options, Mapping | None):
        raise InputError(f"solver_options must be a dict, not {options!r}.")
    if isinstance(solver, str):
        if solver.upper() != "OSQP":
            raise NotApplicableError(
                f"trace can follow only OSQP by name, not {solver!r}. Give another solver's "
                "iterates as a sequence of candidates."
            )
    elif not isinstance(solver, Iterable) or isinstance(solver, Mapping):
        raise InputError(
            f'solver must be "OSQP", or a sequence or generator of candidates, not a '
            f"{type(solver).__name__}. Call a generator function, or put one candidate in a list."
        )
    elif options:
        raise InputError("solver_options are for OSQP. Leave them out with candidates.")


def _spaced(length: int, every: int | None) -> Iterable[int]:
    """Return the numbers of the iterates to measure, in a run of this length."""
    if every or length <= 2 * SAMPLES:
        return range(every or 1, length, every or 1)
    both = np.linspace(1, length, SAMPLES), np.geomspace(1, length, SAMPLES)
    return np.rint(np.concatenate(both)).astype(int).tolist()


def _sampled(
    timed: Iterable[tuple[float, Any]], most: int | None, every: int
) -> Iterator[tuple[int, float, Any]]:
    """Yield (number, seconds, candidate) at multiples of `every` and the end, up to `most`."""
    last = None
    for count, (seconds, candidate) in enumerate(itertools.islice(timed, most), start=1):
        last = None
        if count % every == 0:
            yield count, seconds, candidate
        else:  # it may be the last, and a solver may go on changing its arrays in place
            is_frozen = isinstance(candidate, Solution | Candidate)
            last = count, seconds, candidate if is_frozen else copy.deepcopy(candidate)
    if last is not None:
        yield last
