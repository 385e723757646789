"""Saved one-against-one results, and saved solutions of a user's own machine."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

import svmqp
from svmqp import machines
from svmqp.files.saved.writing import save_pairs
from svmqp.solving.pairing import formulate_pairs
from svmqp.solving.pairs import solve_pairs

X = np.random.default_rng(0).normal(size=(24, 2))
Y = np.tile(["c", "a", "unweighted", "b"], 6)


def inner(A, B):
    return A @ B.T


@dataclass(frozen=True, kw_only=True)
class Tagged(machines.CSVC):
    name: object = ("a", 1)


@pytest.mark.parametrize(
    ("rows", "kernel", "machine", "again"),
    [
        (pd.DataFrame(X, columns=["u", "v"]), None, machines.CSVC(), {}),
        (sp.csr_array(X), svmqp.Gaussian(gamma=1), machines.NuSVC(), {}),
        (X @ X.T, svmqp.Precomputed(), machines.CSVC(), {}),
        (X, inner, Tagged(C=2), {"kernel": inner, "machine": Tagged}),
    ],
    ids=["frame", "sparse", "precomputed", "own"],
)
def test_one_against_one(rows, kernel, machine, again, tmp_path):
    options = {"kernel": kernel, "sample_weight": Y != "unweighted"}
    result = solve_pairs(formulate_pairs(partial(svmqp.Dual, machine), rows, Y, **options))
    save_pairs(result, tmp_path / "s.npz")
    loaded = svmqp.load(tmp_path / "s.npz", **again)
    assert loaded.to_dict() == result.to_dict() and loaded.n == 24
    assert_array_equal(loaded.decision_function(rows), result.decision_function(rows))
    with np.load(tmp_path / "s.npz") as file:
        arrays = dict(file)
    assert arrays["version"] == 3 and not [name for name in arrays if "/X" in name]
    np.savez(tmp_path / "s.npz", **arrays | {"0_2/b": arrays["0_2/b"] + 1})
    with pytest.raises(svmqp.SvmqpError, match="saved as optimal"):
        svmqp.load(tmp_path / "s.npz", **again)
    del arrays["1_2/rows"]
    np.savez(tmp_path / "s.npz", **arrays)
    with pytest.raises(svmqp.InputError, match="damaged"):
        svmqp.load(tmp_path / "s.npz", **again)


def test_another_machine_with_the_same_parameters_is_refused(tmp_path):
    class Negated(Tagged):
        def decision(self, f, diagonal):
            return -f

    class Doubled(Tagged):
        def terms(self, rows):
            return super().terms(replace(rows, costs=2 * rows.costs))

    svmqp.solve(svmqp.Dual(Tagged(), X, Y == "a")).save(tmp_path / "s.npz")
    for machine in (Negated, Doubled):
        with pytest.raises(svmqp.InputError, match="machine="):
            svmqp.load(tmp_path / "s.npz", machine=machine)


def test_your_own_machine_is_given_again(tmp_path):
    path, s = tmp_path / "s.npz", svmqp.solve(svmqp.Dual(Tagged(C=3), X, Y == "a"))
    s.save(path)
    loaded = svmqp.load(path, machine=Tagged)
    assert loaded.formulation.machine == Tagged(C=3) and loaded.to_dict() == s.to_dict()
    for machine, message in [
        (None, "machine=Tagged"),
        (Tagged(), "class"),
        (machines.NuSVC, "NuSVC does not take"),
    ]:
        with pytest.raises(svmqp.InputError, match=message):
            svmqp.load(path, machine=machine)
    for parameter in (inner, np.ones(2)):
        with pytest.raises(svmqp.InputError, match="cannot hold the parameters"):
            svmqp.solve(svmqp.Dual(Tagged(name=parameter), X, Y == "a")).save(path)
    svmqp.solve(svmqp.KernelDual(X, Y == "a")).save(path)
    with pytest.raises(svmqp.InputError, match="Leave machine= out"):
        svmqp.load(path, machine=Tagged)
