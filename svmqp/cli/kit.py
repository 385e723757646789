"""The test kit as files, for solvers in any language."""

from __future__ import annotations

from argparse import Namespace
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from svmqp.cli.machines import machine_named
from svmqp.cli.parser import OK
from svmqp.cli.problem import KERNEL_ALIASES, PARAMETERS
from svmqp.files.json_io import to_json
from svmqp.files.libsvm.predictor import SVM_TYPES
from svmqp.machines import BUILT_IN
from svmqp.support.atomic import replacing
from svmqp.support.errors import InputError, NotSeparableError
from svmqp.support.report import listing
from svmqp.testing import Case, suite

# LIBSVM's numbers for its options -s and -t.
SVM_TYPE = {machine_named(name): number for number, name in enumerate(SVM_TYPES)}
KERNEL_TYPE = {"linear": 0, "polynomial": 1, "gaussian": 2}


def cases(options: Namespace) -> int:
    """Write each case and its optimum."""
    folder, kernels = Path(options.folder), kernels_of(options)
    wanted = [case for case in chosen(options) if not kernels or kernel_name(case) in kernels]
    if not wanted:
        raise InputError("None of the chosen cases has that kernel. Leave out a filter.")
    write(folder, files_with_optima(wanted), options.force)
    summary = f"{folder} has the {len(wanted)} case(s), as ID.libsvm, ID.json and ID.optimum.json."
    listed = {"folder": str(folder), "cases": [description(case) for case in wanted]}
    print(to_json(listed) if options.json else summary)
    return OK


def files_with_optima(wanted: list[Case]) -> dict[str, bytes]:
    """Return the data, description and optimum of each case, by file name."""
    files: dict[str, bytes] = {}
    for case in wanted:
        files |= case_files(case) | {f"{case.id}.optimum.json": _json_file(_optimum(case))}
    return files


def write(folder: Path, files: dict[str, bytes], force: bool) -> None:
    """Write the files into the folder. If another file is in the way, write none."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a folder.")
    new = [name for name, content in files.items() if not _has_content(folder / name, content)]
    taken = [name for name in new if (folder / name).exists() or (folder / name).is_symlink()]
    if taken and not force:
        raise InputError(
            f"{folder} already has other files named {listing(taken, most=3)}, so nothing was "
            "written. Name another folder, or give --force to replace them."
        )
    folder.mkdir(parents=True, exist_ok=True)
    for name in new:
        with replacing(folder / name) as draft:
            draft.write_bytes(files[name])


def chosen(options: Namespace) -> list[Case]:
    """Return the cases that --machine, --tag, --exclude and --case select."""
    names = options.machine or ["CSVC"]
    kinds = BUILT_IN.values() if "all" in names else dict.fromkeys(map(machine_named, names))
    posed = {"loss": options.loss or "hinge", "intercept": options.intercept}
    every = [case for kind in kinds for case in suite.cases(machine=kind, **posed)]
    ids = [case.id for case in every]
    if unknown := [name for name in options.case if name not in ids]:
        raise InputError(f"There is no case {unknown[0]!r}. The ids are {', '.join(ids)}.")
    found = suite.tagged(every, options.tag, options.exclude)
    if not (found := [case for case in found if not options.case or case.id in options.case]):
        raise InputError("No case fits all of --tag, --exclude and --case. Leave one out.")
    return found


def kernels_of(options: Namespace) -> set[str]:
    return {KERNEL_ALIASES.get(name, name) for name in options.kernel}


def kernel_name(case: Case) -> str:
    return type(case.kernel).__name__.lower()


def description(case: Case) -> dict[str, Any]:
    """Return the whole problem but its rows. LIBSVM's numbers are None where it has none."""
    return {
        "id": case.id,
        "tags": sorted(case.tags),
        "data": f"{case.id}.libsvm",
        "n_rows": case.X.shape[0],
        "n_features": case.X.shape[1],
        "machine": type(case.machine).__name__,
        "svm_type": SVM_TYPE.get(type(case.machine)),
        **asdict(case.machine),
        "intercept": case.intercept,
        "kernel": kernel_name(case),
        "kernel_type": KERNEL_TYPE.get(kernel_name(case)),
        **{k: getattr(case.kernel, k) for k in PARAMETERS if hasattr(case.kernel, k)},
    }


def case_files(case: Case) -> dict[str, bytes]:
    """Return the content of a case's data file and of its description, by file name.

    Zeros are written too, so that every line shows the width.
    """
    labels = np.ones(len(case.X)) if case.y is None else case.y
    lines = (
        " ".join([f"{label:.17g}", *(f"{j}:{x:.17g}" for j, x in enumerate(row, 1))]) + "\n"
        for label, row in zip(labels, case.X, strict=True)
    )
    stated = description(case)
    return {stated["data"]: "".join(lines).encode(), f"{case.id}.json": _json_file(stated)}


def _optimum(case: Case) -> dict[str, Any]:
    """Return a case's verified optimum, or the proof that it is not separable."""
    try:
        found = case.optimum.to_dict()
    except NotSeparableError as error:
        return {"status": "not_separable", "witness": error.witness}
    return {name: value for name, value in found.items() if name != "stages"}  # timings would vary


def _json_file(value: Any) -> bytes:
    return f"{to_json(value)}\n".encode()


def _has_content(path: Path, content: bytes) -> bool:
    return path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content
