"""What each command does. Each returns its exit code."""

from __future__ import annotations

import math
import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

import svmqp
from svmqp.cli import problem
from svmqp.cli.parser import FAILED, NO_CONVERGENCE, OK
from svmqp.files.dataset import Dataset
from svmqp.files.json_io import parse_candidate, to_json
from svmqp.files.libsvm_data import with_width
from svmqp.files.libsvm_model import libsvm_header, parse_libsvm_model
from svmqp.files.text import read_text
from svmqp.formulations.base import require_c_svc
from svmqp.oracle.candidate import loss_of
from svmqp.problem.point import decision
from svmqp.support.errors import InputError


def solve(options: Namespace) -> int:
    kernel, data = problem.kernel_of(options), problem.read(options)
    formulation = problem.formulate(options, data, kernel)
    _require_writable(options, formulation)
    solution = problem.solved(options, formulation)
    try:
        if options.save:
            solution.save(options.save)
        if options.save_libsvm:
            svmqp.write_libsvm_model(solution, options.save_libsvm)
    finally:  # a failure to save must not lose the result
        _show(options, solution, data)
    return OK if solution.status == "optimal" else NO_CONVERGENCE


def compare(options: Namespace) -> int:
    data = None
    if options.other or _is_archive(options.data):
        if not options.other:
            raise InputError("compare takes a data file, or two saved solutions.")
        a, b = _saved(options, options.data), svmqp.load(options.other)
    else:
        kernel, data = problem.kernel_of(options), problem.read(options)
        forms = (problem.formulate(options, data, kernel, form) for form in ("primal", "dual"))
        a, b = (problem.solved(options, formulation) for formulation in forms)
    comparison = svmqp.compare(a, b)
    _show(options, comparison, data)
    return OK if comparison.agree else FAILED


def audit(options: Namespace) -> int:
    model, unused = _model(options.model)
    own = getattr(model, "kernel", None)
    if isinstance(model, svmqp.Solution):
        require_c_svc(model.formulation, "audit", "it knows C-SVC only. Use certify")
        solved = model.evaluation.instance
        own = solved.kernel
        options.C = solved.C if options.C is None else options.C
        options.intercept = options.intercept or solved.intercept
        options.loss = options.loss or (loss_of(solved) if math.isfinite(options.C) else None)
    kernel, data = problem.kernel_of(options, own), problem.read(options)
    if unused:
        data = replace(
            data, notes=(*data.notes, f"ignored in {options.model}: {', '.join(unused)}")
        )
    report = svmqp.audit(problem.formulate(options, data, kernel), model, tol=options.tol)
    _show(options, report, data)
    return OK if report.passed else FAILED


def certify(options: Namespace) -> int:
    data = None
    if _is_archive(options.data):
        solution = _saved(options, options.data)
    else:
        kernel, data = problem.kernel_of(options), problem.read(options)
        solution = problem.solved(options, problem.formulate(options, data, kernel))
    _show(options, svmqp.certify(solution, progress=options.progress), data)
    return OK


def predict(options: Namespace) -> int:
    model = _model(options.model)[0]
    if isinstance(model, svmqp.Candidate):
        raise InputError("predict takes a saved solution or a LIBSVM model, then the data.")
    if getattr(model, "status", None) == "inaccurate":
        print(
            f"svmqp: {options.model} is inaccurate: it fails the check on "
            f"{model.verdict.limited_by}. These are not the optimum's predictions; solve it again.",
            file=sys.stderr,
        )
    data = problem.read(options, like=model)
    f, labels = _predictions(model, data.X)
    judged = data.y is not None and np.isin(data.y, getattr(model, "classes", [])).any()
    accuracy = float(np.mean(labels == data.y)) if judged else None
    if options.json:
        result = {"predictions": labels, "decision_function": f, "accuracy": accuracy}
        result |= {"status": model.status} if isinstance(model, svmqp.Solution) else {}
        print(to_json(result | {"data": data.to_dict()}))
        return OK
    for label, value in zip(labels.tolist(), f.tolist(), strict=True):
        print(f"{label}\t{value!r}" if options.decision else label)
    print(
        data,
        *([] if accuracy is None else [f"Accuracy: {accuracy:.3%}"]),
        sep="\n",
        file=sys.stderr,
    )
    return OK


def demo(options: Namespace) -> int:
    from svmqp.cli.demo import demo_results, demo_text

    results = demo_results()
    print(
        to_json({k: v.to_dict() for k, v in results.items()})
        if options.json
        else demo_text(**results)
    )
    return OK


def report_error(options: Namespace, error: Exception) -> None:
    message = "Out of memory. Use less data." if isinstance(error, MemoryError) else str(error)
    print(f"svmqp: {message}", file=sys.stderr)
    if options.json and not getattr(options, "shown", False):
        witness = {"witness": error.witness} if isinstance(error, svmqp.NotSeparableError) else {}
        print(to_json({"error": type(error).__name__, "message": message} | witness))


def _show(options: Namespace, result: Any, data: Dataset | None) -> None:
    options.shown = True
    if options.json:
        print(to_json(result.to_dict() | ({"data": data.to_dict()} if data else {})))
    else:
        print(*([data] if data else []), result, sep="\n\n")


def _predictions(model: Any, X: Any) -> tuple[Any, Any]:
    if not isinstance(model, svmqp.Solution):
        return model.decision_function(X), model.predict(X)
    data, point = model.evaluation.instance, model.evaluation.point
    if X.shape[1] > data.X.shape[1]:  # features that were zero throughout the training file
        data = replace(data, X=with_width(sp.csr_array(data.X), X.shape[1]))
        f = decision(data, point, X)
    else:
        f = model.decision_function(X)
    return f, model.predictions(f)


def _is_archive(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            return path.endswith(".npz") or (file.seekable() and file.read(2) == b"PK")
    except OSError:
        return False


def _saved(options: Namespace, path: str) -> svmqp.Solution:
    if unused := problem.given(options, (*problem.READING, *problem.POSING, *problem.SOLVING)):
        raise InputError(f"A saved solution holds its own problem. Leave out {', '.join(unused)}.")
    return svmqp.load(path)


def _model(path: str) -> tuple[Any, list[str]]:
    """A saved solution, LIBSVM model or JSON candidate, and its unused keys."""
    if _is_archive(path):
        return svmqp.load(path), []
    text = read_text(path)
    if text.lstrip().startswith("svm_type"):
        return parse_libsvm_model(text, path), []
    return parse_candidate(text, path)


def _require_writable(options: Namespace, formulation: Any) -> None:
    """Find out before a long solve."""
    if options.save_libsvm:
        libsvm_header(formulation.instance)
    targets = [
        Path(path).resolve() for path in (options.save, options.save_libsvm) if path is not None
    ]
    for target in targets:
        if (target.exists() and not target.is_file()) or not target.parent.is_dir():
            raise InputError(f"Cannot write {target}. Name a file in a folder that exists.")
        if target == Path(options.data).resolve() or targets.count(target) > 1:
            raise InputError(f"Saving to {target} would overwrite another file in use. Rename it.")
