"""Refuse work that would not fit, before it starts."""

from __future__ import annotations

from svmqp.support.errors import MemoryLimitError

GIB = 2**30
DEFAULT_MEMORY_LIMIT = 4 * GIB
FORMULATION_LIMIT = "the formulation's memory_limit (bytes; --memory-limit takes GiB)"


def require_memory(
    needed: float, limit: float, work: str, way_out: str, setting: str = FORMULATION_LIMIT
) -> None:
    """`needed` and `limit` are in bytes."""
    if needed > limit:
        raise MemoryLimitError(
            f"{work} needs about {_size(needed)}, past the memory limit of {_size(limit)}. "
            f"{way_out}, or raise {setting}."
        )


def _size(count: float) -> str:
    return f"{count / GIB:,.1f} GiB" if count >= GIB else f"{count / 2**20:.3g} MiB"
