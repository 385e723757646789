"""An objective with named variables and constraints, and the CVXPY pieces that it is made of."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NoReturn, TypeAlias

import cvxpy as cp
import numpy as np

from svmqp.data.tasks import DETECTION
from svmqp.data.training_set import TrainingSet
from svmqp.kernels import Linear
from svmqp.support.arrays import Mask, Matrix, Vector, dense, stored_entries
from svmqp.support.errors import InputError
from svmqp.support.inputs import DEFAULT_MEMORY_LIMIT

# Peak bytes per matrix entry on the direction through CVXPY and OSQP's factorisation, as measured.
BYTES_PER_ENTRY = 140.0
MANY_ENTRIES = 2_000_000  # of the constants in the constraints
F_LABEL = "f"  # marks where a model reads f, which is how its support vectors are found
W_LABEL = "w"  # marks the sum in a dual that stands for w, so that its norm is written with K

Named: TypeAlias = Mapping[str, Any]
"""Numbers or arrays, by the name of a variable or a constraint."""


class Plane:
    """The function f(x) = w·φ(x) + b on some rows, as CVXPY expressions to write a primal in.

    Args:
        X: The rows, as an array, a sparse matrix or a DataFrame.
        kernel: A kernel or a function K(A, B). The default is linear.
        intercept: "free"; "none", which makes `b` the constant 0; or "penalized", which adds b²
            to `norm_squared`.
        memory_limit: The most bytes that one step of a solve may use.

    Attributes:
        w: The variable with the weights, one for each column of `kernel.features(X)`.
        b: The intercept.
        f: w·φ(xᵢ) + b for each row.
        norm_squared: ‖w‖².
    """

    w: cp.Variable
    b: cp.Expression
    f: cp.Expression
    norm_squared: cp.Expression
    variables: dict[str, cp.Expression]
    _f_unlabelled: cp.Expression | None = None

    def __init__(
        self,
        X: Any,
        *,
        kernel: Any = None,
        intercept: str = "free",
        memory_limit: float = DEFAULT_MEMORY_LIMIT,
    ) -> None:
        data = TrainingSet.read(
            DETECTION, X, None, kernel=kernel, intercept=intercept, memory_limit=memory_limit
        )
        self._declare(data.with_tested_kernel(intercept == "free"), 1, "Use fewer rows")
        self.f = marked(self.f)

    @classmethod
    def on(cls, data: TrainingSet, uses_of_f: int, way_out: str) -> Plane:
        """Return the plane on validated rows. `way_out` is the advice if memory is short."""
        plane = cls.__new__(cls)
        plane._declare(data, uses_of_f, way_out)
        return plane

    @classmethod
    def for_machine(cls, data: TrainingSet, count: int, suffix: str) -> Plane:
        """Return one of a machine's `count` planes. Its f skips the rows of weight 0."""
        plane = cls.__new__(cls)
        plane._declare(data, count, "Use fewer rows, or give the machine `terms`", suffix)
        f = marked(plane.f)
        plane.f = f if f.size == data.included.sum() else f[np.flatnonzero(data.included)]
        if data.unlabelled is not None:
            plane._f_unlabelled = f[data.n :]
        return plane

    @property
    def f_unlabelled(self) -> cp.Expression:
        """f on each of the rows that a machine was given as `unlabelled=`."""
        if self._f_unlabelled is None:
            raise InputError("The machine reads plane.f_unlabelled. Pose it with unlabelled=rows.")
        return self._f_unlabelled

    @classmethod
    def of_expressions(cls, **expressions: cp.Expression) -> Plane:
        """Return a plane without variables, whose f, b and norm_squared are these expressions."""
        plane = cls.__new__(cls)
        vars(plane).update(expressions, variables={})
        return plane

    def _declare(self, data: TrainingSet, uses_of_f: int, way_out: str, suffix: str = "") -> None:
        n = data.spanning_rows.shape[0]
        entries = stored_entries(data.spanning_features) if data.explicit else n**2
        needed = BYTES_PER_ENTRY * (entries + 4 * n) * uses_of_f
        data.require_memory(needed, f"Declaring the primal on {n:,} rows", way_out)
        w_name, b_name = (name + suffix for name in plane_names(data))
        self.data, self.w = data, cp.Variable(data.features.shape[1], name=w_name)
        self.variables = {w_name: self.w}
        self.b, self.f = cp.Constant(0.0), data.spanning_features @ self.w
        self.norm_squared = cp.sum_squares(self.w)
        if data.intercept != "none":
            self.variables[b_name] = self.b = cp.Variable(name=b_name)
            self.f += self.b
        if data.intercept == "penalized":
            self.norm_squared += cp.square(self.b)

    def __repr__(self) -> str:
        return f"Plane({self.data.n} × {self.data.X.shape[1]}, kernel={self.data.kernel!r})"


