"""What every formulation offers, and the two that are made from another: a change and a dual."""

from __future__ import annotations

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from types import MappingProxyType
from typing import Any, TypeVar

import cvxpy as cp
import scipy.sparse as sp
from numpy.typing import NDArray

from svmqp.conic.check.point import QPPoint
from svmqp.conic.form import StandardForm, unpacked
from svmqp.data.predictor import FittedPlane
from svmqp.data.training_set import TrainingSet
from svmqp.formulations import latex, validation
from svmqp.formulations.changes import changed
from svmqp.formulations.compilation import standard_form
from svmqp.formulations.duality.derivation import Derivation
from svmqp.formulations.notation import Notation
from svmqp.formulations.planes import (
    PlaneNames,
    over_features,
    picking,
    slopes_in_f,
    with_all_digits,
)
from svmqp.formulations.typesetting import Typesetter
from svmqp.kernels import Kernel
from svmqp.machines import CSVC
from svmqp.machines.base import Machine
from svmqp.machines.declaration import Declaration, Named
from svmqp.support.errors import InputError, NotApplicableError, refuse_modified
from svmqp.support.inputs import DEFAULT_MEMORY_LIMIT, require_memory
from svmqp.terms.instance import Instance

T = TypeVar("T")


class Formulation(ABC):
    """An optimisation problem, declared in CVXPY when first needed. It never changes."""

    @abstractmethod
    def _declare(self) -> Declaration: ...

    @property
    def has_terms(self) -> bool:
        """Whether it is solved on a machine's terms. If not, it is solved as `general`."""
        return False

    @property
    def general(self) -> Formulation:
        """The model that the general engine solves for this one, and that finds its planes."""
        return self

    # The declared problem

    @cached_property
    def declaration(self) -> Declaration:
        return self._declare()

    @property
    def problem(self) -> cp.Problem:
        """The CVXPY problem."""
        return self.declaration.problem

    @property
    def variables(self) -> Mapping[str, cp.Expression]:
        """The CVXPY variables, by name."""
        return MappingProxyType(self.declaration.variables)

    @property
    def constraints(self) -> Mapping[str, cp.Constraint]:
        """The CVXPY constraints, by name."""
        return MappingProxyType(self.declaration.constraints)

    @cached_property
    def qp(self) -> StandardForm:
        """The standard form that answers refer to. `to_qp` gives a copy."""
        return standard_form(self.declaration)

    def to_qp(self) -> StandardForm:
        """Return the problem as matrices: minimise ½xᵀPx + qᵀx subject to l ≤ Ax ≤ u.

        Raises:
            NotApplicableError: If the problem has cones.
        """
        self.qp.require_qp("to_qp", "Export .problem with CVXPY's get_problem_data")
        return copy.deepcopy(self.qp)

    def unpack(self, point: QPPoint) -> tuple[Named, Named]:
        """Return the values and the multipliers in a point of the standard form, by name."""
        values = unpacked(point.x, point.qp.variables, self.variables)
        return values, unpacked(point.y, point.qp.rows, self.constraints)

    def aliases(self, values: Named) -> dict[str, Any]:
        """Return the further named values that follow from those of the variables."""
        return {}

    # The formula

    def to_latex(self) -> str:
        """Return the problem in LaTeX, as an `aligned` environment for a paper's equation."""
        return self.layout().render()

    @property
    def symbols(self) -> dict[str, Any]:
        """The array or number behind each symbol in `to_latex()`, other than the unknowns.

        Raises:
            NotApplicableError: For a loaded model that cannot be posed again.
        """
        layout = self.layout()
        if layout.symbols is None and any(isinstance(d, Instance) for d in self.training_sets):
            again = self.posed_on(self.instance)
            if again is not None and (fresh := again.layout()).render() == layout.render():
                layout = fresh
        if layout.symbols is None:
            raise NotApplicableError(
                "A saved file holds the text of this formula, but not its arrays. Write the model "
                "again, or use to_qp() for its matrices."
            )
        return {k: v() if callable(v) else copy.deepcopy(v) for k, v in layout.symbols.items()}

    def layout(self) -> latex.Layout:
        """Return the formula's parts. This poses the machine again, so a solve never asks."""
        if self.general is not self:
            return self.general.layout()
        other = None
        if values := latex.parameters(next(iter(self.training_sets), None)):
            # Each parameter moves by its own factor, so a number's change shows which it holds.
            moved = {k: v * (1 - 0.01 / math.log(3 + i)) for i, (k, v) in enumerate(values.items())}
            with suppress(Exception):  # if the user's machine refuses them, its numbers stay
                again = self.posed_on(self.instance.with_machine(**moved))
                other = again._typeset(None)[1] if again else None
        return self._typeset(other)[0]

    def _typeset(self, other: Notation | None) -> tuple[latex.Layout, Notation]:
        notation = Notation(self.declaration.unknowns, self.training_sets, other)
        if isinstance(self, DerivedDual) and any(data.extra for data in self.training_sets):
            notation.prefer(self.base._typeset(None)[1].symbols)
        typesetter = Typesetter(self.declaration, notation, self.is_over_features)
        return typesetter.layout(isinstance(self, DerivedDual)), notation

    def posed_on(self, instance: Instance) -> Formulation | None:
        """Return this problem for another instance, less what `modify` added. None if unknown."""
        return None

    # Other problems

    def dual(self) -> Formulation:
        """Return the Lagrangian dual, as a formulation that can be solved like any other."""
        return DerivedDual(self)

    def modify(
        self,
        constraints: Mapping[str, cp.Constraint] | None = None,
        penalty: cp.Expression | None = None,
        *,
        objective: cp.Minimize | cp.Maximize | None = None,
        drop: Sequence[str] = (),
    ) -> Formulation:
        """Return a new formulation with these changes. This one stays as it is.

        Write the changes in this formulation's `variables`, and in any new ones.

        Args:
            constraints: Constraints to add, by name.
            penalty: A convex scalar. It is added to what is minimised, or subtracted from what is
                maximised.
            objective: An objective to replace the present one.
            drop: The names of constraints to remove.

        Raises:
            InputError: If the result is not a convex problem of a kind that svmqp solves.
        """
        return Modified(self.general, constraints, penalty, objective, drop)

    # The planes. A machine has one, and a user's own model may have several, or none.

    @property
    def training_sets(self) -> tuple[TrainingSet, ...]:
        """The rows of each plane."""
        return ()

    @property
    def plane_names(self) -> tuple[PlaneNames, ...]:
        """The names of each plane's w and b. A dual has none, since they are not its variables."""
        return ()

    @property
    def classes(self) -> NDArray[Any] | None:
        """The labels, if there is a plane for each."""
        return None

    @property
    def side(self) -> Formulation | None:
        """The primal or dual of a machine with terms that this one is, or was made from."""
        return None

    @property
    def is_over_features(self) -> bool:
        """Whether the problem holds the features Φ, and not the Gram matrix."""
        return bool(self.plane_names)

    def planes(self, point: QPPoint) -> tuple[FittedPlane, ...]:
        """Return the planes that a point of the standard form stands for."""
        found = self.planes_in(self, point)
        if not self.plane_names:
            return found
        return tuple(map(with_all_digits, found, self.plane_names, [point] * len(found)))

    def planes_in(self, model: Formulation, point: QPPoint) -> tuple[FittedPlane, ...]:
        """Return the planes in an answer to `model`, which is this formulation or its change."""
        return ()

    def plane_functions(self, model: Formulation) -> sp.csr_array | None:
        """Return w and then b as linear functions of the (x, y) of `model`, up to constants.

        None unless there is one plane, with an intercept that could fail to be unique.
        """
        if len(self.plane_names) != 1 or self.plane_names[0].b not in model.qp.variables:
            return None
        return _picking(model.qp, map(str, self.plane_names[0]))

    def rule_functions(self, model: Formulation) -> tuple[sp.csr_array, sp.csr_array] | None:
        """Return such functions for a multiclass model: every w, and what else it predicts by.

        That is the intercepts, and any other variable with no more entries than there are classes,
        such as thresholds.
        """
        if self.classes is None or not self.plane_names:
            return None
        weights = [names.w for names in self.plane_names]
        places = {k: at for k, at in model.qp.variables.items() if k not in weights}
        few = [k for k, at in places.items() if at.stop - at.start <= len(self.classes)]
        return (_picking(model.qp, weights), _picking(model.qp, few)) if few else None

    def keeps_planes(self, new_objective: bool, dropped: set[str]) -> bool:
        """Whether `planes_in` still holds after such a change. In a dual, b is a multiplier."""
        only_bounds = all(name.startswith(("lower", "upper")) for name in dropped)
        return bool(self.plane_names) or (only_bounds and not new_objective)

    @cached_property
    def slopes(self) -> list[sp.csc_array]:
        """How q and A depend on each plane's f. Only a user's own planes need them."""
        if self.side is not None or not self.plane_names:
            return []
        return slopes_in_f(self.declaration, self.training_sets, self.plane_names)

    @property
    def kernel(self) -> Kernel:
        """The kernel. NotApplicableError if the model has no plane."""
        return only_plane(self.training_sets[:1]).kernel

    @property
    def instance(self) -> Instance:
        """The machine with its rows. NotApplicableError if the model has no machine."""
        if not isinstance(data := only_plane(self.training_sets[:1]), Instance):
            raise NotApplicableError("A Model has no machine or parameters. Use .problem.")
        return data

    @property
    def machine(self) -> Machine:
        """The machine, with its parameters. NotApplicableError for a `Model`."""
        return self.instance.machine

    @property
    def C(self) -> float:
        """The machine's C. NotApplicableError if it has none."""
        return self.instance.C

    def lagrangian(self, *, w: Any, b: float, alpha: Any, xi: Any = None) -> float:
        """Raise NotApplicableError. Only the unmodified C-SVC has the textbook's Lagrangian."""
        refuse_modified("The SVM's Lagrangian")

    @property
    def size(self) -> int:
        """The number of training rows, or of constraints if the model has no plane."""
        return self.training_sets[0].n if self.training_sets else len(self.qp.u)

    @property
    def memory_limit(self) -> float:
        return min((d.memory_limit for d in self.training_sets), default=DEFAULT_MEMORY_LIMIT)

    def require_memory(self, needed: float, work: str, way_out: str) -> None:
        require_memory(needed, self.memory_limit, work, way_out)

    def _repr_latex_(self) -> str:
        return f"$${self.to_latex()}$$"


