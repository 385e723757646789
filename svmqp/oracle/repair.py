"""Move a point into a polyhedron, exactly and not far. Nothing here needs to be trusted."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from flint import fmpq

from svmqp.optimality.general_certificates import Polyhedron
from svmqp.optimality.qp_bounds import Fractions, fractions, product
from svmqp.problem.exact_terms import rational
from svmqp.solving.general.exact_point import exact_point
from svmqp.solving.monitor import Monitor
from svmqp.support.arrays import Index, Mask, Vector
from svmqp.support.extended import rounded

MOST_LAYERS = 8  # slacks of slacks go a few deep; a longer chain is left to elimination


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
