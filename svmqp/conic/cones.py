"""The curved cones: second-order, exponential and power.

A problem with cones is: minimise ½xᵀPx + qᵀx subject to u − Ax ∈ K. One `Cone` object stands for
all cones of one kind and size in K, and its methods take a matrix with one line for each of them.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from flint import arb, fmpq
from numpy.typing import NDArray
from scipy.special import expit, xlogy

from svmqp.support.arrays import EPS, Index, Mask, Matrix, Vector
from svmqp.support.extended import precision, rational

Jacobians = NDArray[np.float64]  # one square matrix for each cone

MOST_STEPS = 200  # of a projection's search for its root, which usually takes under ten
HUGE = 1e100  # stands for an infinite end of that search
PROOF_BITS = 256


@dataclass(frozen=True, eq=False)
class Cone(ABC):
    """Closed convex cones K of one kind. Their dual cone is K* = {y: y·s ≥ 0 for all s in K}."""

    name: ClassVar[str]
    rows: Index
    """For each cone, its rows of A."""

    @abstractmethod
    def project(self, v: Matrix) -> tuple[Matrix, Jacobians]:
        """Return the nearest point of K to each line of v, and the derivative of that map."""

    def project_on_dual(self, v: Matrix) -> tuple[Matrix, Jacobians]:
        """Return the same for K*. By Moreau's decomposition, Π*(v) = v + Π(−v)."""
        nearest, jacobians = self.project(-v)
        return v + nearest, np.eye(v.shape[1]) - jacobians

    @abstractmethod
    def interior_point(self) -> Vector:
        """Return a vector of about unit length that is well inside both K and K*."""

    def from_dual(self) -> Jacobians:
        """Return, for each cone, the matrix T with y in K* just where Ty is in K."""
        return np.tile(np.eye(self.rows.shape[1]), (len(self.rows), 1, 1))

    def contains(self, v: Iterable[Iterable[fmpq]], *, dual: bool = False) -> Mask:
        """Return which lines of fractions are proven to be in K, or in K*. False proves nothing."""
        with precision(PROOF_BITS):
            return np.array([self._holds(k, list(line), dual) for k, line in enumerate(v)])

    @abstractmethod
    def _holds(self, k: int, v: list[fmpq], dual: bool) -> bool: ...

    def take(self, chosen: Mask) -> Self:
        """Return some of these cones."""
        return replace(self, rows=self.rows[chosen])


class SecondOrder(Cone):
    """The (t, v) with ‖v‖ ≤ t. It is its own dual."""

    name = "second-order"

    def project(self, v: Matrix) -> tuple[Matrix, Jacobians]:
        t, norm = v[:, 0], np.linalg.norm(v[:, 1:], axis=1)
        nearest, jacobians = _where_inside(v, norm <= t)
        if (outside := norm > np.abs(t)).any():
            t, norm = t[outside, None], norm[outside, None]
            ray = np.hstack([np.ones_like(t), v[outside, 1:] / norm]) / np.sqrt(2)
            normal = np.hstack([-ray[:, :1], ray[:, 1:]])
            around = np.eye(v.shape[1]) - _outer(ray) - _outer(normal)
            nearest[outside] = (t + norm) / np.sqrt(2) * ray
            jacobians[outside] = _outer(ray) + (1 + t / norm)[..., None] / 2 * around
        return nearest, jacobians

    def project_on_dual(self, v: Matrix) -> tuple[Matrix, Jacobians]:
        return self.project(v)

    def interior_point(self) -> Vector:
        return np.eye(1, self.rows.shape[1])[0]

    def _holds(self, k: int, v: list[fmpq], dual: bool) -> bool:
        return bool(v[0] >= 0 and sum((entry**2 for entry in v[1:]), fmpq()) <= v[0] ** 2)


