"""Read a saved solution of any format version. docs/files.md specifies it."""

from __future__ import annotations

import json
import zipfile
import zlib
from collections import defaultdict
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import scipy.sparse as sp

from svmqp.kernels import as_kernel
from svmqp.machines import BUILT_IN, CSVC
from svmqp.machines.tasks import Detector
from svmqp.optimality.extended import evaluate
from svmqp.problem.instance import Instance
from svmqp.problem.machine import Machine
from svmqp.problem.point import Point
from svmqp.results.pairs import OneAgainstOne
from svmqp.results.saving import (
    FORMAT,
    FORMULATIONS,
    KERNELS,
    LATEST_VERSION,
    own_machine,
)
from svmqp.results.solution import Solution
from svmqp.support.arrays import Rows
from svmqp.support.atomic import FilePath
from svmqp.support.errors import InputError
from svmqp.support.inputs import as_vector, positive_number
from svmqp.support.stage import Stage
from svmqp.support.threads import one_blas_thread

DAMAGE = (KeyError, TypeError, ValueError, IndexError, AttributeError, EOFError, MemoryError)
ZIP_DAMAGE = (zipfile.BadZipFile, zlib.error, NotImplementedError, RuntimeError)


def load(path: FilePath, *, kernel: Any = None, machine: Any = None) -> Any:
    """Read a saved Solution or one-against-one result, and check it afresh.

    A file holds no code, so a callable kernel and the class of your own machine are given again.
    """
    if machine is not None and not (isinstance(machine, type) and issubclass(machine, Machine)):
        raise InputError("machine= takes your machine's class. The file holds its parameters.")
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            if str(archive.get("format")) != FORMAT:
                raise InputError(f"{path} is not a saved svmqp solution. Give one that save wrote.")
            if (version := int(archive["version"])) not in range(1, LATEST_VERSION + 1):
                raise InputError(
                    f"{path} has format version {version}, and this svmqp reads up to "
                    f"version {LATEST_VERSION}. Upgrade svmqp."
                )
            with one_blas_thread(), np.errstate(all="ignore"):
                arrays = dict(archive)
                read = _pairs if version == 3 else _solution
                return read(arrays, _rows(arrays), kernel, machine)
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


def _rows(arrays: dict[str, Any]) -> Rows:
    if "X" in arrays:
        return arrays["X"]
    parts = tuple(arrays[f"X_{part}"] for part in ("data", "indices", "indptr"))
    X = sp.csr_array(parts, shape=tuple(arrays["X_shape"]))
    X.check_format()
    return X


def _pairs(arrays: dict[str, Any], X: Rows, function: Any, kind: Any) -> OneAgainstOne:
    folders: dict[str, dict[str, Any]] = defaultdict(dict)
    for name, value in arrays.items():
        folder, _, entry = name.rpartition("/")
        folders[folder][entry] = value
    classes = _labels("classes", arrays, json.loads(str(arrays["header"])))
    if len(classes) < 2:
        raise ValueError("it has no pair of classes")
    rows, solutions = {}, {}
    for i, j in combinations(range(len(classes)), 2):
        entries = folders[f"{i}_{j}"]
        kernel = as_kernel(_kernel(json.loads(str(entries["header"]))["kernel"], function))
        rows[i, j] = entries["rows"]
        solutions[i, j] = _solution(entries, kernel.restrict(X, rows[i, j]), function, kind)
        if solutions[i, j].classes.tolist() != classes[[i, j]].tolist():
            raise ValueError("its pairs do not have its classes")
    return OneAgainstOne(classes, rows, solutions, X.shape[0])


