"""The estimators that take any machine, built-in or a user's own."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from svmqp.estimators.base import KernelEstimator, fold_class_weight
from svmqp.estimators.decisions import Decisions
from svmqp.formulations import Primal
from svmqp.kernels.gram import require_finite
from svmqp.machines.base import Classifier, Machine, Multiclass, Regressor
from svmqp.solving.agreement import is_built_in
from svmqp.solving.pairing import Names, Pairs, formulate_pairs
from svmqp.solving.pairs import solve_and_store, votes
from svmqp.solving.solution import Solution
from svmqp.support import tables
from svmqp.support.arrays import Matrix, Rows, Vector, dense
from svmqp.support.errors import InputError
from svmqp.support.inputs import DEFAULT_MEMORY_LIMIT

NESTED = ("machine", "kernel")  # frozen dataclasses, whose fields are parameters too


class MachineEstimator(KernelEstimator):
    """A machine and a kernel, whose fields a search can set as `machine__C` or `kernel__gamma`."""

    kinds: ClassVar[tuple[type[Machine], ...]]
    machine: Machine
    intercept: str

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters. With `deep`, also the fields of the machine and the kernel."""
        params = super().get_params(deep=False)
        for owner in NESTED if deep else ():
            params |= {f"{owner}__{k}": v for k, v in _fields_of(params[owner]).items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters, and return self. A machine or kernel is replaced by a changed copy."""
        for owner in NESTED:
            value, prefix = params.get(owner, getattr(self, owner)), f"{owner}__"
            keys = [key for key in params if key.startswith(prefix)]
            changes = {key.removeprefix(prefix): params.pop(key) for key in keys}
            if unknown := changes.keys() - _fields_of(value):
                raise InputError(
                    f"{owner}={value!r} has no parameter {min(unknown)!r}. Use one of its own, "
                    f"{list(_fields_of(value))}, or give another {owner}."
                )
            params[owner] = replace(value, **changes) if changes else value
        return super().set_params(**params)

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, extra: Any = None, unlabelled: Any = None
    ) -> Self:
        """Return self, with the verified optimum of the machine's `Primal` in `solutions_`.

        Args:
            X, y, sample_weight: The rows, their targets and their weights, paired by position.
            extra: What the machine reads as `rows.extra`: a dict of arrays, a DataFrame or a
                structured array. A search splits the last two with its folds.
            unlabelled: Rows without y. Every pair of classes gets them all.

        Raises:
            InputError: The machine is of the wrong kind, or the data or a parameter is unusable.
            ConvergenceError: No answer passed the check. With `time_limit` set, the best attempt
                is kept instead, with a ConvergenceWarning and `fit_status_` = 1.
        """
        names = Names.of(X, y)
        own_kernel, X, y, weights = self._begin_fit(X, y, sample_weight)
        self._require_kind()
        pairs = self._pose(
            X,
            y,
            kernel=own_kernel or self.kernel,
            sample_weight=weights,
            intercept=self.intercept,
            memory_limit=self.memory_limit,
            extra=_by_name(extra, len(weights)),
            unlabelled=unlabelled,
        )
        pairs = replace(pairs, names=names)
        if unlabelled is not None:  # refuse columns with other names
            pairs.formulation((0, 1)).instance.new_rows(unlabelled, "unlabelled")
        solved = self._solved(solve_and_store, pairs)
        self._whole = [s for s in solved.answers.values() if isinstance(s, Solution)]
        self.fit_status_ = int(any(s.status != "optimal" for s in self._whole))
        self._decisions = Decisions(pairs, solved.points) if is_built_in(pairs.first) else None
        self.rows_, self.solutions_ = pairs.rows, solved
        return self

    def _require_kind(self) -> None:
        if not isinstance(self.machine, self.kinds):
            kinds = " or ".join(f"machines.{kind.__name__}" for kind in self.kinds)
            raise InputError(
                f"{type(self).__name__} takes an instance of a {kinds}, not {self.machine!r}. "
                "Use MachineClassifier for labels, as with machines.CSVC(), MachineRegressor for "
                "real targets, as with machines.EpsilonSVR(), and svmqp.Primal for a detector."
            )

    def _pose(self, X: Rows, y: Any, **options: Any) -> Pairs:
        """Return the problems to solve. The `options` are those of `Primal`."""
        return Pairs.of_one(Primal(self.machine, X, y, **options))

    def _decision(self, X: Any) -> Matrix:
        """Return the decision values, with a column for each plane of each solution."""
        check_is_fitted(self)
        with tables.naming_rows(X):
            Z, columns = self._new_rows(X), []
            if self._decisions is not None:
                return require_finite(self._decisions(Z), np.arange(Z.shape[0]))
            for pair, s in self.solutions_.items():
                own = Z[:, self.rows_[pair]] if s.data.kernel.is_precomputed else Z
                columns.append(s.decision_function(own))
        return np.column_stack(columns)


class MachineClassifier(ClassifierMixin, MachineEstimator):
    """A scikit-learn classifier from any machine for labels, with or without `terms`.

    A `Classifier` on more than two classes is fitted one against one, as `solutions_[i, j]` on the
    rows `rows_[i, j]`. A `Multiclass` is fitted whole, as `solution_`, and uses its own `decide`.

    Args:
        machine: A `machines.Classifier` or `machines.Multiclass`, such as `machines.CSVC(C=2)`.
        kernel: A svmqp kernel or a callable. The default is linear.
        intercept, class_weight, memory_limit: As in `svmqp.Primal`.
        tol, time_limit: As in `svmqp.solve`, for each pair of classes.
        verbose: Whether to show a progress bar.
    """

    kinds = (Classifier, Multiclass)
    class_weight: Any

    def __init__(
        self,
        machine: Machine,
        *,
        kernel: Any = None,
        intercept: str = "free",
        class_weight: Any = None,
        tol: float = 1e-9,
        time_limit: float | None = None,
        memory_limit: float = DEFAULT_MEMORY_LIMIT,
        verbose: bool = False,
    ) -> None:
        self._store_arguments(locals())

    def _pose(self, X: Rows, y: Any, **options: Any) -> Pairs:
        options["class_weight"] = fold_class_weight(self.class_weight, y, options["sample_weight"])
        whole = isinstance(self.machine, Multiclass)
        pairs = formulate_pairs(partial(Primal, self.machine), X, y, whole=whole, **options)
        self.classes_, self.class_weight_ = pairs.classes, pairs.class_weights
        return pairs

    def decision_function(self, X: Any) -> Any:
        """Return a score for each class; the highest wins. For two classes it is their difference.

        A `Classifier` gives f for two classes, and else votes, with ties broken by the summed f.
        A `Multiclass` gives each class's f. If it has its own rule, the score is 1 for the class
        that the rule picks and else 0, and `solution_.decision_function` has the planes' f.
        """
        f = self._decision(X)
        if self._decisions is not None or not (first := self._whole[0]).is_multiclass:
            for solution in self._whole:
                solution.predictions(f[:0, 0])  # refuses a pair that has no classifier
            return f[:, 0] if f.shape[1] == 1 else votes(f, len(self.classes_), break_ties=True)
        if not first.predicts_largest_f:
            f = 1.0 * (first.predictions(f)[:, None] == self.classes_)
        return f[:, 1] - f[:, 0] if len(self.classes_) == 2 else f

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the class of each row."""
        scores = self.decision_function(X)
        return self.classes_[scores.argmax(axis=1) if scores.ndim == 2 else 1 * (scores > 0)]


class MachineRegressor(RegressorMixin, MachineEstimator):
    """A scikit-learn regressor from any machine for real targets. Its optimum is `solution_`.

    Args:
        machine: A `machines.Regressor`, with or without `terms`, such as `machines.EpsilonSVR()`.
        kernel, intercept, tol, time_limit, memory_limit, verbose: As in `MachineClassifier`.
    """

    kinds = (Regressor,)

    def __init__(
        self,
        machine: Machine,
        *,
        kernel: Any = None,
        intercept: str = "free",
        tol: float = 1e-9,
        time_limit: float | None = None,
        memory_limit: float = DEFAULT_MEMORY_LIMIT,
        verbose: bool = False,
    ) -> None:
        self._store_arguments(locals())

    def predict(self, X: Any) -> Vector:
        """Return f for each row."""
        return self._decision(X)[:, 0]


def _fields_of(value: Any) -> dict[str, Any]:
    """Return the parameters of a machine or a kernel. Anything else has none."""
    if not is_dataclass(value) or isinstance(value, type):
        return {}
    return {field.name: getattr(value, field.name) for field in fields(value) if field.init}


def _by_name(extra: Any, n: int) -> dict[str, NDArray[Any]] | None:
    """Return `extra` as arrays of n entries. With two levels of columns, the top one names them."""
    if extra is None:
        return None
    if isinstance(extra, Mapping):
        names = list(extra)
    elif hasattr(extra, "columns"):
        names = [name[0] if isinstance(name, tuple) else name for name in extra.columns]
    elif not (names := getattr(getattr(extra, "dtype", None), "names", [])):
        raise InputError("extra needs names. Give a dict, a DataFrame or a structured array.")
    arrays = {name: np.asarray(dense(extra[name])) for name in dict.fromkeys(names)}
    for name, values in arrays.items():
        if values.shape[:1] != (n,):
            raise InputError(
                f"X has {n} rows but extra[{name!r}] has shape {values.shape}. Give one entry for "
                "each row. In a search or a cross-validation, give extra as a DataFrame or a "
                "structured array, since scikit-learn does not split a dict with the folds."
            )
    return arrays
