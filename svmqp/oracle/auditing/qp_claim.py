"""Read any candidate as entries of a standard form's x and y."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from svmqp.data.predictor import FittedPlane, to_plane
from svmqp.data.training_set import TrainingSet
from svmqp.formulations.base import DerivedDual, Formulation
from svmqp.kernels import Linear
from svmqp.oracle.auditing.adapters import as_candidate
from svmqp.oracle.candidate import SIX_DIGITS, Candidate, Claim, Finding, stated_values
from svmqp.oracle.causes.search import topic
from svmqp.oracle.scoring import over_features
from svmqp.solving.solution import Solution
from svmqp.support.arrays import Vector, dense, weighted_sum
from svmqp.support.errors import InputError
from svmqp.support.inputs import as_floats
from svmqp.support.report import listing

Parts = dict[str, Vector]  # by name, each flat as in the standard form
OF_THE_PLANE = ("w", "b", "expansion")


@dataclass(frozen=True, eq=False)
class QPClaim:
    """The values and multipliers that a candidate gives, under the names of one model."""

    values: Parts
    multipliers: Parts
    unused: tuple[str, ...] = ()
    """The names that it gives, and that the model does not solve for."""
    faults: tuple[Finding, ...] = ()
    """Findings that fail it, whatever its objective."""

    @classmethod
    def of(cls, given: Any, model: Formulation, optimum: Solution) -> QPClaim:
        """Read anything that `audit` takes. Raise InputError if it does not fit the model."""
        candidate, faults = _as_candidate(given, model)
        variables = model.declaration.unknowns
        values = _by_name("values", candidate.values, model.variables, "variables")
        multipliers = _by_name(
            "multipliers", candidate.multipliers, model.constraints, "constraints"
        )
        derived = {name: values.pop(name) for name in list(values) if name not in variables}
        for name in derived.keys() & {"w", "b"}:  # as with Linear(gamma=2), in other units
            if getattr(candidate, name) is None:
                candidate = replace(candidate, **{name: derived[name]})
            del derived[name]
        # A fitted model's dual_coef gives its own f, whatever the scale of this objective.
        best = optimum.planes if isinstance(given, Candidate) else ()
        stated, unused = _stated(candidate, model, values, faults, best)
        for name, part in stated.items():
            if name not in values:
                values[name] = part
            elif getattr(candidate, name, None) is not None and not np.allclose(
                values[name], part, SIX_DIGITS, 0, equal_nan=True
            ):
                raise InputError(f"The candidate gives two different {name}. Give it once.")
        if not values and not multipliers:
            raise InputError(
                "The candidate gives nothing that this model solves for. Give Candidate(values=) "
                f"with any of {listing(list(variables))}."
            )
        return cls(values, multipliers, (*derived, *unused), tuple(faults))


def _by_name(argument: str, given: Any, items: Mapping[str, Any], kind: str) -> Parts:
    """Return a user's dict as flat arrays by name. Its keys are names, or the CVXPY `items`."""
    if not isinstance(given, Mapping | None):
        raise InputError(f"{argument} must be a dict from the names of {kind} to numbers.")
    name_of, parts = {item.id: name for name, item in items.items() if hasattr(item, "id")}, {}
    for key, value in (given or {}).items():
        if (name := name_of.get(getattr(key, "id", None), str(key))) not in items:
            raise InputError(
                f"{argument} has {key!r}, but the model's {kind} are {listing(list(items))}."
            )
        part, shape = as_floats(f"{argument}[{name!r}]", dense(value)), items[name].shape
        if np.squeeze(part).shape != tuple(length for length in shape if length != 1):
            raise InputError(f"{argument}[{name!r}] must have the shape {shape}, not {part.shape}.")
        parts[name] = part.ravel(order="F")
    return parts


def _as_candidate(given: Any, model: Formulation) -> tuple[Candidate, list[Finding]]:
    """Return `given` as a Candidate, and where its kernel's settings differ from the model's."""
    if isinstance(given, Candidate):
        return given, []
    if isinstance(given, Solution):
        return _from_solution(given, model), []
    if len(model.training_sets) == 1:
        # Its other settings can only be compared with an unmodified machine.
        answer, declared = as_candidate(given, model.training_sets[0])
        return answer, [finding for finding in declared if topic(finding) == "kernel"]
    if not (model.training_sets and hasattr(given, "coef_") and not hasattr(given, "support_")):
        raise InputError(
            f"This model has {len(model.training_sets) or 'no'} planes, so a "
            f"{type(given).__name__} does not fit it. Give a svmqp.Candidate, a Solution or, for a "
            "plane per class, a fitted linear classifier such as LinearSVC."
        )
    classes = np.asarray(model.classes)
    if not np.array_equal(getattr(given, "classes_", ()), classes):
        raise InputError(f"The problem has the classes {classes.tolist()}. Fit the model on those.")
    if not isinstance(model.kernel, Linear):
        raise InputError(
            f"The model is linear, but the problem has {model.kernel!r}. Use one kernel."
        )
    return Candidate(w=dense(given.coef_).T, b=np.zeros(len(classes)) + given.intercept_), []


