"""Walk, change and show the tree of a CVXPY expression."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from textwrap import shorten
from typing import Any

import cvxpy as cp
from cvxpy.atoms.atom import Atom

SHOWN_ENTRIES, SHOWN_WIDTH = 3, 160


def mapped(root: cp.Expression, change: Callable[[cp.Expression], cp.Expression]) -> cp.Expression:
    """The expression with each node changed, from the leaves up. What stays the same is shared."""
    done: dict[int, cp.Expression] = {}

    def visit(node: cp.Expression) -> cp.Expression:
        if id(node) not in done:
            parts = [visit(part) for part in node.args] if isinstance(node, Atom) else node.args
            done[id(node)] = change(with_arguments(node, parts))
        return done[id(node)]

    return visit(root)


def with_arguments(node: cp.Expression, arguments: list[cp.Expression]) -> cp.Expression:
    same = all(new is old for new, old in zip(arguments, node.args, strict=True))
    return node if same else node.copy(arguments)


def nodes(root: Any) -> Iterator[Any]:
    yield root
    for part in root.args:
        yield from nodes(part)


def shown(expression: cp.Expression) -> str:
    """As CVXPY prints it, with each array's shape in place of its numbers."""

    def named(node: cp.Expression) -> cp.Expression:
        if isinstance(node, cp.Constant) and node.size > SHOWN_ENTRIES:
            return cp.Constant(node.value, name=f"[{'×'.join(map(str, node.shape))}]")
        return node

    return shorten(str(mapped(expression, named)), SHOWN_WIDTH, placeholder=" …")
