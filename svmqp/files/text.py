"""A file's text."""

from __future__ import annotations

import io
from os import PathLike
from pathlib import Path
from typing import TypeAlias

import charset_normalizer

from svmqp.errors import InputError

FilePath: TypeAlias = str | PathLike[str]
ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def read_text(path: FilePath) -> str:
    """The decoded text, with every line ending as a newline."""
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    decoded = charset_normalizer.from_bytes(content, cp_isolation=ENCODINGS, threshold=1.0).best()
    if decoded is None or "\0" in str(decoded):
        raise InputError(f"{path} is not a text file. Unpack it, or save it as UTF-8 text.")
    return io.StringIO(str(decoded), newline=None).read()
