"""A result as a title and labelled lines, for the terminal and the notebook alike."""

from __future__ import annotations

import math
import re
import sys
import unicodedata
from abc import ABC, abstractmethod
from dataclasses import dataclass
from html import escape
from typing import Any, TypeAlias

import numpy as np

QUOTED = re.compile(r"((?<!\w)'[^'\n]*')")
TABLE = "color:inherit;border-collapse:collapse;font-size:90%;margin-left:0"
CELL = "text-align:left;vertical-align:top;padding:1px 14px 1px 0"
RULE, GAP = "border-bottom:1px solid rgba(128,128,128,.6)", "padding-top:7px"

SPELLED = {
    **{letter: unicodedata.name(letter).split()[-1].lower() for letter in "αβγδεμνξρστφ"},
    **{"Σ": "sum ", "Φ": "Phi", "−": "-", "≤": "<=", "≥": ">=", "≠": "!=", "≈": "~", "∞": "inf"},
    **{"‖": "|", "×": "x", "·": "*", "…": "...", "²": "^2", "ᵀ": "'", "ᵢ": "_i", "±": "+-"},
}

Line: TypeAlias = tuple[str, str]


def printable(text: str) -> str:
    """Return the text in characters that stdout can encode.

    Symbols that it lacks are spelled out. Quoted text is the user's, and is escaped instead.
    """
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    lacking = {ord(c): name for c, name in SPELLED.items() if not c.encode(encoding, "ignore")}
    pieces = QUOTED.split(text)
    pieces[::2] = (piece.translate(lacking) for piece in pieces[::2])
    return "".join(pieces).encode(encoding, "backslashreplace").decode(encoding)


@dataclass(frozen=True)
class Report:
    title: str
    sections: dict[str, list[Line]]
    """Lines under their heading; the empty heading is not shown."""

    def text(self) -> str:
        width = max((len(name) for lines in self.sections.values() for name, _ in lines), default=0)
        out = [self.title]
        for heading, lines in self.sections.items():
            if heading and lines:
                out.append(heading)
            out += [f"  {name:<{width}}  {value}" for name, value in lines]
        return "\n".join(out)

    def html(self) -> str:
        """Return a table that follows the notebook's theme, and that MathJax leaves alone."""
        rows = [_row(f'<th colspan="2" style="{CELL};{RULE}">{escape(self.title)}</th>')]
        for heading, lines in self.sections.items():
            if heading and lines:
                rows.append(
                    _row(f'<th colspan="2" style="{CELL};{RULE};{GAP}">{escape(heading)}</th>')
                )
            for name, value in lines:
                cells = (f'<td style="{CELL}">{escape(text)}</td>' for text in (name, value))
                rows.append(_row("".join(cells)))
        return (
            f'<table class="tex2jax_ignore mathjax_ignore" style="{TABLE}">{"".join(rows)}</table>'
        )


def _row(cells: str) -> str:
    return f'<tr style="background:none">{cells}</tr>'


class Reported(ABC):
    """A result that shows itself as a report."""

    @abstractmethod
    def _report(self) -> Report: ...

    def __str__(self) -> str:
        return printable(self._report().text())

    def _repr_html_(self) -> str:
        return self._report().html()

    def __repr__(self) -> str:
        return printable(f"<{type(self).__name__}: {self._report().title}>")


def plain_values(attributes: dict[str, Any], but: tuple[str, ...] = ()) -> dict[str, Any]:
    """Return the attributes with arrays as lists, and without those named in `but`."""
    kept = {name: value for name, value in attributes.items() if name not in but}
    return {name: v.tolist() if isinstance(v, np.ndarray) else v for name, v in kept.items()}


def listing(values: Any, spec: str = "", most: int = 8, total: int | None = None) -> str:
    """Return "[a, b, …]" with the first `most` values, and the total if there are more."""
    total = len(values) if total is None else total
    shown = ", ".join(format(value, spec) for value in values[:most])
    return f"[{shown}{f', … ({total:,} in all)' if total > most else ''}]"


@dataclass(frozen=True)
class Verdict:
    """How accurate a point is, and the name of the rule that limits it."""

    tolerance: float
    """The smallest `tol` at which the point passes; infinite if there is none."""
    limited_by: str


def relative(excess: float, scale: float) -> float:
    """Return the smallest tol with excess ≤ tol·scale, or ∞ if there is none."""
    if excess <= 0:
        return 0.0
    return float(excess / scale) if math.isfinite(excess) and 0 < scale < math.inf else math.inf
