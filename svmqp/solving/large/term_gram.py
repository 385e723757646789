"""The Gram matrix of the terms, computed once for each row."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from svmqp.kernels.gram import Gram
from svmqp.problem.instance import Instance
from svmqp.support.arrays import Index, Matrix, Vector


@dataclass(frozen=True)
class TermGram:
    data: Instance
    gram: Gram

    def square(self, places: Index) -> Matrix:
        return self.gram.square(self.data.terms.row[places])

    def times(self, beta: Vector, places: Index) -> tuple[Vector, Vector]:
        return self._by_rows(self.gram.times, beta, places)

    def symmetric_times(self, beta: Vector, places: Index) -> tuple[Vector, Vector]:
        return self._by_rows(self.gram.symmetric_times, beta, places)

    def _by_rows(self, product: Any, beta: Vector, places: Index) -> tuple[Vector, Vector]:
        rows, back = np.unique(self.data.terms.row[places], return_inverse=True)
        scores, sizes = product(self.data.row_sums(beta), rows)
        return scores[back], sizes[back]
