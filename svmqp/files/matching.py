"""Find a LIBSVM model's vectors among the training rows, which its file does not name."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np
import scipy.sparse as sp

from svmqp.files.libsvm_data import first_index, row_texts
from svmqp.problem.instance import Instance
from svmqp.support.arrays import Index, Rows, Vector
from svmqp.support.errors import InputError

DIGITS = (17, 8)  # svmqp writes the first, and LIBSVM the second


def support_rows(vectors: Rows, first: int, beta: Vector, sides: Vector, data: Instance) -> Index:
    """Each vector's row. `sides` is its class as ±1, or without classes the sign of its β.

    Among equal rows of a regression, a β > 0 takes the largest y and a β < 0 the least.
    At an optimum β rises with y among equal rows, so the largest |β| chooses first.
    """
    rows, free = np.full(len(beta), -1), data.included.copy()
    for digits in DIGITS:
        equal: dict[str, Any] = defaultdict(list)
        for row, text in enumerate(row_texts(sp.csr_array(data.X), first_index(data), digits)):
            equal[text].append(row)
        texts = row_texts(vectors, first, digits)
        waiting = np.flatnonzero(rows < 0)
        if data.classes is None and np.ptp(data.y):  # otherwise equal rows are taken in order
            waiting = waiting[np.argsort(-np.abs(beta[waiting]), kind="stable")]
        for k in waiting:
            twins = equal[texts[k]] = np.asarray(equal[texts[k]], dtype=np.intp)
            twins = twins[free[twins] & (data.classes is None or data.y[twins] == sides[k])]
            if len(twins):
                rows[k] = twins[np.argmax(sides[k] * data.y[twins])]
                free[rows[k]] = False
    if (rows < 0).any():
        raise InputError(
            f"The model's support vector {rows.argmin() + 1} is not a row of the data with its "
            "label. Audit the model on its own training data, scaled in the same way."
        )
    return rows
