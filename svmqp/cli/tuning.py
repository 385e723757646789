"""Turn the options of `svmqp tune` into a grid search."""

from __future__ import annotations

from argparse import Namespace
from typing import Any

from sklearn.model_selection import KFold, StratifiedKFold

from svmqp.cli import problem
from svmqp.cli.machines import flag, machine_of, parameter_types
from svmqp.files.dataset import Dataset
from svmqp.formulations.machine_formulation import MachineFormulation
from svmqp.sensitivity.grid import parameter_names
from svmqp.solving.pairing import Pairs
from svmqp.support.errors import InputError, NotApplicableError

# C and γ are those of LIBSVM's tools/grid.py, in its order. It has no grid for ν or σ.
USUAL_GRID = {
    "C": [2.0**k for k in range(-5, 16, 2)],
    "nu": [0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8],
    "gamma": [2.0**k for k in range(3, -16, -2)],
    "sigma": [2.0**k for k in range(-2, 8)],
}
WIDTHS = {"gaussian": "gamma", "laplacian": "gamma", "polynomial": "gamma", "cauchy": "sigma"}


def pose_search(options: Namespace) -> tuple[Dataset, MachineFormulation, dict[str, list[Any]]]:
    """Return the data, the formulation and the grid. Parameters left open get USUAL_GRID."""
    kernel = problem.KERNEL_ALIASES.get(options.kernel, options.kernel) or "gaussian"
    grid = dict(map(_axis, options.grid))
    if len(grid) < len(options.grid):
        raise InputError("--grid names a parameter twice. Give all its values in one list.")
    if both := [name for name in grid if getattr(options, name, None) is not None]:
        raise InputError(f"{flag(both[0])} fixes what --grid varies. Leave one of them out.")
    stated = {*grid, *problem.given(options, tuple(USUAL_GRID))}
    widths = [] if stated & {"gamma", "sigma"} else [WIDTHS.get(kernel)]
    names = [*parameter_names(machine_of(options)), *widths]
    grid = {k: v for k, v in USUAL_GRID.items() if k in names and k not in stated} | grid
    if not grid:
        raise InputError("Every parameter is fixed. Leave one out, or give --grid NAME=VALUES.")
    first = {name: values[0] for name, values in grid.items() if name in problem.PARAMETERS}
    data, posed = problem.pose(Namespace(**vars(options) | first | {"kernel": kernel}))
    if isinstance(posed, Pairs):
        raise NotApplicableError(
            f"tune takes two classes, and {data.source} has {len(posed.classes)}. Pick two with "
            "--classes, or use scikit-learn's GridSearchCV on one of svmqp.estimators."
        )
    return data, posed, grid


def splitter(options: Namespace, posed: MachineFormulation) -> int | str | KFold | StratifiedKFold:
    """Return the `cv` for `tune`. Files are often sorted, so it shuffles first, as LIBSVM does."""
    if options.cv == "loo" or not options.shuffle or options.cv < 2:
        return options.cv
    kind = KFold if posed.instance.classes is None else StratifiedKFold
    return kind(options.cv, shuffle=True, random_state=options.seed)


def _axis(text: str) -> tuple[str, list[Any]]:
    """Return the name and the values of one --grid NAME=VALUES."""
    name, _, values = text.partition("=")
    kinds = parameter_types() | dict.fromkeys(problem.PARAMETERS, float) | {"degree": int}
    if name not in kinds:
        raise InputError(f"--grid has no parameter {name!r}. Choose from {', '.join(kinds)}.")
    try:
        return name, [_value(kinds[name], word.strip()) for word in values.split(",")]
    except (ValueError, OverflowError) as error:
        raise InputError(f"--grid takes such as C=0.1,1,2^5, not {text!r}.") from error


def _value(kind: type, word: str) -> Any:
    """Return one value of a grid. A float may be written as a power, such as 2^-5."""
    base, is_power, exponent = word.partition("^")
    return float(base) ** int(exponent) if is_power and kind is float else kind(word)
