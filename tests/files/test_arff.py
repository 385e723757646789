"""ARFF is read by Weka's rules, and its declared types hold."""

import pytest
from support import data_path

import svmqp

HEAD = "% note\n@RELATION r\n@attribute\t'the size' integer\n@attribute kind {a, 'b ç'}\n@data\n"
ROWS = "0,a\n1.5, a\n% note\n3,'b ç'\n4,'b ç'\n"
ARFF = HEAD + ROWS


def declaring(attributes, rows):
    return "\n".join(["@relation r", *(f"@attribute {a}" for a in attributes), "@data", *rows])


@pytest.mark.parametrize(
    "text",
    [
        ARFF,
        HEAD + "{}\n{0 1.5}\n{0 3, 1 'b ç'}\n{1 'b ç',0 4}\n",
        *(ARFF.replace(",", gap) for gap in ("\t", " ", " , ")),
        *(ARFF.replace("\n", end) for end in (" % it's {so}\n", "%\n", ",\n", "\n\n  ")),
        ARFF.replace("kind {", "kind{"),
        ARFF.replace("'", '"'),
        ARFF.replace("integer", "REAL [0, 4]"),
        ARFF.replace("3,'b ç'", r"'3','b\40ç'"),
    ],
)
def test_forms_of_arff(read, text):
    data = read(text)
    assert (list(data.features), data.X.tolist()) == (["the size"], [[0], [1.5], [3], [4]])
    assert data.y.tolist() == ["a", "a", "b ç", "b ç"]


def test_quotes_and_backslashes_keep_special_characters(read):
    values = [r"'5\'6\"'", "'9%, {x}'", r"'a\\t\tb'", "'?'"]
    attributes = [r"'dog\'s age' real", "c {" + ",".join(values) + "}"]
    data = read(declaring(attributes, [f"1,{value}" for value in values]))
    assert data.features == ("dog's age",)
    assert data.y.tolist() == ["5'6\"", "9%, {x}", "a\\t\tb", "?"]


@pytest.mark.parametrize(
    ("declared", "cells", "labels"),
    [
        ("{NA,null,EU}", ["NA", "null", "?"], ["NA", "null"]),
        ("string", ["NA", "EU", "?"], ["NA", "EU"]),
        ("{2.1,2.10,3}", ["2.10", "3"], ["2.10", "3"]),
        ("{1,1.0}", ["1", "1.0"], ["1", "1.0"]),
        ("{1,2,other}", ["1", "2"], ["1", "2"]),
        ("{-1,1}", ["1", "-1"], [1, -1]),
        ("numeric", ["2.1", "2.10", "3"], [2.1, 2.1, 3]),
    ],
)
def test_labels_follow_their_declaration(read, declared, cells, labels):
    text = declaring(["x real", f"c {declared}"], [f"7,{cell}" for cell in cells])
    assert read(text, label="c", drop_incomplete=True).y.tolist() == labels


@pytest.mark.parametrize(("declared", "cell"), [("date 'ddMMyy'", "240599"), ("{2.1,2.10}", "2.1")])
def test_dates_and_categories_are_not_read_as_their_digits(read, declared, cell):
    text = declaring([f"d {declared}", "x real", "t real"], [f"{cell},1,2.5"])
    for label in ("t", "d") if "date" in declared else ("d",):
        with pytest.raises(svmqp.InputError, match=r"column 'd' is declared.*--drop"):
            read(text, label=label, targets="numbers")
    if "date" not in declared:
        assert read(text, label="t", targets="numbers").X.tolist() == [[1, 0, 1]]
    X, y = read(text, drop="d", targets="numbers")
    assert (X.tolist(), y.tolist()) == ([[1]], [2.5])


def test_the_class_attribute_is_not_taken_for_a_feature(read):
    s = svmqp.solve(svmqp.KernelDual([[0, 1], [3, 2]], [0, 1]))
    with pytest.raises(svmqp.InputError, match="'ill' looks like the label"):
        read(declaring(["x real", "ill {0,1}"], ["2,1"]), like=s)


@pytest.mark.parametrize(
    ("name", "shape", "first"),
    [("cal.housing.arff", (20640, 8), 452600), ("cpu.small.arff", (8192, 12), 90)],
)
def test_public_arff(name, shape, first):
    X, y = svmqp.read_data(data_path(name), targets="numbers")
    assert X.shape == shape and y[0] == first


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ARFF.replace("1.5", "?"), "row 7, column 'the size' is missing"),
        (ARFF.replace("0,a", "0,?"), "row 6, column 'kind': the label is missing"),
        (ARFF.replace("1.5", "1,5"), "line 7.*one value for each"),
        (ARFF.replace("1.5", ""), "line 7.*one value for each"),
        (ARFF.replace("0,a", "0,c"), "line 6.*not among"),
        (ARFF.replace("0,a", "0,'a"), "line 6.*not closed"),
        (ARFF.replace("0,a", "0,a,{2}"), "line 6.*weights"),
        (ARFF.replace("integer", "relational"), "line 3.*type"),
        (ARFF.replace("kind", "'the size'"), "line 4.*taken"),
        (ARFF.replace("@data\n", ""), "line 5.*@data"),
        (HEAD + "{0 2, 1 a, 0 3}", "line 6.*index 0 is repeated"),
        (HEAD + "{2 1}", "line 6.*from 0 to 1"),
        (HEAD + "{-1 a}", "line 6.*from 0 to 1"),
        (HEAD + "{0 1, 1}", "line 6.*index value"),
        (HEAD + "{0 1", "line 6.*index value"),
        (HEAD, "no data"),
    ],
)
def test_message(read, text, message):
    with pytest.raises(svmqp.InputError, match=message):
        read(text)
