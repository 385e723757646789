"""A kernel problem's iterate, with scores that follow it on a growing sample of the terms."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from svmqp.kernels.gram import Gram
from svmqp.problem.instance import Instance
from svmqp.problem.terms import Terms
from svmqp.solving.newton.iterate import Iterate
from svmqp.support.arrays import Index, Mask, Matrix, Vector, with_rows

FLOAT32_SIZE = 1e5  # past this Σ|β|/height, single precision is too coarse even to choose terms
AMPLE = 0.9  # of a working set's room, that the sums may need


@dataclass(frozen=True)
class TermGram:
    """The Gram matrix of the terms, computed once for each row."""

    data: Instance
    dtype: type

    @cached_property
    def gram(self) -> Gram:
        return self.data.kernel.working_gram(self.data.X, self.dtype)

    def square(self, places: Index) -> Matrix:
        return self.gram.square(self.data.terms.row[places])

    def times(self, beta: Vector, places: Index) -> tuple[Vector, Vector]:
        return self._by_rows(self.gram.times, beta, places)

    def symmetric_times(self, beta: Vector, places: Index) -> tuple[Vector, Vector]:
        return self._by_rows(self.gram.symmetric_times, beta, places)

    def _by_rows(self, product: Any, beta: Vector, places: Index) -> tuple[Vector, Vector]:
        rows, back = np.unique(self.data.terms.row[places], return_inverse=True)
        scores, sizes = product(self.data.row_sums(beta), rows)
        return scores[back], sizes[back]


class State:
    """`g` follows Kβ on the sample.

    It only chooses terms and feeds the rough rounds, so it is kept in single precision while that
    is enough. The exact rounds recompute whatever they rely on.
    """

    def __init__(self, data: Instance, terms: Terms, start: Iterate) -> None:
        self.data, self._whole, self.terms = data, terms, terms
        self.beta, self.b, self.g = start.beta, start.b, np.zeros(len(terms))
        self.double, self.single = TermGram(data, np.float64), TermGram(data, np.float32)
        self.rough = self.single
        self.sample: Index = np.arange(0)
        self.mostly_free = False
        """Whether so many terms are free that every violator is likely to join them."""

    @property
    def free(self) -> Mask:
        return self.terms.free(self.beta)

    @property
    def gradient(self) -> Vector:
        return self.terms.gradient(self.beta, self.g, self.b)

    @property
    def violations(self) -> Vector:
        violations = self.terms.violations(self.beta, self.gradient)
        return with_rows(np.zeros(len(self.g)), self.sample, violations[self.sample])

    @property
    def iterate(self) -> Iterate:
        return Iterate(self.beta, self.beta, self.b, 0.0)

    def grow_to(self, sample: Index) -> None:
        """Each group's sum is shared out by weight, so that a sample's problem is feasible."""
        unscored, self.sample, whole = (
            np.setdiff1d(sample, self.sample),
            np.sort(sample),
            self._whole,
        )
        self._add_to_g(self.beta, unscored)
        weights = with_rows(np.zeros(len(self.g)), sample, whole.weight[sample])
        shares = whole.totals(weights) / whole.totals(whole.weight)
        self.terms = replace(whole, sums=whole.sums * shares)

    def move_to(self, beta: Vector) -> None:
        change, self.beta = beta - self.beta, beta
        self._add_to_g(change, self.sample)

    def can_balance(self, beta: Vector, working: Index) -> bool:
        """Whether the working terms have ample room to meet the sums."""
        part = self.terms.take(working, beta)
        low, high = AMPLE * part.totals(part.lower), AMPLE * part.totals(part.upper)
        room = ((low < part.sums) & (part.sums < high)).all()
        return not part.constrained or len(working) == len(self.sample) or bool(room)

    def balance(self, gradient: Vector) -> None:
        sample = self.sample
        beta = self.terms.take(sample, self.beta).balanced(self.beta[sample], gradient[sample])
        self.move_to(with_rows(self.beta, sample, beta))

    def _add_to_g(self, change: Vector, places: Index) -> None:
        # Few rows count in each score under a narrow kernel, and its blocks must stay small.
        too_coarse = np.abs(self.beta).sum() > FLOAT32_SIZE * (self.data.terms.f_scale or 1.0)
        if too_coarse and self.rough is self.single and not self.mostly_free:
            self.rough = self.double
            self.g[self.sample] = self.rough.times(self.beta, self.sample)[0]
        else:
            self.g[places] += self.rough.times(change, places)[0]
