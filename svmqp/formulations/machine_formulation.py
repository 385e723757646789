"""What a machine's primal and dual share."""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from svmqp.conic.check.point import QPPoint
from svmqp.conic.form import StandardForm
from svmqp.data.predictor import FittedPlane, from_plane
from svmqp.formulations import compilation
from svmqp.formulations.base import Formulation, QPModel, require_c_svc, require_unmodified
from svmqp.formulations.compilation import standard_form
from svmqp.formulations.planes import without_cancellation
from svmqp.kernels import Linear
from svmqp.machines.base import Machine
from svmqp.machines.declaration import Declaration, Named
from svmqp.support.arrays import Vector
from svmqp.support.errors import InputError
from svmqp.support.inputs import DEFAULT_MEMORY_LIMIT, as_vector
from svmqp.terms.check.evaluation import Evaluation
from svmqp.terms.check.optimal_set import fitted_plane
from svmqp.terms.instance import Instance, Point

WITHOUT_DECLARING = "Solve with refine=True and strategy='working_set', which declares nothing"


class MachineFormulation(Formulation):
    """A machine's primal or dual on some data.

    With the machine's terms it is solved and checked on those. Without them it stands for its
    `general` model.
    """

    def __init__(
        self,
        machine: Machine,
        X: Any,
        y: Any = None,
        *,
        kernel: Any = None,
        sample_weight: Any = None,
        class_weight: Any = None,
        intercept: str = "free",
        memory_limit: float = DEFAULT_MEMORY_LIMIT,
        extra: Mapping[str, Any] | None = None,
        unlabelled: Any = None,
    ) -> None:
        """Validate the data and keep a copy. Nothing is solved until `svmqp.solve` is called.

        Args:
            machine: A machine with its parameters, such as `svmqp.machines.EpsilonSVR(C=1)`.
            X: The rows, as an array, a sparse matrix or a DataFrame.
            y: A classifier's two labels or a regressor's targets. A detector takes none.
            kernel: A kernel such as `svmqp.Gaussian(gamma)`, or a function K(A, B) that returns
                a matrix. The default is linear.
            sample_weight: A weight ≥ 0 for each row. A row of weight 0 is excluded.
            class_weight: A dict from label to weight, or "balanced".
            intercept: "free"; "none" for b = 0; or "penalized", which adds ½b² to the objective.
            memory_limit: The most bytes that one step of a solve may use.
            extra: For your own machine, arrays by name with one entry for each row. Its primal
                reads them as `rows.extra`.
            unlabelled: For your own machine, rows without y. Its primal reads their f as
                `plane.f_unlabelled`.

        Raises:
            InputError: If an argument is unusable. The message says which, and what to do.
        """
        self._instance = Instance.build(
            machine,
            X,
            y,
            kernel=kernel,
            sample_weight=sample_weight,
            class_weight=class_weight,
            intercept=intercept,
            memory_limit=memory_limit,
            extra=extra,
            unlabelled=unlabelled,
        )
        self._validate()

    def _validate(self) -> None:
        """Raise InputError if this class does not stand for its instance."""

    @classmethod
    def of(cls, instance: Instance) -> Self:
        """Return a formulation of this class on an instance that is already validated."""
        formulation = cls.__new__(cls)
        formulation._instance = instance
        return formulation

    def on(self, instance: Instance) -> Self:
        """Return this formulation, with whatever a subclass has added, on another instance."""
        formulation = copy.copy(self)
        vars(formulation).pop("_model", None)
        formulation._instance = instance
        return formulation

    def posed_on(self, instance: Instance) -> Formulation:
        return self.on(instance).general

    @property
    def training_sets(self) -> tuple[Instance]:
        return (self._instance,)

    @property
    def side(self) -> MachineFormulation | None:
        return self if self.has_terms else None

    @property
    def has_terms(self) -> bool:
        return self._instance.has_terms

    @property
    def general(self) -> Formulation:
        if self.has_terms:
            return self
        if self.declaration is not self._model.declaration:
            raise InputError(
                f"{type(self).__name__} changes the declaration of a machine without terms. "
                "Change the machine's primal instead, or use formulation.modify."
            )
        return self._model

    @cached_property
    def _model(self) -> QPModel:
        return self._without_terms()

    @abstractmethod
    def _without_terms(self) -> QPModel:
        """Return this side as a general model."""

    @abstractmethod
    def _with_terms(self) -> Declaration:
        """Return this side's declaration, under the names that `point` reads."""

    def _declare(self) -> Declaration:
        return self._with_terms() if self.has_terms else self._model.declaration

    @cached_property
    def qp(self) -> StandardForm:
        return standard_form(self.declaration) if self.has_terms else self.general.qp

    @cached_property
    def quick_qp(self) -> StandardForm:
        """The standard form in any order of rows and columns, by the fastest way to get it."""
        return compilation.lowered(self.declaration) or self.qp

    def dual(self) -> Formulation:
        if not self.has_terms:
            return self.general.dual()
        return QPModel(self.declaration, repr(self), base=self).dual()

    @abstractmethod
    def point(self, values: Named, multipliers: Named) -> Point:
        """Return the point of the terms that a solver's answer to this declaration stands for."""

    @abstractmethod
    def named(self, answer: Evaluation) -> tuple[Named, Named]:
        """Undo `point`: return an optimum's values and multipliers under the declared names."""

    def planes_in(self, model: Formulation, point: QPPoint) -> tuple[FittedPlane, ...]:
        data = self.instance
        own = self.point(*(_OrZeros(named, data.n) for named in model.unpack(point)))
        if model.is_over_features and not self.is_over_features:
            own = _with_accurate_w(data, own, point)
        answer = Evaluation.of(data, own)
        if own.xi is None:  # once the model is changed, α < C does not rule out slack
            answer = replace(answer, point=replace(own, xi=answer.shortfall))
        plane = fitted_plane(answer)
        # A primal's α is the multiplier of its margin, or for a user's machine of "plane".
        needed = {"plane"} if self.machine.is_own else {f"margin{s}" for s in data.suffixes}
        if self.plane_names and not needed <= model.constraints.keys():
            plane = replace(plane, support=None)
        return (plane,)

    def lagrangian(self, *, w: Any, b: float, alpha: Any, xi: Any = None) -> float:
        """Return the C-SVC's Lagrangian, L = ½‖w‖² + ΣCᵢξᵢ − Σαᵢ(yᵢf(xᵢ) − 1 + ξᵢ).

        The optimum minimises L over w, b and ξ ≥ 0, and maximises it over α ≥ 0. A squared hinge or
        a penalized intercept changes the objective's part of L in the same way as in the primal.

        Args:
            w: The weights. For a kernel other than `Linear` they are on `kernel.features(X)`.
            b: The intercept.
            alpha: The multiplier of each row.
            xi: The slack of each row. The default is 0.

        Raises:
            NotApplicableError: For any other machine.
        """
        require_unmodified(self, "lagrangian")
        require_c_svc(self, "lagrangian", "its Lagrangian has other arguments. Use .problem")
        data = self.instance
        b = float(as_vector("b", b, 1)[0])
        alpha = as_vector("alpha", alpha, data.n)
        xi = np.zeros(data.n) if xi is None else as_vector("xi", xi, data.n)
        if data.hard and xi.any():
            raise InputError("A hard margin has no slack. Leave xi out.")
        if isinstance(data.kernel, Linear):
            w, b = from_plane(data.kernel, data.intercept, as_vector("w", w, data.X.shape[1]), b)
        else:
            w = as_vector("w", w, data.features.shape[1])
        margins = data.y * (data.features @ w + b)
        loss = 0.0 if data.hard else data.costs @ (xi**2 if data.terms.ridge.any() else xi)
        norm_squared = w @ w + (b * b if data.intercept == "penalized" else 0.0)
        return float(norm_squared / 2 + loss - alpha @ (margins - 1 + xi))

    def _blocks(self) -> Iterator[tuple[str, slice]]:
        """Yield the suffix of each term that the machine states, and its place among all terms."""
        n = self.instance.n
        for k, suffix in enumerate(self.instance.suffixes):
            yield suffix, slice(k * n, (k + 1) * n)

    def _multipliers(self, b: float, spread: Any) -> Vector:
        """Return the multipliers of the dual's sums, from the declared b and `Machine.spread`."""
        b = b - self.instance.origin
        return np.array([b - spread, b + spread] if self.machine.spread else [b], dtype=float)

    def __getstate__(self) -> dict[str, Any]:
        """A solved CVXPY problem does not pickle, and a copy may be given another instance."""
        return {k: v for k, v in vars(self).items() if k not in ("declaration", "qp", "quick_qp")}

    def _arguments(self) -> list[str]:
        """Return what `repr` shows between the size of X and the intercept."""
        return [repr(self.machine), f"kernel={self.kernel!r}"]

    def __repr__(self) -> str:
        data = self.instance
        parts = [f"{data.n} × {data.X.shape[1]}", *self._arguments()]
        if data.intercept != "free":
            parts.append(f"intercept={data.intercept!r}")
        return f"{type(self).__name__}({', '.join(parts)})"


def _with_accurate_w(data: Instance, own: Point, solved: QPPoint) -> Point:
    """Return the point with the w, and any penalized b, that a dual over features solved for."""
    assert own.w is not None
    summed, sizes = own.w, abs(data.features).T @ data.row_sums(np.abs(own.beta))
    if data.intercept != "penalized":
        return replace(own, w=without_cancellation(summed, sizes, solved, np.ones(1)))
    summed, sizes = np.append(summed, own.beta.sum()), np.append(sizes, np.abs(own.beta).sum())
    found = without_cancellation(summed, sizes, solved, np.ones(1))
    return replace(own, w=found[:-1], b=found[-1:] - data.origin)


class _OrZeros(dict[str, Any]):
    """Named values, with zeros for any that a change of the model has dropped or reshaped."""

    def __init__(self, named: Named, n: int) -> None:
        super().__init__(
            {k: v for k, v in named.items() if k.startswith("w") or np.shape(v) in ((), (n,))}
        )
        self._n = n

    def __missing__(self, name: str) -> Any:
        return np.zeros(self._n)
