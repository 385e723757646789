"""Read the problem of a saved solution, and hold what was read to what was saved."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from svmqp.kernels import Function, Kernel
from svmqp.kernels.given import COMPARED_ROWS, SAME_VALUES
from svmqp.machines import BUILT_IN, CSVC
from svmqp.machines.tasks import Detector
from svmqp.machines.unstated import UNSTATED
from svmqp.problem.instance import Instance
from svmqp.results.saving import KERNELS, own_machine, samples_of_code
from svmqp.results.solution import Solution
from svmqp.support.arrays import Matrix, Rows, spread
from svmqp.support.errors import ConvergenceError, InputError
from svmqp.support.labels import decoded
from svmqp.support.stage import Stage

OTHER_ROUNDING = 2  # the factor by which a check may come out worse on another computer


def read_matrix(arrays: dict[str, Any], name: str = "X") -> Rows:
    if name in arrays:
        return arrays[name]
    parts = tuple(arrays[f"{name}_{part}"] for part in ("data", "indices", "indptr"))
    matrix = sp.csr_array(parts, shape=tuple(arrays[f"{name}_shape"]))
    matrix.check_format()
    return matrix


def folder(arrays: dict[str, Any], name: str) -> dict[str, Any]:
    prefix = f"{name}/"
    return {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}


def read_instance(
    arrays: dict[str, Any], header: dict[str, Any], X: Rows, function: Any, kind: Any
) -> Instance:
    classes, index, columns = (
        read_labels(k, arrays, header) for k in ("classes", "index", "columns")
    )
    machine = _machine(arrays, header, kind)
    y = None if isinstance(machine, Detector) else arrays["y"]
    data = Instance.build(
        machine=machine,
        X=X,
        y=y if classes is None else classes[(arrays["y"] > 0).astype(np.intp)],
        kernel=read_kernel(header["kernel"], function),
        sample_weight=arrays["weights"],
        class_weight=None,
        intercept=header["intercept"],
        memory_limit=float(arrays["memory_limit"]),
    )
    columns = tuple(columns.tolist()) if isinstance(columns, np.ndarray) else columns
    data = replace(data, index=index, columns=columns, label=header.get("label"))
    data = replace(data, origin=float(arrays.get("origin", 0.0)))
    data = replace(data, class_weights=tuple(header.get("class_weights", (1.0, 1.0))))
    data = replace(data, is_balanced=header.get("balanced", False))
    if "features" in arrays:
        data.__dict__["cholesky"] = arrays["features"], arrays["pivots"]
    for name, found in samples_of_code(data).items():
        _require_same_values(name.removesuffix("_sample"), found, arrays.get(name, found))
    if "features" in arrays and function is not None:  # files without samples have these too
        rows = spread(data.n, COMPARED_ROWS)
        features = arrays["features"][rows]
        _require_same_values("kernel", data.gram.block(rows, rows), features @ features.T)
    return data


def _require_same_values(argument: str, found: Matrix, saved: Matrix) -> None:
    if np.abs(found - saved).max() > SAME_VALUES * np.abs(saved).max():
        raise InputError(
            f"This {argument} gives other values than the one that the solution was saved with. "
            f"Give that one as {argument}=, with the same parameters."
        )


def as_saved(solution: Solution, header: dict[str, Any], is_given_code: bool) -> Solution:
    """The solution with its stages. Raises if it passed its check when saved, and now fails."""
    solution.stages = tuple(Stage(**stage) for stage in header["stages"])
    if solution.status == "optimal" or not _was_optimal(header, is_given_code):
        return solution
    if solution.verdict.tolerance <= OTHER_ROUNDING * solution.tol:
        solution.tol = solution.verdict.tolerance
        return solution
    fault = (
        f"The solution was saved as optimal, but fails its check on {solution.verdict.limited_by}."
    )
    if is_given_code:
        raise InputError(f"{fault} Give the kernel= or machine= that it was solved with.")
    raise ConvergenceError(
        f"{fault} The file may have been edited. Solve again: this error's solution holds the "
        "formulation, and can serve as start=.",
        solution,
    )


def _was_optimal(header: dict[str, Any], if_unknown: bool) -> bool:
    """Not every file has a status, but the stages of a solve end with its check."""
    if "status" in header:
        return bool(header["status"] == "optimal")
    checks = [stage["outcome"] for stage in header["stages"] if stage["name"] == "check"]
    return bool(checks[-1].startswith("passed")) if checks else if_unknown


def _machine(arrays: dict[str, Any], header: dict[str, Any], kind: Any) -> Any:
    parameters = header.get("machine", {})
    if parameters.get("name") == "own":
        return _own_machine(parameters["class"], parameters["parameters"], kind)
    if kind is not None:
        raise InputError("This solution holds its own machine. Leave machine= out.")
    if parameters.get("name") == "none":
        return UNSTATED[parameters["task"]]()
    if "machine" not in header:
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


def read_kernel(record: dict[str, Any], function: Any) -> Any:
    name = record.pop("name")
    if (name == "callable") != (function is not None):
        raise InputError(
            "A file cannot hold this solution's callable kernel. Use load(path, kernel=)."
            if function is None
            else "This solution holds its own kernel. Leave kernel= out."
        )
    if "rows" in record and not isinstance(function, Kernel):
        return Function(function).in_container(record["rows"])
    return function or KERNELS[name](**record)


def read_labels(name: str, arrays: dict[str, Any], header: dict[str, Any]) -> Any:
    stored = header.get(name)
    if isinstance(stored, dict):
        return range(stored["start"], stored["stop"])
    if stored is None:
        return arrays.get(name)
    return np.fromiter(map(decoded, stored), dtype=object)
