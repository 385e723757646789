"""The content of a file that may be compressed."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable
from typing import IO, Any

from svmqp.support.errors import InputError

MAX_UNPACKED = 1_000_000_000  # bytes: the largest table, at 40 to a cell
DAMAGE = (OSError, EOFError, RuntimeError, lzma.LZMAError, zipfile.BadZipFile, zlib.error)


def _only_member(packed: IO[bytes]) -> IO[bytes]:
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


def unpacked(content: bytes, source: str) -> bytes:
    opener = next((OPENERS[start] for start in OPENERS if content.startswith(start)), None)
    if opener is None:
        return content
    whole = io.BytesIO()
    try:
        with opener(io.BytesIO(content)) as file:
            while whole.tell() <= MAX_UNPACKED and (piece := file.read(2**20)):
                whole.write(piece)
    except DAMAGE as error:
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
