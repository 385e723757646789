"""What every formulation offers, and the kind that is judged on its standard form alone."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from types import MappingProxyType
from typing import Any, cast

import cvxpy as cp

from svmqp.conic.form import StandardForm, unpacked
from svmqp.formulations import latex, lowering, validation
from svmqp.formulations.changes import changed
from svmqp.formulations.compilation import standard_form
from svmqp.formulations.duality.derivation import Derivation
from svmqp.formulations.feature_dual import over_features
from svmqp.formulations.reader import DerivedReader, Named, NoPlane, Reader
from svmqp.kernels import Kernel
from svmqp.machines import CSVC
from svmqp.machines.base import Machine
from svmqp.machines.declaration import Declaration
from svmqp.machines.unstated import Unstated
from svmqp.support.arrays import Vector
from svmqp.support.errors import InputError, NotApplicableError, refuse_modified
from svmqp.support.inputs import DEFAULT_MEMORY_LIMIT, require_memory
from svmqp.terms.instance import Instance
from svmqp.terms.point import Point


class Formulation(ABC):
    """A problem, declared in CVXPY when first needed. It never changes."""

    instance: Instance

    @abstractmethod
    def _declare(self) -> Declaration: ...

    @abstractmethod
    def layout(self) -> latex.Layout | None:
        """The problem as formulas, if it has any."""

    @property
    @abstractmethod
    def reader(self) -> Reader:
        """What reads the planes from an answer to a change of this declaration."""

    @abstractmethod
    def dual(self) -> Formulation:
        """The Lagrangian dual. That of a machine's primal is the machine's declared one."""

    @property
    def instances(self) -> tuple[Instance, ...]:
        """The rows of each plane. A user's own model may have several, or none."""
        return self.reader.instances

    @property
    def memory_limit(self) -> float:
        return min((data.memory_limit for data in self.instances), default=DEFAULT_MEMORY_LIMIT)

    def require_memory(self, needed: float, work: str, way_out: str) -> None:
        require_memory(needed, self.memory_limit, work, way_out)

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
        if isinstance(machine := self.instance.machine, Unstated):
            raise NotApplicableError("A Model has no machine or parameters. Use .problem.")
        return machine

    @property
    def C(self) -> float:
        if not hasattr(self.machine, "C"):
            raise NotApplicableError(f"{self.machine!r} has no C. Use .machine for its parameters.")
        return self.instance.C

    @property
    def kernel(self) -> Kernel:
        return (self.instances or (self.instance,))[0].kernel

    def lagrangian(self, *, w: Any, b: float, alpha: Any, xi: Any = None) -> float:
        """It has no meaning for a modified model; see `Side.lagrangian`."""
        refuse_modified("The SVM's Lagrangian")

    def modify(
        self,
        constraints: Mapping[str, cp.Constraint] | None = None,
        penalty: Any = None,
        *,
        objective: cp.Minimize | cp.Maximize | None = None,
        drop: Sequence[str] = (),
    ) -> Formulation:
        """A new formulation, with more constraints by name, a convex penalty, or another objective.

        Write them in this formulation's `variables`, and in any new ones. The penalty is added to
        what is minimised, or subtracted from what is maximised. `drop` names constraints to remove.
        """
        return Modified(self, constraints, penalty, objective, drop)

    def to_qp(self) -> StandardForm:
        """The problem as matrices P, q, A, l, u."""
        return standard_form(self.declaration)

    def __getstate__(self) -> dict[str, Any]:
        """A solved CVXPY problem does not pickle."""
        return {k: v for k, v in vars(self).items() if k not in ("declaration", "lowered")}

    def _repr_latex_(self) -> str | None:
        layout = self.layout()
        return None if layout is None else layout.render()


