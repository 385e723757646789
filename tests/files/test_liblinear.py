import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from programs import needs_liblinear
from sklearn.datasets import dump_svmlight_file, load_iris

import svmqp
from svmqp.cli import main
from svmqp.files.libsvm.liblinear import parse_liblinear_model

# f = 2x₁ − x₂ + 2·0.5 is positive for the label 3.
MODEL = "solver_type L2R_L1LOSS_SVC_DUAL\nnr_class 2\nlabel 3 7\nnr_feature 2\nbias 2\nw\n"
MODEL += "2 \n-1 \n0.5 \n"


@pytest.fixture
def train(tmp_path, monkeypatch):
    """On iris, with labels that are not in order."""
    monkeypatch.chdir(tmp_path)
    X, y = load_iris(return_X_y=True)
    X, y = (X - X.mean(axis=0))[::3], np.array([5, 9, 2])[y[::3]]
    dump_svmlight_file(X, y, "three", zero_based=False)
    dump_svmlight_file(X[y != 5], y[y != 5], "two", zero_based=False)
    dump_svmlight_file(np.hstack([X, X]), y, "wider", zero_based=False)

    def train(options, data):
        subprocess.run(["liblinear-train", "-q", *options.split(), data, "model"], check=True)

    return train


def test_sign_bias_and_width():
    model = parse_liblinear_model(MODEL, "m")
    assert model.decision_function([[1, 1, 9], [0, 1, 9]]).tolist() == [-2, 0]
    assert model.predict([[1], [-0.5], [-1]]).tolist() == [3, 7, 7]


def test_a_tie_goes_to_the_first_label_of_the_file():
    text = "solver_type L2R_LR\nnr_class 3\nlabel 5 9 2\nnr_feature 1\nbias -1\nw\n0 1 1 \n"
    model = parse_liblinear_model(text, "m")
    assert model.predict([[0], [1]]).tolist() == [5, 9]
    assert model.decision_function([[2]]).tolist() == [[2, 0, 2]]
    with pytest.raises(svmqp.InputError, match=r"model\.parts"):
        svmqp.audit(svmqp.SoftMarginPrimal([[0], [1]], [2, 5]), model)


def test_one_class():
    """On 1, 2, 3, 4 with ν = ½, α = (1, 1, 0, 0), so w = 3 and ρ is between 6 and 9."""
    text = "solver_type ONECLASS_SVM\nnr_class 2\nnr_feature 1\nbias -1\nrho 7.5\nw\n3 \n"
    model = parse_liblinear_model(text, "m")
    assert model.predict([[2], [2.5], [3]]).tolist() == [-1, -1, 1]
    assert svmqp.audit(svmqp.Primal(svmqp.machines.OneClass(), [[1], [2], [3], [4]]), model)


@given(st.integers(0, len(MODEL) - 3))
def test_a_file_cut_short_is_refused(length):
    with pytest.raises(svmqp.InputError):
        parse_liblinear_model(MODEL[:length], "m")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("L2R_L1", "L3R_L1", "solver_type"),
        ("3 7", "3 3", "label of its own"),
        ("3 7", "3 7.5", "2 whole"),
        ("bias 2", "bias nan", "'bias'"),
        ("-1 ", "nan ", "line 8"),
        ("-1 ", "1 2 ", "line 8"),
        ("nr_feature 2", "nr_feature 2000000000", "holds 3"),
        ("0.5 \n", "0.", "within its last weight"),
    ],
)
def test_bad_files(old, new, message):
    with pytest.raises(svmqp.InputError, match=message):
        parse_liblinear_model(MODEL.replace(old, new), "m")


@needs_liblinear
@pytest.mark.parametrize("data", ["two", "three"])
@pytest.mark.parametrize("solver", [0, 1, 2, 3, 4, 5, 6, 7, 11, 12, 13])
def test_predicts_as_liblinear_predict(train, capsys, solver, data):
    for bias in (-1, 0, 2.5):
        train(f"-s {solver} -B {bias}", data)
        subprocess.run(["liblinear-predict", "-q", "wider", "model", "theirs"], check=True)
        assert main(["predict", "model", "wider"]) == 0
        ours = np.array(capsys.readouterr().out.split(), dtype=float)
        assert ours == pytest.approx(np.loadtxt("theirs"), rel=1e-12, abs=1e-12)


@needs_liblinear
@pytest.mark.parametrize(
    ("theirs", "data", "ours"),
    [
        ("-s 3 -B 1 -c 2", "two", "-C 2"),
        ("-s 2 -w9 3", "two", "--class-weight 9=3"),
        ("-s 11 -B 1 -p 0.5", "three", "--epsilon 0.5"),
        ("-s 2 -B 1 -w9 3", "three", "--class-weight 9=3"),
    ],
)
def test_audit_takes_the_loss_and_intercept_from_the_model(train, capsys, theirs, data, ours):
    train(f"{theirs} -e 1e-8", data)
    assert main(f"audit {data} --model model {ours} --tol 1e-6 --json".split()) == 0
    assert json.loads(capsys.readouterr().out)["passed"]


@needs_liblinear
def test_audit_of_another_problem(train, capsys):
    train("-s 2 -e 1e-8", "two")
    data, model = svmqp.read_data("two"), svmqp.read_liblinear_model(Path("model"))
    posed = svmqp.SoftMarginPrimal(data.X, data.y, intercept="none")
    assert "squared_hinge" in svmqp.audit(posed, model).codes
    for options, message in (("-s 0", "L2R_LR"), ("-B 10", "½(b/10)²")):
        train(options, "two")
        assert main(["audit", "two", "--model", "model"]) == 2
        assert message in capsys.readouterr().err
