"""Compare a fitted model's settings with the problem that it is audited against."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any, cast

import numpy as np

from svmqp.data.training_set import TrainingSet
from svmqp.kernels import Kernel, Linear, Polynomial, Radial
from svmqp.machines.base import C_of, Machine
from svmqp.oracle.candidate import SIX_DIGITS, Candidate, Claim, Finding, has_terms
from svmqp.oracle.causes.rivals import LOSSES
from svmqp.oracle.foreign.readers import ModelSettings
from svmqp.support.arrays import Mask, Vector
from svmqp.support.errors import InputError
from svmqp.terms.instance import Instance

KERNEL_CODES = {"degree": "wrong_degree", "offset": "wrong_offset"}
PROBES = (-7.3, -1.1, -0.4, 0.0, 0.6, 1.2, 5.9)  # values of f, in units of the targets' size


def _same(one: Any, other: Any) -> bool:
    return bool(np.allclose(one, other, rtol=SIX_DIGITS, atol=0))


def _set_to(code: str, name: str, value: float, wanted: float) -> Finding:
    message = f"The model's settings state {name} = {value:.6g}, not {wanted:.6g}."
    return Finding(code, message, {name: value})


def kernel_findings(theirs: Kernel | None, data: TrainingSet) -> list[Finding]:
    """Return a finding for each kernel parameter that differs. Another family is an InputError.

    A model that predicts with another kernel is wrong, even where its α happens to fit.
    """
    ours = data.kernel
    if not isinstance(theirs, Polynomial | Radial) or not isinstance(ours, Polynomial | Radial):
        return []
    if not (isinstance(theirs, type(ours)) or isinstance(ours, type(theirs))):
        raise InputError(
            f"The model uses {theirs!r}, but the problem has {ours!r}. Use one kernel."
        )
    return [
        _set_to(KERNEL_CODES.get(name, "wrong_kernel_scale"), name, value, getattr(ours, name))
        for name, value in asdict(cast(Any, theirs)).items()
        if not _same(value, getattr(ours, name))
    ]


def differences(settings: ModelSettings, answer: Candidate, data: TrainingSet) -> list[Finding]:
    """Return a finding for each setting, other than the kernel, that differs from the problem's."""
    found = [
        Finding("unmodelled_setting", f"The model is set to {name}: {reason}.", {"setting": name})
        for name, reason in settings.unmodelled.items()
    ]
    gamma, offset = 1.0, 0.0
    if answer.dual_coef is None and isinstance(data.kernel, Linear):
        # To a bare plane, K = γ x·z + offset is another C and intercept.
        gamma, offset = data.kernel.gamma, data.kernel.offset
    if not has_terms(data):  # only terms tell what loss a problem has
        return found
    if not settings.is_plain:
        penalty = f"{settings.l2:g}·½‖w‖² + {settings.l1:g}·‖w‖₁"
        message = f"The model's penalty is {penalty}, not ½‖w‖²."
        found.append(Finding("wrong_penalty", message, {"l2": settings.l2, "l1": settings.l1}))
    theirs: Any = settings.machine
    if (C := C_of(theirs)) is not None:
        settings = replace(settings, machine=replace(theirs, C=C / gamma))
    found += _intercept(settings, data, gamma, offset)
    if data.hard and not _at_C(theirs, answer, data).any():  # a large C stands for a hard margin
        return found
    if not settings.unmodelled:  # or else its machine is only a stand-in
        found += _loss(settings, data)
    return [*found, *(_costs(settings, answer, data) if settings.keeps_numbers else ())]


def _intercept(
    settings: ModelSettings, data: Instance, gamma: float, offset: float
) -> Iterator[Finding]:
    """Yield a finding if the intercepts are penalised differently.

    Each kind of intercept adds ½(b/s)²: a free one has s = ∞, and none has s = 0.
    """
    scalings = {"free": math.inf, "none": 0.0, "penalized": 1.0}
    theirs = scalings[settings.intercept] * settings.intercept_scaling
    if _same(theirs, ours := math.sqrt((scalings[data.intercept] + offset) / gamma)):
        return
    if settings.intercept == "none":
        yield Finding("no_intercept", "The model is set to have no intercept.")
    elif settings.intercept == "free":
        yield Finding("free_intercept", "The model leaves b free.")
    else:
        term = "½b²" if theirs == 1 else f"½(b/{theirs:g})², by its intercept_scaling,"
        term = term if settings.is_plain else f"b/{theirs:g}, as one more weight,"
        wanted = f" The problem has intercept_scaling = {ours:g}." if 0 < ours < math.inf else ""
        message = f"The model adds {term} to its penalty.{wanted}"
        yield Finding("penalized_intercept", message, {"intercept_scaling": theirs})