class QPModel(Formulation):
    """Any convex QP. No machine's optimality conditions describe it, only its standard form's."""

    def __init__(
        self,
        declaration: Declaration,
        reader: Reader,
        title: str,
        layout: latex.Layout | None = None,
    ) -> None:
        self._layout = layout
        self._declared, self._reader, self._title = declaration, reader, title

    def _declare(self) -> Declaration:
        return self._declared

    def layout(self) -> latex.Layout | None:
        return self._layout

    def dual(self) -> Formulation:
        return DerivedDual(self)

    @property
    def reader(self) -> Reader:
        return self._reader

    @property
    def instance(self) -> Instance:  # type: ignore[override]
        return only_plane(self.instances)

    @cached_property
    def slopes(self) -> list[Any]:
        return self.reader.slopes(self)

    @cached_property
    def qp(self) -> StandardForm:
        """The standard form that answers refer to. `to_qp` gives a copy."""
        return validation.compiled(self.declaration)

    def to_qp(self) -> StandardForm:
        return copy.deepcopy(self.qp)

    def named(self, x: Vector, y: Vector) -> tuple[Named, Named]:
        """The values and multipliers of the standard form, by name and in their shapes."""
        values = unpacked(x, self.qp.variables, self.variables)
        return values, unpacked(y, self.qp.rows, self.constraints)

    def points(self, x: Vector, y: Vector) -> list[Point]:
        return self.reader.points(self, x, y)

    def aliases(self, values: Named) -> dict[str, Any]:
        return self.reader.aliases(values)

    def __getstate__(self) -> dict[str, Any]:
        unsolved = replace(self._declared)  # without the cached problem
        return super().__getstate__() | {"_declared": unsolved}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _declared=state["_declared"].renumbered())

    def __repr__(self) -> str:
        return self._title


class Modified(QPModel):
    """What `modify` returns."""

    def __init__(
        self, parent: Formulation, constraints: Any, penalty: Any, objective: Any, drop: Any
    ) -> None:
        declaration = changed(parent.declaration, constraints, penalty, objective, drop)
        if lost := [w for w, _ in parent.reader.names if w not in declaration.variables]:
            raise InputError(f"Nothing is left that holds {lost[0]}. Use it, or write a Model.")
        added = (*getattr(parent, "added", ()), *(constraints or ()))
        self.added: tuple[str, ...] = tuple(k for k in declaration.constraints if k in added)
        layout = parent.layout() if objective is None and not drop else None
        if layout is not None:
            sign = "+" if isinstance(declaration.objective, cp.Minimize) else "-"
            layout = layout.extended("" if penalty is None else sign, constraints or ())
        title = f"modified {repr(parent).removeprefix('modified ')}"
        dropped = parent.constraints.keys() - {
            k for k, c in parent.constraints.items() if declaration.constraints.get(k) is c
        }
        reader = (
            parent.reader if parent.reader.survives(objective is not None, dropped) else NoPlane()
        )
        if reader is not parent.reader and parent.instances and parent.kernel.needs_zero_sum:
            raise InputError(
                "This kernel is positive semidefinite only where Σβ = 0, so its dual must keep "
                "its sums and its objective. Add constraints or a penalty, or centre the kernel."
            )
        super().__init__(*over_features(declaration, reader), title, layout)


class DerivedDual(QPModel):
    """A Lagrangian dual. Its variables are the primal's multipliers, under the constraints' names.

    Its constraints have the names of the primal's variables, and "<name>_sign" for a sign.
    """

    def __init__(self, primal: QPModel) -> None:
        derived = Derivation(primal)
        title = f"the dual of {primal!r}"
        super().__init__(derived.declaration(), derived.reader(), title, derived.layout())

    @property
    def source(self) -> QPModel:
        """The primal."""
        return cast(DerivedReader, self.reader).primal


def only_plane(planes: Sequence[Any]) -> Any:
    if len(planes) == 1:
        return planes[0]
    raise NotApplicableError(
        f"This model has {len(planes)} planes, and that needs one. Use values and multipliers."
        if planes
        else "This model has no plane: it was given none, or is a dual whose objective or sums "
        "were replaced. Use values and multipliers, or write a primal with plane=."
    )


def require_unmodified(formulation: Formulation, feature: str) -> None:
    if isinstance(formulation, QPModel):
        refuse_modified(feature)


def require_c_svc(formulation: Formulation, feature: str, reason: str) -> None:
    if not isinstance(formulation.machine, CSVC):
        raise NotApplicableError(
            f"{feature} does not apply to {type(formulation.machine).__name__}: {reason}."
        )
