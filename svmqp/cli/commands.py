"""The commands. Each takes the parsed options and returns its exit code."""

from __future__ import annotations

import re
import sys
from argparse import Namespace
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from sklearn.datasets import load_breast_cancer

import svmqp
from svmqp.cli import problem
from svmqp.cli.check import check as check
from svmqp.cli.kit import cases as cases
from svmqp.cli.machines import (
    catalogue,
    catalogue_text,
    flag,
    given_parameters,
    machine_named,
    machine_of,
)
from svmqp.cli.models import (
    SCORE_LINES,
    audit_against_rest,
    decision_values,
    is_archive,
    problem_of,
    read_model,
    rows_to_predict,
    scores,
)
from svmqp.cli.pairwise import (
    Posed,
    Solved,
    Trained,
    all_true,
    candidates_for,
    classes_of,
    formulations_of,
    joined,
    solutions_of,
)
from svmqp.cli.parser import FAILED, NO_CONVERGENCE, OK
from svmqp.files.dataset import Dataset
from svmqp.files.json_io import one_field, to_json
from svmqp.files.libsvm import ranges
from svmqp.files.libsvm.conversion import svm_type_of
from svmqp.files.libsvm.liblinear import LiblinearModel
from svmqp.files.libsvm.predictor import LibsvmModel
from svmqp.files.saved.reading import is_saved_solution
from svmqp.machines.base import Machine
from svmqp.support.atomic import writable
from svmqp.support.errors import InputError

LIBSVM_MODEL = re.compile(r"\s*svm_type\s+\w+\s+kernel_type\s")


def solve(options: Namespace) -> int:
    _require_safe_outputs(options)
    data, posed = problem.pose(options)
    _require_format_holds(options, posed)
    result = problem.solved(options, posed)
    try:
        _save(options, lambda: result)
    finally:  # a failure to save must not lose the result
        _show(options, result, data)
    return OK if result.status == "optimal" else NO_CONVERGENCE


def tune(options: Namespace) -> int:
    from svmqp.cli import tuning  # it needs scikit-learn

    _require_safe_outputs(options)
    data, posed, grid = tuning.pose_search(options)
    _require_format_holds(options, posed)
    result = tuning.search(options, posed, grid)
    try:
        _save(options, lambda: result.best)
    finally:  # a failure to save must not lose the result
        _show(options, result, data)
    return OK


def _require_format_holds(options: Namespace, posed: Posed) -> None:
    """Refuse what a LIBSVM model cannot hold, before a long solve."""
    for side in formulations_of(posed).values() if options.save_libsvm else ():
        svm_type_of(side.instance)


def _save(options: Namespace, result: Callable[[], Solved]) -> None:
    if options.save:
        result().save(options.save)
    if options.save_libsvm:
        svmqp.write_libsvm_model(result(), options.save_libsvm)


def compare(options: Namespace) -> int:
    data = None
    if options.other or is_archive(options.data):
        if not options.other:
            raise InputError("compare takes a data file, or two saved solutions.")
        a, b = _saved(options, options.data), svmqp.load(options.other)
        if solutions_of(a).keys() != solutions_of(b).keys():
            raise InputError("The two solutions differ in their classes. Solve the same problem.")
    else:
        data, *sides = problem.pose(options, "primal", "dual")
        a, b = (problem.solved(options, side) for side in sides)
    others = solutions_of(b)
    results = {pair: svmqp.compare(s, others[pair]) for pair, s in solutions_of(a).items()}
    _show(options, comparison := joined(a, results, "agree"), data)
    return OK if all_true(comparison, "agree") else FAILED


def audit(options: Namespace) -> int:
    model, unused = read_model(options.model)
    machine, kernel = problem_of(options, model)
    data = problem.read(options, machine=machine)
    if unused:
        keys = ", ".join(map(one_field, unused))
        data = replace(data, notes=(*data.notes, f"ignored in {options.model}: {keys}"))
    if isinstance(model, LiblinearModel) and len(model.labels) > 2:
        report = audit_against_rest(options, data, machine, kernel, model)
    else:
        posed = problem.formulate(options, data, machine, kernel)
        candidates = candidates_for(posed, model, chosen=options.classes is not None)
        results = {
            pair: svmqp.audit(side, candidates[pair], tol=options.tol)
            for pair, side in formulations_of(posed).items()
        }
        report = joined(posed, results, "passed")
    _show(options, report, data)
    return OK if all_true(report, "passed") else FAILED


def certify(options: Namespace) -> int:
    data = None
    if is_archive(options.data):
        result = _saved(options, options.data)
    else:
        data, posed = problem.pose(options)
        result = problem.solved(options, posed)
    proofs = {
        k: svmqp.certify(s, progress=options.progress) for k, s in solutions_of(result).items()
    }
    _show(options, joined(result, proofs), data)
    return OK


def predict(options: Namespace) -> int:
    model = read_model(options.model)[0]
    if isinstance(model, list):
        raise InputError(
            "predict takes a saved solution or a LIBSVM or LIBLINEAR model, then data."
        )
    _require_same_machine(options, model)
    solutions = {} if isinstance(model, LibsvmModel) else solutions_of(model)
    if failed := [s for s in solutions.values() if s.status == "inaccurate"]:
        print(
            f"svmqp: {options.model} is inaccurate: it fails the check on "
            f"{failed[0].verdict.limited_by}. These are not the optimum's predictions; "
            "solve it again.",
            file=sys.stderr,
        )
    data = rows_to_predict(options, model)
    f = decision_values(model, data.X)
    predicted = model.predictions(f)
    found = scores(data, predicted, classes_of(model))
    if options.json:
        result: dict[str, Any] = {"predictions": predicted, "decision_function": f, **found}
        if not isinstance(model, LibsvmModel):
            result["status"] = model.status
        print(to_json(result | {"data": data.to_dict()}))
        return OK
    for prediction, values in zip(predicted.tolist(), f.reshape(len(f), -1).tolist(), strict=True):
        print(one_field(prediction), *(values if options.decision else []), sep="\t")
    lines = [SCORE_LINES[name].format(value) for name, value in found.items() if value is not None]
    print(data, *lines, sep="\n", file=sys.stderr)
    return OK


