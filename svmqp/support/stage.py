"""The record of one stage of a solve."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Stage:
    """What a stage did, reached and cost. It is for people; the wording may change."""

    name: str
    rows: int
    iterations: int
    seconds: float
    outcome: str

    def __str__(self) -> str:
        steps = f"{self.iterations:,} iterations, " if self.iterations else ""
        return f"{self.name}: {self.rows:,} rows, {steps}{self.seconds:.3f} s: {self.outcome}"
