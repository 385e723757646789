"""A pipeline over two features, and where legends go."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_iris
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import svmqp
from svmqp import plots
from svmqp.estimators import SVC, SVR, OneClassSVM

X, y = load_iris(return_X_y=True, as_frame=True)
X.columns = ["a", "b", "c", "d"]


@pytest.fixture(autouse=True)
def closed():
    yield
    plt.close("all")


def test_the_regions_are_the_pipelines_predictions_in_the_features_own_units():
    rows = X.assign(site=np.resize(["x", "y", "y"], 150))
    first = make_column_transformer((OneHotEncoder(), ["site"]), remainder=StandardScaler())
    model = make_pipeline(first, SVC()).fit(rows, y)
    ax = plots.solution(model, rows, y, features=("d", "c"))
    mesh, dots = ax.collections[:2]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("d", "c")
    assert np.array_equal(dots.get_offsets(), X[["d", "c"]])
    corners = mesh.get_coordinates()
    d, c = ((corners[1:, 1:] + corners[:-1, :-1]) / 2)[::9, ::9].reshape(-1, 2).T
    grid = rows.iloc[[1] * len(d)].assign(a=X.a.median(), b=X.b.median(), c=c, d=d)
    shades = mesh.get_array()[::9, ::9].reshape(-1, 4)
    assert len({(k, *shade) for k, shade in zip(model.predict(grid), shades, strict=True)}) == 3


def test_every_kind_of_model():
    for model in SVC().fit(X, y), SVR().fit(X.to_numpy(), y), OneClassSVM().fit(X):
        assert len(plots.solution(model, features=(2, 3)).collections[1].get_offsets()) == 150
    assert plots.solution(make_pipeline(StandardScaler(), SVC()).fit(X, y)).get_ylabel() == "class"


def test_bad_features():
    model = make_pipeline(StandardScaler(), SVC()).fit(X, y)
    with pytest.raises(svmqp.InputError, match=r"two of \[a, b, c, d\]"):
        plots.solution(model, X, y, features=("a", "z"))
    with pytest.raises(svmqp.InputError, match="Give them too"):
        plots.solution(model, features=("a", "b"))


def test_a_legend_stays_inside_its_panel():
    figure, panels = plt.subplots(1, 2, figsize=(8, 3))
    plots.solution(SVC().fit(X[50:][["a", "b"]], y[50:]), panels[0])
    figure.draw_without_rendering()
    box, panel = panels[0].get_legend().get_window_extent(), panels[0].get_window_extent()
    assert panel.contains(*box.min) and panel.contains(*box.max)
