"""An objective with named variables and constraints."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn

import cvxpy as cp

from svmqp.support.errors import InputError


@dataclass(frozen=True)
class Declaration:
    objective: cp.Minimize | cp.Maximize
    variables: dict[str, cp.Expression]
    constraints: dict[str, cp.Constraint]

    @cached_property
    def problem(self) -> cp.Problem:
        return _Problem(self.objective, list(self.constraints.values()))

    @property
    def unknowns(self) -> dict[str, cp.Variable]:
        """The variables that are not expressions in others."""
        return {name: v for name, v in self.variables.items() if isinstance(v, cp.Variable)}

    def renumbered(self) -> Declaration:
        """A copy with new CVXPY ids. Unpickled ones may already be in use in this process."""
        leaves = {
            id(v): cp.Variable(v.shape, name=v.name(), **v.attributes)
            for v in self.problem.variables()
        }

        def rebuilt(node: Any) -> Any:
            return type(node)(*(argument.tree_copy(leaves) for argument in node.args))

        return Declaration(
            rebuilt(self.objective),
            {name: v.tree_copy(leaves) for name, v in self.variables.items()},
            {name: rebuilt(constraint) for name, constraint in self.constraints.items()},
        )


class _Problem(cp.Problem):
    """CVXPY hands out a copy of the constraints, so an append would be lost without a word."""

    @property
    def constraints(self) -> list[cp.Constraint]:
        return _FixedList(super().constraints)


class _FixedList(list[Any]):
    def _refuse(self, *arguments: Any) -> NoReturn:
        raise InputError(
            "A problem's constraints cannot be changed in place. "
            "Use formulation.modify(constraints={'name': constraint}), which returns a new one."
        )

    append = extend = insert = remove = pop = clear = __setitem__ = __delitem__ = _refuse
    __iadd__ = _refuse
