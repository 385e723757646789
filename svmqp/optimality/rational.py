"""The dual in exact rational arithmetic, on the float64 data as it stands."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
import scipy.sparse as sp
from flint import fmpq, fmpq_mat

from svmqp.kernels import Cauchy, Polynomial
from svmqp.problem.instance import Instance
from svmqp.support.arrays import Matrix, Rows, dense, used_columns

MAX_STEPS = 500


def rational(value: float) -> fmpq:
    return fmpq(*float(value).as_integer_ratio())


def as_fraction(value: fmpq) -> Fraction:
    return Fraction(int(value.p), int(value.q))


def rational_matrix(rows: Matrix) -> fmpq_mat:
    return fmpq_mat(*rows.shape, [fmpq(*v.as_integer_ratio()) for v in rows.ravel().tolist()])


def column(values: Sequence[Any]) -> fmpq_mat:
    return fmpq_mat(len(values), 1, list(values))


def narrowed(X: Rows) -> Matrix:
    """X as a dense matrix, without its empty sparse columns."""
    return dense(X[:, used_columns(X)] if sp.issparse(X) else X)


class RationalGram:
    """Exact kernel values. A user's kernel is taken to be the float64 numbers that it gives."""

    def __init__(self, instance: Instance) -> None:
        self.instance, self.kernel = instance, instance.kernel
        self._columns: dict[int, list[fmpq]] = {}
        if isinstance(self.kernel, Polynomial | Cauchy):
            self._X = rational_matrix(narrowed(instance.X))
            self._rows = self._X.tolist()
            self._norms = [sum((v * v for v in row), fmpq()) for row in self._rows]

    def block(self, rows: Sequence[int]) -> list[list[fmpq]]:
        """K[rows][:, rows], as fresh lists."""
        if self._is_linear:
            part = fmpq_mat([self._rows[i] for i in rows])
            products = (part * part.transpose()).tolist()
            return [self._from_products(line, j) for line, j in zip(products, rows, strict=True)]
        self._compute(rows)
        return [[self._columns[j][i] for i in rows] for j in rows]

    def times(self, beta: dict[int, fmpq]) -> list[fmpq]:
        """Σⱼ Kᵢⱼβⱼ on every row."""
        if not beta:
            return [fmpq()] * self.instance.n
        weights = fmpq_mat([list(beta.values())])
        if isinstance(self.kernel, Polynomial) and self._is_linear:
            w = weights * fmpq_mat([self._rows[j] for j in beta]) * rational(self.kernel.gamma)
            constant = rational(self.kernel.offset) * sum(beta.values(), fmpq())
            return [value + constant for value in (self._X * w.transpose()).entries()]
        self._compute(list(beta))
        return (weights * fmpq_mat([self._columns[j] for j in beta])).entries()

    @property
    def _is_linear(self) -> bool:
        return isinstance(self.kernel, Polynomial) and self.kernel.degree == 1

    def _compute(self, columns: Sequence[int]) -> None:
        if not (missing := [j for j in columns if j not in self._columns]):
            return
        if isinstance(self.kernel, Polynomial | Cauchy):
            products = fmpq_mat([self._rows[j] for j in missing]) * self._X.transpose()
            lines = list(map(self._from_products, products.tolist(), missing))
        else:
            lines = rational_matrix(self.instance.gram.block(None, np.array(missing)).T).tolist()
        self._columns.update(zip(missing, lines, strict=True))

    def _from_products(self, products: list[fmpq], j: int) -> list[fmpq]:
        kernel = self.kernel
        if isinstance(kernel, Polynomial):
            gamma, offset = rational(kernel.gamma), rational(kernel.offset)
            return [(gamma * p + offset) ** kernel.degree for p in products]
        assert isinstance(kernel, Cauchy)
        width = rational(kernel.sigma) ** 2
        pairs = zip(products, self._norms, strict=True)
        return [width / (width + norm + self._norms[j] - 2 * p) for p, norm in pairs]


@dataclass(frozen=True)
class Outcome:
    """Where the active-set method ended: at an optimum, or on a ray of endless ascent."""

    alpha: list[fmpq]
    g: list[fmpq]
    b: fmpq
    is_ray: bool = False


