"""Read which problem a fitted model was set to solve, with one reader for each known class."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import scipy.sparse as sp

from svmqp import machines
from svmqp.kernels import Gaussian, Kernel, Linear, Polynomial, Precomputed, as_kernel
from svmqp.machines.base import Machine
from svmqp.support.arrays import Rows, Vector
from svmqp.support.errors import InputError

SINGLE_ROUNDING = 1e-6  # of the largest entry: the model may have seen the rows in float32

KERNELS = ("linear", "polynomial", "rbf", "sigmoid", "precomputed")  # by the number after -t
HINGES = ("hinge", "squared_hinge")
SEARCH = "tol max_iter verbose random_state n_jobs"
KERNEL = f"kernel degree gamma coef0 shrinking cache_size {SEARCH}"
VOTES = "class_weight decision_function_shape break_ties"
LINEAR = f"C loss fit_intercept intercept_scaling dual {SEARCH}"


@dataclass(frozen=True)
class ModelSettings:
    """A model's problem: minimise l2·½‖w‖² + l1·‖w‖₁ + the machine's loss."""

    machine: Machine
    kernel: Kernel = field(default_factory=Linear)
    intercept: str = "free"
    intercept_scaling: float = 1.0
    """With a penalized intercept, b/intercept_scaling is penalised as one more weight."""
    l2: float = 1.0
    l1: float = 0.0
    class_factors: Callable[[Any, Vector], Vector] | None = None
    """Each class's factor on C, from the rows' labels and sample weights."""
    split: Literal["pairs", "rest", "joint"] = "pairs"
    """How it treats more than two classes."""
    keeps_numbers: bool = True
    """Whether the machine's C, ε or ν are the model's. A file has none."""
    takes_sample_weight: bool = True
    hides_class_weight: bool = False
    """Class weights were set, and the model does not keep their values."""
    unmodelled: Mapping[str, str] = field(default_factory=dict)
    """Settings that make it another problem than this record states, and why."""
    unknown: tuple[str, ...] = ()
    """Parameters of which we do not know what they do."""
    notes: Mapping[str, str] = field(default_factory=dict)
    """Settings that leave the problem alone, though one might think otherwise."""

    @property
    def is_plain(self) -> bool:
        """Whether the penalty is a machine's own, ½‖w‖²."""
        return (self.l2, self.l1) == (1, 0)

    def factors(self, labels: Any, weights: Vector, count: int) -> Vector:
        """Return the factor on C of each of the `count` classes."""
        return np.ones(count) if self.class_factors is None else self.class_factors(labels, weights)


def libsvm_kernel(name: Any, gamma: float, degree: int, coef0: float) -> Kernel | None:
    """Return svmqp's kernel for one of LIBSVM's named kernels, or None for a user's own."""
    if name == "sigmoid":
        raise InputError("The sigmoid kernel is not positive semidefinite. Use another kernel.")
    if name in ("poly", "polynomial"):
        if coef0 < 0 or degree < 1:
            raise InputError(
                f"svmqp's polynomial kernel needs coef0 ≥ 0 and degree ≥ 1, which make it "
                f"positive semidefinite, not coef0={coef0:g} and degree={degree:g}. Use such."
            )
        return Polynomial(degree, gamma=gamma, offset=coef0)
    return Linear() if name == "linear" else Gaussian(gamma=gamma) if name == "rbf" else None


MACHINES = (  # by the number after -s
    lambda given: machines.CSVC(C=given.C),
    lambda given: machines.NuSVC(nu=given.nu),
    lambda given: machines.OneClass(nu=given.nu),
    lambda given: machines.EpsilonSVR(C=given.C, epsilon=given.p),
    lambda given: machines.NuSVR(C=given.C, nu=given.nu),
)


