"""The steps of a solve, on each of the two engines.

The primal or dual of a machine with terms is polished and checked on those, which never store
the whole Gram matrix. Any other problem is polished and checked on its standard form.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import numpy as np

from svmqp.conic.check.point import QPPoint
from svmqp.conic.form import StandardForm
from svmqp.conic.solver import optimal_set
from svmqp.conic.solver.precise import HOPELESS_DATA_ERROR, PreciseFinish
from svmqp.conic.solver.refinement import ENOUGH, is_close, refined_at_some_size
from svmqp.conic.solver.scaled import Scaled
from svmqp.conic.solver.semismooth import refined_with_cones
from svmqp.formulations import Formulation, Primal
from svmqp.formulations.base import DerivedDual
from svmqp.formulations.machine_formulation import MachineFormulation
from svmqp.solving import agreement, failure
from svmqp.solving.answers import Answer, QPAnswer, RawTermsAnswer, TermsAnswer
from svmqp.solving.settings import Settings
from svmqp.solving.solution import Solution
from svmqp.support.errors import InputError, MemoryLimitError, NotApplicableError
from svmqp.support.monitor import Monitor, Progress
from svmqp.terms.check.evaluation import Evaluation
from svmqp.terms.instance import Point
from svmqp.terms.solver.precise import precise_finish
from svmqp.terms.solver.refinement import polished, tidied

F = TypeVar("F", bound=Formulation)
A = TypeVar("A", bound=Answer)


@dataclass
class Engine(ABC, Generic[F, A]):
    """One solve of one formulation. `driver.run` calls these methods in the order below."""

    formulation: F
    settings: Settings
    monitor: Monitor

    @property
    def rows(self) -> int:
        return self.formulation.size

    @abstractmethod
    def declared(self) -> StandardForm:
        """Return the declared problem as the matrices that the solver is given."""

    @abstractmethod
    def polished(self, guess: QPPoint | None) -> A:
        """Return the best answer that can be found, starting from the solver's if there is one."""

    @abstractmethod
    def unpolished(self, guess: QPPoint | None) -> A:
        """Return the solver's answer as it is."""

    def passes(self, answer: A) -> bool:
        """Check the answer's KKT conditions, and record that as a stage."""
        verdict, tol = answer.verdict, self.settings.tol
        outcome = "passed" if verdict.tolerance <= tol else f"failed on {verdict.limited_by}"
        self.monitor.record("check", self.rows, f"{outcome} at tol={tol:g}")
        return verdict.tolerance <= tol

    @abstractmethod
    def confirmed(self, answer: A) -> A:
        """Return an answer that has passed, once it is known to solve what the user declared."""

    @abstractmethod
    def explain_failure(self, attempt: Solution, guess: QPPoint | None) -> None:
        """Raise the error that says why the check failed. An unpolished answer may be let go."""


class TermsEngine(Engine[MachineFormulation, TermsAnswer]):
    def declared(self) -> StandardForm:
        # Unpolished, the answer should be CVXPY's own to the last bit, so its order is kept.
        return self.formulation.quick_qp if self.settings.refine else self.formulation.qp

    def polished(self, guess: QPPoint | None) -> TermsAnswer:
        start: Point | Evaluation | None = None if guess is None else self._point(guess)
        if self.settings.start is not None:
            start = self.settings.start.evaluation
            self.monitor.record("start", self.rows, "taken from an earlier solution")
        return self.finished(polished(self.formulation.instance, start, self.monitor))

    def finished(self, point: Point) -> TermsAnswer:
        """Return the answer at a polished point, with more digits if float64 cannot verify it."""
        side, tol, monitor = self.formulation, self.settings.tol, self.monitor
        answer = TermsAnswer(side, tidied(side.instance, point, tol))
        if answer.verdict.tolerance <= tol or monitor.cut_short:
            return answer
        self.passes(answer)  # so that the stages show why more digits were needed
        failure.refuse_if_not_separable(side.instance, answer.evaluation)
        return TermsAnswer(side, precise_finish(answer.evaluation, tol, monitor))

    def unpolished(self, guess: QPPoint | None) -> TermsAnswer:
        side = self.formulation
        if guess is None:
            failure.refuse_if_not_separable(side.instance, None)
            raise failure.no_numbers(self.monitor.stages[-1])
        return RawTermsAnswer.of(side, self._point(guess), side.unpack(guess), self.settings.tol)

    def _point(self, guess: QPPoint) -> Point:
        try:
            return self.formulation.point(*self.formulation.unpack(guess))
        except KeyError as error:
            raise InputError(
                f"The declaration of {self.formulation!r} has nothing named {error}, so its answer "
                "cannot be read. Keep the usual names, or change a model with formulation.modify."
            ) from error

    def confirmed(self, answer: TermsAnswer) -> TermsAnswer:
        side = self.formulation
        if side.machine.is_own:
            own_names = agreement.require_own_primal(answer, self.monitor)
            if isinstance(side, Primal):
                answer = replace(answer, own_names=own_names)
            if type(side) is Primal:  # that test was of this very declaration
                return answer
        is_untested = self.settings.runs_solver_on(side) or not agreement.is_built_in(side)
        if self.settings.refine and is_untested:
            try:
                agreement.require_declared(answer)
            except MemoryLimitError:  # a declaration that is wrong will be so on fewer rows too
                few = side.on(agreement.few_rows(side.instance))
                engine = TermsEngine(few, Settings.validated(), Monitor(Progress(False, "steps")))
                agreement.require_declared(engine.polished(None))
        return answer

    def explain_failure(self, attempt: Solution, guess: QPPoint | None) -> None:
        if self.settings.refine or self.monitor.cut_short:
            raise failure.not_converged(attempt, self.monitor.cut_short, self.monitor.obstacle)
        failure.refuse_if_not_separable(self.formulation.instance, attempt.evaluation)


