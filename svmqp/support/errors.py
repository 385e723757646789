"""Every error that svmqp raises."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NoReturn


class SvmqpError(Exception):
    """The base class of every error that svmqp raises."""


class InputError(SvmqpError, ValueError):
    """An argument or a file is unusable. The message names the cause and the remedy."""


class NotApplicableError(InputError, AttributeError):
    """The quantity or operation does not exist for this kind of model, such as a Gaussian's w.

    It is also an AttributeError, so `hasattr` tells whether a result has a quantity.
    """


class MemoryLimitError(InputError):
    """The work would pass the `memory_limit` of the formulation or call, so it was not started."""


class ConvergenceError(SvmqpError):
    """No answer passed the optimality check.

    Attributes:
        solution: The best attempt, or None if there was none.
    """

    def __init__(self, message: str, solution: Any = None) -> None:
        super().__init__(message)
        self.solution = solution


class InfeasibleError(SvmqpError):
    """A model is proven to have no point that meets all its constraints.

    Attributes:
        certificate: Weights y by constraint name, ≥ 0 on the inequalities, with Aᵀy = 0 and uᵀy < 0
            in the standard form. So weighted, the constraints add up to 0 < 0. The weights are the
            roundings of rationals for which this holds exactly.
    """

    certificate: Any = None


class UnboundedError(SvmqpError):
    """A model's objective is proven to improve without end.

    Attributes:
        point: A feasible point, by variable name.
        ray: A direction d, by variable name, along which the point stays feasible. It has Pd = 0
            and qᵀd < 0 in the standard form.

    Both are the roundings of rationals for which this holds exactly.
    """

    point: Any = None
    ray: Any = None


class NotSeparableError(SvmqpError):
    """The classes are proven not to be separable, so no hard margin exists.

    Attributes:
        witness: One weight λᵢ ≥ 0 per row, summing to 1 in each class, with Σλᵢyᵢφ(xᵢ) = 0: both
            classes' weighted means are the same point. Without an intercept only the total, 2, is
            fixed. The weights are the roundings of rationals for which this holds exactly.
    """

    def __init__(self, message: str, witness: Any = None) -> None:
        super().__init__(message)
        self.witness = witness


class AuditError(SvmqpError, AssertionError):
    """A candidate solution failed its audit. It is also an AssertionError, for use in tests.

    Attributes:
        report: The audit, or the table of verdicts.
    """

    def __init__(self, message: str, report: Any = None) -> None:
        super().__init__(message)
        self.report = report


def refuse_modified(feature: str) -> NoReturn:
    """Raise NotApplicableError for a feature that only an unmodified machine has."""
    raise NotApplicableError(
        f"{feature} does not apply to a modified model or one of your own, which has its own "
        "optimality conditions. Use the solution's values, multipliers and kkt, or a machine."
    )


def applicable(result: object, names: Iterable[str]) -> dict[str, Any]:
    """Return these attributes of a result by name, without those that do not apply to its model."""
    found = {}
    for name in names:
        with suppress(NotApplicableError):
            found[name] = getattr(result, name)
    return found
