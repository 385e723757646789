"""The built-in cases. An id keeps its data and settings in every release."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from typing import Any, NamedTuple

import numpy as np

from svmqp import machines
from svmqp.kernels import Cauchy, Gaussian, Kernel, Laplacian, Linear, Polynomial
from svmqp.machines.base import Classifier, Detector, Machine, Multiclass, Regressor, states_terms
from svmqp.support.arrays import Matrix, Vector
from svmqp.support.errors import InputError
from svmqp.support.inputs import one_of
from svmqp.testing.case import Case


def cases(
    *tags: str,
    exclude: str | Iterable[str] = (),
    loss: str = "hinge",
    intercept: str = "free",
    machine: str | type[Machine] = "CSVC",
) -> list[Case]:
    """Return the built-in test cases that have all of `tags` and none of `exclude`.

    Args:
        *tags: Each case is tagged with its kernel's name, with "soft" or "hard", and with "easy"
            or what makes it difficult. "not_separable" has no answer: a solver should raise or
            return None.
        exclude: A tag, or several.
        loss: The loss to pose the cases with, if the machine has a choice.
        intercept: The kind of intercept to pose them with.
        machine: A class from `svmqp.machines`, its name, or your own class. Each case sets its
            parameters, and has them in `case.machine`. A machine without terms gets the cases
            that its primal can be declared on.

    Raises:
        InputError: A tag or machine is unknown, or the machine lacks this loss or intercept,
            or it can be declared on no case, as when it reads extra or unlabelled rows.
    """
    suite = list(_posed(_machine_class(machine), loss, intercept))
    return tagged(suite if states_terms(suite[0].machine) else _declarable(suite), tags, exclude)


def _declarable(suite: list[Case]) -> list[Case]:
    """Return the cases that the machine's primal takes. It may want two classes, for example."""
    found, errors = [], []
    for case in suite:
        try:
            case.formulation.declaration  # noqa: B018
            found.append(case)
        except ValueError as error:
            errors.append(error)
    if not found:
        raise InputError(
            f"The kit's cases have only X and y, and {suite[0].machine.title} takes none of them. "
            "Pose it on your own data, and give that to assert_optimal or audit. "
            f"The first case gave: {errors[0]}"
        ) from errors[0]
    return found


def tagged(suite: list[Case], tags: Sequence[str], exclude: str | Iterable[str]) -> list[Case]:
    """Return the cases of `suite` that have all of `tags` and none of `exclude`."""
    exclude = {exclude} if isinstance(exclude, str) else set(exclude)
    known = sorted(set().union(*(case.tags for case in suite)))
    for tag in (*tags, *exclude):
        if tag not in known:
            raise InputError(f"No case has the tag {tag!r}. The tags are {', '.join(known)}.")
    return [case for case in suite if case.tags >= set(tags) and not case.tags & exclude]


def _machine_class(machine: Any) -> Any:
    if isinstance(machine, str):
        machine = machines.BUILT_IN[one_of("machine", machine, tuple(machines.BUILT_IN))]
    if not (isinstance(machine, type) and issubclass(machine, tuple(RECIPES))):
        raise InputError(
            "machine must be a machine's class or name, such as 'NuSVR', since each case sets its "
            f"own parameters. It is {machine!r}."
        )
    return machine


def _posed(kind: type[Machine], loss: str, intercept: str) -> Iterator[Case]:
    """Yield a Case for each recipe that applies to this class of machine."""
    intercept = one_of("intercept", intercept, tuple(kind.intercepts))
    parameters = {field.name for field in fields(kind)}
    if loss != "hinge" and "loss" not in parameters:
        raise InputError(f"{kind.__name__} has no choice of loss. Leave loss out.")
    is_c_svc = kind is machines.CSVC  # it alone has a hard margin, and ids without a prefix
    for recipe in next(made for task, made in RECIPES.items() if issubclass(kind, task))():
        hard = math.isinf(recipe.C)
        if (hard and not is_c_svc) or (recipe.needs and recipe.needs not in parameters):
            continue
        settings = {k: v for k, v in recipe._asdict().items() if k in parameters}
        machine = kind(**settings | ({} if loss == "hinge" else {"loss": loss}))
        X, y = recipe.data
        yield Case(
            recipe.name if is_c_svc else f"{kind.__name__}_{recipe.name}",
            frozenset(
                {recipe.kind, type(recipe.kernel).__name__.lower(), "hard" if hard else "soft"}
            ),
            np.array(X, dtype=float),
            None if y is None else np.array(y, dtype=float),
            settings.get("C", 1.0),
            recipe.kernel,
            loss if is_c_svc else getattr(machine, "loss", loss),
            intercept,
            template=None if is_c_svc else machine,
        )


