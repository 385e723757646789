"""What the plots need of each result. The results call the plots, so these do not import them."""

from __future__ import annotations

from typing import Any, Protocol

from svmqp.formulations import Formulation
from svmqp.optimality.evaluation import Evaluation
from svmqp.problem.instance import Instance
from svmqp.problem.point import Point


class Solution(Protocol):
    formulation: Formulation
    evaluation: Evaluation

    def __getattr__(self, name: str) -> Any:
        """The public attributes."""


class Comparison(Protocol):
    solutions: tuple[Solution, Solution]
    alpha_note: str


class Audit(Protocol):
    passed: bool
    codes: tuple[str, ...]
    optimum: Solution
    evaluation: Evaluation | None


class RegularizationPath(Protocol):
    instance: Instance
    breakpoints: Any
    C_min: float
    C_max: float

    def rough_point(self, C: float) -> Point: ...
