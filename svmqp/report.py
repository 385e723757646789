"""A result as a title and labelled lines, for the terminal and the notebook alike."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass
from typing import Any, TypeAlias

Line: TypeAlias = tuple[str, str]


@dataclass(frozen=True)
class Report:
    title: str
    sections: dict[str, list[Line]]
    """Lines under their heading; the empty heading is not shown."""

    def text(self) -> str:
        width = max((len(name) for lines in self.sections.values() for name, _ in lines), default=0)
        out = [self.title]
        for heading, lines in self.sections.items():
            out += [heading] if heading and lines else []
            out += [f"  {name:<{width}}  {value}" for name, value in lines]
        return "\n".join(out)


class Reported(ABC):
    """A result that shows itself as a report."""

    @abstractmethod
    def _report(self) -> Report: ...

    def __str__(self) -> str:
        return self._report().text()

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self._report().title}>"


def listing(values: Any, spec: str = "", most: int = 8) -> str:
    shown = ", ".join(format(value, spec) for value in values[:most])
    return f"[{shown}{f', … ({len(values):,} in all)' if len(values) > most else ''}]"


def solution_report(s: Any) -> Report:
    low, high = s.b_interval
    interval = f"  (any b in [{low:.9g}, {high:.9g}] suits this w)" if low < high else ""
    counts = Counter(s.roles[s.support].tolist())
    by_role = ", ".join(f"{count:,} {role}" for role, count in sorted(counts.items()))
    lines = [
        *plane_lines(s, interval),
        ("support vectors", f"{len(s.support):,}: {by_role}"),
        ("support rows", listing(s.support)),
    ]
    return standard_report(s, lines)


def plane_lines(s: Any, note_on_b: str = "") -> list[Line]:
    negative, positive = s.classes.tolist()
    return [
        ("labels", f"{positive!r} where f > 0, else {negative!r}"),
        *([("w", listing(s.w, ".6g", most=5))] if hasattr(s, "w") else []),
        ("b", f"{s.b:.12g}{note_on_b}"),
        ("margin width", f"{s.margin_width:.12g}"),
    ]


def standard_report(s: Any, lines: list[Line]) -> Report:
    residuals = [(name, f"{value:.1e}") for name, value in s.kkt.to_dict().items()]
    stages = [(stage.name, str(stage).removeprefix(f"{stage.name}: ")) for stage in s.stages]
    objectives = [
        ("primal objective", f"{s.primal_objective:.12g}"),
        ("dual objective", f"{s.dual_objective:.12g}"),
        ("relative gap", f"{s.relative_gap:.1e}"),
    ]
    sections = {"": objectives + lines, "KKT residuals": residuals, "Stages": stages}
    return Report(f"{s.formulation!r}: {s.status}", sections)
