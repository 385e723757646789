"""What the commands write: files replace only their own kind, and a row is one line."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

import svmqp
from svmqp.cli import main

SOLVE = ["solve", "line"]
TUNE = ["tune", "line", "--cv", "2", "--grid", "C=1", "--kernel", "linear"]
OTHERS = {
    "table": lambda path: path.write_text("svm_type,score\nc_svc,1\n"),
    "arrays.npz": lambda path: np.savez(path, X=np.eye(2)),
    "liblinear": lambda path: path.write_text("solver_type L2R_LR\nnr_class 2\n"),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("line").write_text("-1 1:0\n-1 1:1\n1 1:3\n1 1:4\n")


@pytest.mark.parametrize("name", OTHERS)
@pytest.mark.parametrize(
    ("command", "read"),
    [
        ([*SOLVE, "--save"], svmqp.load),
        ([*TUNE, "-o"], svmqp.load),
        ([*SOLVE, "--save-libsvm"], svmqp.read_libsvm_model),
    ],
)
def test_a_file_of_another_kind_needs_force(command, read, name, monkeypatch, capsys):
    OTHERS[name](Path(name))
    before = Path(name).read_bytes()
    with monkeypatch.context() as patch:
        for work in ("solve", "tune"):
            patch.setattr(svmqp, work, lambda *_, **__: pytest.fail("it should refuse first"))
        assert main([*command, name]) == 2
    assert Path(name).read_bytes() == before and "--force" in capsys.readouterr().err
    assert main([*command, name, "--force"]) == 0
    assert read(name).predict([[0], [4]]).tolist() == [-1, 1]


def test_its_own_kind_and_an_empty_file_are_replaced():
    Path("solution").touch()
    both = [*SOLVE, "--save", "solution", "--save-libsvm", "model"]
    assert main(both) == main([*both, "-C", "0.01"]) == 0
    assert svmqp.load("solution").formulation.C == 0.01
    assert abs(svmqp.read_libsvm_model("model").coefficients).max() == 0.01
    assert main([*SOLVE, "--save", "model"]) == main([*SOLVE, "--save-libsvm", "solution"]) == 2


def test_force_spares_the_training_data():
    assert main([*SOLVE, "--save", "./line", "--force"]) == 2
    assert Path("line").read_text().startswith("-1 1:0")


def test_an_inaccurate_answer_is_shown_and_saved_but_not_exported(capsys):
    outputs = ["--save", "solution", "--save-libsvm", "model"]
    Path("line").write_text("-1 1:0\n-1 1:1e3\n1 1:2e3\n-1 1:3e3\n1 1:4e3\n1 1:5e3\n")
    assert main([*SOLVE, "--no-refine", *outputs]) == 3
    assert "inaccurate" in capsys.readouterr().out and not Path("model").exists()
    assert svmqp.load("solution").status == "inaccurate"


LABELS = ["two\nlines", "a\ttab", "u\u2028v", '"quoted"', "back\\n slash é"]


def write_table(labels):
    with open("table.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("x", "label"), *zip(range(99), labels, strict=False)])


def test_each_prediction_is_one_field_from_which_the_label_can_be_read(capsys):
    write_table(LABELS)
    assert main(["solve", "table.csv", "-C", "100", "--save", "m"]) == 0
    capsys.readouterr()
    assert main(["predict", "m", "table.csv", "--decision"]) == 0
    rows = [line.split("\t") for line in capsys.readouterr().out.splitlines()]
    assert [len(row) for row in rows] == [1 + 10] * 5
    assert [json.loads(row[0]) if row[0][0] == '"' else row[0] for row in rows] == LABELS


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("command", ["solve", "compare", "certify"])
def test_no_report_shows_a_label_as_lines_or_columns(command, count, capsys):
    write_table(LABELS[:count])
    assert main([command, "table.csv"]) == 0
    out = capsys.readouterr().out
    assert r"two\nlines" in out and not [label for label in LABELS[:3] if label in out]
