"""Grids of parameters: their cells, the folds that they are scored on, and `sweep`."""

from __future__ import annotations

import inspect
import numbers
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from svmqp.formulations import Dual, Formulation, Primal
from svmqp.formulations.machine_formulation import MachineFormulation
from svmqp.formulations.model import as_formulation
from svmqp.kernels import Kernel
from svmqp.machines.base import C_of, Machine
from svmqp.solving.agreement import is_built_in
from svmqp.solving.driver import solve
from svmqp.solving.many import attempt_all
from svmqp.solving.settings import Settings
from svmqp.solving.solution import Solution
from svmqp.support import inputs, tables
from svmqp.support.arrays import Index, Rows
from svmqp.support.errors import InputError, NotApplicableError
from svmqp.terms.instance import Instance

MOST_CELLS = 100_000  # more is likely to be a mistake
SEVERAL = "parameters"  # the name of the one axis of a list of grids
COLUMNS = ("objective", "relative_gap", "kkt", "support_size", "seconds", "error")


Cell: TypeAlias = tuple[int, ...]  # an index into each parameter's list of values


@dataclass(frozen=True, eq=False)
class Cells:
    """The combinations of parameters in a grid. A list of grids has one axis, over all of them."""

    values: dict[str, list[Any]]

    @staticmethod
    def read(given: Any) -> Cells:
        """Return the cells of a dict from names to values, or of a list of such dicts."""
        if isinstance(given, list | tuple) and len(given) > 1:
            grids = (dict(sorted(g.items())) if isinstance(g, dict) else g for g in given)
            parts = [Cells({}) if grid == {} else Cells.read(grid) for grid in grids]
            return Cells({SEVERAL: [part.parameters(cell) for part in parts for cell in part]})
        given = given[0] if isinstance(given, list | tuple) and given else given
        if not isinstance(given, Mapping) or not given:
            raise InputError('The grid must map names to values, such as {"C": [0.1, 1, 10]}.')
        cells = Cells({name: _listed(name, entry) for name, entry in given.items()})
        if (count := np.prod(cells.shape, dtype=float)) > MOST_CELLS:
            raise InputError(f"The grid has {count:,.0f} cells. Keep to {MOST_CELLS:,}.")
        return cells

    @property
    def shape(self) -> Cell:
        return tuple(map(len, self.values.values()))

    def __iter__(self) -> Iterator[Cell]:
        return iter(np.ndindex(self.shape))

    def parameters(self, cell: Cell) -> dict[str, Any]:
        chosen = {name: v[k] for (name, v), k in zip(self.values.items(), cell, strict=True)}
        return dict(chosen.get(SEVERAL, chosen))


@dataclass(frozen=True, eq=False)
class ParameterGrid(Cells):
    """The cells, with the machine and the kernel of each."""

    machines: dict[Cell, Machine]
    kernels: dict[Cell, Kernel]

    @classmethod
    def of(cls, data: Instance, given: Any) -> ParameterGrid:
        """Return the user's grid. Raise InputError for a name or value that no rows suit."""
        grid, owner_of = cls(Cells.read(given).values, {}, {}), cache(partial(_owner, data))
        for cell in grid:
            changes: dict[str, dict[str, Any]] = {"machine": {}, "kernel": {}}
            for name, value in (chosen := grid.parameters(cell)).items():
                changes[owner_of(name)][name.removeprefix(f"{owner_of(name)}__")] = value
            if sum(map(len, changes.values())) < len(chosen):
                raise InputError(f"The grid names one parameter twice, in {[*chosen]}. Keep one.")
            grid.machines[cell] = _changed(data.machine, changes["machine"])
            grid.kernels[cell] = _changed(data.kernel, changes["kernel"])
            if (C := C_of(grid.machines[cell])) is not None:  # a user's machine need not check it
                inputs.positive_number("C", C, infinite=True)
        return grid

    def by_kernel(self) -> list[list[Cell]]:
        """Return the cells in lists that share a Gram matrix, each sorted for warm starts."""
        groups: dict[str, list[Cell]] = {}
        for cell, kernel in self.kernels.items():
            groups.setdefault(repr(kernel), []).append(cell)

        def sort_key(cell: Cell) -> list[Any]:
            pairs = zip(self.values.values(), cell, strict=True)
            return [values[k] if isinstance(values[k], int | float) else k for values, k in pairs]

        return [sorted(cells, key=sort_key) for cells in groups.values()]


