"""Turn the command's options into data, a formulation and a solution."""

from __future__ import annotations

import math
from argparse import Namespace
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

import svmqp
from svmqp.cli.machines import machine_of
from svmqp.cli.pairwise import Posed, Solved, Trained
from svmqp.data.scaling import Scaling
from svmqp.data.training_set import BYTES_PER_FEATURE
from svmqp.files.cells import matching
from svmqp.files.dataset import Dataset, targets_of
from svmqp.formulations.machine_formulation import MachineFormulation
from svmqp.kernels import Kernel
from svmqp.machines import CSVC
from svmqp.machines.base import Machine
from svmqp.solving.pairing import Names, Pairs, formulate_pairs
from svmqp.solving.pairs import solve_pairs
from svmqp.support.errors import InputError
from svmqp.support.inputs import DEFAULT_MEMORY_LIMIT, GIB, as_rows, positive_number, require_memory
from svmqp.support.report import listing
from svmqp.support.tables import KernelValues

READING = (
    "label",
    "drop",
    "categorical",
    "sheet",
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
    "machine",
    "kernel",
    *PARAMETERS,
    "intercept",
    "scale",
    "class_weight",
    "memory_limit",
)
SOLVING = ("tol", "strategy", "solver", "time_limit")
MOST_CLASSES = 100  # 4,950 pairs; more is likelier to be a column of targets or of names
KERNEL_ALIASES = {"poly": "polynomial", "rbf": "gaussian"}
KERNELS: dict[str, tuple[Any, tuple[str, ...], tuple[str, ...]]] = {
    # the class, the parameters that it takes, and those of which it needs one
    "linear": (svmqp.Linear, ("gamma", "offset"), ()),
    "polynomial": (svmqp.Polynomial, ("degree", "gamma", "offset"), ("degree",)),
    "gaussian": (svmqp.Gaussian, ("gamma", "sigma"), ("gamma", "sigma")),
    "laplacian": (svmqp.Laplacian, ("gamma",), ("gamma",)),
    "cauchy": (svmqp.Cauchy, ("sigma",), ("sigma",)),
    "precomputed": (svmqp.Precomputed, (), ()),
}


def pose(options: Namespace, *forms: str) -> tuple[Any, ...]:
    """Return the data, and then its problem: in the options' formulation, or in each of `forms`."""
    machine, kernel = machine_of(options), kernel_of(options)
    data = read(options, machine=machine)
    return data, *(formulate(options, data, machine, kernel, form) for form in forms or [None])


def read(
    options: Namespace, *, machine: Machine | None = None, like: Trained | None = None
) -> Dataset:
    """Return the data file, with y read as the `machine` needs it, or as in the model `like`."""
    arguments = given(options, READING)
    if arguments.get("delimiter") in ("tab", r"\t"):
        arguments["delimiter"] = "\t"
    targets = None if machine is None else targets_of(machine.prediction_task)
    return svmqp.read_data(options.data, like=like, targets=targets, **arguments)


def kernel_of(options: Namespace, default: Kernel | None = None) -> Kernel:
    """Return the kernel that the options ask for. `default` is an audited model's own."""
    parameters = given(options, PARAMETERS)
    if options.kernel is None and default is not None and not parameters:
        return default
    name = options.kernel or type(default or svmqp.Linear()).__name__.lower()
    name = KERNEL_ALIASES.get(name, name)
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
    options: Namespace, data: Dataset, machine: Machine, kernel: Kernel, form: str | None = None
) -> Posed:
    """Return one formulation, or with more than two classes one for each pair of them."""
    form = form or getattr(options, "formulation", None)
    if isinstance(data.X, KernelValues) and options.kernel is None and kernel == svmqp.Linear():
        kernel = svmqp.Precomputed()
    form = form or ("primal" if kernel.weights_in_input_space else "dual")
    make = _constructor(options, machine, form)
    arguments: dict[str, Any] = given(options, ("intercept",)) | {"kernel": kernel}
    labels = np.unique(data.y) if data.targets == "classes" else np.empty(0)
    if options.class_weight is not None:
        if data.targets != "classes":
            raise InputError(f"{type(machine).__name__} has no classes. Leave out --class-weight.")
        arguments["class_weight"] = class_weight(options.class_weight, labels)
    if options.memory_limit is not None:
        arguments["memory_limit"] = positive_number("--memory-limit", options.memory_limit) * GIB

    X, scaling = data.X, None
    if options.scale:
        if kernel.is_precomputed:
            raise InputError("--scale does not apply to kernel values. Leave it out.")
        needed, limit = BYTES_PER_FEATURE * math.prod(X.shape), arguments.get("memory_limit")
        work = f"Scaling {X.shape[0]:,} × {X.shape[1]:,} values, zeros too,"
        require_memory(needed, limit or DEFAULT_MEMORY_LIMIT, work, "Leave out --scale")
        scaling = Scaling.of(options.scale, rows := as_rows("X", X))
        X = scaling(rows)

    def named(side: MachineFormulation) -> MachineFormulation:
        """Attach what lets new files line up with a saved solution."""
        names: dict[str, Any] = {"columns": data.features, "label": data.label, "index": None}
        return side.of(replace(side.instance, scaling=scaling, **names))

    if len(labels) <= 2:
        return named(make(X, data.y, **arguments))
    if len(labels) > MOST_CLASSES or (labels.dtype.kind == "f" and options.classes is None):
        raise InputError(
            f"{data.source} has {len(labels):,} labels, {listing([*map(repr, labels.tolist())])}: "
            f"classes are whole numbers or text, and at most {MOST_CLASSES}. For regression give "
            "--machine EpsilonSVR. Otherwise pick some with --classes, or check --label."
        )
    pairs = formulate_pairs(make, X, data.y, **arguments)
    return replace(pairs, first=named(pairs.first), names=Names(None, data.features, data.label))


def _constructor(
    options: Namespace, machine: Machine, form: str
) -> Callable[..., MachineFormulation]:
    """Return what makes this form of the problem from X and y. C-SVC has a class for each form."""
    if not isinstance(machine, CSVC):
        if form not in ("primal", "dual"):
            raise InputError(f"--formulation {form} is for CSVC. Give primal or dual.")
        return partial(svmqp.Primal if form == "primal" else svmqp.Dual, machine)
    C = math.inf if form == "hard" and options.C is None else machine.C
    hard = math.inf == C
    if form == ("soft" if hard else "hard") or (hard and options.loss):
        raise InputError("A hard margin has -C inf and no --loss, and a soft one a finite -C.")
    if hard and form != "dual":
        return svmqp.HardMarginPrimal
    kind = svmqp.KernelDual if form == "dual" else svmqp.SoftMarginPrimal
    return partial(kind, C=C, loss=machine.loss)


def class_weight(text: str, labels: NDArray[Any]) -> Any:
    """Return the value of --class-weight: "balanced", or a dict from label to weight."""
    if text == "balanced":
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


def solved(options: Namespace, problem: Posed) -> Solved:
    arguments = given(options, (*SOLVING, "progress", "refine"))
    if isinstance(problem, Pairs):
        return solve_pairs(problem, **arguments)
    return svmqp.solve(problem, **arguments)


def given(options: Namespace, names: tuple[str, ...]) -> dict[str, Any]:
    """Return those of the named options that the user gave."""
    return {name: value for name in names if (value := getattr(options, name, None)) is not None}
