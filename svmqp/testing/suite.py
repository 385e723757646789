"""The built-in cases. An id keeps its data and settings in every release."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from svmqp import machines
from svmqp.machines.tasks import Classifier, Detector, Regressor
from svmqp.problem.machine import Machine
from svmqp.support.errors import InputError
from svmqp.support.inputs import one_of
from svmqp.testing import recipes
from svmqp.testing.case import Case

RECIPES = {
    Classifier: recipes.classification,
    Regressor: recipes.regression,
    Detector: recipes.detection,
}


def cases(
    *tags: str,
    exclude: str | Iterable[str] = (),
    loss: str = "hinge",
    intercept: str = "free",
    machine: str | type[Machine] = "CSVC",
) -> list[Case]:
    """The cases that have all of `tags` and none of `exclude`, posed with this loss and intercept.

    Each has its kernel's name and "soft" or "hard" as tags, and then "easy" or what is nasty
    about it. "not_separable" has no answer: a solver should raise or return None.
    `machine` is a class from `svmqp.machines`, its name, or your own. Each case sets its
    parameters, and has them in `case.machine`.
    """
    return tagged(list(_posed(_machine_class(machine), loss, intercept)), tags, exclude)


def tagged(suite: list[Case], tags: Sequence[str], exclude: str | Iterable[str]) -> list[Case]:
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
    intercept = one_of("intercept", intercept, tuple(kind.intercepts))
    parameters = {field.name for field in fields(kind)}
    if loss != "hinge" and "loss" not in parameters:
        raise InputError(f"{kind.__name__} has no choice of loss. Leave loss out.")
    is_plain = kind is machines.CSVC  # it alone has a hard margin, and ids without a prefix
    for recipe in next(made for task, made in RECIPES.items() if issubclass(kind, task))():
        hard = math.isinf(recipe.C)
        if (hard and not is_plain) or (recipe.needs and recipe.needs not in parameters):
            continue
        settings = {k: v for k, v in recipe._asdict().items() if k in parameters}
        machine = kind(**settings | ({} if loss == "hinge" else {"loss": loss}))
        X, y = recipe.data
        yield Case(
            recipe.name if is_plain else f"{kind.__name__}_{recipe.name}",
            frozenset(
                {recipe.kind, type(recipe.kernel).__name__.lower(), "hard" if hard else "soft"}
            ),
            np.array(X, dtype=float),
            None if y is None else np.array(y, dtype=float),
            settings.get("C", 1.0),
            recipe.kernel,
            loss if is_plain else getattr(machine, "loss", loss),
            intercept,
            template=None if is_plain else machine,
        )
