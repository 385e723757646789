"""`svmqp check`: run a solver's program on each case of the test kit, and judge its answers."""

from __future__ import annotations

import math
import re
import shutil
import signal
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from svmqp.cli import kit
from svmqp.cli.kit import description
from svmqp.cli.machines import machine_named
from svmqp.cli.models import read_model
from svmqp.cli.pairwise import Trained
from svmqp.cli.parser import FAILED, OK, PLACEHOLDERS
from svmqp.cli.process import MOST_BYTES, ProcessResult, printable, run_program
from svmqp.files.json_io import one_field, to_json
from svmqp.files.libsvm.liblinear import LiblinearModel
from svmqp.files.libsvm.predictor import LibsvmModel
from svmqp.kernels import Linear
from svmqp.oracle.candidate import Candidate
from svmqp.support.errors import InputError
from svmqp.support.inputs import positive_number
from svmqp.support.report import listing
from svmqp.testing import Case
from svmqp.testing.checks import judged, on_each
from svmqp.testing.shrinking import smallest
from svmqp.testing.verdicts import CaseVerdict, Verdicts

SHRINKING_SECONDS = 25.0
SKIP = 77  # the exit code by which a program declines a case, as in Automake and Meson
PLACEHOLDER = re.compile(r"\{(\{[A-Za-z_]\w*\})\}|\{([A-Za-z_]\w*)\}")  # {{name}} is plain {name}
KERNEL_PARAMETERS = {"gamma": 1.0, "degree": 1, "offset": 0.0, "sigma": 1.0}
# For a parameter that a case does not have: values that a program will accept and then ignore.
FILLERS = KERNEL_PARAMETERS | {"C": 1.0, "nu": 0.5, "epsilon": 0.0, "tau": 0.5, "delta": 0.5}


def check(options: Namespace) -> int:
    tol = positive_number("--tol", options.tol)
    limit = positive_number("--timeout", options.timeout)
    cases = kit.chosen(options)
    command = CommandLine.of(options.program, cases, kit.kernels_of(options), options.hard_margin)
    # The program has a session of its own, so it ends with us only if we unwind.
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        outputs: dict[str, bytes] = {}
        judge = partial(verdict, command, tol=tol, timeout=limit, outputs=outputs)
        verdicts = on_each(judge, cases, None)
        failures, small = verdicts.failures, None
        if options.shrink and failures:
            quick = partial(judge, diagnose=False)
            case = smallest(quick, failures[0].case, limit, SHRINKING_SECONDS, None)
            *_, small = Verdicts.of([*verdicts, judge(case)])  # few rows fit false causes too
            failures.append(small)
    finally:
        signal.signal(signal.SIGTERM, previous)
    _print(options, verdicts, failures, small)
    if options.keep and failures:
        files = kit.files_with_optima([each.case for each in failures])
        files |= {f"{v.case.id}.output": outputs.get(v.case.id, b"") for v in failures}
        kit.write(Path(options.keep), files, options.force)
        print(f"svmqp: The files of the failed cases are in {options.keep}.", file=sys.stderr)
    if all(one.outcome == "skipped" for one in verdicts):
        print("svmqp: Every case was skipped, so the check does not pass.", file=sys.stderr)
    return OK if verdicts.passed else FAILED


def _print(
    options: Namespace, verdicts: Verdicts, failures: list[CaseVerdict], small: CaseVerdict | None
) -> None:
    """Print the verdicts, then the audits of the failures and the shrunk case, if asked for."""
    if options.json:
        shrunk = None if small is None else small.to_dict() | {"python": small.case.to_python()}
        print(to_json(verdicts.to_dict() | ({"shrunk": shrunk} if options.shrink else {})))
        return
    print(verdicts)
    for each in failures if options.audit else ():
        if each.audit is not None:
            print(f"\n{each.case.id}: {each.audit}")
    if small is not None:
        rows = kit.case_files(small.case)[f"{small.case.id}.libsvm"].decode()
        print(f"\nThe smallest case found, {small.case.id}: {small.outcome} {small.message}")
        print(f"\n{rows}\n{small.case.to_python()}")


def verdict(
    command: CommandLine,
    case: Case,
    tol: float,
    timeout: float,
    outputs: dict[str, bytes],
    diagnose: bool = True,
) -> CaseVerdict:
    """Run the program on one case, and return the verdict. Put what it wrote in `outputs`."""
    if obstacle := command.obstacle(case):
        return CaseVerdict(case, "skipped", obstacle)
    with _running(command, case, timeout) as (run, output):
        found = _judged_run(case, run, output, tol, diagnose)
        outputs.pop(case.id, None)
        if not found and output.is_file() and output.stat().st_size <= MOST_BYTES:
            outputs[case.id] = output.read_bytes()
        is_silent = not _has_answered(run, output)
    if found.outcome == "passed" and is_silent and not _can_answer(command, case, timeout):
        reason = f"{run.ending} is no refusal, since it gives no answer on separable rows either."
        found = CaseVerdict(case, "crashed", reason)
    message = printable(found.message.replace(str(output), "{output}"))
    if run.tail and found.audit is None:
        message += f"  It said: {run.tail}"
    return replace(found, message=message)


