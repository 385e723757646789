import json
import os

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC
from support import HERE, KERNELS, SIDES, as_dense, blobs, data_path, dataset, formulate, svmutil

import svmqp
from svmqp.cli import main

X, Y = blobs()
Z = blobs(seed=1)[0]


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("kernel", [*KERNELS, svmqp.Linear(gamma=2, offset=1)], ids=repr)
@pytest.mark.parametrize(("form", "refine"), [(np.asarray, True), (sp.csr_array, False)])
def test_save_and_load(side, kernel, form, refine, tmp_path):
    options = {"sample_weight": np.arange(60) % 3, "class_weight": "balanced", "kernel": kernel}
    labels = pd.Series(np.where(Y > 0, "yes", "no"))
    s = svmqp.solve(formulate(side, form(X), labels, 0.7, **options), refine=refine)
    s.save(tmp_path / "model")
    loaded = svmqp.load(tmp_path / "model")
    assert_array_equal(loaded.decision_function(Z), s.decision_function(Z))
    assert loaded.to_dict() == s.to_dict() and loaded.values.keys() == s.values.keys()
    assert svmqp.certify(loaded) == svmqp.certify(s)
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_a_version_1_file():
    s = svmqp.load(HERE / "cases/version1.npz")
    assert (s.status, s.formulation.C, s.stages[0].name) == ("optimal", 1, "OSQP")
    assert_allclose([*s.w, s.b, s.primal_objective], [2 / 3, -5 / 3, 26 / 9])
    assert s.predict(pd.DataFrame({"x": [0, 9]})).tolist() == ["no", "yes"]


def test_a_callable_kernel_is_given_again(tmp_path):
    def kernel(A, B):
        return A @ B.T

    s = svmqp.solve(svmqp.KernelDual(X, Y, kernel=kernel))
    s.save(tmp_path / "s.npz")
    with pytest.raises(svmqp.InputError, match="kernel="):
        svmqp.load(tmp_path / "s.npz")
    assert svmqp.load(tmp_path / "s.npz", kernel=kernel).to_dict() == s.to_dict()


def bell(gamma):
    return lambda A, B: np.exp(-gamma * ((A[:, None] - B) ** 2).sum(axis=2))


def without_later_entries(path):
    """Make the file one that has no status and no samples, as in the first releases."""
    with np.load(path) as file:
        arrays = {name: value for name, value in file.items() if not name.endswith("_sample")}
    header = json.loads(str(arrays["header"]))
    del header["status"]
    np.savez(path, **arrays | {"header": json.dumps(header)})


SAVED_WITH_A_CALLABLE = {
    "dual": lambda k: svmqp.solve(svmqp.KernelDual(X, Y, C=10, kernel=k)),
    "primal": lambda k: svmqp.solve(svmqp.SoftMarginPrimal(X, Y, kernel=k)),
    "modified primal": lambda k: svmqp.solve(svmqp.SoftMarginPrimal(X, Y, kernel=k).modify()),
    "modified dual": lambda k: svmqp.solve(svmqp.KernelDual(X, Y, kernel=k).modify()),
    "raw": lambda k: svmqp.solve(svmqp.KernelDual(X, Y, kernel=k), refine=False),
    # Both α are at C under either kernel, so that the check alone cannot tell the two apart.
    "all bounded": lambda k: svmqp.solve(svmqp.KernelDual(X[:2], [0, 1], C=1e-3, kernel=k)),
}


@pytest.mark.parametrize("name", SAVED_WITH_A_CALLABLE)
def test_only_the_kernel_that_was_saved_opens_a_file(name, tmp_path):
    path, s = tmp_path / "s.npz", SAVED_WITH_A_CALLABLE[name](bell(1))
    s.save(path)
    loaded = svmqp.load(path, kernel=bell(1))
    assert loaded.status == s.status
    assert_array_equal(loaded.decision_function(Z), s.decision_function(Z))
    with pytest.raises(svmqp.InputError, match="other values"):
        svmqp.load(path, kernel=bell(0.3))


