"""What the formulations share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from types import MappingProxyType
from typing import Any, Self, TypeAlias

import cvxpy as cp
import numpy as np

from svmqp.formulations.latex import Formula
from svmqp.formulations.standard_form import StandardForm
from svmqp.kernels import Kernel, Linear
from svmqp.problem.declaration import Declaration
from svmqp.problem.instance import Instance
from svmqp.problem.point import Point, from_plane
from svmqp.support.arrays import Vector
from svmqp.support.errors import InputError
from svmqp.support.inputs import as_vector

Named: TypeAlias = Mapping[str, Any]

# Peak bytes per matrix entry on the way through CVXPY and OSQP's factorisation, as measured.
BYTES_PER_ENTRY = 140.0


class Formulation(ABC):
    """A problem, declared in CVXPY when first needed. It never changes."""

    instance: Instance

    @abstractmethod
    def _declare(self) -> Declaration: ...

    @abstractmethod
    def _formula(self) -> Formula: ...

    @abstractmethod
    def _point(self, values: Named, multipliers: Named) -> Point:
        """Read a solver's answer to this declaration."""

    @abstractmethod
    def _named(self, point: Point, xi: Vector, margins: Vector) -> tuple[Named, Named]:
        """The inverse of `_point`: values and multipliers under this declaration's names."""

    def _aliases(self, values: Named) -> dict[str, Any]:
        """Further named values, which follow from the variables'."""
        return {}

    @classmethod
    def of(cls, instance: Instance) -> Self:
        """The same kind of formulation on an instance that is already validated."""
        formulation = cls.__new__(cls)
        formulation.instance = instance
        return formulation

    @cached_property
    def declaration(self) -> Declaration:
        return self._declare()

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
    def C(self) -> float:
        return self.instance.C

    @property
    def kernel(self) -> Kernel:
        return self.instance.kernel

    def lagrangian(self, *, w: Any, b: float, alpha: Any, xi: Any = None) -> float:
        """L = ½‖w‖² + ΣCᵢξᵢ − Σαᵢ(yᵢf(xᵢ) − 1 + ξᵢ), with the variant's own objective.

        The optimum minimises L over w, b and ξ ≥ 0, and maximises it over α ≥ 0. For a kernel
        other than `Linear`, w is over `kernel.features(X)`. ξ defaults to 0.
        """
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
        return data.objective(w @ w, b, xi) - float(alpha @ (margins - 1 + xi))

    def modify(
        self, constraints: Mapping[str, cp.Constraint] | None = None, penalty: Any = None
    ) -> Formulation:
        """A new formulation with more constraints, by name, and a convex penalty.

        Write both in this formulation's `variables`, and in any new ones. The penalty is added
        to a primal's objective and subtracted from the dual's.
        """
        from svmqp.formulations.modified import Modified

        return Modified(self, constraints, penalty)

    def to_qp(self) -> StandardForm:
        """The problem as matrices P, q, A, l, u."""
        return StandardForm.of(self.declaration)

    def __getstate__(self) -> dict[str, Any]:
        return {"instance": self.instance}  # a solved CVXPY problem does not pickle

    def _repr_latex_(self) -> str:
        return self._formula().render(self.instance)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.instance.describe()})"
