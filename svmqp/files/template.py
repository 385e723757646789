"""What a model expects of a data file."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from svmqp.files.libsvm_predictor import REGRESSORS, LibsvmModel
from svmqp.kernels import Polynomial, Precomputed
from svmqp.machines.tasks import Classifier, Detector
from svmqp.results.pairs import OneAgainstOne
from svmqp.results.solution import Solution
from svmqp.support.errors import InputError

TARGETS = ("classes", "numbers", "none")


@dataclass(frozen=True)
class Template:
    """The training data that a new file must line up with."""

    features: Sequence[Any] | None
    width: int
    targets: str
    classes: list[Any]
    label: str | None = None
    ignores_new_features: bool = False
    may_be_wider: bool = False
    """A LIBSVM model shows only the features that its vectors use."""
    kernel_values: bool = False


def targets_of(machine: Any) -> str:
    """What a machine's task takes y to be."""
    if isinstance(machine, Classifier):
        return "classes"
    return "none" if isinstance(machine, Detector) else "numbers"


def needs_diagonal(machine: Any) -> bool:
    """Whether its decision value depends on K(z, z) as well as on f."""
    f = np.zeros(1)
    return bool(machine.decision(f, lambda: f + 1) != machine.decision(f, lambda: f + 2))


def template_of(model: Any) -> Template:
    if not isinstance(model, Solution | OneAgainstOne | LibsvmModel):
        raise InputError(
            "like must be a Solution, or what read_data returned for the training file."
        )
    classes = [] if getattr(model, "classes", None) is None else model.classes.tolist()
    if isinstance(model, LibsvmModel):
        targets = "classes" if classes else "numbers" if model.svm_type in REGRESSORS else "none"
        width, given = len(model.features), isinstance(model.kernel, Precomputed)
        return Template(
            model.features, width, targets, classes, may_be_wider=True, kernel_values=given
        )
    data = (model if isinstance(model, Solution) else model.solutions[0, 1]).instance
    inner = isinstance(data.kernel, Polynomial) and not needs_diagonal(data.machine)
    given = isinstance(data.kernel, Precomputed)
    width = model.n if given and isinstance(model, OneAgainstOne) else data.X.shape[1]
    targets = targets_of(data.machine)
    return Template(data.columns, width, targets, classes, data.label, inner, kernel_values=given)