def _loss(settings: ModelSettings, data: Instance) -> Iterator[Finding]:
    """Yield a finding if the loss differs, and one for each parameter but C that does."""
    theirs, ours = settings.machine, data.machine
    if type(theirs) is type(ours):
        for name, value in vars(theirs).items():
            if name == "loss":
                if value != vars(ours)[name]:
                    yield Finding(LOSSES[value].code, f"The model is set to loss={value!r}.")
            elif name != "C" and settings.keeps_numbers and not _same(value, vars(ours)[name]):
                yield _set_to(f"wrong_{name}", name, value, vars(ours)[name])
        return
    # A ν-machine solves its twin's problem at some C or ε, and only its answer tells which.
    other = replace(data, machine=theirs)
    if not settings.keeps_numbers or data.terms.sums.any() or other.terms.sums.any():
        return
    if not _same_losses(data, other):
        yield Finding("wrong_loss", f"The model's settings state {theirs!r}, not {ours!r}.")


def _same_losses(one: Instance, other: Instance) -> bool:
    """Whether two machines give each row the same loss, at several values of f."""

    def losses(data: Instance, f: float) -> Vector:
        return data.row_sums(data.terms.losses(data.terms.target - f * one.terms.f_scale))

    return all(_same(losses(one, f), losses(other, f)) for f in PROBES)


def _costs(settings: ModelSettings, answer: Candidate, data: Instance) -> Iterator[Finding]:
    """Yield a finding if C differs, and one if the rows' weights do.

    A model does not keep its sample weights. It may have had the problem's weights, or none.
    """
    theirs, ours = settings.machine, data.machine
    if type(theirs) is not type(ours) and "nu" not in vars(theirs) | vars(ours):
        return  # C is part of the loss that `_loss` compares
    C, wanted = C_of(theirs), C_of(ours)
    if C is None or wanted is None:
        C = wanted = 1.0
    kept, side = data.included, (data.y > 0).astype(np.intp)

    def row_weights(given: Vector) -> Vector:
        if data.classes is None:
            return given[kept]
        return (given * settings.factors(data.classes[side], given, 2)[side])[kept]

    weights, class_only = data.weights[kept], row_weights(kept.astype(np.float64))
    if _same(C * class_only, wanted * weights) and not settings.hides_class_weight:
        return
    if not _same(C, wanted):
        yield _set_to("wrong_C", "C", C, wanted)
    groups = np.zeros_like(side[kept]) if data.classes is None else side[kept]
    is_by_class = all(np.ptp(weights[groups == group]) == 0 for group in np.unique(groups))
    if settings.hides_class_weight:
        if (weights == 1).all():
            yield Finding("wrong_weights", "The model has class weights, the problem none.")
    elif (class_only != 1).any():
        if is_by_class and not any(
            _same(w, weights) for w in (class_only, row_weights(data.weights))
        ):
            has, needs = ([float(w[groups == g][0]) for g in (0, 1)] for w in (class_only, weights))
            message = "The model weights the classes by {:g} and {:g}, not {:g} and {:g}."
            yield Finding("wrong_weights", message.format(*has, *needs), {"weights": has})
    else:
        unweighted = _at_C(theirs, answer, data)[kept] | (not settings.takes_sample_weight)
        if (weights[unweighted] != 1).any():
            yield Finding("weights_ignored", "The problem has weights, and the model had none.")


def _at_C(machine: Machine, answer: Candidate, data: Instance) -> Mask:
    """Return the rows whose α equals C itself, which shows that they had no weight."""
    if answer.dual_coef is None or C_of(machine) is None:
        return np.zeros(data.n, dtype=bool)
    return np.abs(Claim.of(answer, data).dual_coef(data)) == C_of(machine)
