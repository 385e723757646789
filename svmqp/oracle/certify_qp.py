"""Proven bounds for an own or modified model. This picks the points; `qp_bounds` proves."""

from __future__ import annotations

import math
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from flint import arb, fmpq

from svmqp.conic.check import bounds as proof
from svmqp.conic.check.bounds import Fractions, fractions, product
from svmqp.conic.check.certificates import Polyhedron, feasible_points
from svmqp.conic.check.point import QPPoint
from svmqp.conic.form import StandardForm
from svmqp.conic.solver.exact_point import exact_point
from svmqp.kernels import Linear
from svmqp.oracle.certificate import Certificate
from svmqp.oracle.semidefinite import diagonal_floor
from svmqp.solving.solution import Solution
from svmqp.support.arrays import ROUNDING, Index, Mask, Matrix, Vector
from svmqp.support.extended import rational, rounded
from svmqp.support.monitor import Monitor, Progress
from svmqp.terms.check.rational import as_fraction
from svmqp.terms.check.weak_duality import above

SUBJECT = "the standard form `to_qp()`, with its float64 entries taken as exact"
ROUNDED_KERNEL = "they hold rounded kernel values or features (a Cholesky factor, if implicit)"
NO_POINT = "no point was found that meets every constraint exactly"
NO_MULTIPLIERS = "no multipliers were found that are exactly dual feasible"
NOT_CONVEX = "P is not proven positive semidefinite in variables that lack a lower or upper bound"
MOST_LAYERS = 8  # slacks of slacks go a few deep; a longer chain is left to elimination


def certify_qp(solution: Solution, point: QPPoint, progress: Progress) -> Certificate:
    qp, monitor = point.qp, Monitor(progress)
    x, y = map(_summed, point.limbs or (point.x[None], point.y[None]))
    floor = diagonal_floor(qp.P)
    feasible = repaired(feasible_points(qp), x, np.abs(qp.P.diagonal()), monitor)
    high = None if feasible is None else proof.upper_bound(qp, feasible)
    low, obstacle = _lower_bound(qp, x, y, floor, monitor)

    notes = [SUBJECT, *[ROUNDED_KERNEL] * _has_rounded_kernel(solution)]
    distance, sides = math.inf, ("lower", "upper")[:: qp.sign]
    if low is None:
        notes.append(f"there is no {sides[0]} bound, as {obstacle}")
    if high is None:
        notes.append(f"there is no {sides[1]} bound, as {NO_POINT}")
    if low is not None and (floor < 0).any():
        notes.append("P may be indefinite by rounding, which the bounds allow for")
    elif low is not None and high is not None and feasible is not None:
        distance = _w_distance(solution, point, feasible, floor, high - low)
    lower, upper = 0.0 - _rounded_up(None if low is None else -low), _rounded_up(high)
    if qp.sign < 0:
        lower, upper = 0.0 - upper, 0.0 - lower
    return Certificate(lower, upper, distance, "; ".join(notes))


def _summed(limbs: Matrix) -> Fractions:
    return np.sum([*map(fractions, np.nan_to_num(limbs, posinf=0.0, neginf=0.0))], axis=0)


def _lower_bound(
    qp: StandardForm, x: Fractions, y: Fractions, floor: Fractions, monitor: Monitor
) -> tuple[fmpq | None, str]:
    """The bound, and why if there is none."""
    no_low, no_high = (np.array([end is None for end in ends]) for ends in proof.box(qp))
    if ((floor < 0) & (no_low | no_high)).any():
        return None, NOT_CONVEX
    # The checker keeps x within its bounds, which does at least as well as their multipliers.
    kept = np.flatnonzero((sp.csr_array(qp.A) != 0).sum(axis=1) > 1)
    region = _dual_points(qp, kept, (floor == 0) & no_low, (floor == 0) & no_high)
    start = np.append(x, np.where(qp.is_equality | (y > 0), y, fmpq())[kept])
    found = repaired(region, start, np.append(np.abs(qp.P.diagonal()), 0.0 * kept), monitor)
    if found is None:
        return None, NO_MULTIPLIERS
    y = 0 * y
    y[kept] = found[len(x) :]
    return proof.lower_bound(qp, found[: len(x)], y, floor), NO_MULTIPLIERS


def _dual_points(qp: StandardForm, kept: Index, falls: Mask, rises: Mask) -> Polyhedron:
    """The (z, y) with y ≥ 0 and Pz + q + Aᵀy ≤ 0 where x can fall, ≥ 0 where it can rise."""
    loose, ways = np.flatnonzero(falls | rises), np.where(falls, 1.0, -1.0)
    gradient = sp.diags_array(ways) @ sp.hstack([qp.P, sp.csr_array(qp.A)[kept].T])
    signed = len(qp.q) + np.flatnonzero(~qp.is_equality[kept])
    signs = -sp.eye_array(gradient.shape[1], format="csr")[signed]
    return Polyhedron(
        sp.csr_array(sp.vstack([sp.csr_array(gradient)[loose], signs])),
        np.append(-(ways * qp.q)[loose], 0.0 * signed),
        np.append((falls & rises)[loose], signed < 0),
    )


