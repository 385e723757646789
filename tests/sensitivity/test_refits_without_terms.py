"""tune, leave_one_out and sweep on machines that state only their primal."""

from dataclasses import dataclass, replace

import joblib
import numpy as np
import pytest
from gallery import PRIMALS, page
from sklearn.metrics import f1_score
from sklearn.model_selection import KFold, StratifiedKFold

import svmqp
from svmqp import machines

rng = np.random.default_rng(0)
X = rng.normal(size=(30, 2))
y = np.where(X[:, 0] + 0.8 * rng.normal(size=30) > 0.2, "yes", "no")
z = 1.0 * (X[:, 0] + 0.3 * rng.normal(size=30) > 0)
GAUSSIAN = svmqp.Gaussian(gamma=0.5)
flowers, species = page.scale(page.flowers)[::8], np.array(["a", "b", "c"])[page.species[::8]]


@dataclass(frozen=True, kw_only=True)
class Plain(machines.CSVC):
    terms = None


@dataclass(frozen=True, kw_only=True)
class PlainSVR(machines.EpsilonSVR):
    terms = None


def refit(machine, X, y, rows, **options):
    extra = {name: values[rows] for name, values in options.pop("extra", {}).items()}
    return svmqp.solve(svmqp.Primal(machine, X[rows], y[rows], extra=extra, **options))


@pytest.mark.parametrize("name", PRIMALS)
def test_each_gallery_machine_is_tuned_as_by_refits(name):
    primal, key = PRIMALS[name], "gamma_A" if name == "semi" else "C"
    data, rows = primal.instance, np.arange(primal.instance.n)
    train, test = rows[rows % 3 == 0], rows[rows % 3 > 0]
    found = svmqp.tune(primal, {key: [0.5]}, cv=[(train, test)])
    options = {k: getattr(data, k) for k in ("kernel", "intercept", "extra", "unlabelled")}
    fit = refit(replace(primal.machine, **{key: 0.5}), data.X, data.targets, train, **options)
    assert found.best_score == np.mean(fit.predict(data.X[test]) == data.targets[test])


@pytest.mark.parametrize(
    ("side", "scoring", "options"),
    [
        (svmqp.Primal, "roc_auc", {}),
        (svmqp.Primal, None, {"intercept": "none"}),
        (svmqp.Dual, None, {"class_weight": "balanced", "sample_weight": np.arange(30) % 4}),
    ],
)
def test_the_c_svc_has_the_built_in_scores(side, scoring, options):
    grid = {"C": [0.05, 5], "gamma": [0.5, 60]}
    own, built_in = (
        svmqp.tune(side(machine, X, y, kernel=GAUSSIAN, **options), grid, cv=2, scoring=scoring)
        for machine in (Plain(), machines.CSVC())
    )
    np.testing.assert_allclose(own.fold_scores, built_in.fold_scores, atol=1e-12)
    np.testing.assert_allclose(own.best.decision_values, built_in.best.decision_values, atol=1e-9)


def test_regression_on_a_precomputed_kernel_in_parallel():
    K, kernel = np.exp(X @ X.T / 4), svmqp.Precomputed()
    with joblib.parallel_config(backend="threading"):
        own, built_in = (
            svmqp.tune(svmqp.Primal(m, K, X[:, 1], kernel=kernel), {"C": [1, 3]}, cv=2, n_jobs=2)
            for m in (PlainSVR(), machines.EpsilonSVR())
        )
    np.testing.assert_allclose(own.fold_scores, built_in.fold_scores, atol=1e-9)


def test_multiclass_folds_are_stratified():
    dual = svmqp.Dual(page.CrammerSinger(), flowers, species)
    expected = [
        f1_score(
            species[b],
            refit(dual.machine, flowers, species, a).predict(flowers[b]),
            average="macro",
        )
        for a, b in StratifiedKFold(2).split(flowers, species)
    ]
    assert svmqp.tune(dual, {"C": [1]}, cv=2, scoring="f1_macro").fold_scores.tolist() == [expected]
    with pytest.raises(svmqp.InputError, match="Fold 0 leaves no row of class 'a'"):
        svmqp.tune(dual, {"C": [1]}, cv=KFold(2))


def test_tuning_by_leave_one_out():
    own, built_in = (
        svmqp.tune(svmqp.Primal(m, X[:10], y[:10]), {"C": [2]}, cv="loo", scoring="roc_auc")
        for m in (Plain(), machines.CSVC())
    )
    assert own.best_score == built_in.best_score


def test_leave_one_out_of_the_fair_svm_equals_refits():
    rows, machine = np.arange(14, 26), page.Fair(c=0.02)
    full = refit(machine, X, y, rows, extra={"z": z})
    assert full.multipliers["above"] + full.multipliers["below"] > 0
    expected = [
        refit(machine, X, y, rows[rows != i], extra={"z": z}).decision_function(X[[i]])[0]
        for i in rows
    ]
    np.testing.assert_allclose(svmqp.leave_one_out(full).decision, expected, atol=1e-9)


