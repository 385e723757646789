"""Verified fits on the folds of one kernel, each started from an earlier one."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from svmqp.formulations.machine_formulation import MachineFormulation
from svmqp.machines.base import Machine
from svmqp.sensitivity.grid import Fold, formulation_for
from svmqp.sensitivity.scores import snap_ties, snap_ties_by_plane
from svmqp.solving.agreement import is_built_in
from svmqp.solving.answers import TermsAnswer
from svmqp.solving.driver import solve_on_own_engine
from svmqp.solving.solution import Solution
from svmqp.support.arrays import Index, Matrix, Vector, with_rows
from svmqp.support.errors import ConvergenceError
from svmqp.support.monitor import Monitor, Progress
from svmqp.terms.check.evaluation import Evaluation
from svmqp.terms.check.optimal_set import centred
from svmqp.terms.instance import Instance, intercept
from svmqp.terms.solver.finish import Iterate
from svmqp.terms.solver.refinement import Coordinates, Merged, carried_over
from svmqp.terms.solver.spaces import GramSpace
from svmqp.terms.solver.working_set import can_factor

MOST_SHARED_ROWS = 6000  # more are faster by working sets
SHARED_BYTES = 24  # per entry: the true K, |K|, and the solver's K


class SharedGram:
    """The Gram matrix of all the rows, computed once for every fold and every machine."""

    def __init__(self, data: Instance, may_compile: bool) -> None:
        self.data, self.may_compile = data, may_compile

    def can_solve(self, formulation: MachineFormulation) -> bool:
        """Whether this fold can be solved on the shared matrix.

        The rest need `solve`: a hard margin for its proof of separability, a user's machine for the
        check against its declaration, explicit features to work on w, and large ones for working
        sets.
        """
        data, fold = self.data, formulation.instance
        left = replace(fold, memory_limit=data.memory_limit - SHARED_BYTES * data.n**2)
        fits = self.may_compile and data.n <= MOST_SHARED_ROWS and can_factor(left, len(fold.terms))
        return fits and is_built_in(formulation) and not (fold.explicit or fold.hard)

    @cached_property
    def _for_check(self) -> tuple[GramSpace, GramSpace]:
        """K and |K|, with the kernel's true values."""
        K, zeros = self.data.gram.square(np.arange(self.data.n)), np.zeros(self.data.n)
        return GramSpace(K, zeros), GramSpace(K if self.data.gram.nonnegative else np.abs(K), zeros)

    @cached_property
    def for_solver(self) -> Matrix:
        """K in the form that the solver works on. See `Kernel.working_gram`."""
        gram = self.data.kernel.working_gram(self.data.X, np.float64)
        return gram.square(np.arange(self.data.n))

    def times(self, coef: Vector) -> tuple[Vector, Vector]:
        """Return Kc and |K||c|, with the kernel's true values."""
        K, magnitudes = self._for_check
        return K.scores(coef), magnitudes.scores(np.abs(coef))