class QPModel(Formulation):
    """Any convex QP, given as a declaration. It is solved and checked on its standard form.

    If it was made from another formulation, `base` is the one that says where its planes are.
    `layout` is the formula that a saved file holds.
    """

    def __init__(
        self,
        declaration: Declaration,
        title: str,
        layout: latex.Layout | None = None,
        base: Formulation | None = None,
    ) -> None:
        self._declared, self._title, self._layout, self.base = declaration, title, layout, base

    def _declare(self) -> Declaration:
        return self._declared

    def layout(self) -> latex.Layout:
        return self._layout or super().layout()

    def posed_on(self, instance: Instance) -> Formulation | None:
        return self.base and self.base.posed_on(instance)

    @cached_property
    def qp(self) -> StandardForm:
        return validation.compiled(self.declaration)

    def aliases(self, values: Named) -> dict[str, Any]:
        return self.base.aliases(values) if self.base else {}

    @property
    def training_sets(self) -> tuple[TrainingSet, ...]:
        return self.base.training_sets if self.base else ()

    @property
    def plane_names(self) -> tuple[PlaneNames, ...]:
        return self.base.plane_names if self.base else ()

    @property
    def classes(self) -> NDArray[Any] | None:
        return self.base.classes if self.base else None

    @property
    def side(self) -> Formulation | None:
        return self.base.side if self.base else None

    def planes_in(self, model: Formulation, point: QPPoint) -> tuple[FittedPlane, ...]:
        return self.base.planes_in(model, point) if self.base else ()

    def plane_functions(self, model: Formulation) -> sp.csr_array | None:
        return self.base.plane_functions(model) if self.base else super().plane_functions(model)

    def rule_functions(self, model: Formulation) -> tuple[sp.csr_array, sp.csr_array] | None:
        return self.base.rule_functions(model) if self.base else super().rule_functions(model)

    def keeps_planes(self, new_objective: bool, dropped: set[str]) -> bool:
        return self.base is None or self.base.keeps_planes(new_objective, dropped)

    def __getstate__(self) -> dict[str, Any]:
        """A solved CVXPY problem does not pickle, so the declaration goes without its caches."""
        state = vars(self) | {"_declared": replace(self._declared)}
        return {name: value for name, value in state.items() if name != "declaration"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _declared=state["_declared"].renumbered())

    def __repr__(self) -> str:
        return self._title


