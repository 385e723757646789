"""Check the files that a command will write, before it spends time on a solve."""

from __future__ import annotations

import re
from argparse import Namespace
from pathlib import Path

from svmqp.files.archive import is_saved_solution
from svmqp.support.atomic import writable
from svmqp.support.errors import InputError

LIBSVM_MODEL = re.compile(rb"\s*svm_type\s+\w+\s+kernel_type\s")


def require_safe_outputs(options: Namespace) -> None:
    """Raise unless each output can be written, and without --force replaces only its own kind."""
    in_use = [Path(options.data).resolve()]
    for path, kind, is_of_kind in (
        (options.save, "a saved solution", is_saved_solution),
        (options.save_libsvm, "a LIBSVM model", _is_libsvm_model),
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
    """Where letter case is ignored, one file has several names."""
    return a.samefile(b) if a.exists() and b.exists() else a == b


def _is_libsvm_model(path: Path) -> bool:
    with path.open("rb") as file:
        return LIBSVM_MODEL.match(file.read(256)) is not None
