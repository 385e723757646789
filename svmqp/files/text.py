"""A file's text."""

from __future__ import annotations

from pathlib import Path

import charset_normalizer

from svmqp.files.compression import unpacked
from svmqp.support.atomic import FilePath
from svmqp.support.errors import InputError

ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def read_text(path: FilePath) -> str:
    """The unpacked and decoded text, with every line ending as a newline."""
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    content = unpacked(content, str(path))
    # Statistics of prose misjudge a table of numbers, so no sample is scored: the library then
    # takes the first encoding in which all of the bytes are valid.
    decoded = charset_normalizer.from_bytes(
        content, steps=1, chunk_size=0, cp_isolation=ENCODINGS, preemptive_behaviour=False
    ).best()
    if decoded is None or "\0" in (text := str(decoded)):
        raise InputError(
            f"{path} is not a text file, plain or packed as gz, bz2, xz or zip. "
            "Unpack it, or save it as UTF-8 text."
        )
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
