"""Write a file so that a failure leaves the old one as it was."""

from __future__ import annotations

import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import TypeAlias

from svmqp.support.errors import InputError

FilePath: TypeAlias = str | PathLike[str]


@contextmanager
def replacing(path: FilePath, suffix: str = "") -> Iterator[Path]:
    """A draft to write, which takes the place of `path` if all goes well."""
    try:
        target = Path(path).resolve()
        if target.exists() and not target.is_file():
            raise InputError(f"Cannot write {path}: it is not a plain file. Choose another name.")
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