def _from_solution(solution: Solution, model: Formulation) -> Candidate:
    """Return the parts of a solution that apply to this model.

    That is all of it if it has the model's names; else its plane, or what it shares by name.
    """
    (values, multipliers), variables = solution.answer.named, model.declaration.unknowns
    dual = solution.formulation.general
    if isinstance(dual, DerivedDual) and not isinstance(model, DerivedDual) and solution.qp_point:
        values, multipliers = dual.base.unpack(dual.primal_point(dual, solution.qp_point))
    shared = {name: value for name, value in values.items() if name in variables}
    if model.training_sets and solution.planes and solution.formulation.kernel != model.kernel:
        raise InputError(
            f"The solution uses {solution.formulation.kernel!r}, but the problem has "
            f"{model.kernel!r}. Use one kernel."
        )
    same_shapes = all(np.shape(shared.get(name, [])) == v.shape for name, v in variables.items())
    if same_shapes and multipliers.keys() == model.constraints.keys():
        return Candidate(values=shared, multipliers=multipliers)
    as_multipliers = {name: value for name, value in values.items() if name in model.constraints}
    if not (model.plane_names and solution.planes):
        return Candidate(values=shared, multipliers=as_multipliers)
    answer, data = Candidate(b=solution.b, multipliers=as_multipliers), model.training_sets[0]
    if not data.explicit and data.unlabelled is not None:  # which change the Cholesky features
        return replace(answer, expansion=solution.expansion)
    w = solution.w if isinstance(model.kernel, Linear) else solution.w_features
    return replace(answer, w=w)


def _stated(
    candidate: Candidate,
    model: Formulation,
    values: Parts,
    faults: list[Finding],
    best: Sequence[FittedPlane],
) -> tuple[Parts, list[str]]:
    """Return the variables that `w`, `b`, `alpha` and the like give, and the names left unused.

    A b where the model has no intercept is appended to `faults`. The optimum's planes, `best`, tell
    how `dual_coef` gives w. Without them, w = Σ dual_coef·φ.
    """
    variables, count = model.declaration.unknowns, len(model.training_sets)
    parts = {name: np.array([value]) for name, value in stated_values(candidate).items()}
    given = [k for k in (*OF_THE_PLANE, "alpha", "dual_coef") if getattr(candidate, k) is not None]
    if model.plane_names:
        is_named = all(name in values for name, _ in model.plane_names)
        if is_named and "expansion" in given:
            raise InputError("values and expansion both state the plane. Give one of them.")
        has_w = is_named or "w" in given or "expansion" in given
        if has_w:  # w need not be Σ dual_coef·φ in this model
            support = candidate.support if "expansion" in given else None
            candidate = replace(candidate, alpha=None, dual_coef=None, support=support)
        planes = zip(_each_plane(candidate, count), model.training_sets, strict=True)
        for k, (own, data) in enumerate(planes):
            claim = Claim.of(own, data)
            if claim.coef is not None and best and model.side is None:
                claim = replace(claim, coef=_expansion(claim.coef, best[k]))
            parts |= _plane(claim, data, *model.plane_names[k], faults)
        given = [k for k in given if k not in OF_THE_PLANE and has_w]
    elif (
        count == 1
        and model.side is not None
        and "alpha" in variables
        and (claim := Claim.of(candidate, model.instance)).coef is not None
    ):
        data = model.instance
        alphas = data.by_row(data.terms.sign * claim.beta(data))
        parts |= {"alpha" + end: alpha for end, alpha in zip(data.suffixes, alphas, strict=True)}
        given = [k for k in given if k in OF_THE_PLANE]
    else:  # plain variables that happen to have these names
        named = {k: getattr(candidate, k) for k in given if k in variables}
        parts |= _by_name("the candidate", named, variables, "variables")
    used = {name: part for name, part in parts.items() if name in variables}
    return used, [name for name in (*given, *parts) if name not in used]


def _each_plane(candidate: Candidate, count: int) -> list[Candidate]:
    """Return one candidate for each plane. The last axis runs over them, as in a Solution."""
    if count == 1:
        return [candidate]
    columns = {}
    for name in (*OF_THE_PLANE, "dual_coef"):
        if (value := getattr(candidate, name)) is not None:
            columns[name] = as_floats(name, dense(value))
            if columns[name].shape[-1:] != (count,):
                raise InputError(
                    f"{name} must have a last axis of {count}, one for each plane, but its shape "
                    f"is {columns[name].shape}."
                )
    return [
        replace(candidate, **{name: value[..., k] for name, value in columns.items()})
        for k in range(count)
    ]


def _expansion(dual_coef: Vector, best: FittedPlane) -> Vector:
    """Return the c with w = Σcφ that a dual_coef stands for. Unlabelled rows get the optimum's."""
    if best.support is None:  # the model has no dual_coef of its own
        return dual_coef
    if (scale := best.objective_scale) is None:
        raise InputError(
            "alpha and dual_coef do not determine w, since this model holds w in more than f and "
            "‖w‖². Give w or expansion, or multipliers= by the names of the constraints."
        )
    return np.append(dual_coef, best.unlabelled_coef) / scale


def _plane(
    claim: Claim, data: TrainingSet, w_name: str, b_name: str | None, faults: list[Finding]
) -> Parts:
    """Return the variables of one plane. A b that has no variable is appended to `faults`."""
    w, b, kernel = claim.w, claim.b, data.kernel
    if w is None and claim.coef is not None:
        c = claim.dual_coef(data)
        w = weighted_sum(data.features if len(c) == data.n else data.spanning_features, c)
        if isinstance(kernel, Linear) and b:  # b includes the constant feature's share
            w, b = over_features(data, kernel, to_plane(kernel, w, 0.0)[0], b)
    elif isinstance(kernel, Linear) and kernel.offset and (w is None) != (b is None):
        raise InputError(f"With {kernel!r}, w and b share a weight. Give both, or use values=.")
    elif w is not None and isinstance(kernel, Linear):
        w, rest = over_features(data, kernel, w, b or 0.0)
        b = None if b is None else rest
    parts = {} if w is None else {w_name: w}
    if b is not None and b_name is not None:
        parts[b_name] = np.array([b])
    elif b:
        faults.append(Finding("free_intercept", f"b is {b:.6g}, but the model has no intercept."))
    return parts
