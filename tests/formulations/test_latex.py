"""A formula, read with its `symbols`, must be the problem."""

import json
import re
from dataclasses import dataclass

import cvxpy as cp
import numpy as np
import pytest
from gallery import PRIMALS, page
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import rbf_kernel

import svmqp
from svmqp.formulations.notation import Notation
from svmqp.machines import Classifier, Declaration
from svmqp.support.arrays import dense

X, y = page.X[::3, :4] + 1, 2 * page.y[::3] - 1
KERNEL = svmqp.Gaussian(gamma=0.3)
WEIGHTS = np.arange(len(y)) % 3
TOKENS = r"\\tfrac12|\\tfrac|\\circ|\\sum|\\mathbf\{1\}|\^\\top|\^2|\\\|_1|\\\||[\d.]+|\S"


class Reader:
    """Evaluates the LaTeX of one expression. It knows nothing of how that was written."""

    def __init__(self, text, values):
        text = re.sub(r"\\textstyle|\\,|\\quad|\\\\ &|&", " ", text)
        names = "|".join(map(re.escape, sorted(values, key=len, reverse=True)))
        self.tokens, self.values = [*re.findall(f"{names}|{TOKENS}", text), "end"], values

    def take(self, *tokens):
        return self.tokens[0] in tokens and self.tokens.pop(0)

    def sum(self, *ends):
        total = 0.0
        while not (end := self.take(*ends)):
            total = total + (-1 if self.take("+", "-") == "-" else 1) * self.product(ends)
        self.end = end
        return total

    def product(self, ends):
        factors = []
        while self.tokens[0] not in ("+", "-", *ends):
            if self.take(r"\circ"):
                factors[-1] = factors[-1] * self.factor()
            else:
                factors.append(self.factor())
        value = factors.pop()
        for factor in reversed(factors):
            value = np.dot(factor, value)
        return value

    def factor(self):
        token = self.tokens.pop(0)
        if token == r"\sum":
            return np.sum(self.factor())
        if token == r"\tfrac":
            return self.factor() / self.factor()
        if token == r"\|":
            inside = self.sum(r"\|", r"\|_1")
            value = np.linalg.norm(inside, 1 if self.end == r"\|_1" else 2)
        elif token in ("(", "{"):
            value = self.sum(")", "}")
        else:
            constants = {r"\tfrac12": 0.5, r"\mathbf{1}": 1.0}
            value = (constants | self.values)[token] if not token[0].isdigit() else float(token)
        if self.take(r"^\top"):
            value = value.T
            if self.take(r"\mathbf{1}"):
                value = value.sum(axis=-1)
        return value**2 if self.take("^2") else value


def read(formulation, point):
    """Return the formula's objective and the excess in each of its relations, at this point."""
    unknowns = Notation(formulation.declaration.unknowns, (), None).unknowns
    values = {k: dense(v) if np.ndim(v) else v for k, v in formulation.symbols.items()}
    values |= {unknowns[name]: value for name, value in point.items()}
    text = formulation.to_latex().split(r"\text{where}")[0].removesuffix(r"\end{aligned}")
    objective, constraints = text.split("&", 1)[1].split(" \\\\\n\\text{subject to}")
    excesses = []
    for line in filter(str.strip, constraints.split(" \\\\\n")):
        parts = re.split(r" (\\le|\\ge|=) (?![^{]*\})", line.split("&&")[0])
        sides = [Reader(part, values).sum("end") for part in parts[::2]]
        for left, relation, right in zip(sides, parts[1::2], sides[1:], strict=False):
            gap = np.ravel(left - right)
            excesses += list({r"\le": gap, r"\ge": -gap, "=": abs(gap)}[relation])
    return Reader(objective, values).sum("end"), np.array(excesses)


@dataclass(frozen=True, kw_only=True)
class Ranking(Classifier):
    C: float = 2
    margin: float = 0.25

    def primal(self, plane, rows):
        high, low = np.flatnonzero(rows.y > 0)[:6], np.flatnonzero(rows.y < 0)[:6]
        xi = cp.Variable(6, name="xi")
        pairs = plane.f[high] - plane.f[low] >= 1 - self.margin - xi
        cost = plane.norm_squared / 2 + self.C * np.pi * cp.sum(xi)
        return Declaration(cp.Minimize(cost), constraints={"pairs": pairs, "slack": xi >= 0})


PROBLEMS = {
    "one_norm": lambda: svmqp.Primal(page.OneNorm(), X, y, sample_weight=WEIGHTS),
    "twin": lambda: svmqp.Primal(page.Twin(C=3), X, y, kernel=KERNEL, sample_weight=WEIGHTS),
    "plus": lambda: svmqp.Primal(page.SVMPlus(C=2), X[:, :2], y, extra={"privileged": X[:, 2:]}),
    "fair": lambda: svmqp.Primal(page.Fair(), X, y, kernel=KERNEL, extra={"z": X[:, 0] > 1}),
    "universum": lambda: svmqp.Primal(page.Universum(), X, y, kernel=KERNEL, unlabelled=X[:5] / 2),
    "ranking": lambda: svmqp.Primal(Ranking(), X, y, kernel=KERNEL, intercept="none"),
    "modified": lambda: svmqp.SoftMarginPrimal(X, y, C=3).modify(),
}


