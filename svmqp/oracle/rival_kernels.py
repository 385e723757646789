"""Causes that change the kernel. Only α can show them, since w is stated in our features."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from svmqp.kernels import Cauchy, Gaussian, Kernel, Laplacian, Linear, Polynomial, Radial
from svmqp.oracle.candidate import Claim, Finding
from svmqp.oracle.hypothesis import Hypothesis, best_value, better_value, solves_with
from svmqp.oracle.scoring import is_feasible, own_error
from svmqp.problem.instance import Instance
from svmqp.results.solution import Solution
from svmqp.support.arrays import Vector, squared_norms

DEGREES = range(1, 7)  # higher ones are hardly used
FEWEST_VALUES, FEWEST_ROWS = 4, 10  # to tell a kernel by α's values, or by its support alone
COARSE = 6  # an α with no more values than this, its bounds included, fits many problems
# Each by its γ.
FAMILIES: dict[type, Callable[[float], Kernel]] = {
    Gaussian: lambda gamma: Gaussian(gamma=gamma),
    Laplacian: lambda gamma: Laplacian(gamma=gamma),
    Cauchy: lambda gamma: Cauchy(sigma=gamma**-0.5 if gamma else 0.0),
}


def other_degree(claim: Claim, optimum: Solution) -> Iterator[Hypothesis]:
    kernel = optimum.evaluation.instance.kernel
    if type(kernel) is Polynomial and _may_be_the_kernel(claim, optimum):
        for degree in (degree for degree in DEGREES if degree != kernel.degree):
            finding = solves_with("wrong_degree", "degree", degree, kernel.degree)
            yield _under(replace(kernel, degree=degree), finding, claim, optimum)


def other_kernel_scale(claim: Claim, optimum: Solution) -> Iterator[Hypothesis]:
    """A linear kernel has no width: its γ is another C in disguise."""
    kernel = optimum.evaluation.instance.kernel
    if type(kernel) in (*FAMILIES, Polynomial) and getattr(kernel, "degree", None) != 1:
        name = "sigma" if isinstance(kernel, Cauchy) else "gamma"
        yield from _other_value("wrong_kernel_scale", name, claim, optimum)


def other_offset(claim: Claim, optimum: Solution) -> Iterator[Hypothesis]:
    if type(optimum.evaluation.instance.kernel) is Polynomial:
        yield from _other_value("wrong_offset", "offset", claim, optimum)


def usual_kernel(claim: Claim, optimum: Solution) -> Iterator[Hypothesis]:
    """Another family, with the problem's own γ or with LIBSVM's default."""
    data = optimum.evaluation.instance
    if not _may_be_the_kernel(claim, optimum):
        return
    gammas = dict.fromkeys([_gamma(data.kernel), 1 / data.X.shape[1]])
    kernels = [Linear(), *(make(gamma) for make in FAMILIES.values() for gamma in gammas)]
    if type(data.kernel) is not Polynomial:
        kernels += [
            Polynomial(degree, gamma=gamma, offset=offset)
            for degree in (2, 3)
            for gamma in gammas
            for offset in (0, 1)
        ]
    others = (kernel for kernel in kernels if type(kernel) is not type(data.kernel))
    yield _other_family(min(others, key=partial(_error, claim, data)), claim, optimum)


def other_kernel(claim: Claim, optimum: Solution) -> Iterator[Hypothesis]:
    """Another radial family, at any width."""
    data = optimum.evaluation.instance
    if not _may_be_the_kernel(claim, optimum):
        return
    spread = float(np.mean(squared_norms(data.X - data.X[[0] * data.n]))) or 1.0
    for family, make in FAMILIES.items():
        if type(data.kernel) is not family:
            centre = spread ** (-0.5 if family is Laplacian else -1)
            gamma, _ = best_value(lambda g, make=make: _error(claim, data, make(g)), centre)  # type: ignore[misc]
            yield _other_family(make(gamma), claim, optimum)


def _may_be_the_kernel(claim: Claim, optimum: Solution) -> bool:
    """A kernel is no part of α's constraints, so it cannot explain a violation of them."""
    data = optimum.evaluation.instance
    return (
        isinstance(data.kernel, Polynomial | Radial)
        and claim.coef is not None
        and not (claim.w is not None and isinstance(data.kernel, Linear))
        and is_feasible(claim, optimum.evaluation)
        and _is_distinctive(data.row_sums(claim.coef), data)
    )


def _is_distinctive(coef: Vector, data: Instance) -> bool:
    """A uniform α is optimal for any narrow kernel, and a few bounds for some kernel or other."""
    values = _values(coef, data)
    return len(values) >= FEWEST_VALUES or (data.included.sum() >= FEWEST_ROWS and values[0] == 0)


def is_coarse(claim: Claim, optimum: Solution) -> bool:
    """Whether its α is nearly all on bounds, and so says little about the problem."""
    data = optimum.evaluation.instance
    return claim.coef is not None and len(_values(data.row_sums(claim.coef), data)) <= COARSE


def _values(coef: Vector, data: Instance) -> Vector:
    sizes = np.abs(coef[data.included]) / data.weights[data.included]
    return np.unique(sizes.astype(np.float32)).astype(np.float64)


def _other_value(code: str, name: str, claim: Claim, optimum: Solution) -> Iterator[Hypothesis]:
    if not _may_be_the_kernel(claim, optimum):
        return
    data = optimum.evaluation.instance
    kernel: Any = data.kernel

    def changed(value: float) -> Any:
        return replace(kernel, **{name: value})

    def with_b(value: float) -> float:
        return own_error(replace(data, kernel=changed(value)), claim)

    wanted = getattr(kernel, name)
    values = [better_value(lambda v: _error(claim, data, changed(v)), wanted)]
    if claim.b is not None and is_coarse(claim, optimum):  # then only b tells the value
        values.append(better_value(with_b, wanted))
    for value in values:
        if value is not None:
            yield _under(changed(value), solves_with(code, name, value, wanted), claim, optimum)


def _gamma(kernel: Any) -> float:
    return float(kernel.sigma**-2 if isinstance(kernel, Cauchy) else getattr(kernel, "gamma", 1))


def _error(claim: Claim, data: Instance, kernel: Kernel) -> float:
    return own_error(replace(data, kernel=kernel), replace(claim, b=None))  # b swings with K


def _other_family(kernel: Kernel, claim: Claim, optimum: Solution) -> Hypothesis:
    message = f"It solves the problem with {kernel!r}, not {optimum.formulation.kernel!r}."
    return _under(
        kernel, Finding("wrong_kernel", message, {"kernel": repr(kernel)}), claim, optimum
    )


def _under(kernel: Kernel, finding: Finding, claim: Claim, optimum: Solution) -> Hypothesis:
    rival = replace(optimum.evaluation.instance, kernel=kernel)
    return Hypothesis([finding], replace(claim, w=None), rival)
