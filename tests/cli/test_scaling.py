"""--scale, from a table to predictions."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import svm
from sklearn.datasets import dump_svmlight_file, load_wine
from sklearn.metrics import f1_score
from sklearn.model_selection import GridSearchCV, LeaveOneOut, StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from support import HERE, data_path

import svmqp
from svmqp.cli import main

X, Y = load_wine(return_X_y=True)
SCALERS = {"standard": StandardScaler(), "minmax": MinMaxScaler((-1, 1))}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    dump_svmlight_file(X, Y, "3.txt", zero_based=False)
    dump_svmlight_file(X, Y == 1, "2.txt", zero_based=False)

    def run(line, code=0):
        assert main([*line.split(), "--json"]) == code
        return json.loads(capsys.readouterr().out)

    return run


@pytest.mark.parametrize("kind", SCALERS)
@pytest.mark.parametrize(("file", "y"), [("3.txt", Y), ("2.txt", Y == 1)], ids=["3", "2"])
def test_each_fold_learns_its_own_scaling(run, kind, file, y):
    found = run(f"tune {file} --scale {kind} --grid C=0.1,8 --grid gamma=0.1,2 -o m.npz")
    steps = make_pipeline(SCALERS[kind], svm.SVC(tol=1e-8))
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    peer = GridSearchCV(steps, {"svc__C": [0.1, 8], "svc__gamma": [0.1, 2]}, cv=folds).fit(X, y)
    assert_allclose(np.ravel(found["scores"]), peer.cv_results_["mean_test_score"])
    moved = X * np.random.default_rng(0).uniform(0.8, 1.2, X.shape)
    assert (svmqp.load("m.npz").predict(moved) == peer.predict(moved)).all()
    assert run(f"predict m.npz {file}")["accuracy"] == peer.score(X, y)
    assert run(f"audit {file} --model m.npz")["passed"]


@pytest.mark.parametrize(("file", "y"), [("3.txt", Y), ("2.txt", Y == 1)], ids=["3", "2"])
def test_leave_one_out_scores_all_its_predictions_at_once(run, file, y):
    found = run(f"tune {file} --scale minmax --gamma 1 --grid C=1 --cv loo --scoring f1_macro")
    steps = make_pipeline(SCALERS["minmax"], svm.SVC(gamma=1, tol=1e-8))
    predictions = cross_val_predict(steps, X, y, cv=LeaveOneOut())
    assert found["best_score"] == pytest.approx(f1_score(y, predictions, average="macro"))


def test_only_a_stale_range_file_of_ours_is_removed(run):
    run("solve 3.txt --scale minmax --save-libsvm m")
    run("solve 3.txt --save-libsvm m")
    assert not Path("m.range").exists()
    Path("m.range").write_text("x\n-1 1\n1 0 2\n")  # as svm-scale writes it
    run("solve 3.txt --save-libsvm m")
    assert Path("m.range").exists()


def test_other_machines_and_commands(run):
    assert run("compare 3.txt --scale standard")["agree"]
    run("tune 2.txt --machine OneClass --scale minmax --gamma 1 --grid nu=.1,.5 --scoring accuracy")
    run("solve 3.txt --machine EpsilonSVR --scale standard -o m.npz")
    peer = make_pipeline(StandardScaler(), svm.SVR(kernel="linear", tol=1e-8)).fit(X, Y)
    assert_allclose(run("predict m.npz 3.txt")["predictions"], peer.predict(X), atol=1e-4)


@pytest.mark.parametrize("kind", SCALERS)
def test_a_libsvm_model_gets_a_range_file(run, kind):
    run(f"solve 3.txt --scale {kind} --kernel rbf --gamma 0.1 -o m.npz --save-libsvm m")
    wanted = run("predict m.npz 3.txt")["predictions"]
    assert "--range" in run("predict m 3.txt", code=2)["message"]
    assert run("predict m 3.txt --range")["predictions"] == wanted
    if shutil.which("svm-scale"):
        steps = "svm-scale -r m.range 3.txt > scaled && svm-predict -q scaled m out"
        subprocess.run(steps, shell=True, check=True)
        assert np.loadtxt("out").tolist() == wanted


def test_another_file_is_not_replaced_by_ranges(run, tmp_path):
    (tmp_path / "m.range").write_text("mine")
    assert "--force" in run("solve 3.txt --scale minmax --save-libsvm m", code=2)["message"]


def test_a_saved_file_of_version_7():
    s = svmqp.load(HERE / "cases/later_formats/7_scaled.npz")
    assert_allclose(s.decision_function([[10], [20], [30]]), [-1, 0, 1], atol=1e-15)


def test_the_guide_of_hsu_chang_and_lin(run):
    path = data_path("svmguide1")
    run(f"tune {path} --scale minmax --grid C=2,32 --gamma 2 --cv 2 -o m.npz")
    assert run(f"predict m.npz {path}.t")["accuracy"] >= 0.965
