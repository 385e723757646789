"""The Gram matrix of the terms, computed once for each row."""

from __future__ import annotations

from dataclasses import dataclass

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
        if len(beta) == self.data.n:
            return self.gram.times(beta, places)
        rows, back = np.unique(self.data.terms.row[places], return_inverse=True)
        scores, sizes = self.gram.times(self.data.row_sums(beta), rows)
        return scores[back], sizes[back]
