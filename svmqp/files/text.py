"""Read a file as text, whatever its compression and encoding."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import charset_normalizer

from svmqp.support.atomic import FilePath
from svmqp.support.errors import InputError

ENCODINGS = ["utf_8", "utf_16", "cp1252"]
MAX_UNPACKED = 1_000_000_000  # bytes: enough for the largest table that is read, at 40 bytes a cell
DAMAGED_FILE = (OSError, EOFError, RuntimeError, lzma.LZMAError, zipfile.BadZipFile, zlib.error)


def read_text(path: FilePath) -> str:
    """Return the unpacked and decoded text, with every line ending as a newline."""
    return as_text(read_bytes(path), path)


def read_bytes(path: FilePath) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def as_text(content: bytes, path: FilePath) -> str:
    """Return what `read_text` does, from the bytes of the file at `path`."""
    content = _unpacked(content, str(path))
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


def _unpacked(content: bytes, source: str) -> bytes:
    """Return the bytes decompressed, or as they are if they are not compressed."""
    opener = next((OPENERS[start] for start in OPENERS if content.startswith(start)), None)
    if opener is None:
        return content
    whole = io.BytesIO()
    try:
        with opener(io.BytesIO(content)) as file:
            while whole.tell() <= MAX_UNPACKED and (piece := file.read(2**20)):
                whole.write(piece)
    except DAMAGED_FILE as error:
        raise InputError(
            f"Cannot unpack {source}: {str(error).rstrip('.')}. Copy it again if it is damaged, "
            "or give the data or model as a text file of its own."
        ) from error
    if whole.tell() > MAX_UNPACKED:
        raise InputError(
            f"{source} unpacks to more than the limit of {MAX_UNPACKED:,} bytes. "
            "If that is right, unpack it first."
        )
    return whole.getvalue()


def _only_member(packed: IO[bytes]) -> IO[bytes]:
    """Open the one file in a zip archive."""
    archive = zipfile.ZipFile(packed)
    # macOS adds a folder of its own to every archive.
    names = [n for n in archive.namelist() if not (n.endswith("/") or n.startswith("__MACOSX/"))]
    if len(names) != 1:
        raise zipfile.BadZipFile(f"it holds {len(names)} files, not one")
    return archive.open(names[0])


# By signature, since a browser may unpack a download and leave its name.
OPENERS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    **{b"BZh%d1AY&SY" % level: bz2.open for level in range(1, 10)},
    b"\xfd7zXZ\x00": lzma.open,
    b"PK\x03\x04": _only_member,
}
