"""The machines as options. Their names and parameters are read off the classes."""

from __future__ import annotations

import inspect
from argparse import Namespace
from dataclasses import MISSING, asdict, fields
from typing import Any, get_type_hints

from svmqp.machines import BUILT_IN, CSVC
from svmqp.machines.base import Machine
from svmqp.support.errors import InputError


def machine_of(options: Namespace, default: Machine | type[Machine] = CSVC) -> Machine:
    """Return the machine that the options ask for. What they leave out comes from `default`."""
    own = default if isinstance(default, type) else type(default)
    kind = own if options.machine is None else machine_named(options.machine)
    parameters, takes = given_parameters(options), [field.name for field in fields(kind)]
    if unused := [name for name in parameters if name not in takes]:
        owners = [k for k, other in BUILT_IN.items() if unused[0] in other.__dataclass_fields__]
        raise InputError(
            f"{kind.__name__} has no {flag(unused[0])}; it takes {', '.join(map(flag, takes))}. "
            f"Drop it, or give --machine {' or '.join(owners)}."
        )
    return kind(**(asdict(default) if isinstance(default, kind) else {}) | parameters)


def machine_named(name: str) -> type[Machine]:
    """Return the built-in machine of this name. Case, - and _ are ignored, so nu_svc is NuSVC."""
    plain = name.replace("-", "").replace("_", "").casefold()
    for known, kind in BUILT_IN.items():
        if known.casefold() == plain:
            return kind
    raise InputError(f"There is no machine {name!r}. Choose from {', '.join(BUILT_IN)}.")


def given_parameters(options: Namespace) -> dict[str, Any]:
    """Return the machine parameters that the user gave."""
    return {k: v for k in parameter_types() if (v := getattr(options, k, None)) is not None}


def parameter_types() -> dict[str, type]:
    """Return the type of every parameter that some built-in machine has."""
    return {
        field.name: get_type_hints(kind)[field.name]
        for kind in BUILT_IN.values()
        for field in fields(kind)
    }


def flag(parameter: str) -> str:
    """Return a parameter's option, such as -C or --nu."""
    return f"-{parameter}" if len(parameter) == 1 else f"--{parameter.replace('_', '-')}"


def catalogue() -> dict[str, dict[str, Any]]:
    """Return each machine's task, what it minimises and its parameters' defaults."""
    return {
        name: {
            "task": kind.__mro__[1].__name__.lower(),
            "summary": " ".join(str(inspect.getdoc(kind)).split("\n\n")[0].split()),
            "parameters": {f.name: f.default for f in fields(kind) if f.default is not MISSING},
        }
        for name, kind in BUILT_IN.items()
    }


def catalogue_text() -> str:
    lines = []
    for name, entry in catalogue().items():
        flags = " ".join(f"{flag(k)} {value}" for k, value in entry["parameters"].items())
        lines += [f"--machine {name} {flags}", f"    A {entry['task']}: {entry['summary']}"]
    return "\n".join(lines)