class FoldFits:
    """Fits one machine after another to a fold's training rows. With terms, repeats are merged."""

    def __init__(
        self, formulation: MachineFormulation, gram: SharedGram, fold: Fold, tol: float
    ) -> None:
        self._formulation, self._gram, self.fold, self._tol = formulation, gram, fold, tol
        self._merged = Merged(gram.data.take(fold.train).rebalanced())
        self._rows = fold.train[self._merged.representatives]
        self._block: tuple[Index, GramSpace] | None = None
        self._last: Solution | None = None

    def fit(self, machine: Machine) -> tuple[Solution, Vector]:
        """Return the verified optimum, and its decision values on the held-out rows."""
        if not self._formulation.has_terms:
            return self._without_terms(machine)
        formulation = formulation_for(self._formulation, self._merged.instance, machine)
        found = self._on_shared_gram(formulation) if self._gram.can_solve(formulation) else None
        if found is None:
            self._block = None  # `solve` needs the memory
            found = self._by_solve(
                formulation_for(self._formulation, self._merged.original, machine)
            )
        self._last = found[0]
        return found

    def _without_terms(self, machine: Machine) -> tuple[Solution, Vector]:
        """Return what `fit` does, from zero: where w is not unique, a start would choose it."""
        formulation = formulation_for(self._formulation, self._merged.original, machine)
        solution = solve_on_own_engine(formulation, tol=self._tol, progress=False)
        Z = self.fold.held_out(self._gram.data)
        return solution, snap_ties_by_plane(solution.decision_function(Z), solution, Z)

    def _by_solve(self, formulation: MachineFormulation) -> tuple[Solution, Vector]:
        solution = _solve_near(formulation, self._last, self._tol)
        answer, Z = solution.evaluation, self.fold.held_out(self._gram.data)
        if solution.precision != "float64":
            return solution, snap_ties(solution.decision_function(Z), answer, None)
        if answer.has_own_w:
            g = answer.point.predictor(answer.instance).scores(Z)
            return solution, self._decision(answer, g, None)
        g, sizes = self._gram.data.kernel.gram(Z, answer.instance.X).times(answer.dual_coef)
        return solution, self._decision(answer, g, sizes)

    def _on_shared_gram(self, formulation: MachineFormulation) -> tuple[Solution, Vector] | None:
        """Return what `fit` does, or None if the answer does not pass the check in float64."""
        from svmqp.terms.solver import block, smo  # they need Numba

        data, coordinates = formulation.instance, Coordinates(formulation.instance)
        order = np.argsort(data.terms.group, kind="stable")
        if self._block is None or not np.array_equal(self._block[0], order):
            K = smo.gather(self._gram.for_solver, self._rows[data.terms.row[order]])
            self._block = order, GramSpace(K, np.zeros(len(K)), self._gram.data.gram.nonnegative)
        space, zeros = self._block[1], np.zeros(len(order))
        beta = self._start(data)[order]
        found = block.exactly(
            space.K,
            coordinates.terms.take(order, zeros),
            Iterate(beta, space.scores(beta), np.zeros(len(data.terms.sums)), 0.0),
            lambda beta: (space.scores(beta), space.sizes(beta, beta)),
            data.terms.f_scale,
            Monitor(Progress(False, "steps")),
        )
        point = coordinates.to_point(replace(found, beta=with_rows(zeros, order, found.beta)))
        coef = np.bincount(self._rows, data.row_sums(point.beta), self._gram.data.n).astype(float)
        g, sizes = self._gram.times(coef)
        answer = centred(Evaluation(data, point, g[self._rows], sizes[self._rows]))
        solution = Solution(TermsAnswer(formulation, answer), self._tol)
        if solution.status != "optimal" or answer.has_zero_w:  # `solve` tells whether w is 0
            return None
        return solution, self._decision(answer, g[self.fold.test], sizes[self.fold.test])

    def _start(self, data: Instance) -> Vector:
        """Return the previous cell's β, to start from. The same cell's on the last fold is no
        better.
        """
        terms, last = data.terms, self._last
        if last is None or len(last.evaluation.terms) != len(terms):
            return np.zeros(len(terms))
        return terms.clip(carried_over(last.evaluation, data))

    def _decision(self, answer: Evaluation, g: Vector, sizes: Vector | None) -> Vector:
        """Return the decision values of the held-out rows, from their scores g = w·φ(z)."""
        f = g + intercept(answer.instance, answer.point.b)
        decision = answer.instance.decision(f, lambda: self._gram.data.diagonal[self.fold.test])
        return snap_ties(decision, answer, sizes)


def _solve_near(
    formulation: MachineFormulation, neighbour: Solution | None, tol: float
) -> Solution:
    """Return the optimum, started from `neighbour` if that has the same rows.

    If that start fails, it solves from zero: a poor start must not fail the cell.
    """
    if neighbour is not None and neighbour.evaluation.instance.X is formulation.instance.X:
        with suppress(ConvergenceError):
            return solve_on_own_engine(formulation, tol=tol, start=neighbour, progress=False)
    return solve_on_own_engine(formulation, tol=tol, progress=False)
