"""Solve the primal and the dual over a grid of parameters, as one table."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import pandas as pd

from svmqp.formulations import Dual, Formulation, Primal
from svmqp.formulations.machine_formulation import MachineFormulation
from svmqp.kernels import Kernel
from svmqp.machines.base import Machine
from svmqp.sensitivity.grid import (
    ParameterGrid,
    as_machine_formulation,
    formulation_for,
    with_kernel,
)
from svmqp.solving.driver import solve
from svmqp.solving.many import attempt_all
from svmqp.solving.settings import Settings

SIDES: dict[str, type[MachineFormulation]] = {"primal": Primal, "dual": Dual}
COLUMNS = ("objective", "relative_gap", "kkt", "support_size", "seconds", "error")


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
