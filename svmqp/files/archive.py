"""Saved solutions: one .npz file, with no pickle. docs/files.md specifies it."""

from __future__ import annotations

import json
import os
import zipfile
import zlib
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from svmqp import formulations, kernels
from svmqp.formulations.modified import require_unmodified
from svmqp.optimality.evaluation import Evaluation
from svmqp.problem.instance import Instance
from svmqp.problem.point import Point
from svmqp.results.solution import Solution
from svmqp.support.atomic import FilePath, replacing
from svmqp.support.errors import InputError
from svmqp.support.inputs import as_vector, positive_number
from svmqp.support.stage import Stage
from svmqp.support.threads import one_blas_thread

FORMAT, VERSION = "svmqp solution", 1
FORMULATIONS = {
    name: getattr(formulations, name)
    for name in ("HardMarginPrimal", "SoftMarginPrimal", "KernelDual")
}
KERNELS = {
    name: getattr(kernels, name)
    for name in ("Linear", "Polynomial", "Gaussian", "Laplacian", "Cauchy", "Precomputed")
}
DAMAGE = (KeyError, TypeError, ValueError, IndexError, AttributeError, EOFError, MemoryError)
ZIP_DAMAGE = (zipfile.BadZipFile, zlib.error, NotImplementedError, RuntimeError)


def save(solution: Solution, path: FilePath) -> None:
    require_unmodified(solution.formulation, "Saving")
    data, point = solution.evaluation.instance, solution.evaluation.point
    header = {
        "formulation": next(
            k for k, kind in FORMULATIONS.items() if isinstance(solution.formulation, kind)
        ),
        "kernel": _kernel_record(data.kernel),
        "loss": data.loss,
        "intercept": data.intercept,
        "label": data.label,
        "stages": [asdict(stage) for stage in solution.stages],
    }
    arrays: dict[str, Any] = {"format": FORMAT, "version": VERSION}
    arrays |= {name: getattr(data, name) for name in ("y", "weights", "C", "memory_limit")}
    arrays |= {k: v for k in ("alpha", "b", "w", "xi") if (v := getattr(point, k)) is not None}
    arrays |= {"tol": solution.tol, "blur": solution.evaluation.bound_tolerance}
    if sp.issparse(data.X):
        arrays |= {
            f"X_{part}": getattr(data.X, part) for part in ("data", "indices", "indptr", "shape")
        }
    else:
        arrays["X"] = data.X
    if point.w is not None and not data.explicit:  # another machine may choose other pivots
        arrays["features"], arrays["pivots"] = data.cholesky
    for prefix, named in zip(("value_", "multiplier_"), solution._raw or (), strict=False):
        arrays |= {prefix + name: value for name, value in named.items()}
    for name in ("classes", "index", "columns"):
        _store_labels(name, getattr(data, name), arrays, header)
    with replacing(path) as draft, draft.open("wb") as file:
        np.savez_compressed(file, header=json.dumps(header), **arrays)
        file.flush()
        os.fsync(file.fileno())


def load(path: FilePath, *, kernel: Any = None) -> Solution:
    """Read a saved solution, and check it afresh. A callable kernel must be given again."""
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            if str(archive.get("format")) != FORMAT:
                raise InputError(f"{path} is not a saved svmqp solution. Give one that save wrote.")
            if (version := int(archive["version"])) != VERSION:
                raise InputError(
                    f"{path} has format version {version}, and this svmqp reads version {VERSION}. "
                    "Upgrade svmqp."
                )
            with one_blas_thread(), np.errstate(all="ignore"):
                return _solution(dict(archive), kernel)
    except InputError:
        raise
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror or error}. Check the path."
        ) from error
    except (*DAMAGE, *ZIP_DAMAGE) as error:
        raise InputError(
            f"{path} is damaged, cut short or not a saved solution ({error}). Save it again."
        ) from error


def _solution(arrays: dict[str, Any], function: Any) -> Solution:
    header = json.loads(str(arrays["header"]))
    if "X" not in arrays:
        parts = tuple(arrays[f"X_{part}"] for part in ("data", "indices", "indptr"))
        arrays["X"] = sp.csr_array(parts, shape=tuple(arrays["X_shape"]))
        arrays["X"].check_format()
    classes, index, columns = (_labels(k, arrays, header) for k in ("classes", "index", "columns"))
    data = Instance.build(
        X=arrays["X"],
        y=classes[(arrays["y"] > 0).astype(np.intp)],
        C=float(arrays["C"]),
        kernel=_kernel(header["kernel"], function),
        sample_weight=arrays["weights"],
        class_weight=None,
        loss=header["loss"],
        intercept=header["intercept"],
        memory_limit=float(arrays["memory_limit"]),
    )
    columns = tuple(columns.tolist()) if isinstance(columns, np.ndarray) else columns
    data = replace(data, index=index, columns=columns, label=header.get("label"))
    if "features" in arrays:
        data.__dict__["cholesky"] = arrays["features"], arrays["pivots"]
    alpha = as_vector("The saved alpha", arrays["alpha"], data.n, finite=False)
    point = Point(alpha, float(arrays["b"]), arrays.get("w"), arrays.get("xi"))
    values, multipliers = (
        {name.removeprefix(prefix): v for name, v in arrays.items() if name.startswith(prefix)}
        for prefix in ("value_", "multiplier_")
    )
    solution = Solution(
        FORMULATIONS[header["formulation"]].of(data),
        Evaluation.of(data, point, float(arrays["blur"])),
        positive_number("The saved tol", float(arrays["tol"])),
        raw=(values, multipliers) if values else None,
    )
    solution.stages = tuple(Stage(**stage) for stage in header["stages"])
    return solution


def _kernel_record(kernel: Any) -> dict[str, Any]:
    name = type(kernel).__name__
    if KERNELS.get(name) is not type(kernel):
        return {"name": "callable"}
    parameters = asdict(kernel)
    return {"name": name} | {
        k: v for k, v in parameters.items() if (name, k) != ("Linear", "degree")
    }


def _kernel(record: dict[str, Any], function: Any) -> Any:
    name = record.pop("name")
    if (name == "callable") != (function is not None):
        raise InputError(
            "A file cannot hold this solution's callable kernel. Use load(path, kernel=)."
            if function is None
            else "This solution holds its own kernel. Leave kernel= out."
        )
    return function or KERNELS[name](**record)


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


def _labels(name: str, arrays: dict[str, Any], header: dict[str, Any]) -> Any:
    stored = header.get(name)
    if isinstance(stored, dict):
        return range(stored["start"], stored["stop"])
    if stored is None:
        return arrays.get(name)
    return np.fromiter((tuple(v) if isinstance(v, list) else v for v in stored), dtype=object)