LINEAR, GAUSSIAN, HARD = Linear(), Gaussian(gamma=0.5), math.inf


class Recipe(NamedTuple):
    """The data and parameters of a case. A machine takes those of the parameters that it has."""

    name: str
    kind: str
    data: tuple[Any, Any]
    C: float
    kernel: Kernel
    nu: float = 0.5
    epsilon: float = 0.25
    tau: float = 0.75
    needs: str | None = None
    """The parameter that the case is about. A machine without it does not get the case."""


def classification() -> Iterator[Recipe]:
    X, y = _clouds(60, 3, gap=0.9, seed=1)
    apart, plane = _clouds(40, 2, gap=3.0, seed=2), _clouds(50, 2, gap=0.8, seed=3)
    steps, halves = [[0], [1], [3], [4]], [-1, -1, 1, 1]
    yield Recipe("overlap", "easy", (X, y), 1.0, LINEAR)
    yield Recipe("overlap_small_C", "easy", plane, 0.1, LINEAR)
    yield Recipe("separable", "easy", apart, 2.0, LINEAR)
    yield Recipe("gaussian", "easy", (X, y), 2.0, GAUSSIAN)
    yield Recipe("polynomial", "easy", plane, 0.5, Polynomial(2, gamma=0.5, offset=1))
    yield Recipe("laplacian", "easy", plane, 2.0, Laplacian(gamma=0.5))
    yield Recipe("cauchy", "easy", plane, 2.0, Cauchy(sigma=1.5))
    yield from _with_vectors_at_the_ends(X, y, -y * (X - 1).sum(axis=1))
    yield Recipe("hard_margin", "easy", apart, HARD, LINEAR)
    xor = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [-1, 1, 1, -1]
    yield Recipe("xor", "easy", xor, HARD, Polynomial(2, offset=1))
    yield Recipe("two_points", "degenerate", ([[0, 1], [2, 1]], [-1, 1]), 1.0, LINEAR)
    square = [[0, 0], [0, 2], [2, 0], [2, 2]]
    yield Recipe("alpha_not_unique", "degenerate", (square, halves), 10.0, LINEAR)
    yield Recipe("zero_w", "degenerate", ([[-1], [0], [1]], [-1, 1, -1]), 1.0, LINEAR)
    with_zeros = [[0, 0], [1, 0], [3, 0], [4, 0]], halves
    yield Recipe("zero_row_and_column", "degenerate", with_zeros, 1.0, LINEAR)
    yield Recipe("no_free_vector", "no_free_vector", ([[0], [1], [2], [6]], halves), 0.01, LINEAR)
    alternating = [[0], [2], [3], [4]], [-1, 1, -1, 1]
    yield Recipe("bounded_vectors", "degenerate", alternating, 1.0, LINEAR)
    twice = np.vstack([X, X[:20]])
    yield Recipe("duplicates", "duplicates", (twice, np.append(y, y[:20])), 1.0, LINEAR)
    conflict = twice, np.append(y, -y[:20])
    yield Recipe("conflicting_duplicates", "duplicates", conflict, 1.0, GAUSSIAN)
    yield Recipe("offset_5000", "offset", (np.add(steps, 5000), halves), 1.0, LINEAR)
    yield Recipe("offset_gaussian", "offset", (X + 2.0**20, y), 1.0, GAUSSIAN)
    yield Recipe("unscaled", "unscaled", (X * [2.0**-6, 1, 2.0**9], y), 1.0, LINEAR)
    rare = (y < 0) | (np.arange(60) < 8)
    yield Recipe("unbalanced", "unbalanced", (X[rare], y[rare]), 1.0, LINEAR, nu=0.2)
    yield Recipe("tiny_C", "tiny_C", (X, y), 1e-6, LINEAR, needs="C")
    yield Recipe("huge_C", "huge_C", plane, 1e4, LINEAR, needs="C")
    yield Recipe("wide", "wide", _clouds(12, 400, gap=1.0, seed=4), 1.0, LINEAR)
    narrow = [[-1], [-(2.0**-10)], [2.0**-10], [1]], halves
    yield Recipe("narrow_gap", "narrow_gap", narrow, HARD, LINEAR)
    yield Recipe("not_separable", "not_separable", plane, HARD, LINEAR)
    lopsided = [[0], [1], [2], [4]], [-1, -1, -1, 1]
    yield Recipe("nu_at_its_bound", "extreme_nu", lopsided, 1.0, LINEAR, needs="nu")
    yield Recipe("nu_of_one", "extreme_nu", plane, 1.0, GAUSSIAN, nu=1.0, needs="nu")
    mixed = [[0, 0], [4, 1], [1, 3], [3, 4], [2, 0], [0, 2], [4, 3], [2, 5]], [1] * 4 + [-1] * 4
    yield Recipe("nu_too_small", "zero_optimum", mixed, 1.0, LINEAR, nu=0.25, needs="nu")


