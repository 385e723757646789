"""What was released keeps working: the public interface, and saved solutions of every kind."""

import json

import numpy as np
import pytest
from interface import describe
from support import HERE

import svmqp

INTERFACE = json.loads((HERE / "cases/interface.json").read_text())
FORMAT_1 = json.loads((HERE / "cases/format1/expected.json").read_text())


def accepts(now, released):
    """Whether every call that fitted `released` fits `now`, and means the same."""
    positional = [p for p in released if p[1].startswith("POSITIONAL")]
    added = [p for p in now if p not in released]
    return (
        now[: len(positional)] == positional
        and all(p in now for p in released)
        and all(default is not None or kind.startswith("VAR") for _, kind, default in added)
    )


def test_names_and_signatures():
    now = describe()
    assert [name for name in INTERFACE if name not in now] == []
    assert [name for name, old in INTERFACE.items() if not accepts(now[name], old)] == []


def assert_holds(found, expected):
    if isinstance(expected, dict):
        for name, value in expected.items():
            assert_holds(found[name], value)
    elif np.asarray(expected).dtype.kind == "f":
        np.testing.assert_allclose(found, expected, rtol=1e-11, atol=1e-12)
    else:
        assert np.asarray(found).tolist() == expected


def load(path):
    kernel = {"kernel": lambda A, B: (A @ B.T + 1) ** 2} if path.stem == "callable" else {}
    return svmqp.load(path, **kernel)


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
        assert sorted(after) == sorted(before)
        assert json.loads(str(after["header"])) == json.loads(str(before["header"]))
        for key in set(before) - {"header"}:
            np.testing.assert_array_equal(after[key], before[key], err_msg=key, strict=True)


LATER_FORMATS = json.loads((HERE / "cases/later_formats/expected.json").read_text())


@pytest.mark.parametrize("name", LATER_FORMATS)
def test_later_formats_open(name):
    path, Z = HERE / f"cases/later_formats/{name}.npz", [[0.5, -1.0], [2.0, 0.25]]
    s = svmqp.load(path)
    assert s.status == "optimal" and np.load(path)["version"] == int(name[0])
    assert_holds({"decision": s.decision_function(Z), "predict": s.predict(Z)}, LATER_FORMATS[name])
