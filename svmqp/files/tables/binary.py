"""Read Parquet files and workbooks through pandas, as CSV text. The rules of tables then apply."""

from __future__ import annotations

import io
import warnings
import zipfile
from contextlib import suppress

import pandas as pd

from svmqp.files.cells import option
from svmqp.files.tables.table import require_size
from svmqp.files.text import MAX_UNPACKED
from svmqp.support.errors import InputError
from svmqp.support.report import listing

PARQUET, WORKBOOK = "Parquet", "a workbook"
OLD_EXCEL = b"\xd0\xcf\x11\xe0"
WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}


def binary_format(content: bytes) -> str | None:
    """Return PARQUET or WORKBOOK if the bytes are one, and else None."""
    if content.startswith(b"PAR1") and b"\0" in content:
        return PARQUET
    return WORKBOOK if content.startswith(OLD_EXCEL) or _unpacked_size(content) else None


def _unpacked_size(content: bytes) -> int:
    """Return the bytes in a zipped workbook, or 0 if this is none."""
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(io.BytesIO(content)) as archive:
        if WORKBOOK_PARTS & set(archive.namelist()):
            return sum(part.file_size for part in archive.infolist())
    return 0


def as_csv(content: bytes, source: str, sheet: str | None, mark: str) -> tuple[str, list[str]]:
    """Return the table as CSV text with every digit, and the columns declared as categories.

    Numbers are written with the decimal `mark`, so that it changes only how text cells are read.
    """
    kind = binary_format(content)
    try:
        if kind == WORKBOOK:
            cells = _sheet(content, source, sheet)
            cells = cells.map(
                lambda v: str(v).replace(".", mark) if isinstance(v, float) else str(v)
            )
            return cells.to_csv(index=False, header=False), []
        from pyarrow import parquet

        size = parquet.read_metadata(io.BytesIO(content))
        require_size(size.num_rows, size.num_columns, source)
        frame = pd.read_parquet(io.BytesIO(content))
        types = (parquet.read_schema(io.BytesIO(content)).pandas_metadata or {}).get("columns", ())
    except InputError:
        raise
    except ImportError as error:
        raise InputError(
            f"{source} is {kind}, which needs another package ({error}). Install it with "
            "pip install 'svmqp[tables]', or save the table as CSV."
        ) from error
    except Exception as error:  # each engine has errors of its own
        raise InputError(f"Cannot read {source} as {kind} ({error}). Save it again.") from error
    wider = dict.fromkeys(frame.select_dtypes("floating"), float)
    # pandas restores only categories of text, but the file records the others too.
    coded = {column["name"] for column in types if column["pandas_type"] == "categorical"}
    declared = [str(name) for name in frame if name in coded or frame[name].dtype == "category"]
    return frame.astype(wider).to_csv(index=False, na_rep="NaN", decimal=mark), declared


def _sheet(content: bytes, source: str, name: str | None) -> pd.DataFrame:
    """Return the cells of the named sheet, or of the only one that has any."""
    if _unpacked_size(content) > MAX_UNPACKED:
        raise InputError(f"{source} unpacks to over {MAX_UNPACKED:,} bytes. Save it as CSV.")
    with warnings.catch_warnings(action="ignore"):  # about styles, which do not matter here
        sheets = pd.read_excel(
            io.BytesIO(content), None, header=None, dtype=object, na_filter=False
        )
    filled = [title for title, cells in sheets.items() if not cells.empty]
    if name in filled or (name is None and len(filled) == 1):
        return sheets[name or filled[0]]
    raise InputError(
        f"{source} has data on the sheets {listing([*map(repr, filled)])}. "
        f"Name one of them with {option('sheet')}."
    )
