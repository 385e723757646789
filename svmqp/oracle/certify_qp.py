"""Proven bounds for any QP, on its standard form.

This chooses the points, and `conic.check.bounds` proves. Throughout, m is a vector with P ≥
diag(m).
"""

from __future__ import annotations

import math
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from flint import arb, fmpq

from svmqp.conic.check import bounds as proof
from svmqp.conic.check.bounds import Fractions, Region, fractions, product
from svmqp.conic.check.point import QPPoint
from svmqp.conic.cones import tied
from svmqp.conic.form import StandardForm
from svmqp.conic.solver.exact_point import exact_point
from svmqp.conic.solver.refinement import DEFAULT_TOL
from svmqp.conic.solver.semismooth import refined_with_cones
from svmqp.formulations import Formulation
from svmqp.kernels import Linear
from svmqp.oracle.semidefinite import diagonal_lower_bound, made_dominant
from svmqp.support.arrays import ROUNDING, Index, Mask, Vector
from svmqp.support.extended import rational, rounded
from svmqp.support.monitor import Monitor, Progress
from svmqp.terms.check.rational import as_fraction
from svmqp.terms.check.weak_duality import above

SUBJECT = "the standard form, with its float64 entries taken as exact"
ROUNDED_KERNEL = "they hold rounded kernel values or features (a Cholesky factor, if implicit)"
NO_POINT = "no point was found that meets every constraint exactly"
NO_MULTIPLIERS = "no multipliers were found that are exactly dual feasible"
NOT_CONVEX = "P is not proven positive semidefinite in variables that lack a lower or upper bound"
RAISED = "P's diagonal is raised by a rounding error, which makes it diagonally dominant"
DEPTH = 1e-12  # far above rounding, which the exact repairs move by, and far below what matters
LEAST_SIZE = 1e-3  # of the largest row: a cone whose slack is 0 must be entered too
MOST_LAYERS = 8  # slacks of slacks go a few deep; a longer chain is left to elimination


def bounds_on_standard_form(
    model: Formulation, point: QPPoint, x: Fractions, y: Fractions, progress: Progress
) -> tuple[float, float, float, str]:
    """Return the fields of a Certificate, given the point's x and y as exact fractions."""
    qp, monitor = point.qp, Monitor(progress)
    if qp.cones:
        x, y = _inside_the_cones(point, monitor)
    m, notes, distance = diagonal_lower_bound(qp.P), [SUBJECT], math.inf
    low, obstacle = _lower_bound(qp, x, y, m, monitor)
    if obstacle == NOT_CONVEX and (P := made_dominant(qp.P, np.flatnonzero(m < 0))) is not None:
        qp, m = replace(qp, P=P), diagonal_lower_bound(P)
        low, obstacle = _lower_bound(qp, x, y, m, monitor)
        notes.append(RAISED)
    linear = np.flatnonzero(~qp.is_curved)
    region = Region(sp.csr_array(qp.A)[linear], qp.u[linear], qp.is_equality[linear])
    feasible = _made_feasible(region, x, np.abs(qp.P.diagonal()), monitor)
    high = None if feasible is None else proof.upper_bound(qp, feasible)

    if _has_rounded_kernel(model):
        notes.append(ROUNDED_KERNEL)
    sides = ("lower", "upper") if qp.sign > 0 else ("upper", "lower")
    if low is None:
        notes.append(f"there is no {sides[0]} bound, as {obstacle}")
    if high is None:
        notes.append(f"there is no {sides[1]} bound, as {NO_POINT}")
    if low is not None and (m < 0).any():
        notes.append("P may be indefinite by rounding, which the bounds allow for")
    elif low is not None and high is not None and feasible is not None:
        distance = _w_distance(model, point, feasible, m, high - low)
    lower, upper = 0.0 - _rounded_up(None if low is None else -low), _rounded_up(high)
    if qp.sign < 0:
        lower, upper = 0.0 - upper, 0.0 - lower
    return lower, upper, distance, "; ".join(notes)


