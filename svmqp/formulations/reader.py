"""Where the planes are in the answer to a general formulation, the `model` below."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise, product
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from svmqp.support.arrays import ROUNDING, Vector
from svmqp.terms.instance import Instance
from svmqp.terms.point import Point

Named: TypeAlias = Mapping[str, Any]

SAME = 64 * ROUNDING  # of the magnitudes in a sum


class Reader(ABC):
    instances: tuple[Instance, ...]
    names: tuple[tuple[str, str | None], ...] = ()
    """For each plane whose w is a variable, the names of w and b."""
    side: Any = None
    """The machine's primal or dual that it all started from, if any."""
    classes: NDArray[Any] | None = None
    """The labels, if there is a plane for each."""

    @property
    def is_over_features(self) -> bool:
        """Whether the model holds Φ, and not the Gram matrix."""
        return bool(self.names)

    @abstractmethod
    def points(self, model: Any, x: Vector, y: Vector) -> list[Point]:
        """Each plane, from the variables and multipliers of `model.to_qp()`."""

    def aliases(self, values: Named) -> dict[str, Any]:
        return {}

    def survives(self, new_objective: bool, dropped: set[str]) -> bool:
        """Whether it can still read the planes. In a dual, b is only a multiplier."""
        only_bounds = all(name.startswith(("lower", "upper")) for name in dropped)
        return bool(self.names) or (only_bounds and not new_objective)

    def knows_support(self, model: Any) -> bool:
        return all(slope.nnz for slope in model.slopes)

    def slopes(self, model: Any) -> list[Any]:
        """For each plane that needs it, how q and each row of A depend on each row's f."""
        return []


class NoPlane(Reader):
    instances = ()

    def points(self, model: Any, x: Vector, y: Vector) -> list[Point]:
        return []


@dataclass(frozen=True, eq=False)
class DerivedReader(Reader):
    """The primal's x and y are a linear map of the dual's named values and multipliers, and 1."""

    primal: Any
    parts: tuple[tuple[int, str, int], ...]
    """What the map takes, in order: 0 for a value or 1 for a multiplier, its name and its size."""
    matrix: Any
    squared: tuple[tuple[int, int], ...]
    """Where x has the blocks, such as w, that the dual's objective holds as squared sums."""

    def __post_init__(self) -> None:
        source = self.primal.reader
        vars(self).update(instances=source.instances, classes=source.classes, side=source.side)

    @property
    def is_over_features(self) -> bool:
        return self.primal.reader.is_over_features

    def _joined(self, values: Named, multipliers: Named) -> Vector:
        """A part that is not given counts as 0."""
        named = ((values, multipliers)[kind].get(k, np.zeros(size)) for kind, k, size in self.parts)
        return np.concatenate([*(np.ravel(part, order="F") for part in named), [1.0]])

    def recovered(self, model: Any, x: Vector, y: Vector) -> list[Vector]:
        """The primal's x and y.

        On unscaled data a sum such as w = Σαyx cancels. CVXPY has made a variable of it, which the
        solver found with all its digits, so that is taken wherever it is the same up to rounding.
        """
        joined, qp, stiffness = (
            self._joined(*model.named(x, y)),
            model.qp,
            self.primal.qp.P.diagonal(),
        )
        found, sizes = self.matrix @ joined, abs(self.matrix) @ np.abs(joined)
        named = {place.start for place in qp.variables.values()}
        others = [x[a:b] for a, b in pairwise([*qp.column_starts, len(x)]) if a not in named]
        for place in (slice(*ends) for ends in self.squared):
            summed = found[place].copy()
            for other, sign in product(others, (1, -1)):
                if len(other) == len(summed):
                    own = sign * other / stiffness[place]
                    if (np.abs(own - summed) <= SAME * sizes[place]).all():
                        found[place] = own
        return np.split(found, [len(stiffness)])

    def survives(self, new_objective: bool, dropped: set[str]) -> bool:
        return not (new_objective or dropped)

    def knows_support(self, model: Any) -> bool:
        return self.primal.reader.knows_support(self.primal)

    def points(self, model: Any, x: Vector, y: Vector) -> list[Point]:
        return self.primal.points(*self.recovered(model, x, y))

    def aliases(self, values: Named) -> dict[str, Any]:
        """The multipliers that were solved for."""
        found = np.split(self.matrix @ self._joined(values, {}), [len(self.primal.qp.q)])
        return dict(self.primal.named(*found)[1]) | dict(values)
