"""Read the saved solution of an own or modified model: format version 4."""

from __future__ import annotations

import json
import math
from typing import Any

import scipy.sparse as sp

from svmqp.files.saved_problem import as_saved, folder, read_instance, read_labels, read_matrix
from svmqp.formulations import Model, latex
from svmqp.formulations.base import DerivedDual, Modified, QPModel
from svmqp.formulations.feature_dual import FeatureDualReader
from svmqp.formulations.matrices import redeclared
from svmqp.formulations.own_planes import PlanesReader
from svmqp.formulations.reader import DerivedReader, Reader
from svmqp.formulations.standard_form import StandardForm
from svmqp.optimality.general_qp import QPPoint
from svmqp.results.saving import FORMULATIONS
from svmqp.results.solution import Solution
from svmqp.solving.general.reading import as_solution
from svmqp.support.errors import InputError
from svmqp.support.inputs import as_vector, positive_number

KINDS: dict[str, Any] = {"Model": Model, "Modified": Modified, "DerivedDual": DerivedDual}


def read_model_solution(arrays: dict[str, Any], function: Any, kind: Any) -> Solution:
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
    solution = as_solution(model, point, positive_number("The saved tol", float(arrays["tol"])))
    return as_saved(solution, json.loads(str(arrays["header"])), (function, kind) != (None, None))


def _model(arrays: dict[str, Any], X: Any, function: Any, kind: Any) -> QPModel:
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
    )
    reader, slopes = _reader(arrays, header, X, function, kind)
    by_w = {w_name: slope for (w_name, _), slope in zip(reader.names, slopes, strict=False)}
    model = object.__new__(KINDS[header["kind"]])
    layout = header["layout"] and latex.Layout(**header["layout"])
    QPModel.__init__(
        model, redeclared(qp, shapes[0], shapes[1], by_w), reader, header["title"], layout
    )
    vars(model).update(qp=qp, slopes=slopes)  # x and y are in this order, and not CVXPY's next one
    if header["added"] is not None:
        model.added = tuple(header["added"])
    return model


def _reader(
    arrays: dict[str, Any], header: dict[str, Any], X: Any, function: Any, kind: Any
) -> tuple[Reader, list[Any]]:
    if "parts" in header:
        primal = _model(folder(arrays, "primal"), X, function, kind)
        parts, squared = (tuple(map(tuple, header[name])) for name in ("parts", "squared"))
        return DerivedReader(primal, parts, read_matrix(arrays, "map"), squared), []
    count = 1 if "side" in header else len(header["names"])
    planes = [folder(arrays, f"plane_{k}") for k in range(count)]
    instances = [read_instance(p, json.loads(str(p["header"])), X, function, kind) for p in planes]
    if "side" in header:
        plain = FORMULATIONS[header["side"]].of(instances[0]).reader
        return FeatureDualReader(plain) if header.get("feature_dual") else plain, []
    names, classes = tuple(map(tuple, header["names"])), read_labels("classes", arrays, header)
    return PlanesReader(tuple(instances), names, classes), [
        read_matrix(p, "slopes") for p in planes
    ]