def _inside_the_cones(point: QPPoint, monitor: Monitor) -> tuple[Fractions, Fractions]:
    """Return a nearly optimal x and y whose slack and multipliers are just inside their cones.

    No float64 point lies exactly on a curved boundary. So the problem is solved again, with each
    cone moved inwards by DEPTH times its size. A cone whose multiplier is 0 keeps that.
    """
    qp, sums, inward = point.qp, point.sums, np.zeros(len(point.y))
    for cone in qp.cones:
        inward[cone.rows] = DEPTH * cone.interior_point()
    slack_sizes = np.maximum(sums.excess_sizes, LEAST_SIZE * sums.excess_sizes.max())
    lift = inward * sums.y_sizes
    moved = replace(qp, u=qp.u - inward * slack_sizes, q=qp.q + lift @ qp.A)
    attempts = refined_with_cones(moved, point, monitor)
    best = next((each for each in attempts if each.kkt_verdict.tolerance <= DEFAULT_TOL), point)
    return fractions(np.nan_to_num(best.x)), fractions(np.nan_to_num(best.y + lift))


def _lower_bound(
    qp: StandardForm, x: Fractions, y: Fractions, m: Fractions, monitor: Monitor
) -> tuple[fmpq | None, str]:
    """Return a lower bound on the minimum or None, and the reason to give if it is None."""
    no_low, no_high = (np.array([end is None for end in ends]) for ends in proof.box(qp))
    if ((m < 0) & (no_low | no_high)).any():
        return None, NOT_CONVEX
    # The checker keeps x within its bounds, which does at least as well as their multipliers.
    is_kept = (sp.csr_array(qp.A) != 0).sum(axis=1) > 1
    kept = np.flatnonzero(np.where(qp.is_curved, tied(qp.cones, y != 0), is_kept))
    region = _dual_points(qp, kept, (m == 0) & no_low, (m == 0) & no_high)
    start = np.append(x, np.where(~qp.is_inequality | (y > 0), y, fmpq())[kept])
    found = _made_feasible(region, start, np.append(np.abs(qp.P.diagonal()), 0.0 * kept), monitor)
    if found is None:
        return None, NO_MULTIPLIERS
    y = 0 * y
    y[kept] = found[len(x) :]
    return proof.lower_bound(qp, found[: len(x)], y, m), NO_MULTIPLIERS


def _dual_points(qp: StandardForm, kept: Index, can_fall: Mask, can_rise: Mask) -> Region:
    """Return the set of (z, y) that give a finite lower bound.

    They have y ≥ 0 on the inequalities, and Pz + q + Aᵀy ≤ 0 where x can fall without limit, and ≥
    0 where it can rise. y holds the multipliers of the `kept` rows only.
    """
    unbounded, directions = np.flatnonzero(can_fall | can_rise), np.where(can_fall, 1.0, -1.0)
    gradient = sp.diags_array(directions) @ sp.hstack([qp.P, sp.csr_array(qp.A)[kept].T])
    signed = len(qp.q) + np.flatnonzero(qp.is_inequality[kept])
    signs = -sp.eye_array(gradient.shape[1], format="csr")[signed]
    return Region(
        sp.csr_array(sp.vstack([sp.csr_array(gradient)[unbounded], signs])),
        np.append(-(directions * qp.q)[unbounded], 0.0 * signed),
        np.append((can_fall & can_rise)[unbounded], np.zeros(len(signed), dtype=bool)),
    )


def _has_rounded_kernel(model: Formulation) -> bool:
    """Return whether the standard form holds computed kernel values or features, not X itself."""
    return bool(model.training_sets) and not (model.is_over_features and model.kernel == Linear())


