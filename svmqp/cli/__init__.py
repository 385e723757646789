"""The `svmqp` command."""

from __future__ import annotations

import io
import os
import sys
from argparse import Namespace
from collections.abc import Sequence

from svmqp.cli.parser import BAD_INPUT, INTERRUPTED, NO_CONVERGENCE, NOT_SEPARABLE, parse
from svmqp.support.errors import InputError, NotSeparableError, SvmqpError


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line, by default on `sys.argv`, and return its exit code."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a label must not be lost
    try:
        code = _run(parse(sys.argv[1:] if arguments is None else arguments))
        sys.stdout.flush()
        return code
    except KeyboardInterrupt:
        return INTERRUPTED
    except OSError as error:
        if isinstance(error, BrokenPipeError):  # as after `| head`
            code = 141
        else:
            print(f"svmqp: {error}. Check the path and the disk.", file=sys.stderr)
            code = BAD_INPUT
        if error.filename is None:  # standard output failed, and Python would try again on exit
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return code


def _run(options: Namespace) -> int:
    """Run the chosen command. Report any error of svmqp's, and return the exit code."""
    from svmqp.cli import commands  # only now, so that --help is quick

    try:
        return int(getattr(commands, options.command)(options))
    except (SvmqpError, MemoryError) as error:
        commands.report_error(options, error)
        if isinstance(error, NotSeparableError):
            return NOT_SEPARABLE
        return BAD_INPUT if isinstance(error, InputError | MemoryError) else NO_CONVERGENCE
