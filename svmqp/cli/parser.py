"""The command's options and help. Help imports nothing heavy."""

from __future__ import annotations

import argparse
import os
from collections.abc import Sequence
from functools import partial
from itertools import takewhile
from typing import Any, TypeAlias

from svmqp import __version__

Group: TypeAlias = argparse._ArgumentGroup

OK, FAILED, BAD_INPUT, NO_CONVERGENCE, NOT_SEPARABLE, INTERRUPTED = 0, 1, 2, 3, 4, 130

EXIT_CODES = """exit codes: 0 success; 1 a failed audit, check or comparison; 2 bad input;
  3 no verified optimum; 4 not separable"""
COMMANDS = {  # each one's summary, then its examples
    "solve": (
        "train an SVM, and check that the result is the optimum",
        "svmqp solve heart_scale -C 1 --save model.npz",
        "svmqp solve iris.csv --label species --classes setosa virginica --kernel rbf --gamma 0.5",
        "svmqp solve houses.csv --label price --machine EpsilonSVR -C 10 --epsilon 0.5",
    ),
    "tune": (
        "choose parameters by cross-validation, by default on LIBSVM's grid of C and γ",
        "svmqp tune penguins.csv --label species --drop-incomplete --scale standard -o best.npz",
        "svmqp tune heart_scale --grid C=0.1,1,10 --grid gamma=2^-7,2^-5 --cv loo",
        "svmqp tune houses.csv --label price --machine NuSVR --nu 0.5 --jobs -1",
    ),
    "compare": (
        "solve primal and dual and compare them, or compare two saved solutions",
        "svmqp compare heart_scale -C 10",
        "svmqp compare a.npz b.npz",
    ),
    "audit": (
        "check whether another solver's model is optimal, and say why if it is not",
        "svmqp audit heart_scale --model heart_scale.model -C 1",
        "svmqp audit data.csv --label y --model answer.json --tol 1e-6 --json",
    ),
    "check": (
        "run your own solver program on the built-in test problems, and audit its answers",
        "svmqp check -- ./solver -c {C} {data} {output}",
        "svmqp check --tag easy --kernel gaussian -- ./solver -c {C} -g {gamma} {data} {output}",
        "svmqp check --machine all --json -- julia solver.jl {description} {output}",
    ),
    "cases": (
        "write the built-in test problems as files, each with its optimum",
        "svmqp cases kit",
        "svmqp cases kit --machine NuSVR --tag easy",
    ),
    "certify": (
        "prove bounds on the optimum, from data or a saved solution",
        "svmqp certify model.npz",
        "svmqp certify heart_scale --kernel gaussian --sigma 2",
    ),
    "predict": ("predict new rows, one per line", "svmqp predict model.npz test.csv > labels.txt"),
    "machines": ("list the kinds of SVM (the machines) and their parameters", "svmqp machines"),
    "demo": ("solve primal and dual on a bundled data set", "svmqp demo"),
}
ON_DATA = ("solve", "tune", "compare", "audit", "certify", "predict")
KERNEL_NAMES = ["linear", "polynomial", "poly", "gaussian", "rbf", "laplacian", "cauchy"]
INTERCEPTS = ["free", "none", "penalized"]
INTERCEPT_HELP = "b is free, is 0, or is penalized like a weight (default: free)"
TOL_HELP = "the relative error that the check of the optimum accepts (default: 1e-9)"
PROGRESS_HELP = "whether to show a progress bar (default: on a long run in a terminal)"
PLACEHOLDERS = {
    "the files": ("data", "description", "output"),
    "the case": ("id", "n_rows", "n_features"),
    "the machine": ("machine", "svm_type", "loss", "intercept"),
    "its parameters": ("C", "nu", "epsilon", "tau", "delta"),
    "the kernel": ("kernel", "kernel_type", "gamma", "degree", "offset", "sigma"),
}


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    """Return the options of a command line. Bad ones, and --help, end the program."""
    words = list(arguments)
    if words[:1] == ["check"]:  # what follows -- is the program's, whatever it looks like
        end = words.index("--") if "--" in words else len(words)
        return build_parser(True).parse_args(
            words[:end], argparse.Namespace(program=words[end + 1 :])
        )
    if "--class-weight" in words[:-1]:  # argparse would take "-1=2" for an option
        at = words.index("--class-weight")
        words[at : at + 2] = ["=".join(words[at : at + 2])]
    quick = not words or words[0] not in ON_DATA or bool({"-h", "--help"} & set(words))
    return build_parser(quick, _count_of_classes(words)).parse_args(words)


