"""Decide when compiled code repays the wait for it.

Importing Numba takes a good part of a second, and compiling takes some seconds once after
installing. So a process does small work without it, until that work has added up.
"""

from __future__ import annotations

from collections import defaultdict
from importlib import import_module

WORTH_LOADING, WORTH_COMPILING = 0.05, 2.5  # seconds of work without compiled code

_spent: defaultdict[str, float] = defaultdict(float)


def repays(function: str, seconds: float) -> bool:
    """Return whether to use a compiled function, given by its dotted name.

    `seconds` is the predicted time of the job without it. The jobs of a process add up.
    """
    _spent[function] += seconds
    if not WORTH_LOADING <= _spent[function] < WORTH_COMPILING:
        return _spent[function] >= WORTH_COMPILING
    from svmqp.support.compiled import is_compiled

    module, _, name = function.rpartition(".")
    return is_compiled(getattr(import_module(module), name))
