"""The derivative of a machine that has no `terms`, from the standard form of its primal.

With z = (x, y, 1), the Lagrangian is ½zᵀMz for M = [P, Aᵀ, q; A, 0, −u; qᵀ, −uᵀ, 2·offset]. Its
derivative δM, called its rate here, is found by building the problem again at nearby parameters and
taking differences. The objective's rate is then ½zᵀδMz, and that of (x, y) solves the linearised
KKT conditions. Any cones are first replaced by their tangent QP.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import scipy.sparse as sp

from svmqp.conic.check.point import QPPoint
from svmqp.conic.form import StandardForm
from svmqp.conic.solver.optimal_set import Moves, moved, range_of
from svmqp.conic.solver.refinement import MOST_REFINEMENTS, REGULARISATION
from svmqp.conic.solver.scaled import Scaled
from svmqp.conic.solver.semismooth import tangent_qp
from svmqp.data.predictor import to_plane
from svmqp.formulations.base import Formulation
from svmqp.formulations.model import Model
from svmqp.formulations.planes import picking
from svmqp.formulations.primal import Primal
from svmqp.kernels import Linear
from svmqp.sensitivity.derivatives.perturbation import Perturbation
from svmqp.sensitivity.derivatives.rates import MOST_ERROR, ON_BOUND, Derivative
from svmqp.solving.driver import solve
from svmqp.solving.solution import Solution
from svmqp.support.arrays import ROUNDING, Mask, Vector, first_identical, read_only
from svmqp.support.errors import ConvergenceError, InputError, NotApplicableError
from svmqp.support.threads import numerical_work

# Relative steps. The long one is exact for entries of degree 2 or less, and the short suits others.
LONG, SHORT = 2.0**-4, 2.0**-18
SAME_RATE = 1e-8  # relative: the differences at two steps must agree so well
BLOCK_PIVOTS, MOST_PIVOTS = 8, 200
BY_SOLVING = "Solve again at a nearby value, with start=solution, and take the difference."


class GeneralDerivative(Derivative):
    """The rates of a machine without terms. Each is given only if all optima agree on it."""

    def __init__(self, solution: Solution, change: Perturbation, side: int, title: str) -> None:
        super().__init__(side, title)
        if change.kernel or change.X is not None:
            raise NotApplicableError(
                f"A derivative in X or the kernel needs `terms`, and {solution.data.title} is "
                f"solved from its primal alone. {BY_SOLVING}"
            )
        primal, data = solution.on_the_primal, solution.formulation.instance
        if cast(QPPoint, primal.qp_point).kkt_verdict.tolerance > MOST_ERROR:
            primal = solve(Primal.of(data), start=solution, progress=False)  # a dual's w may cancel
        self._solution, self._model = primal, primal.formulation.general
        start, self._back = tangent_qp(cast(QPPoint, primal.qp_point))
        self._line = _Line(self._model, change)
        rates = self._line.rate_of(lambda model, step: _lagrangian(model.qp))
        back, (m, n) = sp.block_diag([self._back, [[1.0]]], format="csr"), self._model.qp.A.shape
        rates = sp.csr_array(back.T @ rates @ back)
        point = self._limit_in_cones(start, rates)
        self._rate, self._y = linearised_optimum(point, rates), (self._back @ _joined(point))[n:]
        z = np.append(_joined(point), 1.0)
        self.objective = side * float(z @ (rates @ z)) / 2 + 0.0

        names, places = self._model.plane_names, start.qp.variables
        self._functions = {  # of (x, y), up to constants
            "w": sp.vstack([picking([places[w]], n + m) for w, _ in names], format="csr"),
            "b": sp.vstack(
                [picking([places[b]], n + m) if b else _zeros(1, n + m) for _, b in names]
            ),
            "dual_coef": sp.vstack(
                [sp.hstack([_zeros(S.shape[1], n), -S[1:].T]) for S in self._model.slopes]
            ),
        }
        self._functions = {name: F @ self._back for name, F in self._functions.items()}
        self._parts = {name: F @ _joined(self._rate) for name, F in self._functions.items()}
        equations = np.append(np.ones(len(start.x)), _active_rows(point)[0])
        if _varies(start, rates[np.flatnonzero(equations), :-1]):
            reason = "The optimum is not unique here, and its rate depends on which it is"
            self._mark_missing(tuple(self._functions), reason)
        for name, F in self._functions.items():
            if name in self._missing:
                continue
            if _differ(F, _joined(start), _joined(point)):
                self._mark_missing((name,), f"{name} is not unique here, and jumps")
            elif _varies(self._rate, F) and not (name == "b" and self._follow_middle(point, rates)):
                self._mark_missing((name,), f"{name} is not unique here, or just beyond")
        # Rounding sets equal rows apart in a Cholesky factor, so the test above can miss them.
        if not (data.explicit or "dual_coef" in self._missing) and (
            len(np.unique(first_identical(data.X, data.y))) < data.n
        ):
            self.notes += ("Rows repeat, so the rate of dual_coef may be one of many.",)

    def _limit_in_cones(self, start: QPPoint, rates: sp.csr_array) -> QPPoint:
        """Return `_limit_of_optima`. The tangent QP has no inactive cones, so it may leave one."""
        qp = self._model.qp
        if not qp.cones:
            return _limit_of_optima(start, rates)
        with suppress(InputError):
            point = _limit_of_optima(start, rates)
            x, y = np.split(self._back @ _joined(point), [len(qp.q)])
            if point is start or QPPoint(qp, x, y).kkt_verdict.tolerance <= MOST_ERROR:
                return point
        raise NotApplicableError(
            "A cone starts or ceases to bind that way, as at a radius of 0, or else there is no "
            f"optimum that way. {BY_SOLVING}"
        )

    def _follow_middle(self, point: QPPoint, rates: sp.csr_array) -> bool:
        """Set δb to the rate of the middle of b's interval, as `solve` does. False if it cannot."""
        functions = self._model.plane_functions(self._model)
        if functions is None or "w" in self._missing:
            return False
        functions, found = functions @ self._back, []
        for k, end in enumerate(range_of(point, functions)):
            if np.isfinite(end):
                rate = linearised_optimum(moved(point, functions, end) if end else point, rates)
                found.append((functions @ _joined(rate))[-1] + range_of(rate, functions)[k])
        if not (found and np.isfinite(found).all()):
            return False
        self._parts["b"] = np.mean(found, keepdims=True)
        self.notes += ("b is not unique. Its rate is that of the one that solve gives.",)
        return True

    def _by_plane(self, name: str) -> Any:
        """Return the rate of a part, with a column for each plane."""
        self._require(name)
        return self._parts[name].reshape(len(self._model.plane_names), -1).T

    def _as_in_solution(self, by_plane: Any) -> Any:
        """Return the rate on the side that was asked for, without the last axis if it is 1 long."""
        found = self._side * (by_plane if by_plane.shape[-1] > 1 else by_plane[..., 0]) + 0.0
        return read_only(found) if found.ndim else float(found)

    @cached_property
    def dual_coef(self) -> Vector:
        """The rate of `Solution.dual_coef`."""
        through_y, weights = self._by_plane("dual_coef"), np.append(1.0, self._y)
        self._solution.dual_coef  # noqa: B018  # raises if the primal does not tell its support
        direct = self._line.rate_of(lambda model, step: [-(weights @ S) for S in model.slopes])
        return self._as_in_solution((through_y + direct.toarray().T)[: self._solution.data.n])

    @property
    def w(self) -> Vector:
        """The rate of `Solution.w`, for a linear kernel."""
        if not isinstance(kernel := self._model.kernel, Linear):
            raise NotApplicableError("Only a linear kernel has w. Use decision_function.")
        return self._as_in_solution(to_plane(kernel, self._by_plane("w"), 0.0)[0])

    @property
    def b(self) -> float:
        b, kernel = self._by_plane("b")[0], self._model.kernel
        if isinstance(kernel, Linear) and kernel.offset:
            b = to_plane(kernel, self._by_plane("w"), b)[1]
        return self._as_in_solution(b)

    def decision_function(self, Z: Any) -> Vector:
        """Return the rate of `Solution.decision_function` on rows Z, which do not move."""
        rows = self._solution.data.new_rows(Z)
        planes = zip(
            self._solution.planes, self._by_plane("w").T, self._by_plane("b")[0], strict=True
        )
        with numerical_work():
            lines = [(p.scores(rows) + p.b, replace(p, w=w).scores(rows) + b) for p, w, b in planes]

        def decisions(model: Formulation, step: float) -> list[Vector]:
            decision, kernel = model.machine.decision, model.kernel
            return [decision(f + step * df, lambda: kernel.diagonal(rows)) for f, df in lines]

        return np.array(self._as_in_solution(self._line.rate_of(decisions).toarray().T))