class Exponential(Cone):
    """The closure of the (r, s, t) with s > 0 and s·exp(r/s) ≤ t."""

    name = "exponential"

    def project(self, v: Matrix) -> tuple[Matrix, Jacobians]:
        r, s, t = v.T
        with np.errstate(all="ignore"):
            inside = (s > 0) & (t > 0) & (r <= s * (np.log(t) - np.log(s)))
            opposite = (r > 0) & (t < 0) & (s - r <= r * (np.log(-t) - np.log(r)))
        nearest, jacobians = _where_inside(v, inside)
        flat = (r <= 0) & (s <= 0)  # the nearest point is on the face s = 0
        kept = np.column_stack([flat, np.zeros_like(flat), flat & (t > 0)])
        nearest[kept], jacobians[flat] = v[kept], kept[flat, None] * np.eye(3)
        if (curved := ~(inside | opposite | flat)).any():
            rho = self._ratio(*v[curved].T)
            low, high = np.exp(np.minimum(rho, 0)), np.exp(-np.maximum(rho, 0))
            ray = np.column_stack([rho * high, high, low])  # along (ρ, 1, eᵖ)
            normal = np.column_stack([low, (1 - rho) * low, -high])  # along (1, 1 − ρ, −e⁻ᵖ)
            turn = np.column_stack([high, 0 * rho, low]), np.column_stack([0 * rho, -low, high])
            nearest[curved], jacobians[curved] = _on_curved_face(v[curved], ray, normal, *turn)
        return nearest, jacobians

    @staticmethod
    def _ratio(r: Vector, s: Vector, t: Vector) -> Vector:
        """Return ρ = r/s at the nearest point, by Newton's method inside a bracket.

        Write the point as a(ρ, 1, eᵖ) + m(1, 1 − ρ, −e⁻ᵖ). Its first two entries give a and m,
        which must be positive, and the third is the equation. That is scaled by e^−|ρ| against
        overflow.
        """
        with np.errstate(all="ignore"):
            low = np.clip(np.where(r > 0, 1 - s / r, -HUGE), -HUGE, HUGE)
            high = np.clip(np.where(s > 0, r / s, HUGE), -HUGE, HUGE)
            rho, found, waiting = np.clip(0.0, low, high), np.empty(len(r)), np.arange(len(r))
            for _ in range(MOST_STEPS):
                a, m, q = (rho - 1) * r + s, r - rho * s, rho * (rho - 1) + 1
                up, down = np.exp(np.minimum(rho, 0)), np.exp(-np.maximum(rho, 0))
                parts = a * up * up, m * down * down, q * t * up * down
                excess = parts[0] - parts[1] - parts[2]
                slope = (a + r) * up * up + (m + s) * down * down - (2 * rho - 1) * t * up * down
                low, high = np.where(excess < 0, rho, low), np.where(excess > 0, rho, high)
                newton = rho - excess / (slope - np.sign(rho) * excess)
                is_done = (np.abs(newton - rho) <= EPS * (1 + np.abs(rho))) | (
                    np.abs(excess) <= EPS * sum(map(np.abs, parts))
                )
                is_done |= high - low <= 4 * EPS * (1 + np.abs(rho))
                found[waiting] = rho
                middle = np.sinh((np.arcsinh(low) + np.arcsinh(high)) / 2)
                middle = np.where(high - low < 1 + np.abs(rho), (low + high) / 2, middle)
                rho = np.where((low < newton) & (newton < high), newton, middle)
                if is_done.all():
                    break
                r, s, t, rho, low, high, waiting = (
                    each[~is_done] for each in (r, s, t, rho, low, high, waiting)
                )
        return found

    def interior_point(self) -> Vector:
        return np.array([-0.6, 0.4, 0.7])

    def from_dual(self) -> Jacobians:
        return super().from_dual() @ np.array([[1, -1, 0], [-1, 0, 0], [0, 0, 1]])

    def _holds(self, k: int, v: list[fmpq], dual: bool) -> bool:
        r, s, t = (v[0] - v[1], -v[0], v[2]) if dual else v
        if s <= 0 or t <= 0:
            return bool(s == 0 and r <= 0 and t >= 0)
        return bool(arb(r / s) <= arb(t / s).log())


