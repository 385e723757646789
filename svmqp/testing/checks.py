"""Run a solver on cases, and give verdicts."""

from __future__ import annotations

import copy
import math
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from svmqp.formulations import Formulation
from svmqp.oracle.auditing.audit import audit
from svmqp.solving.driver import solve
from svmqp.support.errors import AuditError, ConvergenceError, InputError, NotSeparableError
from svmqp.support.inputs import positive_number
from svmqp.support.monitor import Progress, announce
from svmqp.testing import suite
from svmqp.testing.case import Case
from svmqp.testing.time_limit import TimedOut, within
from svmqp.testing.verdicts import CaseVerdict, Verdicts, causes_in_words

SLOWEST_RATE = 0.25  # a converging error falls at least like budget^−0.25
# The audit's findings that a correct solver has when it is stopped early.
UNCONVERGED_CODES = {
    "not_converged",
    "intercept_wrong",
    "margin_wrong",
    "box_violated",
    "equality_violated",
    "margin_violated",
}
# These are bugs in a solver, so they never count as a refusal of inseparable classes.
PROGRAMMING_ERRORS = (NameError, AttributeError, TypeError, LookupError, ImportError)


def assert_optimal(problem: Formulation | Case, candidate: Any, *, tol: float = 1e-3) -> None:
    """Audit a candidate, and raise an AssertionError with the whole report if it fails.

    Args:
        problem: A formulation or a Case.
        candidate: Anything that `svmqp.audit` takes. For an inseparable case it must be None.
        tol: The relative error that is accepted, as in `audit`.

    Raises:
        AuditError: The candidate fails. This is an AssertionError.
        InputError: The candidate cannot be read.
    """
    __tracebackhide__ = True
    if isinstance(problem, Case) and is_inseparable(problem):
        if candidate is not None:
            raise AuditError("No plane separates the classes, so the answer must be None.")
        return
    formulation = problem.formulation if isinstance(problem, Case) else problem
    audit(formulation, candidate, tol=tol).raise_if_failed()


def check_solver(
    fit: Callable[[Case], Any],
    cases: Iterable[Case] | None = None,
    *,
    tol: float = 1e-3,
    diagnose: bool = True,
    timeout: float | None = 60.0,
    progress: bool | None = None,
) -> Verdicts:
    """Run a solver on each case, and audit its answers.

    A cause, such as a wrong C, is named only if the solver shows it on enough of the cases.

    Args:
        fit: Called as `fit(case)`, it returns anything that `svmqp.audit` takes. It skips a case
            by raising NotImplementedError. Its other exceptions are reported, not raised.
        cases: From `cases` or `planted`. By default, all the built-in ones for C-SVC.
        tol: The relative error that is accepted, as in `audit`.
        diagnose: Whether to look for the cause of a failure, as in `audit`.
        timeout: The seconds that each case may take. A case that takes longer has "crashed", with
            the code "timeout". For this, `fit` runs in another thread. With None it runs in yours.
        progress: Whether to show a progress bar. By default a terminal or notebook shows one.

    Returns:
        The Verdicts, which are true if some case ran and none went wrong.

    Raises:
        InputError: An argument is invalid.
    """
    tol, limit = positive_number("tol", tol), seconds_allowed(timeout)
    return on_each(lambda c: run_once(fit, c, tol, limit, diagnose), _chosen(cases), progress)


def check_convergence(
    fit: Callable[[Case, Any], Any],
    cases: Iterable[Case] | None = None,
    *,
    budgets: Sequence[float] = (100, 1000, 10_000, 100_000),
    tol: float = 1e-3,
    timeout: float | None = None,
    progress: bool | None = None,
) -> Verdicts:
    """Tell a slow solver from a wrong one, by running it with growing budgets.

    Args:
        fit: As in `check_solver`, but called as `fit(case, budget)`.
        cases: From `cases` or `planted`. By default, the easy linear soft-margin ones.
        budgets: Three or more rising numbers, such as iterations, that span a factor of 10.
        tol: The relative error that is accepted at the last budget.
        timeout: The seconds that each run may take, as in `check_solver`. By default, no limit.
        progress: Whether to show a progress bar. By default a terminal or notebook shows one.

    Returns:
        The Verdicts. A case passes if its last error is within `tol`. It is "converging" if the
        error is still falling and no other problem fits the answer better, and else "stalled".

    Raises:
        InputError: An argument is invalid.
    """
    tol, sizes = positive_number("tol", tol), [positive_number("A budget", b) for b in budgets]
    if len(sizes) < 3 or sorted(set(sizes)) != sizes or sizes[-1] < 10 * sizes[0]:
        raise InputError("budgets must be three or more rising numbers, spanning a factor of 10.")
    chosen, limit = _chosen(cases, "easy", "linear", "soft"), seconds_allowed(timeout)
    return on_each(lambda case: _trend(fit, case, budgets, tol, limit), chosen, progress)


