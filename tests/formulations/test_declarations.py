"""Each declaration on its own, since refinement would hide a wrong one."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.svm import SVC
from support import KERNELS, SIDES, blobs, formulate, textbook_gram

import svmqp

TIGHT = {"eps_abs": 1e-9, "eps_rel": 1e-9, "max_iter": 200_000}


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
@pytest.mark.parametrize("C", [2.0, None])
def test_raw_answer_is_libsvms_optimum(side, kernel, C):
    X, y = blobs(30, gap=1 if C else 3)
    weights = np.arange(30) % 3 + 0.5
    formulation = formulate(side, X, y, C, kernel=kernel, sample_weight=weights)
    raw = svmqp.solve(formulation, refine=False, solver_options=TIGHT)
    K = textbook_gram(kernel, X, X)
    peer = SVC(C=C or 1e6, kernel="precomputed", tol=1e-10).fit(K, y, weights)
    assert_allclose(raw.decision_function(X), peer.decision_function(K), rtol=1e-4, atol=1e-4)
    assert raw.support.tolist() == sorted(peer.support_)
    refined = svmqp.solve(formulation)
    for kind in ("values", "multipliers"):
        assert getattr(raw, kind).keys() == getattr(refined, kind).keys()
        for name, value in getattr(refined, kind).items():
            assert_allclose(getattr(raw, kind)[name], value, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("C", [1.0, None])
def test_zero_weight_excludes_a_row_from_the_declaration(side, C):
    X, y = [[9], [0], [1], [3], [4]], [-1, -1, -1, 1, 1]
    raw = svmqp.solve(formulate(side, X, y, C, sample_weight=[0, 1, 1, 1, 1]), refine=False)
    assert_allclose([*raw.w, raw.b], [1, -2], atol=1e-4)
    assert raw.roles[0] == "excluded"


@pytest.mark.parametrize("side", SIDES)
def test_problem_is_plain_cvxpy(side):
    formulation = formulate(side, *blobs(), 1.0)
    assert formulation.problem.is_qp()
    value = formulation.problem.solve(solver=cp.CLARABEL)
    assert value == pytest.approx(svmqp.solve(formulation).primal_objective, rel=1e-7)
    with pytest.raises(TypeError):
        formulation.variables["w"] = None


def test_raw_status_is_ours_not_the_solvers():
    raw = svmqp.solve(svmqp.KernelDual(*blobs()), refine=False, solver_options={"polishing": False})
    assert "solved" in raw.stages[0].outcome
    assert raw.status == "inaccurate"


@pytest.mark.parametrize("kernel", [svmqp.Linear(), svmqp.Linear(gamma=3, offset=2), KERNELS[2]])
def test_optimum_is_a_saddle_point_of_the_lagrangian(kernel):
    primal = svmqp.SoftMarginPrimal(*blobs(), kernel=kernel)
    s, rng = svmqp.solve(primal), np.random.default_rng(0)
    at = {"w": getattr(s, "w", s.w_features), "b": s.b, "alpha": s.alpha, "xi": s.xi}
    assert primal.lagrangian(**at) == pytest.approx(s.primal_objective, rel=1e-12)
    moved = {name: value + rng.random(np.shape(value)) for name, value in at.items()}
    assert primal.lagrangian(**moved | {"alpha": s.alpha}) > s.primal_objective
    assert primal.lagrangian(**at | {"alpha": moved["alpha"]}) < s.primal_objective