def machines(options: Namespace) -> int:
    print(to_json(catalogue()) if options.json else catalogue_text())
    return OK


def report_error(options: Namespace, error: Exception) -> None:
    """Print an error on standard error, and with --json as JSON too, unless a result was shown."""
    message = "Out of memory. Use less data." if isinstance(error, MemoryError) else str(error)
    print(f"svmqp: {message}", file=sys.stderr)
    if options.json and not getattr(options, "shown", False):
        witness = {"witness": error.witness} if isinstance(error, svmqp.NotSeparableError) else {}
        print(to_json({"error": type(error).__name__, "message": message} | witness))


def _show(options: Namespace, result: Any, data: Dataset | None) -> None:
    """Print a result, with the notes on its data file, as text or as JSON."""
    options.shown = True
    if options.json:
        print(to_json(result.to_dict() | ({"data": data.to_dict()} if data else {})))
    else:
        print(*([data] if data else []), result, sep="\n\n")


def _require_same_machine(options: Namespace, model: Trained) -> None:
    """Raise InputError if the options name another machine than the model's own."""
    if isinstance(model, LibsvmModel):
        own: str | Machine = model.svm_type
        if unknown := [*map(flag, given_parameters(options))]:
            raise InputError(
                f"A LIBSVM or LIBLINEAR model does not record {unknown[0]}. Leave it out."
            )
        same = machine_named(options.machine or model.svm_type) is machine_named(model.svm_type)
    elif not (options.machine or given_parameters(options)):
        return
    else:
        own = solutions_of(model)[0, 1].formulation.machine
        same = machine_of(options, own) == own
    if not same:
        raise InputError(
            f"{options.model} was solved as {own}, and predicts as that. "
            "Leave out --machine and its parameters, or solve again with them."
        )


def _saved(options: Namespace, path: str) -> Solved:
    """Return a saved solution. Raise InputError if the options try to state its problem."""
    unused = problem.given(options, (*problem.READING, *problem.POSING, *problem.SOLVING))
    if unused := unused | given_parameters(options):
        raise InputError(f"A saved solution holds its own problem. Leave out {', '.join(unused)}.")
    return svmqp.load(path)


def _require_safe_outputs(options: Namespace) -> None:
    """Raise unless each output can be written, and without --force replaces only its own kind."""
    in_use = [Path(options.data).resolve()]
    scales = ranges.beside(options.save_libsvm) if options.save_libsvm and options.scale else None
    for path, kind, is_of_kind in (
        (options.save, "a saved solution", is_saved_solution),
        (options.save_libsvm, "a LIBSVM model", partial(_starts_with, LIBSVM_MODEL)),
        (scales, "a range file", partial(_starts_with, ranges.START)),
    ):
        if path is None:
            continue
        target = writable(path)
        if any(_is_same_file(target, other) for other in in_use):
            raise InputError(f"Saving to {path} would overwrite another file in use. Rename it.")
        has_content = target.exists() and target.stat().st_size > 0
        if has_content and not (options.force or is_of_kind(target)):
            raise InputError(
                f"{path} exists and is not {kind}. Name another file, or give --force to "
                "replace it."
            )
        in_use.append(target)


def _is_same_file(a: Path, b: Path) -> bool:
    """Return whether two paths name one file, as they may where letter case is ignored."""
    return a.samefile(b) if a.exists() and b.exists() else a == b


def _starts_with(start: re.Pattern[str], path: Path) -> bool:
    with path.open("rb") as file:
        return start.match(file.read(256).decode("latin-1")) is not None


ROWS: dict[str, Callable[[svmqp.Solution], str]] = {
    "status": lambda s: s.status,
    "primal objective": lambda s: f"{s.primal_objective:.12g}",
    "dual objective": lambda s: f"{s.dual_objective:.12g}",
    "b": lambda s: f"{s.b:.10g}",
    "margin width": lambda s: f"{s.margin_width:.10g}",
    "support vectors": lambda s: str(len(s.support)),
    "largest KKT residual": lambda s: f"{s.kkt.max:.1e}",
}


def demo(options: Namespace) -> int:
    X, y = load_breast_cancer(return_X_y=True)
    soft = svmqp.SoftMarginPrimal(X, y, C=1.0)
    primal, dual = svmqp.solve(soft), svmqp.solve(svmqp.KernelDual(X, y, C=1.0))
    raw, comparison = svmqp.solve(soft, refine=False), svmqp.compare(primal, dual)
    if options.json:
        results: dict[str, Any] = {
            "primal": primal,
            "dual": dual,
            "raw": raw,
            "comparison": comparison,
        }
        print(to_json({name: result.to_dict() for name, result in results.items()}))
        return OK
    table = [("", "primal", "dual", "OSQP alone, on the primal")]
    table += [(name, cell(primal), cell(dual), cell(raw)) for name, cell in ROWS.items()]
    print(f"Unscaled breast-cancer data: {len(y)} rows, linear kernel, C = 1\n")
    for cells in table:
        print("{:<22}{:<16}{:<16}{}".format(*cells))
    print(
        f"\nPrimal and dual {'agree' if comparison.agree else 'disagree'}: their w differ by "
        f"{comparison.w:.1e} and their α by {comparison.alpha:.1e}."
    )
    return OK
