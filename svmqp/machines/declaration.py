"""An objective with named variables and constraints, and the CVXPY pieces that it is made of."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NoReturn

import cvxpy as cp
import numpy as np

from svmqp.support.arrays import Mask, Matrix, Vector, dense
from svmqp.support.errors import InputError


@dataclass(frozen=True)
class Plane:
    """What a primal is written in."""

    f: cp.Expression
    """w·φ(xᵢ) + b on every row."""
    b: cp.Expression
    norm_squared: cp.Expression
    """‖w‖², plus b² if the intercept is penalized."""
    variables: dict[str, cp.Expression]


@dataclass(frozen=True)
class Span:
    """What a dual is written in."""

    K: Matrix
    """The Gram matrix, plus 1 if the intercept is penalized."""
    included: Mask
    has_free_intercept: bool

    def norm_squared(self, alpha: cp.Expression, signs: Vector | None = None) -> cp.Expression:
        """‖Σαᵢyᵢφ(xᵢ)‖² = ΣΣαᵢαⱼyᵢyⱼKᵢⱼ, for the signs y if there are any."""
        Q = self.K if signs is None else np.outer(signs, signs) * self.K
        # CVXPY's own convexity test rejects valid Gram matrices; the kernel is tested instead.
        return cp.quad_form(alpha, cp.psd_wrap(Q))

    def ridge(self, alpha: cp.Expression, stiffness: Vector) -> cp.Expression:
        """Σαᵢ²/stiffnessᵢ, over the rows that are not excluded."""
        return (self.included / np.where(self.included, stiffness, 1.0)) @ cp.square(alpha)

    def box(
        self, alpha: cp.Expression, cap: Any, suffix: str = "", floor: Any = 0.0
    ) -> dict[str, cp.Constraint]:
        """floor ≤ α ≤ cap, wherever those are finite. An excluded row's α is 0."""
        constraints = {}
        for name, way, bound in (("lower", -1, floor), ("upper", 1, cap)):
            bound = np.where(self.included, bound, 0.0)
            if (finite := np.isfinite(bound)).any():
                part, bound = alpha if finite.all() else alpha[finite], bound[finite]
                constraints[name + suffix] = part <= bound if way > 0 else part >= bound
        return constraints

    def balance(self, constraint: cp.Constraint) -> dict[str, cp.Constraint]:
        """The constraint on the sum, which only a free intercept brings. Its multiplier is b."""
        return {"balance": constraint} if self.has_free_intercept else {}


@dataclass(frozen=True)
class Declaration:
    objective: cp.Minimize | cp.Maximize
    variables: dict[str, cp.Expression] = field(default_factory=dict)
    constraints: dict[str, cp.Constraint] = field(default_factory=dict)

    @cached_property
    def problem(self) -> cp.Problem:
        return _Problem(self.objective, list(self.constraints.values()))

    @cached_property
    def for_osqp(self) -> tuple[Any, Any, Any]:
        """CVXPY's matrices, its chain of reductions, and what inverts them."""
        with np.errstate(all="ignore"):  # entries that are not finite are refused later
            return self._entry_by_entry().get_problem_data(cp.OSQP)

    def _entry_by_entry(self) -> cp.Problem:
        """The problem with symmetry as constraints. CVXPY would keep only a variable's triangle."""
        plain = {
            id(v): cp.Variable(v.shape, v.name(), v.id, **v.attributes | {"symmetric": False})
            for v in self.problem.variables()
            if v.attributes["symmetric"]
        }
        if not plain:
            return self.problem
        constraints = [constraint.tree_copy(plain) for constraint in self.constraints.values()]
        for variable in plain.values():
            i, j = np.triu_indices(variable.shape[-1], 1)
            constraints += [variable[..., i, j] == variable[..., j, i]] if len(i) else []
        return cp.Problem(self.objective.tree_copy(plain), constraints)

    @property
    def unknowns(self) -> dict[str, cp.Variable]:
        """The variables that are not expressions in others."""
        return {name: v for name, v in self.variables.items() if isinstance(v, cp.Variable)}

    def evaluate(self, expression: Any, values: Mapping[str, Any]) -> Any:
        """An expression in the variables, at these values. The variables themselves keep theirs."""
        if not isinstance(expression, cp.Expression):
            raise InputError(f"value takes a CVXPY expression, not {type(expression).__name__}.")
        known = {v.id: values[name] for name, v in self.unknowns.items() if name in values}
        if strangers := [v.name() for v in expression.variables() if v.id not in known]:
            raise InputError(
                f"The variable {strangers[0]} is not this model's. Use formulation.variables."
            )
        constants = {id(v): cp.Constant(known[v.id]) for v in expression.variables()}
        found = np.reshape(dense(expression.tree_copy(constants).value), expression.shape)
        return found.copy() if expression.ndim else float(found)

    def renumbered(self) -> Declaration:
        """A copy with new CVXPY ids. Unpickled ones may already be in use in this process."""
        return self.substituted(
            {
                id(v): cp.Variable(v.shape, name=v.name(), **v.attributes)
                for v in self.problem.variables()
            }
        )

    def substituted(self, changes: dict[int, cp.Expression]) -> Declaration:
        """A copy in which each node whose `id()` is a key has been replaced."""

        def rebuilt(node: Any) -> Any:
            return type(node)(*(argument.tree_copy(changes) for argument in node.args))

        return Declaration(
            rebuilt(self.objective),
            {name: v.tree_copy(changes) for name, v in self.variables.items()},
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