@pytest.mark.parametrize("side", [svmqp.Primal, svmqp.Dual])
def test_leave_one_out_of_the_c_svc_has_the_built_in_values(side):
    K, weights = np.exp(X[:10] @ X[:10].T / 4), np.arange(1, 11) % 5
    options = {"kernel": svmqp.Precomputed(), "sample_weight": weights, "class_weight": "balanced"}
    own, built_in = (
        svmqp.leave_one_out(svmqp.solve(side(machine, K, y[:10], **options)))
        for machine in (Plain(), machines.CSVC())
    )
    np.testing.assert_allclose(own.decision, built_in.decision, atol=1e-9)
    assert (own.error, own.refits) == (built_in.error, 8)
    assert list(own.to_frame()) == list(built_in.to_frame())


def test_leave_one_out_has_a_column_for_each_plane():
    rows, machine = np.arange(len(species)), page.CrammerSinger()
    found = svmqp.leave_one_out(refit(machine, flowers, species, rows, intercept="none"))
    fit = refit(machine, flowers, species, rows[1:], intercept="none")
    np.testing.assert_allclose(found.decision[:1], fit.decision_function(flowers[:1]), atol=1e-9)
    assert found.error == np.mean(found.predictions != species)
    assert {"decision[c]", "full_decision[c]"} <= set(found.to_frame())
    assert "misclassification rate" in str(found)
    with pytest.raises(svmqp.InputError, match="only row of class 'c'"):
        svmqp.leave_one_out(refit(machine, flowers, species, rows[:8]))


def test_a_refit_that_fails_names_its_row():
    @dataclass(frozen=True, kw_only=True)
    class Even(Plain):
        def primal(self, plane, rows):
            if len(rows) % 2:
                raise svmqp.InputError("The rows come in pairs.")
            return super().primal(plane, rows)

    with pytest.raises(svmqp.InputError, match="Without row 0: The rows come in pairs"):
        svmqp.leave_one_out(svmqp.solve(svmqp.Primal(Even(), X, y)))


@pytest.mark.parametrize("machine", [machines.CSVC(), Plain()])
def test_sweep_meets_the_closed_form(machine):
    # Two rows of opposite labels have α = min(C, 1/d) and the objective 2α − dα², for d = 1 − K₁₂.
    dual = svmqp.Dual(machine, [[0.0], [1.0]], [0, 1], kernel=GAUSSIAN)
    table = svmqp.sweep(dual, {"C": [0.5, 10], "gamma": [1, 2]}, tol=1e-10)
    columns = "C gamma side objective relative_gap kkt support_size seconds error"
    assert list(table) == columns.split() and list(table.side) == ["primal", "dual"] * 4
    d = 1 - np.exp(-table.gamma)
    alpha = np.minimum(table.C, 1 / d)
    np.testing.assert_allclose(table.objective, 2 * alpha - d * alpha**2, rtol=1e-12)
    assert (table.support_size == 2).all() and (table.kkt < 1e-10).all() and not any(table.error)


def test_a_failed_cell_stops_no_sweep():
    table = svmqp.sweep(svmqp.SoftMarginPrimal(X, y), {"C": [np.inf, 1]})
    assert table.error.str.startswith("NotSeparableError").tolist() == [True, True, False, False]
    assert table.objective.isna().tolist() == [True, True, False, False]
    failed = svmqp.sweep(svmqp.Dual(machines.NuSVC(), X, y), {"nu": [1.0]})
    assert failed.error.str.startswith("InputError").all() and failed.support_size.isna().all()


@pytest.mark.parametrize("tool", [svmqp.tune, svmqp.sweep])
def test_bad_arguments(tool):
    with pytest.raises(svmqp.InputError, match="C must be"):
        tool(page.fair, {"C": [1, -1]})
    for option in ("n_jobs", "tol"):
        with pytest.raises(svmqp.InputError, match=f"{option} must be"):
            tool(page.fair, {"C": [1]}, **{option: 0})


def test_a_modified_model_must_be_written_as_a_machine():
    primal = svmqp.Primal(Plain(), X, y)
    modified = primal.modify({"up": primal.variables["w"] >= 0})
    for tool in (svmqp.tune, svmqp.sweep):
        with pytest.raises(svmqp.NotApplicableError, match="Write it as a machine"):
            tool(modified, {"C": [1]})
    with pytest.raises(svmqp.NotApplicableError, match="Write it as a machine"):
        svmqp.leave_one_out(svmqp.solve(modified))


@pytest.mark.parametrize("side", [svmqp.Primal, svmqp.Dual])
@pytest.mark.parametrize("unit", [1, 1e5 / 3])
def test_a_centred_constraint_does_not_pin_b(side, unit):
    rows = np.delete(np.arange(14, 26), 9)
    s = svmqp.solve(side(page.Fair(c=0.02 * unit), X[rows], y[rows], extra={"z": unit * z[rows]}))
    # The hinge loss is flat in b between two of its kinks, where as many rows pull each way.
    kinks = np.sort(s.data.y - X[rows] @ s.w)
    k = np.sum(y[rows] == "yes")
    np.testing.assert_allclose(s.b_interval, kinks[k - 1 : k + 1], atol=1e-9)
    assert s.b == pytest.approx(kinks[k - 1 : k + 1].mean(), abs=1e-9)
