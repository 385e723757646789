"""A user's own Model has no machine, and meets LIBSVM's files and the command line without one."""

import cvxpy as cp
import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file

import svmqp
from svmqp.cli import main

X = np.random.default_rng(0).normal(size=(12, 2))
y = np.where(X[:, 0] > 0, 1, -1)


@pytest.fixture(scope="module")
def own():
    plane = svmqp.Plane(X)
    loss = cp.sum(cp.pos(1 - cp.multiply(y, plane.f)))
    return svmqp.solve(svmqp.Model(cp.Minimize(plane.norm_squared / 2 + loss), plane=plane, y=y))


def test_it_is_not_written_as_a_libsvm_model(own, tmp_path):
    with pytest.raises(svmqp.NotApplicableError, match="write_libsvm_model does not apply"):
        svmqp.write_libsvm_model(own, tmp_path / "model")


def test_a_libsvm_model_is_audited_against_it(own, tmp_path):
    svmqp.write_libsvm_model(svmqp.solve(svmqp.KernelDual(X, y, C=1)), tmp_path / "model")
    assert svmqp.audit(own.formulation, svmqp.read_libsvm_model(tmp_path / "model")).passed


def test_the_command_line_refuses_to_audit_it(own, tmp_path, capsys):
    data, saved = str(tmp_path / "data"), str(tmp_path / "own.npz")
    dump_svmlight_file(X, y, data, zero_based=False)
    own.save(saved)
    assert main(["audit", data, "--model", saved]) == 2
    assert "A Model has no machine" in capsys.readouterr().err