def multiclass() -> Iterator[Recipe]:
    for recipe in classification():
        X, y = recipe.data
        yield recipe._replace(data=(X, np.greater(y, 0)))
    X, y = _wave(45, 2, seed=8)
    ranks = X, np.digitize(y, np.quantile(y, [1 / 3, 2 / 3]))
    yield Recipe("three_classes", "easy", ranks, 1.0, LINEAR)
    yield Recipe("three_classes_gaussian", "easy", ranks, 2.0, GAUSSIAN)


def regression() -> Iterator[Recipe]:
    X, y = _wave(50, 3, seed=5)
    curve, line = _wave(40, 1, seed=6), [[0], [1], [2], [3]]
    yield Recipe("linear", "easy", (X, y), 1.0, LINEAR)
    yield Recipe("linear_small_C", "easy", curve, 0.1, LINEAR, nu=0.3, epsilon=0.5, tau=0.25)
    yield Recipe("gaussian", "easy", (X, y), 2.0, GAUSSIAN)
    yield Recipe("polynomial", "easy", curve, 0.5, Polynomial(3, gamma=0.5, offset=1), nu=0.7)
    yield Recipe("laplacian", "easy", curve, 2.0, Laplacian(gamma=0.5))
    yield Recipe("cauchy", "easy", curve, 2.0, Cauchy(sigma=1.5))
    yield from _with_vectors_at_the_ends(X, y, np.abs(y - 3 - X.sum(axis=1) / math.sqrt(3)))
    yield Recipe("no_tube", "degenerate", (X, y), 1.0, GAUSSIAN, nu=1.0, epsilon=0.0)
    yield Recipe("exact_line", "degenerate", (line, [1, 3, 5, 7]), 10.0, LINEAR)
    yield Recipe("constant_targets", "zero_optimum", (line, [2] * 4), 1.0, LINEAR)
    inside = line, [0, 0, 0, 0.375]
    yield Recipe("tube_holds_every_target", "zero_optimum", inside, 1.0, LINEAR, needs="epsilon")
    yield Recipe("no_free_vector", "no_free_vector", (line, [0, 1, 4, 9]), 0.01, LINEAR)
    twice = np.vstack([X, X[:20]])
    yield Recipe("duplicates", "duplicates", (twice, np.append(y, y[:20])), 1.0, LINEAR)
    conflict = twice, np.append(y, y[:20] + 1)
    yield Recipe("conflicting_duplicates", "duplicates", conflict, 1.0, GAUSSIAN)
    yield Recipe("offset_5000", "offset", (np.add(line, 5000), [0, 1, 3, 4]), 1.0, LINEAR)
    yield Recipe("offset_gaussian", "offset", (X + 2.0**20, y), 1.0, GAUSSIAN)
    yield Recipe("targets_far_from_zero", "offset", (X, y + 2.0**30), 1.0, LINEAR)
    yield Recipe("unscaled", "unscaled", (X * [2.0**-6, 1, 2.0**9], y), 1.0, LINEAR)
    for name, unit in (("tiny_targets", 2.0**-20), ("huge_targets", 2.0**20)):
        yield Recipe(name, "unscaled", (X, y * unit), unit, GAUSSIAN, epsilon=unit / 4)
    yield Recipe("tiny_C", "tiny_C", (X, y), 1e-6, LINEAR, needs="C")
    yield Recipe("huge_C", "huge_C", curve, 1e4, LINEAR, needs="C")
    yield Recipe("wide", "wide", _wave(12, 400, seed=7), 1.0, LINEAR)