@pytest.mark.parametrize("name", ["dual", "primal", "modified primal"])
def test_a_file_without_samples_refuses_another_kernel(name, tmp_path):
    path = tmp_path / "s.npz"
    SAVED_WITH_A_CALLABLE[name](bell(1)).save(path)
    without_later_entries(path)
    assert svmqp.load(path, kernel=bell(1)).status == "optimal"
    with pytest.raises(svmqp.InputError, match="kernel="):
        svmqp.load(path, kernel=bell(0.3))


def test_a_check_that_is_missed_by_rounding_does_not_lock_a_file(tmp_path):
    path, s = tmp_path / "s.npz", svmqp.solve(svmqp.KernelDual(X, Y))
    s.save(path)
    np.savez(path, **dict(np.load(path)) | {"tol": 0.7 * s.verdict.tolerance})
    loaded = svmqp.load(path)
    assert (loaded.status, loaded.tol) == ("optimal", s.verdict.tolerance)


def test_balanced_class_weights_are_worked_out_for_each_fold_after_loading(tmp_path):
    by_mean_f = {"cv": 3, "scoring": lambda model, rows, _: model.decision_function(rows).mean()}
    y = np.arange(60) % 9 == 0
    svmqp.solve(svmqp.KernelDual(X, y, class_weight="balanced")).save(tmp_path / "s.npz")
    result = svmqp.tune(svmqp.load(tmp_path / "s.npz").formulation, {"C": [1]}, **by_mean_f)
    peer = SVC(kernel="linear", class_weight="balanced", tol=1e-12)
    assert_allclose(result.fold_scores[0], cross_val_score(peer, X, y, **by_mean_f), atol=1e-5)


def test_an_inaccurate_answer_is_saved_but_is_no_libsvm_model(tmp_path):
    raw = svmqp.solve(svmqp.KernelDual(X, Y), refine=False, solver_options={"max_iter": 10})
    with pytest.raises(svmqp.ConvergenceError, match="cannot say so"):
        svmqp.write_libsvm_model(raw, tmp_path / "m")
    assert not (tmp_path / "m").exists()
    raw.save(tmp_path / "m")
    assert svmqp.load(tmp_path / "m").status == "inaccurate"


def test_damaged_foreign_newer_and_edited_files(tmp_path):
    good, path = HERE / "cases/version1.npz", tmp_path / "bad.npz"
    content, arrays = good.read_bytes(), dict(np.load(good))
    for cut in (0, 100, len(content) - 5):
        path.write_bytes(content[:cut])
        with pytest.raises(svmqp.InputError, match="cut short"):
            svmqp.load(path)
    for changed, message in [
        ({"a": 1}, "not a saved"),
        (arrays | {"version": 99}, "Upgrade"),
        (arrays | {"alpha": np.array([{}])}, "damaged"),
    ]:
        np.savez(path, **changed)
        with pytest.raises(svmqp.InputError, match=message):
            svmqp.load(path)
    np.savez(path, **arrays | {"b": 0.0})
    with pytest.raises(svmqp.ConvergenceError, match="saved as optimal") as caught:
        svmqp.load(path)
    edited = caught.value.solution
    assert svmqp.solve(edited.formulation, start=edited).b == pytest.approx(-5 / 3)


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    def full_disk(file, **arrays):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    (tmp_path / "s.npz").write_text("old")
    monkeypatch.setattr(np, "savez_compressed", full_disk)
    with pytest.raises(svmqp.InputError, match="No space"):
        svmqp.solve(svmqp.KernelDual(X, Y)).save(tmp_path / "s.npz")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.skipif(os.name != "posix", reason="needs file modes and named pipes")
def test_saving_keeps_a_files_mode_and_spares_a_pipe(tmp_path):
    s = svmqp.solve(svmqp.KernelDual(X, Y))
    (tmp_path / "private").touch(0o600)
    s.save(tmp_path / "private")
    assert (tmp_path / "private").stat().st_mode & 0o777 == 0o600
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(svmqp.InputError, match="not a plain file"):
        s.save(tmp_path / "pipe")


def test_a_published_libsvm_model():
    model = svmqp.read_libsvm_model(data_path("svmguide1.model"))
    expected = np.loadtxt(data_path("svmguide1.predict"))
    assert_array_equal(model.predict(dataset("svmguide1.t")[0]), expected)
    assert svmqp.audit(svmqp.KernelDual(*dataset("svmguide1"), kernel=model.kernel), model).passed