def _count_of_classes(words: list[str]) -> int | str:
    """Return the nargs of --classes: a count if a file follows two or more labels, else "+"."""
    after = words[words.index("--classes") + 1 :] if "--classes" in words else []
    labels = takewhile(lambda word: not _is_flag(word), after)
    return next((k for k, word in enumerate(labels) if k >= 2 and _is_file(word)), "+")


def _is_file(word: str) -> bool:
    return os.path.exists(word) and not os.path.isdir(word)  # a pipe will do


def _is_flag(word: str) -> bool:
    return word.startswith("-") and word.lstrip("-")[:1].isalpha()


def build_parser(quick: bool = False, classes: int | str = "+") -> argparse.ArgumentParser:
    """Return the parser of all commands. `classes` is the nargs of --classes.

    `quick` leaves out the machines' parameters, which take CVXPY's import to find.
    """
    first_examples = [texts[1] for texts in COMMANDS.values()]
    summary = "Support vector machines, solved to a verified optimum."
    parser = argparse.ArgumentParser(prog="svmqp", **_help(summary, first_examples))
    parser.add_argument("--version", action="version", version=f"svmqp {__version__}")
    chooser = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    commands = {
        name: chooser.add_parser(name, help=summary, **_help(summary, examples))
        for name, (summary, *examples) in COMMANDS.items()
    }
    commands["predict"].add_argument(
        "model", metavar="MODEL", help="a saved solution, or a LIBSVM or LIBLINEAR model"
    )
    for name, command in commands.items():
        command.add_argument("--json", action="store_true", help="print the result as JSON")
        if name in ON_DATA:
            command.add_argument("data", metavar="DATA", help="a table, or a LIBSVM or ARFF file")
            _add_data_options(command.add_argument_group("reading the data"), classes)
            _add_machine_options(command, quick)
        if name in ON_DATA and name != "predict":
            _add_problem_options(command.add_argument_group("the problem"), name)
        if name in ("cases", "check"):
            _add_kit_options(command.add_argument_group("the cases"))
        if name in ("solve", "compare", "certify"):
            _add_solver_options(command.add_argument_group("solving"))
    add = commands["solve"].add_argument
    add("--no-refine", dest="refine", action="store_false", help="do not polish OSQP's answer")
    add("--save", "-o", metavar="FILE", help="save the solution, as .npz")
    add("--save-libsvm", metavar="FILE", help="write the optimum as a LIBSVM model")
    _add_tuning_options(commands["tune"].add_argument_group("tuning"))
    for name in ("solve", "tune"):
        commands[name].add_argument(
            "--force", action="store_true", help="overwrite a file even if it is not a saved model"
        )
    commands["compare"].add_argument(
        "other", nargs="?", metavar="OTHER", help="a second saved solution"
    )
    add = commands["audit"].add_argument
    add(
        "--model",
        "--candidate",
        required=True,
        metavar="FILE",
        help="the answer to audit: a LIBSVM or LIBLINEAR model, a JSON file or a saved solution",
    )
    for name in ("audit", "check"):
        commands[name].add_argument(
            "--tol", type=float, default=1e-3, help="the relative error to accept (default: 1e-3)"
        )
    add = commands["cases"].add_argument
    add("folder", metavar="DIR", help="the folder to write to; it is made if need be")
    add("--force", action="store_true", help="replace files of the same names")
    _add_check_options(commands["check"])
    commands["predict"].add_argument(
        "--decision", action="store_true", help="print f(x) as well, for each pair of classes"
    )
    commands["predict"].add_argument(
        "--range",
        action=argparse.BooleanOptionalAction,
        help="whether to scale the rows by the file MODEL.range, beside a LIBSVM model",
    )
    return parser


