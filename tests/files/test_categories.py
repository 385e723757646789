"""Text columns as 0/1 columns, and tables in Parquet and Excel."""

import sys

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import svmqp


def birds(n=40):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "isle": np.resize(["Skye", "Mull", "a=b"], n),
            "mass": rng.normal(size=n),
            "sex": np.resize(["f", "f", "m", "m"], n),
            "label": np.resize(["auk", "tern"], n),
        }
    )


@pytest.fixture
def read(tmp_path):
    def read(frame, header=True, **options):
        frame.to_csv(tmp_path / "t.csv", index=False, header=header)
        return svmqp.read_data(tmp_path / "t.csv", **options)

    return read


@pytest.mark.parametrize("n", [40, 900], ids=["as text", "by the fast path"])
def test_categories_are_pandas_dummies(read, n):
    data = read(frame := birds(n))
    wanted = pd.get_dummies(frame.drop(columns="label"), prefix_sep="=", dtype=float)
    assert data.features == ("isle=Mull", "isle=Skye", "isle=a=b", "mass", "sex=f", "sex=m")
    assert_frame_equal(data.X, wanted[list(data.features)], check_column_type=False)
    assert "'sex' became 0/1 columns for [f, m]" in str(data)


def test_a_saved_model_keeps_the_categories(read, tmp_path):
    data = read(frame := birds())
    svmqp.solve(svmqp.SoftMarginPrimal(*data)).save(tmp_path / "m.npz")
    model, wanted = svmqp.load(tmp_path / "m.npz"), data.X[2::3].to_numpy()
    for rows, options in [
        (frame[2::3].iloc[:, ::-1], {}),
        (frame[2::3].drop(columns="label"), {"header": False}),
        (data.X[2::3], {}),
    ]:
        assert np.array_equal(read(rows, like=model, **options).X, wanted)
    with pytest.raises(svmqp.InputError, match=r"row 2, column 'isle' holds 'Iona', but training"):
        read(frame.replace("Skye", "Iona"), like=model)
    with pytest.raises(svmqp.InputError, match="no column 'sex'"):
        read(frame.drop(columns="sex"), like=model)
    with pytest.raises(svmqp.InputError, match="'Auk' and 'auk'"):
        read(frame.replace("auk", "Auk"), like=model, label="label")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["1.5", "2", "2,5x", "3"], "row 4, column 'odd' holds '2,5x'"),
        (["l.5", "2", "2", "2"], "row 2, column 'odd' holds 'l.5'"),
        ([f"id{k}" for k in range(40)], "'odd' has 40 different texts"),
        (["2024-01-05", "2024-02-05"], "'odd' holds dates"),
        (["5 Jan 2024", "6 Jan 2024"], "'odd' holds dates"),
        (["12:30", "14:00"], "'odd' holds dates or times"),
        (["12 kg", "15 kg"], "'odd' holds numbers with units"),
        (["Red", "red", "blue"], "'Red' and 'red'"),
    ],
)
def test_what_is_no_category_gets_a_message_with_a_way_out(read, values, message):
    frame = birds().assign(odd=np.resize(values, 40))
    with pytest.raises(svmqp.InputError, match=f"{message}.*categorical="):
        read(frame)
    assert read(frame, categorical="odd").X.shape[1] == 6 + len(set(values))


def test_ranges_and_codes(read):
    frame = birds(900).assign(age=np.resize(["10-19", "20-29"], 900), code=np.resize([7, 30], 900))
    data = read(frame, categorical=["code"])
    assert data.features[-4:] == ("age=10-19", "age=20-29", "code=30", "code=7")
    assert_frame_equal(read(frame, like=data).X, data.X)


def test_a_missing_category(read):
    frame = birds()
    frame.loc[3, "sex"] = "NA"
    with pytest.raises(svmqp.InputError, match="row 5, column 'sex' is missing"):
        read(frame)
    assert len(read(frame, drop_incomplete=True).y) == 39
    with pytest.raises(svmqp.InputError, match=r"no complete row.*'note' in 40"):
        read(frame.assign(note=""), drop_incomplete=True)


def test_labels_that_differ_in_case_alone(read):
    frame = birds().assign(label=np.resize(["a", "A"], 40))
    with pytest.raises(svmqp.InputError, match="column 'label' has 'A' and 'a'"):
        read(frame)
    assert set(read(frame, categorical="label").y) == {"a", "A"}


def test_arff_declares_its_categories(tmp_path):
    (path := tmp_path / "t.arff").write_text(
        "@relation r\n@attribute zone {NA,EU,AS}\n@attribute flag {0,1}\n@attribute code {1,2,5}\n"
        "@attribute go {no,yes}\n@data\nNA,1,5,yes\nEU,0,1,no\n"
    )
    data = svmqp.read_data(path)
    assert data.features == ("zone=AS", "zone=EU", "zone=NA", "flag", "code=1", "code=2", "code=5")
    assert data.X.tolist() == [[0, 0, 1, 1, 0, 0, 1], [0, 1, 0, 0, 1, 0, 0]]


