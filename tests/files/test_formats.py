"""ARFF, compression, and the less usual forms of LIBSVM's files. The plane is f = x − 2."""

import bz2
import gzip
import io
import lzma
import signal
import zipfile
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

import svmqp
from svmqp.cli import main
from svmqp.estimators import SVC, SVR
from svmqp.files import text as compression

X, F = [[0], [1], [3], [4]], [-2, -1, 1, 2]
LIBSVM = "0 1:0\n0 1:1\n1 1:3\n1 1:4\n"
FROM_ZERO = "0 0:0 1:7\n0 0:1 1:7\n1 0:3 1:7\n1 0:4 1:7\n"
KERNEL = "-1 0:1 1:1 2:3\n1 0:2 1:3 2:9\n"  # of x = 1 and x = 3
LIBLINEAR = (
    "solver_type L2R_L1LOSS_SVC_DUAL\nnr_class 2\nlabel 1 0\nnr_feature 1\nbias 1\nw\n1 \n-2 \n"
)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(content, name="data", **options):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return svmqp.read_data(name, **options)


def zipped(content, names=("data", "__MACOSX/._data")):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, content)
    return packed.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1 1:0,5\n-1 1:2,5\n", "line 1.*decimal comma"),
        ("1,2 1:1\n3,4 1:2\n", "line 1.*several labels"),
        ("1 1:1\n1 1: 2:3\n", "line 2"),
        ("-1 0:2 1:3 2:9\n1 0:1 1:1 2:3\n", "kernel values.*in order"),
        (zipped(LIBSVM, "ab"), "2 files"),
    ],
)
def test_message(content, message):
    with pytest.raises(svmqp.InputError, match=message):
        read(content)


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress, zipped])
def test_compressed_files(pack, monkeypatch, capsys):
    assert read(pack(LIBSVM.encode())).X.toarray().tolist() == X
    Path("model").write_bytes(pack(LIBLINEAR.encode()))
    assert svmqp.read_libsvm_model("model").decision_function(X) == approx(F)
    assert main(["predict", "model", "data"]) == 0 and "100.000%" in "".join(capsys.readouterr())
    with pytest.raises(svmqp.InputError, match="Cannot unpack"):
        read(pack(LIBSVM.encode())[:-9])
    monkeypatch.setattr(compression, "MAX_UNPACKED", 1000)
    with pytest.raises(svmqp.InputError, match="limit of 1,000 bytes"):
        read(pack(LIBSVM.encode() * 100))


def test_a_download_that_was_unpacked_under_its_old_name():
    assert read(LIBSVM, "data.gz").X.toarray().tolist() == X


def test_a_space_after_the_colon():
    rows = [[1, 0.5], [1, 2.5]]
    assert read("-1 1: 1.00 2: .50\n1 1:1.00 2:2.50\n").X.toarray().tolist() == rows
    unlabelled = read("1: 1 2: .5\n1: 1 2: 2.5\n")
    assert unlabelled.X.toarray().tolist() == rows and unlabelled.y is None


def test_utf_8_among_many_numbers():
    rows = np.random.default_rng(0).normal(0, 900, 400).round(2).tolist()
    text = "".join(f"{x},{abs(x):.0f},{'ab'[k % 2]}\n" for k, x in enumerate(rows))
    assert read("x,z,kind\n" + text.replace("-", "−")).X["x"].tolist() == rows


@pytest.mark.parametrize(
    ("fit", "options"),
    [
        (lambda X, y: svmqp.solve(svmqp.KernelDual(X, y)), {}),
        (lambda X, y: svmqp.solve(svmqp.KernelDual(X[1:3], y[1:3])), {}),
        (lambda X, y: SVC(kernel="linear").fit(X, y), {}),
        (lambda X, y: SVR(kernel="linear", C=9, epsilon=0).fit(X, F), {}),
        (lambda X, y: svmqp.solve(svmqp.KernelDual(X.toarray(), y)), {"zero_based": True}),
    ],
)
def test_a_model_counts_features_as_its_data_file_does(fit, options):
    svmutil = pytest.importorskip("libsvm.svmutil")
    svmqp.write_libsvm_model(fit(*read(FROM_ZERO)), "model", **options)
    y, rows = svmutil.svm_read_problem("data")
    f = svmutil.svm_predict(y, rows, svmutil.svm_load_model("model"), "-q")[2]
    assert np.ravel(f) == approx(F)


def test_a_model_whose_vectors_do_not_use_index_zero():
    Path("model").write_text(LIBLINEAR)
    rows = read("0 0:5 1:0\n1 1:3\n").X
    assert svmqp.read_libsvm_model("model").decision_function(rows) == approx([-2, 1])


def test_kernel_values():
    K, y = read(KERNEL)
    for kernel in (None, svmqp.Precomputed()):
        s = svmqp.solve(svmqp.KernelDual(K, y, kernel=kernel))
        assert s.alpha == approx([0.5, 0.5]) and s.b == approx(-2)
    assert s.decision_function(read("1 0:? 1:4 2:12\n-1 0:0\n", like=s).X) == approx([2, -2])
    with pytest.raises(svmqp.InputError, match="each of the 2 training rows"):
        read("1 0:1 1:4 2:12 3:1\n", like=s)
    with pytest.raises(svmqp.InputError, match="kernel values"):
        svmqp.KernelDual(K, y, kernel=svmqp.Gaussian(gamma=1))
    assert read(KERNEL, zero_based=True).X.shape == (2, 3)
    assert read(KERNEL.replace("1:3", "1:4")).X.shape == (2, 3)  # not symmetric, so features


def test_kernel_values_of_three_classes_on_the_command_line(capsys):
    Path("k").write_text("1 0:1 1:1 2:3 3:5\n2 0:2 1:3 2:9 3:15\n3 0:3 1:5 2:15 3:25\n")
    assert main(["solve", "k", "--save", "s.npz"]) == 0
    assert svmqp.load("s.npz").solutions[0, 1].b == approx(-2)
    assert main(["predict", "s.npz", "k"]) == 0 and "100.000%" in "".join(capsys.readouterr())
    assert svmqp.read_data("k", classes=[1, 3]).X.toarray().tolist() == [[1, 5], [5, 25]]


def test_a_full_disk_keeps_the_old_mps_file():
    resource = pytest.importorskip("resource")
    Path("m.mps").write_text("old")
    qp = svmqp.KernelDual(np.arange(60.0).reshape(30, 2), np.arange(30) % 2).to_qp()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    with pytest.raises(svmqp.InputError, match="cut short"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
        try:
            qp.write_mps("m.mps")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
            signal.signal(signal.SIGXFSZ, handler)
    assert Path("m.mps").read_text() == "old"


def test_a_model_that_counts_from_one_on_rows_from_a_file_that_counts_from_zero(tmp_path):
    data = read("0 0:0 1:7\n0 0:1 1:6\n1 0:3 1:7\n1 0:4 1:5\n")
    s = svmqp.solve(svmqp.KernelDual(data.X.toarray(), data.y))
    svmqp.write_libsvm_model(s, tmp_path / "m")
    model = svmqp.read_libsvm_model(tmp_path / "m")
    assert model.decision_function(data.X) == pytest.approx(s.decision_values)
    assert svmqp.audit(svmqp.KernelDual(data.X, data.y), model).passed


def test_a_few_numbered_rows_that_are_not_square_are_features():
    assert read("1 0:1 1:2\n-1 0:2\n1 0:3\n").X.shape == (3, 2)
