"""`trace`: how far each iterate of a solver is from the optimum.

Between solves OSQP keeps x, z and y, so a run can be taken in pieces. But each piece counts its
iterations from 1, and that count decides when ρ is updated. So the updates are made from here, by
OSQP's own estimate and rule, and the last iterate is checked against a run made in one piece.
"""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import osqp
import scipy.sparse as sp

from svmqp.conic.check.point import QPPoint
from svmqp.conic.form import StandardForm
from svmqp.formulations import Formulation
from svmqp.formulations.base import QPModel
from svmqp.formulations.machine_formulation import MachineFormulation
from svmqp.formulations.model import as_formulation
from svmqp.oracle.candidate import Candidate
from svmqp.oracle.compare import reference
from svmqp.oracle.trace_measures import OnStandardForm, OnTerms, Row
from svmqp.solving.backend import OSQP_INTERRUPTED, OSQP_NAN, exclusively
from svmqp.solving.solution import Solution
from svmqp.support.arrays import Index, Vector, read_only, spread
from svmqp.support.errors import InputError, NotApplicableError
from svmqp.support.inputs import positive_integer
from svmqp.support.monitor import Progress
from svmqp.support.report import Report, Reported, plain_values
from svmqp.support.threads import numerical_work

MEASURES = (
    "primal_suboptimality", "dual_suboptimality", "kkt",
    "support_size", "support_missing", "support_extra",
)  # fmt: skip
REPORTED_ROWS = 8
SAMPLES = 100  # evenly spaced, and as many in a constant ratio: enough for a curve on either axis
AS_IN_CVXPY = {"eps_abs": 1e-5, "eps_rel": 1e-5, "max_iter": 10_000}
NEVER = 1e-300  # a tolerance that is not met; OSQP rejects 0
ENDLESS = dict.fromkeys(("eps_abs", "eps_rel", "eps_prim_inf", "eps_dual_inf"), NEVER)
RHO_RANGE = 1e-6, 1e6  # OSQP clips ρ to this
MOST_ITERATIONS = 2**31 - 1  # OSQP counts in 32 bits
UNTRACEABLE = {
    "polishing": "polishing is not an iteration. solve(refine=False) gives the polished point",
    "polish": "polishing is not an iteration. solve(refine=False) gives the polished point",
    "time_limit": "a run that the clock ends cannot be repeated. Give iterations",
    "verbose": "the trace is the log. Use its to_frame()",
}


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
    """`MEASURES`, then each of the KKT residuals whose largest is "kkt"."""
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
        about = [
            ("optimum", f"{self.optimum.dual_objective:.12g}"),
            ("its support", f"{self.optimal_support_size:,} {self.support_of}"),
            *([("OSQP reports", self.status)] if self.status else []),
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
            Each is measured before the next is asked for.
        solver_options: OSQP's own options.
        iterations: How many to take. OSQP then stops early only at tolerances in `solver_options`.
        every: Measure the multiples of this, and the last. By default every candidate is measured,
            and up to 200 iterates of OSQP.
        optimum: A solution of this problem, to save the solve. A machine's may be of either side.
        label: The trace's name in the report and the legend.
        progress: Whether to show a progress bar. By default a long run shows one.

    Returns:
        A Trace, with the suboptimality, KKT residuals and support of each measured iterate.

    Raises:
        InputError: An argument or a candidate is invalid, or `optimum` is another problem's.
        NotApplicableError: The solver named is not OSQP, or its run cannot be repeated in steps.
        ConvergenceError: The optimum could not be found accurately enough.
    """
    iterations = None if iterations is None else positive_integer("iterations", iterations)
    every = None if every is None else positive_integer("every", every)
    _require_solver(solver, solver_options)
    model = as_formulation(formulation, "trace")
    steps: Iterator[tuple[int, Any]]
    measure: Callable[[Any], Row]
    if isinstance(solver, str):
        measurer, optimum = _measurer(model, optimum, not model.has_terms, progress)
        model.qp.require_qp("Tracing OSQP", "Give the iterates of another solver as candidates")
        run = OSQPRun(model.to_qp(), solver_options or {}, iterations)
        steps, measure = run.points(_spaced(run.length, every)), measurer.of_point
        status, name = run.status, f"OSQP on {type(formulation).__name__}"
    else:
        steps = _sampled(map(_from_dict, solver), iterations, every or 1)
        if (first := next(steps, None)) is None:
            raise InputError("There are no candidates. A generator can be traced only once.")
        by_name = isinstance(first[1], Candidate) and first[1].is_by_name
        measurer, optimum = _measurer(model, optimum, by_name, progress)
        steps, measure = itertools.chain([first], steps), measurer.of_candidate
        status, name = None, getattr(solver, "__name__", "candidates")
    rows: dict[int, Row] = {}
    with Progress(progress, "iterates") as bar:
        for iteration, iterate in steps:  # a user's solver keeps its own threads and warnings
            with numerical_work():
                try:
                    rows[iteration] = measure(iterate)
                except InputError as error:
                    raise InputError(f"At iteration {iteration:,}: {error}") from error
            bar.advance()
    names = dict.fromkeys(itertools.chain(MEASURES, *rows.values()))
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


def _from_dict(given: Any) -> Any:
    """Return a dict as a Candidate, and anything else as it is.

    The dict holds "values" and "multipliers", or else is itself the values.
    """
    if not isinstance(given, Mapping):
        return given
    parts = {k: given[k] for k in ("values", "multipliers") if isinstance(given.get(k), Mapping)}
    return Candidate(**(parts or {"values": given}))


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


def _sampled(candidates: Iterable[Any], most: int | None, every: int) -> Iterator[tuple[int, Any]]:
    """Yield (number, candidate) for each multiple of `every` and for the last, up to `most`."""
    last = None
    for count, candidate in enumerate(itertools.islice(candidates, most), start=1):
        last = None
        if count % every == 0:
            yield count, candidate
        else:  # it may be the last, and a solver may go on changing its arrays in place
            last = count, candidate if isinstance(candidate, Solution) else copy.deepcopy(candidate)
    if last is not None:
        yield last


class OSQPRun:
    """A run of OSQP from a cold start, until it stops by itself or for exactly `iterations`."""

    def __init__(self, qp: StandardForm, options: Mapping[str, Any], iterations: int | None):
        _require_traceable(options, iterations)
        defaults = AS_IN_CVXPY if iterations is None else ENDLESS | {"max_iter": iterations}
        self._qp = qp
        self._options = defaults | {k: v for k, v in options.items() if k not in UNTRACEABLE}
        whole = self._set_up({})
        self._settings, self._last = whole.settings, _solve(whole)
        self.length: int = self._last.info.iter
        self.status: str = self._last.info.status

    def points(self, wanted: Iterable[int]) -> Iterator[tuple[int, QPPoint]]:
        """Yield (number, iterate) for the `wanted` numbers, counted from 1, and for the last."""
        settings, kept = self._settings, {*wanted, self.length}
        solver = self._set_up(
            ENDLESS | {"adaptive_rho": 0, "check_termination": 0, "warm_starting": True}
        )
        rho, factor = float(np.clip(settings.rho, *RHO_RANGE)), settings.adaptive_rho_tolerance
        interval = settings.adaptive_rho_interval
        updates = range(interval, self.length, interval) if settings.adaptive_rho else range(0)
        done = 0
        for stop in sorted({*kept, *updates}):
            solver.update_settings(max_iter=stop - done)
            result, done = _solve(solver), stop
            estimate = result.info.rho_estimate
            if stop in updates and not rho / factor <= estimate <= rho * factor:
                solver.update_settings(rho=(rho := estimate))
            if stop == self.length:
                self._require_same_end(result)
            if stop in kept:
                yield stop, QPPoint(self._qp, np.array(result.x), np.array(result.y))

    def _set_up(self, changes: Mapping[str, Any]) -> osqp.OSQP:
        """Return a new solver with the run's options, and these `changes` to them."""
        qp, solver = self._qp, osqp.OSQP()
        P, A = sp.csc_matrix(sp.triu(qp.P)), sp.csc_matrix(qp.A)
        options = {**self._options, **changes, "polishing": False, "verbose": False}
        try:
            with exclusively():
                solver.setup(P, qp.q, A, qp.l, qp.u, **options)
        except (osqp.OSQPException, TypeError, ValueError) as error:
            cause = "one has the wrong type" if isinstance(error, TypeError) else error
            raise InputError(
                f"OSQP rejected this problem with the options {self._options} ({cause}). Check "
                "their names and types against its manual, and the scale of the data."
            ) from error
        return solver

    def _require_same_end(self, result: Any) -> None:
        """Raise NotApplicableError unless the run in pieces ended where the whole run did."""
        withheld = OSQP_NAN in self._last.x[:1]  # when it claims that there is no optimum
        ends = (np.concatenate([end.x, end.y]) for end in (result, self._last))
        if not withheld and not np.array_equal(next(ends), next(ends), equal_nan=True):
            raise NotApplicableError(
                f"OSQP {osqp.__version__} does not repeat its run step by step with the options "
                f"{self._options}, so its iterates cannot be shown. Try adaptive_rho=0."
            )


def _require_traceable(options: Mapping[str, Any], iterations: int | None) -> None:
    """Raise InputError for options under which a run cannot be repeated in pieces."""
    for name, reason in UNTRACEABLE.items():
        if options.get(name):
            raise InputError(f"trace does not take the option {name}: {reason}.")
    if options.get("adaptive_rho", 1) not in (0, 1) or options.get("adaptive_rho_interval") == 0:
        raise InputError(
            "trace needs ρ fixed (adaptive_rho=0), or updated after a stated number of iterations "
            "(adaptive_rho=1, with adaptive_rho_interval above 0)."
        )
    if iterations is not None and "max_iter" in options:
        raise InputError("Give iterations or the option max_iter, not both.")
    if iterations is not None and iterations > MOST_ITERATIONS:
        raise InputError(f"iterations must be at most {MOST_ITERATIONS:,}.")


def _solve(solver: osqp.OSQP) -> Any:
    with exclusively():
        result = solver.solve(raise_error=False)
    if result.info.status_val == OSQP_INTERRUPTED:
        raise KeyboardInterrupt
    return result
