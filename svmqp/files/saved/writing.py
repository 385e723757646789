"""Write a solution as one .npz file, with no pickle, as docs/reference/saved.md specifies.

A machine with terms is saved as its point on those, in version 1 or 2. Anything else is saved as
its standard form and a point of that, in version 4, 5 or 6. Version 7 adds a scaling to any.
"""

from __future__ import annotations

import json
import os
from dataclasses import asdict, fields
from typing import Any

import numpy as np
import scipy.sparse as sp

from svmqp import formulations, kernels, machines
from svmqp.conic.check.point import QPPoint
from svmqp.conic.form import shape_of
from svmqp.data.training_set import TrainingSet
from svmqp.formulations.base import DerivedDual, Formulation, Modified
from svmqp.kernels.given import COMPARED_ROWS, Given
from svmqp.solving.pairs import OneAgainstOne
from svmqp.solving.solution import Solution
from svmqp.support.arrays import Matrix, Rows, dense, numeric, spread
from svmqp.support.atomic import FilePath, replacing
from svmqp.support.errors import InputError
from svmqp.support.labels import encoded
from svmqp.terms.check.evaluation import Evaluation
from svmqp.terms.instance import Instance

FORMAT, LATEST_VERSION = "svmqp solution", 7

FORMULATIONS = {  # subclasses first
    name: getattr(formulations, name)
    for name in ("HardMarginPrimal", "SoftMarginPrimal", "KernelDual", "Primal", "Dual")
}

KERNELS = {
    name: getattr(kernels, name)
    for name in ("Linear", "Polynomial", "Gaussian", "Laplacian", "Cauchy", "Precomputed")
}


def save(solution: Solution, path: FilePath) -> None:
    """Write a solution in the oldest format version that can hold it."""
    if solution.qp_point is None:
        arrays = _entries(solution)
    else:
        arrays = _qp_entries(solution, solution.qp_point)
    write(arrays | (stored(solution.data.X) if solution.planes else {}), path)


def save_pairs(result: OneAgainstOne, path: FilePath) -> None:
    """Write a one-against-one result: the rows once, and the rest of each pair under "i_j/"."""
    header: dict[str, Any] = {}
    arrays = {"format": FORMAT, "version": 3, **stored(_all_rows(result))}
    store_labels("classes", result.classes, arrays, header)
    for (i, j), s in result.solutions.items():
        entries = _entries(s)
        entries["rows"] = result.rows[i, j]
        arrays |= {f"{i}_{j}/{name}": value for name, value in entries.items()}
    write(arrays | {"header": json.dumps(header)}, path)


def write(arrays: dict[str, Any], path: FilePath) -> None:
    if any(
        name.rpartition("/")[2] == "scaling" for name in arrays
    ):  # an older svmqp would pass it over
        arrays = arrays | {"version": 7, "layout": arrays["version"]}
    with replacing(path) as draft, draft.open("wb") as file:
        np.savez_compressed(file, **arrays)
        file.flush()
        os.fsync(file.fileno())


def stored(X: Rows, name: str = "X") -> dict[str, Any]:
    """Return the entries that hold a dense or sparse matrix."""
    if sp.issparse(X):
        X = sp.csr_array(X)
        return {f"{name}_{k}": getattr(X, k) for k in ("data", "indices", "indptr", "shape")}
    return {name: numeric(X)}


def _all_rows(result: OneAgainstOne) -> Rows:
    """Return X, put together from the pairs' rows. It is zero where no pair has a row."""
    parts = [(result.rows[pair], s.evaluation.instance) for pair, s in result.solutions.items()]
    first = parts[0][1]
    if isinstance(first.kernel, kernels.Precomputed):
        K = np.zeros((result.n, result.n))
        for rows, data in parts:
            K[np.ix_(rows, rows)] = dense(data.X)
        return K
    sparse = sp.issparse(numeric(first.X))
    blocks = [(sp.csr_array if sparse else np.zeros)((1, first.X.shape[1]))]
    place = np.zeros(result.n, dtype=np.intp)
    for rows, data in parts:
        new = np.flatnonzero(place[rows] == 0)
        place[rows[new]] = place.max() + 1 + np.arange(len(new))
        blocks.append(data.X[new])
    return (sp.vstack(blocks, format="csr") if sparse else np.vstack(blocks))[place]


def _entries(solution: Solution) -> dict[str, Any]:
    """Return all of a machine's solution but X."""
    answer, tol = solution.evaluation, solution.tol
    data, point = answer.instance, answer.point
    raw = () if solution.has_active_set else solution.answer.named
    arrays, header = instance_entries(data, point.w is not None)
    header |= {"formulation": kind_of(solution.formulation), **outcome(solution)}
    arrays |= {"format": FORMAT, "tol": tol, "blur": answer.bound_tolerance}
    arrays |= {key: v for key, v in (("w", point.w), ("xi", point.xi)) if v is not None}
    (
        _as_version_1
        if type(data.machine) is machines.CSVC and point.limbs is None
        else _as_version_2
    )(answer, arrays, header)
    for prefix, named in zip(("value_", "multiplier_"), raw, strict=False):
        arrays |= {prefix + name: value for name, value in named.items()}
    return arrays | {"header": json.dumps(header)}


