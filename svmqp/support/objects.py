"""Rows that only the user's kernel can read: strings, graphs, a table with text."""

from __future__ import annotations

from collections.abc import Mapping, Set
from copy import copy
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from svmqp.support.errors import InputError, NotApplicableError


@dataclass(frozen=True, eq=False)
class ObjectRows:
    """The rows of `source` at the positions `numbers`.

    They can be indexed like a matrix, but converting them to an array raises.
    """

    source: Any
    numbers: NDArray[np.intp]

    @classmethod
    def of(cls, name: str, values: Any) -> ObjectRows:
        """Return all of a user's rows. The container is copied, and the objects in it are not."""
        if isinstance(values, ObjectRows):
            return values
        is_sequence = hasattr(values, "__getitem__") and hasattr(values, "__len__")
        is_one = isinstance(values, str | bytes | Mapping | Set) or getattr(values, "ndim", 1) == 0
        if is_one or not is_sequence:
            raise InputError(
                f"{name} must be a list, array or table with one item per row, not a "
                f"{type(values).__name__}. Put a single row in a list."
            )
        n = values.shape[0] if hasattr(values, "shape") else len(values)
        if not n:
            raise InputError(f"{name} is empty. Give it rows.")
        source = copy(values) if hasattr(values, "shape") or type(values) is tuple else None
        if hasattr(values, "iloc"):
            source = values.copy()
        elif source is None:
            source = values if hasattr(values, "take") else [values[i] for i in range(n)]
        return cls(source, np.arange(n))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.numbers), 1

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: Any) -> ObjectRows:
        return ObjectRows(self.source, self.numbers[rows])

    def __array__(self, *arguments: Any, **options: Any) -> NoReturn:
        raise NotApplicableError(
            "The rows are objects that only your kernel can read, so they cannot be drawn or "
            "written to a file. Use pickle, or solve with Precomputed() on their Gram matrix."
        )

    def given(self) -> Any:
        """Return these rows in the kind of container that the user gave."""
        if isinstance(self.source, list | tuple):
            return type(self.source)(self.source[i] for i in self.numbers)
        is_pandas_or_arrow = hasattr(self.source, "take") and hasattr(self.source, "equals")
        return self.source.take(self.numbers) if is_pandas_or_arrow else self.source[self.numbers]

    def equals(self, other: Any) -> bool:
        if not (isinstance(other, ObjectRows) and type(self.source) is type(other.source)):
            return False
        ours, theirs = self.given(), other.given()
        if hasattr(ours, "equals"):
            return bool(ours.equals(theirs))
        return len(self) == len(other) and all(
            a is b or np.array_equal(np.asarray(a, object), np.asarray(b, object))
            for a, b in zip(ours, theirs, strict=True)
        )


def as_given(rows: Any) -> Any:
    """Return object rows in the user's own container, and any other rows as they are."""
    return rows.given() if isinstance(rows, ObjectRows) else rows
