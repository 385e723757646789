"""Copy what a user wrote, in a form that CVXPY compiles correctly and that cannot change later."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from textwrap import shorten

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.affine_atom import AffAtom
from cvxpy.atoms.affine.binary_operators import DivExpression
from cvxpy.atoms.affine.broadcast_to import broadcast_to
from cvxpy.atoms.affine.hstack import Hstack
from cvxpy.atoms.affine.index import index, special_index
from cvxpy.atoms.affine.promote import Promote
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.atoms.affine.vstack import Vstack
from cvxpy.atoms.affine.wraps import Wrap, nsd_wrap
from cvxpy.atoms.atom import Atom
from cvxpy.atoms.elementwise.power import PowerApprox
from cvxpy.atoms.geo_mean import GeoMean, GeoMeanApprox
from cvxpy.atoms.pnorm import PnormApprox
from cvxpy.constraints import Inequality, NonNeg, NonPos
from cvxpy.utilities.canonical import Canonical

from svmqp.support.arrays import Matrix, dense
from svmqp.support.errors import InputError

SHOWN_ENTRIES, SHOWN_WIDTH = 3, 160  # the largest array, and the most characters, in a message
EXCESS_SIGNS = {Inequality: 1, NonPos: 1, NonNeg: -1}  # each constraint says sign·expr ≤ 0

# The atoms g for which g(a, b)² = g(a², b²), entry by entry.
COMMUTING_WITH_SQUARE = (
    *(cp.multiply, DivExpression, Promote, broadcast_to),
    *(cp.reshape, cp.transpose, index, special_index, Hstack, Vstack),
)
# CVXPY's is_pwl and is_qpwa are true of some atoms that make no QP, and false of some that do.
PIECEWISE_LINEAR = (
    cp.abs,
    cp.cummax,
    cp.dotsort,
    cp.max,
    cp.maximum,
    cp.min,
    cp.minimum,
    cp.norm1,
    cp.norm_inf,
    cp.sum_largest,
)
CONE_CONSTRAINTS = (cp.SOC, cp.ExpCone, cp.PowCone3D)
SEMIDEFINITE = (
    "{} is semidefinite, and svmqp takes only second-order, exponential and power cones. "
    "Use CVXPY's own solve."
)
EXACT_POWERS = (2, 0.5, -1)  # CVXPY writes each as one second-order cone


class Rewriter:
    """Makes equivalent copies of expressions, with parameters fixed at their present values.

    Use one rewriter for all parts of a model, so that they share one copy of each variable. The
    variables in `kept` are such copies already.
    """

    def __init__(self, kept: Iterable[cp.Variable] = ()) -> None:
        self._variables = {variable.id: variable for variable in kept}

    def expression(self, written: cp.Expression) -> cp.Expression:
        try:
            with np.errstate(all="ignore"):  # a constant that comes out as NaN is refused later
                plain = mapped(written, self._rewritten_node)
        except ValueError as error:
            raise InputError(
                f"CVXPY rejects the constants or bounds in {shown(written)} ({error}). Mend them."
            ) from error
        if plain is written:
            return written
        # Rewriting x**0 as 1 drops x. Add 0·x, so that x still gets a value.
        left = {variable.id for variable in plain.variables()}
        lost = (self._variable(v) for v in written.variables() if v.id not in left)
        return sum((0 * cp.sum(variable) for variable in lost), plain)

    def objective(self, written: cp.Minimize | cp.Maximize) -> cp.Minimize | cp.Maximize:
        return with_arguments(written, [self.expression(written.expr)])

    def constraint(self, written: cp.Constraint) -> cp.Constraint:
        """Return a copy with the same id and shape.

        An entry with an infinite bound, such as x ≤ ∞, becomes 0 ≤ 1, whose multiplier is 0.
        """
        plain = with_arguments(written, [self.expression(side) for side in written.args])
        if (sign := EXCESS_SIGNS.get(type(plain))) is None:
            return plain
        with np.errstate(invalid="ignore"):
            finite, infinite = _split_off_infinities(plain.expr)
        unbounded = sign * infinite == -np.inf
        if not unbounded.any() or infinite[~unbounded].any():
            return plain
        excess = cp.multiply(sign * ~unbounded, finite)
        return Inequality(excess, cp.Constant(1.0 * unbounded), written.id)

    def _variable(self, written: cp.Variable) -> cp.Variable:
        """Return the variable, or a copy with the same id if it has `bounds=`.

        CVXPY does not copy those arrays, so the user could otherwise change them later.
        """
        if written.bounds is None:
            return written
        if written.id not in self._variables:
            bounds = [np.array(cp.Expression.cast(end).value) for end in written.bounds]
            self._variables[written.id] = cp.Variable(
                written.shape, written.name(), written.id, **written.attributes | {"bounds": bounds}
            )
        return self._variables[written.id]

    def _rewritten_node(self, node: cp.Expression) -> cp.Expression:
        """Return the replacement for one node, whose arguments are already rewritten."""
        if isinstance(node, cp.Variable):
            return self._variable(node)
        if isinstance(node, cp.Parameter):
            return cp.Constant(node.value)
        if not isinstance(node, Atom):
            return node
        if not node.size:
            return cp.Constant(np.zeros(node.shape))
        if not isinstance(node, Wrap | Promote) and not node.variables():
            return cp.Constant(node.value)
        settings = node.get_data() or []  # such as an exponent, or Huber's M
        if any(isinstance(each, cp.Parameter) for each in settings):
            values = (s.value if isinstance(s, cp.Parameter) else s for s in settings)
            node = type(node)(*node.args, *values)
        return _respelled(node)


def _respelled(node: Atom) -> cp.Expression:
    """Return an equivalent form of an atom that CVXPY would refuse or compile wrongly.

    Those are x⁰, x¹, quadratic forms, squared 2-norms, and the powers whose exponent CVXPY would
    round to a fraction. Any other atom is returned as it is.
    """
    first, last = node.args[0], node.args[-1]
    if isinstance(node, cp.Power) and node.p.value in (0, 1):
        return first if node.p.value else cp.Constant(np.ones(node.shape))
    if isinstance(node, PowerApprox) and node.p.value not in EXACT_POWERS:
        return cp.Power(first, *node.get_data())
    if isinstance(node, PnormApprox) and node.original_p != 2:
        return cp.Pnorm(first, *node.get_data())
    if isinstance(node, GeoMeanApprox):
        return GeoMean(first, *node.get_data())
    if isinstance(node, cp.QuadForm):
        return with_arguments(node, [first, _as_semidefinite(last)])
    is_square = isinstance(node, cp.Power) and node.p.value == 2
    is_square = is_square or (isinstance(node, cp.multiply) and _is_same_norm(first, last))
    if is_square and _contains_norm(first):
        return _squared(first)
    if isinstance(node, cp.quad_over_lin) and _contains_norm(first):
        return cp.sum(_squared(first), axis=node.axis, keepdims=node.keepdims) / last
    return node


def _as_semidefinite(matrix: cp.Expression) -> cp.Expression:
    """Return a quadratic form's matrix, made symmetric and marked as semidefinite.

    CVXPY's own test refuses valid matrices of low rank, so the compiled P is tested instead.
    """
    if matrix.variables() or not abs(M := matrix.value).sum():
        return matrix
    if isinstance(matrix, Wrap) and not abs(M - M.T).sum():
        return matrix
    wrap = cp.psd_wrap if M.diagonal().sum() >= 0 else nsd_wrap
    return wrap(cp.Constant((M + M.T) / 2))


def _is_same_norm(one: cp.Expression, other: cp.Expression) -> bool:
    return one is other or (
        isinstance(one, cp.Pnorm)
        and isinstance(other, cp.Pnorm)
        and one.args[0] is other.args[0]
        and one.get_data() == other.get_data()
    )


def _contains_norm(node: cp.Expression) -> bool:
    return isinstance(node, cp.Pnorm) or (
        isinstance(node, Atom) and any(map(_contains_norm, node.args))
    )


def _squared(node: cp.Expression) -> cp.Expression:
    """Return the square of each entry, with a squared 2-norm written as a sum of squares."""
    if isinstance(node, cp.Pnorm) and node.original_p == 2:
        return _respelled(cp.sum_squares(node.args[0], axis=node.axis, keepdims=node.keepdims))
    if node.is_constant():
        return cp.Constant(dense(node.value) ** 2)
    if isinstance(node, NegExpression):
        return _squared(node.args[0])
    if isinstance(node, COMMUTING_WITH_SQUARE) and _contains_norm(node):
        return node.copy([_squared(part) for part in node.args])
    return cp.square(node)


def _split_off_infinities(node: cp.Expression) -> tuple[cp.Expression, Matrix]:
    """Return (finite, infinite), which add up to the node.

    The first is the sum with 0 in place of each ±∞ in its constant terms. The second is the total
    of those entries.
    """
    if node.is_constant() and np.isinf(value := dense(node.value)).any():
        infinite = np.isinf(value)
        return cp.Constant(np.where(infinite, 0.0, value)), np.where(infinite, value, 0.0)
    if not isinstance(node, AddExpression | NegExpression):
        return node, np.zeros(node.shape)
    finite, infinities = zip(*map(_split_off_infinities, node.args), strict=True)
    return with_arguments(node, list(finite)), np.asarray(node.numeric(infinities))


def mapped(root: cp.Expression, change: Callable[[cp.Expression], cp.Expression]) -> cp.Expression:
    """Return the tree with `change` applied to each node, leaves first.

    Subtrees that do not change are shared with the original.
    """
    done: dict[int, cp.Expression] = {}

    def visit(node: cp.Expression) -> cp.Expression:
        if id(node) not in done:
            parts = [visit(part) for part in node.args] if isinstance(node, Atom) else node.args
            done[id(node)] = change(with_arguments(node, parts))
        return done[id(node)]

    return visit(root)


def with_arguments(node: cp.Expression, arguments: list[cp.Expression]) -> cp.Expression:
    """Return a copy of the node with these arguments, or the node itself if it has them."""
    same = all(new is old for new, old in zip(arguments, node.args, strict=True))
    return node if same else node.copy(arguments)


def nodes(root: Canonical) -> Iterator[Canonical]:
    """Yield every node of an expression, objective or constraint, parents first."""
    yield root
    for part in root.args:
        yield from nodes(part)


def shown(expression: cp.Expression) -> str:
    """Return the expression as short text for a message, with a shape in place of each array."""

    def named(node: cp.Expression) -> cp.Expression:
        if isinstance(node, cp.Constant) and node.size > SHOWN_ENTRIES:
            return cp.Constant(node.value, name=f"[{'×'.join(map(str, node.shape))}]")
        return node

    return shorten(str(mapped(expression, named)), SHOWN_WIDTH, placeholder=" …")


def is_quadratic(node: cp.Expression) -> bool:
    """Whether the atom is a square, or Huber's function, which compiles to a square plus |·|."""
    if isinstance(node, cp.Power):
        return bool(node.p.value == 2)
    return isinstance(node, cp.HuberAtom) or (
        isinstance(node, cp.QuadForm | cp.quad_over_lin) and node.args[1].is_constant()
    )


def is_qp_part(node: cp.Expression, may_be_quadratic: bool) -> bool:
    """Whether the expression compiles without cones.

    Affine and piecewise linear atoms may be anywhere. A square needs `may_be_quadratic`, and only
    affine atoms above it.
    """
    if not isinstance(node, Atom):
        return True
    is_affine = isinstance(node, AffAtom)
    fits = (
        is_affine or isinstance(node, PIECEWISE_LINEAR) or (may_be_quadratic and is_quadratic(node))
    )
    return fits and all(is_qp_part(part, may_be_quadratic and is_affine) for part in node.args)
