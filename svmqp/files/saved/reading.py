"""Read a saved solution of any format version. docs/reference/saved.md specifies it."""

from __future__ import annotations

import json
import math
import zipfile
import zlib
from collections import defaultdict
from dataclasses import replace
from itertools import combinations
from typing import Any, cast

import numpy as np
import scipy.sparse as sp

from svmqp.conic.check.point import QPPoint
from svmqp.conic.cones import Exponential, Power, SecondOrder
from svmqp.conic.form import StandardForm
from svmqp.data.scaling import Scaling
from svmqp.data.tasks import DETECTION, TASKS
from svmqp.data.training_set import TrainingSet
from svmqp.files.saved.writing import (
    FORMAT,
    FORMULATIONS,
    KERNELS,
    LATEST_VERSION,
    own_machine,
    samples_of_code,
)
from svmqp.formulations import Formulation, Model, latex
from svmqp.formulations.base import DerivedDual, Modified, QPModel
from svmqp.formulations.compilation import redeclared
from svmqp.formulations.duality.derivation import Recovery
from svmqp.formulations.planes import PlaneNames
from svmqp.kernels import Function, Kernel, as_kernel
from svmqp.kernels.given import COMPARED_ROWS, SAME_VALUES
from svmqp.machines import BUILT_IN, CSVC
from svmqp.machines.base import Machine
from svmqp.solving.answers import Answer, QPAnswer, RawTermsAnswer, TermsAnswer
from svmqp.solving.driver import solve
from svmqp.solving.pairs import OneAgainstOne
from svmqp.solving.solution import Solution
from svmqp.support.arrays import Matrix, Rows, spread
from svmqp.support.atomic import FilePath
from svmqp.support.errors import ConvergenceError, InputError
from svmqp.support.inputs import as_vector, positive_number
from svmqp.support.labels import decoded
from svmqp.support.monitor import Stage
from svmqp.support.threads import numerical_work
from svmqp.terms.check.extended import evaluate
from svmqp.terms.instance import Instance, Point

SAME_OPTIMUM = 10  # times tol: how far two verified objectives of one problem may be apart
CONES = {kind.name: kind for kind in (SecondOrder, Exponential, Power)}
OTHER_ROUNDING = 2  # the factor by which a check may come out worse on another computer


DAMAGE = (KeyError, TypeError, ValueError, IndexError, AttributeError, EOFError, MemoryError)

ZIP_DAMAGE = (zipfile.BadZipFile, zlib.error, NotImplementedError, RuntimeError)


def load(path: FilePath, *, kernel: Any = None, machine: Any = None) -> Any:
    """Read a saved solution or one-against-one result, and check it afresh.

    A file holds no code, so code of your own must be given again.

    Args:
        path: A file that `save` wrote, in any format version.
        kernel: The function K(A, B), if the solution was found with one.
        machine: The class of your own machine, if the solution is of one.

    Raises:
        InputError: If the file is unreadable, or the code is not what it was saved with.
        ConvergenceError: If a solution that was saved as optimal now fails its check.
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
            with numerical_work():
                arrays: dict[str, Any] = dict(archive)
                version = arrays["version"] = int(arrays.get("layout", version))
                if version >= 4:
                    return read_model_solution(arrays, kernel, machine)
                read = _pairs if version == 3 else _solution
                return read(arrays, read_matrix(arrays), kernel, machine)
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


def _pairs(arrays: dict[str, Any], X: Rows, function: Any, kind: Any) -> OneAgainstOne:
    """Return the one-against-one result in a file of version 3."""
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
    """Return a machine's solution, from a file of version 1 or 2."""
    header = json.loads(str(arrays["header"]))
    data = cast(Instance, read_instance(arrays, header, X, function, kind))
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
    side = FORMULATIONS[header.get("side", header["formulation"])].of(data)
    evaluation = evaluate(data, point, float(arrays["blur"]))
    tol = positive_number("The saved tol", float(arrays["tol"]))
    answer = TermsAnswer(side, evaluation)
    if values:
        answer = RawTermsAnswer(side, evaluation, (values, multipliers), tol)
    solution = as_saved(answer, tol, header, (function, kind) != (None, None))
    if not data.machine.is_own:
        return solution
    # The user's class may have changed since, so its terms are checked against its primal again.
    again = cast(TermsAnswer, solve(side, start=solution, progress=False).answer)
    return replace(solution, answer=replace(answer, own_names=again.own_names))


def _limbs(arrays: dict[str, Any], beta: Any, b: Any) -> Any:
    """Return the extra digits of β and b, or None if the file has none."""
    if "beta_limbs" not in arrays:
        return None
    limbs = arrays["beta_limbs"].astype(float), arrays["b_limbs"].astype(float)
    if not (np.array_equal(limbs[0][0], beta) and np.array_equal(limbs[1][0], b)):
        raise ValueError("its limbs do not start with beta and b")
    return limbs


