import pickle
from dataclasses import dataclass

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import sklearn
from gallery import page
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, KFold, cross_validate
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler, scale
from sklearn.utils.estimator_checks import parametrize_with_checks

import svmqp
from svmqp import machines
from svmqp.estimators import SVC, MachineClassifier, MachineRegressor
from svmqp.solving.backend import Backend

rng = np.random.default_rng(0)
THREE = np.arange(36) % 3
X = rng.normal(size=(36, 2)) + np.array([[0, 0], [2, 0], [4, 1]])[THREE]
TWO, Z = THREE > 0, 1.0 * (X[:, 0] > 2)


def ridge(plane, rows, y):
    return plane.norm_squared + cp.sum_squares(cp.multiply(np.sqrt(rows.costs), y - plane.f))


@dataclass(frozen=True, kw_only=True)
class Squares(machines.Multiclass):
    C: float = 1.0

    def primal(self, planes, rows):
        cost = sum(ridge(plane, rows, 1.0 * (rows.y == k)) for k, plane in enumerate(planes))
        return machines.Declaration(cp.Minimize(cost))


@dataclass(frozen=True, kw_only=True)
class OwnRidge(machines.Regressor):
    C: float = 1.0

    def primal(self, plane, rows):
        return machines.Declaration(cp.Minimize(ridge(plane, rows, rows.y)))


class Hinge(machines.CSVC):
    terms = None


class OwnCSVC(machines.CSVC):
    pass


@parametrize_with_checks([MachineClassifier(Squares()), MachineRegressor(OwnRidge())])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", [machines.CSVC, OwnCSVC, Hinge])
def test_one_against_one_agrees_with_libsvm_and_runs_no_osqp(kind, monkeypatch):
    monkeypatch.setattr(Backend, "solve", lambda *a, **k: pytest.fail("OSQP ran"))
    options = {"class_weight": {0: 2, 1: 1, 2: 0.5}}
    ours = MachineClassifier(kind(C=2), kernel=svmqp.Gaussian(gamma=0.5), **options).fit(X, THREE)
    theirs = svm.SVC(C=2, gamma=0.5, tol=1e-10, break_ties=True, **options).fit(X, THREE)
    ours = pickle.loads(pickle.dumps(ours))
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-5)
    assert_array_equal(ours.predict(X), theirs.predict(X))
    assert ours.solutions_[1, 2].status == "optimal"


def test_a_regressor_agrees_with_ridge_and_keeps_names():
    frame = pd.DataFrame(X, columns=["a", "b"], index=np.arange(36) + 100)
    ours = MachineRegressor(OwnRidge(C=4), intercept="none").fit(frame, Z, 1 + THREE)
    theirs = Ridge(alpha=1 / 4, fit_intercept=False).fit(frame, Z, 1 + THREE)
    assert_allclose(ours.predict(frame), theirs.predict(frame), atol=1e-12)
    assert ours.solution_.to_frame().index.equals(frame.index)


def test_a_search_sets_the_fields_of_the_machine_and_the_kernel():
    model = MachineClassifier(machines.CSVC(), kernel=svmqp.Gaussian(gamma=1))
    assert {"machine__C": 1, "kernel__gamma": 1}.items() <= model.get_params().items()
    ours = GridSearchCV(model, {"kernel__gamma": [0.1, 9], "machine__C": [0.1, 9]}, cv=2)
    theirs = GridSearchCV(svm.SVC(tol=1e-10), {"gamma": [0.1, 9], "C": [0.1, 9]}, cv=2)
    scores = [s.fit(X, TWO).cv_results_["mean_test_score"].reshape(2, 2) for s in (ours, theirs)]
    assert_allclose(scores[0], scores[1].T)
    assert model.machine == machines.CSVC()
    assert model.set_params(machine__c=0.5, machine=page.Fair()).machine == page.Fair(c=0.5)
    with pytest.raises(svmqp.InputError, match=r"no parameter 'nu'.*\['C', 'c'\]"):
        model.set_params(machine__nu=0.5)