def _solution(arrays: dict[str, Any], X: Rows, function: Any, kind: Any) -> Solution:
    header = json.loads(str(arrays["header"]))
    classes, index, columns = (_labels(k, arrays, header) for k in ("classes", "index", "columns"))
    machine = _machine(arrays, header, kind)
    y = None if isinstance(machine, Detector) else arrays["y"]
    data = Instance.build(
        machine=machine,
        X=X,
        y=y if classes is None else classes[(arrays["y"] > 0).astype(np.intp)],
        kernel=_kernel(header["kernel"], function),
        sample_weight=arrays["weights"],
        class_weight=None,
        intercept=header["intercept"],
        memory_limit=float(arrays["memory_limit"]),
    )
    columns = tuple(columns.tolist()) if isinstance(columns, np.ndarray) else columns
    data = replace(data, index=index, columns=columns, label=header.get("label"))
    data = replace(data, origin=float(arrays.get("origin", 0.0)))
    if "features" in arrays:
        data.__dict__["cholesky"] = arrays["features"], arrays["pivots"]
    if arrays["version"] == 1:
        beta = data.y * as_vector("The saved alpha", arrays["alpha"], data.n, finite=False)
    else:
        beta = as_vector("The saved beta", arrays["beta"], len(data.terms), finite=False)
    b = as_vector("The saved b", arrays["b"], len(data.terms.sums), finite=False)
    point = Point(beta, b, arrays.get("w"), arrays.get("xi"), _limbs(arrays, beta, b))
    values, multipliers = (
        {name.removeprefix(prefix): v for name, v in arrays.items() if name.startswith(prefix)}
        for prefix in ("value_", "multiplier_")
    )
    solution = Solution(
        FORMULATIONS[header.get("side", header["formulation"])].of(data),
        evaluate(data, point, float(arrays["blur"])),
        positive_number("The saved tol", float(arrays["tol"])),
        raw=(values, multipliers) if values else None,
    )
    solution.stages = tuple(Stage(**stage) for stage in header["stages"])
    return solution


def _limbs(arrays: dict[str, Any], beta: Any, b: Any) -> Any:
    if "beta_limbs" not in arrays:
        return None
    limbs = arrays["beta_limbs"].astype(float), arrays["b_limbs"].astype(float)
    if not (np.array_equal(limbs[0][0], beta) and np.array_equal(limbs[1][0], b)):
        raise ValueError("its limbs do not start with beta and b")
    return limbs


def _machine(arrays: dict[str, Any], header: dict[str, Any], kind: Any) -> Any:
    parameters = header.get("machine", {})
    if parameters.get("name") == "own":
        return _own_machine(parameters["class"], parameters["parameters"], kind)
    if kind is not None:
        raise InputError("This solution holds its own machine. Leave machine= out.")
    if arrays["version"] == 1:
        return CSVC(C=float(arrays["C"]), loss=header["loss"])
    if (name := parameters.pop("name", None)) not in BUILT_IN:
        raise InputError(
            f"The file's machine, {name!r}, is not one of this svmqp's. Upgrade svmqp."
        )
    return BUILT_IN[name](**parameters)


def _own_machine(name: str, parameters: dict[str, Any], kind: Any) -> Any:
    if kind is None:
        raise InputError(
            f"A file cannot hold the code of the machine {name}. Use load(path, machine={name})."
        )
    try:
        return own_machine(kind, parameters)
    except TypeError as error:
        raise InputError(
            f"The file is of a {name} with {parameters}, which {kind.__name__} does not take. "
            "Give the class that it was solved with."
        ) from error


def _kernel(record: dict[str, Any], function: Any) -> Any:
    name = record.pop("name")
    if (name == "callable") != (function is not None):
        raise InputError(
            "A file cannot hold this solution's callable kernel. Use load(path, kernel=)."
            if function is None
            else "This solution holds its own kernel. Leave kernel= out."
        )
    return function or KERNELS[name](**record)


def _labels(name: str, arrays: dict[str, Any], header: dict[str, Any]) -> Any:
    stored = header.get(name)
    if isinstance(stored, dict):
        return range(stored["start"], stored["stop"])
    if stored is None:
        return arrays.get(name)
    return np.fromiter((tuple(v) if isinstance(v, list) else v for v in stored), dtype=object)