def read_matrix(arrays: dict[str, Any], name: str = "X") -> Rows:
    """Return the dense or sparse matrix that `writing.stored` wrote under this name."""
    if name in arrays:
        return arrays[name]
    parts = tuple(arrays[f"{name}_{part}"] for part in ("data", "indices", "indptr"))
    matrix = sp.csr_array(parts, shape=tuple(arrays[f"{name}_shape"]))
    matrix.check_format()
    return matrix


def folder(arrays: dict[str, Any], name: str) -> dict[str, Any]:
    """Return the entries whose names start with "name/", without that prefix."""
    prefix = f"{name}/"
    return {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}


def read_instance(
    arrays: dict[str, Any], header: dict[str, Any], X: Rows, function: Any, kind: Any
) -> TrainingSet:
    """Return the saved rows, with any machine. `function` and `kind` are the user's code."""
    classes, index, columns = (
        read_labels(k, arrays, header) for k in ("classes", "index", "columns")
    )
    machine = _machine(arrays, header, kind)
    task = TASKS[header["machine"]["task"]] if machine is None else machine.prediction_task
    y = None if task == DETECTION else arrays["y"]
    y = y if classes is None else classes[task.class_numbers(arrays["y"])]
    options = {
        "kernel": read_kernel(header["kernel"], function),
        "sample_weight": arrays["weights"],
        "intercept": header["intercept"],
        "memory_limit": float(arrays["memory_limit"]),
        "extra": {
            name: read_labels(f"extra_{k}", arrays, header).reshape(shape)
            for k, (name, shape) in enumerate(header.get("extra", ()))
        },
    }
    if {"unlabelled", "unlabelled_data"} & arrays.keys():
        options["unlabelled"] = read_matrix(arrays, "unlabelled")
    if machine is None:
        data = TrainingSet.read(task, X, y, **options)
        data = data.with_tested_kernel(data.intercept == "free")
    else:
        data = Instance.build(machine, X, y, **options)
    columns = tuple(columns.tolist()) if isinstance(columns, np.ndarray) else columns
    data = replace(data, index=index, columns=columns, label=header.get("label"))
    data = replace(data, origin=float(arrays.get("origin", 0.0)))
    data = replace(data, class_weights=tuple(header.get("class_weights", data.class_weights)))
    data = replace(data, is_balanced=header.get("balanced", False))
    if "scaling" in header:
        low, high = (as_vector("The saved scaling", v, X.shape[1]) for v in arrays["scaling"])
        data = replace(data, scaling=Scaling(header["scaling"], low, high))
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


def as_saved(answer: Answer, tol: float, header: dict[str, Any], is_given_code: bool) -> Solution:
    """Return the solution with its stages. Raise if it passed when saved, and now fails."""
    solution = Solution(answer, tol, tuple(Stage(**stage) for stage in header["stages"]))
    if solution.status == "optimal" or not _was_optimal(header, is_given_code):
        return solution
    if solution.verdict.tolerance <= OTHER_ROUNDING * solution.tol:
        return replace(solution, tol=solution.verdict.tolerance)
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
    """Whether the solution had passed its check. Older files tell only through their last stage."""
    if "status" in header:
        return bool(header["status"] == "optimal")
    checks = [stage["outcome"] for stage in header["stages"] if stage["name"] == "check"]
    return bool(checks[-1].startswith("passed")) if checks else if_unknown


def _machine(arrays: dict[str, Any], header: dict[str, Any], kind: Any) -> Any:
    """Return the saved machine, or None for a Model's rows."""
    parameters = header.get("machine", {})
    if parameters.get("name") == "own":
        return _own_machine(parameters["class"], parameters["parameters"], kind)
    if kind is not None:
        raise InputError("This solution holds its own machine. Leave machine= out.")
    if parameters.get("name") == "none":
        return None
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
    """Return what `writing.store_labels` stored under this name, or None."""
    stored = header.get(name)
    if isinstance(stored, dict):
        return range(stored["start"], stored["stop"])
    if stored is None:
        return arrays.get(name)
    return np.fromiter(map(decoded, stored), dtype=object)


