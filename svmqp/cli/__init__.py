"""The `svmqp` command."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

import svmqp


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="svmqp", description=svmqp.__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("demo", help="solve primal and dual on a bundled data set")
    solve = commands.add_parser("solve", help="solve a linear SVM on a LIBSVM-format file")
    solve.add_argument("data", metavar="FILE")
    solve.add_argument("-C", type=float, default=1.0, help="the cost of slack (default: 1)")
    options = parser.parse_args(arguments)
    try:
        if options.command == "demo":
            from svmqp.cli.demo import demo

            print(demo())
        else:
            from svmqp.files.libsvm_data import parse_libsvm
            from svmqp.files.text import read_text

            X, y = parse_libsvm(read_text(options.data), options.data)
            X = X if (X.indices == 0).any() else X[:, 1:]
            print(svmqp.solve(svmqp.SoftMarginPrimal(X, y, options.C)))
    except svmqp.SvmqpError as error:
        print(f"svmqp: {error}", file=sys.stderr)
        return 2 if isinstance(error, svmqp.InputError) else 3
    return 0
