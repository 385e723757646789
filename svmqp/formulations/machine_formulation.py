"""What a machine's primal and dual share."""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from svmqp.formulations.base import Formulation, Named, QPModel, Reader, require_c_svc
from svmqp.kernels import Linear
from svmqp.machines import CSVC
from svmqp.machines.base import Machine
from svmqp.support.arrays import Vector
from svmqp.support.errors import InputError
from svmqp.support.inputs import DEFAULT_MEMORY_LIMIT, as_vector
from svmqp.terms.instance import Instance
from svmqp.terms.point import Point, from_plane


class Judged(NamedTuple):
    """A point, with what follows from it to all its digits."""

    point: Point
    dual_coef: Vector
    xi: Vector
    gradient: Vector
    values: Named
    """The machine's own results, such as ρ."""


class MachineFormulation(Formulation):
    """A machine on data. Its optimality conditions are those of the machine's terms."""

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
    ) -> None:
        self.instance = Instance.build(
            machine, X, y, kernel, sample_weight, class_weight, intercept, memory_limit
        )

    @classmethod
    def of(cls, instance: Instance) -> Self:
        """The same kind of formulation on an instance that is already validated."""
        formulation = cls.__new__(cls)
        formulation.instance = instance
        return formulation

    def on(self, instance: Instance) -> Self:
        """This formulation, with whatever a subclass has added, on other data."""
        formulation = copy.copy(self)
        formulation.instance = instance
        return formulation

    @property
    def reader(self) -> Reader:
        return SideReader(self)

    def dual(self) -> Formulation:
        return QPModel(self.declaration, self.reader, repr(self)).dual()

    @property
    def plane_names(self) -> tuple[tuple[str, str | None], ...]:
        """As `Reader.names`."""
        return ()

    @abstractmethod
    def point(self, values: Named, multipliers: Named) -> Point:
        """Read a solver's answer to this declaration."""

    @abstractmethod
    def named(self, answer: Judged) -> tuple[Named, Named]:
        """The inverse of `point`: an optimum's values and multipliers, under the declared names."""

    def lagrangian(self, *, w: Any, b: float, alpha: Any, xi: Any = None) -> float:
        """L = ½‖w‖² + ΣCᵢξᵢ − Σαᵢ(yᵢf(xᵢ) − 1 + ξᵢ), with the variant's own objective.

        The optimum minimises L over w, b and ξ ≥ 0, and maximises it over α ≥ 0. For a kernel
        other than `Linear`, w is over `kernel.features(X)`. ξ defaults to 0.
        """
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
        """For each term that the machine states, its suffix and its place among all terms."""
        n = self.instance.n
        for k, suffix in enumerate(self.instance.suffixes):
            yield suffix, slice(k * n, (k + 1) * n)

    def _multipliers(self, b: float, spread: Any) -> Vector:
        """The groups' multipliers, from the declared intercept and `Machine.spread`."""
        b = b - self.instance.origin
        return np.array([b - spread, b + spread] if self.machine.spread else [b], dtype=float)

    def __repr__(self) -> str:
        data, stated = self.instance, [repr(self.machine)]
        if (
            isinstance(self.machine, CSVC)
            and type(self).__init__ is not MachineFormulation.__init__
        ):
            loss = self.machine.loss  # a class with its own arguments shows those
            stated = [f"C={data.C:g}", *[f"loss={loss!r}"] * (loss != "hinge")]
        parts = [f"{data.n} × {data.X.shape[1]}", stated[0], f"kernel={data.kernel!r}", *stated[1:]]
        parts += [f"intercept={data.intercept!r}"] * (data.intercept != "free")
        return f"{type(self).__name__}({', '.join(parts)})"


class SideReader(Reader):
    """A machine's plane, by the names that a change of its declaration has kept."""

    def __init__(self, side: MachineFormulation) -> None:
        self.side, self.instances, self.names = side, (side.instance,), side.plane_names

    def points(self, model: QPModel, x: Vector, y: Vector) -> list[Point]:
        values, multipliers = model.named(x, y)
        return [
            self.side.point(
                *(_OrZeros(named, self.side.instance.n) for named in (values, multipliers))
            )
        ]

    def knows_support(self, model: QPModel) -> bool:
        """A primal's α is the multiplier of its margin, or for a user's machine of "plane"."""
        margins = (f"margin{suffix}" for suffix in self.side.instance.suffixes)
        needed = {"plane"} if self.side.machine.is_own else set(margins)
        return not self.names or needed <= model.constraints.keys()

    def aliases(self, values: Named) -> dict[str, Any]:
        return self.side.aliases(values)


class _OrZeros(dict[str, Any]):
    """What has been dropped, or now has another shape, has no part in the plane."""

    def __init__(self, named: Named, n: int) -> None:
        super().__init__(
            {k: v for k, v in named.items() if k.startswith("w") or np.shape(v) in ((), (n,))}
        )
        self._n = n

    def __missing__(self, name: str) -> Any:
        return np.zeros(self._n)
