"""Numeric targets and unlabelled rows."""

import pytest
from numpy.testing import assert_array_equal

import svmqp
from svmqp.machines import EpsilonSVR


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "data").write_text(text)
        return svmqp.read_data(tmp_path / "data", **options)

    return read


def rows(data):
    return (data.X.toarray() if hasattr(data.X, "toarray") else data.X.to_numpy()).tolist()


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("x,Target\n1,1500\n2,-0.25\n", {}),
        ("price;x\n1500;1\n-0,25;2\n", {"label": "price"}),
        ('x,y\n1,"1,500"\n2,-0.25\n', {"decimal": "."}),
        ("x,y\n1,1500\n7,NA\n2,-0.25\n", {"drop_incomplete": True}),
        ("1 1500\n2 -0.25\n", {"label": -1}),
        ("1500 1:1\n-0.25 1:2\n", {}),
    ],
)
def test_numeric_targets(read, text, options):
    data = read(text, targets="numbers", **options)
    assert (rows(data), data.y.tolist()) == ([[1], [2]], [1500, -0.25])
    assert "targets: from -0.25 to 1500" in data.notes


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("x,y\n1,0\n2,5\n3,4\n", {}),
        ("1,0\n2,5\n3,4\n", {}),
        ("a,b,class\n1,0,u\n2,5,?\n3,4,w\n", {}),
        ("a,y,b\n1,1,0\n2,-1,5\n3,1,4\n", {}),
        ("a,b,kind\n1,0,ok\n9,9,bad\n2,5,ok\n3,4,ok\n", {"classes": ["ok"]}),
        ("# rows\n1:1\n1:2 2:5\n1:3 2:4\n\n", {}),
        ("-1 1:1\n1 1:9\n-1 1:2 2:5\n-1 1:3 2:4\n", {"classes": [-1]}),
    ],
)
def test_unlabelled_rows(read, text, options):
    data = read(text, targets="none", **options)
    assert (rows(data), data.y) == ([[1, 0], [2, 5], [3, 4]], None)


def test_a_new_file_follows_the_models_task(read):
    train = read("id,x,price\n1,1,2\n2,2,4\n", label="price", drop="id", targets="numbers")
    new = read("price,id,x\n7,1,3\n", like=train)
    assert (rows(new), new.y.dtype, new.y.tolist()) == ([[3]], float, [7])
    assert read("id,x\n1,3\n", like=train).y is None
    s = svmqp.solve(svmqp.Dual(EpsilonSVR(), *train))
    assert_array_equal(read("x,y\n3,0.5\n", like=s).y, [0.5])
    assert rows(new := read("1:3\n1:4\n", like=s)) == [[3], [4]] and new.y is None


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a,b\n1,0\n2,1\n", {"targets": "numbers"}, "which column .* is the target"),
        ('x,y\n1,"1,500"\n2,3\n', {"targets": "numbers"}, "decimal"),
        ("x,y\n1,2\n2,3\n3,4\n4,many\n5,6\n", {"targets": "numbers"}, "row 5, column 'y'"),
        ("x,y\n1,2\n2,\n3,4\n", {"targets": "numbers"}, "missing"),
        ("1 1:2\n", {"targets": "numbers", "classes": [1]}, "no classes"),
        ("1 1:2\n", {"targets": "real"}, "targets"),
        ("1:2 2:1\n1:3\n", {"targets": "classes"}, "no labels"),
        ("1:2 2:1\n\n1:3\n", {"targets": "none"}, "line 2 is empty"),
        ("1:2 2:1\n1 1:3\n", {"targets": "none"}, "line 1"),
    ],
)
def test_what_is_unclear_gets_a_message(read, text, options, message):
    with pytest.raises(svmqp.InputError, match=message):
        read(text, **options)
