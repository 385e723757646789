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
from svmqp.support.arrays import Matrix, Rows, dense, used_columns
from svmqp.support.extended import rational
from svmqp.terms.exact_terms import ExactTerms
from svmqp.terms.instance import Instance

MAX_STEPS = 500  # changes of the free set; a start near the answer needs a few


class RationalDual:
    """A primal active-set method for the dual. It is slow, so start it near the answer."""

    def __init__(self, instance: Instance) -> None:
        self.terms, self.gram = ExactTerms.of(instance), RationalGram(instance)

    def maximise(self, beta: list[fmpq], budget: float) -> Outcome | None:
        """Return the optimum or a ray, from a feasible β; None once rows³ × bits > budget."""
        terms, start, g = self.terms, beta, self.scores(beta)
        free = [k for k, value in enumerate(beta) if terms.is_free(k, value)]
        for _ in range(MAX_STEPS):
            # Measured from the start, whose fractions are short, the system stays cheap.
            base = [start[k] if terms.is_free(k, v) else v for k, v in enumerate(beta)]
            system = self._system(base, free)
            budget -= len(system) ** 3 * max(_bits(line) for line in system[:3])
            if budget < 0:
                return None
            step, consistent = _solve_or_null(system)
            direction = {
                k: step[i] + (base[k] - beta[k] if consistent else 0) for i, k in enumerate(free)
            }
            length, blocker = terms.room(beta, direction)
            if not consistent and blocker is None:
                return Outcome([direction.get(k, fmpq()) for k in range(len(beta))], [], True)
            if consistent and (blocker is None or length >= 1):
                length, blocker = fmpq(1), None
            beta = [value + length * direction.get(k, 0) for k, value in enumerate(beta)]
            g = self.scores(beta) if consistent else g  # a flat direction leaves g as it is
            if blocker is not None:
                free.remove(blocker)
                continue
            b = step[len(free) :]
            if terms.curvature == 0:
                for group in set(range(len(b))) - {terms.group[k] for k in free}:
                    b[group] = next(e for e in terms.b_range(beta, g, group) if e is not None)
            violations = terms.violations(beta, g, b)
            if not any(violations):
                return Outcome(beta, b)
            free.append(violations.index(max(violations)))
        return None

    def scores(self, beta: list[fmpq]) -> list[fmpq]:
        """Return g = Kβ on each row."""
        return self.gram.times({i: c for i, c in enumerate(self.terms.row_sums(beta)) if c})

    def _system(self, beta: list[fmpq], free: list[int]) -> list[list[Any]]:
        """Return the free terms' KKT equations for (δβ, b), as an augmented matrix [M | r].

        They are (K + ridge)δβ + b = t − g − ridge·β, and each group's condition on its sum.
        """
        terms, groups = self.terms, range(len(self.terms.sums))
        kinks, deficits = terms.kinks(beta, self.scores(beta)), terms.lacks(beta)
        has_intercept = int(terms.curvature is not None)
        border = [[fmpq(has_intercept * (terms.group[k] == g)) for g in groups] for k in free]
        system = self.gram.block([terms.row[k] for k in free]) if free else []
        for i, k in enumerate(free):
            system[i][i] += terms.ridge[k]
            system[i] += [*border[i], kinks[k]]
        corner = 1 if terms.curvature is None else -terms.curvature
        for g in groups:
            own = [fmpq(corner * (g == other)) for other in groups]
            system.append([*(line[g] for line in border), *own, has_intercept * deficits[g]])
        return system


@dataclass(frozen=True)
class Outcome:
    """Where the active-set method ended: at an optimum, or on a ray where the dual is unbounded."""

    beta: list[fmpq]
    b: list[fmpq]
    is_ray: bool = False


def _solve_or_null(augmented: list[list[Any]]) -> tuple[list[fmpq], bool]:
    """Return (x, True) with Mx = r, or else (x, False) with Mx = 0 and r·x > 0. M is symmetric."""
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


def _bits(line: list[fmpq]) -> int:
    """Return the bit length of a system's row, once its denominators are cleared."""
    numerators = fmpq_mat([line]).numer_denom()[0].entries()
    return int(max(value.bit_length() for value in numerators)) + 16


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
        """Return K[rows][:, rows], as fresh lists."""
        if self._is_linear:
            part = fmpq_mat([self._rows[i] for i in rows])
            products = (part * part.transpose()).tolist()
            return [self._from_products(line, j) for line, j in zip(products, rows, strict=True)]
        self._compute(rows)
        return [[self._columns[j][i] for i in rows] for j in rows]

    def times(self, beta: dict[int, fmpq]) -> list[fmpq]:
        """Return Σⱼ Kᵢⱼβⱼ on every row, for β given by row number."""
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
        """Add any of these columns of K that the cache lacks."""
        if not (missing := [j for j in columns if j not in self._columns]):
            return
        if isinstance(self.kernel, Polynomial | Cauchy):
            products = fmpq_mat([self._rows[j] for j in missing]) * self._X.transpose()
            lines = list(map(self._from_products, products.tolist(), missing))
        else:
            lines = rational_matrix(self.instance.gram.block(None, np.array(missing)).T).tolist()
        self._columns.update(zip(missing, lines, strict=True))

    def _from_products(self, products: list[fmpq], j: int) -> list[fmpq]:
        """Return column j of K from the inner products xᵢ·xⱼ."""
        kernel = self.kernel
        if isinstance(kernel, Polynomial):
            gamma, offset = rational(kernel.gamma), rational(kernel.offset)
            return [(gamma * p + offset) ** kernel.degree for p in products]
        assert isinstance(kernel, Cauchy)
        width = rational(kernel.sigma) ** 2
        pairs = zip(products, self._norms, strict=True)
        return [width / (width + norm + self._norms[j] - 2 * p) for p, norm in pairs]


def as_fraction(value: fmpq) -> Fraction:
    return Fraction(int(value.p), int(value.q))


def rational_matrix(rows: Matrix) -> fmpq_mat:
    return fmpq_mat(*rows.shape, [fmpq(*v.as_integer_ratio()) for v in rows.ravel().tolist()])


def column(values: Sequence[Any]) -> fmpq_mat:
    return fmpq_mat(len(values), 1, list(values))


def narrowed(X: Rows) -> Matrix:
    """Return X as a dense matrix, without its empty sparse columns."""
    return dense(X[:, used_columns(X)] if sp.issparse(X) else X)