def _w_distance(
    model: Formulation, point: QPPoint, feasible: Fractions, m: Fractions, gap: fmpq
) -> float:
    """Return a bound on ‖w − w*‖, or ∞ unless m > 0 on the columns of w.

    A feasible x has ½Σmⱼ(xⱼ − xⱼ*)² ≤ gap. The distance from the solution's w to that of x is
    added.
    """
    entries = range(len(feasible))
    columns = [j for name, _ in model.plane_names for j in entries[point.qp.variables[name]]]
    if not columns or not min(m[columns]) > 0 or not np.isfinite(point.x).all():
        return math.inf
    difference = fractions(point.x[columns]) - feasible[columns]
    radius = arb(difference @ difference).sqrt() + arb(2 * gap / min(m[columns])).sqrt()
    if isinstance(model.kernel, Linear) and model.kernel.gamma != 1:  # w is √γ·w_features, rounded
        rounding = arb(ROUNDING) * arb(sum(abs(fractions(point.x[columns]))))
        radius = (radius + rounding) * arb(model.kernel.gamma).sqrt()
    return above(radius)


def _rounded_up(value: fmpq | None) -> float:
    """Return the least float64 that is not below the value, or ∞ for None."""
    most = Fraction(np.finfo(float).max)
    if value is None or (exact := as_fraction(value)) > most:
        return math.inf
    nearest = float(max(exact, -most))
    return nearest if nearest >= exact else math.nextafter(nearest, math.inf)


class SlackLayer(NamedTuple):
    """Rows, each with the column and entry of a variable that can meet it and violate no other."""

    rows: Index
    columns: Index
    entries: Vector


def peeled(region: Region, curvature: Vector) -> tuple[list[SlackLayer], Mask]:
    """Return the rows that slack-like variables can always meet, and a mask of the other rows.

    Such a variable is in one row only, or in inequalities only and with one sign. Removing its rows
    may make more variables slack-like, so the rows come in layers, outermost first. A row takes the
    variable with the least curvature/entry², whose move costs least.
    """
    M, layers = sp.coo_array(region.M), []
    remaining, width = np.ones(len(region.b), dtype=bool), M.shape[1]
    for _ in range(MOST_LAYERS):
        live = remaining[M.row] & (M.data != 0)
        i, j, entries = M.row[live], M.col[live], M.data[live]
        up, down = (
            np.bincount(j[region.equal[i] | (sign * entries > 0)], minlength=width)
            for sign in (1, -1)
        )
        usable = ((up == 0) | (down == 0) | (np.bincount(j, minlength=width) == 1))[j]
        if not usable.any():
            break
        i, j, entries = i[usable], j[usable], entries[usable]
        order = np.lexsort((-np.abs(entries), np.sqrt(curvature[j]) / np.abs(entries), i))
        chosen = order[np.unique(i[order], return_index=True)[1]]
        layers.append(SlackLayer(i[chosen], j[chosen], entries[chosen]))
        remaining[i] = False
    return layers, remaining


def _made_feasible(
    region: Region, start: Fractions, curvature: Vector, monitor: Monitor
) -> Fractions | None:
    """Return a point near `start` that is exactly in the region, or None if none is found.

    The coupled rows are met by elimination, and then each other row by its slack-like variable.
    """
    layers, remaining = peeled(region, curvature)
    M, z = sp.csr_array(region.M), start.copy()
    rows = np.flatnonzero(remaining)
    excess = product(M[rows], z) - fractions(region.b[rows])
    if (excess > 0).any() or (excess[region.equal[rows]] != 0).any():
        columns = np.flatnonzero((M[rows] != 0).sum(axis=0))
        if len(columns) == 0:
            return None
        coupled = Region(M[rows][:, columns], region.b[rows], region.equal[rows])
        if (found := _eliminated(coupled, rounded(z[columns]), monitor)) is None:
            return None
        z[columns] = found
    for layer in reversed(layers):
        excess = product(M[layer.rows], z) - fractions(region.b[layer.rows])
        moves: dict[int, fmpq] = {}
        for i, j, entry, violation in zip(*layer, excess, strict=True):
            if violation > 0 or region.equal[i]:
                moves[j] = max(moves.get(j, fmpq()), -violation / rational(entry), key=abs)
        for j, move in moves.items():
            z[j] += move
        monitor.count_step()
    return z


def _eliminated(region: Region, hint: Vector, monitor: Monitor) -> Fractions | None:
    """Return an exact point of the region, near the hint if possible, or None.

    Elimination moves the largest entries first, so each variable is scaled by its effect on the
    rows.
    """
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
