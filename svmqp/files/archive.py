"""Read a saved solution of any format version. docs/files.md specifies it."""

from __future__ import annotations

import json
import zipfile
import zlib
from collections import defaultdict
from itertools import combinations
from typing import Any

import numpy as np

from svmqp.files.saved_model import read_model_solution
from svmqp.files.saved_problem import as_saved, read_instance, read_kernel, read_labels, read_matrix
from svmqp.kernels import as_kernel
from svmqp.optimality.extended import evaluate
from svmqp.problem.machine import Machine
from svmqp.problem.point import Point
from svmqp.results.pairs import OneAgainstOne
from svmqp.results.saving import (
    FORMAT,
    FORMULATIONS,
    LATEST_VERSION,
)
from svmqp.results.solution import Solution
from svmqp.solving.driver import solve
from svmqp.support.arrays import Rows
from svmqp.support.atomic import FilePath
from svmqp.support.errors import InputError
from svmqp.support.inputs import as_vector, positive_number
from svmqp.support.threads import one_blas_thread

DAMAGE = (KeyError, TypeError, ValueError, IndexError, AttributeError, EOFError, MemoryError)
ZIP_DAMAGE = (zipfile.BadZipFile, zlib.error, NotImplementedError, RuntimeError)


def load(path: FilePath, *, kernel: Any = None, machine: Any = None) -> Any:
    """Read a saved Solution or one-against-one result, and check it afresh.

    A file holds no code, so a callable kernel and the class of your own machine are given again.
    It raises if they are not the ones that were saved, or if an optimal solution now fails.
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
                if version == 4:
                    return read_model_solution(arrays, kernel, machine)
                read = _pairs if version == 3 else _solution
                return _held(read(arrays, read_matrix(arrays), kernel, machine))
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


def is_saved_solution(path: FilePath) -> bool:
    """Whether `save` wrote this file, in any format version. Only its mark is read."""
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            return str(archive.get("format")) == FORMAT
    except (*DAMAGE, *ZIP_DAMAGE):
        return False


def _held(result: Any) -> Any:
    """A user's own machine may have changed since, so its terms are held to its primal again."""
    for solution in getattr(result, "solutions", {0: result}).values():
        if solution.formulation.machine.is_own:
            again = solve(solution.formulation, start=solution, progress=False)
            solution.own_named = again.own_named
    return result


def _pairs(arrays: dict[str, Any], X: Rows, function: Any, kind: Any) -> OneAgainstOne:
    folders: dict[str, dict[str, Any]] = defaultdict(dict)
    for name, value in arrays.items():
        pair, _, entry = name.partition("/")
        folders[pair][entry] = value
    classes = read_labels("classes", arrays, json.loads(str(arrays["header"])))
    if len(classes) < 2:
        raise ValueError("it has no pair of classes")
    rows, solutions = {}, {}
    for i, j in combinations(range(len(classes)), 2):
        entries = folders[f"{i}_{j}"]
        kernel = as_kernel(read_kernel(json.loads(str(entries["header"]))["kernel"], function))
        rows[i, j] = entries["rows"]
        solutions[i, j] = _solution(entries, kernel.restrict(X, rows[i, j]), function, kind)
        if solutions[i, j].classes.tolist() != classes[[i, j]].tolist():
            raise ValueError("its pairs do not have its classes")
    return OneAgainstOne(classes, rows, solutions, X.shape[0])


def _solution(arrays: dict[str, Any], X: Rows, function: Any, kind: Any) -> Solution:
    header = json.loads(str(arrays["header"]))
    data = read_instance(arrays, header, X, function, kind)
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
    return as_saved(solution, header, (function, kind) != (None, None))


def _limbs(arrays: dict[str, Any], beta: Any, b: Any) -> Any:
    if "beta_limbs" not in arrays:
        return None
    limbs = arrays["beta_limbs"].astype(float), arrays["b_limbs"].astype(float)
    if not (np.array_equal(limbs[0][0], beta) and np.array_equal(limbs[1][0], b)):
        raise ValueError("its limbs do not start with beta and b")
    return limbs
