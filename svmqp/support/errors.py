"""Every error that svmqp raises."""

from __future__ import annotations

from typing import Any


class SvmqpError(Exception):
    """The root of svmqp's errors."""


class InputError(SvmqpError, ValueError):
    """An argument or a file is unusable. The message names the cause and the remedy."""


class NotApplicableError(InputError, AttributeError):
    """The quantity or operation does not exist for this kind of model."""


class MemoryLimitError(InputError):
    """The work would pass the formulation's `memory_limit`, so it was not started."""


class ConvergenceError(SvmqpError):
    """No answer passed the check. `solution` is the best attempt, or None if there was none."""

    def __init__(self, message: str, solution: Any = None) -> None:
        super().__init__(message)
        self.solution = solution


class InfeasibleError(SvmqpError):
    """No point meets all of a modified model's constraints."""


class UnboundedError(SvmqpError):
    """A modified model's objective improves without end."""


class NotSeparableError(SvmqpError):
    """The hard margin is proven infeasible.

    `witness` holds one weight λᵢ ≥ 0 per row, summing to 1 in each class, with Σλᵢyᵢφ(xᵢ) = 0:
    both classes' weighted means are the same point. Without an intercept only the total, 2, is
    fixed. The weights are the roundings of rationals for which this holds exactly.
    """

    def __init__(self, message: str, witness: Any = None) -> None:
        super().__init__(message)
        self.witness = witness


class AuditError(SvmqpError, AssertionError):
    """A candidate failed its audit. `report` is the audit, or the table of verdicts."""

    def __init__(self, message: str, report: Any = None) -> None:
        super().__init__(message)
        self.report = report