def outcome(solution: Solution) -> dict[str, Any]:
    """Return the header's record of how the solve went."""
    return {"status": solution.status, "stages": [asdict(stage) for stage in solution.stages]}


def kind_of(side: Formulation) -> str:
    """Return the name of the built-in class that a machine's formulation belongs to."""
    return next(name for name, kind in FORMULATIONS.items() if isinstance(side, kind))


def instance_entries(data: TrainingSet, has_w: bool) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the arrays and the header's entries for a training set, without X and the machine."""
    header: dict[str, Any] = {
        "kernel": _kernel_record(data.kernel),
        "intercept": data.intercept,
        "label": data.label,
    }
    arrays = {"y": data.y, "weights": data.weights, "memory_limit": data.memory_limit}
    arrays |= samples_of_code(data)
    if data.scaling is not None:
        header["scaling"], arrays["scaling"] = data.scaling.kind, np.array(data.scaling[1:])
    if data.is_balanced:
        header["balanced"] = True
    if data.class_weights != (1, 1):
        header["class_weights"] = data.class_weights
    if has_w and not data.explicit:  # another computer may choose other pivots
        arrays["features"], arrays["pivots"] = data.cholesky
    for name in ("classes", "index", "columns"):
        store_labels(name, getattr(data, name), arrays, header)
    if data.unlabelled is not None:
        arrays |= stored(data.unlabelled, "unlabelled")
    for k, (name, values) in enumerate(data.extra.items()):
        header.setdefault("extra", []).append([name, values.shape])
        store_labels(f"extra_{k}", values.ravel(), arrays, header)
    return arrays, header


def samples_of_code(data: TrainingSet) -> dict[str, Matrix]:
    """Return sample outputs of a user's kernel or machine, by which `load` recognises it."""
    samples = {}
    if _kernel_record(data.kernel)["name"] == "callable":
        rows = spread(data.n, COMPARED_ROWS)
        offset = data.kernel.repair.offset if isinstance(data.kernel, Given) else 0.0
        samples["kernel_sample"] = data.kernel.gram(data.X[rows], data.X[rows]).block() - offset
    if isinstance(data, Instance) and data.machine.is_own:
        f = np.array([-3.0, 0.25, 1.0])
        samples["machine_sample"] = data.machine.decision(f, lambda: f * f)
    return samples


def _as_version_1(answer: Evaluation, arrays: dict[str, Any], header: dict[str, Any]) -> None:
    """Add the answer in the layout of version 1, which holds a C-SVC in float64."""
    data, point = answer.instance, answer.point
    arrays |= {"version": 1, "C": data.C, "alpha": point.beta * data.y + 0.0, "b": point.b[0]}
    header["loss"] = vars(data.machine)["loss"]
    primal = "HardMarginPrimal" if data.hard else "SoftMarginPrimal"
    if released := {"Primal": primal, "Dual": "KernelDual"}.get(header["formulation"]):
        header |= {"formulation": released, "side": header["formulation"]}


def _as_version_2(answer: Evaluation, arrays: dict[str, Any], header: dict[str, Any]) -> None:
    """Add the answer in the layout of version 2, which holds any machine and extra digits."""
    machine, point = answer.instance.machine, answer.point
    arrays |= {"version": 2, "beta": point.beta, "b": point.b, "origin": answer.instance.origin}
    arrays |= dict(zip(("beta_limbs", "b_limbs"), point.limbs or (), strict=False))
    header["machine"] = machine_record(machine)


def machine_record(machine: Any) -> dict[str, Any]:
    """Return a machine's name and parameters as JSON values."""
    name = type(machine).__name__
    if machines.BUILT_IN.get(name) is type(machine):
        return {"name": name, **asdict(machine)}
    parameters = {
        field.name: getattr(machine, field.name) for field in fields(machine) if field.init
    }
    plain = json.loads(json.dumps(parameters, default=_simplest))
    try:
        survives = vars(own_machine(type(machine), plain)) == vars(machine)
    except (TypeError, ValueError):
        survives = False
    if not survives:
        raise InputError(
            f"A file cannot hold the parameters of {name}. Make each a dataclass field that holds "
            "a number, text or a tuple of those, or use pickle."
        )
    return {"name": "own", "class": name, "parameters": plain}


def own_machine(kind: Any, plain: dict[str, Any]) -> Any:
    """Return a user's machine, from its class and its parameters as JSON has them."""
    return kind(**{name: tuple(v) if isinstance(v, list) else v for name, v in plain.items()})