class RationalDual:
    """A primal active-set method for the dual. It is slow, so start it near the answer."""

    def __init__(self, instance: Instance) -> None:
        self.instance, self.gram = instance, RationalGram(instance)
        self.y = [int(sign) for sign in instance.y]
        costs = [None if c == np.inf else rational(c) for c in instance.costs.tolist()]
        squared = instance.loss == "squared_hinge"
        self.costs: list[Any] = costs
        self.upper: list[Any] = [None if squared and c else c for c in costs]
        self.ridge = [1 / (2 * c) if squared and c else fmpq() for c in costs]

    def feasible(self, alpha: Sequence[float]) -> list[fmpq]:
        """α as rationals, with Σαy = 0 made exact, at the free rows' expense where possible."""
        exact = [rational(a) for a in alpha]
        excess = sum((a * y for a, y in zip(exact, self.y, strict=True)), fmpq())
        if self.instance.intercept == "free":
            for i in sorted(range(len(exact)), key=lambda i: not self._is_free(exact, i)):
                moved = max(exact[i] - self.y[i] * excess, fmpq())
                moved = moved if self.upper[i] is None else min(moved, self.upper[i])
                excess += self.y[i] * (moved - exact[i])
                exact[i] = moved
        return exact

    def maximise(self, alpha: list[fmpq], budget: float) -> Outcome | None:
        """Climb from a feasible α. None once the budget, in rows³ × bits, is spent."""
        free = [i for i in range(len(alpha)) if self._is_free(alpha, i)]
        start, g = alpha, self.scores(alpha)
        for _ in range(MAX_STEPS):
            # Measured from the start, whose fractions are short, the system stays cheap.
            base = [start[i] if self._is_free(alpha, i) else a for i, a in enumerate(alpha)]
            system = self._system(base, free)
            budget -= len(system) ** 3 * max(_bits(line) for line in system[:3])
            if budget < 0:
                return None
            step, consistent = _solve_or_null(system) if free else ([fmpq()], True)
            direction = {
                i: step[k] * self.y[i] + (base[i] - alpha[i] if consistent else 0)
                for k, i in enumerate(free)
            }
            b: Any = step[-1] if consistent else None
            length, blocker = self._room(alpha, direction)
            if b is None and blocker is None:
                ray = [direction.get(i, fmpq()) for i in range(len(alpha))]
                return Outcome(ray, self.scores(ray), fmpq(), is_ray=True)
            if b is not None and (blocker is None or length >= 1):
                length, blocker = fmpq(1), None
            alpha = [a + length * direction.get(i, 0) for i, a in enumerate(alpha)]
            g = g if b is None else self.scores(alpha)  # a flat direction leaves g as it is
            if blocker is not None:
                free.remove(blocker)
                continue
            if self.instance.intercept == "free" and not free:
                b = self.b_bounds(alpha, g)[0]
            elif self.instance.intercept == "penalized":
                b = sum((a * y for a, y in zip(alpha, self.y, strict=True)), fmpq())
            violations = self.violations(alpha, g, b)
            if not any(violations):
                return Outcome(alpha, g, b)
            free.append(violations.index(max(violations)))
        return None

    def scores(self, alpha: list[fmpq]) -> list[fmpq]:
        return self.gram.times({i: a * self.y[i] for i, a in enumerate(alpha) if a})

    def violations(self, alpha: list[fmpq], g: list[fmpq], b: fmpq) -> list[fmpq]:
        """By how much each row misses rᵢ ≥ 0 where αᵢ < Cᵢ, and rᵢ ≤ 0 where αᵢ > 0."""
        r = [self.y[i] * (g[i] + b) - 1 + self.ridge[i] * a for i, a in enumerate(alpha)]
        return [
            abs(r[i]) if (a > 0 if r[i] > 0 else a != self.upper[i]) else fmpq()
            for i, a in enumerate(alpha)
        ]

    def b_bounds(self, alpha: list[fmpq], g: list[fmpq]) -> tuple[fmpq, fmpq]:
        """The least and greatest b that the rows' conditions allow."""
        floors: list[fmpq] = []
        ceilings: list[fmpq] = []
        for i, a in enumerate(alpha):
            kink = self.y[i] * (1 - self.ridge[i] * a) - g[i]
            if a != self.upper[i]:
                (floors if self.y[i] > 0 else ceilings).append(kink)
            if a > 0:
                (ceilings if self.y[i] > 0 else floors).append(kink)
        return max(floors), min(ceilings)

    def _is_free(self, alpha: list[fmpq], i: int) -> bool:
        return bool(alpha[i] > 0 and alpha[i] != self.upper[i])

    def _system(self, alpha: list[fmpq], free: list[int]) -> list[list[Any]]:
        """[M | r] for (δβ, b): (K + ridge)δβ + b = y − g − ridge·β, and the intercept's rule."""
        intercept, g = self.instance.intercept, self.scores(alpha)
        total = sum((a * y for a, y in zip(alpha, self.y, strict=True)), fmpq())
        one = fmpq(int(intercept != "none"))
        system = self.gram.block(free) if free else []
        for k, i in enumerate(free):
            system[k][k] += self.ridge[i]
            system[k] += [one, self.y[i] * (1 - self.ridge[i] * alpha[i]) - g[i]]
        corner = {"free": 0, "penalized": -1, "none": 1}[intercept]
        return [*system, [one] * len(free) + [fmpq(corner), -total * one]]

    def _room(self, alpha: list[fmpq], direction: dict[int, fmpq]) -> tuple[Any, int | None]:
        limits = [
            ((self.upper[i] - alpha[i]) / d if d > 0 else -alpha[i] / d, i)
            for i, d in direction.items()
            if d < 0 or (d > 0 and self.upper[i] is not None)
        ]
        return min(limits, default=(None, None))


def _bits(line: list[fmpq]) -> int:
    """The length of the integers in this row of a system, once its denominators are cleared."""
    return (
        int(max(value.bit_length() for value in fmpq_mat([line]).numer_denom()[0].entries())) + 16
    )


def _solve_or_null(augmented: list[list[Any]]) -> tuple[list[fmpq], bool]:
    """For symmetric [M | r]: an x with Mx = r and True, or else Mx = 0 with r·x > 0 and False."""
    size = len(augmented)
    reduced, rank = fmpq_mat(augmented).rref()
    lines = reduced.tolist()[:rank]
    pivots = {next(j for j, v in enumerate(line) if v): line for line in lines}
    if size not in pivots:
        return [pivots[j][size] if j in pivots else fmpq() for j in range(size)], True
    for k in sorted(set(range(size)) - set(pivots)):
        null = [-pivots[j][k] if j in pivots else fmpq(int(j == k)) for j in range(size)]
        if ascent := sum((x * line[size] for x, line in zip(null, augmented, strict=True)), fmpq()):
            return [x / ascent for x in null], False
    raise ArithmeticError("The system is not symmetric.")