class QPEngine(Engine[Formulation, QPAnswer]):
    def declared(self) -> StandardForm:
        return self.formulation.qp

    def polished(self, guess: QPPoint | None) -> QPAnswer:
        """Try ever dearer methods: float64, more digits, a certificate, and a search in balls."""
        model, monitor = self.formulation.general, self.monitor
        if self.settings.start is not None:
            guess = self._from_earlier(self.settings.start)
        start = None if guess is None else (guess.x, guess.y)
        point, scaled = refined_at_some_size(Scaled(model.qp).at_each_size(), monitor, start)
        finish = PreciseFinish(point, scaled, model, monitor)

        def goes_on() -> bool:
            return finish.best.kkt_verdict.tolerance > self.settings.tol and not monitor.out_of_time

        if goes_on():
            finish.refine()
        if goes_on():
            failure.refuse_if_unsolvable(model, monitor)
        if goes_on() and not _is_hopeless(finish.best):
            finish.search()
        if goes_on() and finish.drift is not None:
            failure.refuse_if_unsolvable(model, monitor, finish.drift)
        monitor.obstacle = finish.obstacle
        return self._centred(QPAnswer(self.formulation, finish.best), scaled)

    def _from_earlier(self, start: Solution) -> QPPoint | None:
        """Return an earlier solution as a point of this problem, if it has the same unknowns."""
        model, earlier, point = self.formulation.general, start.formulation.general, start.qp_point
        if point and isinstance(earlier, DerivedDual) and not isinstance(model, DerivedDual):
            point = earlier.primal_point(earlier, point)
        if point is None or point.qp.A.shape != model.qp.A.shape:
            self.monitor.record("start", self.rows, "not used, since it has other unknowns")
            return None
        self.monitor.record("start", self.rows, "taken from an earlier solution")
        return QPPoint(model.qp, point.x, point.y)

    def _centred(self, answer: QPAnswer, scaled: Scaled | None) -> QPAnswer:
        """Return an optimum whose b is in the middle of its interval, or at its finite end.

        Where b is not unique, that makes the primal and the dual predict alike. So it is for
        the intercepts and thresholds of a multiclass model.
        """
        model, tol = self.formulation.general, self.settings.tol
        if answer.point.kkt_verdict.tolerance > tol:
            return answer
        point = answer.point
        with suppress(NotApplicableError):  # `b_interval` will say why
            if (rule := model.rule_functions(model)) is not None:
                point = optimal_set.centred(point, *rule, rule[1] @ np.append(point.x, point.y))
            elif (plane := model.plane_functions(model)) is not None:
                b = np.array([answer.planes[0].intercept])
                point = optimal_set.centred(point, plane[:-1], plane[[-1]], b)
        if point is answer.point:
            return answer
        if scaled and point.kkt_verdict.tolerance > max(answer.point.kkt_verdict.tolerance, ENOUGH):
            finish = PreciseFinish(point, scaled, model, self.monitor)
            finish.refine()
            point = finish.best
        return QPAnswer(self.formulation, point) if point.kkt_verdict.tolerance <= tol else answer

    def unpolished(self, guess: QPPoint | None) -> QPAnswer:
        qp = self.formulation.qp
        zeros = QPPoint(qp, np.zeros(len(qp.q)), np.zeros(len(qp.u)))
        return QPAnswer(self.formulation, guess or zeros)

    def confirmed(self, answer: QPAnswer) -> QPAnswer:
        agreement.require_declared_objective(self.formulation.general, answer.point)
        return answer

    def explain_failure(self, attempt: Solution, guess: QPPoint | None) -> None:
        if self.settings.refine or self.monitor.cut_short:
            raise failure.not_verified(attempt, self.monitor)
        failure.refuse_if_unsolvable(self.formulation.general, self.monitor)
        if guess is None:
            raise failure.no_numbers(self.monitor.stages[0])


class ConeEngine(QPEngine):
    """With curved cones, Clarabel takes the place of OSQP, and there is no precise finish."""

    def polished(self, guess: QPPoint | None) -> QPAnswer:
        model, monitor = self.formulation.general, self.monitor
        if self.settings.start is not None:
            guess = self._from_earlier(self.settings.start)
        best = self.unpolished(guess).point
        for attempt in refined_with_cones(model.qp, guess, monitor):
            best = min(attempt, best, key=lambda point: point.kkt_verdict.tolerance)
            if best.kkt_verdict.tolerance <= self.settings.tol or monitor.out_of_time:
                break
            if monitor.stages[-1].name == "Clarabel":  # it has found no optimum
                failure.refuse_if_unsolvable(model, monitor, attempt)
        return self._centred(QPAnswer(self.formulation, best), None)


def _is_hopeless(point: QPPoint) -> bool:
    """Whether the point is near an optimum that the rounding of P would have refused anyway."""
    return point.data_verdict.tolerance > HOPELESS_DATA_ERROR and is_close(point)


def engine_for(formulation: Formulation, settings: Settings, monitor: Monitor) -> Engine:
    """Return the engine that takes this formulation."""
    if not (isinstance(formulation, MachineFormulation) and formulation.has_terms):
        return (ConeEngine if formulation.qp.cones else QPEngine)(formulation, settings, monitor)
    failure.refuse_conflicting_rows(formulation.instance)
    return TermsEngine(formulation, settings, monitor)
