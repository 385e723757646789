"""`svmqp predict` against `svm-predict`, on every kind of model that `svm-train` writes."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from programs import needs_liblinear, needs_libsvm

import svmqp
from svmqp.cli import main

pytestmark = needs_libsvm

RNG = np.random.default_rng(3)
X, Z = RNG.normal(size=(36, 3)), RNG.normal(size=(50, 3))
TWO, THREE = np.tile([2, 5], 18), np.tile([7, -2, 3], 12)
X[:, 0] += (TWO + THREE) / 2
Z[:, 0] = 2 + 3 * Z[:, 0]
TASKS = {
    "-s 0": THREE,
    "-s 0 -b 1": TWO,
    "-s 0 -c 2": np.full(36, 4),
    "-s 1": THREE,
    "-s 2": TWO,
    "-s 3 -b 1": X[:, 1],
    "-s 3 -p 99": X[:, 1],  # no support vector
    "-s 4": X[:, 1],
}
SOLVABLE = ["-t 0", "-t 1", "-t 2"]
FOR_PREDICTION_ONLY = ["-t 1 -r -1.5", "-t 1 -d 0", "-t 3 -g 0.05", "-t 3 -g 0.02 -r -0.5", "-t 4"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, y, rows, precomputed=False):
    if precomputed:
        rows = np.column_stack([1 + np.arange(len(rows)), rows @ X.T])
    lines = (
        " ".join([str(label), *(f"{j}:{x:.17g}" for j, x in enumerate(row, 1 - precomputed))])
        for label, row in zip(y, rows, strict=True)
    )
    Path(name).write_text("\n".join(lines) + "\n")


def train(flags, y):
    write("train", y, X, "-t 4" in flags)
    write("test", np.resize(y, len(Z)), Z, "-t 4" in flags)
    subprocess.run(["svm-train", "-q", *flags.split(), "train", "model"], check=True)


def assert_same_predictions(capsys, program="svm-predict"):
    subprocess.run([program, "-q", "test", "model", "theirs"], check=True)
    assert main(["predict", "model", "test"]) == 0
    assert_allclose(np.array(capsys.readouterr().out.split(), float), np.loadtxt("theirs"), 1e-9)


@pytest.mark.parametrize("kernel", SOLVABLE + FOR_PREDICTION_ONLY)
@pytest.mark.parametrize("task", TASKS)
def test_every_type_and_kernel(task, kernel, capsys):
    train(f"{task} {kernel}", TASKS[task])
    if (task, kernel) == ("-s 1", "-t 1 -d 0"):  # a constant kernel has ρ = 0, LIBSVM's divisor
        assert main(["predict", "model", "test"]) == 2 and "finite" in capsys.readouterr().err
    else:
        assert_same_predictions(capsys)


@pytest.mark.parametrize("gamma", ["0", "-0.01"])
@pytest.mark.parametrize("kernel", ["-t 1 -r 1", "-t 2"])
def test_a_gamma_that_is_not_positive(kernel, gamma, capsys):
    train(f"-s 3 -g 0.5 {kernel}", X[:, 1])
    Path("model").write_text(Path("model").read_text().replace("gamma 0.5", f"gamma {gamma}"))
    assert_same_predictions(capsys)


@needs_liblinear
def test_liblinear_on_one_class(capsys):
    train("", np.full(36, 4))
    subprocess.run(["liblinear-train", "-q", "train", "model"], check=True)
    assert_same_predictions(capsys, "liblinear-predict")


@pytest.mark.parametrize("kernel", FOR_PREDICTION_ONLY)
def test_what_only_predicts_is_refused_by_an_audit(kernel, capsys):
    train(kernel, TWO)
    assert main(["audit", "train", "--model", "model"]) == 2
    assert "can predict, but" in capsys.readouterr().err
    with pytest.raises(svmqp.InputError, match="can predict, but"):
        svmqp.audit(svmqp.KernelDual(X, TWO), svmqp.read_libsvm_model("model"))


def test_a_precomputed_model_takes_kernel_values_only(capsys):
    train("-t 4", THREE)
    subprocess.run(["svm-predict", "-q", "test", "model", "theirs"], check=True)
    model = svmqp.read_libsvm_model("model")
    assert_allclose(model.predict(Z @ X.T), np.loadtxt("theirs"))
    with pytest.raises(svmqp.InputError, match="only 3 kernel values"):
        model.predict(Z)
    write("features", THREE, X)
    assert main(["predict", "model", "features"]) == 2
    assert "precomputed kernel" in capsys.readouterr().err
