"""The cells of a grid, each a machine and a kernel."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from svmqp.formulations import Primal
from svmqp.formulations.side import MachineFormulation
from svmqp.kernels import Kernel
from svmqp.problem.instance import Instance
from svmqp.problem.machine import Machine
from svmqp.problem.stacking import require_sound_terms
from svmqp.solving.declared import is_built_in
from svmqp.support.errors import InputError

Cell: TypeAlias = tuple[int, ...]
MOST_CELLS = 100_000  # more is likelier to be a slip than a plan


@dataclass(frozen=True, eq=False)
class ParameterGrid:
    values: dict[str, list[Any]]
    machines: dict[Cell, Machine]
    kernels: dict[Cell, Kernel]

    @classmethod
    def of(cls, data: Instance, given: Any) -> ParameterGrid:
        """Raises for a name or a value that no rows could make right."""
        if not isinstance(given, Mapping) or not given:
            raise InputError('The grid must map names to values, such as {"C": [0.1, 1, 10]}.')
        values = {name: _listed(name, entry) for name, entry in given.items()}
        owners = {name: _owner(data, name) for name in values}
        if len({(owners[k], k.removeprefix(f"{owners[k]}__")) for k in values}) < len(values):
            raise InputError(f"The grid names one parameter twice, in {list(values)}. Keep one.")
        grid = cls(values, {}, {})
        if (count := np.prod(grid.shape, dtype=float)) > MOST_CELLS:
            raise InputError(f"The grid has {count:,.0f} cells. Keep to {MOST_CELLS:,}.")
        for cell in np.ndindex(grid.shape):
            changes: dict[str, dict[str, Any]] = {"machine": {}, "kernel": {}}
            for name, value in grid.parameters(cell).items():
                changes[owners[name]][name.removeprefix(f"{owners[name]}__")] = value
            grid.machines[cell] = _changed(data.machine, changes["machine"])
            grid.kernels[cell] = _changed(data.kernel, changes["kernel"])
        return grid

    @property
    def shape(self) -> Cell:
        return tuple(map(len, self.values.values()))

    def parameters(self, cell: Cell) -> dict[str, Any]:
        return {name: v[k] for (name, v), k in zip(self.values.items(), cell, strict=True)}

    def by_kernel(self) -> list[list[Cell]]:
        """The cells that share a Gram matrix. In each list, neighbours have close parameters."""
        groups: dict[str, list[Cell]] = {}
        for cell, kernel in self.kernels.items():
            groups.setdefault(repr(kernel), []).append(cell)

        def place(cell: Cell) -> list[Any]:
            pairs = zip(self.parameters(cell).values(), cell, strict=True)
            return [value if isinstance(value, int | float) else k for value, k in pairs]

        return [sorted(cells, key=place) for cells in groups.values()]


def posed(side: MachineFormulation, data: Instance, machine: Machine) -> MachineFormulation:
    """The formulation with another machine, on these rows, if it is feasible there."""
    data = replace(data, machine=machine)
    machine.validate(data.sample)
    if machine.is_own:
        require_sound_terms(machine, data.sample.take(data.included))
    # The textbook primals are each for a hard margin or a soft one.
    changes_kind = isinstance(side, Primal) and data.hard != side.instance.hard
    return Primal.of(data) if changes_kind and is_built_in(side) else side.on(data)


def parameter_names(owner: Any) -> list[str]:
    """Those of a machine or a kernel. A callable kernel has none."""
    names = inspect.signature(type(owner)).parameters if is_dataclass(owner) else ()
    return [name for name in names if not callable(getattr(owner, name, None))]


def _listed(name: Any, entry: Any) -> list[Any]:
    is_list = isinstance(entry, Iterable) and not isinstance(entry, str | Mapping)
    if not is_list or getattr(entry, "ndim", 1) != 1 or not (values := list(entry)):
        raise InputError(f"The grid's {name!r} must be a list of values, not {entry!r}.")
    return [value.item() if isinstance(value, np.generic) else value for value in values]


def _owner(data: Instance, name: Any) -> str:
    known = {owner: parameter_names(getattr(data, owner)) for owner in ("machine", "kernel")}
    owners = [k for k, names in known.items() if str(name).removeprefix(f"{k}__") in names]
    if len(owners) > 1:
        raise InputError(
            f"Both the machine and the kernel have {name!r}. "
            f"Write 'machine__{name}' or 'kernel__{name}'."
        )
    if not owners:
        raise InputError(
            f"Neither {data.machine!r} nor the kernel {data.kernel!r} has a parameter {name!r}. "
            f"Choose from {known['machine'] + known['kernel']}, or change the formulation."
        )
    return owners[0]


def _changed(owner: Any, changes: dict[str, Any]) -> Any:
    if not changes:
        return owner
    if changes.keys() <= {field.name for field in fields(owner)}:
        return replace(owner, **changes)
    return type(owner)(**changes)  # another way to state it, as σ is for a Gaussian