def _help(summary: str, examples: list[str]) -> dict[str, Any]:
    """Return the arguments that give a parser its description, its examples and the exit codes."""
    epilog = "examples:\n" + "".join(f"  {line}\n" for line in examples) + "\n" + EXIT_CODES
    formatter = argparse.RawDescriptionHelpFormatter
    return {
        "description": summary,
        "epilog": epilog,
        "formatter_class": formatter,
        "allow_abbrev": False,
    }


def _add_data_options(group: Group, classes: int | str) -> None:
    add = group.add_argument
    add("--label", metavar="COLUMN", help="the label or target column, by name or by number from 1")
    add("--drop", metavar="COLUMN", nargs="+", action="extend", help="columns to leave out")
    add(
        "--categorical",
        metavar="COLUMN",
        nargs="+",
        action="extend",
        help="columns whose numbers stand for categories",
    )
    add("--sheet", metavar="NAME", help="which sheet of a workbook to read")
    add("--classes", metavar="LABEL", nargs=classes, help="keep the rows of these classes")
    add(
        "--drop-incomplete",
        action="store_true",
        default=None,
        help="leave out rows with missing values",
    )
    add("--format", metavar="NAME", help="such as libsvm, table or arff (default: detected)")
    add("--header", action=argparse.BooleanOptionalAction, help="whether the table has a header")
    add("--delimiter", metavar="CHAR", help="the character between cells, or 'tab'")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: '.' or ','")
    add(
        "--zero-based",
        action=argparse.BooleanOptionalAction,
        help="whether a LIBSVM file counts its features from 0",
    )
    add("--n-features", type=int, metavar="N", help="widen LIBSVM-format data to N features")


def _add_machine_options(command: argparse.ArgumentParser, quick: bool) -> None:
    description = (
        "A machine is a kind of SVM. Each of its parameters is an option, such as -C (inf for a\n"
        "hard margin), --loss, --nu or --epsilon. `svmqp machines` lists them, with their defaults."
    )
    add = command.add_argument_group("the machine", description).add_argument
    add("--machine", metavar="NAME", help="such as NuSVC or nu_svc (default: the model's, or CSVC)")
    if quick:
        return
    from svmqp.cli.machines import flag, parameter_types

    for name, kind in parameter_types().items():
        reading: Any = (
            {"action": argparse.BooleanOptionalAction} if kind is bool else {"type": kind}
        )
        add(flag(name), **reading)


def _add_problem_options(group: Group, command: str) -> None:
    add = group.add_argument
    if command in ("solve", "tune", "certify"):
        forms = ["primal", "dual", "soft", "hard"]
        add(
            "--formulation",
            choices=forms,
            help="which problem to solve; soft and hard are C-SVC's primals (default: the primal "
            "for a linear kernel, and else the dual)",
        )
    default = {"tune": "gaussian", "audit": "the model's, or linear"}.get(command, "linear")
    add(
        "--kernel",
        choices=[*KERNEL_NAMES, "precomputed"],
        type=str.lower,
        help=f"poly is polynomial, and rbf is gaussian (default: {default})",
    )
    add("--gamma", type=float, help="the kernel's γ, as in exp(−γ‖x − z‖²); not for cauchy")
    add("--sigma", type=float, help="the width σ, for gaussian and cauchy")
    add("--degree", type=int, help="the degree of a polynomial kernel")
    add(
        "--offset",
        "--coef0",
        type=float,
        help="the constant added to γ x·z in a linear or polynomial kernel (default: 0)",
    )
    add(
        "--scale",
        choices=["standard", "minmax"],
        help="bring each feature to mean 0 and variance 1, or to [-1, 1]; saved with the model",
    )
    add("--intercept", choices=INTERCEPTS, help=INTERCEPT_HELP)
    add(
        "--class-weight",
        metavar="WEIGHTS",
        help="'balanced', or a weight for each label, such as yes=3,no=1",
    )
    add(
        "--memory-limit", type=float, metavar="GIB", help="refuse work that needs more (default: 4)"
    )


