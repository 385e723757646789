"""Plots show true positions, and users' text stays text."""

import math

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from drawing import HOSTILE, close_figures, drawn, scattered  # noqa: F401
from matplotlib.collections import LineCollection
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA
from sklearn.metrics.pairwise import chi2_kernel
from support import KERNELS, blobs, corners_of

import svmqp
from svmqp import plots
from svmqp.plots.style import leading_directions

pytestmark = pytest.mark.usefixtures("close_figures")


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


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("offset", [3, 1.7e9])
def test_leading_directions_are_principal_components(form, offset):
    X = blobs(d=5)[0] + offset
    found = leading_directions(form(X), 2, np.ones(len(X), dtype=bool))
    assert_allclose(np.abs(found.T), np.abs(PCA(2).fit(X - offset).components_), atol=1e-10)


@pytest.mark.parametrize("seed", range(4))
def test_nothing_is_clipped(seed):
    X, y = blobs(d=2, seed=seed)
    ax = svmqp.solve(svmqp.SoftMarginPrimal(X * [1 + seed / 5, 1], y)).plot()
    ax.figure.canvas.draw()
    assert all(ax.figure.bbox.contains(*corner) for corner in ax.get_tightbbox().corners())


def test_a_far_excluded_row_does_not_set_the_frame():
    X, y = blobs(d=2)
    X[0] = 999
    s = svmqp.solve(svmqp.SoftMarginPrimal(X, y, sample_weight=np.arange(len(y)) > 0))
    assert all(np.ptp(s.plot(view=view).get_xlim()) < 10 for view in ("auto", "decision"))


def test_a_users_kernel_is_not_asked_outside_the_data():
    X, y = blobs(d=2)
    s = svmqp.solve(svmqp.KernelDual(np.abs(X), y, kernel=chi2_kernel))
    assert len(scattered(drawn(s.plot()))) >= len(y)


def test_long_labels_stay_distinct_and_a_constant_f_is_named():
    labels = [f"The patient responded to treatment: {answer}" for answer in ("no", "yes")]
    s = svmqp.solve(svmqp.SoftMarginPrimal([[0, 0], [1, 1], [0, 1], [1, 0]], np.repeat(labels, 2)))
    texts = [text.get_text() for text in s.plot().get_legend().get_texts()]
    assert texts[0].endswith("no") and texts[1].endswith("yes") and "w = 0" in texts[-1]


@pytest.mark.parametrize("d", [2, 3])
def test_without_an_intercept_the_witness_is_the_origin(d):
    X, y = blobs(d=d, gap=6)
    pinned = svmqp.HardMarginPrimal(X + 30, y, intercept="none")
    with pytest.raises(svmqp.NotSeparableError, match="through the origin") as caught:
        svmqp.solve(pinned)
    (mean,) = (
        line for line in plots.witness(pinned, caught.value).lines if line.get_marker() == "+"
    )
    assert_allclose(mean.get_xydata(), 0, atol=1e-12)


def test_an_audit_shows_the_candidates_margins():
    primal = svmqp.SoftMarginPrimal(*blobs(d=2))
    s = svmqp.solve(primal)
    contours = svmqp.audit(primal, svmqp.Candidate(w=-2 * s.w, b=-2 * s.b)).plot().collections[-1]
    for line, level in zip(contours.get_paths(), (0.5, 0, -0.5), strict=True):
        assert_allclose(s.decision_function(line.vertices), level, atol=1e-9)


def test_a_modified_model_is_not_drawn_against_the_plain_conditions():
    with pytest.raises(svmqp.NotApplicableError):
        plots.complementarity(svmqp.solve(svmqp.KernelDual(*blobs()).modify()))


def test_a_formula_keeps_every_character_of_a_name():
    primal = svmqp.SoftMarginPrimal(*blobs())
    latex = primal.modify({"w_1 <= 0.5": primal.variables["w"][0] <= 0.5})._repr_latex_()
    assert r"\text{w}\_\text{1 }{\lt}\text{= 0.5}" in latex


@pytest.mark.parametrize("kernel", [svmqp.Polynomial(2), KERNELS[2]], ids=repr)
def test_lifted(kernel):
    s = svmqp.solve(svmqp.KernelDual(*blobs(d=2), kernel=kernel))
    ax, X = drawn(plots.lifted(s)), blobs(d=2)[0]
    lifted = np.column_stack([X, s.decision_function(X) - s.b]), [0, 0, 1]
    points, normal = (kernel.features(X), s.w_features) if kernel != KERNELS[2] else lifted
    *groups, plane = ax.collections
    shown = np.hstack([group._offsets3d for group in groups]).T
    assert_allclose(sorted(shown.tolist()), sorted(points.tolist()), atol=1e-12)
    assert ax.name == "3d" and len(corners_of(plane)) >= 3
    assert_allclose(corners_of(plane) @ normal + s.b, 0, atol=1e-12)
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
        first, second, *_ = drawn(ax).get_legend().get_texts()
        assert first.get_text() == f"class {HOSTILE[0]}"
        assert second.get_text() == r"class _\$\frac{\$"  # escaped, so not set as a formula
    names = [text.get_text() for text in drawn(path.plot(show="w")).get_legend().get_texts()]
    assert len(names) == d + 1
    assert {name.replace(r"\$", "$") for name in names} == {*frame.columns, "breakpoints"}
    ax = drawn(plots.kkt(s))
    assert ax.get_yscale() == "log"
    for line, residuals in zip(ax.lines, s.kkt.per_row.values(), strict=True):
        assert line.get_xydata().tolist() == [[i, r] for i, r in enumerate(residuals) if r]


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


@pytest.mark.parametrize("sign", [1, -1])
def test_a_long_tail_leaves_every_row_in_view(sign):
    x = sign * np.append(np.arange(100.0, 130), 1e6)
    s = svmqp.solve(svmqp.SoftMarginPrimal(x[:, None], np.abs(x) > 115))
    low, high = drawn(s.plot()).get_xlim()
    assert low < x.min() and x.max() < high