def plane_names(data: TrainingSet) -> tuple[str, str]:
    """Return the names of w and b. They end in "_features" unless f(x) = w·x + b holds for them."""
    has_offset = isinstance(data.kernel, Linear) and data.kernel.offset
    return "w" if data.kernel == Linear() else "w_features", "b_features" if has_offset else "b"


def marked(f: cp.Expression) -> cp.Expression:
    """Return f with F_LABEL. It gets a node of its own, since CVXPY merges a sum into the next."""
    return cp.reshape(f, f.shape, order="F").set_label(F_LABEL)


@dataclass(frozen=True)
class Span:
    """The rows in feature space, with the pieces of CVXPY that a dual is written in."""

    K: Matrix
    """The Gram matrix, plus 1 if the intercept is penalized."""
    included: Mask
    has_free_intercept: bool

    def norm_squared(self, alpha: cp.Expression, signs: Vector | None = None) -> cp.Expression:
        """Return ‖Σαᵢyᵢφ(xᵢ)‖² = ΣΣαᵢαⱼyᵢyⱼKᵢⱼ, where y is `signs`, or else 1."""
        Q = self.K if signs is None else np.outer(signs, signs) * self.K
        # CVXPY's own convexity test rejects valid Gram matrices; the kernel is tested instead.
        return cp.quad_form(alpha, cp.psd_wrap(Q))

    def ridge(self, alpha: cp.Expression, divisors: Vector) -> cp.Expression:
        """Return Σαᵢ²/divisorsᵢ, over the rows that are not excluded."""
        return (self.included / np.where(self.included, divisors, 1.0)) @ cp.square(alpha)

    def box(
        self, alpha: cp.Expression, cap: Any, suffix: str = "", floor: Any = 0.0
    ) -> dict[str, cp.Constraint]:
        """Return the constraints "lower" and "upper": floor ≤ α ≤ cap, wherever those are finite.

        An excluded row has α = 0.
        """
        constraints = {}
        for name, direction, bound in (("lower", -1, floor), ("upper", 1, cap)):
            bound = np.where(self.included, bound, 0.0)
            if (finite := np.isfinite(bound)).any():
                part, bound = alpha if finite.all() else alpha[finite], bound[finite]
                constraints[name + suffix] = part <= bound if direction > 0 else part >= bound
        return constraints

    def balance(self, constraint: cp.Constraint) -> dict[str, cp.Constraint]:
        """Return the constraint as "balance" if the intercept is free, and else nothing.

        Its multiplier is b.
        """
        return {"balance": constraint} if self.has_free_intercept else {}


@dataclass(frozen=True)
class Declaration:
    """A CVXPY objective, with its variables and constraints by name.

    Args:
        objective: `cvxpy.Minimize` or `cvxpy.Maximize` of a scalar.
        variables: Names for the variables. One that is left out keeps its own.
        constraints: The constraints, under the names by which their multipliers are reported.
    """

    objective: cp.Minimize | cp.Maximize
    variables: dict[str, cp.Expression] = field(default_factory=dict)
    constraints: dict[str, cp.Constraint] = field(default_factory=dict)

    @cached_property
    def problem(self) -> cp.Problem:
        return _Problem(self.objective, list(self.constraints.values()))

    def compiled_for(self, solver: str) -> tuple[Any, Any, Any]:
        """Return CVXPY's matrices for a solver, its chain of reductions, and what inverts them."""
        # The default backend is quicker on small problems, but can take ten times the memory.
        entries = sum(c.value.size for each in self.constraints.values() for c in each.constants())
        backend = cp.SCIPY_CANON_BACKEND if entries > MANY_ENTRIES else None
        with np.errstate(all="ignore"):  # entries that are not finite are refused later
            return self._entry_by_entry().get_problem_data(solver, canon_backend=backend)

    def _entry_by_entry(self) -> cp.Problem:
        """Return the problem with symmetry as constraints, or CVXPY would keep a triangle."""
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
        """Return the value of an expression at these values. The variables' own stay untouched."""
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
        """Return a copy with new CVXPY ids. Unpickled ones may already be in use here."""
        return self.substituted(
            {
                id(v): cp.Variable(v.shape, name=v.name(), **v.attributes)
                for v in self.problem.variables()
            }
        )

    def substituted(self, changes: dict[int, cp.Expression]) -> Declaration:
        """Return a copy in which each node whose `id()` is a key has been replaced."""

        def rebuilt(node: Any) -> Any:
            settings = (node.get_data() or [])[:-1]  # such as a cone's α. The last is the id.
            return type(node)(*(argument.tree_copy(changes) for argument in node.args), *settings)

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