def linearised_optimum(point: QPPoint, rates: sp.csr_array) -> QPPoint:
    """Return the verified rate (δx, δy) of an optimum, from the rate δM of its problem.

    It solves P·δx + Aᵀδy = −(δP·x + δq + δAᵀy) and A·δx = δu − δA·x on the active rows. Where an
    active row has no multiplier, the equation is a ≤ with δy ≥ 0, and pivoting finds which rows
    stay. These are the KKT conditions of a QP, and the result is a point of that QP.
    """
    qp, scaled, width = point.qp, Scaled(point.qp), len(point.x)
    is_active, is_held = _active_rows(point)
    units, slope = np.append(scaled.columns, scaled.rows), _slope(point, rates)
    right = -units * slope * np.append(np.ones(width), is_active)
    allowed = MOST_ERROR * scaled.length(right[width:], right[:width])
    stays = is_active.copy()
    for pivot in range(MOST_PIVOTS):
        inverse = scaled.factor(stays, *scaled.regularisation(REGULARISATION))
        z, residual = np.zeros(len(right)), right
        kept = np.append(np.ones(width, dtype=bool), stays)
        for _ in range(MOST_REFINEMENTS):
            z[kept] += inverse(residual[kept])
            x, y = z[:width], z[width:]
            residual = right - np.append(scaled.P @ x + scaled.A.T @ y, scaled.A @ x)
        signed = np.where(stays, y / scaled.ratio, residual[width:])
        if not len(wrong := np.flatnonzero(is_active & ~is_held & (signed < -allowed))):
            break
        stays[wrong if pivot < BLOCK_PIVOTS else wrong[0]] ^= True  # one at a time cannot cycle
    if len(wrong) or not scaled.length(stays * residual[width:], residual[:width]) <= allowed:
        raise ConvergenceError(
            "The derivative could not be verified in float64: the active constraints are too "
            f"nearly dependent. If X is not scaled, scale it. {BY_SOLVING}"
        )
    y[~is_held & (signed <= allowed)] = 0.0
    x[np.abs(x) <= ROUNDING * np.abs(x).max()] = 0.0
    u = np.where(is_active, -slope[width:], 1.0)  # an inactive row becomes 0 ≤ 1
    A, lower = sp.diags_array(1.0 * is_active) @ qp.A, np.where(is_held, u, -np.inf)
    problem = replace(qp, q=slope[:width], A=A, l=lower, u=u, offset=0.0)
    return QPPoint(problem, x * scaled.columns, y * scaled.rows)