@pytest.mark.parametrize(
    ("machine", "y"),
    [
        (page.Twin(), TWO),
        (page.Ordinal(), THREE),
        *((page.CrammerSinger(), y) for y in (TWO, THREE)),
    ],
)
def test_a_multiclass_is_fitted_whole_and_predicts_by_its_rule(machine, y):
    y, options = np.array(["a", "b", "c"])[1 * y], {"intercept": "none", "class_weight": "balanced"}
    model = pickle.loads(pickle.dumps(MachineClassifier(machine, **options).fit(X, y)))
    expected = svmqp.solve(svmqp.Primal(machine, X, y, **options)).predict(X)
    scores = model.decision_function(X)
    assert_array_equal(model.predict(X), expected)
    assert_array_equal(
        model.classes_[scores.argmax(1) if scores.ndim > 1 else 1 * (scores > 0)], expected
    )


@pytest.mark.parametrize("machine", [Hinge(), page.CrammerSinger()])
def test_a_precomputed_kernel_with_a_class_of_no_weight(machine):
    y, K = np.where(np.arange(36) < 4, -1, THREE), X @ X.T
    given = MachineClassifier(machine, kernel=svmqp.Precomputed(), intercept="none")
    linear = clone(given).set_params(kernel=None).fit(X[4:], y[4:])
    assert_allclose(
        given.fit(K, y, y >= 0).decision_function(K), linear.decision_function(X), atol=1e-7
    )


def test_extra_is_sliced_by_pair():
    model = MachineClassifier(page.Fair()).fit(X, THREE, extra={"z": Z})
    rows = THREE != 1
    alone = svmqp.solve(svmqp.Primal(page.Fair(), X[rows], THREE[rows], extra={"z": Z[rows]}))
    assert_allclose(model.solutions_[0, 2].w, alone.w, atol=1e-9)


@pytest.mark.parametrize("table", ["frame", "structured"])
def test_extra_is_sliced_by_fold(table):
    P, folds = X**2, KFold(2)
    extra = pd.concat({"privileged": pd.DataFrame(P)}, axis=1)
    if table == "structured":
        extra = np.rec.fromarrays([P], dtype=[("privileged", float, 2)])
    pipeline = make_pipeline(StandardScaler(), MachineClassifier(page.SVMPlus()))
    params = {"machineclassifier__extra": extra}
    fits = cross_validate(pipeline, X, TWO, cv=folds, params=params, return_estimator=True)
    for fit, (rows, _) in zip(fits["estimator"], folds.split(X), strict=True):
        alone = svmqp.Primal(
            page.SVMPlus(), scale(X[rows]), TWO[rows], extra={"privileged": P[rows]}
        )
        assert_allclose(fit[-1].solution_.w, svmqp.solve(alone).w, atol=1e-9)


def test_a_pipeline_can_transform_the_unlabelled_rows():
    U = X[:7] + 1
    with sklearn.config_context(enable_metadata_routing=True):
        last = MachineClassifier(page.Universum()).set_fit_request(unlabelled=True)
        steps = [("scale", StandardScaler()), ("svm", last)]
        fit = Pipeline(steps, transform_input=["unlabelled"]).fit(X, THREE, unlabelled=U)
    for s in fit[-1].solutions_.values():
        assert_allclose(s.data.unlabelled, (U - X.mean(axis=0)) / X.std(axis=0))


def test_errors_name_the_cause():
    for model in (
        MachineClassifier(machines.EpsilonSVR()),
        MachineClassifier(machines.OneClass()),
        MachineClassifier(machines.CSVC),
        MachineRegressor(page.Ordinal()),
        MachineRegressor(SVC()),
    ):
        with pytest.raises(svmqp.InputError, match=r"takes an instance of a machines\."):
            model.fit(X, THREE)
    fair, frame = MachineClassifier(page.Fair()), pd.DataFrame(X, columns=["a", "b"])
    with pytest.raises(svmqp.InputError, match="does not split a dict"):
        cross_validate(fair, X, TWO, params={"extra": {"z": Z}}, error_score="raise")
    with pytest.raises(svmqp.InputError, match="needs names"):
        fair.fit(X, TWO, extra=Z)
    with pytest.raises(svmqp.InputError, match=r"classes 0 and 1: .*given no extra"):
        fair.fit(X, THREE)
    with pytest.raises(svmqp.InputError, match="same order"):
        MachineClassifier(page.Universum()).fit(frame, TWO, unlabelled=frame[["b", "a"]])


def test_a_time_limit_keeps_the_best_attempt():
    with pytest.warns(ConvergenceWarning):
        model = MachineClassifier(Hinge(), time_limit=1e-9).fit(X, THREE)
    assert model.fit_status_ == 1
    assert model.predict(X).shape == (36,)
