"""What `audit` returns."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

from svmqp.conic.check.point import QPResiduals
from svmqp.data.predictor import FittedPlane
from svmqp.oracle.candidate import Finding
from svmqp.solving.solution import Solution
from svmqp.support.arrays import Index
from svmqp.support.errors import AuditError
from svmqp.support.report import Report, Reported, listing, plain_values
from svmqp.terms.check.residuals import KKTResiduals


@dataclass(frozen=True, eq=False, repr=False)
class Audit(Reported):
    """A measure is None where the candidate does not give what it needs."""

    passed: bool
    tol: float
    optimum: Solution
    findings: tuple[Finding, ...]
    not_checked: tuple[str, ...] = ()
    primal_suboptimality: float | None = None
    """(the plane's objective − optimum)/|optimum|; see `scoring.objective_unit`."""
    dual_suboptimality: float | None = None
    """(optimum − α's objective)/|optimum|."""
    w_distance: float | None = None
    kkt: KKTResiduals | QPResiduals | None = None
    worst_rows: dict[str, list[int]] = field(default_factory=dict)
    """For each KKT residual that has rows, up to five, the worst first."""
    support_missing: Index | None = None
    support_extra: Index | None = None
    prediction_differences: Index | None = None
    """The training rows that it classifies unlike every optimal plane. None in regression."""
    plane: FittedPlane | None = None
    worst_error: float = math.inf
    violations: dict[str, float] = field(default_factory=dict)
    """For an own or modified model, each constraint's largest relative violation."""

    def __bool__(self) -> bool:
        return self.passed

    @property
    def codes(self) -> tuple[str, ...]:
        return tuple(finding.code for finding in self.findings)

    def raise_if_failed(self) -> None:
        if not self.passed:
            raise AuditError(str(self), self)

    def plot(self, ax: Any = None, **options: Any) -> Any:
        """The candidate over the optimum. See `svmqp.plots.audit`."""
        from svmqp import plots

        return plots.audit(self, ax, **options)

    def to_dict(self) -> dict[str, Any]:
        return plain_values(vars(self), but=("plane", "worst_error")) | {
            "optimum": self.optimum.dual_objective,
            "findings": [vars(finding) for finding in self.findings],
            "kkt": self.kkt and self.kkt.to_dict(),
        }

    def _report(self) -> Report:
        lines = [("optimum", f"{self.optimum.dual_objective:.12g}")]
        for name in ("primal_suboptimality", "dual_suboptimality", "w_distance"):
            if (value := getattr(self, name)) is not None:
                lines.append((name.replace("_", " "), f"{value:.1e}"))
        for name in ("support_missing", "support_extra", "prediction_differences"):
            if (rows := getattr(self, name)) is not None:
                lines.append((name.replace("_", " "), listing(rows) if len(rows) else "none"))
        residuals = [
            (
                name,
                f"{value:.1e}" + (f"  rows {rows}" if (rows := self.worst_rows.get(name)) else ""),
            )
            for name, value in (self.kkt.to_dict() if self.kkt else {}).items()
        ]
        sections = {
            "": lines,
            "Findings": [(finding.code, finding.message) for finding in self.findings],
            "Relative violations": [(k, f"{value:.1e}") for k, value in self.violations.items()],
            "KKT residuals": residuals,
            "Not checked": [(text.partition(": ")[::2]) for text in self.not_checked],
        }
        return Report(
            f"Audit {'passed' if self.passed else 'FAILED'} at tol={self.tol:g}", sections
        )


def non_finite(optimum: Solution, tol: float, message: str) -> Audit:
    finding = Finding("non_finite", message)
    return Audit(False, tol, optimum, (finding,), ("everything else: it needs finite numbers",))
