"""Steps whose `transform` does not repeat their `fit_transform`."""

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.decomposition import NMF, PCA
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, LinearSVC

import svmqp

X, DIGITS = (part[:80] for part in load_digits(return_X_y=True))
Y = DIGITS % 2
ROUGH = {"svd_solver": "randomized", "iterated_power": 1}
LAST = [SVC(tol=1e-6), LinearSVC(C=0.01, tol=1e-8)]


@pytest.mark.parametrize("last", LAST, ids=["SVC", "LinearSVC"])
@pytest.mark.parametrize(
    "step", [PCA(5, random_state=1, **ROUGH), NMF(3, tol=0.05, random_state=1)], ids=["PCA", "NMF"]
)
def test_the_training_rows_are_recovered(step, last):
    rows = step.fit_transform(X)
    assert not np.allclose(rows, step.transform(X))
    (part,) = svmqp.audit_model(make_pipeline(step, last).fit(X, Y), X, Y).parts.values()
    assert part and np.allclose(part.optimum.formulation.instance.X, rows)


@pytest.mark.parametrize("last", LAST, ids=["SVC", "LinearSVC"])
def test_a_random_step_is_named_unless_it_repeats_its_rows(last):
    with pytest.raises(svmqp.InputError, match=r"'pca'.*integer for random_state"):
        svmqp.audit_model(make_pipeline(PCA(5, **ROUGH), last).fit(X, Y), X, Y)
    assert svmqp.audit_model(make_pipeline(PCA(5, svd_solver="full"), last).fit(X, Y), X, Y)
