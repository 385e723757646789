"""What was read from a data file."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from svmqp.support.report import Report, Reported


@dataclass(frozen=True, eq=False, repr=False)
class Dataset(Reported):
    """What was read. It unpacks as X, y."""

    X: Any
    """A DataFrame from a table, an array from ARFF, and a sparse matrix from LIBSVM format."""
    y: Any
    """None for unlabelled rows, and if a file to predict on has no labels."""
    source: str
    features: Sequence[Any]
    """Column names, or the range of LIBSVM indices."""
    notes: tuple[str, ...]
    """Every choice made in reading, and everything left out."""
    label: str | None = None
    """The name of a table's label column."""
    targets: str = "classes"
    """What y was read as."""

    def __iter__(self) -> Any:
        return iter((self.X, self.y))

    def to_dict(self) -> dict[str, Any]:
        shape = dict(zip(("n_rows", "n_features"), self.X.shape, strict=True))
        return {"source": self.source, **shape, "notes": list(self.notes)}

    def _report(self) -> Report:
        title = f"Read {self.source}: {self.X.shape[0]:,} rows, {self.X.shape[1]:,} features"
        return Report(title, {"": [("-", note) for note in self.notes]})
