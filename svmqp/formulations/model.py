"""A user's own convex QP or LP."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, cast

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.reductions.solution import Solution as Result
from numpy.typing import NDArray

from svmqp.conic.check.point import QPPoint
from svmqp.data.predictor import FittedPlane
from svmqp.data.tasks import TASKS
from svmqp.data.training_set import TrainingSet
from svmqp.formulations.base import Formulation, QPModel
from svmqp.formulations.changes import stated
from svmqp.formulations.planes import PlaneNames
from svmqp.formulations.rewriting import Rewriter
from svmqp.formulations.validation import require_real_leaves
from svmqp.machines.base import Multiclass
from svmqp.machines.declaration import Declaration, Named, Plane
from svmqp.support import inputs, tables
from svmqp.support.arrays import ROUNDING, Vector
from svmqp.support.errors import InfeasibleError, InputError, UnboundedError
from svmqp.terms.instance import Instance


class Model(QPModel):
    """A convex QP or LP of your own, with its constraints by name.

    If it is written in a `Plane`, its solution also predicts and plots.

    Args:
        objective: `cvxpy.Minimize` or `cvxpy.Maximize` of a scalar.
        constraints: A dict from your names to CVXPY constraints, or a list of them.
        plane: The `Plane` that the model is written in. With a list of planes, one for each label
            in sorted order, the label whose f is largest is predicted.
        y: The targets, which say what is predicted: a label if y has two values, f for other
            numbers, and the sign of f without y.
        task: "classification", "regression" or "detection", where y would suggest another.

    Raises:
        InputError: If the problem is not a convex QP, or does not use the plane given.
    """

    def __init__(
        self,
        objective: cp.Minimize | cp.Maximize,
        constraints: Any = None,
        *,
        plane: Plane | Sequence[Plane] | None = None,
        y: Any = None,
        task: str | None = None,
    ) -> None:
        planes: list[Any] = (
            [] if plane is None else list(plane) if isinstance(plane, list | tuple) else [plane]
        )
        if not all(isinstance(each, Plane) for each in planes):
            raise InputError("plane must be a svmqp.Plane, or a list with one for each class.")
        if not planes and (y is not None or task is not None):
            raise InputError("y and task say how a plane predicts. Give plane= too.")
        declaration, self._names = _declared_in(planes, objective, constraints)
        self._training_sets, self._classes = _with_targets(planes, y, task)
        unknowns, rows = (
            sum(part.size for part in parts.values())
            for parts in (declaration.variables, declaration.constraints)
        )
        facts = [f"{unknowns:,} unknowns", f"{rows:,} constraints"]
        if len(planes) > 1:
            facts.append(f"{len(planes)} planes")
        if planes:
            facts.append(f"kernel={self.kernel!r}")
        super().__init__(declaration, f"Model({', '.join(facts)})")

    @classmethod
    def of_machine(cls, data: Instance, title: str) -> Model:
        """Return the primal of a machine without terms, on its rows."""
        machine, rows = data.machine, data.rows_for_primal
        author = f"{machine.title}.primal"
        if isinstance(machine, Multiclass):
            count = inputs.positive_integer(f"{machine.title}.planes", machine.planes(rows))
            planes = [Plane.for_machine(data, count, f"_{k}") for k in range(count)]
            own = machine.primal(cast(Plane, planes), rows)
        else:
            planes = [Plane.for_machine(data, 1, "")]
            own = machine.primal(planes[0], rows)
        if not (isinstance(own, Declaration) and isinstance(own.objective, cp.Minimize)):
            raise InputError(
                f"{author} must return Declaration(cvxpy.Minimize(...), constraints=...)."
            )
        model = cls.__new__(cls)
        try:
            declaration, model._names = _declared_in(
                planes, own.objective, own.constraints, own.unknowns
            )
        except InputError as error:
            error.args = (f"In {author}: {error}",)
            raise
        model._training_sets = (data,) * len(planes)
        model._classes = data.classes if isinstance(machine, Multiclass) else None
        QPModel.__init__(model, declaration, title)
        return model

    def posed_on(self, instance: Instance) -> Formulation:
        return Model.of_machine(instance, repr(self))

    @property
    def training_sets(self) -> tuple[TrainingSet, ...]:
        return self._training_sets

    @property
    def plane_names(self) -> tuple[PlaneNames, ...]:
        return self._names

    @property
    def classes(self) -> NDArray[Any] | None:
        return self._classes

    def planes_in(self, model: Formulation, point: QPPoint) -> tuple[FittedPlane, ...]:
        values, slopes = model.unpack(point)[0], model.slopes
        return tuple(
            FittedPlane.of_weights(
                data,
                values[names.w],
                float(values.get(names.b or "", 0.0)),
                coef=_dual_coefficients(slope, point.y),
                knows_support=all(each.nnz for each in slopes),
            )
            for data, names, slope in zip(self.training_sets, self.plane_names, slopes, strict=True)
        )


def _declared_in(
    planes: list[Plane], objective: Any, constraints: Any, named: Named | None = None
) -> tuple[Declaration, tuple[PlaneNames, ...]]:
    """Return the checked declaration, and the names of each plane's w and b in it.

    A variable keeps its own name, unless it has another in `named`.
    """
    first = [variable for each in planes for variable in (each.w, *each.b.variables())]
    declaration = stated(objective, constraints, first)
    chosen = {v.id: name for name, v in (named or {}).items() if name not in declaration.variables}
    variables = {chosen.get(v.id, name): v for name, v in declaration.variables.items()}
    name_of = {variable.id: name for name, variable in variables.items()}
    if any(each.w.id not in name_of for each in planes):
        raise InputError("The model does not use the plane given. Write it in plane.f or plane.w.")
    names = tuple(
        PlaneNames(name_of[p.w.id], name_of.get(p.b.id) if p.b.variables() else None)
        for p in planes
    )
    return replace(declaration, variables=variables), names


def _dual_coefficients(slopes: sp.csc_array, y: Vector) -> Vector:
    """Return minus the Lagrangian's slope in each f(xᵢ), with 0 where it cancels to rounding."""
    weights = np.append(1.0, y)
    coef, sizes = -(weights @ slopes), np.abs(weights) @ abs(slopes)
    return np.where(np.abs(coef) <= ROUNDING * sizes, 0.0, coef)


