"""The options of a solve, validated."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from svmqp.formulations import Formulation
from svmqp.formulations.base import require_unmodified
from svmqp.solving.backend import Backend
from svmqp.solving.solution import Solution
from svmqp.support.errors import InputError
from svmqp.support.inputs import one_of, positive_number

STRATEGIES = ("auto", "direct", "working_set")


@dataclass(frozen=True)
class Settings:
    tol: float
    refine: bool
    strategy: str
    backend: Backend
    start: Solution | None
    time_limit: float | None

    @classmethod
    def validated(
        cls,
        tol: Any = 1e-9,
        refine: Any = True,
        strategy: Any = "auto",
        solver: Any = "OSQP",
        solver_options: Any = None,
        start: Any = None,
        time_limit: Any = None,
    ) -> Settings:
        if refine not in (True, False):
            raise InputError(f"refine must be True or False, not {refine!r}.")
        if not refine and (strategy == "working_set" or start is not None):
            raise InputError(
                "refine=False gives the solver's own answer to the whole problem, so it cannot "
                "use start or strategy='working_set'. Leave one of them out."
            )
        if not isinstance(start, Solution | None):
            raise InputError(f"start must be an earlier Solution, not {type(start).__name__}.")
        if start is not None and (solver != "OSQP" or solver_options):
            raise InputError("With start, no QP solver runs. Leave out solver and solver_options.")
        if time_limit is not None:
            time_limit = positive_number("time_limit", time_limit, infinite=True)
        return cls(
            positive_number("tol", tol),
            refine,
            one_of("strategy", strategy, STRATEGIES),
            Backend.choose(solver, solver_options),
            start,
            time_limit,
        )

    def require_fit(self, formulation: Formulation) -> None:
        if self.start is None:
            return
        require_unmodified(formulation, "start")
        before, now = self.start.evaluation.instance, formulation.instance
        if type(before.machine) is not type(now.machine):
            raise InputError(
                f"start is a solution of {before.machine!r}. Use one of the same kind of machine."
            )
        if not np.array_equal(before.y, now.y):
            raise InputError(
                "start has different rows or labels. Use a solution of the same rows, or none."
            )
