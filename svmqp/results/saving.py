"""Write a solution as one .npz file, with no pickle. docs/files.md specifies it."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import scipy.sparse as sp

from svmqp import formulations, kernels, machines
from svmqp.formulations.base import Formulation, Named, require_unmodified
from svmqp.optimality.evaluation import Evaluation
from svmqp.support.atomic import FilePath, replacing
from svmqp.support.errors import InputError
from svmqp.support.stage import Stage

FORMAT, LATEST_VERSION = "svmqp solution", 2
FORMULATIONS = {  # subclasses first
    name: getattr(formulations, name)
    for name in ("HardMarginPrimal", "SoftMarginPrimal", "KernelDual", "Primal", "Dual")
}
KERNELS = {
    name: getattr(kernels, name)
    for name in ("Linear", "Polynomial", "Gaussian", "Laplacian", "Cauchy", "Precomputed")
}
MACHINES = {name: getattr(machines, name) for name in machines.__all__}


def save(
    formulation: Formulation,
    answer: Evaluation,
    tol: float,
    raw: tuple[Named, Named] | None,
    stages: Sequence[Stage],
    path: FilePath,
) -> None:
    require_unmodified(formulation, "Saving")
    data, point = answer.instance, answer.point
    header = {
        "formulation": next(k for k, kind in FORMULATIONS.items() if isinstance(formulation, kind)),
        "kernel": _kernel_record(data.kernel),
        "intercept": data.intercept,
        "label": data.label,
        "stages": [asdict(stage) for stage in stages],
    }
    arrays: dict[str, Any] = {
        "format": FORMAT,
        "y": data.y,
        "weights": data.weights,
        "memory_limit": data.memory_limit,
        "tol": tol,
        "blur": answer.bound_tolerance,
    }
    arrays |= {key: v for key, v in (("w", point.w), ("xi", point.xi)) if v is not None}
    (
        _as_version_1
        if type(data.machine) is machines.CSVC and point.limbs is None
        else _as_version_2
    )(answer, arrays, header)
    if sp.issparse(data.X):
        arrays |= {f"X_{k}": getattr(data.X, k) for k in ("data", "indices", "indptr", "shape")}
    else:
        arrays["X"] = data.X
    if point.w is not None and not data.explicit:  # another machine may choose other pivots
        arrays["features"], arrays["pivots"] = data.cholesky
    for prefix, named in zip(("value_", "multiplier_"), raw or (), strict=False):
        arrays |= {prefix + name: value for name, value in named.items()}
    for name in ("classes", "index", "columns"):
        _store_labels(name, getattr(data, name), arrays, header)
    with replacing(path) as draft, draft.open("wb") as file:
        np.savez_compressed(file, header=json.dumps(header), **arrays)
        file.flush()
        os.fsync(file.fileno())


def _as_version_1(answer: Evaluation, arrays: dict[str, Any], header: dict[str, Any]) -> None:
    data, point = answer.instance, answer.point
    arrays |= {"version": 1, "C": data.C, "alpha": point.beta * data.y + 0.0, "b": point.b[0]}
    header["loss"] = vars(data.machine)["loss"]
    primal = "HardMarginPrimal" if data.hard else "SoftMarginPrimal"
    if released := {"Primal": primal, "Dual": "KernelDual"}.get(header["formulation"]):
        header |= {"formulation": released, "side": header["formulation"]}


def _as_version_2(answer: Evaluation, arrays: dict[str, Any], header: dict[str, Any]) -> None:
    machine, point = answer.instance.machine, answer.point
    if MACHINES.get(name := type(machine).__name__) is not type(machine):
        raise InputError(f"A file cannot hold your own machine {name}. Use pickle, or to_dict.")
    arrays |= {"version": 2, "beta": point.beta, "b": point.b, "origin": answer.instance.origin}
    arrays |= dict(zip(("beta_limbs", "b_limbs"), point.limbs or (), strict=False))
    header["machine"] = {"name": name, **asdict(machine)}


def _kernel_record(kernel: Any) -> dict[str, Any]:
    name = type(kernel).__name__
    if KERNELS.get(name) is not type(kernel):
        return {"name": "callable"}
    parameters = asdict(kernel)
    return {"name": name} | {
        k: v for k, v in parameters.items() if (name, k) != ("Linear", "degree")
    }


def _store_labels(name: str, labels: Any, arrays: dict[str, Any], header: dict[str, Any]) -> None:
    """Plain arrays go in as they are, and Python objects through the header."""
    if isinstance(labels, range):
        header[name] = {"start": labels.start, "stop": labels.stop}
    elif (
        labels is not None and not isinstance(labels, tuple) and np.asarray(labels).dtype != object
    ):
        arrays[name] = np.asarray(labels)
    elif labels is not None:
        header[name] = json.loads(json.dumps(list(labels), default=_simplest))
        if name == "classes" and header[name] != list(labels):
            raise InputError(f"The labels {list(labels)} cannot be saved. Use numbers or text.")


def _simplest(value: Any) -> Any:
    return value.item() if isinstance(value, np.number | np.bool_) else str(value)