def read_model_solution(arrays: dict[str, Any], function: Any, kind: Any) -> Solution:
    """Return the solution of any other model, from a file of version 4 or later."""
    X = read_matrix(arrays) if {"X", "X_data"} & arrays.keys() else None
    if X is None and (function, kind) != (None, None):
        raise InputError("This model has no plane. Leave kernel= and machine= out.")
    model = _model(folder(arrays, "model"), X, function, kind)
    x = as_vector("The saved x", arrays["x"], len(model.qp.q), finite=False)
    y = arrays["y"].astype(float).reshape(len(model.qp.u))
    point = QPPoint(model.qp, x, y)
    if "x_limbs" in arrays:
        limbs = (arrays[name].astype(float) for name in ("x_limbs", "y_limbs"))
        point = QPPoint.of_limbs(model.qp, *limbs)
    tol = positive_number("The saved tol", float(arrays["tol"]))
    header = json.loads(str(arrays["header"]))
    if "formulation" not in header:
        return as_saved(QPAnswer(model, point), tol, header, (function, kind) != (None, None))
    side = FORMULATIONS[header["formulation"]].of(model.instance)
    vars(side)["_model"] = model
    solution = as_saved(QPAnswer(side, point), tol, header, is_given_code=True)
    if solution.status == "optimal":
        _require_same_primal(solution, side.on(model.instance))
    return solution


def _require_same_primal(saved: Solution, posed_again: Formulation) -> None:
    """Raise unless the user's class, which may have changed since, still has the saved optimum."""
    again = solve(posed_again, tol=saved.tol, start=saved, progress=False)
    size = abs(saved.primal_objective) + abs(again.primal_objective)
    margin = SAME_OPTIMUM * saved.tol * size + cast(QPPoint, again.qp_point).sums.least_objective
    if abs(again.primal_objective - saved.primal_objective) > margin:
        raise InputError(
            f"The saved optimum is {saved.primal_objective:.9g}, but that of this machine's primal "
            f"is {again.primal_objective:.9g}. Give the class that it was solved with as machine=."
        )


def _model(arrays: dict[str, Any], X: Any, function: Any, kind: Any) -> QPModel:
    """Return a saved model, declared again from its standard form."""
    header = json.loads(str(arrays["header"]))
    shapes = [
        {k: tuple(shape) for k, (_, shape) in header[part].items()}
        for part in ("variables", "constraints")
    ]
    variables, rows = (
        {k: slice(start, start + math.prod(shape)) for k, (start, shape) in header[part].items()}
        for part in ("variables", "constraints")
    )
    qp = StandardForm(
        **{name: sp.csc_matrix(read_matrix(arrays, name)) for name in "PA"},
        **{name: arrays[name] for name in "qlu"},
        **{name: header[name] for name in ("offset", "sign", "column_starts", "row_starts")},
        variables=variables,
        rows=rows,
        cones=tuple(
            CONES[name](**folder(arrays, f"cone_{k}"))
            for k, name in enumerate(header.get("cones", ()))
        ),
    )
    layout = header["layout"] and latex.Layout(**header["layout"])
    planes = [folder(arrays, f"plane_{k}") for k in range(_plane_count(header))]
    rows_of: list[TrainingSet] = []
    for plane in planes:  # one without a header has the rows of the first
        own = json.loads(str(plane["header"])) if "header" in plane else None
        rows_of.append(read_instance(plane, own, X, function, kind) if own else rows_of[0])
    names = tuple(PlaneNames(*pair) for pair in header.get("names", ()))
    slopes = [] if "side" in header else [read_matrix(plane, "slopes") for plane in planes]
    slopes_by_w = {plane.w: slope for plane, slope in zip(names, slopes, strict=False)}
    declaration = redeclared(qp, shapes[0], shapes[1], slopes_by_w)

    def restored(cls: type[QPModel], base: Formulation | None, **attributes: Any) -> QPModel:
        model = object.__new__(cls)
        QPModel.__init__(model, declaration, header["title"], layout, base)
        # x and y are in the order of this standard form, and not of the one CVXPY would make next.
        vars(model).update(attributes, qp=qp, slopes=slopes)
        return model

    if "parts" in header:
        parts, squared = (tuple(map(tuple, header[name])) for name in ("parts", "squared"))
        recovery = Recovery(parts, read_matrix(arrays, "map"), squared)
        primal = _model(folder(arrays, "primal"), X, function, kind)
        model = restored(DerivedDual, primal, recovery=recovery)
    elif "side" in header:
        model = restored(QPModel, FORMULATIONS[header["side"]].of(rows_of[0]))
    else:
        classes = read_labels("classes", arrays, header)
        model = restored(Model, None, _training_sets=tuple(rows_of), _names=names, _classes=classes)
    if header["kind"] != "Modified":
        return model
    is_over_features = model.is_over_features or header.get("feature_dual", False)
    base = model.base if "side" in header else model
    return restored(
        Modified, base, added=tuple(header["added"]), _is_over_features=is_over_features
    )


def _plane_count(header: dict[str, Any]) -> int:
    """Return how many planes are stored with a model. A derived dual's are with its primal."""
    return 1 if "side" in header else len(header.get("names", ()))
