"""One problem to hand to a solver."""

from __future__ import annotations

import math
import numbers
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from svmqp.formulations import Formulation, HardMarginPrimal, Primal, SoftMarginPrimal
from svmqp.kernels import Kernel, Linear
from svmqp.machines import CSVC
from svmqp.machines.base import Machine
from svmqp.oracle.exact import exact
from svmqp.solving.driver import solve
from svmqp.solving.solution import Solution
from svmqp.support.arrays import Matrix, Vector
from svmqp.support.errors import InputError, NotSeparableError, SvmqpError, applicable
from svmqp.support.inputs import (
    DEFAULT_MEMORY_LIMIT,
    as_vector,
    positive_integer,
    positive_number,
    require_memory,
)

READABLE = 10**9  # a fraction with a larger denominator says less than its decimals


@dataclass(frozen=True, eq=False, repr=False)
class Case:
    """One test problem: its data, C, kernel, loss and intercept, under an id and tags."""

    id: str
    tags: frozenset[str]
    X: Matrix
    y: Any
    """−1.0 and +1.0; 0, 1, … for a Multiclass; the targets in regression; None for a detector."""
    C: float
    """Infinite for a hard margin, and 1 for a machine without C."""
    kernel: Kernel
    loss: str = "hinge"
    intercept: str = "free"
    template: Machine | None = field(default=None, kw_only=True)
    """The machine if it is not C-SVC. Read `machine` instead."""

    @property
    def machine(self) -> Any:
        """The machine, with this case's parameters: `case.machine.nu`, for example."""
        template = self.template or CSVC()
        settings = {"C": self.C, "loss": self.loss}
        own: Any = {f.name: settings[f.name] for f in fields(template) if f.name in settings}
        return replace(template, **own)

    @property
    def gram(self) -> Matrix:
        """K(X, X)."""
        return self.kernel(self.X)

    @property
    def formulation(self) -> Formulation:
        """A new formulation of the case as it now is, on its own copy of the data."""
        X, y, kernel, intercept = self.X, self.y, self.kernel, self.intercept
        if self.template is not None:
            return Primal(self.machine, X, y, kernel=kernel, intercept=intercept)
        if math.isinf(self.C):
            return HardMarginPrimal(X, y, kernel=kernel, intercept=intercept)
        return SoftMarginPrimal(X, y, self.C, kernel=kernel, loss=self.loss, intercept=intercept)

    @property
    def optimum(self) -> Solution:
        """The verified optimum. Give it to `svmqp.exact` for fractions."""
        return solve(self.formulation)

    def to_python(self) -> str:
        """Return code that rebuilds this case as `case`, with its optimum in a comment.

        The optimum is in fractions where the kernel allows. Import a machine of your own first.
        """
        arguments = [
            f"id={self.id!r}",
            f"tags=frozenset({sorted(self.tags)})",
            f"X=np.array({self.X.tolist()})",
            f"y={None if self.y is None else f'np.array({self.y.tolist()})'}",
            f"C={'np.inf' if math.isinf(self.C) else float(self.C)}",
            f"kernel=svmqp.{self.kernel!r}",
            f"loss={self.loss!r}",
            f"intercept={self.intercept!r}",
        ]
        if self.template is not None:
            module = "" if self.template.is_own else "svmqp.machines."
            arguments.append(f"template={module}{self.machine!r}")
        lines = ["import numpy as np", "import svmqp", "", "case = svmqp.testing.Case("]
        lines += [*(f"    {argument}," for argument in arguments), ")"]
        return "\n".join([*lines, *(f"# {line}" for line in _optimum_in_words(self))])

    @property
    def __name__(self) -> str:  # pytest names a parameter by this
        return self.id

    def __repr__(self) -> str:
        return self.id


def _optimum_in_words(case: Case) -> list[str]:
    """Return a heading, then a line for each of the optimum's dual_coef, w and b that it has."""
    try:
        optimum: Any = case.optimum
    except NotSeparableError:
        return ["No plane separates the classes, so there is no optimum."]
    heading = "The verified optimum:"
    with suppress(SvmqpError):
        fractions = exact(optimum)
        if max(part.denominator for part in (*fractions.dual_coef, fractions.b)) < READABLE:
            optimum, heading = fractions, "The exact optimum:"
    parts = applicable(optimum, ["dual_coef", "w", "b"])
    shown = {name: str(np.asarray(part).astype(str).tolist()) for name, part in parts.items()}
    return [heading, *(f"  {name} = " + text.replace("'", "") for name, text in shown.items())]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PlantedCase(Case):
    """A case with its optimum, which is exact up to the rounding of X."""

    w: Vector
    b: float
    alpha: Vector
    objective: float