def on_each(
    judge: Callable[[Case], CaseVerdict], cases: Sequence[Case], progress: bool | None
) -> Verdicts:
    """Return the verdicts on all cases, and show meanwhile which one is running."""
    verdicts = []
    with Progress(progress, "cases", len(cases)) as bar:
        for case in cases:
            announce(case.id)
            verdicts.append(judge(case))
            bar.advance()
    return Verdicts.of(verdicts)


def seconds_allowed(timeout: float | None) -> float | None:
    """Return a validated timeout, with None for no limit."""
    seconds = math.inf if timeout is None else positive_number("timeout", timeout, infinite=True)
    return seconds if seconds < threading.TIMEOUT_MAX else None


def _chosen(cases: Iterable[Case] | None, *default_tags: str) -> list[Case]:
    """Return the given cases as a list or, for None, the built-in ones with the default tags."""
    if cases is None:
        return suite.cases(*default_tags)
    chosen = list(cases) if isinstance(cases, Iterable) else [cases]
    if not all(isinstance(case, Case) for case in chosen):
        raise InputError("cases must come from testing.cases(...) or testing.planted(...).")
    return chosen


def run_once(
    fit: Callable[[Case], Any], case: Case, tol: float, timeout: float | None, diagnose: bool
) -> CaseVerdict:
    """Run the solver on a copy of the case, and return the verdict."""
    try:
        answer = within(timeout, lambda: fit(copy.deepcopy(case)))  # it may scale X in place
    except NotImplementedError as error:
        return CaseVerdict(case, "skipped", str(error))
    except TimedOut as error:
        return CaseVerdict(case, "crashed", str(error), error="timeout")
    except Exception as error:
        name = type(error).__name__
        if isinstance(error, PROGRAMMING_ERRORS):
            return CaseVerdict(case, "crashed", f"{name}: {error}", error=name)
        return replace(judged(case, None, tol, f"{name}: {error}"), error=name)
    return judged(case, answer, tol, diagnose=diagnose)


def judged(
    case: Case, answer: Any, tol: float, crash: str = "", diagnose: bool = True
) -> CaseVerdict:
    """Return the verdict on a solver's answer. If it gave none, `crash` may say why."""
    if is_inseparable(case):
        if answer is None:
            return CaseVerdict(case, "passed", f"rightly refused: {crash or 'returned None'}")
        return CaseVerdict(case, "failed", "answered, though no plane separates the classes")
    if answer is None:
        return CaseVerdict(case, "crashed", crash or "returned None")
    try:
        report = audit(case.formulation, answer, tol=tol, diagnose=diagnose)
    except InputError as error:
        return CaseVerdict(case, "crashed", str(error))
    except ConvergenceError as error:
        return CaseVerdict(case, "skipped", f"there is no reference. {error}")
    worst = report.worst_error
    message = f"{worst:.1e}{causes_in_words(report)}"
    return CaseVerdict(case, "passed" if report.passed else "failed", message, report, (worst,))


def is_inseparable(case: Case) -> bool:
    """Return whether the case has a hard margin that no plane meets, and so has no answer."""
    if not math.isinf(case.C):
        return False
    try:
        solve(case.formulation)
    except NotSeparableError:
        return True
    return False


def _trend(
    fit: Callable[..., Any], case: Case, budgets: Sequence[float], tol: float, timeout: float | None
) -> CaseVerdict:
    """Run the solver at each budget, and return the verdict on how its error falls."""

    def run_with(budget: float) -> CaseVerdict:
        return run_once(
            lambda copied: fit(copied, budget), case, tol, timeout, budget == budgets[-1]
        )

    runs = [*map(run_with, budgets)]
    if unjudged := [run for run in runs if run.audit is None]:
        return min(unjudged, key=bool)
    last, errors = runs[-1], tuple(run.errors[0] for run in runs)
    outcome = last.outcome
    if not last.passed:
        # A wrong solver also improves at first, so only the later budgets count.
        later = slice(min(len(errors) // 2, len(errors) - 2), None)
        logs = np.log(np.clip(errors[later], 1e-16, 1e300))
        rate = -np.polyfit(np.log(budgets[later]), logs, 1)[0]
        falling = rate >= SLOWEST_RATE
        outcome = "converging" if falling and set(last.codes) <= UNCONVERGED_CODES else "stalled"
    message = " → ".join(f"{error:.1e}" for error in errors) + causes_in_words(last.audit)
    if outcome == "converging":  # then we know that it stopped early
        message = message.replace("unexplained", "stopped early")
    return replace(last, outcome=outcome, message=message, errors=errors)
