import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file, load_iris
from sklearn.svm import SVC
from support import data_path, svmutil

from svmqp.cli import main
from svmqp.machines import BUILT_IN


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("line").write_text("-1 1:0\n-1 1:1\n1 1:2\n-1 1:3\n1 1:4\n1 1:5\n")
    Path("pets.csv").write_text("id,size,Kind\n9,0,cat\n8,1,cat\n7,3,dog\n6,4,dog\n5,99,cow\n")

    def run(line, code=0):
        assert main(shlex.split(line)) == code
        out, err = capsys.readouterr()
        return json.loads(out, parse_constant=pytest.fail) if "--json" in line else out + err

    return run


def test_demo(run):
    assert "48.8757257145   48.8757257145" in run("demo")
    assert run("demo --json")["comparison"]["agree"]


def test_australian(run):
    assert "200.643466963" in run(f"solve '{data_path('australian')}' -C 1")


@pytest.mark.parametrize("form", ["primal", "dual", "soft"])
def test_solve(run, form):
    result = run(f"solve line --formulation {form} --json")
    assert [result["primal_objective"], *result["w"]] == pytest.approx([26 / 9, 2 / 3])
    assert result["support"] == [1, 2, 3, 4] and result["data"]["n_rows"] == 6


def test_table_to_saved_model_to_predictions(run):
    line = "solve pets.csv --label kind --drop ID --classes cat dog -C inf --save m.npz --json"
    result = run(line)
    assert (result["C"], result["b"]) == ("Infinity", pytest.approx(-2))
    Path("new.csv").write_text("Kind;size\ncat;1,5\ncat;2,5\n")
    assert run("predict m.npz new.csv").startswith("cat\ndog\n")
    assert run("predict m.npz new.csv --json")["accuracy"] == 0.5
    proof = run("certify m.npz --json")
    assert proof["lower"] <= 0.5 <= proof["upper"]
    assert "agree" in run("compare m.npz m.npz")


@pytest.mark.parametrize("kernel", ["", "--kernel rbf --gamma 0.5", "--kernel poly --degree 2"])
def test_a_wider_test_file(run, kernel):
    Path("wider").write_text("1 1:4 7:0.5\n-1 1:1\n")
    run(f"solve line {kernel} --save m.npz --save-libsvm m.model")
    run(f"solve line {kernel} --n-features 7 --save wide.npz")
    f = [
        run(f"predict {m} wider --json")["decision_function"]
        for m in ("m.npz", "m.model", "wide.npz")
    ]
    np.testing.assert_allclose(f[:2], [f[2]] * 2)
    assert "passed" in run("audit line --model m.model")


def test_a_saved_solution_brings_its_problem_and_its_label(run):
    Path("t.csv").write_text("a,male,ill\n0,0,0\n1,1,0\n3,0,1\n4,1,1\n")
    run("solve t.csv --label ill --drop male -C 9 --loss squared_hinge --intercept penalized -o m")
    assert "passed" in run("audit t.csv --label ill --drop male --model m")
    assert run("predict m t.csv --json")["accuracy"] == 1


def test_a_libsvm_model_whose_vectors_leave_the_last_feature_unused(run):
    Path("t.csv").write_text("a,c,label\n0,0,0\n1,0,0\n3,0,1\n9,2.5,1\n")
    run("solve t.csv --save-libsvm m")
    assert run("predict m t.csv --json")["accuracy"] == 1
    Path("m").write_text(Path("m").read_text().replace(" 2:0", ""))
    assert "--n-features" in run("predict m t.csv", code=2)
    assert run("predict m t.csv --n-features 2 --json")["accuracy"] == 1


def test_zero_based_training_file(run):
    Path("zero").write_text("-1 0:1 1:-1\n1 0:1 1:1\n")
    Path("test").write_text("1 1:3\n")
    run("solve zero --save m.npz --save-libsvm m.model")
    for model in ("m.npz", "m.model"):
        assert run(f"predict {model} test --json")["decision_function"] == pytest.approx([3])


def test_json_candidates(run):
    answers = {
        '{"alpha": [0.5556, 1, 1, 0.5556], "support": [2, 3, 4, 5], "index_base": 1}': [],
        '{"w": [0.66667], "b": [1.66667], "seconds": 3}': ["intercept_sign"],
        '{"w": [null]}': ["non_finite"],
    }
    for text, codes in answers.items():
        Path("answer.json").write_text(text, encoding="utf-8-sig")
        report = run("audit line --model answer.json --json", code=int(bool(codes)))
        assert [finding["code"] for finding in report["findings"]] == codes
    Path("answer.json").write_text(json.dumps(run("solve line --json")))
    assert "passed" in run("audit line --model answer.json")


def test_exit_codes(run):
    assert "agree" in run("compare line --kernel laplacian --gamma 1 --class-weight -1=2")
    assert sum(run("solve line --formulation hard --json", code=4)["witness"]) == 2
    assert "tol=1e-20" in run("solve line --tol 1e-20", code=3)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("solve nowhere", "Cannot read nowhere"),
        ("solve .", "Cannot read"),
        ("solve line --nu 0.5", "CSVC has no --nu"),
        ("certify line --machine NuSVC -C 2", "NuSVC has no -C"),
        ("solve line --machine forest", "Choose from CSVC"),
        ("solve line --loss cubic", "loss must"),
        ("solve line --machine NuSVC --formulation soft", "for CSVC"),
        ("solve line --machine NuSVR --class-weight balanced", "no classes"),
        ("solve line --machine SVDD --save-libsvm m", "K(z, z)"),
        ("solve line -C -1", "C must"),
        ("solve line --formulation hard -C 1", "hard margin"),
        ("solve line --kernel gaussian", "--gamma or --sigma"),
        ("solve line --gamma 1", "--kernel"),
        ("solve line --kernel cauchy --gamma 1", "no --gamma"),
        ("solve line --class-weight 5=1", "--class-weight"),
        ("solve line --save line", "overwrite"),
        ("solve line --save no/m.npz", "folder"),
        ("solve line --save ''", "Name a file"),
        ("solve line --save " + "m" * 300, "too long"),
        ("audit line --model line", "neither"),
        ("predict line line", "neither"),
    ],
)
def test_a_mistake_gets_a_message(run, line, message):
    assert message in run(line, code=2)


