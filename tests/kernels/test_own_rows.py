"""A callable kernel gets the user's own kind of rows. Each problem here has f = x − 2."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from pytest import approx

import svmqp
from svmqp import machines
from svmqp.estimators import SVC, SVR, OneClassSVM
from svmqp.solving.pairing import formulate_pairs
from svmqp.solving.pairs import solve_pairs

X, Y, F = np.array([[0.0], [1], [3], [4]]), [0, 0, 1, 1], [-2, -1, 1, 2]
WORDS = ["b", "ab", "aaab", "aaaab"]


def letters(A, B):
    return np.array([[sum(a.count(c) * b.count(c) for c in "ab") for b in B] for a in A])


def by_len(A, B):
    return np.outer([len(a) for a in A], [len(b) for b in B])


def of_type(kind, product):
    def kernel(A, B):
        assert type(A) is type(B) is kind
        return product(A, B)

    return kernel


def solved(rows=WORDS, kernel=letters):
    return svmqp.solve(svmqp.KernelDual(rows, Y, kernel=kernel))


CASES = {
    "csr_matrix": (sp.csr_matrix(X), lambda A, B: (A * B.T).toarray()),
    "csc_matrix": (sp.csc_matrix(X), lambda A, B: A * B.T),
    "csr_array": (sp.csr_array(X), lambda A, B: A @ B.T),
    "list": (WORDS, letters),
    "tuple": (tuple(WORDS), letters),
    "text array": (np.array(WORDS), letters),
    "Series": (pd.Series(WORDS, index=[9, 7, 5, 3]), letters),
    "ragged": ([[], [1], [1, 2, 3], [1, 2, 3, 4]], by_len),
    "sets": ([set(range(k)) for k in (0, 1, 3, 4)], by_len),
    "images": (X.reshape(4, 1, 1), lambda A, B: np.einsum("iab,jab->ij", A, B)),
    "row numbers": (np.arange(4)[:, None], lambda A, B: X[A[:, 0]] @ X[B[:, 0]].T),
    "text table": (pd.DataFrame({"word": WORDS}), lambda A, B: letters(A.word, B.word)),
    "number table": (pd.DataFrame({"x": X[:, 0]}), lambda A, B: np.outer(A["x"], B["x"])),
}


@pytest.mark.parametrize("rows, product", CASES.values(), ids=CASES)
def test_the_kernel_gets_the_type_that_was_passed(rows, product):
    kernel = of_type(type(rows), product)
    assert solved(rows, kernel).decision_function(rows) == approx(F)
    assert SVC(kernel=kernel).fit(rows, Y).decision_function(rows) == approx(F)
    assert svmqp.check_mercer(kernel, rows)


@pytest.mark.parametrize("rows", [X.tolist(), pd.DataFrame(X), X.astype(int), sp.csr_matrix(X)])
def test_a_kernel_written_for_float64_arrays_still_gets_them(rows):
    def kernel(A, B):
        assert A.dtype == B.dtype == float and not sp.isspmatrix(A)
        return A @ B.T

    assert solved(rows, kernel).decision_function(rows) == approx(F)


def test_strings_go_through_the_tools():
    s, numbers = solved(), svmqp.solve(svmqp.KernelDual(X, Y))
    primal = svmqp.solve(svmqp.SoftMarginPrimal(list(WORDS), Y, kernel=letters))
    assert primal.decision_function(["aab", "aaaaab"]) == approx([0, 3], abs=1e-9)
    assert s.support_vectors == ["ab", "aaab"] and s.alpha_unique and "optimal" in str(s)
    proof = svmqp.certify(s)
    assert proof.lower <= 0.5 <= proof.upper and proof.relative_gap < 1e-9
    assert svmqp.audit(s.formulation, primal).passed and svmqp.compare(s, primal)
    assert not svmqp.audit(s.formulation, svmqp.Candidate(alpha=s.alpha / 2, b=-1)).passed
    assert svmqp.leave_one_out(s).decision == approx(svmqp.leave_one_out(numbers).decision)
    scores = [svmqp.tune(each.formulation, {"C": [0.1, 9]}, cv=2).scores for each in (s, numbers)]
    assert scores[0] == approx(scores[1])
    assert list(pickle.loads(pickle.dumps(s)).predict(WORDS)) == Y


@pytest.mark.parametrize("name", ["list", "csr_matrix", "text table"])
def test_pairs_and_estimators(name):
    (rows, kernel), y = CASES[name], [0, 1, 2, 2]
    pairs = formulate_pairs(partial(svmqp.Dual, machines.CSVC(C=9)), rows, y, kernel=kernel)
    assert list(solve_pairs(pairs).predict(rows)) == y
    model = SVC(C=9, kernel=kernel).fit(rows, y)
    assert list(model.predict(rows)) == y and svmqp.audit_model(model, rows, y).passed
    assert type(model.support_vectors_) is type(rows)
    assert SVR(C=9, epsilon=0, kernel=kernel).fit(rows, F).predict(rows) == approx(F)


def test_a_detector_on_strings():
    counts = np.column_stack([X, np.ones(4)])
    expected = OneClassSVM(kernel="linear").fit(counts).decision_function(counts)
    assert OneClassSVM(kernel=letters).fit(WORDS).decision_function(WORDS) == approx(expected)


def test_a_saved_file_keeps_the_kind_of_matrix(tmp_path):
    rows = sp.csr_matrix([[2.0, 1], [0, 3]])
    kernel = CASES["csr_matrix"][1]
    svmqp.solve(svmqp.KernelDual(rows, [0, 1], 10, kernel=kernel)).save(tmp_path / "s.npz")
    s = svmqp.load(tmp_path / "s.npz", kernel=kernel)
    assert s.alpha == approx([0.25, 0.25]) and s.decision_function(rows) == approx([-1, 1])


def test_what_needs_numbers_says_so(tmp_path):
    s = solved()
    with pytest.raises(svmqp.NotApplicableError, match="objects"):
        s.save(tmp_path / "s.npz")
    assert not list(tmp_path.iterdir())
    with pytest.raises(svmqp.InputError, match="in a list"):
        s.predict("aab")
    with pytest.raises(svmqp.InputError, match="not a real number"):
        solved(kernel=lambda A, B: A @ B.T)


@pytest.mark.parametrize(
    "work",
    [
        lambda X: svmqp.check_mercer(svmqp.Linear(), X),
        svmqp.Gaussian(gamma=1).features,
        svmqp.Linear(),
    ],
)
def test_a_matrix_that_cannot_fit_is_refused(work):
    with pytest.raises(svmqp.MemoryLimitError, match="200,000"):
        work(np.zeros((200_000, 1)))


def test_a_kernel_that_means_another_thing_on_floats_gets_the_users_dtype():
    def tanimoto(A, B):
        return (A[:, None] * B).sum(axis=2) / (A[:, None] + B).sum(axis=2)

    bits = np.random.default_rng(0).random((20, 9)) > 0.3
    found = svmqp.solve(svmqp.KernelDual(bits, bits[:, 0], kernel=tanimoto))
    given = svmqp.KernelDual(tanimoto(bits, bits), bits[:, 0], kernel=svmqp.Precomputed())
    assert found.decision_function(bits) == pytest.approx(svmqp.solve(given).decision_values)


@pytest.mark.parametrize("container", [np.array, pd.DataFrame, np.ndarray.tolist])
def test_integers_that_float64_would_merge_stay_apart(container):
    def same_id(A, B):
        return 1.0 * np.equal.outer(np.asarray(A)[:, 0], np.asarray(B)[:, 0])

    ids = np.arange(300)[:, None] % 2
    ids[1:3, 0] = 2**62 + 1, 2**62
    s = svmqp.solve(svmqp.KernelDual(container(ids), ids[:, 0] % 2, 100, kernel=same_id))
    assert s.primal_objective == approx(2)  # four orthogonal points, each with α = 1