def planted(
    n: int,
    d: int,
    *,
    C: float = 1.0,
    w: Any = None,
    b: float = 0.5,
    n_free: int | None = None,
    n_bounded: int | None = None,
    seed: int = 0,
    memory_limit: float = DEFAULT_MEMORY_LIMIT,
) -> PlantedCase:
    """Return a linear C-SVC case that is built to have a known optimum.

    It chooses α with Σαy = 0, and each row's margin m = yf with Σαm = ‖w‖². That fixes each row's
    position along w. The rows are then shifted at right angles to w until Σαyx = w, so that every
    KKT condition holds.

    Args:
        n: The number of rows.
        d: The number of features.
        C: The cost of slack, or infinity for a hard margin.
        w: The optimal weights. By default they have a random direction.
        b: The optimal intercept.
        n_free: The number of rows with 0 < α < C, at least 2. By default min(d + 1, n/2).
        n_bounded: The even number of rows with α = C. By default about a fifth of the others.
        seed: The seed of the random numbers.
        memory_limit: The most bytes to use.

    Returns:
        A Case that also has the optimum's `w`, `b`, `alpha` and `objective`.

    Raises:
        InputError: An argument is invalid, or no problem has this w with these counts.
        MemoryLimitError: The rows need more than `memory_limit`.
    """
    n, d = positive_integer("n", n), positive_integer("d", d)
    C, b = positive_number("C", C, infinite=True), float(as_vector("b", b, 1)[0])
    require_memory(24.0 * n * d, memory_limit, f"Planting {n:,} × {d:,}", "Ask for fewer rows")
    n_free = max(2, min(d + 1, n // 2)) if n_free is None else positive_integer("n_free", n_free)
    for name, value in (("n_bounded", n_bounded or 0), ("seed", seed)):
        if not isinstance(value, numbers.Integral) or value < 0:
            raise InputError(f"{name} must be a non-negative integer, not {value!r}.")
    if n_bounded is None:
        n_bounded = 0 if math.isinf(C) else max(n - n_free, 0) // 10 * 2
    if n_free < 2 or n_bounded % 2 or n_free + n_bounded > n or (n_bounded and math.isinf(C)):
        raise InputError(
            "n_free must be at least 2, n_bounded even (and 0 for a hard margin), "
            f"and their sum at most n; they are {n_free}, {n_bounded} and {n}."
        )
    rng = np.random.default_rng(seed)
    y = np.where(np.arange(n) % 2, 1.0, -1.0)
    alpha = _multipliers(y, C, n_free, n_bounded, rng)
    if w is None:
        direction = rng.normal(size=d)
        w = direction * math.sqrt(alpha.sum() / (2 if n_bounded else 1) / (direction @ direction))
    w = as_vector("w", w, d)
    norm_squared = float(w @ w)
    if not n_bounded:
        alpha *= norm_squared / alpha.sum()
    slack = alpha.sum() - norm_squared  # ΣCξ
    if not norm_squared > 0 or (slack <= 0 if n_bounded else alpha.max() >= C):
        raise InputError("w must be non-zero with ‖w‖² < Σα. Shorten w, or raise C or n_bounded.")
    margins = np.where(alpha > 0, 1.0, 1.05 + rng.exponential(size=n))
    shares = 0.05 + rng.exponential(size=n_bounded)
    margins[:n_bounded] -= shares / shares.sum() * slack / C

    beta, X = alpha * y, rng.normal(size=(n, d)) / math.sqrt(norm_squared)
    X -= np.outer(beta, beta @ X / (beta @ beta))
    X += np.outer(y * margins - b - X @ w, w / norm_squared)
    order = rng.permutation(n)
    tags = frozenset({"planted", "linear", "hard" if math.isinf(C) else "soft"})
    optimum = {"w": w, "b": b, "alpha": alpha[order], "objective": alpha.sum() - norm_squared / 2}
    return PlantedCase(
        f"planted_{n}x{d}_seed{seed}", tags, X[order], y[order], C, Linear(), **optimum
    )


def _multipliers(
    y: Vector, C: float, n_free: int, n_bounded: int, rng: np.random.Generator
) -> Vector:
    """Return an α with Σαy = 0: the bounded rows first, then the free ones, then zeros."""
    alpha, free = np.zeros(len(y)), slice(n_bounded, n_bounded + n_free)
    shares, positive = rng.uniform(0.3, 0.7, n_free), y[free] > 0
    totals = np.where(positive, shares[positive].sum(), shares[~positive].sum())
    alpha[free] = shares * totals.min() / totals * (1.0 if math.isinf(C) else C)
    alpha[:n_bounded] = C
    return alpha
