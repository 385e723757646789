import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import data_path

from svmqp.cli import main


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
        ("solve pets.csv --label kind", "--classes"),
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