def _has_rounded_kernel(solution: Solution) -> bool:
    model = solution.formulation
    return bool(model.training_sets) and not (model.is_over_features and model.kernel == Linear())


def _w_distance(
    solution: Solution, point: QPPoint, feasible: Fractions, floor: Fractions, gap: fmpq
) -> float:
    """A feasible x has ½Σ floorⱼ(xⱼ − xⱼ*)² ≤ gap, and the solution's w is near that of x."""
    model, entries = solution.formulation, range(len(feasible))
    columns = [j for name, _ in model.plane_names for j in entries[point.qp.variables[name]]]
    if not columns or not min(floor[columns]) > 0 or not np.isfinite(point.x).all():
        return math.inf
    apart = fractions(point.x[columns]) - feasible[columns]
    radius = arb(apart @ apart).sqrt() + arb(2 * gap / min(floor[columns])).sqrt()
    if isinstance(model.kernel, Linear) and model.kernel.gamma != 1:  # w is √γ·w_features, rounded
        rounding = arb(ROUNDING) * arb(sum(abs(fractions(point.x[columns]))))
        radius = (radius + rounding) * arb(model.kernel.gamma).sqrt()
    return above(radius)


def _rounded_up(value: fmpq | None) -> float:
    """The least float64 that is not below the value. None is infinite."""
    most = Fraction(np.finfo(float).max)
    if value is None or (exact := as_fraction(value)) > most:
        return math.inf
    nearest = float(max(exact, -most))
    return nearest if nearest >= exact else math.nextafter(nearest, math.inf)


class Layer(NamedTuple):
    """Rows, and for each the column and entry of a variable that mends it and harms no other."""

    rows: Index
    columns: Index
    entries: Vector


def peeled(region: Polyhedron, stiffness: Vector) -> tuple[list[Layer], Mask]:
    """The rows that slack-like variables can always meet, outermost first, and the other rows.

    Such a variable is in one row only, or in inequalities only and with one sign. A row takes the
    one with the least stiffness/entry², whose move costs least.
    """
    M, layers = sp.coo_array(region.M), []
    core, width = np.ones(len(region.b), dtype=bool), M.shape[1]
    for _ in range(MOST_LAYERS):
        live = core[M.row] & (M.data != 0)
        i, j, entries = M.row[live], M.col[live], M.data[live]
        up, down = (
            np.bincount(j[region.equal[i] | (way * entries > 0)], minlength=width)
            for way in (1, -1)
        )
        usable = ((up == 0) | (down == 0) | (np.bincount(j, minlength=width) == 1))[j]
        if not usable.any():
            break
        i, j, entries = i[usable], j[usable], entries[usable]
        order = np.lexsort((-np.abs(entries), np.sqrt(stiffness[j]) / np.abs(entries), i))
        chosen = order[np.unique(i[order], return_index=True)[1]]
        layers.append(Layer(i[chosen], j[chosen], entries[chosen]))
        core[i] = False
    return layers, core


def repaired(
    region: Polyhedron, start: Fractions, stiffness: Vector, monitor: Monitor
) -> Fractions | None:
    """Meet the coupled rows by elimination, and then each other row by its own variable."""
    layers, core = peeled(region, stiffness)
    M, z = sp.csr_array(region.M), start.copy()
    rows = np.flatnonzero(core)
    excess = product(M[rows], z) - fractions(region.b[rows])
    if (excess > 0).any() or (excess[region.equal[rows]] != 0).any():
        columns = np.flatnonzero((M[rows] != 0).sum(axis=0))
        if len(columns) == 0:
            return None
        coupled = Polyhedron(M[rows][:, columns], region.b[rows], region.equal[rows])
        if (found := _eliminated(coupled, rounded(z[columns]), monitor)) is None:
            return None
        z[columns] = found
    for layer in reversed(layers):
        excess = product(M[layer.rows], z) - fractions(region.b[layer.rows])
        moves: dict[int, fmpq] = {}
        for i, j, entry, miss in zip(*layer, excess, strict=True):
            if miss > 0 or region.equal[i]:
                moves[j] = max(moves.get(j, fmpq()), -miss / rational(entry), key=abs)
        for j, move in moves.items():
            z[j] += move
        monitor.count_step()
    return z


def _eliminated(region: Polyhedron, hint: Vector, monitor: Monitor) -> Fractions | None:
    """Elimination moves the largest entries first, so each is measured by what it does to rows."""
    sizes = abs(region.M[np.flatnonzero((region.M != 0).sum(axis=1) > 1)])
    weights = np.ones(len(hint))
    if sizes.shape[0]:
        sizes = sp.diags_array(1 / sizes.max(axis=1).toarray().ravel()) @ sizes
        weights = np.ldexp(1.0, np.frexp(sizes.max(axis=0).toarray().ravel())[1])
    scaled = replace(region, M=sp.csr_array(region.M @ sp.diags_array(1 / weights)))
    found = exact_point(scaled, monitor, hint * weights)
    if found is None and (found := exact_point(scaled, monitor)) is None:
        return None
    return np.array([found.get(k, fmpq()) for k in range(len(hint))]) / fractions(weights)