@pytest.mark.parametrize("is_dual", [False, True])
@pytest.mark.parametrize("name", PROBLEMS)
def test_the_formula_with_its_symbols_is_the_problem(name, is_dual):
    formulation = PROBLEMS[name]().dual() if is_dual else PROBLEMS[name]()
    declared, rng = formulation.declaration, np.random.default_rng(0)
    point = {k: rng.normal(size=v.shape) for k, v in declared.unknowns.items()}
    objective, excesses = read(formulation, point)
    assert objective == pytest.approx(declared.evaluate(declared.objective.expr, point), rel=1e-9)
    expected = [
        abs(gap) if isinstance(c, cp.constraints.Equality) else gap
        for c in declared.constraints.values()
        for gap in np.ravel(declared.evaluate(c.expr, point))
    ]
    if name == "one_norm":  # a derived constraint may be written as a positive multiple
        excesses, expected = np.sign(excesses), np.sign(expected)
    assert_allclose(np.sort(excesses), np.sort(expected), atol=1e-9)
    assert not (is_dual and r"\Phi" in formulation.to_latex())


@pytest.mark.parametrize(
    ("name", "part"),
    [
        ("one_norm", r"- 1 \le X^\top(y \circ \alpha) \le 1"),
        ("twin", r"\|X_{y = 0}^\top \lambda - X_{y = 1}^\top \alpha_{0}\|^2"),
        ("svm_plus", r"\tfrac{1}{2\,\gamma} \|{\text{privileged}}^\top \alpha"),
        ("fair", r"{\text{above}}\,(z - \overline{z})"),
        ("semi", r"\tfrac{1}{4\,\gamma_{A}} \lambda^\top K(Z, Z)"),
        ("universum", r"\mu + \nu \le C_{U}"),
        ("ordinal", r"0 \le {\alpha^*} \le C"),
        ("crammer_singer", r"\alpha_{0} + \alpha_{1} + \alpha_{2} = C"),
    ],
)
def test_the_duals_of_the_gallery(name, part):
    assert part in PRIMALS[name].dual().to_latex()


def test_a_number_is_not_called_a_parameter_by_coincidence():
    primal = svmqp.Primal(page.Universum(C=1, C_U=1, epsilon=1), X, y, unlabelled=X[:5] / 2)
    assert r"\ge 1 - \xi" in primal.to_latex() and r"C_{U} \sum \psi" in primal.to_latex().replace(
        r"\textstyle", ""
    )
    plain = svmqp.SoftMarginPrimal(X, y, C=2)
    twice = 2 * cp.sum(plain.variables["xi"])
    assert r"C \textstyle\sum \xi + 2 \textstyle" in plain.modify(penalty=twice).to_latex()
    replaced = plain.modify(objective=cp.Minimize(cp.sum_squares(plain.variables["w"]) + twice))
    assert "C" not in replaced.symbols


def test_symbols_are_the_users_arrays():
    symbols = PROBLEMS["universum"]().dual().symbols
    assert_allclose(symbols["K(X, U)"], rbf_kernel(X, X[:5] / 2, gamma=0.3))
    assert_allclose(symbols["U"], X[:5] / 2)
    assert_allclose(PROBLEMS["one_norm"]().dual().symbols["(C_i)"], WEIGHTS[WEIGHTS > 0])
    dual = svmqp.KernelDual(X, y, C=2, kernel=KERNEL, sample_weight=WEIGHTS)
    assert_allclose(dual.symbols["K(x_i, x_j)"], rbf_kernel(X, gamma=0.3))
    assert_allclose(dual.symbols["C_i"], 2 * WEIGHTS)
    assert dual._repr_latex_() == f"$${dual.to_latex()}$$" and "$" not in dual.to_latex()


def test_no_two_things_share_a_letter():
    plane, mine = svmqp.Plane(X), cp.Variable(len(y), name="y", nonneg=True)
    cost = plane.norm_squared + np.linspace(1, 2, len(y)) @ mine
    margin = cp.multiply(y, plane.f) >= 1 - mine
    model = svmqp.Model(cp.Minimize(cost), {"c_1": margin}, plane=plane, y=y)
    assert "y" not in model.symbols and r"y \ge 0" in model.to_latex()
    assert_allclose(model.symbols["{y'}"], y)
    assert r"0 \le c_{1} \le c_{2}" in model.dual().to_latex()


def test_a_machine_that_refuses_other_parameters_keeps_its_numbers():
    class Strict(page.OneNorm):
        def primal(self, plane, rows):
            assert self.C == 3
            return super().primal(plane, rows)

    assert r"\alpha \le 3" in svmqp.Dual(Strict(C=3), X, y).to_latex()


def test_a_solve_writes_no_formula(monkeypatch):
    monkeypatch.delattr(Notation, "__init__")
    svmqp.solve(PROBLEMS["modified"]().dual())


def test_loaded_formulas(tmp_path):
    path, dual = tmp_path / "s.npz", PROBLEMS["fair"]().dual()
    svmqp.solve(dual).save(path)
    loaded = svmqp.load(path, machine=page.Fair).formulation
    assert loaded.to_latex() == dual.to_latex()
    assert_allclose(loaded.symbols["K"], dual.symbols["K"])

    x = cp.Variable(2, name="x")
    model = svmqp.Model(cp.Minimize(cp.sum_squares(x - [1, 2])), {"cap": x <= 1})
    svmqp.solve(model).save(path)
    assert svmqp.load(path).formulation.to_latex() == model.to_latex()
    with pytest.raises(svmqp.NotApplicableError, match="not its arrays"):
        svmqp.load(path).formulation.symbols  # noqa: B018

    arrays = dict(np.load(path))  # a file without a formula is written from its matrices
    header = json.loads(str(arrays["model/header"])) | {"layout": None}
    np.savez(path, **arrays | {"model/header": json.dumps(header)})
    assert svmqp.load(path).formulation.symbols
