import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from programs import needs_liblinear, needs_libsvm

import svmqp
from svmqp import testing
from svmqp.cli import kit, main
from svmqp.cli.check import CommandLine
from svmqp.cli.parser import PLACEHOLDERS
from svmqp.machines import BUILT_IN

SVM_TRAIN = "svm-train -s {svm_type} -t {kernel_type} -c {C} -n {nu} -p {epsilon}"
SVM_TRAIN += " -g {gamma} -d {degree} -r {offset} -e 1e-6 {data} {output}"
# The rows (0, 1) and (2, 1) of two_points are split by f = x₁ − 1.
RIGHT = """out.write_text('{"w": [1, 0], "b": -1}')"""
posix = pytest.mark.skipif(os.name != "posix", reason="it uses signals")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(line, *more, code=0):
        assert main([*shlex.split(line), *more]) == code
        out, err = capsys.readouterr()
        return json.loads(out, parse_constant=pytest.fail) if "--json" in line else out + err

    return run


def python(body):
    start = "import os, sys, time, pathlib; out, case = pathlib.Path(sys.argv[1]), sys.argv[2]\n"
    return [sys.executable, "-S", "-c", start + body, "{output}", "{id}", "{data}", "{C}"]


def outcomes(result):
    return {v["id"]: v["outcome"] for v in result["verdicts"]}


def test_data_round_trips(tmp_path):
    kit_cases = [c for name in ("CSVC", "NuSVR", "SVDD") for c in testing.cases(machine=name)]
    for case in [*kit_cases, testing.planted(20, 3)]:
        (tmp_path / "data").write_bytes(kit.case_files(case)[f"{case.id}.libsvm"])
        data = svmqp.read_data(tmp_path / "data", targets="numbers")
        assert np.array_equal(data.X.toarray(), case.X)
        assert case.y is None or np.array_equal(data.y, case.y)


def test_cases_hold_their_problem_and_optimum(run):
    run("cases kit --case xor --case not_separable")
    stated, best = (json.loads(Path(f"kit/xor{end}.json").read_text()) for end in ("", ".optimum"))
    wanted = {"C": "Infinity", "kernel_type": 1, "degree": 2, "gamma": 1, "offset": 1}
    assert stated.items() >= wanted.items()
    assert [best["primal_objective"], *best["alpha"]] == pytest.approx([1 / 4] + [1 / 8] * 4)
    assert '"not_separable"' in Path("kit/not_separable.optimum.json").read_text()


def test_every_machine_s_written_optimum_passes_the_check(run):
    chosen = "--machine all --tag no_free_vector"
    assert {c["machine"] for c in run(f"cases kit {chosen} --json")["cases"]} == set(BUILT_IN)
    copy = python("out.write_bytes(pathlib.Path('kit', case + '.optimum.json').read_bytes())")
    result = run(f"check {chosen} --tol 1e-8 --json --", *copy, "{description}")
    assert result["counts"] == {"passed": len(BUILT_IN)}


def test_cases_keep_a_user_s_files(run):
    Path("two_points.json").write_text("mine")
    assert "--force" in run("cases . --case two_points", code=2)
    assert os.listdir() == ["two_points.json"] and Path("two_points.json").read_text() == "mine"
    run("cases . --case two_points --force")
    run("cases . --case two_points")  # the same files are not in the way
    assert "is a file" in run("cases two_points.json", code=2)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("sys.exit('no licence')", "exit code 1.  It said: no licence"),
        ("print('\\x1b[2Jdone')", "wrote no {output}.  It said:  [2Jdone"),
        ("out.write_text('{}')", "no part of an answer"),
        ("out.mkdir()", "wrote no {output}"),
        ("input()", "EOFError"),
        ("while True: print('x' * 2**20)", "more than 32 MiB"),
        ("out.open('w').truncate(2**26)", "more than 32 MiB"),
        ("out.write_bytes(bytes(range(256)))", "not a text file"),
        ("out.write_text('w = 1'); print('bye')", "It said: bye"),
        ("""out.write_text('{"w": [1, 2]}')""", "3 entries"),
        ("""out.write_text('{"w": ' + '[' * 700 + ']' * 700 + '}')""", "RecursionError"),
        ("""out.write_text('{"pairs": []}')""", "one candidate"),
        pytest.param("os.kill(os.getpid(), 9)", "signal 9", marks=posix),
    ],
)
def test_a_fault_is_a_verdict_on_its_case_alone(run, fault, message):
    program = python(f"if case == 'overlap':\n    {fault}\nelse:\n    {RIGHT}")
    result = run("check --case overlap --case two_points --json --", *program, code=1)
    assert outcomes(result) == {"overlap": "crashed", "two_points": "passed"}
    assert message in result["verdicts"][0]["message"]