class Modified(QPModel):
    """What `modify` returns. `added` names the constraints that the changes have brought."""

    _only_adds = False

    def __init__(
        self,
        parent: Formulation,
        constraints: Mapping[str, cp.Constraint] | None,
        penalty: cp.Expression | None,
        objective: cp.Minimize | cp.Maximize | None,
        drop: Sequence[str],
    ) -> None:
        declaration = changed(parent.declaration, constraints, penalty, objective, drop)
        if lost := [w for w, _ in parent.plane_names if w not in declaration.variables]:
            raise InputError(f"Nothing is left that holds {lost[0]}. Use it, or write a Model.")
        added = (*(parent.added if isinstance(parent, Modified) else ()), *(constraints or ()))
        self.added: tuple[str, ...] = tuple(k for k in declaration.constraints if k in added)
        self._only_adds = objective is None and not drop and getattr(parent, "_only_adds", True)

        base = parent.base if isinstance(parent, Modified) else parent
        dropped = {
            k for k, c in parent.constraints.items() if declaration.constraints.get(k) is not c
        }
        if not parent.keeps_planes(objective is not None, dropped):
            base = None
            if parent.training_sets and parent.kernel.needs_zero_sum:
                raise InputError(
                    "This kernel is positive semidefinite only where Σβ = 0, so its dual must keep "
                    "its sums and its objective. Add constraints or a penalty, or centre the "
                    "kernel."
                )
        self._is_over_features = base is not None and parent.is_over_features
        if base is not None and len(base.training_sets) == 1 and not parent.is_over_features:
            rewritten = over_features(declaration, base.training_sets[0])
            declaration, self._is_over_features = rewritten or declaration, rewritten is not None
        title = f"modified {repr(parent).removeprefix('modified ')}"
        super().__init__(declaration, title, base=base)

    def posed_on(self, instance: Instance) -> Formulation | None:
        again = super().posed_on(instance) if self._only_adds else None
        return again and again.modify()

    @property
    def is_over_features(self) -> bool:
        return self._is_over_features


