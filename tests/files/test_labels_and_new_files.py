"""Classes stay distinct, and a new file lines up with training or gets a message."""

import sys

import numpy as np
import pytest

import svmqp

FROM_ZERO = "0 0:0 1:6 2:1\n1 0:3 1:7 2:2\n"
FROM_ONE = "0 1:0 2:6 3:1\n1 1:3 2:7 3:2\n"


def labelled(*cells):
    return "x,label\n" + "".join(f"{k}.5,{cell}\n" for k, cell in enumerate(cells))


def fit(X, y):
    return svmqp.solve(svmqp.KernelDual(X, y))


@pytest.mark.parametrize("cells", [["2.1", "2.10"], ["2.1", "3", "2.10"], ["7", "007", "8"]])
def test_codes_with_the_same_value_stay_distinct(read, cells):
    assert read(labelled(*cells)).y.tolist() == cells
    assert read(labelled(*cells), classes=cells[:2]).y.tolist() == cells[:2]


def test_spellings_of_a_whole_number_are_one_class(read):
    assert read(labelled("1", "+1", "1.0", "-1")).y.tolist() == [1, 1, 1, -1]


def test_labels_are_numbers_once_the_words_are_left_out(read):
    assert read(labelled(4, 5, "unsure"), classes=[4, 5]).y.tolist() == [4, 5]


@pytest.mark.parametrize("repeats", [1, 200])
@pytest.mark.parametrize(
    ("training", "new", "labels"),
    [
        (["4", "5", "unsure"], ["5", "4"], ["5", "4"]),
        (["2.1", "2.10"], ["2.10"], ["2.10"]),
        (["4", "5"], ["05", "5", "4.0"], [5, 5, 4]),
        (["a", "b"], ["a", "unseen"], ["a", "unseen"]),
    ],
)
def test_new_labels_are_read_as_in_training(read, training, new, labels, repeats):
    like = read(labelled(*training))
    assert read(labelled(*new * repeats), like=like).y.tolist() == labels * repeats


def test_the_models_text_classes_are_known_in_any_format(read):
    s = fit([[0], [1]], ["NA", "4"])
    assert read(labelled("NA", 4), like=s).y.tolist() == ["NA", "4"]
    assert read("4 1:2\n", like=s).y.tolist() == ["4"]


@pytest.mark.parametrize("header", ["u,label", "Class,u", "u,target", "u,y"])
def test_a_label_is_not_taken_for_a_missing_feature(read, header):
    with pytest.raises(svmqp.InputError, match="looks like the label"):
        read(header + "\n0,1\n1,0\n", like=fit([[0, 1], [3, 2]], [0, 1]))


def test_a_coordinate_named_y_is_a_feature(read):
    new = read("x,y\n0,1.5\n1,2\n2,7\n", like=fit([[0, 1], [3, 2]], [0, 1]))
    assert new.X["y"].tolist() == [1.5, 2, 7] and new.y is None


@pytest.mark.parametrize(
    ("header", "message"),
    [("u,2,y", "no column '2'"), ("u,Y,y", "no column 'Y'"), ("u,U,y", "letter case")],
)
def test_no_other_column_stands_in_for_a_named_feature(read, header, message):
    like = read(header + "\n5,6,0\n7,8,1\n", label=3, header=True)
    with pytest.raises(svmqp.InputError, match=message):
        read("u,v,y\n5,6,0\n7,8,1\n", like=like)


@pytest.mark.parametrize(("training", "row"), [(FROM_ZERO, [0, 4, 0]), (FROM_ONE, [4, 0, 0])])
def test_indices_are_counted_as_in_training_and_never_guessed(read, training, row):
    X, y = read(training)
    assert read("1 1:4\n", like=fit(X[:2], y)).X.toarray().tolist() == [row]
    rebuilt = fit(X.toarray(), y)
    with pytest.raises(svmqp.InputError, match=r"from 0 or from 1.*--zero-based"):
        read("1 1:4\n", like=rebuilt)
    told = read("1 1:4\n", like=rebuilt, zero_based=training == FROM_ZERO)
    assert told.X.toarray().tolist() == [row]
    assert (read(training, like=rebuilt).X != X).nnz == 0
    assert read("1 1:4 3:0\n", like=rebuilt).X.toarray().tolist() == [[4, 0, 0]]


def test_a_precomputed_model_file_takes_the_kernel_values_of_all_training_rows(read, tmp_path):
    head = "svm_type c_svc\nkernel_type precomputed\nnr_class 2\ntotal_sv 2\nrho 2\nlabel 1 -1\n"
    (tmp_path / "model").write_text(head + "nr_sv 1 1\nSV\n0.5 0:2 \n-0.5 0:1 \n")
    model = svmqp.read_libsvm_model(tmp_path / "model")  # f = z − 2, from the rows 1, 3 and 5
    assert model.decision_function(read("1 0:? 1:4 2:12 3:20\n", like=model).X).tolist() == [2]


def test_lining_up_takes_calls_in_proportion_to_the_columns(read):
    def calls(width):
        header = ",".join(f"c{j}" for j in range(width)) + ",label\n"
        text = header + "".join("2.5," * width + label for label in ("0\n", "1\n"))
        like, events, before = read(text), [], sys.getprofile()
        sys.setprofile(lambda *_: events.append(None))
        try:
            read(text.upper(), like=like)
        finally:
            sys.setprofile(before)
        return len(events)

    assert calls(800) < 4.2 * calls(200)


def test_sliced_columns_forget_the_numbering(read):
    X, y = read(FROM_ONE)
    assert read(FROM_ONE, like=fit(X[:, :2], y)).X.toarray().tolist() == [[0, 6], [3, 7]]
    with pytest.raises(svmqp.InputError, match="other ones than the model's 2"):
        read(FROM_ONE, like=fit(X[:, 1:], y))


def test_arff_attributes_are_found_by_name(read):
    header = "@relation r\n@attribute {} real\n@attribute {} real\n@attribute c {{p,q}}\n@data\n"
    X, y = read(header.format("a", "b") + "0,5,p\n1,4,p\n3,0,q\n4,1,q\n")
    swapped = header.format("b", "a") + "5,0,p\n"
    assert read(swapped, like=fit(X[1:], y[1:])).X.tolist() == [[0, 5]]
    assert read(swapped, like=fit(X[:, ::-1], y)).X.tolist() == [[5, 0]]
    assert type(X.sum()) is np.float64