def _active_rows(point: QPPoint) -> tuple[Mask, Mask]:
    """Return the rows without slack, and those of them that a multiplier or an equality holds."""
    qp, units, forces = point.qp, Scaled(point.qp).columns, point.sums.gradient_sizes
    sizes = abs(qp.A) @ units * np.abs(point.x / units).max() + np.abs(qp.u)
    noise = np.clip(point.kkt_verdict.tolerance, ON_BOUND, MOST_ERROR)  # as exact as the point is
    is_active = qp.is_equality | (-point.excess <= noise * sizes)
    shares = point.y * (abs(qp.A) @ (1 / np.where(forces > 0, forces, np.inf)))
    return is_active, qp.is_equality | (is_active & (shares > noise))


def _limit_of_optima(point: QPPoint, rates: sp.csr_array) -> QPPoint:
    """Return the limit of the perturbed problem's optimum, as the perturbation goes to 0.

    Where there are many, that is the x with the least rate of the Lagrangian, and the y with the
    greatest. Each is found by a linear program.
    """
    is_x = np.arange(len(point.x) + len(point.y)) < len(point.x)
    for signs in (1.0 * is_x, -1.0 * ~is_x):
        moves, cost = Moves.at(point, _zeros(1, len(is_x))), signs * _slope(point, rates)
        if not cost[moves.is_free].any():
            continue
        moves = moves._replace(is_free=moves.is_free & (signs != 0))
        if (step := moves.best(cost / np.abs(cost[moves.is_free]).max())) is None:
            raise InputError("The problem has no optimum that way. Take the other side.")
        if cost @ step < -MOST_ERROR * np.abs(cost) @ np.abs(step):
            z = _joined(point)
            z = np.where(np.abs(z + step) <= ON_BOUND * np.abs(z), 0.0, z + step)
            point = QPPoint(point.qp, z[is_x], z[~is_x])
    return point


def _slope(point: QPPoint, rates: sp.csr_array) -> Vector:
    """Return δP·x + δq + δAᵀy and then δA·x − δu, with 0 where they cancel to rounding."""
    z = np.append(_joined(point), 1.0)
    slope = rates @ z
    return np.where(np.abs(slope) <= ON_BOUND * (abs(rates) @ np.abs(z)), 0.0, slope)[:-1]


def _varies(point: QPPoint, functions: sp.sparray) -> bool:
    """Whether these linear functions of (x, y) differ among the optima. A random sum tells."""
    mixed = np.random.default_rng(0).standard_normal(functions.shape[0]) @ functions
    mixed /= np.abs(mixed).max() or 1.0
    low, high = range_of(point, sp.csr_array(mixed[None, :]))
    return bool(high - low > MOST_ERROR * (np.abs(mixed) @ np.abs(_joined(point))))


