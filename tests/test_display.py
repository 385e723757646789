"""Plots show true positions, and users' text stays text."""

import io
import math

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from matplotlib.collections import LineCollection, PathCollection
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA
from support import KERNELS, blobs

import svmqp
from svmqp import plots
from svmqp.plots.style import leading_coordinates

matplotlib.use("agg")
HOSTILE = ["<script>alert(1)</script>", r"_$\frac{$"]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def drawn(ax):
    ax.figure.savefig(io.BytesIO(), dpi=30)
    return ax


def scattered(ax):
    return np.vstack([c.get_offsets() for c in ax.collections if isinstance(c, PathCollection)])


def test_slack_runs_from_each_row_to_its_own_margin():
    X, y = blobs(d=2)
    s, ax = svmqp.solve(svmqp.SoftMarginPrimal(X, y)), plt.subplots()[1]
    assert drawn(s.plot(ax=ax)) is ax
    assert sorted(scattered(ax).tolist()) == sorted(X.tolist())
    (lines,) = (c for c in ax.collections if type(c) is LineCollection)
    assert_allclose(s.decision_function(np.array(lines.get_segments())[:, 1]), y[s.xi > 0])


@pytest.mark.parametrize("d", [1, 5])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("kernel", KERNELS[:3:2], ids=repr)
def test_other_widths_show_the_true_decision_value(d, form, kernel):
    X, y = blobs(d=d)
    s = svmqp.solve(svmqp.KernelDual(form(X), y, kernel=kernel))
    assert_allclose(np.sort(scattered(drawn(s.plot()))[:, 1]), np.sort(s.decision_function(X)))


def test_leading_coordinates_are_principal_components():
    X = blobs(d=5)[0] + 3
    assert_allclose(np.abs(leading_coordinates(X, 2)), np.abs(PCA(2).fit_transform(X)), atol=1e-10)


@pytest.mark.parametrize("kernel", [svmqp.Polynomial(2), KERNELS[2]], ids=repr)
def test_lifted(kernel):
    s = svmqp.solve(svmqp.KernelDual(*blobs(d=2), kernel=kernel))
    assert drawn(plots.lifted(s)).name == "3d"
    with pytest.raises(svmqp.InputError, match="3-D axes"):
        plots.lifted(s, plt.subplots()[1])


@pytest.mark.parametrize("d", [2, 4])
def test_every_plot_draws_hostile_text_as_text(d):
    X, y = blobs(d=d, gap=0.5)
    frame = pd.DataFrame(X, columns=[*HOSTILE, "c", "d"][:d])
    labels = np.where(y > 0, *HOSTILE)
    primal, hard = svmqp.SoftMarginPrimal(frame, labels), svmqp.HardMarginPrimal(frame, labels)
    s, path = svmqp.solve(primal), svmqp.regularization_path(primal, 0.1, math.inf)
    with pytest.raises(svmqp.NotSeparableError) as caught:
        svmqp.solve(hard)
    for ax in (
        s.plot(),
        plots.complementarity(s),
        svmqp.compare(s, s).plot(),
        path.plot(),
        svmqp.audit(primal, svmqp.Candidate(w=s.w, b=1)).plot(),
        plots.witness(hard, caught.value),
        svmqp.solve(primal.modify()).plot(),
    ):
        assert drawn(ax).get_legend().get_texts()[0].get_text() == f"class {HOSTILE[0]}"
    assert len(drawn(path.plot(show="w")).get_legend().get_texts()) == d + 1
    assert drawn(plots.kkt(s)).get_yscale() == "log"


def test_tables_escape_text():
    X, y = blobs(d=2)
    primal = svmqp.SoftMarginPrimal(pd.DataFrame(X, columns=HOSTILE), np.where(y > 0, *HOSTILE))
    s = svmqp.solve(primal)
    modified = primal.modify({HOSTILE[0]: primal.variables["w"] >= 0})
    for result in (s, svmqp.solve(modified)):
        assert "<script" not in result._repr_html_() and "&lt;script" in result._repr_html_()
    assert "<" not in modified._repr_latex_()
    for result in (svmqp.compare(s, s), svmqp.certify(s), svmqp.audit(primal, s)):
        assert result._repr_html_().startswith("<table") and "color:inherit" in result._repr_html_()


def test_formulas_follow_the_variant():
    X, y = blobs()
    assert r"\le C" in svmqp.KernelDual(X, y)._repr_latex_()
    squared = svmqp.KernelDual(X, y, loss="squared_hinge", intercept="none")._repr_latex_()
    assert r"\alpha_i^2" in squared and r"\le C" not in squared and "= 0" not in squared
    assert r"\xi" not in svmqp.HardMarginPrimal(X, y)._repr_latex_()


def test_frame_keeps_the_index_also_through_a_file(tmp_path):
    X = pd.DataFrame({"x": [0, 1, 3, 4]}, index=list("pqrs"))
    s = svmqp.solve(svmqp.SoftMarginPrimal(X, list("aabb")))
    s.save(tmp_path / "s.npz")
    for frame in (s.to_frame(), svmqp.load(tmp_path / "s.npz").to_frame()):
        row = frame.loc["r"]
        assert (row["label"], row["role"], row["alpha"]) == ("b", "free", pytest.approx(0.5))
