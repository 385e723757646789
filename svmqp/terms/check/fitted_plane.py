"""Describe a machine's answer in the form that results and plots read."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from svmqp.data.predictor import FittedPlane
from svmqp.kernels import Linear
from svmqp.support.arrays import ROUNDING_UNITS
from svmqp.terms.check import optimal_set
from svmqp.terms.check.evaluation import Evaluation


def fitted_plane(answer: Evaluation) -> FittedPlane:
    """Return the answer's plane, with each row's slack and whether it is a support vector."""
    data, terms, b = answer.instance, answer.terms, answer.point.b
    scale = data.machine.objective_scale
    largest = data.by_row(answer.xi).argmax(axis=0), np.arange(data.n)
    margin_rounding = answer.rounding_bounds[optimal_set.terms_on_margin(answer)]
    return FittedPlane(
        **vars(replace(answer.point.predictor(data), dual_coef=answer.dual_coef)),
        f=answer.f,
        decision_values=answer.decision,
        g=answer.g,
        sizes=answer.sizes,
        w_norm=answer.w_norm,
        f_scale=answer.f_scale,
        levels=data.by_row(terms.target - (terms.per_term(b) - b.mean())),
        slack=scale * data.by_row(answer.slack_signs * answer.xi)[largest],
        support=optimal_set.support(answer),
        boundary_rounding=scale * float(margin_rounding.max(initial=0.0)),
        xi=scale * data.row_sums(answer.xi),
        values=answer.values,
        is_degenerate="rho" in answer.values and _has_no_w(answer),
    )


def _has_no_w(answer: Evaluation) -> bool:
    """Whether w is 0, but for its weight on a linear kernel's offset, which only shifts ρ."""
    kernel = answer.instance.kernel
    if not (isinstance(kernel, Linear) and kernel.offset):
        return answer.is_degenerate
    rounding = ROUNDING_UNITS * answer.roundoff * answer.w_of_beta_sizes
    return bool((np.abs(answer.w_features) <= rounding)[:-1].all())
