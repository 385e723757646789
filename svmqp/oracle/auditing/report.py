"""What `audit` returns."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from svmqp.conic.check.point import QPResiduals
from svmqp.data.predictor import FittedPlane
from svmqp.oracle.candidate import Finding
from svmqp.solving.solution import Solution
from svmqp.support.arrays import Index
from svmqp.support.errors import AuditError
from svmqp.support.report import Report, Reported, plain_values
from svmqp.terms.check.rules import KKTResiduals

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Audit(Reported):
    """The result of `audit`. It is true if the candidate passed, and prints as a report.

    A measure is None where the candidate does not give what it needs.
    """

    passed: bool
    tol: float
    optimum: Solution
    findings: tuple[Finding, ...] = ()
    """Why it failed. Empty if it passed."""
    not_checked: tuple[str, ...] = ()
    """Each thing that could not be checked, and why."""
    primal_suboptimality: float | None = None
    """(the plane's objective − optimum)/|optimum|; see `scoring.objective_unit`."""
    dual_suboptimality: float | None = None
    """(optimum − α's objective)/|optimum|."""
    w_distance: float | None = None
    """‖w − the optimal w‖."""
    kkt: KKTResiduals | QPResiduals | None = None
    worst_rows: dict[str, list[int]] = field(default_factory=dict)
    """For each KKT residual that has rows, up to five, the worst first."""
    support_missing: Index | None = None
    """The optimum's support vectors on which the candidate has α = 0."""
    support_extra: Index | None = None
    """The candidate's support vectors on which the optimum has α = 0."""
    prediction_differences: Index | None = None
    """The training rows that it classifies unlike every optimal plane. None in regression."""
    plane: FittedPlane | None = None
    worst_error: float = math.inf
    """The largest of the relative suboptimalities and violations."""
    violations: dict[str, float] = field(default_factory=dict)
    """For an own or modified model, each constraint's largest relative violation."""
    declared: tuple[str, ...] = ()
    """The codes of the findings that were read from a model's settings, not from its numbers."""
    by_row: dict[str, Any] = field(default_factory=dict)
    """The candidate's columns of `to_frame`."""

    def __bool__(self) -> bool:
        return self.passed

    @property
    def codes(self) -> tuple[str, ...]:
        return tuple(finding.code for finding in self.findings)

    def raise_if_failed(self) -> None:
        """Raise AuditError, with the report as its message, unless the candidate passed."""
        if not self.passed:
            raise AuditError(str(self), self)

    def plot(self, ax: Any = None, **options: Any) -> Any:
        """Draw the candidate over the optimum. See `svmqp.plots.audit`."""
        from svmqp import plots

        return plots.audit(self, ax, **options)

    def to_frame(self) -> pd.DataFrame:
        """Return a DataFrame with each row's α, decision value f and role beside the optimum's.

        The optimum's columns begin with "optimal_". What the candidate does not give is NaN.
        """
        best = self.optimum.to_frame()
        frame = best.filter(["label", "y"]).copy()
        for name in best.filter(regex="^(alpha|dual_coef|decision|role)"):
            frame[name], frame[f"optimal_{name}"] = self.by_row.get(name, math.nan), best[name]
        return frame

    def to_dict(self) -> dict[str, Any]:
        """Return the findings and the measures as plain Python values."""
        return plain_values(vars(self), but=("plane", "worst_error", "declared", "by_row")) | {
            "optimum": self.optimum.dual_objective,
            "findings": [vars(finding) for finding in self.findings],
            "kkt": self.kkt and self.kkt.to_dict(),
        }

    def _listing(self, rows: Any) -> str:
        return self.optimum.data.row_listing(rows)

    def _report(self) -> Report:
        lines = [("optimum", f"{self.optimum.dual_objective:.12g}")]
        for name in ("primal_suboptimality", "dual_suboptimality", "w_distance"):
            if (value := getattr(self, name)) is not None:
                lines.append((name.replace("_", " "), f"{value:.1e}"))
        for name in ("support_missing", "support_extra", "prediction_differences"):
            if (rows := getattr(self, name)) is not None:
                lines.append((name.replace("_", " "), self._listing(rows) if len(rows) else "none"))
        residuals = []
        for name, value in (self.kkt.to_dict() if self.kkt else {}).items():
            where = (
                f"  rows {self._listing(self.worst_rows[name])}"
                if self.worst_rows.get(name)
                else ""
            )
            residuals.append((name, f"{value:.1e}{where}"))
        sections = {
            "": lines,
            "Findings": [(finding.label, finding.message) for finding in self.findings],
            "Relative violations": [(k, f"{value:.1e}") for k, value in self.violations.items()],
            "KKT residuals": residuals,
            "Not checked": [(text.partition(": ")[::2]) for text in self.not_checked],
        }
        return Report(
            f"Audit {'passed' if self.passed else 'FAILED'} at tol={self.tol:g}", sections
        )


class NotFinite(Exception):
    """The candidate has NaN or inf, or overflows. `audit` reports that as its only finding."""
