"""The built-in cases. An id keeps its data and settings in every release."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from svmqp.kernels import Cauchy, Gaussian, Kernel, Laplacian, Linear, Polynomial
from svmqp.machines.c_svc import LOSSES
from svmqp.problem.instance import INTERCEPTS
from svmqp.support.arrays import Matrix, Vector
from svmqp.support.errors import InputError
from svmqp.support.inputs import one_of
from svmqp.testing.case import Case

LINEAR, GAUSSIAN, HARD = Linear(), Gaussian(gamma=0.5), math.inf


def cases(
    *tags: str, exclude: str | Iterable[str] = (), loss: str = "hinge", intercept: str = "free"
) -> list[Case]:
    """The cases that have all of `tags` and none of `exclude`, posed with this loss and intercept.

    Each has its kernel's name and "soft" or "hard" as tags, and then "easy" or what is nasty
    about it. "not_separable" has no answer: a solver should raise or return None.
    """
    loss, intercept = one_of("loss", loss, LOSSES), one_of("intercept", intercept, INTERCEPTS)
    exclude = {exclude} if isinstance(exclude, str) else set(exclude)
    suite = []
    for name, kind, (X, y), C, kernel in _recipes():
        own = {kind, type(kernel).__name__.lower(), "hard" if C == HARD else "soft"}
        X, y = np.array(X, dtype=float), np.array(y, dtype=float)
        suite.append(Case(name, frozenset(own), X, y, C, kernel, loss, intercept))
    known = sorted(set().union(*(case.tags for case in suite)))
    for tag in (*tags, *exclude):
        if tag not in known:
            raise InputError(f"No case has the tag {tag!r}. The tags are {', '.join(known)}.")
    return [case for case in suite if case.tags >= set(tags) and not case.tags & exclude]


def _recipes() -> Iterator[tuple[str, str, tuple[Any, Any], float, Kernel]]:
    X, y = _clouds(60, 3, gap=0.9, seed=1)
    apart, plane = _clouds(40, 2, gap=3.0, seed=2), _clouds(50, 2, gap=0.8, seed=3)
    steps, halves = [[0], [1], [3], [4]], [-1, -1, 1, 1]
    yield "overlap", "easy", (X, y), 1.0, LINEAR
    yield "overlap_small_C", "easy", plane, 0.1, LINEAR
    yield "separable", "easy", apart, 2.0, LINEAR
    yield "gaussian", "easy", (X, y), 2.0, GAUSSIAN
    yield "polynomial", "easy", plane, 0.5, Polynomial(2, gamma=0.5, offset=1)
    yield "laplacian", "easy", plane, 2.0, Laplacian(gamma=0.5)
    yield "cauchy", "easy", plane, 2.0, Cauchy(sigma=1.5)
    yield "hard_margin", "easy", apart, HARD, LINEAR
    xor = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [-1, 1, 1, -1]
    yield "xor", "easy", xor, HARD, Polynomial(2, offset=1)
    yield "two_points", "degenerate", ([[0, 1], [2, 1]], [-1, 1]), 1.0, LINEAR
    square = [[0, 0], [0, 2], [2, 0], [2, 2]]
    yield "alpha_not_unique", "degenerate", (square, halves), 10.0, LINEAR
    yield "zero_w", "degenerate", ([[-1], [0], [1]], [-1, 1, -1]), 1.0, LINEAR
    yield (
        "zero_row_and_column",
        "degenerate",
        ([[0, 0], [1, 0], [3, 0], [4, 0]], halves),
        1.0,
        LINEAR,
    )
    yield "no_free_vector", "no_free_vector", ([[0], [1], [2], [6]], halves), 0.01, LINEAR
    yield "bounded_vectors", "degenerate", ([[0], [2], [3], [4]], [-1, 1, -1, 1]), 1.0, LINEAR
    twice = np.vstack([X, X[:20]])
    yield "duplicates", "duplicates", (twice, np.append(y, y[:20])), 1.0, LINEAR
    yield "conflicting_duplicates", "duplicates", (twice, np.append(y, -y[:20])), 1.0, GAUSSIAN
    yield "offset_5000", "offset", (np.add(steps, 5000), halves), 1.0, LINEAR
    yield "offset_gaussian", "offset", (X + 2.0**20, y), 1.0, GAUSSIAN
    yield "unscaled", "unscaled", (X * [2.0**-6, 1, 2.0**9], y), 1.0, LINEAR
    rare = (y < 0) | (np.arange(60) < 8)
    yield "unbalanced", "unbalanced", (X[rare], y[rare]), 1.0, LINEAR
    yield "tiny_C", "tiny_C", (X, y), 1e-6, LINEAR
    yield "huge_C", "huge_C", plane, 1e4, LINEAR
    yield "wide", "wide", _clouds(12, 400, gap=1.0, seed=4), 1.0, LINEAR
    yield "narrow_gap", "narrow_gap", ([[-1], [-(2.0**-10)], [2.0**-10], [1]], halves), HARD, LINEAR
    yield "not_separable", "not_separable", plane, HARD, LINEAR


def _clouds(n: int, d: int, gap: float, seed: int) -> tuple[Matrix, Vector]:
    """Two clouds off the origin, so that b matters. `RandomState` never changes its stream."""
    y = np.where(np.arange(n) % 2, 1.0, -1.0)
    X = np.random.RandomState(seed).standard_normal((n, d)) + gap * y[:, None] / math.sqrt(d) + 1
    return np.round(X * 256) / 256, y  # exact in float32 too
