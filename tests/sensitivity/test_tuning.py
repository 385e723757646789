import json
from dataclasses import dataclass, replace

import joblib
import matplotlib.pyplot as plt
import numpy as np
import pytest
from distributed import Client, LocalCluster, get_worker
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import make_classification
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, LeaveOneOut
from sklearn.svm import SVC, SVR
from support import blobs

import svmqp
from svmqp import estimators, machines
from svmqp.cli import main
from svmqp.sensitivity import fits
from svmqp.sensitivity import tune as search

KERNEL = svmqp.Gaussian(gamma=0.5)
GRID = {"gamma": [0.1, 1.0], "C": [10.0, 0.5]}


def rows(n, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    X[-3:] = X[:3]
    t = X[:, 0] * X[:, 1] + X[:, 2] + 0.5 * rng.normal(size=n)
    return X, np.where(t > 0.4, "yes", "no"), t


def mean_decision(model, X, y, sample_weight=None):
    return np.average(model.decision_function(X) ** 2, weights=sample_weight)


@pytest.mark.parametrize("scoring", [None, "roc_auc"])
def test_classification_scores_are_those_of_grid_search(scoring):
    X, y, _ = (part[3:] for part in rows(220))  # repeats on the margin would tie in the AUC
    ours = svmqp.tune(svmqp.KernelDual(X, y, kernel=KERNEL), GRID, cv=3, scoring=scoring)
    peer = GridSearchCV(SVC(tol=1e-9), GRID, cv=3, scoring=scoring).fit(X, y)
    assert ours.scores.T.ravel() == pytest.approx(peer.cv_results_["mean_test_score"], abs=1e-12)
    assert ours.best_params == peer.best_params_
    assert ours.best.decision_function(X) == pytest.approx(peer.decision_function(X), abs=1e-4)


def test_regression_by_groups_is_that_of_grid_search():
    X, _, t = rows(220)
    dual, groups = svmqp.Dual(machines.EpsilonSVR(), X, t, kernel=KERNEL), np.arange(220) % 7
    grid = {"epsilon": [0.1, 0.5]}
    ours = svmqp.tune(dual, grid, cv=GroupKFold(2), groups=groups)
    peer = GridSearchCV(SVR(tol=1e-9, gamma=0.5), grid, cv=GroupKFold(2)).fit(X, t, groups=groups)
    assert ours.scores == pytest.approx(peer.cv_results_["mean_test_score"], abs=1e-5)


@pytest.mark.parametrize("kind", machines.BUILT_IN.values())
def test_the_shared_gram_gives_what_refits_give(kind, monkeypatch):
    X, y, t = rows(200)
    y = {"Classifier": y, "Regressor": t + 100, "Detector": None}[kind.__mro__[1].__name__]
    name, weights = "nu" if hasattr(kind, "nu") else "C", np.arange(200) % 3
    train, test = np.arange(60, 200), np.arange(60)
    dual = svmqp.Dual(kind(), X, y, kernel=KERNEL, sample_weight=weights)
    monkeypatch.delattr(fits, "solve_on_own_engine")
    found = svmqp.tune(dual, {name: [0.3, 0.5]}, cv=[(train, test)], scoring=mean_decision)
    part = X[train], None if y is None else y[train]
    refit = svmqp.Dual(kind(**{name: 0.5}), *part, kernel=KERNEL, sample_weight=weights[train])
    expected = mean_decision(svmqp.solve(refit), X[test], None, weights[test])
    assert not found.failures
    assert found.scores[1] == pytest.approx(expected, rel=1e-8)


@settings(max_examples=4, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.sampled_from(["free", "none", "penalized"]))
def test_a_given_gram_and_little_memory_change_no_score(seed, intercept):
    X, y, _ = rows(200, seed)
    duals = [
        svmqp.KernelDual(KERNEL(X), y, kernel=svmqp.Precomputed(), intercept=intercept),
        svmqp.KernelDual(X, y, kernel=KERNEL, intercept=intercept, memory_limit=9e5),
    ]
    cv = [(np.arange(50), np.arange(50, 200))]
    a, b = (svmqp.tune(dual, {"C": [1, 5]}, cv=cv, scoring=mean_decision) for dual in duals)
    assert a.fold_scores == pytest.approx(b.fold_scores, rel=1e-8)


def test_class_weights_train_and_do_not_score():
    X, y, _ = rows(60)
    primal = svmqp.SoftMarginPrimal(X, y, class_weight={"yes": 3})
    peer = SVC(kernel="linear", class_weight={"yes": 3}, tol=1e-9)
    expected = GridSearchCV(peer, {"C": [0.1, 1]}, cv=3).fit(X, y).cv_results_["mean_test_score"]
    assert svmqp.tune(primal, {"C": [0.1, 1]}, cv=3).scores == pytest.approx(expected)


def test_leave_one_out_scores_all_predictions_at_once():
    X, _, t = rows(25)
    found = svmqp.tune(svmqp.Dual(machines.EpsilonSVR(), X, t, kernel=KERNEL), {"C": [2]}, cv="loo")
    peer = SVR(C=2, gamma=0.5, tol=1e-9)
    f = [peer.fit(X[a], t[a]).predict(X[b])[0] for a, b in LeaveOneOut().split(X)]
    assert found.best_score == pytest.approx(r2_score(t, f), abs=1e-5)


def test_ties_fall_as_in_grid_search():
    X, y, _ = rows(30)
    grid = {"gamma": [2.0, 1.0], "C": [3.0, 4.0]}
    found = svmqp.tune(svmqp.KernelDual(X, y, kernel=KERNEL), grid, cv=2)
    tied = replace(found, fold_scores=np.array([[[0.0], [1.0]], [[1.0], [0.0]]]))
    assert tied.best_params == {"gamma": 1.0, "C": 3.0}


def test_failed_cells_are_reported_and_drawn():
    X, y, _ = rows(40)
    dual = svmqp.Dual(machines.NuSVC(nu=0.3), X, y, kernel=KERNEL)
    found = svmqp.tune(dual, {"nu": [0.3, 1.0], "sigma": [1, 2]}, cv=2)
    assert np.isnan(found.scores).tolist() == [[False, False], [True, True]]
    assert "infeasible" in str(found) and "infeasible" in found.to_frame().error[3]
    assert len(found.to_dict()["failures"]) == 2
    ax = found.plot()
    assert ax.images[0].get_array().mask.sum() == 2 and ax.get_xlabel() == "sigma"
    plt.close(ax.figure)


def test_a_soft_margin_can_be_tuned_up_to_a_hard_one():
    X, y, _ = rows(40)
    found = svmqp.tune(svmqp.SoftMarginPrimal(X, y), {"C": [1, np.inf]}, cv=2)
    assert isinstance(found.failures[1,], svmqp.NotSeparableError)
    assert found.best.formulation.C == 1


def test_a_users_machine_is_tuned_and_a_lost_job_loses_one_cell(monkeypatch):
    @dataclass(frozen=True, kw_only=True)
    class Own(machines.CSVC):
        pass

    def dying(job, cells, run=search._run):
        if (1,) in cells:
            raise OSError("the worker is gone")
        return run(job, cells)

    X, y, _ = rows(30)
    grid = {"C": [1, 2, 3]}
    expected = svmqp.tune(svmqp.KernelDual(X, y), grid, cv=2).scores
    monkeypatch.setattr(search, "_run", dying)
    with joblib.parallel_config(backend="threading"):
        found = svmqp.tune(svmqp.Dual(Own(), X, y), grid, cv=2, n_jobs=2)
    assert list(found.failures) == [(1,)]
    assert found.scores[::2].tolist() == expected[::2].tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grid": {"nu": [0.1]}}, "Choose from"),
        ({"grid": {"C": 1}}, "list of values"),
        ({"grid": {"C": [-1]}}, "C must"),
        ({"cv": KFold(2)}, "Fold 0 leaves no row of class 0"),
        ({"cv": 1}, "cannot split"),
        ({"cv": [([0, 9], [1])]}, "row numbers"),
        ({"groups": [0] * 6}, "Only a splitter"),
        ({"scoring": "nice"}, "scikit-learn's names"),
        ({"scoring": "neg_log_loss"}, "Every cell failed"),
    ],
)
def test_bad_input_is_named(options, message):
    dual = svmqp.KernelDual(np.arange(6.0)[:, None], [0, 0, 0, 1, 1, 1])
    with pytest.raises(svmqp.InputError, match=message):
        svmqp.tune(dual, **{"grid": {"C": [1]}, "cv": 2} | options)


