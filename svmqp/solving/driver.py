"""The driver: declare, solve, polish, check, extract."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import cvxpy as cp

from svmqp.formulations import Dual, Formulation
from svmqp.formulations.model import as_formulation, fill_in, marking_no_optimum
from svmqp.solving.engines import engine_for
from svmqp.solving.settings import Settings
from svmqp.solving.solution import Solution
from svmqp.support.monitor import Monitor, Progress
from svmqp.support.threads import numerical_work


def run(formulation: Formulation, settings: Settings, monitor: Monitor) -> Solution:
    """Return the checked solution of a formulation. These are the five steps of every solve."""
    engine = engine_for(formulation, settings, monitor)
    guess = None
    if settings.runs_solver_on(formulation):
        # 1. Declare the problem in CVXPY, and compile it to matrices.
        qp = engine.declared()
        # 2. Solve it with OSQP, or with the solver that the caller named.
        guess = settings.backend.solve(qp, engine.rows, monitor, to_polish=settings.refine)

    # 3. Polish the answer to the limit of float64. Without a guess, this starts from zero.
    answer = engine.polished(guess) if settings.refine else engine.unpolished(guess)

    # 4. Check the KKT conditions from the data, and then against the declared problem.
    if engine.passes(answer):
        answer = engine.confirmed(answer)

    # 5. Extract w, b, the support vectors and the residuals.
    solution = Solution(answer, settings.tol, tuple(monitor.stages))
    if solution.status != "optimal":
        engine.explain_failure(solution, guess)
    return solution


def solve(
    formulation: Formulation | cp.Problem,
    *,
    tol: float = 1e-9,
    refine: bool = True,
    strategy: str = "auto",
    solver: str = "OSQP",
    solver_options: Mapping[str, Any] | None = None,
    start: Solution | None = None,
    time_limit: float | None = None,
    progress: bool | None = None,
) -> Solution:
    """Return the optimum of a problem, verified against its KKT conditions.

    Args:
        formulation: The problem, such as `svmqp.KernelDual(X, y)`. A `cvxpy.Problem` is taken too,
            and gets its values as from its own `solve`.
        tol: The relative tolerance of the check. Polishing reaches rounding level whatever it is.
        refine: False returns the solver's answer unpolished, with a `status` that says whether
            it passes the check.
        strategy: "direct" gives the declared problem to the solver, and polishes its answer.
            "working_set" uses svmqp's own engine alone. "auto" is direct up to 500 rows.
            If you choose another solver or give it options, it always runs.
        solver: Any installed CVXPY solver.
        solver_options: That solver's own options.
        start: An earlier solution on the same rows, to polish in place of the solver's answer.
        time_limit: The most seconds to spend.
        progress: Whether to show a bar. None shows one on long solves in a terminal or notebook.

    Raises:
        NotSeparableError: A hard margin is proven not to exist.
        InfeasibleError, UnboundedError: A model of your own is proven to have no optimum.
        ConvergenceError: No answer passed the check in time. The error holds the best attempt.
        InputError: An argument is unusable, or the work would pass the `memory_limit`.
    """
    settings = Settings.validated(tol, refine, strategy, solver, solver_options, start, time_limit)
    model = as_formulation(formulation, "solve")
    settings.require_usable_start(model)
    with Progress(progress, "steps") as bar, numerical_work(), marking_no_optimum(formulation):
        monitor = Monitor(bar, settings.time_limit)
        _confirm_own_terms(model, settings, monitor)
        solution = run(model, settings, monitor)
    if model is not formulation:
        is_optimal = solution.status == "optimal"
        fill_in(formulation, model, solution.values, solution.multipliers, is_optimal)
    return solution


def solve_on_own_engine(formulation: Formulation, **options: Any) -> Solution:
    """Return `solve`'s result without running OSQP, for tools that need many fits quickly."""
    return solve(formulation, strategy="working_set", **options)


def _confirm_own_terms(formulation: Formulation, settings: Settings, monitor: Monitor) -> None:
    """Raise if a changed or unpolished dual comes from a user's terms that contradict their primal.

    Only the polished optimum of the unchanged dual can show that, so it is solved first.
    """
    side = formulation.side
    is_plain_solve = side is formulation and settings.refine
    if isinstance(side, Dual) and side.machine.is_own and not is_plain_solve:
        run(side, Settings.validated(), monitor)