def _kernel_record(kernel: Any) -> dict[str, Any]:
    name = type(kernel).__name__
    if KERNELS.get(name) is not type(kernel):
        return {"name": "callable"} | (
            {"rows": kind} if (kind := getattr(kernel, "container", "")) else {}
        )
    parameters = asdict(kernel)
    return {"name": name} | {
        k: v for k, v in parameters.items() if (name, k) != ("Linear", "degree")
    }


def store_labels(name: str, labels: Any, arrays: dict[str, Any], header: dict[str, Any]) -> None:
    """Store labels under a name: plain arrays as they are, and Python objects in the header."""
    if isinstance(labels, range):
        header[name] = {"start": labels.start, "stop": labels.stop}
    elif labels is None:
        return
    elif not isinstance(labels, tuple) and not np.asarray(labels).dtype.hasobject:
        arrays[name] = np.asarray(labels)
    else:
        try:
            header[name] = [
                encoded(label, or_text=name in ("index", "columns")) for label in labels
            ]
        except TypeError as error:
            raise InputError(
                f"The {name} cannot be saved: {error}. Use numbers, text or dates."
            ) from error


def _simplest(value: Any) -> Any:
    return value.item() if isinstance(value, np.number | np.bool_) else str(value)


def _qp_entries(solution: Solution, point: QPPoint) -> dict[str, Any]:
    """Return all of a solution but X, for a problem that was solved on its standard form."""
    arrays = {"format": FORMAT, "version": 4, "tol": solution.tol, "x": point.x, "y": point.y}
    arrays |= dict(zip(("x_limbs", "y_limbs"), point.limbs or (), strict=False))
    header, model = outcome(solution), solution.formulation.general
    if any(isinstance(data, Instance) and not data.has_terms for data in model.training_sets):
        arrays["version"] = 5  # a machine without terms
    if model.qp.cones:
        arrays["version"] = 6
    if model is not solution.formulation:
        header["formulation"] = kind_of(solution.formulation)
    return arrays | {"header": json.dumps(header)} | _within("model", _model_entries(model))


def _model_entries(model: Formulation) -> dict[str, Any]:
    """Return a model's standard form, its names, and what says where its planes are."""
    qp, layout = model.qp, model.layout()
    source = model.base if isinstance(model, Modified) else model
    header: dict[str, Any] = {
        "kind": {Modified: "Modified", DerivedDual: "DerivedDual"}.get(type(model), "Model"),
        "title": repr(model),
        "added": model.added if isinstance(model, Modified) else None,
        "layout": {k: v for k, v in vars(layout).items() if k != "symbols"},
        "variables": {
            k: [at.start, shape_of(model.variables[k])] for k, at in qp.variables.items()
        },
        "constraints": {k: [at.start, shape_of(model.constraints[k])] for k, at in qp.rows.items()},
        **{name: getattr(qp, name) for name in ("offset", "sign", "column_starts", "row_starts")},
    }
    arrays = {"q": qp.q, "l": qp.l, "u": qp.u} | stored(qp.P, "P") | stored(qp.A, "A")
    for k, cone in enumerate(qp.cones):
        header.setdefault("cones", []).append(cone.name)
        arrays |= _within(f"cone_{k}", vars(cone))
    # Whether `modify` has rewritten a dual's βᵀKβ as ‖Φᵀβ‖².
    header["feature_dual"] = model.is_over_features and not (source and source.is_over_features)
    if isinstance(source, DerivedDual):
        header |= {"parts": source.recovery.parts, "squared": source.recovery.squared}
        arrays |= stored(source.recovery.matrix, "map")
        arrays |= _within("primal", _model_entries(source.base))
        return arrays | {"header": json.dumps(header)}
    if model.side:
        header["side"] = kind_of(model.side)
    header["names"] = model.plane_names
    store_labels("classes", model.classes, arrays, header)
    for k, data in enumerate(model.training_sets):
        is_repeat = k > 0 and data is model.training_sets[0]  # a Multiclass's planes share one
        own = {} if is_repeat else _plane_entries(data, model.is_over_features)
        own |= stored(model.slopes[k], "slopes") if model.slopes else {}
        arrays |= _within(f"plane_{k}", own)
    return arrays | {"header": json.dumps(header)}


def _plane_entries(data: TrainingSet, has_w: bool) -> dict[str, Any]:
    arrays, header = instance_entries(data, has_w)
    if isinstance(data, Instance):
        header["machine"] = machine_record(data.machine)
    else:
        header["machine"] = {"name": "none", "task": data.task.name}
    return arrays | {"origin": data.origin, "header": json.dumps(header)}


def _within(folder: str, arrays: dict[str, Any]) -> dict[str, Any]:
    return {f"{folder}/{name}": value for name, value in arrays.items()}
