"""Tables, their names and their labels. Each problem here has f = x − 2."""

import datetime as dt
from decimal import Decimal
from pathlib import PurePosixPath

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from pytest import approx

import svmqp
from svmqp.estimators import SVC
from svmqp.solving.pairing import formulate_pairs

X, Y, F = np.array([[0.0], [1], [3], [4]]), [0, 0, 1, 1], [-2, -1, 1, 2]
NAMES = ["first", "second", "third", "fourth"]
FRAME = pd.DataFrame({"size": X[:, 0]}, NAMES)


def model(X, y):
    plane = svmqp.Plane(X)
    return svmqp.Model(cp.Minimize(plane.norm_squared), plane=plane, y=y)


TAKERS = {
    "formulation": svmqp.KernelDual,
    "pairs": lambda X, y, **given: formulate_pairs(svmqp.KernelDual, X, y, **given),
    "audit": lambda X, y, **given: svmqp.audit_model(SVC().fit(FRAME, Y), X, y, **given),
}


@pytest.mark.parametrize("take", [*TAKERS.values(), model], ids=[*TAKERS, "Model"])
def test_indexes_that_disagree_are_refused(take):
    for labels in (pd.Series(Y, NAMES)[::-1], pd.Series(Y)):
        with pytest.raises(svmqp.InputError, match=r"y\.loc\[X\.index\]"):
            take(FRAME, labels)
    take(FRAME, pd.Series(Y, NAMES))


@pytest.mark.parametrize("take", TAKERS.values(), ids=TAKERS)
def test_the_index_of_the_weights_counts_too(take):
    with pytest.raises(svmqp.InputError, match="y and sample_weight disagree"):
        take(X, pd.Series(Y), sample_weight=pd.Series(1.0, [3, 2, 1, 0]))


@pytest.mark.parametrize("take", [TAKERS["formulation"], TAKERS["pairs"], SVC().fit])
def test_a_message_names_the_row_by_its_label(take):
    for fault in (
        {"X": FRAME.replace(3, np.nan)},
        {"sample_weight": [1, 1, -1, 1]},
        {"y": [0, 0, np.nan, 1]},
    ):
        with pytest.raises(svmqp.InputError, match=r"row 2 \(index 'third'\)"):
            take(**{"X": FRAME, "y": Y} | fault)


def test_a_null_in_an_arrow_dictionary_is_no_category():
    pa = pytest.importorskip("pyarrow")

    def with_null(values):
        return pa.chunked_array([pa.array([*values[:2], None, values[3]]).dictionary_encode()])

    for rows, labels, weights in (
        (pa.table({"size": with_null(X[:, 0])}), Y, None),
        (X, with_null("aabb"), None),
        (X, with_null(Y), None),
        (X, Y, with_null([1.0, 2, 1, 2])),
    ):
        with pytest.raises(svmqp.InputError, match="row 2"):
            svmqp.KernelDual(rows, labels, sample_weight=weights)


@pytest.mark.parametrize("library, maker", [("pyarrow", "table"), ("polars", "DataFrame")])
def test_arrow_and_polars_tables(library, maker):
    table = getattr(pytest.importorskip(library), maker)
    rows = table({"size": [Decimal(k) for k in (0, 1, 3, 4)], "zero": [False] * 4})
    s = svmqp.solve(svmqp.KernelDual(rows, table({"kind": list("aabb")})["kind"]))
    assert s.decision_function(FRAME.assign(zero=0)) == approx(F) and "size: 1" in str(s)
    assert list(s.predict(rows)) == list("aabb")
    assert SVC(kernel="linear").fit(rows, Y).decision_function(rows) == approx(F)
    with pytest.raises(svmqp.InputError, match="same columns"):
        s.predict(table({"zero": [0], "size": [1]}))
    for cells in ([1, None, 2, 3], list("abcd"), [dt.datetime(2020, 1, 1)] * 4):
        with pytest.raises(svmqp.InputError, match="column 'bad'"):
            svmqp.KernelDual(table({"size": X[:, 0], "bad": cells}), Y)
    words = table({"word": ["", "a", "aaa", "aaaa"]})

    def kernel(A, B):
        return np.outer(*([len(word) for word in np.asarray(T["word"])] for T in (A, B)))

    assert svmqp.solve(svmqp.KernelDual(words, Y, kernel=kernel)).decision_values == approx(F)