@posix
@pytest.mark.parametrize("rest", ["sleep 60", "exit 1"])
def test_children_end_with_the_program(run, rest):
    os.mkfifo("alive")  # it reads as ended once its last writer is gone
    with open(os.open("alive", os.O_RDONLY | os.O_NONBLOCK), "rb") as alive:
        script = f"exec 3>alive; sleep 600 & echo started >&3; {rest}"
        words = ["sh", "-c", script, "{data}", "{output}", "{C}"]
        report = run("check --case two_points --timeout 1 --", *words, code=1)
        assert ("timed out after 1 s" in report) == ("sleep" in rest)
        os.set_blocking(alive.fileno(), True)
        left = subprocess.run(["cat"], stdin=alive, capture_output=True, timeout=30)
    assert left.stdout == b"started\n"


@pytest.mark.parametrize(
    ("body", "outcome"),
    [
        (f"assert case != 'not_separable'; {RIGHT}", "passed"),
        (f"case == 'not_separable' or {RIGHT}", "passed"),
        ("import no_such_solver", "crashed"),
        ("pass", "crashed"),
        ("""out.write_text('{"status": "not_separable"}')""", "passed"),
        (RIGHT, "failed"),
        ("sys.exit(77)", "skipped"),
        pytest.param("os.kill(os.getpid(), 9)", "crashed", marks=posix),
    ],
)
def test_a_case_without_an_answer(run, body, outcome):
    line = "check --case not_separable --hard-margin --json --"
    assert run(line, *python(body), code=int(outcome != "passed"))["counts"] == {outcome: 1}


@pytest.mark.parametrize(
    ("options", "words", "message"),
    [
        ("", "", "after --"),
        ("", "./no-such-solver {data} {output}", "Cannot find"),
        ("", "PYTHON {data} {output} {cost}", "no placeholder {cost}"),
        ("", "PYTHON {data}", "{output} to write"),
        ("", "PYTHON {data} {output} {gamma}", "which kernel"),
        ("--machine all", "PYTHON {data} {output}", "which machine"),
        ("--timeout 0", "PYTHON {data} {output}", "--timeout"),
        ("--case nothing", "PYTHON {data} {output}", "no case 'nothing'"),
    ],
)
def test_errors_up_front(run, options, words, message):
    words = [word.replace("PYTHON", sys.executable) for word in words.split()]
    assert message in run(f"check {options} --", *words, code=2)


@pytest.mark.parametrize(
    ("name", "words", "reason"),
    [
        ("overlap", "", "no {C}"),
        ("gaussian", "{C}", "only linear"),
        ("polynomial", "{C} {kernel} {gamma}", "no {degree}, {offset}"),
        ("cauchy", "{C} {kernel_type} {sigma}", "no {kernel_type}"),
        ("hard_margin", "{C}", "--hard-margin"),
        ("NuSVR_linear", "{C} {epsilon}", "no {nu}"),
        ("SVDD_linear", "{C} {svm_type}", "no {svm_type}"),
    ],
)
def test_what_a_command_cannot_state_is_skipped_and_no_pass(run, name, words, reason):
    line = f"check --machine all --case {name} --"
    report = run(line, sys.executable, "{data}", "{output}", *words.split(), code=1)
    assert reason in report and "Every case was skipped" in report


