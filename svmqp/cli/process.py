"""Run another program, within limits on its time and on what it writes."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

from svmqp.support.errors import InputError

MOST_BYTES = 32 * 2**20  # of messages, or of an answer; a right answer to the kit is under 1 MiB
TAIL_BYTES, TAIL_LINES = 600, 5  # enough for the end of a traceback
POLL_SECONDS = 0.02  # a program can exceed MOST_BYTES by what it writes in this time
FIRST_WINDOWS_FAULT = 0xC0000000  # there, exit codes from here up stand for what signals are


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