@dataclass(frozen=True, eq=False)
class Power(Cone):
    """The (a, b, c) with a ≥ 0, b ≥ 0 and a^α·b^(1−α) ≥ |c|."""

    name = "power"
    alpha: Vector
    """Each cone's α, between 0 and 1."""

    def project(self, v: Matrix) -> tuple[Matrix, Jacobians]:
        weights, ab, c = np.column_stack([self.alpha, 1 - self.alpha]), v[:, :2], v[:, 2]
        with np.errstate(all="ignore"):
            inside = xlogy(weights, ab).sum(axis=1) >= np.log(np.abs(c))
            opposite = xlogy(weights, -ab / weights).sum(axis=1) >= np.log(np.abs(c))
        nearest, jacobians = _where_inside(v, inside)
        flat = (c == 0) & ~inside  # the nearest point is on an edge
        kept = flat[:, None] & (v > 0)
        nearest[kept], jacobians[flat] = v[kept], kept[flat, None] * np.eye(3)
        if (curved := ~(inside | opposite | flat)).any():
            weights, sign = weights[curved], np.sign(c[curved, None])
            ab, size = self._nearest(ab[curved], np.abs(c[curved, None]), weights)
            ray, normal = np.hstack([ab, sign * size]), np.hstack([-weights * size / ab, sign])
            turns = (
                np.hstack([part[:, :2] * weights[:, ::-1] * [way, -way], 0 * size])
                for part, way in ((ray, 1), (normal, -1))
            )
            nearest[curved], jacobians[curved] = _on_curved_face(v[curved], ray, normal, *turns)
        return nearest, jacobians

    @staticmethod
    def _nearest(ab: Matrix, c: Matrix, weights: Matrix) -> tuple[Matrix, Matrix]:
        """Return the nearest point's (a, b) and |c|, by Newton's method inside a bracket.

        If c shrinks to r, then a grows to the root of a(a − a₀) = α·r(c − r), and b likewise. The
        equation is a^α·b^(1−α) = r. The unknown is log(r/(c − r)), so that either part can be tiny.
        """
        tau, low, high = np.zeros_like(c), np.full_like(c, -230.0), np.full_like(c, 230.0)
        for _ in range(MOST_STEPS):
            share, rest = expit(tau), expit(-tau)
            product = weights * c * c * share * rest
            root = np.sqrt(ab * ab + 4 * product)
            grown = np.where(ab > 0, (ab + root) / 2, 2 * product / (root + np.abs(ab)))
            excess = (weights * np.log(grown / (c * share))).sum(axis=1, keepdims=True)
            rates = (weights * product / (root * grown)).sum(axis=1, keepdims=True)
            newton = tau - excess / (rates * (rest - share) - rest)
            low, high = np.where(excess > 0, tau, low), np.where(excess < 0, tau, high)
            is_done = (np.abs(excess) <= 2 * EPS) | (high - low <= 4 * EPS * (1 + np.abs(tau)))
            if (is_done := is_done | (newton == tau)).all():
                break
            step = np.where((low < newton) & (newton < high), newton, (low + high) / 2)
            tau = np.where(is_done, tau, step)
        return grown, c * share

    def interior_point(self) -> Vector:
        return np.array([0.7, 0.7, 0.0])

    def from_dual(self) -> Jacobians:
        divisors = np.column_stack([self.alpha, 1 - self.alpha, np.ones(len(self.alpha))])
        return super().from_dual() / divisors[:, None]

    def _holds(self, k: int, v: list[fmpq], dual: bool) -> bool:
        alpha = rational(self.alpha[k])
        a, b, c = (v[0] / alpha, v[1] / (1 - alpha), v[2]) if dual else v
        if a <= 0 or b <= 0 or c == 0:
            return bool(a >= 0 and b >= 0 and c == 0)
        return bool(arb(a / abs(c)).log() * alpha + arb(b / abs(c)).log() * (1 - alpha) >= 0)

    def take(self, chosen: Mask) -> Self:
        return replace(self, rows=self.rows[chosen], alpha=self.alpha[chosen])


def _outer(v: Matrix) -> Jacobians:
    return v[:, :, None] * v[:, None, :]


def _where_inside(v: Matrix, inside: Mask) -> tuple[Matrix, Jacobians]:
    """Return v and the identity where `inside`, and zeros elsewhere."""
    return np.where(inside[:, None], v, 0.0), inside[:, None, None] * np.eye(v.shape[1])


def _on_curved_face(
    v: Matrix, ray: Matrix, normal: Matrix, ray_rate: Matrix, normal_rate: Matrix
) -> tuple[Matrix, Jacobians]:
    """Return the projection on a cone in three dimensions, given the ray that it lands on.

    Here v = a·ray + m·normal. The Jacobian has the eigenvalue 1 along the ray, and 0 along the
    normal. At right angles to both it has p/(p + q), where p and q are the rates at which a·ray and
    m·normal turn that way.
    """
    lengths = [np.linalg.norm(each, axis=1, keepdims=True) for each in (ray, normal)]
    ray, normal = ray / lengths[0], normal / lengths[1]
    across = np.cross(ray, normal)
    a, m = (np.maximum((v * each).sum(axis=1, keepdims=True), 0) for each in (ray, normal))
    by_ray, by_normal = (
        size * np.abs((across * rate).sum(axis=1, keepdims=True)) / length
        for size, rate, length in zip((a, m), (ray_rate, normal_rate), lengths, strict=True)
    )
    share = by_ray / np.where(by_ray > 0, by_ray + by_normal, 1.0)
    return a * ray, _outer(ray) + share[..., None] * _outer(across)


def tied(cones: Sequence[Cone], sizes: NDArray[Any]) -> NDArray[Any]:
    """Return a size for each row of A, where every row of a cone gets the largest of that cone."""
    sizes = sizes.copy()
    for cone in cones:
        sizes[cone.rows] = sizes[cone.rows].max(axis=1, keepdims=True)
    return sizes


def block_diagonal(cones: Sequence[Cone], blocks: Iterable[Jacobians], length: int) -> sp.csr_array:
    """Return the matrix with these blocks on the cones' rows, and the identity on the others."""
    others = np.ones(length)
    matrix = sp.csr_array((length, length))
    for cone, block in zip(cones, blocks, strict=True):
        others[cone.rows] = 0
        i, j = np.broadcast_arrays(cone.rows[:, :, None], cone.rows[:, None, :])
        matrix += sp.csr_array((block.ravel(), (i.ravel(), j.ravel())), matrix.shape)
    return sp.csr_array(matrix + sp.diags_array(others))


def among(cones: Sequence[Cone], kept: Mask, first: int = 0) -> tuple[Cone, ...]:
    """Return the cones whose rows are kept, with the kept rows counted from `first`."""
    place = first + np.cumsum(kept) - 1
    left = (cone.take(kept[cone.rows[:, 0]]) for cone in cones)
    return tuple(replace(cone, rows=place[cone.rows]) for cone in left if len(cone.rows))
