"""Hold CVXPY's compilation to the objective that the user declared."""

from __future__ import annotations

import numpy as np

from svmqp.formulations.base import DerivedDual, QPModel
from svmqp.formulations.changes import all_blocks
from svmqp.formulations.reader import DerivedReader
from svmqp.formulations.standard_form import unpacked
from svmqp.formulations.trees import shown
from svmqp.optimality.general_qp import QPPoint
from svmqp.support.arrays import ROUNDING, Vector
from svmqp.support.errors import InputError

MARGIN = 1e3  # times the answer's accuracy: a wrong compilation misses by far more


def require_declared_objective(model: QPModel, point: QPPoint) -> None:
    """Raise unless the declared objective, evaluated at the answer, is the standard form's.

    They may differ by the answer's accuracy: as a share of the objective's terms, and by what
    moving x that much does to the declared one, which is more where a steep loss has a kink.
    """
    declaration, qp, sums = model.declaration, point.qp, point.sums
    objective = declaration.objective.expr
    blocks = all_blocks(qp.variables, qp.column_starts, len(qp.q), "t")  # as a loaded model has
    places = {name: blocks[name] for name in declaration.unknowns}

    def declared_at(x: Vector) -> float:
        values = unpacked(x, places, declaration.unknowns)
        return float(np.sum(declaration.evaluate(objective, values)))

    share = MARGIN * max(point.kkt_verdict.tolerance, ROUNDING)
    step = share * np.abs(point.x).max() * np.random.default_rng(0).normal(size=len(point.x))
    declared, compiled = declared_at(point.x), qp.sign * sums.objective
    terms = np.abs(sums.x) @ sums.gradient_sizes + np.abs(sums.y) @ sums.excess_sizes
    doubt = sum(abs(declared_at(point.x + way * step) - declared) for way in (-1, 1))
    if abs(declared - compiled) > doubt + share * (terms + abs(qp.offset)):
        raise InputError(
            f"CVXPY compiled another objective than {shown(objective)}: at the answer that is "
            f"{declared:.9g}, and the compiled one is {compiled:.9g}. Write it with other atoms."
        )
    if isinstance(model, DerivedDual) and isinstance(model.reader, DerivedReader):
        x, y = model.reader.recovered(model, point.x, point.y)
        if (primal := QPPoint(model.source.qp, x, y)).kkt_verdict.tolerance < 1 / MARGIN:
            require_declared_objective(model.source, primal)
