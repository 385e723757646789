"""HiGHS reads the problem that was written."""

import cvxpy as cp
import highspy
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import svmqp


def read_back(model, folder):
    model.to_qp().write_mps(folder / "model.mps")
    highs = highspy.Highs()
    highs.setOptionValue("output_flag", False)
    highs.readModel(str(folder / "model.mps"))
    highs.run()
    return highs


def test_a_problem_without_rows_keeps_its_constant_and_every_digit(tmp_path):
    x, costs = cp.Variable(2), np.array([1 / 3, np.pi])
    highs = read_back(svmqp.Model(cp.Minimize(cp.sum_squares(x) + costs @ x + 7)), tmp_path)
    assert highs.getObjectiveValue() == pytest.approx(7 - costs @ costs / 4)
    assert_array_equal(highs.getLp().col_cost_, costs)


@pytest.mark.parametrize(
    "name",
    ["name", "OBJSENSE", "Obj", "RHS", "bound", "max", "qsection", "'MARKER'", "*a", "$a", ""],
)
def test_a_name_is_not_read_as_a_keyword(name, tmp_path):
    a, b = cp.Variable(name=name), cp.Variable(name="b")
    model = svmqp.Model(cp.Minimize(a**2 + 2 * a + b**2), {name: a + b <= -5})
    assert read_back(model, tmp_path).getObjectiveValue() == pytest.approx(7)


def test_a_small_entry_is_written_and_a_row_of_them_is_refused(tmp_path):
    x = cp.Variable(2, name="x")
    model = svmqp.Model(cp.Minimize(cp.sum(x)), {"floor": x >= 0, "mixed": [3e-20, 1] @ x <= 1})
    read_back(model, tmp_path)
    assert "x[0] mixed 3e-20" in (tmp_path / "model.mps").read_text()
    with pytest.raises(svmqp.InputError, match="entries of faint"):
        read_back(model.modify({"faint": 1e-10 * x[1] >= 1e-10}), tmp_path)