@contextmanager
def _running(
    command: CommandLine, case: Case, timeout: float
) -> Iterator[tuple[ProcessResult, Path]]:
    """Run the program in a temporary folder, and yield how it ended and its output's path."""
    with tempfile.TemporaryDirectory(prefix="svmqp-", ignore_cleanup_errors=True) as folder:
        files, output = kit.case_files(case), Path(folder, "output")
        data, description_file = (Path(folder, name) for name in files)
        for path in (data, description_file):
            path.write_bytes(files[path.name])
        paths = {"data": data, "description": description_file, "output": output}
        yield run_program(command.filled(case, paths), output, timeout), output


def _has_answered(run: ProcessResult, output: Path) -> bool:
    return run.code == 0 and output.is_file() and output.stat().st_size > 0


def _can_answer(command: CommandLine, case: Case, timeout: float) -> bool:
    """Return whether the program answers this problem on two separable rows.

    That tells a program that never starts from one that rightly refuses a case.
    """
    y = np.array([-1.0, 1.0])
    control = replace(case, id="separable", X=np.outer(y, np.ones(case.X.shape[1])), y=y)
    with _running(command, control, timeout) as (run, output):
        return _has_answered(run, output)


def _judged_run(
    case: Case, run: ProcessResult, output: Path, tol: float, diagnose: bool
) -> CaseVerdict:
    """Return the verdict on a finished run, with notes on what was not checked or not used."""
    if run.code is None:  # unlike an exit code, this is no way to refuse a case without an answer
        error = "timeout" if run.ending.startswith("timed out") else run.ending
        return CaseVerdict(case, "crashed", f"{run.ending}.", error=error)
    if run.code == SKIP:
        return CaseVerdict(case, "skipped", "the program declined.")
    if not _has_answered(run, output):
        reason = f"{run.ending}." if run.code else "wrote no {output}."
        return replace(judged(case, None, tol, reason), error=run.ending)
    try:
        answer, unused = _answer(output)
        found = judged(case, answer, tol, "its {output} holds no part of an answer.", diagnose)
    except Exception as error:  # an unreadable answer fails its own case, not the whole check
        cause = (
            "" if isinstance(error, InputError) else f"unusable answer, {type(error).__name__}: "
        )
        return CaseVerdict(case, "crashed", f"{cause}{error}")
    if flags := _other_problem(answer, case, found.passed):
        found = replace(found, message=f"{found.message}  Its model is for {flags}.")
    not_checked = () if found.audit is None else found.audit.not_checked
    gaps = [gap.partition(": ")[0] for gap in not_checked]
    for title, names in (("Not checked", gaps), ("Keys not used", [*map(one_field, unused)])):
        if names:
            found = replace(found, message=f"{found.message}  {title}: {listing(names)}.")
    return found


def _answer(output: Path) -> tuple[Trained | Candidate | None, list[str]]:
    """Return the answer in the program's output, or None if it is empty, and its unused keys."""
    model, unused = read_model(str(output))
    if not isinstance(model, list):
        return model, unused
    if len(model) != 1:
        raise InputError(f"A case takes one candidate, but there are {len(model)}.")
    return model[0] if model[0].given else None, unused


def _other_problem(model: Trained | Candidate | None, case: Case, passed: bool) -> str:
    """Return, as options, where a library's model records another problem than the case's."""
    if isinstance(model, LiblinearModel):
        if model.machine is None or model.intercept is None:
            return f"{model.solver_type} with bias {model.bias:g}, which the kit cannot pose"
        own = {
            "machine": type(model.machine).__name__,
            "loss": vars(model.machine).get("loss"),
            "intercept": model.intercept,
        }
    elif isinstance(model, LibsvmModel) and not passed and type(case.machine) in kit.SVM_TYPE:
        own = {"machine": machine_named(model.svm_type).__name__}  # others borrow the format
    else:
        return ""
    stated = description(case)
    return " ".join(
        f"--{k} {value}" for k, value in own.items() if value not in (None, stated.get(k))
    )


@dataclass(frozen=True)
class CommandLine:
    """The user's command, with placeholders such as {C} that each case fills in."""

    words: Sequence[str]
    names: set[str]
    """The placeholders in `words`."""
    kernels: set[str]
    """The kernels that the program has. Empty if it takes any that the command names."""
    hard_margin: bool

    @classmethod
    def of(
        cls, words: Sequence[str], cases: Sequence[Case], kernels: set[str], hard_margin: bool
    ) -> CommandLine:
        """Return the command. Raise if it cannot run, or cannot tell the program its problem."""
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
        """Return why the command cannot state this case, or None if it can."""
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

    def filled(self, case: Case, paths: Mapping[str, Path]) -> list[str]:
        """Return the command's words for one case, with the placeholders filled in."""
        values = {"loss": "none"} | FILLERS | description(case) | dict(paths)
        program, *arguments = self.words
        return [
            program,
            *(PLACEHOLDER.sub(lambda m: m[1] or str(values[m[2]]), a) for a in arguments),
        ]


def _braced(names: Sequence[str]) -> str:
    return ", ".join(f"{{{name}}}" for name in names)
