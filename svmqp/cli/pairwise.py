"""Run a command on each pair of classes, and show the results as one."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Any, TypeAlias

from svmqp.files.libsvm.predictor import LibsvmModel
from svmqp.formulations.machine_formulation import MachineFormulation
from svmqp.oracle.candidate import Candidate
from svmqp.solving.pairing import Pair, Pairs
from svmqp.solving.pairs import OneAgainstOne
from svmqp.solving.solution import Solution
from svmqp.support.errors import InputError, applicable

Posed: TypeAlias = MachineFormulation | Pairs
Solved: TypeAlias = Solution | OneAgainstOne
Trained: TypeAlias = Solved | LibsvmModel


def formulations_of(posed: Posed) -> Mapping[Pair, MachineFormulation]:
    """Return the formulation of each pair of classes. A single one counts as the pair (0, 1)."""
    return posed.formulations if isinstance(posed, Pairs) else {(0, 1): posed}


def solutions_of(solved: Solved) -> Mapping[Pair, Solution]:
    """Return the solution of each pair of classes. A single one counts as the pair (0, 1)."""
    return solved.solutions if isinstance(solved, OneAgainstOne) else {(0, 1): solved}


def classes_of(whole: Posed | Trained) -> list[Any]:
    """Return a classifier's sorted labels. Other models have none."""
    owner = whole.instance if isinstance(whole, MachineFormulation) else whole
    classes = applicable(owner, ["classes"]).get("classes")
    return [] if classes is None else classes.tolist()


def candidates_for(
    problem: Posed, model: Trained | list[Candidate], chosen: bool
) -> Mapping[Pair, Any]:
    """Return the model's answer for each pair of the problem's classes.

    If the classes were `chosen` with --classes, the model may have more.
    """
    wanted = formulations_of(problem)
    if isinstance(model, list):  # JSON candidates
        if len(model) != len(wanted):
            raise InputError(
                f"The data makes {len(wanted)} problem(s), but there are {len(model)} "
                'candidate(s). Give one for each pair of classes, in order, under "pairs".'
            )
        return dict(zip(wanted, model, strict=True))
    parts: Mapping[Pair, Trained]
    parts = (
        (model.parts or {(0, 1): model}) if isinstance(model, LibsvmModel) else solutions_of(model)
    )
    if len(parts) == len(wanted) == 1:
        return parts
    ours, theirs = classes_of(problem), classes_of(model)
    if not ours or not (set(ours) <= set(theirs) if chosen else ours == theirs):
        raise InputError(
            f"The model has the classes {theirs}, but the problem has {ours}. "
            "Audit it on its own training data, or pick some of its classes with --classes."
        )
    return dict(zip(wanted, map(parts.get, combinations(map(theirs.index, ours), 2)), strict=True))


def joined(whole: Posed | Solved, results: Mapping[Pair, Any], verdict: str | None = None) -> Any:
    """Return the results of all pairs as one report. A single problem's result stays as it is."""
    return (
        ByPair(whole, results, verdict)
        if isinstance(whole, Pairs | OneAgainstOne)
        else results[0, 1]
    )


def all_true(result: Any, verdict: str) -> bool:
    """Return whether the attribute `verdict` is true of a result, or of each pair's."""
    results = result.results.values() if isinstance(result, ByPair) else [result]
    return all(getattr(one, verdict) for one in results)


@dataclass(frozen=True)
class ByPair:
    """A comparison, certificate or audit for each pair. Each numbers the rows of its own pair."""

    whole: Pairs | OneAgainstOne
    results: Mapping[Pair, Any]
    verdict: str | None = None
    """The attribute, "passed" or "agree", that must be true of every result."""

    def to_dict(self) -> dict[str, Any]:
        pairs = [
            {"pair": list(pair), "rows": self.whole.rows[pair].tolist(), **result.to_dict()}
            for pair, result in self.results.items()
        ]
        verdict = {self.verdict: all_true(self, self.verdict)} if self.verdict else {}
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
