"""Many classes: a command's work on each pair of them, as one result."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from svmqp.solving.pairs import OneAgainstOne, Pair, Pairs
from svmqp.support.errors import InputError


@dataclass(frozen=True)
class ByPair:
    """Comparisons, certificates or audits. Each numbers the rows of its own pair."""

    whole: Pairs | OneAgainstOne
    results: Mapping[Pair, Any]
    verdict: str | None = None
    """The results' attribute that all must have true."""

    def to_dict(self) -> dict[str, Any]:
        pairs = [
            {"pair": list(pair), "rows": self.whole.rows[pair].tolist(), **result.to_dict()}
            for pair, result in self.results.items()
        ]
        verdict = {self.verdict: holds(self, self.verdict)} if self.verdict else {}
        return verdict | {"classes": self.whole.classes.tolist(), "pairs": pairs}

    def __str__(self) -> str:
        labels = self.whole.classes.tolist()
        blocks = [
            f"{labels[i]!r} against {labels[j]!r}: {result}"
            for (i, j), result in self.results.items()
        ]
        if self.verdict:
            good = sum(getattr(result, self.verdict) for result in self.results.values())
            blocks.append(f"{good} of {len(self.results)} pairs {self.verdict}")
        return "\n\n".join(blocks)


@dataclass(frozen=True)
class AgainstRest:
    """The audit of each class against all the others."""

    results: Mapping[int, Any]

    @property
    def passed(self) -> bool:
        return all(self.results.values())

    def to_dict(self) -> dict[str, Any]:
        each = [{"class": label, **audit.to_dict()} for label, audit in self.results.items()]
        return {"passed": self.passed, "classes": list(self.results), "against_rest": each}

    def __str__(self) -> str:
        blocks = [f"{label} against the rest: {audit}" for label, audit in self.results.items()]
        good = sum(audit.passed for audit in self.results.values())
        return "\n\n".join([*blocks, f"{good} of {len(blocks)} classes passed"])


def parts(whole: Any) -> Mapping[Pair, Any]:
    """The formulations or solutions of each pair. Anything else is its own only part."""
    if isinstance(whole, Pairs):
        return whole.formulations
    return whole.solutions if isinstance(whole, OneAgainstOne) else {(0, 1): whole}


def joined(whole: Any, results: Mapping[Pair, Any], verdict: str | None = None) -> Any:
    many = isinstance(whole, Pairs | OneAgainstOne)
    return ByPair(whole, results, verdict) if many else results[0, 1]


def holds(result: Any, verdict: str) -> bool:
    results = result.results.values() if isinstance(result, ByPair) else [result]
    return all(getattr(one, verdict) for one in results)


def candidates_for(problem: Any, model: Any, chosen: bool) -> Mapping[Pair, Any]:
    """The model's part for each of the problem's. `chosen` classes may be fewer than it has."""
    wanted = parts(problem)
    if isinstance(model, list):  # JSON candidates
        if len(model) != len(wanted):
            raise InputError(
                f"The data makes {len(wanted)} problem(s), but there are {len(model)} "
                'candidate(s). Give one for each pair of classes, in order, under "pairs".'
            )
        return dict(zip(wanted, model, strict=True))
    held = getattr(model, "parts", None) or parts(model)
    if len(held) == len(wanted) == 1:
        return held
    ours, theirs = (_labels(whole) for whole in (problem, model))
    if not ours or not (set(ours) <= set(theirs) if chosen else ours == theirs):
        raise InputError(
            f"The model has the classes {theirs}, but the problem has {ours}. "
            "Audit it on its own training data, or pick some of its classes with --classes."
        )
    return dict(zip(wanted, map(held.get, combinations(map(theirs.index, ours), 2)), strict=True))


def _labels(whole: Any) -> list[Any]:
    classes = getattr(getattr(whole, "instance", whole), "classes", None)
    return [] if classes is None else classes.tolist()
