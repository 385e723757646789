"""A plain description of the public interface, to hold against `cases/interface.json`."""

import argparse
import inspect

from support import blobs

import svmqp
from svmqp import estimators, plots, testing
from svmqp.cli.parser import build_parser


def parameters(function):
    found = inspect.signature(function).parameters.values()
    return [[p.name, p.kind.name, None if p.default is p.empty else repr(p.default)] for p in found]


def functions():
    """Each public callable's parameters, in order. `Solution` is only ever returned."""
    public = {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in (svmqp, estimators, plots, testing)
        for name in module.__all__
    }
    return {
        name: parameters(item.__init__ if inspect.isclass(item) else item)
        for name, item in public.items()
        if callable(item) and item is not svmqp.Solution
    }


def results():
    primal = svmqp.SoftMarginPrimal(*blobs(8, 2))
    s = svmqp.solve(primal)
    modified = svmqp.solve(primal.modify())
    verdicts = testing.check_solver(lambda c: svmqp.solve(c.formulation), testing.cases()[:1])
    return {
        "formulation": primal,
        "kernel": svmqp.Linear(),
        "solution": s,
        "kkt": s.kkt,
        "stage": s.stages[0],
        "modified solution": modified,
        "modified kkt": modified.kkt,
        "standard form": primal.to_qp(),
        "comparison": svmqp.compare(s, s),
        "certificate": svmqp.certify(s),
        "exact": svmqp.exact(s),
        "audit": svmqp.audit(primal, s),
        "path": svmqp.regularization_path(primal),
        "mercer": svmqp.check_mercer(svmqp.Linear(), [[1]]),
        "case": testing.cases()[0],
        "planted": testing.planted(6, 2),
        "verdicts": verdicts,
        "verdict": next(iter(verdicts)),
    }


def members():
    """The public attributes of what is returned, with the parameters of those that are methods."""
    return {
        f"{kind}.{name}": parameters(member) if inspect.ismethod(member) else []
        for kind, result in results().items()
        for name in dir(result)
        if not name.startswith("_") and hasattr(result, name)
        for member in [getattr(result, name)]
    }


def flags():
    (commands,) = (a for a in build_parser()._actions if isinstance(a, argparse._SubParsersAction))
    return {
        f"svmqp {name} {flag}": []
        for name, command in commands.choices.items()
        for action in command._actions
        for flag in action.option_strings
    }


def describe():
    return functions() | members() | flags()
