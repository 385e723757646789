"""Write a file so that a failure leaves the old one as it was."""

from __future__ import annotations

import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

from svmqp.support.errors import InputError

FilePath: TypeAlias = str | os.PathLike[str]


def writable(path: FilePath) -> Path:
    """Return the resolved path, or raise InputError if it clearly cannot be written."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise InputError(f"Cannot write {path}: it is not a plain file. Name a file.")
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {path}. Name a file in a folder that exists.")
    if not all(os.access(place, os.W_OK) for place in (target.parent, target) if place.exists()):
        raise InputError(f"Cannot write {path}: it or its folder is read-only. Choose another.")
    return target


@contextmanager
def replacing(path: FilePath, suffix: str = "") -> Iterator[Path]:
    """Yield a temporary file to write, which replaces `path` if the block raises nothing."""
    try:
        target = writable(path)
        # Not in a temporary folder: on Windows, a file keeps that folder's private rights.
        draft = target.with_name(f".svmqp-{uuid.uuid4().hex}{suffix}")
        draft.touch(exist_ok=False)
        try:
            if target.exists():
                draft.chmod(stat.S_IRUSR | stat.S_IWUSR)  # the old file may be private
            yield draft
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another place.") from error
