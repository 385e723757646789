"""The plane f(x) = w·φ(x) + b on some rows, as pieces of CVXPY."""

from __future__ import annotations

from typing import Any

import cvxpy as cp

from svmqp.kernels import Linear
from svmqp.machines import declaration
from svmqp.machines.unstated import UnstatedDetector
from svmqp.support.arrays import stored_entries
from svmqp.support.inputs import DEFAULT_MEMORY_LIMIT
from svmqp.terms.instance import Instance

# Peak bytes per matrix entry on the way through CVXPY and OSQP's factorisation, as measured.
BYTES_PER_ENTRY = 140.0
F_LABEL = "f"  # marks where a model reads f, which is how its support vectors are found


def names_of(data: Instance) -> tuple[str, str]:
    """Those of w and b. They say so if they are not the w and b of f(x) = w·x + b."""
    has_offset = isinstance(data.kernel, Linear) and data.kernel.offset
    return "w" if data.kernel == Linear() else "w_features", "b_features" if has_offset else "b"


def plane_on(data: Instance, way_out: str) -> declaration.Plane:
    entries = stored_entries(data.features) if data.explicit else data.n**2
    needed = BYTES_PER_ENTRY * (entries + 4 * data.n) * len(data.suffixes)
    data.require_memory(needed, f"Declaring the primal on {data.n:,} rows", way_out)
    w_name, b_name = names_of(data)
    w = cp.Variable(data.features.shape[1], name=w_name)
    f, norm_squared, b = data.features @ w, cp.sum_squares(w), cp.Constant(0.0)
    variables = {w_name: w}
    if data.intercept != "none":
        variables[b_name] = b = cp.Variable(name=b_name)
        f += b
        if data.intercept == "penalized":
            norm_squared += cp.square(b)
    return declaration.Plane(f, b, norm_squared, variables)


def marked(f: cp.Expression) -> cp.Expression:
    """f in a node of its own, since CVXPY merges a sum into the next."""
    return cp.reshape(f, f.shape, order="F").set_label(F_LABEL)


class Plane:
    """What to write a `Model` in.

    `w` is over `kernel.features(X)`, `f` has w·φ(xᵢ) + b for each row, and `norm_squared` is ‖w‖².
    intercept="none" makes `b` the constant 0, and "penalized" adds b² to `norm_squared`.
    """

    def __init__(
        self,
        X: Any,
        *,
        kernel: Any = None,
        intercept: str = "free",
        memory_limit: float = DEFAULT_MEMORY_LIMIT,
    ) -> None:
        self.instance = Instance.build(
            UnstatedDetector(), X, None, kernel, None, None, intercept, memory_limit
        )
        pieces = plane_on(self.instance, "Use fewer rows")
        self.w = pieces.variables[names_of(self.instance)[0]]
        self.b, self.f, self.norm_squared = pieces.b, marked(pieces.f), pieces.norm_squared

    def __repr__(self) -> str:
        data = self.instance
        return f"Plane({data.n} × {data.X.shape[1]}, kernel={data.kernel!r})"
