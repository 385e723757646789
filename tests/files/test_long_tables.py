"""A long table is read straight into numbers, and gives just what its text gives."""

import numpy as np
import pytest

import svmqp
from svmqp.files.tables import delimited, table

N = 400
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(N, 2)) * 10.0 ** RANDOM.integers(-300, 300, (N, 2))
LINES = ["a,b,kind", *(f"{a!r},{b!r},{k % 2}" for k, (a, b) in enumerate(X.tolist()))]
CLEAN = "\n".join([*LINES, ""])


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(table, "PIECE_SIZE", 1500)
    monkeypatch.setattr(table, "PIECE_LINES", 1)


def with_row(row, line, lines=LINES):
    return "\n".join([*lines[: row - 1], line, *lines[row:]])


@pytest.mark.parametrize(
    "text",
    [
        CLEAN + "\n\n",
        "Größe\n\n" + CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "  ").replace("\n", " \n"),
        "\n".join(f"{k or ''},{line}" for k, line in enumerate(LINES)),
        "\n".join(LINES[1:]),
    ],
    ids=["commas", "title", "decimal commas", "spaces", "row numbers", "no header"],
)
def test_clean_rows_come_back_bit_for_bit_without_their_text(read, monkeypatch, text):
    split_cells = delimited.split_cells

    def only_the_top(part, *arguments):
        assert part.count("\n") <= table.TOP_LINES
        return split_cells(part, *arguments)

    monkeypatch.setattr(delimited, "split_cells", only_the_top)
    data = read(text)
    assert (data.X.to_numpy() == X).all() and data.y.tolist() == [0, 1] * (N // 2)
    assert data.y.dtype == np.int64


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1,,0", "row 390, column 'b' is missing"),
        ("1,inf,0", "row 390, column 'b' holds 'inf'"),
        ("1,True,0", "row 390, column 'b' holds 'True'"),
        ("1,2", "row 390, column 'kind': the label is missing"),
        ("1,2,0,,5", "row 390 has more cells"),
    ],
)
def test_a_fault_far_down_is_named(read, line, message):
    with pytest.raises(svmqp.InputError, match=message):
        read(with_row(390, line), label="kind")


def test_a_long_row_is_seen_where_two_pieces_meet(read, monkeypatch):
    monkeypatch.setattr(table, "PIECE_SIZE", 1)
    for row in (321, 322, 323):
        with pytest.raises(svmqp.InputError, match=f"row {row} has more cells"):
            read(with_row(row, "1,2,0,5", LINES[:330]))


@pytest.mark.parametrize(
    ("usual", "odd", "message"),
    [("7;{}", "1.234;0", "--decimal"), ("7,5;{}", "1.5;0", "--decimal")],
)
def test_a_doubtful_mark_far_down(read, usual, odd, message):
    with pytest.raises(svmqp.InputError, match=f"row 390.*{message}"):
        read(with_row(390, odd, ["a;y", *(usual.format(k % 2) for k in range(N))]))


def test_labels_that_differ_only_in_spelling_far_down(read):
    lines = ["a,kind", *(f"{k}.5,1.{1 + k % 2}" for k in range(N))]
    assert set(read(with_row(390, "7,1.10", lines), label="kind").y) == {"1.1", "1.10", "1.2"}


@pytest.mark.parametrize(
    ("line", "options"),
    [
        ("1,2,9007199254740993", {"label": "kind"}),
        ("1,2, other ", {"label": "kind"}),
        ("1,2,01", {"label": "kind"}),
        ("1,2,1.0", {"label": "kind"}),
        ('"1,200.5",2,0', {}),
        ("−1,2,0", {}),
        ("", {}),
        ("NA,2,0", {"drop_incomplete": True}),
        ("1,2,7", {"classes": [0, 7]}),
        ("-0,2,7", {"label": "a", "targets": "numbers"}),
    ],
)
def test_both_ways_agree(read, monkeypatch, line, options):
    quick = read(with_row(390, line), **options)
    parse_table = delimited.parse_table
    monkeypatch.setattr(delimited, "parse_table", lambda *given, as_text: parse_table(*given, True))
    text = read(with_row(390, line), **options)
    assert quick.X.equals(text.X) and quick.notes == text.notes
    assert quick.y.dtype == text.y.dtype and quick.y.tobytes() == text.y.tobytes()
