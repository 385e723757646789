"""The `svmqp` command."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Sequence

from svmqp.cli.parser import BAD_INPUT, INTERRUPTED, NO_CONVERGENCE, NOT_SEPARABLE, build_parser
from svmqp.errors import InputError, NotSeparableError, SvmqpError


def main(arguments: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # reports use α and ×
    options = build_parser().parse_args(arguments)
    try:
        from svmqp.cli import commands  # only now, so that --help is quick

        try:
            code: int = getattr(commands, options.command)(options)
        except (SvmqpError, MemoryError) as error:
            commands.report_error(options, error)
            if isinstance(error, NotSeparableError):
                return NOT_SEPARABLE
            return BAD_INPUT if isinstance(error, InputError | MemoryError) else NO_CONVERGENCE
        sys.stdout.flush()
        return code
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:  # as after `| head`; Python would complain again on exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
