"""What was released keeps working: what its manual shows, and saved solutions of every kind."""

import json
import runpy
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
from interface import X, Y, case_sums, describe, owners, parameters
from matplotlib.figure import Figure
from saved_solutions import FOLDER, contents, load

import svmqp

HERE = Path(__file__).parent
INTERFACE = json.loads((HERE / "cases/interface.json").read_text())
FORMAT_1 = json.loads((HERE / "cases/format1/expected.json").read_text())


def test_every_documented_name_exists():
    members = [(kind, owner, n) for kind, (owner, names) in owners().items() for n in names.split()]
    assert [(kind, name) for kind, owner, name in members if not hasattr(owner, name)] == []


def serves(now, released):
    """Whether a parameter takes the calls that the released one took, with the same default."""
    return all(old in (None, new) for new, old in zip(now, released, strict=True))


@pytest.mark.parametrize("kind", sorted({key.split(": ")[0] for key in INTERFACE} - {"cases"}))
def test_signatures_and_keys(kind):
    owner, names = owners()[kind]
    for name in names.split():
        released, now = INTERFACE.get(f"{kind}: {name}", {}), describe(owner, name)
        assert set(released.get("keys", [])) <= set(now.get("keys", [])), name
        if "parameters" in released:
            old, new = released["parameters"], parameters(getattr(owner, name))
            lost = [p for p in old if not any(serves(q, p) for q in new)]
            required = [q for q in new if q[2] is None and not any(serves(q, p) for p in old)]
            assert lost == required == [], name


def test_an_id_means_the_same_case():
    now = case_sums()
    for machine, sums in INTERFACE["cases"].items():
        assert {name: now[machine][name] for name in sums} == pytest.approx(sums, rel=1e-9)


def test_the_kit_keeps_its_tags():
    tags = """linear polynomial gaussian laplacian cauchy soft hard easy degenerate no_free_vector
        duplicates offset unscaled unbalanced tiny_C huge_C wide narrow_gap not_separable extreme_nu
        zero_optimum"""
    cases = [case for name in INTERFACE["cases"] for case in svmqp.testing.cases(machine=name)]
    assert set(tags.split()) <= {tag for case in cases for tag in case.tags}


@pytest.mark.parametrize(
    ("name", "bases"),
    [
        ("InputError", [ValueError]),
        ("MemoryLimitError", [svmqp.InputError]),
        ("NotApplicableError", [svmqp.InputError, AttributeError]),
        ("AuditError", [AssertionError]),
        *[
            (f"{name}Error", [])
            for name in ("Convergence", "NotSeparable", "Infeasible", "Unbounded")
        ],
    ],
)
def test_errors_keep_their_bases(name, bases):
    assert all(issubclass(getattr(svmqp, name), base) for base in [svmqp.SvmqpError, *bases])


def test_results_can_be_unpacked_indexed_and_tested():
    found = {kind: owner for kind, (owner, _) in owners().items()}
    _, q, A, low, high = found["standard form"]
    assert A.shape == (len(low), len(q)) and len(high) == len(low)
    assert len(found["trace"]["kkt"]) == len(found["trace"].iteration)
    assert found["mercer"] and not found["audit"] and (1, 2) in found["model audit"].parts
    assert [len(change) for change in found["path"].changes[0]][:1] == [3]
    assert isinstance(found["SVC"].solutions_[0, 1], svmqp.Solution)
    for kind in ("solution", "comparison", "certificate", "audit"):
        assert "<table" in found[kind]._repr_html_()


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("solution", {"view": "decision"}),
        ("comparison", {"show": "decision"}),
        ("path", {"show": "w"}),
        ("audit", {}),
        *[("trace", {"show": panel}) for panel in ("primal", "dual", "kkt", "support")],
    ],
)
def test_keywords_that_plot_passes_on(kind, options):
    ax = Figure().subplots()
    assert owners()[kind][0].plot(ax=ax, legend=False, **options) is ax


def test_keywords_that_solve_many_passes_on():
    (s,) = svmqp.solve_many([svmqp.KernelDual(X, Y)], n_jobs=1, tol=1e-6, strategy="direct")
    assert (s.status, s.tol) == ("optimal", 1e-6)


PETS = "pets.csv --label kind --drop id"
TWO = f"{PETS} --classes cat dog"
SOLVING = "--tol 1e-8 --strategy direct --solver OSQP --time-limit 99 --no-progress"
POSING = "-C 2 --intercept penalized --class-weight balanced --memory-limit 1"
KERNEL = "--kernel polynomial --gamma 0.5 --degree 2 --offset 1"
CASES = "--machine CSVC --loss hinge --intercept free --kernel linear --tag easy --exclude hard"
PLACEHOLDERS = """{data} {output} {description} {id} {n_rows} {n_features} {machine} {loss}
    {intercept} {kernel} {svm_type} {kernel_type} {C} {nu} {epsilon} {tau} {delta} {gamma} {degree}
    {offset} {sigma} {{text}}"""