def as_machine_formulation(given: Any, tool: str) -> MachineFormulation:
    """Return `given`, or raise unless it can be posed on other rows and with other parameters."""
    if isinstance(given, Solution):
        raise InputError(f"{tool} takes a formulation. Give solution.formulation.")
    if not isinstance(formulation := as_formulation(given, tool), MachineFormulation):
        raise NotApplicableError(
            f"{tool} does not apply to a modified model or one of your own: its declaration fixes "
            "its rows and parameters, so it cannot be posed again. Write it as a machine."
        )
    return formulation


def with_kernel(data: Instance, kernel: Kernel) -> Instance:
    """Return the same rows under a kernel of the grid. Raise InputError if it cannot take them."""
    if kernel != data.kernel:
        kernel.validate(data.spanning_rows)
    return replace(data, kernel=kernel)


def formulation_for(
    formulation: MachineFormulation, data: Instance, machine: Machine
) -> MachineFormulation:
    """Return the same kind of formulation for `machine` on `data`. Raise if it is infeasible."""
    data = replace(data, machine=machine).validated()
    # The textbook primals are each for a hard margin or a soft one.
    changes_kind = isinstance(formulation, Primal) and data.hard != formulation.instance.hard
    return Primal.of(data) if changes_kind and is_built_in(formulation) else formulation.on(data)


def parameter_names(owner: Machine | Kernel) -> list[str]:
    """Return the names of a machine's or a kernel's parameters. A callable kernel has none."""
    names = inspect.signature(type(owner)).parameters if is_dataclass(owner) else ()
    return [name for name in names if not callable(getattr(owner, name, None))]


def _listed(name: Any, entry: Any) -> list[Any]:
    """Return a grid entry as a non-empty list of plain Python values."""
    is_list = isinstance(entry, Iterable) and not isinstance(entry, str | Mapping)
    if not is_list or getattr(entry, "ndim", 1) != 1 or not (values := list(entry)):
        raise InputError(f"The grid's {name!r} must be a list of values, not {entry!r}.")
    return [value.item() if isinstance(value, np.generic) else value for value in values]


def _owner(data: Instance, name: Any) -> str:
    """Return "machine" or "kernel", whichever has this parameter."""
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
    """Return the machine or kernel with these parameters changed."""
    if not changes:
        return owner
    if changes.keys() <= {field.name for field in fields(owner)}:
        return replace(owner, **changes)
    return type(owner)(**changes)  # another way to state it, as σ is for a Gaussian


class Fold(NamedTuple):
    train: Index
    test: Index

    def held_out(self, data: Instance) -> Rows:
        """Return the test rows, as a fit to the training rows takes them."""
        Z = data.X[self.test]
        return Z[:, self.train] if data.kernel.is_precomputed else Z


def folds_of(data: Instance, cv: Any, groups: Any) -> list[Fold] | None:
    """Return the folds that GridSearchCV would make, or None for leave-one-out."""
    tables.require_equal_indexes({"X": data.index, "groups": tables.index_of(groups)})
    # A count of folds gets ±1, since StratifiedKFold refuses labels like 0.5.
    y = data.targets if _is_splitter(cv) else data.y
    folds = splits(cv, data.X, y, groups, data.classes is not None)
    return folds and [_validated(data, k, fold) for k, fold in enumerate(folds)]


def leaving_one_out(n: int) -> Iterator[Fold]:
    """Yield n folds, each of which holds out one row."""
    return (Fold(np.delete(np.arange(n), row), np.array([row])) for row in range(n))


def _is_splitter(cv: Any) -> bool:
    return hasattr(cv, "split") and not isinstance(cv, str)


