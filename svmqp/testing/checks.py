"""Run a solver on cases, and give verdicts."""

from __future__ import annotations

import copy
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from svmqp.formulations import Formulation
from svmqp.oracle.auditing.audit import Audit, audit
from svmqp.solving.driver import solve
from svmqp.support.errors import AuditError, ConvergenceError, InputError, NotSeparableError
from svmqp.support.inputs import positive_number
from svmqp.support.report import Report, Reported
from svmqp.testing import suite
from svmqp.testing.case import Case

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


@dataclass(frozen=True)
class CaseVerdict:
    """The outcome of running a solver on one case. It is true if the case passed."""

    case: Case
    outcome: str
    """"passed", "converging", "skipped", "failed", "stalled" or "crashed"."""
    message: str
    audit: Audit | None = None
    errors: tuple[float, ...] = ()
    """The worst relative suboptimality or infeasibility, at each budget."""

    @property
    def passed(self) -> bool:
        return self.outcome in ("passed", "converging", "skipped")

    def __bool__(self) -> bool:
        return self.passed

    @property
    def codes(self) -> tuple[str, ...]:
        """The codes of the audit's findings."""
        return () if self.audit is None else self.audit.codes

    def to_dict(self) -> dict[str, Any]:
        return {
            "id": self.case.id,
            "outcome": self.outcome,
            "message": self.message,
            "codes": list(self.codes),
            "errors": list(self.errors),
            "audit": None if self.audit is None else self.audit.to_dict(),
        }


@dataclass(frozen=True, repr=False)
class Verdicts(Reported):
    """A CaseVerdict for each case, to iterate over or print. It is true if they `passed`."""

    verdicts: tuple[CaseVerdict, ...]

    def __iter__(self) -> Iterator[CaseVerdict]:
        return iter(self.verdicts)

    def __bool__(self) -> bool:
        return self.passed

    @property
    def passed(self) -> bool:
        """Whether some case ran and none went wrong."""
        return all(v.passed for v in self) and any(v.outcome != "skipped" for v in self)

    @property
    def codes(self) -> set[str]:
        """The codes of the findings on the cases that did not pass."""
        return {code for verdict in self if not verdict.passed for code in verdict.codes}

    def raise_if_failed(self) -> None:
        """Raise AuditError, an AssertionError with the whole report, unless they `passed`."""
        if not self.passed:
            raise AuditError(str(self), self)

    @property
    def counts(self) -> Counter[str]:
        """The number of cases with each outcome."""
        return Counter(verdict.outcome for verdict in self)

    def to_dict(self) -> dict[str, Any]:
        verdicts = [verdict.to_dict() for verdict in self]
        return {"passed": self.passed, "counts": dict(self.counts), "verdicts": verdicts}

    def _report(self) -> Report:
        title = ", ".join(f"{count} {outcome}" for outcome, count in self.counts.items())
        return Report(
            title or "No cases", {"": [(v.case.id, f"{v.outcome:<10} {v.message}") for v in self]}
        )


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
    if isinstance(problem, Case) and _is_inseparable(problem):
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
) -> Verdicts:
    """Run a solver on each case, and audit its answers.

    Args:
        fit: Called as `fit(case)`, it returns anything that `svmqp.audit` takes. It skips a case
            by raising NotImplementedError. Its other exceptions are reported, not raised.
        cases: From `cases` or `planted`. By default, all the built-in ones for C-SVC.
        tol: The relative error that is accepted, as in `audit`.
        diagnose: Whether to look for the cause of a failure, as in `audit`.

    Returns:
        The Verdicts, which are true if some case ran and none went wrong.

    Raises:
        InputError: `cases` or `tol` is invalid.
    """
    tol = positive_number("tol", tol)
    return Verdicts(tuple(_verdict(fit, c, tol, diagnose=diagnose) for c in _chosen(cases)))


def check_convergence(
    fit: Callable[[Case, Any], Any],
    cases: Iterable[Case] | None = None,
    *,
    budgets: Sequence[float] = (100, 1000, 10_000, 100_000),
    tol: float = 1e-3,
) -> Verdicts:
    """Tell a slow solver from a wrong one, by running it with growing budgets.

    Args:
        fit: As in `check_solver`, but called as `fit(case, budget)`.
        cases: From `cases` or `planted`. By default, the easy linear soft-margin ones.
        budgets: Three or more rising numbers, such as iterations, that span a factor of 10.
        tol: The relative error that is accepted at the last budget.

    Returns:
        The Verdicts. A case passes if its last error is within `tol`. It is "converging" if the
        error is still falling and no other problem fits the answer better, and else "stalled".

    Raises:
        InputError: `cases`, `budgets` or `tol` is invalid.
    """
    tol, sizes = positive_number("tol", tol), [positive_number("A budget", b) for b in budgets]
    if len(sizes) < 3 or sorted(set(sizes)) != sizes or sizes[-1] < 10 * sizes[0]:
        raise InputError("budgets must be three or more rising numbers, spanning a factor of 10.")
    chosen = _chosen(cases, "easy", "linear", "soft")
    return Verdicts(tuple(_trend(fit, case, budgets, tol) for case in chosen))


def _chosen(cases: Iterable[Case] | None, *default_tags: str) -> list[Case]:
    """Return the given cases as a list or, for None, the built-in ones with the default tags."""
    if cases is None:
        return suite.cases(*default_tags)
    chosen = list(cases) if isinstance(cases, Iterable) else [cases]
    if not all(isinstance(case, Case) for case in chosen):
        raise InputError("cases must come from testing.cases(...) or testing.planted(...).")
    return chosen


def _verdict(
    fit: Callable[..., Any], case: Case, tol: float, *budget: Any, diagnose: bool = True
) -> CaseVerdict:
    """Run the solver once on a copy of the case, and return the verdict."""
    answer, crash = None, ""
    try:
        answer = fit(copy.deepcopy(case), *budget)  # a solver may scale X in place
    except NotImplementedError as error:
        return CaseVerdict(case, "skipped", str(error))
    except PROGRAMMING_ERRORS as error:
        return CaseVerdict(case, "crashed", f"{type(error).__name__}: {error}")
    except Exception as error:
        crash = f"{type(error).__name__}: {error}"
    return judged(case, answer, tol, crash, diagnose)


def judged(
    case: Case, answer: Any, tol: float, crash: str = "", diagnose: bool = True
) -> CaseVerdict:
    """Return the verdict on a solver's answer. If it gave none, `crash` may say why."""
    if _is_inseparable(case):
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
    message = "  ".join([f"{worst:.1e}", *_causes(report)])
    return CaseVerdict(case, "passed" if report.passed else "failed", message, report, (worst,))


def _causes(report: Audit | None) -> list[str]:
    """Return the possible causes of each finding, as text."""
    findings = () if report is None else report.findings
    return [" or ".join(dict.fromkeys(finding.causes)) for finding in findings]


def _is_inseparable(case: Case) -> bool:
    """Return whether the case has a hard margin that no plane meets, and so has no answer."""
    if not math.isinf(case.C):
        return False
    try:
        solve(case.formulation)
    except NotSeparableError:
        return True
    return False


def _trend(
    fit: Callable[..., Any], case: Case, budgets: Sequence[float], tol: float
) -> CaseVerdict:
    """Run the solver at each budget, and return the verdict on how its error falls."""
    runs = [_verdict(fit, case, tol, each, diagnose=each == budgets[-1]) for each in budgets]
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
    message = "  ".join([" → ".join(f"{error:.1e}" for error in errors), *_causes(last.audit)])
    return replace(last, outcome=outcome, message=message, errors=errors)
