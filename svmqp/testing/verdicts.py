"""What the test kit returns: a verdict on each case, with causes that hold across the cases."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from svmqp.oracle.auditing.report import Audit
from svmqp.oracle.candidate import Finding
from svmqp.oracle.causes.search import KERNEL_CODES, narrowed, unexplained_error
from svmqp.support.errors import AuditError
from svmqp.support.report import Report, Reported
from svmqp.testing.case import Case

TELLING_ROWS = 10  # the answer to a smaller case fits many other problems too
CONSISTENT = 1 / 3  # a cause is kept if this share of the cases that could show it do
SAME_RULE = 0.1  # two cases give the same rule for a wrong C if they agree to this share
# These are measured on the answer itself, or show only on some data, so no case refutes them.
SELF_EVIDENT = {
    "not_converged", "undiagnosed", "non_finite", "intercept_wrong", "margin_wrong",
    "box_violated", "equality_violated", "margin_violated",
    "constraint_violated", "multiplier_negative", "stationarity_violated",
    "rounded_output", "float32_kernel", "float32_data",
}  # fmt: skip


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
    error: str = ""
    """Why there is no answer: "timeout", the name of an exception, or how a program ended."""

    @property
    def passed(self) -> bool:
        return self.outcome in ("passed", "converging", "skipped")

    def __bool__(self) -> bool:
        return self.passed

    @property
    def codes(self) -> tuple[str, ...]:
        """The codes of the audit's findings, or ("timeout",)."""
        if self.audit is None:
            return (self.error,) if self.error == "timeout" else ()
        return self.audit.codes

    @property
    def failure(self) -> tuple[str, str]:
        """What two failures of the same kind have in common."""
        return self.outcome, self.error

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

    @classmethod
    def of(cls, verdicts: Iterable[CaseVerdict]) -> Verdicts:
        """Collect one solver's verdicts, and keep only the causes that it shows consistently."""
        everyone = list(verdicts)
        return cls(tuple(_with_consistent_causes(each, everyone) for each in everyone))

    def __iter__(self) -> Iterator[CaseVerdict]:
        return iter(self.verdicts)

    def __bool__(self) -> bool:
        return self.passed

    @property
    def passed(self) -> bool:
        """Whether some case ran and none went wrong."""
        return all(v.passed for v in self) and any(v.outcome != "skipped" for v in self)

    @property
    def failures(self) -> list[CaseVerdict]:
        """The verdicts of the cases that did not pass."""
        return [verdict for verdict in self if not verdict.passed]

    @property
    def codes(self) -> set[str]:
        """The codes of the findings on the cases that did not pass."""
        return {code for verdict in self.failures for code in verdict.codes}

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


def causes_in_words(report: Audit | None) -> str:
    """Return the names of an audit's findings, as a verdict's message has them."""
    findings = () if report is None else report.findings
    return "".join(f"  {finding.summary}" for finding in findings)


def _with_consistent_causes(verdict: CaseVerdict, everyone: list[CaseVerdict]) -> CaseVerdict:
    """Return the verdict without the causes that the solver's other answers speak against."""
    if (report := verdict.audit) is None:
        return verdict

    def holds(finding: Finding) -> bool:
        if finding.code in SELF_EVIDENT or finding.code in report.declared:
            return True
        witnesses = [other for other in everyone if _can_tell(other, finding, verdict.case)]
        showing = sum(_shows(other, finding, verdict.case) for other in witnesses)
        return showing >= CONSISTENT * len(witnesses)

    findings = narrowed(report.findings, holds)
    if findings == report.findings:
        return verdict
    revised = replace(report, findings=findings or (unexplained_error(report.worst_error),))
    message = verdict.message.replace(causes_in_words(report), causes_in_words(revised), 1)
    return replace(verdict, audit=revised, message=message)


def _shows(other: CaseVerdict, finding: Finding, case: Case) -> bool:
    """Return whether `other` has this cause too. A wrong C must follow the same rule in both."""
    findings = () if other.audit is None else other.audit.findings
    causes = [each for found in findings for each in found.alternatives]
    alike = [cause["details"] for cause in causes if cause["code"] == finding.code]
    if finding.code != "wrong_C":
        return bool(alike)
    rules = _rules(finding.details["C"], case)
    return any(np.isclose(_rules(d["C"], other.case), rules, SAME_RULE, 0).any() for d in alike)


def _rules(used: float, case: Case) -> list[float]:
    """Return what is constant if the solver uses a multiple of 1, C, C/n, Cn, 1/C or 1/(Cn)."""
    C, n = case.C, len(case.X)
    return [used, used / C, used / C * n, used / C / n, used * C, used * C * n]


def _can_tell(other: CaseVerdict, finding: Finding, case: Case) -> bool:
    """Return whether `other` would show this cause, if the solver really had it."""
    theirs = other.case
    if other.audit is None or len(theirs.X) < TELLING_ROWS:
        return False
    if finding.code in KERNEL_CODES and type(theirs.kernel) is not type(case.kernel):
        return False
    # A solver that always takes C = 1 is right on the cases with C = 1.
    own = vars(theirs.machine) | vars(theirs.kernel) | {"kernel": repr(theirs.kernel)}
    named = [(own[name], value) for name, value in finding.details.items() if name in own]
    is_unaffected = any(
        a == b if isinstance(b, str) else math.isclose(a, b, rel_tol=1e-3) for a, b in named
    )
    return type(theirs.machine) is type(case.machine) and not is_unaffected
