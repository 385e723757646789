"""Show a solution as a printed report, a DataFrame or a dict."""

from __future__ import annotations

from collections import Counter
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np

from svmqp.data.tasks import CLASSIFICATION, MULTICLASS
from svmqp.formulations.base import Modified, QPModel
from svmqp.kernels import Linear
from svmqp.support.errors import applicable
from svmqp.support.report import Line, Report, listing, plain_values
from svmqp.terms.instance import Instance

if TYPE_CHECKING:
    import pandas as pd

    from svmqp.solving.solution import Solution

DICT_KEYS = (
    "status", "precision", "primal_objective", "dual_objective", "relative_gap", "classes", "w",
    "b", "b_interval", "w_norm", "margin_width", "support", "alpha", "xi", "roles",
)  # fmt: skip
CHECKS = ("check", "own primal", "witness search")  # stages that test, and do not solve


def as_frame(s: Solution) -> pd.DataFrame:
    import pandas as pd

    return pd.DataFrame(columns_of(s), index=s.data.index)


def columns_of(s: Solution) -> dict[str, Any]:
    """Return each row's target, decision value, α, slack, role and residuals, where they apply."""
    data = s.data
    if s.is_multiclass:
        columns = MULTICLASS.columns(s.decision_values, s.class_numbers, s.classes)  # type: ignore[arg-type]
        return columns | {"role": s.plain_roles}
    columns = data.task.columns(s.decision_values, data.y, data.classes)
    columns |= applicable(s, ["alpha", "dual_coef"] if data.classes is None else ["alpha"])
    if isinstance(data, Instance) and data.has_C:
        columns["C"] = data.costs
    else:
        columns["weight"] = data.weights
    columns |= applicable(s, ["xi"]) | {"role": s.plain_roles} | applicable(s, ["on_margin"])
    if s.qp_point is None:
        columns |= s.kkt.per_row
    return columns


def as_dict(s: Solution) -> dict[str, Any]:
    """Return what was solved and the attributes that apply, as plain Python values."""
    found = applicable(s, DICT_KEYS)
    stated = {"formulation": type(s.formulation).__name__}
    if s.planes:
        if isinstance(s.data, Instance):
            stated |= {"machine": type(s.data.machine).__name__, **vars(s.data.machine)}
        stated["kernel"] = repr(s.data.kernel)
        if not {"classes", "alpha"} <= found.keys():  # α alone does not give the sign
            found |= applicable(s, ["dual_coef"])
        found |= s.planes[0].values
    if s.assumptions:
        found["assumptions"] = list(s.assumptions)
    if s.qp_point is not None:
        found["values"] = plain_values(dict(s.values))
        found["multipliers"] = plain_values(dict(s.multipliers))
    return {
        **stated,
        **plain_values(found),
        "kkt": s.kkt.to_dict() | {"max": s.kkt.max},
        "stages": [asdict(stage) for stage in s.stages],
    }


def as_report(s: Solution) -> Report:
    """Return the report that `print` and a notebook show."""
    summary = [
        ("primal objective", f"{s.primal_objective:.12g}"),
        ("dual objective", f"{s.dual_objective:.12g}"),
        ("relative gap", f"{s.relative_gap:.1e}"),
    ]
    if len(s.planes) == 1:
        summary += _plane(s)
    if s.knows_support and not isinstance(s.formulation, QPModel):
        summary += _support(s)
    sections = {"": summary} if s.qp_point is None else {"": summary, **_named(s)}
    if s.assumptions:
        sections["Assumed"] = [("kernel", text) for text in s.assumptions]
    sections["KKT residuals"] = [(name, f"{value:.1e}") for name, value in s.kkt.to_dict().items()]
    sections["Stages"] = _stages(s)
    return Report(f"{s.formulation!r}: {s.status}", sections)


def _stages(s: Solution) -> list[Line]:
    """Return the methods that ran. How each one ended matters only if the answer is not optimal."""
    if s.status != "optimal":
        return [(one.name, str(one).removeprefix(f"{one.name}: ")) for one in s.stages]
    methods = dict.fromkeys(one.name for one in s.stages if one.name not in CHECKS)
    seconds = sum(one.seconds for one in s.stages)
    return [
        ("solved by", f"{', then '.join(methods)}, in {seconds:.3f} s"),
        ("check", f"passed at tol={s.tol:g}"),
    ]


def _plane(s: Solution) -> list[Line]:
    data, lines = s.data, []
    if s.is_degenerate:
        lines.append(("no classifier", "w = 0 and ρ = 0. A larger nu or another kernel may help."))
    elif data.task == CLASSIFICATION:
        negative, positive = data.labels.tolist()
        lines.append(("labels", f"{positive!r} where f > 0, else {negative!r}"))
    if data.scaling is not None:
        lines.append(
            ("scaling", f"{data.scaling.kind}; new rows get it too, and w is in its units")
        )
    if isinstance(data.kernel, Linear):
        weights = [f"{value:.6g}" for value in s.w[:6]]
        if isinstance(data.columns, tuple):
            weights = [f"{name}: {w}" for name, w in zip(data.columns, weights, strict=False)]
        lines.append(("w", listing(weights, most=5, total=len(s.w))))
    low, high = applicable(s, ["b_interval"]).get("b_interval", (s.b, s.b))
    interval = f"  (any b in [{low:.9g}, {high:.9g}] suits this w)" if low < high else ""
    lines.append(("b", f"{s.b:.12g}{interval}"))
    lines += [(name, f"{value:.12g}") for name, value in s.plane.values.items()]
    if data.task == CLASSIFICATION and isinstance(data, Instance) and data.has_terms:
        lines.append(("margin width", f"{s.margin_width:.12g}"))
    return lines


def _support(s: Solution) -> list[Line]:
    count = f"{len(s.support):,}" if len(s.support) else "none"
    if s.qp_point is None and len(s.support):
        by_role = sorted(Counter(s.roles[s.support].tolist()).items())
        count += ": " + ", ".join(f"{number:,} {role}" for role, number in by_role)
    return [("support vectors", count), ("support rows", s.data.row_listing(s.support))]


def _named(s: Solution) -> dict[str, list[Line]]:
    """Return all values and multipliers of a user's own model, or those that a change has added."""
    values, multipliers = s.values, s.multipliers
    if isinstance(s.formulation, Modified):
        values, multipliers = {}, {name: multipliers[name] for name in s.formulation.added}
    return {
        heading: [(name, _numbers(v)) for name, v in named.items()]
        for heading, named in (("Values", values), ("Multipliers", multipliers))
    }


def _numbers(value: Any) -> str:
    return listing(np.ravel(value), ".4g", most=5) if np.ndim(value) else f"{value:.12g}"
