"""From a failed case to the line at fault: shrinking, time limits, and causes across a kit."""

import threading
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from sklearn.base import BaseEstimator
from toy_solvers import smo, smo_iterates

import svmqp
from svmqp import Candidate, testing
from svmqp.machines import BUILT_IN

BUGS = [
    "stale gradient",
    "wrong working set",
    "no unshrinking",
    "skipped last row",
    "b averaged over all support vectors",
]
EASY = testing.cases("easy", "soft")


def named(name, machine="CSVC"):
    return next(c for c in testing.cases(machine=machine) if c.id.endswith(name))


def answer_on(case, **changes):
    optimum = replace(case, **changes).optimum
    return Candidate(dual_coef=optimum.dual_coef, b=optimum.b)


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_fails_and_shrinks_to_ten_rows(bug):
    fit = partial(smo, bug=bug, steps=2000)
    failed = testing.check_solver(fit, EASY, diagnose=False).failures[0].case
    small = testing.shrink(fit, failed, time_limit=np.inf)
    assert len(small.X) <= 10 < len(failed.X)
    assert not testing.check_solver(fit, [small], diagnose=False)
    assert testing.check_solver(smo, [small])


@pytest.mark.parametrize("machine", ["CSVC", "NuSVR", "OneClass"])
def test_pasted_code_rebuilds_the_case(machine):
    case, names = named("gaussian", machine), {}
    exec(case.to_python(), names)
    pasted = names["case"]
    assert (pasted.machine, pasted.kernel, pasted.tags) == (case.machine, case.kernel, case.tags)
    assert np.array_equal(pasted.optimum.dual_coef, case.optimum.dual_coef)


def test_pasted_code_has_the_optimum_in_fractions():
    assert "dual_coef = [-1/8, 1/8, 1/8, -1/8]" in named("xor").to_python()


def test_a_crash_shrinks_to_the_same_crash():
    def fit(case):
        if len(case.X) < 4:
            raise KeyError("too few")
        return [][0] if len(case.X) >= 7 else case.optimum

    assert len(testing.shrink(fit, named("overlap")).X) == 7


def test_a_passing_case_is_not_shrunk():
    with pytest.raises(svmqp.InputError, match="nothing to shrink"):
        testing.shrink(smo, named("overlap"))


def test_a_loop_is_stopped_and_its_line_named():
    threads = []

    def endless(case):
        threads.append(threading.current_thread())
        while True:
            pass

    (verdict,) = testing.check_solver(endless, EASY[:1], timeout=0.2)
    assert (verdict.outcome, verdict.codes) == ("crashed", ("timeout",))
    assert "in endless at line" in verdict.message and "test_debugging.py" in verdict.message
    threads[0].join(30)
    assert not threads[0].is_alive()


def test_a_hang_is_no_refusal_of_inseparable_classes():
    def endless(case):
        while True:
            pass

    assert not testing.check_solver(endless, [named("not_separable")], timeout=0.1)


@pytest.mark.parametrize("machine", BUILT_IN)
def test_some_easy_cases_begin_and_end_with_support_vectors(machine):
    cases = [case for case in testing.cases("easy", machine=machine) if "ends_" in case.id]
    assert len(cases) == 3
    for case in cases:
        assert {0, len(case.X) - 1} <= set(case.optimum.support), case.id


def test_alpha_without_b_is_judged_on_the_primal_too():
    """On x = ±1, α = ½ − t misses the dual by 4t², but the primal by about 8Ct."""
    problem = svmqp.KernelDual([[-1], [1]], [0, 1], C=1)
    report = svmqp.audit(problem, Candidate(alpha=[0.49, 0.49]))
    assert report.dual_suboptimality == pytest.approx(4e-4)
    assert report.primal_suboptimality == pytest.approx((0.98**2 / 2 + 0.04) / 0.5 - 1)
    assert not report


def test_rounded_output_is_named_on_the_whole_kit():
    def fit(case):
        best = case.optimum
        return Candidate(dual_coef=best.dual_coef.round(4), b=round(best.b, 4))

    assert testing.check_solver(fit, EASY, tol=1e-6).codes == {"rounded_output"}


@pytest.mark.parametrize("machine", ["CSVC", "EpsilonSVR"])
def test_standardized_features_are_named(machine):
    def fit(case):
        return answer_on(case, X=(case.X - case.X.mean(axis=0)) / case.X.std(axis=0, ddof=1))

    cases = testing.cases("easy", "gaussian", machine=machine)
    assert testing.check_solver(fit, cases).codes == {"standardized_features"}


def test_float32_data_is_named():
    case = named("gaussian")
    case = replace(case, X=case.X + 1e6)
    answer = answer_on(case, X=case.X.astype(np.float32).astype(float))
    assert svmqp.audit(case.formulation, answer).codes == ("float32_data",)


def test_a_cause_that_one_case_alone_shows_is_not_named():
    def fit(case):
        return answer_on(case, C=case.C / 3 if case.id == "overlap" else case.C)

    assert testing.check_solver(fit, EASY[:1]).codes == {"wrong_C"}
    (failure,) = testing.check_solver(fit, EASY).failures
    assert failure.codes == ("not_converged",) and "unexplained" in failure.message


