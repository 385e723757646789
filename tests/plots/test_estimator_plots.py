"""Estimators, and more than two classes."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import sklearn.svm
from drawing import HOSTILE, close_figures, drawn, legend, scattered  # noqa: F401
from matplotlib.colors import to_rgba_array
from numpy.testing import assert_allclose
from sklearn.datasets import make_blobs
from support import blobs

import svmqp
from svmqp import estimators, plots
from svmqp.plots.style import palette
from svmqp.solving.pairing import formulate_pairs
from svmqp.solving.pairs import solve_pairs

pytestmark = [pytest.mark.usefixtures("close_figures"), pytest.mark.filterwarnings("error")]


def classes(count, d=2):
    return make_blobs(6 * count, d, centers=count, random_state=0)


def shown_classes(ax, count):
    """Each cell's centre, and the class whose colour it has."""
    mesh = ax.collections[0]
    corners = mesh.get_coordinates()
    centres = ((corners[1:, 1:] + corners[:-1, :-1]) / 2).reshape(-1, 2)[::37]
    shades = mesh.get_array().reshape(-1, 1, 4)[::37, :, :3]
    return centres, np.abs(shades - to_rgba_array(palette(count))[:, :3]).sum(axis=2).argmin(axis=1)


@pytest.mark.parametrize("name", ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"])
def test_an_estimator_is_drawn_as_its_solution_under_its_column_names(name):
    X, y = blobs(n=30, d=1 if "SVR" in name else 2)
    fitted = getattr(estimators, name)().fit(pd.DataFrame(X, columns=["$a$", "b"][: X.shape[1]]), y)
    ax, own = plots.solution(fitted), fitted.solutions_[0, 1].plot()
    assert_allclose(scattered(ax), scattered(own))
    assert legend(ax) == legend(own) and ax.get_xlabel() == r"\$a\$"
    assert plots.kkt(fitted).get_ylabel() == "KKT residual"


@pytest.mark.parametrize(("count", "break_ties"), [(3, True), (9, False)])
def test_regions_are_scikit_learns_predictions(count, break_ties):
    (X, y), options = classes(count), {"kernel": "linear", "break_ties": break_ties}
    names = np.array([f"{k}{HOSTILE[1]}" for k in range(count)])
    fitted = estimators.SVC(**options).fit(pd.DataFrame(X, columns=HOSTILE), names[y])
    ax = drawn(plots.solution(fitted))
    centres, shown = shown_classes(ax, count)
    theirs = sklearn.svm.SVC(tol=1e-9, **options).fit(X, y)
    assert np.mean(shown == theirs.predict(centres)) > 0.999  # a cell may lie on an edge
    assert sorted(scattered(ax).tolist()) == sorted(X.tolist())
    assert len(ax.collections[-1].get_offsets()) == len(theirs.support_)
    assert len(ax.texts) == (count if count > 7 else 0) and hasattr(fitted, "feature_names_in_")


def test_a_one_against_one_result_with_a_class_of_no_weight():
    X, y = classes(4)
    result = solve_pairs(formulate_pairs(svmqp.KernelDual, X, y, sample_weight=1.0 * (y != 1)))
    ax = plots.solution(result)
    centres, shown = shown_classes(ax, 3)
    assert (result.classes[shown] == result.predict(centres)).all()
    assert legend(ax)[:3] == ["class 0", "class 2", "class 3"]
    assert sorted(scattered(ax).tolist()) == sorted(X[y != 1].tolist())


def test_one_feature_gives_each_class_a_line():
    X, y = classes(3, d=1)
    shown = scattered(plots.solution(estimators.SVC().fit(X, y)))
    assert sorted(shown.tolist()) == sorted(np.column_stack([X, y]).tolist())


@pytest.mark.parametrize("name", ["SVC", "NuSVC"])
def test_more_features_show_each_rows_least_margin(name):
    X, y = classes(3, d=4)
    theirs = getattr(sklearn.svm, name)(tol=1e-9, decision_function_shape="ovo").fit(X, y)
    ab, ac, bc = theirs.decision_function(X).T
    least = np.choose(y, [np.minimum(ab, ac), np.minimum(-ab, bc), np.minimum(-ac, -bc)])
    shown = scattered(plots.solution(getattr(estimators, name)().fit(X, y)))
    assert_allclose(shown[shown[:, 1].argsort(), 0], least[y.argsort(kind="stable")], atol=1e-5)


def test_every_class_has_its_own_colour():
    assert all(len(set(palette(count))) == count for count in (2, 7, 8, 200))


def test_anything_else_is_refused_with_the_way_out():
    X, y = classes(3)
    for given, advice in [
        (estimators.SVR(), "Call fit first"),
        (sklearn.svm.SVC().fit(X, y), "from svmqp.estimators"),
        (svmqp.KernelDual(X, y > 0), "not solved"),
        (X, "not ndarray"),
    ]:
        with pytest.raises(svmqp.InputError, match=advice):
            plots.solution(given)
    with pytest.raises(svmqp.NotApplicableError, match=r"solutions_\[0, 1\]"):
        plots.complementarity(estimators.SVC().fit(X, y))
    assert not plt.get_fignums()