DECLINES = f"{shlex.quote(sys.executable)} -S -c 'raise SystemExit(77)' {PLACEHOLDERS}"
COMMANDS = [  # with the exit code, and keys of the JSON
    (f"solve {TWO} {POSING} {KERNEL} {SOLVING} --save new", 0, "primal_objective kkt alpha data"),
    (
        f"solve {PETS} --format table --header --delimiter , --decimal . --drop-incomplete",
        0,
        "pairs",
    ),
    ("solve line --zero-based --n-features 3 --save-libsvm new --progress", 0, "w b"),
    ("solve unscaled --no-refine", 3, "status"),
    ("solve line -C inf", 4, "error message witness"),
    ("solve missing", 2, "error message"),
    ("solve gram --kernel precomputed --strategy working_set", 0, "alpha"),
    ("solve line --kernel gaussian --sigma 2 --loss squared_hinge --strategy auto", 0, "alpha"),
    ("solve line --kernel laplacian --gamma 2 --machine nu_svc --nu 0.7", 0, "rho"),
    ("solve line --kernel cauchy --sigma 2 --machine HuberHinge --delta 0.2", 0, "alpha"),
    ("solve line --machine EpsilonSVR --epsilon 0.2 --intercept none", 0, "dual_coef"),
    ("solve line --machine QuantileRegression --tau 0.2", 0, "dual_coef"),
    *[(f"solve line --machine {name}", 0, "b") for name in ("LeastSquares", "NuSVR", "SVDD")],
    *[(f"solve {TWO} --formulation {form}", 0, "w") for form in ("primal", "dual", "soft", "hard")],
    (f"tune {TWO} --grid C=1,2^2 --gamma 1 --cv 2 --seed 1 --jobs 1 --save new", 0, "best_params"),
    ("tune line --grid gamma=1 -C 1 --cv loo --no-shuffle --scoring roc_auc", 0, "best_score"),
    (f"compare {TWO} {POSING} {KERNEL} {SOLVING}", 0, "agree"),
    ("compare saved.npz saved.npz", 0, "agree"),
    (f"certify {TWO} {POSING} {KERNEL} {SOLVING} --formulation dual", 0, "lower upper"),
    ("certify saved.npz", 0, "lower upper"),
    ("audit line --model saved.npz --tol 1e-6", 0, "passed"),
    ("audit line --model model -C 1 --intercept free --kernel linear", 0, "passed"),
    ("audit line --model answer.json --class-weight 1=1", 1, "passed findings"),
    ("predict saved.npz line --decision --machine CSVC -C 1", 0, "accuracy"),
    ("predict model line", 0, "accuracy"),
    ("predict regressor.npz line", 0, "mean_squared_error r_squared"),
    ("predict detector.npz line", 0, "novelty_share"),
    (f"cases kit {CASES} --force", 0, ""),
    (
        f"check {CASES} --hard-margin --tol 1 --timeout 60 -- {DECLINES}",
        1,
        "passed counts verdicts",
    ),
    (f"check --machine all --case not_separable -- {DECLINES}", 1, "verdicts"),
    ("machines", 0, "CSVC"),
    ("demo", 0, ""),
]


@pytest.fixture(scope="module")
def command_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("commands")
    for name, text in {
        "line": "-1 1:0\n-1 1:1\n1 1:2\n-1 1:3\n1 1:4\n1 1:5\n",
        "unscaled": "-1 1:0\n-1 1:1e3\n1 1:2e3\n-1 1:3e3\n1 1:4e3\n1 1:5e3\n",
        "gram": "1 0:1 1:2 2:1\n-1 0:2 1:1 2:2\n",
        "pets.csv": "id,size,kind\n1,0,cat\n2,1,cat\n3,3,dog\n4,4,dog\n5,9,cow\n",
        "answer.json": '{"alpha": [1, 1], "support": [3, 4], "index_base": 1, "b": 0}',
    }.items():
        (folder / name).write_text(text)
    data = svmqp.read_data(folder / "line")
    s = svmqp.solve(svmqp.KernelDual(data.X, data.y))
    s.save(folder / "saved.npz")
    svmqp.write_libsvm_model(s, folder / "model")
    svmqp.solve(svmqp.Dual(svmqp.machines.NuSVR(), data.X, data.y)).save(folder / "regressor.npz")
    svmqp.solve(svmqp.Dual(svmqp.machines.SVDD(), data.X)).save(folder / "detector.npz")
    return folder