def test_help_has_examples_and_does_not_import_cvxpy():
    command = [sys.executable, "-X", "importtime", "-m", "svmqp", "solve", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "examples:" in done.stdout and "cvxpy" not in done.stderr


# Every machine, and many classes


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_machine_in_every_command(run, name):
    problem = f"line --machine {name.lower()} --kernel rbf --gamma 0.5"
    result = run(f"solve {problem} -o m.npz --save-libsvm m --json")
    defaults = run("machines --json")[name]["parameters"]
    assert result["machine"] == name and result.items() >= defaults.items()
    assert run(f"compare {problem} --json")["agree"]
    proof = run("certify m.npz --json")
    assert [proof["lower"], proof["upper"]] == pytest.approx([result["primal_objective"]] * 2)
    Path("new").write_text("1:0.3\n1:2.2 4:0.5\n1:7\n")
    ours, theirs = (run(f"predict {model} new --json")["predictions"] for model in ("m.npz", "m"))
    assert ours == pytest.approx(theirs)


def test_regression_and_its_scores(run):
    Path("t.csv").write_text("x,price\n0,1\n1,3\n2,5\n")
    line = "solve t.csv --label price --machine epsilon_svr -C 100 --epsilon 0.5 -o m --json"
    assert run(line)["w"] == pytest.approx([1.5])  # the flattest line within 0.5 of each point
    result = run("predict m t.csv --machine EpsilonSVR --json")
    assert result["predictions"] == pytest.approx([1.5, 3, 4.5])
    assert [result["mean_squared_error"], result["r_squared"]] == pytest.approx([1 / 6, 15 / 16])
    assert "R²: 0.9375" in run("predict m t.csv")
    assert "solved as EpsilonSVR" in run("predict m t.csv --epsilon 1", code=2)


def test_a_ball_counts_the_features_that_training_lacked(run):
    Path("ends").write_text("1:-1\n1:3\n")
    Path("new").write_text("1:1 2:1\n1:1 2:3\n")
    run("solve ends --machine SVDD -o m")
    result = run("predict m new --json")
    assert result["decision_function"] == pytest.approx([4 - 1, 4 - 9])
    assert result["novelty_share"] == 0.5


@pytest.fixture
def iris(run):
    X, y = load_iris(return_X_y=True)
    X, y = X[::3], np.array([5, 1, 3])[y[::3]]
    dump_svmlight_file(X, y, "iris", zero_based=False)
    return X, y


def test_many_classes(run, iris):
    problem = "iris --kernel rbf --gamma 0.5 -C 2"
    result = run(f"solve {problem} -o m.npz --save-libsvm m --json")
    peer = SVC(gamma=0.5, C=2, tol=1e-9, decision_function_shape="ovo").fit(*iris)
    for model in ("m.npz", "m"):
        found = run(f"predict {model} iris --json")
        assert found["accuracy"] == peer.score(*iris)
        f = -peer.decision_function(iris[0])
        np.testing.assert_allclose(found["decision_function"], f, atol=1e-5)
    assert run("predict m.npz iris --decision").split("\n")[0].count("\t") == 3
    assert "3 of 3 pairs agree" in run(f"compare {problem}")
    assert run("compare m.npz m.npz --json")["agree"]
    bounds = [pair["upper"] for pair in run("certify m.npz --json")["pairs"]]
    assert bounds == pytest.approx([pair["primal_objective"] for pair in result["pairs"]])
    Path("answer.json").write_text(json.dumps(result))
    for model in ("m.npz", "m", "answer.json"):
        assert "3 of 3 pairs passed" in run(f"audit {problem} --model {model}")
    assert "passed" in run("audit iris --classes 3 5 --model m.npz")
    assert not run("audit iris --model m -C 0.1 --json", code=1)["passed"]
    assert "has the classes" in run("audit line --model m", code=2)


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("-s 0", ""),
        ("-s 1 -n 0.3", "--nu 0.3"),
        ("-s 2 -n 0.3", "--nu 0.3"),
        ("-s 3 -p 0.2", "--epsilon 0.2"),
        ("-s 4 -n 0.3 -c 2", "--nu 0.3 -C 2"),
    ],
)
def test_audit_takes_the_machine_from_a_libsvm_model(run, iris, flags, options):
    svmutil.svm_save_model("m", svmutil.svm_train(iris[1], iris[0], f"-q -e 1e-7 {flags}"))
    assert run(f"audit iris --model m {options} --json")["passed"]


def test_any_number_of_classes_before_or_after_the_file(run):
    for line in ("--classes cat dog pets.csv", "pets.csv --classes cat dog"):
        assert run(f"solve {line} --json")["classes"] == ["cat", "dog"]
    for line in ("--classes cat dog cow pets.csv", "pets.csv --label kind"):
        assert run(f"solve {line} --json")["classes"] == ["cat", "cow", "dog"]
    assert run("solve line --machine OneClass --classes -1 --json")["data"]["n_rows"] == 3
    Path("real").write_text("0.5 1:1\n1.5 1:2\n2.5 1:3\n")
    assert "For regression" in run("solve real", code=2)