def test_what_cannot_be_tuned_says_why():
    X, y, _ = rows(20)
    with pytest.raises(svmqp.InputError, match="no default score"):
        svmqp.tune(svmqp.Dual(machines.OneClass(), X), {"nu": [0.5]})
    primal = svmqp.SoftMarginPrimal(X, y)
    with pytest.raises(svmqp.NotApplicableError, match="fixes its rows"):
        svmqp.tune(primal.modify({"up": primal.variables["w"] >= 0}), {"C": [1]})


def test_the_command_uses_libsvms_grid_and_saves_the_best(tmp_path, capsys):
    X, y, _ = rows(30)
    data, saved = tmp_path / "rows.csv", tmp_path / "best.npz"
    data.write_text("a,b,y\n" + "".join(f"{x[0]},{x[2]},{c}\n" for x, c in zip(X, y, strict=True)))
    words = ["tune", str(data), "--cv", "2", "--grid", "gamma=2^-1", "--json", "--save", str(saved)]
    assert main(words) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["grid"] == {"C": [2.0**k for k in range(-5, 16, 2)], "gamma": [0.5]}
    assert found["best_params"]["C"] == svmqp.load(saved).formulation.C
    data.write_text(data.read_text() + "1,2,7\n2,2,7\n")
    assert main(words) == 0
    assert json.loads(capsys.readouterr().out)["grid"] == found["grid"]


