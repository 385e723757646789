"""Numba, as the project uses it. Importing this costs a good part of a second, so do it late."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numba import int64, njit
from numba.extending import intrinsic


def compiled(**options: Any) -> Callable[[Any], Any]:
    """`njit` without the GIL, cached on disk if some folder can be written."""

    def decorate(function: Any) -> Any:
        try:
            return njit(cache=True, nogil=True, error_model="numpy", **options)(function)
        except RuntimeError:
            return njit(nogil=True, error_model="numpy", **options)(function)

    return decorate


inlined = njit(inline="always", error_model="numpy")


@intrinsic
def fma(context: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c, rounded once."""
    return a(a, b, c), lambda context, builder, signature, arguments: builder.fma(*arguments)


@intrinsic
def bits_of(context: Any, value: Any) -> Any:
    """A float64's bits as an int64. For values ≥ 0 both have the same order."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(int64))

    return int64(value), generate