def _differ(functions: sp.sparray, a: Vector, b: Vector) -> bool:
    sizes = abs(functions) @ (np.abs(a) + np.abs(b))
    return bool(np.abs(functions @ (a - b)).max() > MOST_ERROR * sizes.max())


def _joined(point: QPPoint) -> Vector:
    return np.append(point.x, point.y)


def _zeros(rows: int, columns: int) -> sp.csr_array:
    return sp.csr_array((rows, columns))


def _lagrangian(qp: StandardForm) -> sp.sparray:
    """Return the M of the module's docstring."""
    q, u, corner = (sp.csr_array(np.atleast_2d(v)) for v in (qp.q, -qp.u, 2 * qp.offset))
    return sp.block_array([[qp.P, qp.A.T, q.T], [qp.A, None, u.T], [q, u, corner]])


class _Line:
    """A machine's primal, posed again at some steps along a perturbation."""

    def __init__(self, model: Formulation, change: Perturbation) -> None:
        self._change, self._models, data = change, {0.0: model}, model.instance
        if (entering := (change.weights > 0) & ~data.included).any():
            raise NotApplicableError(
                f"The weight of {data.row_name(int(entering.argmax()))} is 0, so the primal does "
                "not have that row. Give it a small weight, or drop it."
            )
        moving: list[Any] = [
            (getattr(data.machine, k), rate, 1.0) for k, rate in change.machine.items()
        ]
        moving += [(data.weights, change.weights, 0.0), (np.ptp(data.y), change.y, 0.0)]
        values, rates, least = np.abs(np.broadcast_arrays(*max(moving, key=lambda m: np.any(m[1]))))
        # The steps that would double the largest of the moving values, and the smallest.
        far = max(values.max(), least.max()) / (rates.max() or 1.0) or 1.0
        near = np.min(
            values / np.where(rates > 0, rates, np.nan), where=values * rates > 0, initial=far
        )
        self._far, self._near = np.exp2(np.floor(np.log2([far, max(near, SHORT * far)])))

    def _at(self, step: float) -> Formulation:
        """Return the primal after this step. It must have the same structure."""
        if step not in self._models:
            change, data, qp = self._change, self._models[0].instance, self._models[0].qp
            values = {k: getattr(data.machine, k) + step * v for k, v in change.machine.items()}
            weights, y = data.weights + step * change.weights, data.y + step * change.y
            try:
                posed = replace(data.with_machine(**values), weights=weights, y=y)
                if not data.explicit:
                    vars(posed)["cholesky"] = data.cholesky
                new = (model := Model.of_machine(posed.validated(), data.title)).qp
            except Exception as error:  # the user's own code may raise anything
                raise NotApplicableError(
                    f"{data.title} cannot be posed a small step that way. Take the other side, or "
                    f"for a whole number use tune. The error was: {error}"
                ) from error
            same_names = (new.variables, new.rows) == (qp.variables, qp.rows)
            if not (
                same_names
                and new.A.shape == qp.A.shape
                and all(new.is_equality == qp.is_equality)
                and new.has_cones_of(qp)
            ):
                raise NotApplicableError(
                    f"{data.title} has other variables or constraints a small step that way. "
                    f"{BY_SOLVING}"
                )
            self._models[step] = model
        return self._models[step]

    def rate_of(self, read: Callable[[Formulation, float], Any]) -> sp.csr_array:
        """Return the rate of the matrix `read(model, step)`, by verified one-sided differences.

        A step h is accepted if the differences at h, at 2h and at the shortest step agree.
        """
        start, shortest = sp.csr_array(read(self._at(0.0), 0.0)), SHORT * self._near

        def difference(h: float) -> sp.csr_array:
            one, two = (sp.csr_array(read(self._at(k * h), k * h)) - start for k in (1, 2))
            return (4 * one - two) / (2 * h)

        with numerical_work():
            local = difference(shortest)
            for h in (LONG * self._far, -LONG * self._far, SHORT * self._far, shortest):
                with suppress(NotApplicableError):
                    rate = difference(h)
                    size = abs(start.multiply(rate != 0)).max()
                    allowed = SAME_RATE * (abs(rate).max() + size / self._far)
                    if (
                        abs(rate - difference(2 * h)).max() <= allowed
                        and abs(rate - local).max() <= allowed + ROUNDING * size / shortest
                    ):
                        return rate
        raise NotApplicableError(
            f"The primal of {self._at(0.0).instance.title} does not change smoothly that way, so "
            f"its rate is not known. {BY_SOLVING}"
        )