def splits(cv: Any, X: Any, y: Any, groups: Any, is_classifier: bool) -> list[Fold] | None:
    """Return the same for any X and y that scikit-learn takes."""
    from sklearn.model_selection import check_cv  # slow to import, and only `tune` needs it

    if groups is not None and not _is_splitter(cv):
        raise InputError("Only a splitter uses groups. Give one, such as cv=GroupKFold(5).")
    if isinstance(cv, str) and cv == "loo":
        return None
    if isinstance(cv, str) or not (_is_splitter(cv) or isinstance(cv, numbers.Integral | Iterable)):
        raise InputError(
            "cv must be a count of folds, a scikit-learn splitter, (train, test) pairs or 'loo', "
            f"not {cv!r}."
        )
    n, folds = X.shape[0] if hasattr(X, "shape") else len(X), []
    try:
        for train, test in check_cv(cv, y, classifier=is_classifier).split(X, y, groups):
            folds.append(Fold(*(np.arange(n)[np.asarray(rows)].ravel() for rows in (train, test))))
    except (TypeError, ValueError) as error:
        raise InputError(f"cv cannot split these {n:,} rows: {error}") from error
    except IndexError as error:
        raise InputError(
            f"Fold {len(folds)} must be two non-empty lists of row numbers below {n:,}: {error}."
        ) from error
    if not folds:
        raise InputError("cv gave no folds. If it is a generator, it may have been used up.")
    return folds


def _validated(data: Instance, k: int, fold: Fold) -> Fold:
    """Return fold k. Raise InputError if it has nothing to train on or score, or lacks a class."""
    for rows, use in zip(fold, ("train on", "score"), strict=True):
        if not data.included[rows].any():
            raise InputError(f"Fold {k} has no row with any weight to {use}. Use other folds.")
    if data.classes is not None:
        trained = data.targets[fold.train[data.included[fold.train]]]
        if lost := np.setdiff1d(data.classes, trained).tolist():
            raise InputError(
                f"Fold {k} leaves no row of class {lost[0]!r} to train on. Use stratified folds, "
                "and give each class at least two rows with weight."
            )
    return fold


SIDES: dict[str, type[MachineFormulation]] = {"primal": Primal, "dual": Dual}


def sweep(
    formulation: Formulation,
    grid: Mapping[str, Sequence[Any]],
    *,
    n_jobs: int | None = None,
    progress: bool | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Return a table of the primal's and the dual's optimum at each combination of parameters.

    Args:
        formulation: Either side. It gives the rows, and the parameters that are not in the grid.
        grid: The values of each parameter of the machine or the kernel, as in `tune`.
        n_jobs: The number of workers, as in joblib; -1 uses every core.
        progress: Whether to show a bar. None shows one on long runs in a terminal or notebook.
        options: Those of `solve`, for every problem.

    Returns:
        A row for each cell and side, with the parameters, `side`, `objective`, `relative_gap`,
        `kkt`, `support_size`, `seconds` and `error`. A failed solve has only its `error`.

    Raises:
        InputError: An option is unusable, or the grid has a name or value that no rows suit.
        NotApplicableError: The model is modified, or is not a machine.
    """
    formulation = as_machine_formulation(formulation, "sweep")
    Settings.validated(**options)  # a bad option is the caller's fault, not each cell's
    cells = ParameterGrid.of(formulation.instance, grid)
    rows = [(cell, side) for cell in cells.machines for side in SIDES]
    problems = [
        partial(_measured, formulation, cells.machines[cell], cells.kernels[cell], side, options)
        for cell, side in rows
    ]
    results = [
        {"error": f"{type(found).__name__}: {found}"} if isinstance(found, Exception) else found
        for found in attempt_all(problems, n_jobs, progress)
    ]
    table = pd.DataFrame(results, columns=COLUMNS).astype({"support_size": "Int64"})
    table.insert(0, "side", [side for _, side in rows])
    return pd.concat([pd.DataFrame([cells.parameters(cell) for cell, _ in rows]), table], axis=1)


def _measured(
    given: MachineFormulation, machine: Machine, kernel: Kernel, side: str, options: dict[str, Any]
) -> dict[str, Any]:
    """Return one solve's COLUMNS. The solution is let go, since it may hold a Gram matrix."""
    began = time.perf_counter()
    formulation = formulation_for(given, with_kernel(given.instance, kernel), machine)
    if not isinstance(formulation, SIDES[side]):
        formulation = SIDES[side].of(formulation.instance)
    solution = solve(formulation, progress=False, **options)
    return {
        "seconds": time.perf_counter() - began,
        "objective": solution.primal_objective if side == "primal" else solution.dual_objective,
        "relative_gap": solution.relative_gap,
        "kkt": solution.kkt.max,
        "support_size": len(solution.support) if solution.knows_support else None,
        "error": "",
    }
