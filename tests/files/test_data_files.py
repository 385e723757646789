"""Files as people save them read like clean ones, or get a message that says where and why."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import data_path

import svmqp

CLEAN = "größe,weight,Kind\n0.1,2,süß\n1.25,-3e-2,sauer\n3,4.5,süß\n0.30000000000000004,7,sauer\n"
VALUES = [[0.1, 2], [1.25, -0.03], [3, 4.5], [0.1 + 0.2, 7]]
LIBSVM = "+1 1:0.1 2:2\n-1 1:1.25 2:-3e-2\n1 1:3 2:4.5\n-1 1:0.30000000000000004 2:7\n"
LINES, R_NAMES = CLEAN.splitlines(), ['"7",', '"2",', '"9",', '"4",']
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        *(CLEAN.encode(codec) for codec in ("utf-8-sig", "utf-16", "cp1252")),
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\n\n", ",\n", "\n,,\n")),
        *(CLEAN.replace(",", mark) for mark in ("\t", ";", " , ", "|", "  ")),
        GERMAN,
        "sep=;\n" + GERMAN,
        "Harvest 2024\n\n" + CLEAN,
        "Harvest;;\nby hand;;\n" + GERMAN,
        "# size, weight, kind\n" + CLEAN,
        "# " + CLEAN,
        "# " + CLEAN.replace(",", " "),
        *(
            title + "\n" + CLEAN
            for title in ("Exported 12:30", "Plums, pears, figs", "Report,2024")
        ),
        "".join(
            f"{n}{line}\n" for n, line in zip(["", "1,", "2,", "3,", "4,"], LINES, strict=True)
        ),
        "".join(f"{n}{line}\n" for n, line in zip(["", *R_NAMES], LINES, strict=True)),
        "".join(f"{n},{line}\n" for n, line in zip("#1234", LINES, strict=True)),
        CLEAN.replace("-3", "−3").rstrip(),
        "".join('"' + line.replace(";", '","') + '"\n' for line in GERMAN.splitlines()),
        "".join(f"{n},{line}\n" for n, line in zip(["", *"0123"], CLEAN.splitlines(), strict=True)),
    ],
    ids=lambda content: repr(content[:24]),
)
def test_forms_of_a_table(read, content):
    for data in (read(content, label="KIND"), read(content)):
        assert data.X.to_numpy().tolist() == VALUES
        assert data.y.tolist() == ["süß", "sauer"] * 2
        assert data.features == ("größe", "weight")


def test_no_header(read):
    data = read(CLEAN.split("\n", 1)[1], label=-1, drop=[1])
    assert data.X.to_numpy().tolist() == [row[1:] for row in VALUES]
    assert "no header" in str(data) and "left out the columns [1]" in str(data)


@pytest.mark.parametrize(
    "content",
    [
        LIBSVM.encode("utf-8-sig"),
        LIBSVM.encode("utf-16"),
        LIBSVM.replace("\n", "\r"),
        "# é\n\n" + LIBSVM,
    ],
)
def test_forms_of_libsvm(read, content):
    X, y = read(content)
    assert (X.toarray().tolist(), y.tolist()) == (VALUES, [1, -1, 1, -1])


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (CLEAN.replace("4.5", ""), {}, "row 4, column 'weight' is missing"),
        ("Title\n\n" + CLEAN.replace("4.5", "NA"), {}, "row 6, column 'weight' is missing"),
        (CLEAN.replace("0.1,2", "NA,NA"), {}, "row 2, column 'größe' is missing"),
        (CLEAN.replace("4.5", "4.5kg"), {}, "row 4, column 'weight' holds '4.5kg'"),
        (CLEAN.replace("4.5", "1e999"), {}, "row 4, column 'weight'"),
        (CLEAN.replace("4.5,süß", "4.5,"), {}, "row 4, column 'Kind': the label"),
        (CLEAN.replace("4.5", "4,5"), {}, "row 4 has more cells"),
        (CLEAN.replace("4.5", '"1,234"'), {}, "row 4, column 'weight'.*--decimal"),
        ("a;y\n1.234;0\n5;1\n", {}, "row 2, column 'a'.*--decimal"),
        (CLEAN.replace("weight", "größe"), {}, "two columns"),
        ("0,1,2\n5,6,0\n7,8,1\n", {}, "header or data"),
        ("0,1\n1.5,0\n2.5,1\n", {}, "header or data"),
        ("2019,2020,2024\n1.5,2.5,0\n4.5,3.5,9\n", {}, "header or data"),
        ("9.5,9,8.5,8,7.5,7,6.5,6\n" + "1,3,2,4,1,3,2,0\n" * 3, {}, "header or data"),
        ("2019,2020,outcome\n1,2,0\n3,4,1\n", {"label": 3}, "header or data"),
        ("2019,2020,outcome\n" + "1,2,a\n3,4,b\n" * 2, {"label": 3}, "header or data"),
        (
            ",,5,a\n1,2,3,b\n3,4,5,a\n",
            {"header": False, "label": 4},
            "row 1, column '1' is missing",
        ),
        ("?,NA,5,a\n1,2,3,b\n3,4,5,a\n", {"label": 4}, "row 1, column '1' is missing"),
        ("?,a\n1,b\n3,a\n4,b\n", {}, "row 1, column '1' is missing"),
        ("x,z,kind\nnone,nil,a\n1,2,b\n3,4,a\n5,6,b\n", {}, "row 2, column 'x' holds"),
        ('x,y,note\n1,a,ok\n2,b,"big\n3,a,ok\n4,b,12"\n5,b,ok\n', {}, "row 3, column 3 opens"),
        (",x,y\n0,1,a\n1,2,b\n0,3,a\n1,4,b\n", {}, "column 1 has no name"),
        (CLEAN, {"delimiter": "\n"}, "delimiter"),
        (CLEAN.replace("4.5", "4_5"), {}, "row 4, column 'weight'"),
        ("a,b,c\n0,5,1\n1,6,0\n1,7,1\n", {}, r"--label.*\[a, c\]"),
        (CLEAN, {"label": "type"}, "no column 'type'"),
        (CLEAN, {"label": "kind", "classes": ["süß", "x"]}, "no row of class 'x'"),
        ("a,y\n", {}, "no rows"),
        ("\n", {}, "empty"),
        (bytes(range(256)), {}, "not a text file"),
        (LIBSVM + "1 2:1 1:1\n", {}, "line 5"),
        (LIBSVM.replace("4.5", "nan"), {}, "line 3.*feature 2"),
        (LIBSVM + "1 3000000000:1", {}, "line 5.*too large"),
        (LIBSVM + "1 99999999:1", {}, "line 5.*too large"),
        (LIBSVM, {"label": "y"}, "--label.*does not apply"),
    ],
)
def test_message(read, content, options, message):
    with pytest.raises(svmqp.InputError, match=message):
        read(content, **options)


@pytest.mark.parametrize("word", ["Y", "target", "class"])
def test_a_class_named_like_a_label_column_is_data(read, word):
    assert read(f"5,{word}\n6,N\n7,{word}\n8,N\n").y.tolist() == [word, "N"] * 2


def test_a_title_that_looks_like_data(read):
    X, y = read("Results,2024\nx,y\n5,0\n6,1\n7,0\n")
    assert (X["x"].tolist(), y.tolist()) == ([5, 6, 7], [0, 1, 0])


def test_a_quoted_note_may_span_lines(read):
    X, y = read('x,note,y\n1,"two, short\nlines",0\n2,ok,1\n', drop="note")
    assert (X["x"].tolist(), y.tolist()) == ([1, 2], [0, 1])


@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=2, max_size=9))
def test_numbers_come_back_bit_for_bit(tmp_path_factory, values):
    path = tmp_path_factory.mktemp("numbers") / "data.csv"
    for mark in ".,":
        rows = [f"{value!r}\t{k % 2}".replace(".", mark) for k, value in enumerate(values)]
        path.write_text("\n".join(["x\ty", *rows]))
        assert svmqp.read_data(path, decimal=mark).X["x"].tolist() == values


def test_a_new_files_label_is_not_confused_with_a_binary_column(read):
    content = "0,0.5,1\n0,1,0\n1,3,1\n1,4,0\n2,0.1,1\n"
    again = read(content, like=read(content, label=1, classes=[0, 1]))
    assert (again.X.iloc[0].tolist(), again.y.tolist()) == ([0.5, 1], [0, 0, 1, 1, 2])
    with pytest.raises(svmqp.InputError, match="3 possible features"):
        read("0,5,6\n1,7,8\n", like=read("5,6,0\n7,8,1\n", label=3))
    named = read("x,ill\n3,0\n4,1\n", label="ill")
    assert read("x,male\n3,1\n4,0\n", like=named).y is None
    assert read("x,male,ILL\n3,1,0\n4,0,1\n", like=named).y.tolist() == [0, 1]


def test_the_decimal_option_settles_thousands(read):
    content = "a;y\n1.234;0\n5;1\n"
    assert [read(content, decimal=mark).X.iloc[0, 0] for mark in ".,"] == [1.234, 1234]


@pytest.mark.parametrize(
    "rows",
    [
        '"2,400.25",0\n"1,000",1\n7.5,0',
        "2.400,25;0\n1.000;1\n7,5;0",
        *(f"2{gap}400,25;0\n1{gap}000;1\n7,5;0" for gap in " \xa0\u202f"),
        "2'400.25\t0\n1'000\t1\n7.5\t0",
    ],
)
def test_thousands_are_read_where_the_file_shows_its_marks(read, rows):
    assert read(rows, label=2).X["1"].tolist() == [2400.25, 1000, 7.5]


def test_a_mark_that_is_repeated_separates_thousands(read):
    assert read("a;y\n3.000.000;0\n1.250;1\n").X["a"].tolist() == [3e6, 1250]


@pytest.mark.parametrize("odd", ["1.5", "1,200.5", "12.34,5", "1 20"])
def test_a_number_that_contradicts_the_files_marks_is_refused(read, odd):
    with pytest.raises(svmqp.InputError, match="column 'a' holds"):
        read(f"a;y\n2.400,25;0\n{odd};1\n7,5;0\n")


@pytest.mark.parametrize(
    ("rows", "columns"),
    [("1,?,0\n?,?,1\n", "'b' in 2, 'a' in 1"), ("1,?,0\n2,3,\n", "'b' in 1, 'y' in 1")],
)
def test_the_columns_that_leave_no_complete_row_are_named(read, rows, columns):
    with pytest.raises(svmqp.InputError, match=f"no complete row.*{columns}.*--drop"):
        read("a,b,y\n" + rows, label="y", drop_incomplete=True)


@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("names", [["é", "è"], ["µg", "°C"], ["€", "£"]])
def test_a_few_letters_among_numbers_are_decoded(read, codec, names):
    text = f"# coding: cp1252\n370.47,370,{names[0]}\n938.26,938,{names[1]}\n"
    assert read(text.encode(codec), header=False, label=3).y.tolist() == names


def test_new_files_line_up(read):
    table = read(CLEAN)
    for content in ("note,WEIGHT,größe\nx,2,0.1\n", "0.1,2\n", "sauer,0.1,2\n"):
        assert read(content, like=table).X.to_numpy().tolist() == VALUES[:1]
    years = read("2019,2020,y\n1,2,0\n3,4,1\n")
    assert read("2020,2019\n2,1\n", like=years, header=True).X.to_numpy().tolist() == [[1, 2]]
    assert read("1 1:5\n", like=read(LIBSVM)).X.toarray().tolist() == [[5, 0]]
    assert read("1 1:5\n", like=read("1 0:1 1:1\n")).X.toarray().tolist() == [[0, 5]]
    assert read(LIBSVM, n_features=9).X.shape == (4, 9)
    with pytest.raises(svmqp.InputError, match="index 0"):
        read("1 0:5\n", like=read(LIBSVM))


@pytest.mark.parametrize(
    ("name", "options", "shape"),
    [
        ("banknote.csv", {}, (1372, 4)),
        ("letterdata.csv", {"classes": ["A", "B"]}, (1555, 16)),
        ("magic_telescope.csv", {}, (19020, 10)),
        ("mixture.csv", {}, (200, 2)),
        (
            "penguins.csv",
            {"label": 1, "drop": ["island", "sex"], "drop_incomplete": True},
            (342, 5),
        ),
        ("sonar.csv", {}, (208, 60)),
        ("spam.csv", {"drop": "test"}, (4601, 57)),
        ("winequality-red.csv", {"label": "Quality", "classes": [5, "6"]}, (1319, 11)),
        ("wisc_bc_data.csv", {"drop": "id"}, (569, 30)),
    ],
)
def test_public_tables(name, options, shape):
    X, y = svmqp.read_data(data_path(name), **options)
    assert X.shape == shape == (len(y), shape[1]) and np.isfinite(X.to_numpy()).all()


def test_a_binary_feature_is_not_taken_for_the_label():
    with pytest.raises(svmqp.InputError, match="not clear"):
        svmqp.read_data(data_path("penguins.csv"))
