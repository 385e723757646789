"""Read other solvers' answers from JSON, and write results as JSON."""

from __future__ import annotations

import json
import math
import re
from dataclasses import fields
from typing import Any

import numpy as np

from svmqp.oracle.candidate import Candidate
from svmqp.support.errors import InputError
from svmqp.support.inputs import as_floats

NOT_FINITE = {"nan", "na", "inf", "-inf", "infinity", "-infinity"}
# A control character, a line or paragraph separator, or a start that looks like our own quoting.
NEEDS_QUOTES = re.compile(r'[\x00-\x1f\x7f-\x9f\u2028\u2029]|^"')


def parse_candidates(text: str, source: str) -> tuple[list[Candidate], list[str]]:
    """Return the one candidate, or one for each of "pairs", and the keys that were not used."""
    try:
        found = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{source} is neither a LIBSVM model, a saved solution nor valid JSON ({error})."
        ) from error
    if not (isinstance(found, dict) and isinstance(found.get("pairs"), list)):
        candidate, unused = _candidate(found, source)
        return [candidate], unused
    shared = {key: found[key] for key in found.keys() & {"index_base"}}
    pairs = [_candidate(shared | p if isinstance(p, dict) else p, source) for p in found["pairs"]]
    unused = [key for key in found if key not in ("pairs", "index_base")]
    unused += [key for _, keys in pairs for key in keys]
    return [candidate for candidate, _ in pairs], list(dict.fromkeys(unused))


def _candidate(found: Any, source: str) -> tuple[Candidate, list[str]]:
    if not isinstance(found, dict):
        raise InputError(f'{source} must hold a JSON object, such as {{"w": [1, 2], "b": 0.5}}.')
    names = [field.name for field in fields(Candidate)]
    parts = {name: _numbers(found[name]) for name in names if found.get(name) is not None}
    if (base := found.get("index_base", 0)) not in (0, 1, [0], [1]):
        raise InputError(f"{source}: index_base must be 0 or 1, not {base!r}.")
    if "support" in parts:
        parts["support"] = as_floats("support", parts["support"]) - base
    return Candidate(**parts), [key for key in found if key not in (*names, "index_base")]


def _numbers(value: Any) -> Any:
    """Return the value with NaN for each null, or text such as "NaN", in it."""
    if isinstance(value, list):
        return [_numbers(item) for item in value]
    if value is None or (isinstance(value, str) and value.lower() in NOT_FINITE):
        return math.nan
    return value


def to_json(value: Any) -> str:
    """Return strict JSON. What is not finite becomes the text "Infinity", "-Infinity" or "NaN"."""
    return json.dumps(_plain(value), allow_nan=False)


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


def one_field(value: object) -> str:
    """Return the value as text, quoted as a JSON string if it could break a line or a column."""
    text = str(value)
    return json.dumps(text) if NEEDS_QUOTES.search(text) else text