@pytest.mark.parametrize(("line", "code", "keys"), COMMANDS, ids=[c[0][:40] for c in COMMANDS])
def test_documented_commands_and_options(line, code, keys, command_folder, monkeypatch, capsys):
    command, *options = shlex.split(line)
    (command_folder / "new").unlink(missing_ok=True)
    monkeypatch.chdir(command_folder)
    monkeypatch.setattr(sys, "argv", ["svmqp", command, "--json", *options])
    with pytest.raises(SystemExit) as ending:
        runpy.run_module("svmqp", run_name="__main__")
    assert ending.value.code == code
    assert set(keys.split()) <= json.loads(capsys.readouterr().out).keys()


def assert_holds(found, expected):
    if isinstance(expected, dict):
        for name, value in expected.items():
            assert_holds(found[name], value)
    elif isinstance(expected, list) and expected and isinstance(expected[0], dict):
        for item, wanted in zip(found, expected, strict=True):
            assert_holds(item, wanted)
    elif np.asarray(expected).dtype.kind == "f":
        np.testing.assert_allclose(found, expected, rtol=1e-11, atol=1e-12)
    else:
        assert np.asarray(found).tolist() == expected


@pytest.mark.parametrize("name", FORMAT_1)
def test_format_1_opens_whole(name):
    s, expected = load(HERE / f"cases/format1/{name}.npz"), dict(FORMAT_1[name])
    Z = expected.pop("Z")
    if name.startswith("raw"):  # the release took these two at an infeasible α, which is no bound
        expected["to_dict"] = recorded = dict(expected["to_dict"])
        del recorded["relative_gap"]
        assert s.dual_objective == pytest.approx(recorded.pop("dual_objective"), rel=1e-4)
        assert s.dual_objective <= svmqp.certify(svmqp.solve(s.formulation)).upper
    found = {
        "decision": s.decision_function(Z),
        "predict": s.predict(Z),
        "to_dict": s.to_dict(),
        "values": s.values,
        "multipliers": s.multipliers,
        "index": s.to_frame().index,
        "columns": s.to_frame().columns,
    }
    assert_holds(found, expected)
    assert s.values.keys() == expected["values"].keys()
    assert s.multipliers.keys() == expected["multipliers"].keys()


@pytest.mark.parametrize("name", FORMAT_1)
def test_format_1_is_written_as_it_was(name, tmp_path):
    path = HERE / f"cases/format1/{name}.npz"
    load(path).save(tmp_path / "again.npz")
    with np.load(path) as before, np.load(tmp_path / "again.npz") as after:
        assert json.loads(str(after["header"])).items() >= json.loads(str(before["header"])).items()
        for key in set(before) - {"header"}:
            np.testing.assert_array_equal(after[key], before[key], err_msg=key, strict=True)


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.npz")), ids=lambda path: path.stem)
def test_formats_2_to_4_open_whole_and_can_be_saved_again(path, tmp_path):
    expected = json.loads(path.with_suffix(".json").read_text())
    assert np.load(path)["version"] == int(path.name[0])
    assert expected["to_dict"]["status"] == ("inaccurate" if "raw" in path.stem else "optimal")
    load(path).save(tmp_path / path.name)
    for s in (load(path), load(tmp_path / path.name)):
        assert_holds(contents(s, path.stem), expected)


@pytest.mark.parametrize("path", sorted(FOLDER.glob("[24]*.npz")), ids=lambda path: path.stem)
def test_a_saved_formulation_is_the_same_problem(path):
    s = load(path)
    optimum = svmqp.solve(s.formulation).primal_objective
    proof, slack = svmqp.certify(s), 1e-9 * abs(optimum)
    assert proof.lower - slack <= optimum <= proof.upper + slack
    assert "raw" in path.stem or optimum == pytest.approx(s.primal_objective, rel=1e-9)


LATER_FORMATS = json.loads((HERE / "cases/later_formats/expected.json").read_text())


@pytest.mark.parametrize("name", LATER_FORMATS)
def test_later_formats_open(name):
    path, Z = HERE / f"cases/later_formats/{name}.npz", [[0.5, -1.0], [2.0, 0.25]]
    s = svmqp.load(path)
    assert s.status == "optimal" and np.load(path)["version"] == int(name[0])
    assert_holds({"decision": s.decision_function(Z), "predict": s.predict(Z)}, LATER_FORMATS[name])