def test_a_fixed_C_is_named_though_it_is_right_on_some_cases():
    failures = testing.check_solver(partial(answer_on, C=1.0), EASY).failures
    assert [verdict.codes[0] for verdict in failures] == ["wrong_C"] * 5


def test_the_audit_s_table_puts_each_row_beside_the_optimum():
    problem = svmqp.KernelDual([[-1], [1], [3]], [0, 1, 1], C=1)
    frame = svmqp.audit(problem, Candidate(alpha=[0.25, 0, 0.25], b=0.5)).to_frame()
    assert frame["alpha"].tolist() == [0.25, 0, 0.25]
    assert frame["optimal_alpha"].tolist() == pytest.approx([0.5, 0.5, 0])
    assert frame["decision"].tolist() == pytest.approx([-0.5, 1.5, 3.5])
    assert frame["optimal_decision"].tolist() == pytest.approx([-1, 1, 3])
    assert (frame["role"] == frame["optimal_role"]).tolist() == [True, False, False]


@pytest.mark.parametrize("scale", [1, 2])
def test_any_model_with_coef_and_intercept_is_a_plane(scale):
    class Foreign(BaseEstimator):
        coef_, intercept_, dual_coef_ = np.array([[scale]]), 0.0, np.array([[0.5, 0.5]])

    assert svmqp.audit(svmqp.KernelDual([[-1], [1]], [0, 1], C=1), Foreign()).passed == (scale == 1)


def test_time_to_reads_the_stated_seconds():
    problem = svmqp.SoftMarginPrimal([[-1], [1]], [0, 1], C=1)
    steps = [Candidate(w=[w], b=0, seconds=t) for w, t in ((2, 0.1), (1.01, 0.3), (1.1, 0.7))]
    trace = svmqp.trace(problem, steps)
    assert trace.seconds.tolist() == [0.1, 0.3, 0.7]
    assert [trace.time_to(error) for error in (4, 0.03, 0.01)] == [0.1, 0.3, None]
    assert trace.first_bad_step == 3
    with pytest.raises(svmqp.NotApplicableError, match="no times"):
        svmqp.trace(problem, [Candidate(w=[1], b=0)]).time_to(1e-3)


def test_generators_and_osqp_are_timed_and_plotted():
    case = named("overlap_small_C")
    traces = [svmqp.trace(case.formulation, solver) for solver in (smo_iterates(case), "OSQP")]
    for trace in traces:
        assert trace.seconds[0] > 0 and (np.diff(trace.seconds) > 0).all()
    assert traces[0].first_bad_step is None
    figure = pytest.importorskip("matplotlib.figure").Figure()
    ax = svmqp.plots.trace(*traces, x="seconds", show="kkt", ax=figure.subplots())
    assert ax.get_xlabel() == "seconds"
    assert np.array_equal(ax.lines[0].get_xdata(), traces[0].seconds)


def test_first_bad_step_finds_where_alpha_leaves_its_box():
    case = named("overlap")
    steps = [*smo_iterates(case, "second variable not clipped", steps=100)]
    alphas = [case.y * step.dual_coef for step in steps]
    first = next(k for k, a in enumerate(alphas, 1) if a.min() < -1e-6 or a.max() > case.C + 1e-6)
    assert svmqp.trace(case.formulation, steps).first_bad_step == first


def test_alpha_by_name_is_judged_on_the_primal_too():
    problem = svmqp.KernelDual([[-1], [1]], [0, 1], C=1)
    assert not svmqp.audit(problem, Candidate(values={"alpha": [0.49, 0.49]}))
    assert svmqp.audit(problem, Candidate(values={"alpha": [0.5, 0.5]}))


@pytest.mark.parametrize("machine", BUILT_IN)
def test_the_optimal_dual_variables_pass_by_name(machine):
    dual = named("ends_gaussian", machine).formulation.dual()
    values = svmqp.solve(dual).values
    assert svmqp.audit(dual, Candidate(values={k: values[k] for k in dual.variables}), tol=1e-8)


def test_the_table_of_a_modified_dual_has_the_candidate_s_alpha():
    dual = svmqp.KernelDual([[-1], [1]], [0, 1], C=1)
    capped = dual.modify({"cap": dual.variables["alpha"] <= 0.4})
    frame = svmqp.audit(capped, Candidate(alpha=[0.3, 0.3])).to_frame()
    assert frame["alpha"].tolist() == [0.3, 0.3]


def test_an_answer_of_zeros_is_not_called_rounded():
    zeros = Candidate(alpha=np.zeros(len(named("tiny_C").y)), b=0)
    assert "rounded_output" not in svmqp.audit(named("tiny_C").formulation, zeros).codes


def test_values_of_C_that_follow_no_rule_are_not_named():
    def fit(case):
        return answer_on(case, C=case.C / 1.7 ** (1 + ids.index(case.id)))

    cases = [case for case in EASY if case.id != "separable"]
    ids = [case.id for case in cases]
    assert "wrong_C" not in testing.check_solver(fit, cases).codes
    assert "wrong_C" in testing.check_solver(lambda c: answer_on(c, C=c.C / len(c.y)), cases).codes


def test_a_case_of_lists_and_text_labels_shrinks():
    case = replace(EASY[0], X=EASY[0].X.tolist(), y=["ab"[int(y > 0)] for y in EASY[0].y])
    assert len(testing.shrink(lambda c: Candidate(alpha=np.zeros(len(c.y))), case).X) == 2
