"""A command line with placeholders, and the cases that it can state."""

from __future__ import annotations

import math
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from svmqp.cli.kit import description
from svmqp.cli.parser import PLACEHOLDERS
from svmqp.kernels import Linear
from svmqp.support.errors import InputError
from svmqp.testing import Case

PLACEHOLDER = re.compile(r"\{(\{[A-Za-z_]\w*\})\}|\{([A-Za-z_]\w*)\}")  # {{name}} is plain {name}
KERNEL_PARAMETERS = {"gamma": 1.0, "degree": 1, "offset": 0.0, "sigma": 1.0}
# For a parameter that a case does not have: values that a program will accept and then ignore.
FILLERS = KERNEL_PARAMETERS | {"C": 1.0, "nu": 0.5, "epsilon": 0.0, "tau": 0.5, "delta": 0.5}


@dataclass(frozen=True)
class CommandLine:
    words: Sequence[str]
    names: set[str]
    """The placeholders in `words`."""
    kernels: set[str]
    """Those that the program has. Empty if it has any that it can be told."""
    hard_margin: bool

    @classmethod
    def of(
        cls, words: Sequence[str], cases: Sequence[Case], kernels: set[str], hard_margin: bool
    ) -> CommandLine:
        """Raises if no run could succeed, or if the program could not know its problem."""
        if not words:
            raise InputError("Give the command after --, as in: -- ./solver {C} {data} {output}")
        names = {name for word in words for _, name in PLACEHOLDER.findall(word) if name}
        known = [name for group in PLACEHOLDERS.values() for name in group]
        if unknown := sorted(names - set(known)):
            raise InputError(
                f"There is no placeholder {{{unknown[0]}}}. Choose from {_braced(known)}, "
                f"or write {{{{{unknown[0]}}}}} for the text itself."
            )
        if (program := shutil.which(words[0])) is None:
            raise InputError(
                f"Cannot find a program {words[0]!r} to run. Give its path, such as ./solver, and "
                "each argument as a word of its own: there is no shell."
            )
        if "output" not in names or not names & {"data", "description"}:
            raise InputError(
                "The command needs {data} or {description} to read, and {output} to write."
            )
        machines = {type(case.machine) for case in cases}
        if len(machines) > 1 and not names & {"description", "machine", "svm_type"}:
            raise InputError(
                "The program is not told which machine to solve. Give one --machine, or put "
                "{svm_type}, {machine} or {description} in the command."
            )
        if not names & {"description", "kernel", "kernel_type"}:
            if not kernels and not names & set(KERNEL_PARAMETERS):
                kernels = {"linear"}
            if len(kernels) != 1:
                raise InputError(
                    "The program is not told which kernel to use. Give the one --kernel that it "
                    "has, or put {kernel_type}, {kernel} or {description} in the command."
                )
        return cls([program, *words[1:]], names, kernels, hard_margin)

    def obstacle(self, case: Case) -> str | None:
        """Why the command cannot state this case, if it cannot."""
        stated = description(case)
        if self.kernels and stated["kernel"] not in self.kernels:
            own = " and ".join(sorted(self.kernels))
            return f"the kernel is {stated['kernel']}, and the program has only {own} (--kernel)"
        for number, name in (("svm_type", "machine"), ("kernel_type", "kernel")):
            if number in self.names and stated[number] is None:
                return f"LIBSVM has no {{{number}}} for the {name} {stated[name]}"
        if "description" in self.names:
            return None
        if math.isinf(case.C) and not self.hard_margin:
            return "a hard margin; give --hard-margin if the program takes inf for {C}"
        needed = [*vars(case.machine), *(() if case.kernel == Linear() else vars(case.kernel))]
        told = self.names | ({"gamma"} if "sigma" in self.names & stated.keys() else set())
        if missing := [name for name in needed if name in FILLERS and name not in told]:
            return f"the command has no {_braced(missing)}"
        return None

    def filled(self, case: Case, paths: Mapping[str, Any]) -> list[str]:
        values = {"loss": "none"} | FILLERS | description(case) | dict(paths)
        program, *arguments = self.words
        return [
            program,
            *(PLACEHOLDER.sub(lambda m: m[1] or str(values[m[2]]), a) for a in arguments),
        ]


def _braced(names: Sequence[str]) -> str:
    return ", ".join(f"{{{name}}}" for name in names)
