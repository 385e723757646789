"""The answer to a modified model."""

from __future__ import annotations

from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from svmqp.formulations.modified import Modified, refuse_modified
from svmqp.optimality.check import Verdict
from svmqp.optimality.evaluation import Evaluation
from svmqp.optimality.general_qp import GeneralPoint
from svmqp.results.solution import Solution
from svmqp.support.arrays import Mask, Vector, read_only
from svmqp.support.report import Report, listing, plane_lines, standard_report


def _not_defined(name: str) -> Any:
    def refuse(self: Solution) -> NoReturn:
        refuse_modified(name)

    return property(refuse)


class ModifiedSolution(Solution):
    """Judged on its standard form. A primal's w is the variable's value, never a sum over α."""

    def __init__(self, formulation: Modified, point: GeneralPoint, tol: float) -> None:
        self._general = point
        values = _unpack(point.x, point.qp.variables, formulation.variables)
        multipliers = _unpack(point.y, point.qp.rows, formulation.constraints)
        at = Evaluation.of(formulation.instance, formulation._point(values, multipliers))
        super().__init__(formulation, at, tol, raw=(values, multipliers))

    def _judge(self) -> Verdict:
        return self._general.verdict()

    @property
    def primal_objective(self) -> float:
        """The minimising side's objective, with the penalty."""
        return self._general.objectives()[0]

    @property
    def dual_objective(self) -> float:
        return self._general.objectives()[1]

    @property
    def relative_gap(self) -> float:
        primal, dual = self._general.objectives()
        return (primal - dual) / (max(abs(primal), abs(dual)) or 1.0)

    @cached_property
    def kkt(self) -> Any:
        return self._general.residuals()

    @property
    def xi(self) -> Vector:
        """The model's own ξ, or else max(0, 1 − yf). Here α < C does not rule out slack."""
        own = self.evaluation.point.xi
        return read_only(self.evaluation.shortfall if own is None else own)

    @property
    def on_margin(self) -> Mask:
        close = np.abs(self.evaluation.margins - 1) <= self.tol + 8 * self.evaluation.floors
        return read_only(close & self.evaluation.instance.included)

    @property
    def _b_choices(self) -> tuple[float, float]:
        return self.b, self.b

    @property
    def _plain_roles(self) -> Any:
        cases = [~self.evaluation.instance.included, self.evaluation.above_zero]
        return np.select(cases, ["excluded", "support"], "non_support")

    roles = _not_defined("roles")
    b_interval = _not_defined("b_interval")
    b_estimates = _not_defined("b_estimates")
    alpha_unique = _not_defined("alpha_unique")

    def _report(self) -> Report:
        own = self.formulation._original.constraints  # type: ignore[attr-defined]
        added = [
            (f"multipliers of {name}", listing(np.ravel(value), ".4g", most=5))
            for name, value in self.multipliers.items()
            if name not in own
        ]
        return standard_report(self, [*plane_lines(self), *added])


def _unpack(vector: Any, places: dict[str, slice], items: Any) -> dict[str, Any]:
    return {name: vector[at].reshape(items[name].shape, order="F") for name, at in places.items()}