class DerivedDual(QPModel):
    """The Lagrangian dual of `base`.

    Its variables are the primal's multipliers, under the names of the primal's constraints. Its
    constraints have the names of the primal's variables, and "<name>_sign" for a multiplier's sign.
    """

    base: Formulation

    def __init__(self, primal: Formulation) -> None:
        derived = Derivation(primal.declaration, primal.qp, [w for w, _ in primal.plane_names])
        self.recovery = derived.recovery()
        super().__init__(derived.declaration(), f"the dual of {primal!r}", base=primal)

    def posed_on(self, instance: Instance) -> Formulation | None:
        again = self.base.posed_on(instance)
        return again and DerivedDual(again)

    def primal_point(self, model: Formulation, point: QPPoint) -> QPPoint:
        """Return the primal's point, from an answer to this dual or to `model`, a change of it."""
        return self.recovery.primal_point(self.base.qp, *model.unpack(point), point)

    def aliases(self, values: Named) -> dict[str, Any]:
        """Return all of the primal's multipliers, also those that the derivation eliminated."""
        _, multipliers = self.base.unpack(self.recovery.primal_point(self.base.qp, values, {}))
        return {**multipliers, **values}

    @property
    def plane_names(self) -> tuple[PlaneNames, ...]:
        return ()

    @property
    def is_over_features(self) -> bool:
        return self.base.is_over_features

    def planes_in(self, model: Formulation, point: QPPoint) -> tuple[FittedPlane, ...]:
        return self.base.planes(self.primal_point(model, point))

    def plane_functions(self, model: Formulation) -> sp.csr_array | None:
        of_primal = self.base.plane_functions(self.base)
        return None if of_primal is None else of_primal @ self.recovery.linear_map(model.qp)

    def rule_functions(self, model: Formulation) -> tuple[sp.csr_array, sp.csr_array] | None:
        if (of_primal := self.base.rule_functions(self.base)) is None:
            return None
        back = self.recovery.linear_map(model.qp)
        return of_primal[0] @ back, of_primal[1] @ back

    def keeps_planes(self, new_objective: bool, dropped: set[str]) -> bool:
        return not (new_objective or dropped)


def _picking(qp: StandardForm, names: Iterable[str]) -> sp.csr_array:
    return picking([qp.variables[name] for name in names], sum(qp.A.shape))


def only_plane(planes: Sequence[T]) -> T:
    """Return the one item that a model has for its one plane, or raise NotApplicableError."""
    if len(planes) == 1:
        return planes[0]
    raise NotApplicableError(
        f"This model has {len(planes)} planes, and that needs one. Use values and multipliers."
        if planes
        else "This model has no plane: it was given none, or is a dual whose objective or sums "
        "were replaced. Use values and multipliers, or write a primal with plane=."
    )


def require_unmodified(formulation: Formulation, feature: str) -> None:
    """Raise NotApplicableError unless this is the primal or the dual of a machine with terms."""
    if isinstance(formulation, QPModel):
        refuse_modified(feature)
    if not formulation.has_terms:
        raise NotApplicableError(
            f"{feature} needs a machine's terms, and {formulation.machine.title} is solved from "
            "its primal alone. Use the solution's values and multipliers, or give it `terms`."
        )


def require_c_svc(formulation: Formulation, feature: str, reason: str) -> None:
    """Raise NotApplicableError, which gives the `reason`, unless the machine is the C-SVC."""
    if not isinstance(formulation.machine, CSVC):
        raise NotApplicableError(
            f"{feature} does not apply to {type(formulation.machine).__name__}: {reason}."
        )
