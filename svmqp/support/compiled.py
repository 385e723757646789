"""Numba's decorators and intrinsics. Importing this takes a good part of a second: do it late."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba import int64, njit, void
from numba.core import cgutils
from numba.core.caching import FunctionCache
from numba.extending import intrinsic, register_jitable

from svmqp.support.arrays import Index, Vector
from svmqp.support.monitor import announce

# For a function that only compiled code calls: its entry from Python is slow to compile.
INNER = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}


class _OptionalCache(FunctionCache):
    """Numba's cache on disk, except that a file which cannot be read or written is passed over."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(OSError):
            if (found := super().load_overload(signature, context)) is not None:
                return found
        announce("compiling, which is needed once after installing")

    def save_overload(self, signature: Any, result: Any) -> None:
        announce("")
        with suppress(OSError):
            super().save_overload(signature, result)


def compiled(**options: Any) -> Callable[[Any], Any]:
    """Return an `njit` decorator that releases the GIL, and caches on disk where it can."""

    def decorate(function: Any) -> Any:
        dispatcher = njit(nogil=True, error_model="numpy", **options)(function)
        with suppress(RuntimeError):  # no folder can be written
            dispatcher._cache = _OptionalCache(function)
        return dispatcher

    return decorate


def is_compiled(function: Any) -> bool:
    """Return whether a `compiled` function is in memory or on disk, so that it runs at once."""
    with suppress(OSError, AttributeError):  # there is no cache
        return bool(function.signatures or function._cache._cache_file._load_index())
    return False


inlined = njit(inline="always", error_model="numpy")
shared = register_jitable  # a plain function that compiled code may call too


@compiled(**INNER)
def group_sum(values: Vector, group: Index, g: int) -> float:
    """Return the sum of the values in group g, with its rounding errors carried along (Knuth)."""
    total, lost = 0.0, 0.0
    for k in range(len(values)):
        if group[k] == g:
            before, total = total, total + values[k]
            lost += (before - (total - (total - before))) + (values[k] - (total - before))
    return total + lost


@intrinsic
def fma(context: Any, a: Any, b: Any, c: Any) -> Any:
    """Return a·b + c, rounded once."""
    return a(a, b, c), lambda context, builder, signature, arguments: builder.fma(*arguments)


@intrinsic
def prefetch(context: Any, array: Any, index: Any) -> Any:
    """Start to load array[index] into the cache. An index out of range does no harm."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        options = [cgutils.int32_t(value) for value in (0, 3, 1)]  # read, keep, data
        types = [each.type for each in (address, *options)]
        kind = cgutils.ir.FunctionType(cgutils.ir.VoidType(), types)
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, *options])

    return void(array, index), generate


@intrinsic
def bits_of(context: Any, value: Any) -> Any:
    """Return a float64's bits as an int64. For values ≥ 0 both have the same order."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(int64))

    return int64(value), generate
