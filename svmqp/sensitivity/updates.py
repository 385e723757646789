"""Reach the optimum under slightly other weights by Newton steps on the terms near the margin.

With explicit features the steps are taken in w, so nothing of size n × n is stored.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from svmqp.support.arrays import EPS, Index, with_rows
from svmqp.support.monitor import Monitor, Progress
from svmqp.terms.check.evaluation import Evaluation
from svmqp.terms.check.optimal_set import centred
from svmqp.terms.instance import Instance, Point
from svmqp.terms.solver.finish import Iterate
from svmqp.terms.solver.linear_systems import System
from svmqp.terms.solver.newton import ascend, first_step
from svmqp.terms.solver.refinement import carried_over
from svmqp.terms.solver.spaces import FeatureSpace, GramSpace, Space

NEAR_TERMS = (200, 2000)  # so many may move besides the free ones, in the first try and the second
LONGER_STEP = 1e3  # the first step is this many times that of a cold start
MOST_STEPS = 20  # on one Hessian
NEAR_BOUND = 1e-7  # of the largest β: a term this near a bound may really be on it


def by_distance(answer: Evaluation) -> Index:
    """Return the free terms, and then the others in order of their distance from the margin."""
    return np.argsort(np.where(answer.free, -1.0, np.abs(answer.gradient)))


class NewtonUpdates:
    """An optimum, with its terms in order of their distance from the margin."""

    def __init__(self, start: Evaluation) -> None:
        data, self.start = start.instance, start
        self.space: Space
        if data.explicit:
            self.space = FeatureSpace.of(data.by_term(data.features), data.terms.f_scale)
        else:
            self.space = GramSpace.of(data)
        self.order = by_distance(start)

    def attempts(self, data: Instance) -> Iterator[Evaluation]:
        """Yield ever dearer answers for the same rows under other weights. They are unchecked."""
        start, terms = self.start, data.terms
        if data.explicit and terms.ridge[terms.included].all():
            yield from self._on_first_factor(data)
        beta, order = terms.clip(carried_over(start, data)), self.order[terms.included[self.order]]
        for count in dict.fromkeys(min(start.free.sum() + k, len(order)) for k in NEAR_TERMS):
            near = order[:count]
            space, part = self.space.restrict(terms, near, beta)
            if len(np.unique(part.group)) < len(terms.sums):
                continue
            step = LONGER_STEP * first_step(part, start.f_scale, space.diagonal)
            w = start.w_features if data.explicit else beta[near]
            current = Iterate(beta[near], w, start.point.b, step)
            found = ascend(space, part, current, Monitor(Progress(False, "steps")))
            whole = with_rows(beta, near, found.beta)
            answer = Evaluation.of(data, Point(whole, found.b, found.w if data.explicit else None))
            if not b_may_be_unpinned(answer):
                yield centred(answer)

    @cached_property
    def _system(self) -> System:
        terms, free = self.start.terms, np.flatnonzero(self.start.free)
        return self.space.system(terms, free, terms.ridge[free], final=False)

    def _on_first_factor(self, data: Instance) -> Iterator[Evaluation]:
        """Yield the optimum of a smooth loss, if steps on the original fit's Hessian converge."""
        terms, w, b, size = data.terms, self.start.w_features, self.start.point.b, np.inf
        for _ in range(MOST_STEPS if self.start.free.any() else 0):
            beta = terms.response(terms.target - self.space.scores(w) - terms.per_term(b))
            residuals = self.space.combine(beta) - w, np.zeros(self.start.free.sum())
            dw, _, db = self._system(*residuals, terms.imbalance(beta, b))
            before, size = size, float(np.abs(np.append(dw, db)).max())
            if not EPS * np.abs(np.append(w, b)).max() < size < before / 2:
                answer = Evaluation.of(data, Point(terms.spread_over_free(beta), b, w))
                yield from () if b_may_be_unpinned(answer) else [answer]
                return
            w, b = w + dw, b + db


def b_may_be_unpinned(answer: Evaluation) -> bool:
    """Whether b rests only on terms that are barely free. Its interval may then be wide."""
    terms, least = answer.terms, NEAR_BOUND * np.abs(answer.point.beta).max()
    clearly_free = terms.totals(np.minimum(*answer.distances_to_bounds) > least)
    return terms.constrained and bool(((clearly_free == 0) & (terms.totals(answer.free) > 0)).any())
