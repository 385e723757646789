"""Labels of any common type as JSON, and back. A type that JSON lacks is {its name: parts}."""

from __future__ import annotations

import datetime as dt
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any
from uuid import UUID

import numpy as np


def _pandas() -> Any:
    import pandas as pd

    return pd


def _timestamp(text: str, zone: str | None) -> Any:
    moment = _pandas().Timestamp(text)
    return moment.tz_convert(zone) if zone else moment


# By the type's name: its parts, and the label from those.
TYPES: dict[str, tuple[Callable[[Any], Any], Callable[..., Any]]] = {
    "bytes": (lambda v: [v.hex()], bytes.fromhex),
    "Decimal": (lambda v: [str(v)], Decimal),
    "Fraction": (lambda v: [str(v)], Fraction),
    "UUID": (lambda v: [str(v)], UUID),
    "date": (lambda v: [v.isoformat()], dt.date.fromisoformat),
    "time": (lambda v: [v.isoformat()], dt.time.fromisoformat),
    "datetime": (lambda v: [v.isoformat()], dt.datetime.fromisoformat),
    "timedelta": (lambda v: [v.days, v.seconds, v.microseconds], dt.timedelta),
    "datetime64": (lambda v: [str(v)], np.datetime64),
    "Timestamp": (lambda v: [v.isoformat(), getattr(v.tz, "key", None)], _timestamp),
    "Timedelta": (lambda v: [v.value], lambda count: _pandas().Timedelta(count)),
    "Period": (
        lambda v: [v.ordinal, v.freqstr],
        lambda ordinal, freq: _pandas().Period(ordinal=ordinal, freq=freq),
    ),
    "Interval": (lambda v: [v.left, v.right, v.closed], lambda *p: _pandas().Interval(*p)),
    "NAType": (lambda v: [], lambda: _pandas().NA),
    "NaTType": (lambda v: [], lambda: _pandas().NaT),
}


def encoded(label: Any, or_text: bool = False) -> Any:
    """Return the label as a JSON value that `decoded` turns back into it.

    A label of an unknown type raises TypeError, or becomes its text if `or_text` is set.
    """
    if isinstance(label, np.number | np.bool_ | np.character):
        label = label.item()
    if label is None or isinstance(label, str | int | float):
        return label
    if isinstance(label, tuple):
        return [encoded(part, or_text) for part in label]
    if (name := type(label).__name__) not in TYPES:
        if or_text:
            return str(label)
        raise TypeError(f"{label!r} is a {name}")
    return {name: [encoded(part) for part in TYPES[name][0](label)]}


def decoded(stored: Any) -> Any:
    if isinstance(stored, dict):
        ((name, parts),) = stored.items()
        return TYPES[name][1](*map(decoded, parts))
    return tuple(map(decoded, stored)) if isinstance(stored, list) else stored
