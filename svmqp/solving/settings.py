"""The options of a solve, validated."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from svmqp.formulations import Formulation
from svmqp.formulations.base import QPModel, require_unmodified
from svmqp.solving.backend import Backend
from svmqp.solving.solution import Solution
from svmqp.support.arrays import stored_entries
from svmqp.support.errors import InputError
from svmqp.support.inputs import one_of, positive_number

STRATEGIES = ("auto", "direct", "working_set")
DIRECT_ROWS = 500  # "auto" gives the solver the declared problem up to this many rows,
DIRECT_ENTRIES = 600_000  # unless their features have more entries than this
COMPILED_ENTRIES = 100_000  # or, in the general engine, P and A have more than this
ENTRIES_PER_COLUMN = 10  # what a variable of its own costs CVXPY, even in an empty column


@dataclass(frozen=True)
class Settings:
    """The options of `solve`, which its docstring describes."""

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
        """Return the settings, or raise InputError for a bad option or a pair that conflicts."""
        if refine not in (True, False):
            raise InputError(f"refine must be True or False, not {refine!r}.")
        if not refine and (strategy == "working_set" or start is not None):
            raise InputError(
                "refine=False gives the solver's own answer to the whole problem, so it cannot "
                "use start or strategy='working_set'. Leave one of them out."
            )
        if not isinstance(start, Solution | None):
            raise InputError(f"start must be an earlier Solution, not {type(start).__name__}.")
        backend = Backend.choose(solver, solver_options)
        if start is not None and not backend.is_default:
            raise InputError("With start, no QP solver runs. Leave out solver and solver_options.")
        if time_limit is not None:
            time_limit = positive_number("time_limit", time_limit, infinite=True)
        return cls(
            positive_number("tol", tol),
            refine,
            one_of("strategy", strategy, STRATEGIES),
            backend,
            start,
            time_limit,
        )

    def runs_solver_on(self, formulation: Formulation) -> bool:
        """Whether the QP solver is given the declared problem. If not, our engine works alone."""
        if not (self.refine and self.backend.is_default):
            return True
        if self.start is not None or self.strategy == "working_set":
            return False
        if not formulation.has_terms and formulation.qp.cones:  # OSQP cannot take them
            return False
        return self.strategy == "direct" or _is_small(formulation)

    def require_usable_start(self, formulation: Formulation) -> None:
        """Raise InputError unless `start` is of the same kind of machine, on the same rows."""
        if self.start is None:
            return
        for each in (formulation, self.start.formulation):
            if formulation.has_terms or isinstance(each, QPModel):
                require_unmodified(each, "start")
        before, now = self.start.formulation.instance, formulation.instance
        if type(before.machine) is not type(now.machine):
            raise InputError(
                f"start is a solution of {before.machine!r}. Use one of the same kind of machine."
            )
        if not np.array_equal(before.y, now.y):
            raise InputError(
                "start has different rows or labels. Use a solution of the same rows, or none."
            )


def _is_small(formulation: Formulation) -> bool:
    """Whether declaring the problem and running OSQP on it takes little time."""
    if formulation.size > DIRECT_ROWS:
        return False
    if not formulation.has_terms:
        qp = formulation.qp
        return qp.P.nnz + qp.A.nnz <= COMPILED_ENTRIES
    features = [data.spanning_features for data in formulation.training_sets if data.explicit]
    entries = sum(stored_entries(each) + ENTRIES_PER_COLUMN * each.shape[1] for each in features)
    return entries <= DIRECT_ENTRIES
