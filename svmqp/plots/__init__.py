"""Plots, with matplotlib. Each takes `ax=`, and returns the axes that it drew on."""

from importlib.util import find_spec

if find_spec("matplotlib") is None:
    raise ImportError('Plots need matplotlib. Install svmqp\'s "plot" extra, or matplotlib itself.')

from svmqp.plots.convergence import trace
from svmqp.plots.diagnostics import comparison, complementarity, kkt, path
from svmqp.plots.feature_space import lifted, witness
from svmqp.plots.sensitivity import influence, tuning
from svmqp.plots.views import audit, solution

__all__ = [
    "audit",
    "comparison",
    "complementarity",
    "influence",
    "kkt",
    "lifted",
    "path",
    "solution",
    "trace",
    "tuning",
    "witness",
]
