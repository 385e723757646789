"""`svmqp check`: run a solver's program on each case of the test kit, and judge its answers."""

from __future__ import annotations

import math
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from tqdm import tqdm

from svmqp.cli import kit
from svmqp.cli.kit import description
from svmqp.cli.machines import machine_named
from svmqp.cli.models import read_model
from svmqp.cli.pairwise import Trained
from svmqp.cli.parser import FAILED, OK, PLACEHOLDERS
from svmqp.files.json_io import one_field, to_json
from svmqp.files.libsvm.liblinear import LiblinearModel
from svmqp.files.libsvm.predictor import LibsvmModel
from svmqp.kernels import Linear
from svmqp.oracle.candidate import Candidate
from svmqp.support.errors import InputError
from svmqp.support.inputs import positive_number
from svmqp.support.report import listing
from svmqp.testing import Case
from svmqp.testing.checks import CaseVerdict, Verdicts, judged

SKIP = 77  # the exit code by which a program declines a case, as in Automake and Meson
PLACEHOLDER = re.compile(r"\{(\{[A-Za-z_]\w*\})\}|\{([A-Za-z_]\w*)\}")  # {{name}} is plain {name}
KERNEL_PARAMETERS = {"gamma": 1.0, "degree": 1, "offset": 0.0, "sigma": 1.0}
# For a parameter that a case does not have: values that a program will accept and then ignore.
FILLERS = KERNEL_PARAMETERS | {"C": 1.0, "nu": 0.5, "epsilon": 0.0, "tau": 0.5, "delta": 0.5}
MOST_BYTES = 32 * 2**20  # of messages, or of an answer; a right answer to the kit is under 1 MiB
TAIL_BYTES, TAIL_LINES = 600, 5  # enough for the end of a traceback
POLL_SECONDS = 0.02  # a program can exceed MOST_BYTES by what it writes in this time
FIRST_WINDOWS_FAULT = 0xC0000000  # there, exit codes from here up stand for what signals are


def check(options: Namespace) -> int:
    tol = positive_number("--tol", options.tol)
    limit = positive_number("--timeout", options.timeout)
    cases = kit.chosen(options)
    command = CommandLine.of(options.program, cases, kit.kernels_of(options), options.hard_margin)
    # The program has a session of its own, so it ends with us only if we unwind.
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        progress = tqdm(cases, unit="case", leave=False, disable=None)
        verdicts = Verdicts(tuple(verdict(command, case, tol, limit) for case in progress))
    finally:
        signal.signal(signal.SIGTERM, previous)
    print(to_json(verdicts.to_dict()) if options.json else verdicts)
    if all(one.outcome == "skipped" for one in verdicts):
        print("svmqp: Every case was skipped, so the check does not pass.", file=sys.stderr)
    return OK if verdicts.passed else FAILED


def verdict(command: CommandLine, case: Case, tol: float, timeout: float) -> CaseVerdict:
    """Run the program on one case, and return the verdict on its answer."""
    if obstacle := command.obstacle(case):
        return CaseVerdict(case, "skipped", obstacle)
    with _running(command, case, timeout) as (run, output):
        found = _judged_run(case, run, output, tol)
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


def _judged_run(case: Case, run: ProcessResult, output: Path, tol: float) -> CaseVerdict:
    """Return the verdict on a finished run, with notes on what was not checked or not used."""
    if run.code is None:  # unlike an exit code, this is no way to refuse a case without an answer
        return CaseVerdict(case, "crashed", f"{run.ending}.")
    if run.code == SKIP:
        return CaseVerdict(case, "skipped", "the program declined.")
    if not _has_answered(run, output):
        return judged(case, None, tol, f"{run.ending}." if run.code else "wrote no {output}.")
    try:
        answer, unused = _answer(output)
        found = judged(case, answer, tol, "its {output} holds no part of an answer.")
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
    is_given = any(part is not None for part in vars(model[0]).values())
    return model[0] if is_given else None, unused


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


class ProcessResult(NamedTuple):
    code: int | None
    """The exit code, if the program ended of its own accord."""
    ending: str
    """How it ended, in words."""
    tail: str
    """The end of its standard output and error, as one line."""


def run_program(words: Sequence[str], answer: Path, timeout: float) -> ProcessResult:
    """Run a command that is to write the file `answer`, and return how it ended."""
    # A file, unlike a pipe, neither fills up nor stays open for as long as some child lives.
    with tempfile.TemporaryFile() as log:
        try:
            process = subprocess.Popen(
                words, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )
        except OSError as error:
            raise InputError(
                f"Cannot run {words[0]}: {error.strerror}. If it is a script, put its interpreter "
                "before it."
            ) from error
        try:
            code, ending = _wait(process, log, answer, timeout)
        finally:
            _end_with_children(process)
        return ProcessResult(code, ending, _tail(log))


def _wait(
    process: subprocess.Popen[bytes], log: IO[bytes], answer: Path, timeout: float
) -> tuple[int | None, str]:
    """Wait until the program ends or passes a limit. Return its `code` and its `ending`."""
    deadline = time.monotonic() + timeout
    while True:
        with suppress(subprocess.TimeoutExpired):
            process.wait(POLL_SECONDS)
        written = os.fstat(log.fileno()).st_size
        with suppress(OSError):  # there may be no answer yet
            written = max(written, answer.stat().st_size)
        if written > MOST_BYTES:
            return None, f"wrote more than {MOST_BYTES // 2**20} MiB"
        if (code := process.returncode) is not None:
            if code < 0:
                return None, f"ended by signal {-code} ({signal.strsignal(-code)})"
            if code >= FIRST_WINDOWS_FAULT:
                return None, f"ended by fault {code:#x}"
            return code, f"exit code {code}"
        if time.monotonic() > deadline:
            return None, f"timed out after {timeout:g} s"


def _end_with_children(process: subprocess.Popen[bytes]) -> None:
    if sys.platform != "win32":
        with suppress(ProcessLookupError, PermissionError):  # macOS's word for a group of zombies
            os.killpg(process.pid, signal.SIGKILL)
    elif process.poll() is None:
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(process.pid)], capture_output=True)
    process.kill()
    process.wait()


def _tail(log: IO[bytes]) -> str:
    log.seek(max(os.fstat(log.fileno()).st_size - TAIL_BYTES, 0))
    lines = log.read(TAIL_BYTES).decode(errors="replace").splitlines()
    return printable(" | ".join([*filter(None, map(str.strip, lines))][-TAIL_LINES:]))


def printable(text: str) -> str:
    """Return the text with spaces for control characters, so that it cannot drive the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)