def as_formulation(given: Any, taker: str) -> Formulation:
    """Return a formulation as it is, or a CVXPY problem as a Model.

    Parameters are fixed at their present values. `taker` names the caller, for errors.
    """
    if isinstance(given, Formulation):
        return given
    if not isinstance(given, cp.Problem):
        raise InputError(
            f"{taker} takes a formulation, such as svmqp.KernelDual(X, y), or a cvxpy.Problem, "
            f"not {type(given).__name__}."
        )
    if unset := [parameter.name() for parameter in given.parameters() if parameter.value is None]:
        raise InputError(f"The parameter {unset[0]} has no value. Set one.")
    objective, constraints = given.objective, given.constraints
    if given.parameters():
        require_real_leaves("The problem", given)
        rewriter = Rewriter()
        objective, constraints = (
            rewriter.objective(objective),
            map(rewriter.constraint, constraints),
        )
    distinct: dict[int, tuple[str, cp.Constraint]] = {}
    for k, constraint in enumerate(constraints):
        distinct.setdefault(constraint.id, (f"constraint_{k}", constraint))
    return Model(objective, dict(distinct.values()))


def fill_in(
    problem: cp.Problem, model: Formulation, values: Named, multipliers: Named, is_optimal: bool
) -> None:
    """Store the answer to `as_formulation(problem)` in the problem, as CVXPY's own solve would."""
    primal = {variable.id: np.array(values[name]) for name, variable in model.variables.items()}
    copies = Counter(constraint.id for constraint in problem.constraints)
    dual = {
        constraint.id: _as_cvxpy_has_it(constraint, multipliers[name] / copies[constraint.id])
        for k, constraint in enumerate(problem.constraints)
        if (name := f"constraint_{k}") in multipliers
    }
    problem.unpack(
        Result(cp.OPTIMAL if is_optimal else cp.OPTIMAL_INACCURATE, None, primal, dual, {})
    )


def _as_cvxpy_has_it(constraint: cp.Constraint, multiplier: Any) -> NDArray[Any]:
    is_flat = isinstance(constraint, cp.SOC | cp.ExpCone)
    return np.ravel(multiplier, order="F") if is_flat else np.array(multiplier)


@contextmanager
def marking_no_optimum(given: Any) -> Iterator[None]:
    """Mark a CVXPY problem as infeasible or unbounded if the block proves it so.

    It would otherwise keep the status and values of an earlier solve.
    """
    try:
        yield
    except (InfeasibleError, UnboundedError) as error:
        if isinstance(given, cp.Problem):
            infeasible = isinstance(error, InfeasibleError)
            worst = math.inf if isinstance(given.objective, cp.Minimize) else -math.inf
            status, value = (cp.INFEASIBLE, worst) if infeasible else (cp.UNBOUNDED, -worst)
            given.unpack(Result(status, value, {}, {}, {}))
        raise


def _with_targets(planes: list[Plane], y: Any, task: Any) -> tuple[tuple[TrainingSet, ...], Any]:
    """Return each plane's rows with its targets, and the classes if there is a plane for each."""
    if not planes:
        return (), None
    n = planes[0].data.n
    index = planes[0].data.index
    tables.require_equal_indexes({"X": index, "y": tables.index_of(y)})
    with tables.naming_rows(y, index=index):
        labels, classes = (None, None) if y is None else inputs.as_classes(y, n)
    if len(planes) == 1:
        two = classes is not None and (len(classes) == 2 or classes.dtype.kind not in "iuf")
        task = task or ("detection" if y is None else "classification" if two else "regression")
        return (_for_task(planes[0].data, y, task),), None
    if len({id(each) for each in planes}) < len(planes):
        raise InputError("One plane is in the list twice. Make a new Plane for each class.")
    first = planes[0].data
    if not all(first.has_rows_of(each.data) for each in planes):
        raise InputError("The planes differ in their rows or kernel. Make each from the same ones.")
    if classes is None or len(classes) != len(planes) or task not in (None, "classification"):
        raise InputError(
            f"{len(planes)} planes predict one of {len(planes)} classes. Give a y with that many."
        )
    each_class = zip(planes, classes, strict=True)
    return tuple(_for_task(p.data, labels == c, "classification") for p, c in each_class), classes


def _for_task(data: TrainingSet, y: Any, task: str) -> TrainingSet:
    """Return the same rows with y read for this task. They share any features already computed."""
    chosen = TASKS[inputs.one_of("task", task, list(TASKS))]
    targets, classes = chosen.read_targets(y, data.n, data.title)
    named = replace(data, task=chosen, y=targets, classes=classes, label=tables.series_name(y))
    vars(named).update({k: v for k, v in vars(data).items() if k in ("features", "cholesky")})
    return named