@pytest.mark.parametrize("labels", [(3, 7), (7, 3), (-1, 1)])
@pytest.mark.parametrize("flags", ["-t 0", "-t 1 -d 2 -r 1", "-t 2"])
def test_audit_of_what_libsvm_trained(labels, flags, tmp_path):
    rows, y = np.vstack([X, X[:20]]), np.where(np.append(Y, Y[:20]) > 0, *labels)
    peer = svmutil.svm_train(y, rows, f"-q -e 1e-6 -c 2 {flags}")
    svmutil.svm_save_model(str(tmp_path / "m"), peer)
    model = svmqp.read_libsvm_model(tmp_path / "m")
    assert model.predict(Z).tolist() == svmutil.svm_predict([], Z, peer, "-q")[0]
    assert svmqp.audit(svmqp.KernelDual(rows, y, 2, kernel=model.kernel), model, tol=1e-5).passed
    with pytest.raises(svmqp.InputError, match="not a row of the data"):
        svmqp.audit(svmqp.KernelDual(rows + 1e-5, y, kernel=model.kernel), model)


@pytest.mark.parametrize(
    ("kernel", "name"),
    [
        *[(k, None) for k in (*KERNELS[:3], svmqp.Linear(gamma=2, offset=1))],
        (KERNELS[0], "breast-cancer"),
    ],
)
def test_libsvm_loads_what_we_wrote(kernel, name, tmp_path):
    rows, y = dataset(name) if name else (X, Y + 3)
    s = svmqp.solve(svmqp.SoftMarginPrimal(rows, y, kernel=kernel))
    svmqp.write_libsvm_model(s, tmp_path / "m")
    peer = svmutil.svm_load_model(str(tmp_path / "m"))
    labels, _, f = svmutil.svm_predict([], as_dense(rows), peer, "-q")
    assert labels == s.predict(rows).tolist()
    assert name is None or svmqp.audit(s.formulation, svmqp.read_libsvm_model(tmp_path / "m"))
    assert_allclose(np.ravel(f), s.decision_function(rows), atol=1e-11)
    assert_allclose(
        svmqp.read_libsvm_model(tmp_path / "m").decision_function(rows), np.ravel(f), atol=1e-11
    )


def test_what_the_libsvm_format_cannot_hold(tmp_path):
    path = tmp_path / "m"
    for y, kernel, message in [(Y / 2, KERNELS[0], "integers"), (Y, KERNELS[4], "no kernel")]:
        with pytest.raises(svmqp.InputError, match=message):
            svmqp.write_libsvm_model(svmqp.solve(svmqp.KernelDual(X, y, kernel=kernel)), path)
    svmqp.write_libsvm_model(svmqp.solve(svmqp.KernelDual(X, Y)), path)
    text = path.read_text()
    for damaged, message in [
        (text.replace("c_svc", "svdd"), "svm_type"),
        (text.replace("nr_class 2", "nr_class 3"), "nr_class"),
        (text.replace("rho", "ro"), "rho"),
        (text[: text.rindex("\n", 0, -1) + 1], "cut short"),
        (text[:-5], "cut short"),
        (text[: text.rindex("3:")], "cut short"),
    ]:
        path.write_text(damaged)
        with pytest.raises(svmqp.InputError, match=message):
            svmqp.read_libsvm_model(path)
    path.write_text(text.removesuffix("\n"))
    assert svmqp.audit(svmqp.KernelDual(X, Y), svmqp.read_libsvm_model(path), tol=1e-12).passed


def test_a_single_vector_is_audited_by_its_own_indices(tmp_path):
    (tmp_path / "data").write_text("-1 0:1 1:-1\n1 0:1 1:1\n")
    head = "svm_type c_svc\nkernel_type linear\nnr_class 2\ntotal_sv 1\nrho 0\nlabel 1 -1\n"
    (tmp_path / "m").write_text(head + "nr_sv 1 0\nSV\n1 1:1 \n")
    assert main(["audit", str(tmp_path / "data"), "--model", str(tmp_path / "m")]) == 0
