"""What `audit` reads from a model: its answer, and settings that state another problem."""

import numpy as np
import pytest
from sklearn import svm
from sklearn.linear_model import SGDClassifier
from support import svmutil

import svmqp
from svmqp import Dual, Gaussian, Linear, Polynomial, audit, machines

RNG = np.random.default_rng(1)
Y = np.tile([1, 2, 2], 10)
X = RNG.normal(size=(30, 2)) + Y[:, None]
TARGETS, RBF = X[:, 0] + RNG.normal(size=30), Gaussian(gamma=0.5)
HINGE, SQUARED = machines.CSVC(), machines.CSVC(loss="squared_hinge")
LIBLINEAR, PLAIN = Dual(SQUARED, X, Y, intercept="penalized"), Dual(HINGE, X, Y, kernel=RBF)
WEIGHTED = Dual(HINGE, X, Y, kernel=RBF, class_weight={1: 1.001})
TUBE = Dual(machines.EpsilonSVR(C=1, epsilon=0.2), X, TARGETS, kernel=RBF)
NU = Dual(machines.NuSVC(nu=0.5), X, Y, kernel=RBF)


def fitted(model, problem):
    return model.fit(X, TARGETS if problem.instance.classes is None else Y)


@pytest.mark.parametrize(
    ("problem", "model", "codes"),
    [
        (LIBLINEAR, svm.LinearSVC(C=1000), "wrong_C"),
        (LIBLINEAR, svm.LinearSVC(C=1000, penalty="l1", max_iter=10**5), "wrong_C wrong_penalty"),
        (LIBLINEAR, svm.LinearSVC(intercept_scaling=1.001), "penalized_intercept"),
        (LIBLINEAR, svm.LinearSVC(fit_intercept=False), "no_intercept"),
        (LIBLINEAR, svm.LinearSVC(class_weight="balanced"), "wrong_weights"),
        (LIBLINEAR, svm.SVC(kernel="linear"), "plain_hinge free_intercept"),
        (PLAIN, svm.SVC(gamma=0.5, C=0.9999), "wrong_C"),
        (PLAIN, svm.SVC(gamma=0.5, class_weight={1: 0.9999}), "wrong_weights"),
        (WEIGHTED, svm.SVC(gamma=0.5), "weights_ignored"),
        (TUBE, svm.SVR(gamma=0.5, C=0.1, epsilon=0.1), "wrong_C wrong_epsilon"),
        (NU, svm.NuSVC(gamma=0.5, nu=0.5001), "wrong_nu"),
        (Dual(machines.HuberHinge(), X, Y), svm.SVC(kernel="linear"), "wrong_loss"),
        (Dual(HINGE, X, Y), SGDClassifier(loss="log_loss", alpha=1 / 30), "unmodelled_setting"),
        (
            Dual(HINGE, X, Y, kernel=Polynomial(2)),
            svm.SVC(kernel="poly", gamma=1, coef0=1),
            "wrong_degree wrong_offset",
        ),
    ],
    ids=lambda v: v if isinstance(v, str) else "",
)
def test_settings_that_state_another_problem_are_named(problem, model, codes):
    report = audit(problem, fitted(model, problem))
    assert not report.passed
    assert set(report.codes) - {"box_violated"} == set(codes.split())


@pytest.mark.parametrize(
    ("problem", "model"),
    [
        (
            Dual(SQUARED, X, Y, kernel=Linear(gamma=2, offset=18), intercept="none"),
            svm.LinearSVC(C=2, intercept_scaling=3),
        ),
        (PLAIN, svm.SVC(gamma=0.5, C=0.5, class_weight={1: 2, 2: 2})),
        (
            Dual(SQUARED, X, Y, intercept="penalized", class_weight="balanced"),
            svm.LinearSVC(class_weight="balanced"),
        ),
        (
            Dual(machines.QuantileRegression(C=2, tau=0.5), X, TARGETS),
            svm.SVR(kernel="linear", epsilon=0),
        ),
    ],
)
def test_the_same_problem_in_other_words_passes(problem, model):
    assert audit(problem, fitted(model, problem)).codes == ()


def test_class_weights_may_have_been_given_as_sample_weights():
    assert audit(WEIGHTED, svm.SVC(gamma=0.5).fit(X, Y, np.where(Y == 1, 1.001, 1)))


def test_an_unknown_parameter_is_named():
    class Tuned(svm.SVC):
        def __init__(self, patience=1):
            super().__init__(gamma=0.5)
            self.patience = patience

    with pytest.warns(UserWarning, match="patience"):
        assert audit(PLAIN, Tuned().fit(X, Y))


