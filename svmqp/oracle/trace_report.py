"""What `trace` returns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from svmqp.results.solution import Solution
from svmqp.support.arrays import Index, Vector, spread
from svmqp.support.report import Report, Reported, plain_values

MEASURES = (
    "primal_suboptimality", "dual_suboptimality", "kkt",
    "support_size", "support_missing", "support_extra",
)  # fmt: skip
REPORTED_ROWS = 8


@dataclass(frozen=True, eq=False, repr=False)
class Trace(Reported):
    """Measures of each iterate, also as `trace[name]`. NaN is what a candidate does not give."""

    label: str
    iteration: Index
    """How many steps the solver had made: 1 for its first iterate."""
    columns: Mapping[str, Vector]
    """`MEASURES`, then each of the KKT residuals whose largest is "kkt"."""
    optimum: Solution
    optimal_support_size: int
    support_of: str
    """ "rows" of the data or, for a model without one plane, its "inequalities"."""
    status: str | None
    """OSQP's own word on its last iterate."""
    infeasible_iterates: str
    """What is done about them."""

    def __len__(self) -> int:
        return len(self.iteration)

    def __getitem__(self, name: str) -> Vector:
        return self.columns[name]

    def to_frame(self) -> Any:
        """A DataFrame with one row per iterate, indexed by the iteration."""
        import pandas as pd

        return pd.DataFrame(dict(self.columns), index=pd.Index(self.iteration, name="iteration"))

    def to_dict(self) -> dict[str, Any]:
        found = plain_values({**vars(self), **self.columns}, but=("columns",))
        return found | {"optimum": self.optimum.dual_objective}

    def plot(self, *others: Trace, **options: Any) -> Any:
        """This trace and any others, in one figure. See `svmqp.plots.trace`."""
        from svmqp import plots

        return plots.trace(*cast(Any, (self, *others)), **options)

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
