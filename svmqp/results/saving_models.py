"""Write the solution of an own or modified model, as its standard form. See docs/files.md."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from svmqp.formulations.base import DerivedDual, Modified, QPModel
from svmqp.formulations.feature_dual import FeatureDualReader
from svmqp.formulations.reader import DerivedReader
from svmqp.optimality.general_qp import QPPoint
from svmqp.results import saving
from svmqp.support.atomic import FilePath
from svmqp.support.stage import Stage


def save_model(
    model: Any, point: QPPoint, tol: float, stages: Sequence[Stage], path: FilePath
) -> None:
    arrays = {"format": saving.FORMAT, "version": 4, "tol": tol, "x": point.x, "y": point.y}
    arrays |= dict(zip(("x_limbs", "y_limbs"), point.limbs or (), strict=False))
    arrays |= saving.stored(model.instances[0].X) if model.instances else {}
    arrays["header"] = json.dumps(saving.outcome(point.verdict().tolerance <= tol, stages))
    saving.write(arrays | _within("model", _model_entries(model)), path)


def _model_entries(model: QPModel) -> dict[str, Any]:
    qp, layout, reader = model.qp, model.layout(), model.reader
    header: dict[str, Any] = {
        "kind": {Modified: "Modified", DerivedDual: "DerivedDual"}.get(type(model), "Model"),
        "title": repr(model),
        "added": getattr(model, "added", None),
        "layout": layout and asdict(layout),
        "variables": {k: [at.start, model.variables[k].shape] for k, at in qp.variables.items()},
        "constraints": {k: [at.start, model.constraints[k].shape] for k, at in qp.rows.items()},
        **{name: getattr(qp, name) for name in ("offset", "sign", "column_starts", "row_starts")},
    }
    arrays = {"q": qp.q, "l": qp.l, "u": qp.u} | saving.stored(qp.P, "P") | saving.stored(qp.A, "A")
    if isinstance(reader, DerivedReader):
        header |= {"parts": reader.parts, "squared": reader.squared}
        arrays |= saving.stored(reader.matrix, "map") | _within(
            "primal", _model_entries(reader.primal)
        )
        return arrays | {"header": json.dumps(header)}
    if reader.side:
        header["side"] = saving.kind_of(reader.side)
        header["feature_dual"] = isinstance(reader, FeatureDualReader)
    header["names"] = reader.names
    saving.store_labels("classes", reader.classes, arrays, header)
    for k, data in enumerate(reader.instances):
        own, stated = saving.instance_entries(data, reader.is_over_features)
        stated["machine"] = saving.machine_record(data.machine)
        own |= {"origin": data.origin, "header": json.dumps(stated)}
        own |= saving.stored(model.slopes[k], "slopes") if model.slopes else {}
        arrays |= _within(f"plane_{k}", own)
    return arrays | {"header": json.dumps(header)}


def _within(folder: str, arrays: dict[str, Any]) -> dict[str, Any]:
    return {f"{folder}/{name}": value for name, value in arrays.items()}