def test_a_score_does_not_depend_on_the_neighbours_where_f_is_rounding():
    X, y = blobs(200, 30)
    dual = svmqp.KernelDual(X, y, kernel=svmqp.Gaussian(gamma=8))
    grids = ({"C": [*before, 8]} for before in ([], [0.5, 2], [0.9, 1]))
    assert [svmqp.tune(dual, grid, scoring="roc_auc").scores[-1] for grid in grids] == [0.5] * 3
    with pytest.raises(svmqp.InputError, match="twice"):
        svmqp.tune(dual, {"C": [1], "machine__C": [2]})


@pytest.mark.parametrize(("n", "cv"), [(50, 3), (210, 3), (20, "loo")])
def test_balanced_is_worked_out_on_each_fold(n, cv):
    X, _, t = rows(n)
    y, grid = t > np.quantile(t, 0.8), {"C": [0.02, 1]}
    ours = svmqp.tune(svmqp.KernelDual(X, y, kernel=KERNEL, class_weight="balanced"), grid, cv=cv)
    model = estimators.SVC(gamma=0.5, class_weight="balanced")
    peer = GridSearchCV(model, grid, cv=LeaveOneOut() if cv == "loo" else cv).fit(X, y)
    assert ours.scores == pytest.approx(peer.cv_results_["mean_test_score"], abs=1e-12)


@pytest.mark.parametrize("n", [120, 240])
@pytest.mark.parametrize("kernel", [KERNEL, svmqp.Polynomial(2, offset=1)], ids=repr)
def test_tied_decision_values_stay_tied_in_any_grid(kernel, n):
    """On a lattice many held-out rows are on the margin, where f is ±1 but for rounding."""
    X, y, _ = rows(n)
    dual = svmqp.KernelDual(X[:, 1:].round(), y, kernel=kernel)

    def false_distinctions(model, X, y):
        f = model.decision_function(X)
        return len(set(f)) - len(set(f.round(8)))

    assert not svmqp.tune(dual, {"C": [1, 10]}, cv=3, scoring=false_distinctions).scores.any()
    grids = ({"C": [*before, 10]} for before in ([], [0.1], [3]))
    assert len({svmqp.tune(dual, grid, cv=3, scoring="roc_auc").scores[-1] for grid in grids}) == 1


def test_a_splitter_is_given_the_users_labels():
    class Recording(KFold):
        def split(self, X, y, groups):
            self.labels = y
            return super().split(X)

    (X, y, _), splitter = rows(30), Recording(2)
    svmqp.tune(svmqp.KernelDual(X, y), {"C": [1]}, cv=splitter)
    assert splitter.labels.tolist() == y.tolist()


@pytest.mark.filterwarnings("default")  # the cluster's own
def test_a_configured_dask_cluster_does_the_fits():
    def is_on_a_worker(model, X, y):
        return get_worker() is not None  # elsewhere it raises

    X, y, _ = rows(30)
    options = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=1, threads_per_worker=2, processes=False, **options) as cluster,
        Client(cluster),
        joblib.parallel_config(backend="dask"),
    ):
        found = svmqp.tune(svmqp.KernelDual(X, y), {"C": [1, 2]}, cv=2, scoring=is_on_a_worker)
    assert found.scores.tolist() == [1, 1]


@pytest.mark.parametrize("intercept", ["none", "free"])
@pytest.mark.parametrize("n", [90, 240])
def test_tiny_decision_values_keep_their_sign_and_rank(n, intercept):
    X, y = make_classification(n, 5, random_state=1)
    options = {"kernel": svmqp.Gaussian(gamma=100), "intercept": intercept}
    folds = list(KFold(3).split(X))
    fitted = [svmqp.solve(svmqp.KernelDual(X[train], y[train], **options)) for train, _ in folds]
    direct = [
        roc_auc_score(y[test], s.decision_function(X[test]))
        for s, (_, test) in zip(fitted, folds, strict=True)
    ]
    tuned = svmqp.tune(svmqp.KernelDual(X, y, **options), {"C": [1]}, cv=folds, scoring="roc_auc")
    assert tuned.scores[0] == pytest.approx(np.mean(direct), abs=1e-12)