@pytest.mark.parametrize("suffix", ["parquet", "xlsx"])
def test_binary_tables_read_like_csv(read, tmp_path, suffix):
    frame, path = birds().round(6), tmp_path / f"t.{suffix}"
    (frame.to_parquet if suffix == "parquet" else frame.to_excel)(path, index=False)
    found, wanted = svmqp.read_data(path), read(frame)
    assert_frame_equal(found.X, wanted.X, check_exact=True)
    assert list(found.y) == list(wanted.y)


def test_parquet_keeps_its_types(tmp_path):
    columns = {"x": np.float32([0.1, 0.2]), "on": [True, False], "code": pd.Categorical([3, 4])}
    pd.DataFrame(columns | {"label": [0, 1]}).to_parquet(path := tmp_path / "t.parquet")
    assert svmqp.read_data(path).X.iloc[0].tolist() == [float(np.float32(0.1)), 0, 1, 1, 0]


def test_sheets_engines_and_damage(tmp_path, monkeypatch):
    with pd.ExcelWriter(path := tmp_path / "t.xlsx") as book:
        for name, n in {"train": 40, "test": 20}.items():
            birds(n).to_excel(book, sheet_name=name)
    with pytest.raises(svmqp.InputError, match=r"\['train', 'test'\].*sheet="):
        svmqp.read_data(path)
    assert svmqp.read_data(path, sheet="test").X.shape == (20, 6)
    (broken := tmp_path / "t.parquet").write_bytes(b"PAR1\0 cut short")
    with pytest.raises(svmqp.InputError, match="as Parquet"):
        svmqp.read_data(broken)
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(svmqp.InputError, match=r"svmqp\[tables\]"):
        svmqp.read_data(path)


@pytest.mark.parametrize("suffix", ["parquet", "xlsx"])
@pytest.mark.parametrize("decimal", [None, ".", ","])
def test_a_decimal_mark_leaves_typed_numbers_alone(tmp_path, suffix, decimal):
    frame = pd.DataFrame({"size": [1.234, 2.567, 3.125, 4.875], "y": list("aabb")})
    path = tmp_path / f"t.{suffix}"
    (frame.to_parquet if suffix == "parquet" else frame.to_excel)(path, index=False)
    assert svmqp.read_data(path, decimal=decimal).X["size"].tolist() == frame["size"].tolist()


def test_ambiguous_text_in_a_workbook_asks_for_the_mark(tmp_path):
    frame = pd.DataFrame({"size": ["1,234", "2,567"], "y": list("ab")})
    frame.to_excel(path := tmp_path / "t.xlsx", index=False)
    with pytest.raises(svmqp.InputError, match="decimal"):
        svmqp.read_data(path)


@pytest.mark.parametrize("columns", ["u", "uv"])
def test_a_parquet_row_of_nulls_is_missing(tmp_path, columns):
    pd.DataFrame({name: [1.5, None, 2] for name in columns}).to_parquet(path := tmp_path / "t")
    with pytest.raises(svmqp.InputError, match="missing"):
        svmqp.read_data(path, targets="none")
    X = svmqp.read_data(path, targets="none", drop_incomplete=True).X
    assert X["u"].tolist() == [1.5, 2]


@pytest.mark.parametrize("count", [1, 2, 3])
def test_a_row_of_categories_is_no_header(tmp_path, count):
    rows = "r,u,p\ng,v,q\nr,w,p\ng,u,q\n" * 10
    (path := tmp_path / "t.csv").write_text(rows)
    training = svmqp.read_data(path, label=3)
    path.write_text("\n".join(["r,u", "g,v", "r,w"][:count]))
    assert_frame_equal(svmqp.read_data(path, like=training).X, training.X[:count])
    path.write_text("r,rare,p\n" + rows)
    with pytest.raises(svmqp.InputError, match="header or data"):
        svmqp.read_data(path, label=3)


@pytest.mark.parametrize(
    ("cells", "kind"),
    [(["12 kg", "7 kg", "unknown"], "units"), (["12 years"], "units"), (["Jan 2020"], "dates")],
)
def test_amounts_and_months_are_no_categories(read, cells, kind):
    with pytest.raises(svmqp.InputError, match=kind):
        read(birds().assign(isle=np.resize(cells, 40)))


def test_a_code_is_one_category_with_or_without_a_decimal_point(read):
    frame = birds().assign(isle=np.resize([1, 2, 3], 40))
    training = read(frame.astype({"isle": float}), categorical=["isle"])
    assert_frame_equal(read(frame, like=training).X, training.X)
