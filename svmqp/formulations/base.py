"""What every formulation offers, and what `modify` makes of one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from types import MappingProxyType
from typing import Any, NoReturn, TypeAlias

import cvxpy as cp

from svmqp.formulations import latex, lowering
from svmqp.formulations.changes import changed
from svmqp.formulations.standard_form import StandardForm
from svmqp.kernels import Kernel
from svmqp.machines import CSVC
from svmqp.problem.declaration import Declaration
from svmqp.problem.instance import Instance
from svmqp.problem.machine import Machine
from svmqp.problem.point import Point
from svmqp.support.errors import NotApplicableError

Named: TypeAlias = Mapping[str, Any]

# Peak bytes per matrix entry on the way through CVXPY and OSQP's factorisation, as measured.
BYTES_PER_ENTRY = 140.0


class Formulation(ABC):
    """A problem, declared in CVXPY when first needed. It never changes."""

    instance: Instance

    @abstractmethod
    def _declare(self) -> Declaration: ...

    @abstractmethod
    def layout(self) -> latex.Layout | None:
        """The problem as formulas, if the machine has any."""

    @abstractmethod
    def point(self, values: Named, multipliers: Named) -> Point:
        """Read a solver's answer to this declaration."""

    def aliases(self, values: Named) -> dict[str, Any]:
        """Further named values, which follow from the variables'."""
        return {}

    @cached_property
    def declaration(self) -> Declaration:
        return self._declare()

    @cached_property
    def lowered(self) -> StandardForm | None:
        """The standard form, in some order, if it can be had without compiling."""
        return lowering.lowered(self.declaration)

    @property
    def problem(self) -> cp.Problem:
        """The CVXPY problem."""
        return self.declaration.problem

    @property
    def variables(self) -> Mapping[str, cp.Expression]:
        return MappingProxyType(self.declaration.variables)

    @property
    def constraints(self) -> Mapping[str, cp.Constraint]:
        return MappingProxyType(self.declaration.constraints)

    @property
    def machine(self) -> Machine:
        return self.instance.machine

    @property
    def C(self) -> float:
        return self.instance.C

    @property
    def kernel(self) -> Kernel:
        return self.instance.kernel

    def lagrangian(self, *, w: Any, b: float, alpha: Any, xi: Any = None) -> float:
        """It has no meaning for a modified model; see `Side.lagrangian`."""
        refuse_modified("The SVM's Lagrangian")

    def modify(
        self, constraints: Mapping[str, cp.Constraint] | None = None, penalty: Any = None
    ) -> Formulation:
        """A new formulation with more constraints, by name, and a convex penalty.

        Write both in this formulation's `variables`, and in any new ones. The penalty is added
        to a primal's objective and subtracted from the dual's.
        """
        return Modified(self, constraints, penalty)

    def to_qp(self) -> StandardForm:
        """The problem as matrices P, q, A, l, u."""
        return StandardForm.of(self.declaration)

    def __getstate__(self) -> dict[str, Any]:
        """A solved CVXPY problem does not pickle."""
        return {k: v for k, v in vars(self).items() if k not in ("declaration", "lowered")}

    def _repr_latex_(self) -> str | None:
        layout = self.layout()
        return None if layout is None else layout.render(self.instance)


class Modified(Formulation):
    """What `modify` returns. The machine's own optimality conditions no longer describe it."""

    def __init__(self, parent: Formulation, constraints: Any, penalty: Any) -> None:
        self.instance = parent.instance
        self.original: Formulation = getattr(parent, "original", parent)
        self._changed = changed(parent.declaration, constraints, penalty)
        self.added: tuple[str, ...] = (*getattr(parent, "added", ()), *(constraints or ()))
        self._has_penalty: bool = penalty is not None or getattr(parent, "_has_penalty", False)

    def _declare(self) -> Declaration:
        return self._changed

    def layout(self) -> latex.Layout | None:
        if (plain := self.original.layout()) is None:
            return None
        sign = "+" if isinstance(self._changed.objective, cp.Minimize) else "-"
        objective = plain.objective + (rf" {sign} \text{{penalty}}" if self._has_penalty else "")
        added = map(latex.text, self.added)
        return latex.Layout(plain.goal, objective, (*plain.constraints, *added))

    def point(self, values: Named, multipliers: Named) -> Point:
        return self.original.point(values, multipliers)

    def aliases(self, values: Named) -> dict[str, Any]:
        return self.original.aliases(values)

    def __getstate__(self) -> dict[str, Any]:
        unsolved = replace(self._changed)  # without the cached problem
        return super().__getstate__() | {"_changed": unsolved}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _changed=state["_changed"].renumbered())

    def __repr__(self) -> str:
        return f"modified {self.original!r}"


def refuse_modified(feature: str) -> NoReturn:
    raise NotApplicableError(
        f"{feature} does not apply to a modified model, which has its own optimality conditions. "
        "Use the solution's values, multipliers and kkt, or the unmodified formulation."
    )


def require_unmodified(formulation: Formulation, feature: str) -> None:
    if isinstance(formulation, Modified):
        refuse_modified(feature)


def require_c_svc(formulation: Formulation, feature: str, reason: str) -> None:
    if not isinstance(formulation.machine, CSVC):
        raise NotApplicableError(
            f"{feature} does not apply to {type(formulation.machine).__name__}: {reason}."
        )