@pytest.mark.parametrize(
    ("problem", "y", "flags", "codes"),
    [
        (PLAIN, Y, "", ()),
        (PLAIN, Y, "-c 0.9999", ("wrong_C",)),
        (PLAIN, Y, "-w1 0.9999", ("wrong_weights",)),
        (WEIGHTED, Y, "-w1 1.001", ()),
        (WEIGHTED, Y, "", ("weights_ignored",)),
        (Dual(HINGE, X, -Y, kernel=RBF), -Y, "", ()),
        (NU, Y, "-s 1", ()),
        (Dual(machines.OneClass(nu=0.5), X, kernel=RBF), Y, "-s 2", ()),
        (TUBE, TARGETS, "-s 3 -p 0.2", ()),
        (Dual(machines.NuSVR(C=1, nu=0.5), X, TARGETS, kernel=RBF), TARGETS, "-s 4", ()),
    ],
    ids=lambda v: v if isinstance(v, str) else "",
)
def test_libsvm_in_memory(problem, y, flags, codes):
    assert audit(problem, svmutil.svm_train(y, X, f"-g 0.5 -e 1e-7 -q {flags}")).codes == codes


def test_libsvm_precomputed_and_loaded(tmp_path):
    K = X @ X.T
    rows = np.column_stack([np.arange(1, 31), K]).tolist()
    model = svmutil.svm_train(Y.tolist(), rows, "-t 4 -e 1e-7 -q")
    assert audit(Dual(HINGE, K, Y, kernel=svmqp.Precomputed()), model)
    svmutil.svm_save_model(str(tmp_path / "m"), model)
    with pytest.raises(svmqp.InputError, match="read_libsvm_model"):
        audit(PLAIN, svmutil.svm_load_model(str(tmp_path / "m")))


def test_a_model_file_that_counts_features_from_zero(tmp_path):
    (tmp_path / "m").write_text(
        "svm_type c_svc\nkernel_type linear\nnr_class 2\ntotal_sv 2\nrho -2\nlabel 1 2\nnr_sv 1 1\n"
        "SV\n0.5 0:1 1:5 \n-0.5 0:3 1:5 \n"
    )
    primal = svmqp.SoftMarginPrimal([[1, 5], [3, 5]], [1, 2])
    assert audit(primal, svmqp.read_libsvm_model(tmp_path / "m"), tol=1e-12)


def test_svdd_survives_its_model_file(tmp_path):
    ball = Dual(machines.SVDD(C=0.1), X, kernel=RBF)
    svmqp.write_libsvm_model(svmqp.solve(ball), tmp_path / "m")
    assert audit(ball, svmqp.read_libsvm_model(tmp_path / "m"), tol=1e-9)


def test_a_negated_nu_svc_has_its_labels_flipped():
    model = svm.NuSVC(gamma=0.5, tol=1e-7).fit(X, Y)
    model.dual_coef_, model.intercept_ = -model.dual_coef_, -model.intercept_
    assert audit(NU, model).codes == ("labels_flipped",)


@pytest.mark.parametrize(
    ("solver", "bias", "codes"),
    [
        ("L2R_L2LOSS_SVC", 1, ()),
        ("L2R_L2LOSS_SVC", 2, ("penalized_intercept",)),
        ("L2R_L1LOSS_SVC_DUAL", 1, ("plain_hinge",)),
        ("L2R_LR", 1, ("unmodelled_setting",)),
    ],
)
def test_a_liblinear_file_states_its_loss_and_intercept(solver, bias, codes, tmp_path):
    """On x = ±1, ½w² + 2C(1 − w)² is least at w = 4C/(1 + 4C)."""
    (tmp_path / "m").write_text(
        f"solver_type {solver}\nnr_class 2\nlabel 1 -1\nnr_feature 1\nbias {bias}\nw\n0.5 \n0 \n"
    )
    squared = machines.CSVC(C=0.25, loss="squared_hinge")
    problem = Dual(squared, [[1], [-1]], [1, -1], intercept="penalized")
    assert audit(problem, svmqp.read_liblinear_model(tmp_path / "m")).codes == codes


def test_a_large_C_stands_for_a_hard_margin():
    hard = svmqp.HardMarginPrimal([[0], [1]], [0, 1])  # both α are 2
    for C, codes in ((1e10, ()), (1.9999, ("wrong_C",))):
        assert audit(hard, svm.SVC(kernel="linear", C=C).fit([[0], [1]], [0, 1])).codes == codes
