"""A solution as labelled lines."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np

from svmqp.support.report import Line, Report, listing


def solution_report(s: Any) -> Report:
    objectives = [
        ("primal objective", f"{s.primal_objective:.12g}"),
        ("dual objective", f"{s.dual_objective:.12g}"),
        ("relative gap", f"{s.relative_gap:.1e}"),
    ]
    sections = {
        "": objectives
        + (_plane(s) if len(s.planes) == 1 else [])
        + ([] if s.general else _support(s)),
        **(_named(s) if s.general else {}),
        **({"Assumed": [("kernel", text) for text in s.assumptions]} if s.assumptions else {}),
        "KKT residuals": [(name, f"{value:.1e}") for name, value in s.kkt.to_dict().items()],
        "Stages": [(stage.name, str(stage).removeprefix(f"{stage.name}: ")) for stage in s.stages],
    }
    return Report(f"{s.formulation!r}: {s.status}", sections)


def _plane(s: Any) -> list[Line]:
    data, lines = s.evaluation.instance, []
    if s.is_degenerate:
        lines.append(("no classifier", "w = 0 and ρ = 0. A larger nu or another kernel may help."))
    elif data.classes is not None:
        negative, positive = data.classes.tolist()
        lines.append(("labels", f"{positive!r} where f > 0, else {negative!r}"))
    if weights := [f"{value:.6g}" for value in getattr(s, "w", [])[:6]]:
        if isinstance(data.columns, tuple):
            weights = [f"{name}: {w}" for name, w in zip(data.columns, weights, strict=False)]
        lines.append(("w", listing(weights, most=5, total=len(s.w))))
    low, high = getattr(s, "b_interval", (s.b, s.b))
    interval = f"  (any b in [{low:.9g}, {high:.9g}] suits this w)" if low < high else ""
    lines.append(("b", f"{s.b:.12g}{interval}"))
    lines += [(k, f"{v:.12g}") for k, v in s.evaluation.values.items()]
    return lines + (
        [("margin width", f"{s.margin_width:.12g}")]
        if hasattr(s, "classes") and hasattr(s.formulation, "machine")
        else []
    )


def _support(s: Any) -> list[Line]:
    counts = Counter(s.roles[s.support].tolist())
    by_role = ", ".join(f"{count:,} {role}" for role, count in sorted(counts.items()))
    return [
        ("support vectors", f"{len(s.support):,}: {by_role}" if counts else "none"),
        ("support rows", listing(s.support)),
    ]


def _named(s: Any) -> dict[str, list[Line]]:
    """All of a user's own model, and what a modified one has added."""
    shown = getattr(s.formulation, "added", s.multipliers)
    values = {} if hasattr(s.formulation, "added") else s.values
    multipliers = {name: s.multipliers[name] for name in shown}
    return {
        heading: [(name, _numbers(v)) for name, v in named.items()]
        for heading, named in (("Values", values), ("Multipliers", multipliers))
    }


def _numbers(value: Any) -> str:
    return listing(np.ravel(value), ".4g", most=5) if np.ndim(value) else f"{value:.12g}"