def test_decimal_cells():
    rows = [[Decimal(k)] for k in (0, 1, 3, 4)]
    s = svmqp.solve(svmqp.KernelDual(rows, Y, sample_weight=[Decimal("1.5")] * 4))
    assert s.decision_function(rows) == approx(F)


DAYS = pd.date_range("2020-03-28", periods=4)
LABELS = {
    "StringDType": np.array(list("abcd"), np.dtypes.StringDType()),
    "bytes": np.array([b"a", b"b", b"c", b"d"], object),
    "Decimal": np.array([Decimal(k) / 10 for k in range(4)]),
    "dates": DAYS.date,
    "times": DAYS,
    "zone": DAYS.tz_localize("Europe/Paris"),
    "periods": DAYS.to_period("D"),
    "intervals": pd.interval_range(0, 4),
    "categories": pd.CategoricalIndex(list("abcd")),
    "nullable": pd.Index([1, 2, 3, None], dtype="Int64"),
    "levels": pd.MultiIndex.from_arrays([DAYS, list("abcd")]),
}


@pytest.mark.parametrize("labels", LABELS.values(), ids=LABELS)
def test_labels_come_back_from_a_file(labels, tmp_path):
    rows = pd.DataFrame(X, pd.Index(labels), pd.Index(labels)[:1])
    s = svmqp.solve(svmqp.KernelDual(rows, labels[[0, 0, 1, 1]]))
    s.save(tmp_path / "s.npz")
    again = svmqp.load(tmp_path / "s.npz")
    assert list(again.predict(rows)) == list(s.predict(rows))
    assert list(again.to_frame().index[:3]) == list(rows.index[:3])


def test_other_objects_are_refused_as_classes_and_saved_as_text_in_an_index(tmp_path):
    paths = [PurePosixPath(name) for name in "abcd"]
    with pytest.raises(svmqp.InputError, match="classes cannot be saved"):
        svmqp.solve(svmqp.KernelDual(X, [paths[k] for k in Y])).save(tmp_path / "s.npz")
    assert not list(tmp_path.iterdir())
    svmqp.solve(svmqp.KernelDual(pd.DataFrame(X, paths), Y)).save(tmp_path / "s.npz")
    assert svmqp.load(tmp_path / "s.npz").to_frame().index.tolist() == list("abcd")


def test_an_estimator_refuses_arrow_nulls():
    pa = pytest.importorskip("pyarrow")
    X, y = pa.table({"x": [0.0, 1.0, 3.0, 4.0]}), [0, 0, 1, 1]
    gaps = pa.table({"x": pa.array([0.0, None, 3.0, 4.0]).dictionary_encode()})
    for call in (
        lambda: SVC().fit(gaps, y),
        lambda: SVC().fit(X, y).predict(gaps),
        lambda: SVC().fit(X, gaps["x"]),
        lambda: svmqp.KernelDual(X, gaps),
    ):
        with pytest.raises(svmqp.InputError, match="row 1"):
            call()


def test_a_direction_must_have_the_index_of_the_weights():
    weights = pd.Series([1.0, 2.0, 3.0, 4.0])
    X, y = [[0], [1], [3], [4]], [0, 0, 1, 1]
    s = svmqp.solve(svmqp.KernelDual(X, y, sample_weight=weights))
    with pytest.raises(svmqp.InputError, match="disagree"):
        svmqp.derivative(s, "sample_weight", weights[::-1])