def _add_tuning_options(group: Group) -> None:
    add = group.add_argument
    add(
        "--grid",
        action="append",
        default=[],
        metavar="NAME=VALUES",
        help="the values to try for one parameter, such as C=0.1,1,2^5; may be repeated",
    )
    add(
        "--cv",
        type=folds,
        default=5,
        metavar="FOLDS",
        help="the number of folds, or 'loo' for leave-one-out (default: 5)",
    )
    add("--seed", type=int, default=0, help="the seed for shuffling the rows (default: 0)")
    add("--no-shuffle", dest="shuffle", action="store_false", help="split in the file's order")
    add("--scoring", metavar="NAME", help="a scikit-learn score (default: accuracy, or r2)")
    add("--jobs", type=int, default=1, metavar="N", help="workers; -1 for all cores (default: 1)")
    add("--tol", type=float, help=TOL_HELP)
    add("--progress", action=argparse.BooleanOptionalAction, help=PROGRESS_HELP)
    add(
        "--save",
        "-o",
        metavar="FILE",
        help="train on all rows with the best parameters, and save the solution as .npz",
    )
    add("--save-libsvm", metavar="FILE", help="write that solution as a LIBSVM model")


def folds(text: str) -> int | str:
    return text if text == "loo" else int(text)


def _add_kit_options(group: Group) -> None:
    add = group.add_argument
    many = partial(add, action="append", default=[])
    many(
        "--machine", metavar="NAME", help="a kind of SVM, or 'all'; may be repeated (default: CSVC)"
    )
    add("--loss", help="such as squared_hinge (default: the machine's plain one)")
    add("--intercept", choices=INTERCEPTS, default="free", help=INTERCEPT_HELP)
    many(
        "--kernel",
        choices=KERNEL_NAMES,
        type=str.lower,
        help="only cases with this kernel; may be repeated",
    )
    many("--tag", help="only cases with this tag, such as easy; may be repeated")
    many("--exclude", metavar="TAG", help="leave out cases with this tag; may be repeated")
    many("--case", metavar="ID", help="only this case; may be repeated")


def _add_check_options(command: argparse.ArgumentParser) -> None:
    command.usage = "svmqp check [options] -- PROGRAM [ARGUMENT ...]"
    listed = "".join(
        f"  {topic:<15}{' '.join(f'{{{name}}}' for name in names)}\n"
        for topic, names in PLACEHOLDERS.items()
    )
    description = (
        f"It runs once for each case, without a shell, with these placeholders filled in:\n{listed}"
        "{svm_type} and {kernel_type} are LIBSVM's numbers. The program writes a LIBSVM or\n"
        "LIBLINEAR model or a JSON candidate to {output}, or exits with 77 to skip the case."
    )
    add = command.add_argument_group("the program", description).add_argument
    add(
        "--timeout",
        type=float,
        default=60,
        metavar="SECONDS",
        help="the time allowed for each case (default: 60)",
    )
    add("--hard-margin", action="store_true", help="run hard-margin cases too, with inf for {C}")
    add = command.add_argument_group("when a case fails").add_argument
    add("--audit", action="store_true", help="print the whole audit of each failed case")
    add(
        "--shrink",
        action="store_true",
        help="cut the first failed case down to a few rows, and print it",
    )
    add(
        "--keep",
        metavar="DIR",
        help="save each failed case there, with its optimum and the program's answer",
    )
    add("--force", action="store_true", help="let --keep replace files of the same names")


def _add_solver_options(group: Group) -> None:
    add = group.add_argument
    add("--tol", type=float, help=TOL_HELP)
    add(
        "--strategy",
        choices=["auto", "direct", "working_set"],
        help="direct always runs OSQP first, working_set never does, and auto does up to 500 rows "
        "(default: auto)",
    )
    add("--solver", help="an installed CVXPY solver (default: OSQP)")
    add("--time-limit", type=float, metavar="SECONDS", help="give up after this long")
    add("--progress", action=argparse.BooleanOptionalAction, help=PROGRESS_HELP)
