"""A model file of any kind, and the problem that it says it solves."""

from __future__ import annotations

import re
from argparse import Namespace
from dataclasses import replace
from typing import Any

import numpy as np

import svmqp
from svmqp.cli import problem
from svmqp.cli.machines import machine_named, machine_of
from svmqp.cli.pairwise import AgainstRest, parts
from svmqp.files.dataset import Dataset
from svmqp.files.json_io import parse_candidates
from svmqp.files.liblinear_model import LiblinearModel
from svmqp.files.libsvm_model import PARSERS, first_word
from svmqp.files.libsvm_predictor import LibsvmModel
from svmqp.files.text import read_text
from svmqp.kernels import Kernel
from svmqp.problem.machine import Machine
from svmqp.support.errors import InputError

ARRAYS = re.compile(rb"PK.{28}[\w/]+\.npy", re.DOTALL)


def is_archive(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            # A zip names its first member here. Ours hold arrays; another may hold a model's text.
            return path.endswith(".npz") or (file.seekable() and bool(ARRAYS.match(file.read(99))))
    except OSError:
        return False


def read_model(path: str) -> tuple[Any, list[str]]:
    """A saved solution, a library's model or a list of JSON candidates, and its unused keys."""
    if is_archive(path):
        return svmqp.load(path), []
    text = read_text(path)
    if parse := PARSERS.get(first_word(text)):
        return parse(text, path), []
    return parse_candidates(text, path)


def problem_of(options: Namespace, model: Any) -> tuple[Machine, Kernel]:
    """The options' machine and kernel. The model supplies what they leave out, intercept too."""
    if isinstance(model, list):
        return machine_of(options), problem.kernel_of(options)
    own: Any
    if isinstance(model, LiblinearModel):
        if model.machine is None and options.machine is None:
            raise InputError(
                f"No machine has the objective of LIBLINEAR's {model.solver_type}. Train with "
                "-s 1, 2, 3, 11, 12, 13 or 21, or give --machine to judge it on another problem."
            )
        if model.intercept is None and options.intercept is None:
            raise InputError(
                f"The model was trained with the penalty ½(b/{model.bias:g})², which no "
                "--intercept states. Train with -B 1, or give one to judge it on another problem."
            )
        own, kernel, intercept = model.machine or svmqp.machines.CSVC, model.kernel, model.intercept
    elif isinstance(model, LibsvmModel):
        own, kernel, intercept = machine_named(model.svm_type), model.kernel, None
    else:
        data = parts(model)[0, 1].evaluation.instance
        own, kernel, intercept = data.machine, data.kernel, data.intercept
    options.intercept = options.intercept or intercept
    return machine_of(options, own), problem.kernel_of(options, kernel)


def audit_against_rest(
    options: Namespace, data: Dataset, machine: Machine, kernel: Kernel, model: LiblinearModel
) -> AgainstRest:
    """LIBLINEAR weights a class only in its own part, and leaves the rest at C."""
    labels = np.unique(data.y) if data.targets == "classes" else np.empty(0)
    if labels.tolist() != list(model.parts):
        raise InputError(
            f"The model has the classes {list(model.parts)}, each against the rest, but the "
            f"problem has {labels.tolist()}. Audit it on all of its own training data."
        )
    weights = problem.class_weight(options.class_weight, labels) if options.class_weight else {}
    if weights == "balanced":
        raise InputError("LIBLINEAR has no 'balanced'. Give --class-weight as it was trained.")
    results = {}
    for label, part in model.parts.items():
        own = Namespace(**vars(options) | {"class_weight": f"1={weights.get(label, 1)}"})
        two_classes = replace(data, y=np.where(data.y == label, 1, -1))
        posed = problem.formulate(own, two_classes, machine, kernel)
        results[label] = svmqp.audit(posed, part, tol=options.tol)
    return AgainstRest(results)