class TrainedByLibsvm:
    """The result of LIBSVM's `svm_train`, under scikit-learn's attribute names.

    `class_order` has the labels in the order of the coefficients, which is not sorted.
    """

    def __init__(self, model: Any) -> None:
        given, k = model.param, model.nr_class
        if not model.sv_indices:
            raise InputError(
                "A model from svm_load_model has no settings or row numbers. "
                "Read its file with svmqp.read_libsvm_model, and give that to audit."
            )
        if k < 2:
            raise InputError(
                "This model was trained on one class, so it solved no problem. Train it on two "
                "or more, or use -s 2 for a one-class machine."
            )
        kernel = libsvm_kernel(KERNELS[given.kernel_type], given.gamma, given.degree, given.coef0)
        is_weighted = given.nr_weight > 0  # `given.weight` points to memory that is freed by now
        has_C = given.svm_type == 0
        self.settings = ModelSettings(
            MACHINES[given.svm_type](given),
            kernel or Precomputed(),
            takes_sample_weight=False,
            hides_class_weight=is_weighted and has_C,
            notes={"-w": "only C-SVC uses it"} if is_weighted and not has_C else {},
        )
        self.support_ = np.array(model.get_sv_indices(), dtype=np.intp) - 1
        self.support_vectors_ = _vectors(model.get_SV()) if kernel else np.empty((0, 0))
        self.dual_coef_ = np.reshape(model.get_sv_coef(), (model.l, k - 1)).T
        self.intercept_ = -np.array(model.rho[: k * (k - 1) // 2])
        if model.label:
            self.class_order, self.n_support_ = model.get_labels(), model.nSV[:k]
            self.classes_ = np.sort(self.class_order)
        elif isinstance(self.settings.machine, machines.OneClass):
            self.offset_ = -self.intercept_


def _vectors(rows: list[dict[int, float]]) -> Rows:
    """Return LIBSVM's vectors as a sparse matrix. Features count from 1, unless one is 0."""
    indices = np.array([index for row in rows for index in row], dtype=np.intp)
    indices -= indices.min(initial=1)
    values = [value for row in rows for value in row.values()]
    shape = len(rows), indices.max(initial=0) + 1
    return sp.csr_array((values, indices, np.cumsum([0, *map(len, rows)])), shape=shape)


def _kernel_machine(machine: Any, names: str, model: Any, n: int) -> ModelSettings:
    """Return the settings of one of scikit-learn's five wrappers of LIBSVM.

    `names` are the machine's parameters. Only `_gamma` has the value of "scale" or "auto".
    """
    named = libsvm_kernel(model.kernel, model._gamma, model.degree, model.coef0)
    kernel = as_kernel(model.kernel) if callable(model.kernel) else named or Precomputed()
    notes = {"probability": "the calibration is not checked"}
    return ModelSettings(
        machine(**{name: getattr(model, name) for name in names.split()}),
        kernel,
        notes=notes if getattr(model, "probability", False) is True else {},
    )


def _with_stored_factors(settings: ModelSettings, model: Any) -> ModelSettings:
    """Return the settings with the model's `class_weight_`, which has the values of "balanced"."""
    if getattr(model, "class_weight", None) is None:
        return settings
    return replace(settings, class_factors=lambda *_: np.asarray(model.class_weight_, float))


def _svc(model: Any, n: int) -> ModelSettings:
    return _with_stored_factors(_kernel_machine(machines.CSVC, "C", model, n), model)


def _nu_svc(model: Any, n: int) -> ModelSettings:
    settings = _kernel_machine(machines.NuSVC, "nu", model, n)
    if hasattr(model, "_onedal_estimator"):  # intelex, unless it fell back on scikit-learn
        return _with_stored_factors(settings, model)
    if model.class_weight is None:
        return settings
    note = {"class_weight": "NuSVC ignores it, so the problem has none; use sample_weight"}
    return replace(settings, notes={**settings.notes, **note})


def _own(model: Any, n: int) -> ModelSettings:
    return _with_stored_factors(ModelSettings(model._machine(), model.kernel_), model)


def _liblinear(machine: Any, model: Any) -> ModelSettings:
    """Return LIBLINEAR's settings. Its b is a constant feature's weight, and so is penalised."""
    if not model.fit_intercept:
        return ModelSettings(machine, intercept="none")
    return ModelSettings(machine, intercept="penalized", intercept_scaling=model.intercept_scaling)


def _linear_svr(model: Any, n: int) -> ModelSettings:
    return _liblinear(machines.EpsilonSVR(C=model.C, epsilon=model.epsilon, loss=model.loss), model)


def _linear_svc(model: Any, n: int) -> ModelSettings:
    factors = partial(_computed_factors, model, True) if model.class_weight else None
    if model.multi_class == "crammer_singer":
        # Two planes are ±w/2, and so cost half the penalty of their difference w.
        machine = machines.CSVC(C=model.C * (2 if len(model.classes_) == 2 else 1))
        notes = {"loss, penalty": "crammer_singer ignores them, and takes the hinge and ½‖w‖²"}
        settings = replace(_liblinear(machine, model), split="joint", notes=notes)
    else:
        l1, machine = float(model.penalty == "l1"), machines.CSVC(C=model.C, loss=model.loss)
        settings = replace(_liblinear(machine, model), split="rest", l2=1 - l1, l1=l1)
    return replace(settings, class_factors=factors)


def _liblinear_file(model: Any, n: int) -> ModelSettings:
    scaling = {"intercept_scaling": model.bias} if model.bias > 0 else {}
    unmodelled = {f"solver_type {model.solver_type}": "no machine has that objective"}
    return ModelSettings(
        model.machine or machines.CSVC(),
        intercept=model.intercept or "penalized",
        keeps_numbers=False,
        unmodelled={} if model.machine else unmodelled,
        **scaling,
    )


def _sgd(model: Any, n: int) -> ModelSettings:
    """Return an SGDClassifier's settings.

    Its objective is the mean loss over the n rows, whatever they weigh, plus alpha·penalty.
    """
    ratio = model.l1_ratio or 0.0
    penalties = {"l2": (1, 0), "l1": (0, 1), "elasticnet": (1 - ratio, ratio), None: (0, 0)}
    l2, l1 = penalties[model.penalty if model.alpha else None]
    unmodelled = {}
    if model.loss not in HINGES:
        unmodelled[f"loss={model.loss!r}"] = "that is not the hinge or its square"
    if model.early_stopping:
        unmodelled["early_stopping=True"] = "it held out rows, and does not say which"
    if model.learning_rate in ("pa1", "pa2"):
        unmodelled[f"learning_rate={model.learning_rate!r}"] = "those steps have no objective"
    loss = model.loss if model.loss in HINGES else "hinge"
    return ModelSettings(
        machines.CSVC(C=1 / (n * (model.alpha or 1.0)), loss=loss),
        intercept="free" if model.fit_intercept else "none",
        l2=l2,
        l1=l1,
        class_factors=partial(_computed_factors, model, False) if model.class_weight else None,
        split="rest",
        unmodelled=unmodelled,
        notes={"average": "only the averaged plane is judged"} if model.average else {},
    )


def _computed_factors(model: Any, weighted: bool, labels: Any, weights: Vector) -> Vector:
    """Return scikit-learn's class weights. If `weighted`, "balanced" counts the sample weights."""
    from sklearn.utils.class_weight import compute_class_weight

    can_count = "sample_weight" in inspect.signature(compute_class_weight).parameters  # not in 1.6
    counted = {"sample_weight": weights} if weighted and can_count else {}
    return compute_class_weight(model.class_weight, classes=model.classes_, y=labels, **counted)


class ModelReader(NamedTuple):
    """How to read the settings of one class of models."""

    read: Callable[[Any, int], ModelSettings]
    """It takes the model and the number of its training rows."""
    parameters: str
    """The parameters that it reads, or that are known not to change the problem."""


def _kernel_reader(machine: Any, names: str) -> ModelReader:
    return ModelReader(partial(_kernel_machine, machine, names), f"{names} {KERNEL}")


# By package and class. scikit-learn-intelex derives its classes from scikit-learn's.
READERS = {
    ("sklearn", "SVC"): ModelReader(_svc, f"C probability {KERNEL} {VOTES}"),
    ("sklearn", "NuSVC"): ModelReader(_nu_svc, f"nu probability {KERNEL} {VOTES}"),
    ("sklearn", "SVR"): _kernel_reader(machines.EpsilonSVR, "C epsilon"),
    ("sklearn", "NuSVR"): _kernel_reader(machines.NuSVR, "C nu"),
    ("sklearn", "OneClassSVM"): _kernel_reader(machines.OneClass, "nu"),
    ("sklearn", "LinearSVC"): ModelReader(
        _linear_svc, f"penalty multi_class class_weight {LINEAR}"
    ),
    ("sklearn", "LinearSVR"): ModelReader(_linear_svr, f"epsilon {LINEAR}"),
    ("sklearn", "SGDClassifier"): ModelReader(
        _sgd,
        "loss penalty alpha l1_ratio fit_intercept class_weight average early_stopping epsilon "
        "learning_rate eta0 power_t shuffle validation_fraction n_iter_no_change warm_start "
        + SEARCH,
    ),
    ("svmqp", "Estimator"): ModelReader(
        _own, f"C nu epsilon loss probability time_limit memory_limit {KERNEL} {VOTES}"
    ),
    ("svmqp", "LiblinearModel"): ModelReader(_liblinear_file, ""),
    ("svmqp", "TrainedByLibsvm"): ModelReader(lambda model, n: model.settings, ""),
}


def lineage(model: Any) -> list[tuple[str, str]]:
    """Return (package, name) for the model's class and each base, without importing any."""
    return [(each.__module__.partition(".")[0], each.__name__) for each in type(model).__mro__]


def settings_of(model: Any, n: int) -> ModelSettings | None:
    """Return the settings of a model that was fitted to n rows, or None if its class is unknown."""
    reader = next((READERS[key] for key in lineage(model) if key in READERS), None)
    if reader is None:
        return None
    given = model.get_params(deep=False) if hasattr(model, "get_params") else {}
    unknown = sorted(given.keys() - set(reader.parameters.split()))
    return replace(reader.read(model, n), unknown=tuple(unknown))


def under_common_names(model: Any) -> Any:
    """Return the model, with scikit-learn's attribute names if it came from `svm_train`."""
    return TrainedByLibsvm(model) if hasattr(model, "get_sv_indices") else model


def unwrapped(model: Any, X: Any, y: Any) -> tuple[Any, Any]:
    """Return the innermost model, and X as the steps before it transformed it in fitting."""
    for key in lineage(model):
        if key in WRAPPERS:
            return unwrapped(*WRAPPERS[key](model, X, y), y)
    return under_common_names(model), X


def _last_step(pipeline: Any, X: Any, y: Any) -> tuple[Any, Any]:
    from sklearn.exceptions import NotFittedError

    *before, (_, last) = pipeline.steps
    for name, step in before:
        if step is None or isinstance(step, str):  # "passthrough"
            continue
        _require_repeatable(name, step)
        try:
            X = _training_rows(name, step, X, y)
        except NotFittedError:
            raise InputError(f"The step {name!r} is not fitted. Fit the pipeline.") from None
    return last, X


def _require_repeatable(name: str, step: Any) -> None:
    """Raise InputError for a step that draws or holds out rows in fitting, and keeps no record."""
    inner = step.get_params(deep=True).values() if hasattr(step, "get_params") else ()
    for each in (step, *inner):
        if hasattr(each, "fit_resample") or ("sklearn", "TargetEncoder") in lineage(each):
            raise InputError(
                f"{type(each).__name__}, in the step {name!r}, gives other rows in fitting than "
                "afterwards. Audit the last step on the rows that it was fitted to."
            )


def _best(search: Any, X: Any, y: Any) -> tuple[Any, Any]:
    if not hasattr(search, "best_estimator_"):
        raise InputError(f"This {type(search).__name__} holds no model. Fit it, with refit=True.")
    return search.best_estimator_, X


WRAPPERS = {
    ("sklearn", "Pipeline"): _last_step,
    ("sklearn", "BaseSearchCV"): _best,
    ("sklearn", "FrozenEstimator"): lambda frozen, X, y: (frozen.estimator, X),
}


def _training_rows(name: str, step: Any, X: Any, y: Any) -> Any:
    """Return the rows that a fitted step passed on in fitting, or raise InputError.

    A step's own `fit_transform` may differ from `transform`. A clone shows whether it does, and
    supplies those rows if it comes to the same fit.
    """
    from sklearn.base import TransformerMixin, clone

    rows = step.transform(copy.deepcopy(X))  # a step may work in place
    own = getattr(type(step), "fit_transform", TransformerMixin.fit_transform)
    if not hasattr(step, "get_params") or own.__qualname__ == "TransformerMixin.fit_transform":
        return rows
    twin = clone(step)
    unseeded = [k for k, v in twin.get_params().items() if k.endswith("random_state") and v is None]
    twin.set_params(**dict.fromkeys(unseeded, 0))  # None would draw from NumPy's global state
    fitted, repeated = twin.fit_transform(copy.deepcopy(X), y), twin.transform(copy.deepcopy(X))
    if _same(fitted, repeated):
        return rows
    if _same(repeated, rows):
        return fitted
    reason, remedy = (
        ("it is random", f"Fit it with an integer for {', '.join(unseeded)}")
        if unseeded
        else ("a new fit to X gives another result", "Give its training rows")
    )
    raise InputError(
        f"{type(step).__name__}, in the step {name!r}, gives other rows in fitting than "
        f"afterwards, and they cannot be recovered because {reason}. {remedy}, or keep what "
        "fit_transform returns and audit the last step on that."
    )


def _same(one: Any, other: Any) -> bool:
    """Whether two outputs of a step agree to float32's precision. NaN and inf count as 0."""
    if np.shape(one) != np.shape(other):
        return False
    try:
        one, other = (
            sp.csr_array(a if sp.issparse(a) else np.asarray(a, float), dtype=float, copy=True)
            for a in (one, other)
        )
    except (TypeError, ValueError):  # text, for a later step to encode
        one, other = (np.asarray(a, object).astype(str) for a in (one, other))
        return np.array_equal(one, other)
    for each in (one, other):  # a later step may fill the gaps
        each.data[~np.isfinite(each.data)] = 0
    return bool(abs(one - other).max() <= SINGLE_ROUNDING * abs(one).max())