def detection() -> Iterator[Recipe]:
    X, plane = _clouds(60, 3, gap=0.9, seed=1)[0], _clouds(50, 2, gap=0.8, seed=3)[0]
    square, line = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [[1], [2], [3], [4]]
    for name, kind, rows, kernel, nu in (
        ("linear", "easy", X + 2, LINEAR, 0.375),
        ("gaussian", "easy", X, GAUSSIAN, 0.375),
        ("gaussian_small_nu", "easy", plane, GAUSSIAN, 0.125),
        ("polynomial", "easy", plane + 1, Polynomial(2, gamma=0.5, offset=1), 0.25),
        ("laplacian", "easy", plane, Laplacian(gamma=0.5), 0.25),
        ("cauchy", "easy", plane, Cauchy(sigma=1.5), 0.25),
        ("origin_inside", "degenerate", square, LINEAR, 0.5),
        ("one_point", "degenerate", [[1, 2]] * 4, GAUSSIAN, 0.5),
        ("no_free_vector", "no_free_vector", line, LINEAR, 0.5),
        ("duplicates", "duplicates", np.vstack([X, X[:20]]), GAUSSIAN, 0.25),
        ("offset_gaussian", "offset", X + 2.0**20, GAUSSIAN, 0.25),
        ("unscaled", "unscaled", (X + 2) * [2.0**-6, 1, 2.0**9], LINEAR, 0.375),
        ("wide_kernel", "unscaled", X, Gaussian(gamma=2.0**-14), 0.375),
        ("tiny_nu", "extreme_nu", line, Gaussian(gamma=math.log(2)), 1e-4),
        ("nu_of_one", "extreme_nu", plane[:32], GAUSSIAN, 1.0),
        ("wide", "wide", _clouds(12, 400, gap=1.0, seed=4)[0], LINEAR, 0.5),
    ):
        yield Recipe(name, kind, (rows, None), 1 / (nu * len(rows)), kernel, nu)  # SVDD's C is 1/νn
    for recipe in _with_vectors_at_the_ends(X + 2, None, -X.sum(axis=1)):
        yield recipe._replace(C=1 / (recipe.nu * len(X)))


def _with_vectors_at_the_ends(X: Matrix, y: Vector | None, oddness: Vector) -> Iterator[Recipe]:
    """Yield easy cases that begin and end with the two oddest rows, which are support vectors.

    A loop that misses its first or last row then gives a wrong answer.
    """
    second, first = np.argsort(oddness)[-2:]
    order = [second, *np.delete(np.arange(len(X)), [first, second]), first]
    data = X[order], None if y is None else y[order]
    for kernel in (LINEAR, GAUSSIAN, Polynomial(2, gamma=0.5, offset=1)):
        yield Recipe(f"ends_{type(kernel).__name__.lower()}", "easy", data, 1.0, kernel)


def _wave(n: int, d: int, seed: int) -> tuple[Matrix, Vector]:
    """Return rows and targets: a slope, a sine and noise, off the origin so that b matters."""
    random = np.random.RandomState(seed)
    X, noise = random.standard_normal((n, d)) + 1, random.standard_normal(n)
    y = 3 + X.sum(axis=1) / math.sqrt(d) + np.sin(2 * X[:, 0]) + noise / 2
    return np.round(X * 256) / 256, np.round(y * 256) / 256


def _clouds(n: int, d: int, gap: float, seed: int) -> tuple[Matrix, Vector]:
    """Return rows and labels: two Gaussian clouds, off the origin so that b matters.

    `RandomState` is used because its stream never changes.
    """
    y = np.where(np.arange(n) % 2, 1.0, -1.0)
    X = np.random.RandomState(seed).standard_normal((n, d)) + gap * y[:, None] / math.sqrt(d) + 1
    return np.round(X * 256) / 256, y  # exact in float32 too


RECIPES = {
    Classifier: classification,
    Multiclass: multiclass,
    Regressor: regression,
    Detector: detection,
}