def test_every_parameter_has_a_placeholder_and_other_braces_stay():
    names = [name for group in PLACEHOLDERS.values() for name in group]
    words = [sys.executable, "{{C}} {} {1}; -c={C}", *(f"{{{name}}}" for name in names)]
    for case in (c for machine in BUILT_IN for c in testing.cases("easy", machine=machine)):
        assert {*vars(case.machine), *vars(case.kernel)} <= set(names)
        command = CommandLine.of(words, [case], set(), False)
        filled = command.filled(case, {"description": "", "output": ""})
        assert filled[1] == f"{{C}} {{}} {{1}}; -c={case.C}"


def test_a_gaussian_may_be_stated_by_its_width():
    """γ = 2⁻¹⁴ is σ = 2⁶·√2. A Laplacian has no σ."""
    by_id = {case.id: case for case in testing.cases(machine="OneClass")}
    words = [sys.executable, "{sigma}", "{kernel}", "{nu}", "{data}", "{output}"]
    command, wide = CommandLine.of(words, [], set(), False), by_id["OneClass_wide_kernel"]
    assert command.obstacle(wide) is None
    assert float(command.filled(wide, {"output": ""})[1]) == pytest.approx(2**6.5)
    assert "{gamma}" in command.obstacle(by_id["OneClass_laplacian"])


@needs_libsvm
def test_svm_train(run):
    result = run(f"check --machine all --tag easy --kernel poly --json -- {SVM_TRAIN}")
    passed = [name for name, outcome in outcomes(result).items() if outcome == "passed"]
    machines = ("", "EpsilonSVR_", "NuSVC_", "NuSVR_", "OneClass_")
    assert passed == [f"{name}{ends}polynomial" for name in machines for ends in ("", "ends_")]
    report = run(f"check --case gaussian --case offset_5000 -- {SVM_TRAIN}", code=1)
    assert "1 passed, 1 failed" in report and "float32_kernel" in report


@needs_liblinear
def test_liblinear_train(run):
    command = "liblinear-train -s 2 -B 1 -e 1e-8 -c {C} {data} {output}"
    own = "--loss squared_hinge --intercept penalized"
    assert run(f"check --tag easy {own} --json -- {command}")["counts"]["passed"] == 4
    assert own in run(f"check --case overlap -- {command}", code=1)
    rough = "liblinear-train -B 1 -c {C} {data} {output}"  # its file states the squared hinge
    assert "plain_hinge" not in run(f"check --case offset_5000 {own} -- {rough}", code=1)


@pytest.mark.parametrize(
    ("answer", "words"),
    [({"w": [1, 0], "bias": 99}, "not used: [bias]"), ({"b": -1}, "Not checked: [alpha, w]")],
)
def test_a_pass_says_what_it_left_out(run, answer, words):
    program = python(f"out.write_text({json.dumps(answer)!r})")
    assert words in run("check --case two_points --", *program)


def test_a_failure_is_shrunk_kept_and_audited(run):
    always_zero = python(
        "n = len(open(sys.argv[3]).readlines()); out.write_text('{\"alpha\": %s}' % ([0] * n))"
    )
    report = run("check --case overlap --shrink --audit --keep failed --", *always_zero, code=1)
    assert "KKT residuals" in report and "case = svmqp.testing.Case(" in report
    kept = {path.name for path in Path("failed").iterdir()}
    ends = (".libsvm", ".json", ".optimum.json", ".output")
    assert kept >= {name + end for name in ("overlap", "overlap_shrunk") for end in ends}
    assert len(Path("failed/overlap_shrunk.libsvm").read_text().splitlines()) == 2
    Path("failed/overlap.json").write_text("mine")
    assert "--force" in run("check --case overlap --keep failed --", *always_zero, code=2)
    assert Path("failed/overlap.json").read_text() == "mine"
