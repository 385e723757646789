"""From the command's options to data, a formulation and a solution."""

from __future__ import annotations

import math
from argparse import Namespace
from dataclasses import replace
from typing import Any

import numpy as np

import svmqp
from svmqp.files.columns import matching
from svmqp.files.dataset import Dataset
from svmqp.formulations import Formulation
from svmqp.formulations.side import Side
from svmqp.kernels import Kernel
from svmqp.support.errors import InputError
from svmqp.support.inputs import positive_number
from svmqp.support.memory import GIB
from svmqp.support.report import listing

READING = (
    "label",
    "drop",
    "classes",
    "drop_incomplete",
    "format",
    "header",
    "delimiter",
    "decimal",
    "zero_based",
    "n_features",
)
PARAMETERS = ("gamma", "sigma", "degree", "offset")
POSING = (
    "formulation",
    "C",
    "kernel",
    *PARAMETERS,
    "loss",
    "intercept",
    "class_weight",
    "memory_limit",
)
SOLVING = ("tol", "strategy", "solver", "time_limit")
KERNELS: dict[str, tuple[Any, tuple[str, ...], tuple[str, ...]]] = {
    # the class, the parameters that it takes, and those of which it needs one
    "linear": (svmqp.Linear, ("gamma", "offset"), ()),
    "polynomial": (svmqp.Polynomial, ("degree", "gamma", "offset"), ("degree",)),
    "gaussian": (svmqp.Gaussian, ("gamma", "sigma"), ("gamma", "sigma")),
    "laplacian": (svmqp.Laplacian, ("gamma",), ("gamma",)),
    "cauchy": (svmqp.Cauchy, ("sigma",), ("sigma",)),
}


def given(options: Namespace, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(options, name, None)) is not None}


def read(options: Namespace, like: Any = None) -> Dataset:
    arguments = given(options, READING)
    if arguments.get("delimiter") in ("tab", r"\t"):
        arguments["delimiter"] = "\t"
    return svmqp.read_data(options.data, like=like, **arguments)


def kernel_of(options: Namespace, default: Kernel | None = None) -> Kernel:
    parameters = given(options, PARAMETERS)
    if options.kernel is None and default is not None and not parameters:
        return default
    name = options.kernel or type(default or svmqp.Linear()).__name__.lower()
    name = {"poly": "polynomial", "rbf": "gaussian"}.get(name, name)
    if name not in KERNELS:
        raise InputError("The model has its own kind of kernel. Name one with --kernel.")
    make, takes, needs = KERNELS[name]
    if unused := [parameter for parameter in parameters if parameter not in takes]:
        raise InputError(f"The {name} kernel has no --{unused[0]}. Drop it, or change --kernel.")
    if options.kernel is None and "gamma" in parameters and name == "linear":
        raise InputError("--gamma needs --kernel, such as --kernel gaussian.")
    if needs and not set(needs) & set(parameters):
        if default and type(default) is make and not parameters:
            return default
        raise InputError(f"The {name} kernel needs {' or '.join(f'--{p}' for p in needs)}.")
    return make(**parameters)


def formulate(
    options: Namespace, data: Dataset, kernel: Kernel, form: str | None = None
) -> Formulation:
    if len(labels := np.unique(data.y)) > 2:
        raise InputError(
            f"{data.source} has {len(labels)} classes, {listing([*map(repr, labels.tolist())])}. "
            "Pick two with --classes A B, or check --label."
        )
    form = form or getattr(options, "formulation", None)
    form = form or ("primal" if isinstance(kernel, svmqp.Linear) else "dual")
    C = options.C if options.C is not None else math.inf if form == "hard" else 1.0
    hard = math.inf == C
    if form == ("soft" if hard else "hard") or (hard and options.loss):
        raise InputError("A hard margin has -C inf and no --loss, and a soft one a finite -C.")
    arguments = given(options, ("loss", "intercept"))
    arguments["kernel"] = kernel
    arguments["class_weight"] = _class_weight(options.class_weight, labels)
    if options.memory_limit is not None:
        arguments["memory_limit"] = positive_number("--memory-limit", options.memory_limit) * GIB
    if form == "dual" or not hard:
        kind = svmqp.KernelDual if form == "dual" else svmqp.SoftMarginPrimal
        formulation: Side = kind(data.X, data.y, C, **arguments)
    else:
        formulation = svmqp.HardMarginPrimal(data.X, data.y, **arguments)
    # A saved solution remembers the columns, so that new files can line up with them.
    named = replace(formulation.instance, columns=data.features, label=data.label, index=None)
    return formulation.of(named)


def solved(options: Namespace, formulation: Formulation) -> svmqp.Solution:
    return svmqp.solve(formulation, **given(options, (*SOLVING, "progress", "refine")))


def _class_weight(text: str | None, labels: Any) -> Any:
    if text is None or text == "balanced":
        return text
    weights = {}
    for item in text.split(","):
        label, _, weight = item.rpartition("=")
        try:
            weights[labels[matching(labels, label)].item()] = float(weight)
        except ValueError as error:
            raise InputError(
                f"--class-weight takes 'balanced' or LABEL=WEIGHT for {labels.tolist()}, "
                f"not {item!r}."
            ) from error
    return weights
