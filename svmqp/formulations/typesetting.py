"""Write a CVXPY declaration as a formula, in vector notation."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, combinations_with_replacement, product, starmap
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from svmqp.formulations import latex
from svmqp.formulations.notation import ONES, SAME, Known, Notation, ratio
from svmqp.formulations.rewriting import CONE_CONSTRAINTS
from svmqp.machines.declaration import W_LABEL, Declaration
from svmqp.support.arrays import EPS, Index, dense

RELATIONS = {-1: r"\ge", 0: "=", 1: r"\le"}
BRACKETS = {
    "abs": "|%s|",
    "exp": r"\exp(%s)",
    "log": r"\log(%s)",
    "logistic": r"\log(1 + \exp(%s))",
    "norm1": r"\|%s\|_1",
    "norm_inf": r"\|%s\|_\infty",
    "maximum": r"\max(%s)",
    "minimum": r"\min(%s)",
    "transpose": r"(%s)^\top",
}


class Summand(NamedTuple):
    """One term of a sum: factor × text. The text of a plain number is empty."""

    factor: float
    text: str
    unknowns: frozenset[str] = frozenset()
    """The symbols of the variables in it."""
    rows: str = ""
    coefficients: str = ""
    """If the term is Φᵀv, then `rows` names the rows of Φ, and this is v."""


class Typesetter:
    """Writes one declaration. `is_over_features` says whether it can hold X or Φ."""

    def __init__(self, declared: Declaration, notation: Notation, is_over_features: bool) -> None:
        self._declared, self._notation = declared, notation
        self._symbols = {v.id: notation.unknowns[k] for k, v in declared.unknowns.items()}
        self._variables = set(self._symbols.values())
        self._matrices = list(notation.features) if is_over_features else []
        self._matrices += [known for known in notation.by_row if known.array.ndim == 2]
        self._constraint: str | None = None
        self._is_in_w = False

    def layout(self, is_derived: bool) -> latex.Layout:
        """Return the formula. The constraints carry their names, unless we derived them."""
        objective, notation = self._declared.objective, self._notation
        goal = r"\min" if isinstance(objective, cp.Minimize) else r"\max"
        goal += "_{" + r",\,".join(self._symbols.values()) + "}"
        cost = self._sum(self._terms(objective.expr), r" \\ & \quad")
        ranges: dict[str, list[tuple[int, str, str]]] = defaultdict(list)
        cones = []
        for name, constraint in (*self._declared.constraints.items(), *_domains(self._declared)):
            self._constraint = name
            if isinstance(constraint, CONE_CONSTRAINTS):
                cones.append((self._in_cone(constraint), [name]))
                continue
            left, relation, right = self._relation(constraint, is_derived)
            ranges[left].append((relation, right, name))
        lines = [
            line if is_derived else rf"{line} && ({', '.join(map(latex.text, names))})"
            for line, names in chain(*starmap(_lines, ranges.items()), cones)
        ]
        given = tuple(notation.given.values())
        return latex.Layout(goal, cost, tuple(lines), given, notation.symbols)

    def _in_cone(self, constraint: cp.Constraint) -> str:
        """Return a cone's inequality. It holds for each entry, and a norm is by column."""
        parts = [self._sum(self._terms(each)) for each in constraint.args]
        if isinstance(constraint, cp.SOC):
            return rf"\|{parts[1]}\| \le {parts[0]}"
        a, b = map(self._bracketed, parts[:2])
        if isinstance(constraint, cp.ExpCone):
            return rf"{b} \exp({a} / {b}) \le {parts[2]},\ {parts[1]} \ge 0"
        alpha = self._sum(self._terms(constraint.alpha))
        return rf"|{parts[2]}| \le {a}^{{{alpha}}} {b}^{{1 - {alpha}}}"

    def _relation(self, constraint: cp.Constraint, is_derived: bool) -> tuple[str, int, str]:
        """Return the left side, a key of RELATIONS, and the right side."""
        left, right = (*map(self._terms, constraint.args), [])[:2]
        relation = {"Equality": 0, "Zero": 0, "NonNeg": -1}.get(type(constraint).__name__, 1)
        if _claim_to_left(left) < _claim_to_left(right):
            left, right, relation = right, left, -relation
        if is_derived and relation == 0:  # a sum such as Σ(z − z̄) is 0 but for rounding
            left = [t for t in left if abs(t.factor) > EPS * max(abs(s.factor) for s in left)]
        if left and not any(term.unknowns for term in right):
            lead = left[0].factor if is_derived else np.sign(left[0].factor)
            left, right = _scaled(left, 1 / lead), _scaled(right, 1 / lead)
            relation = relation if lead > 0 else -relation
        return self._sum(left), relation, self._sum(right)

    def _sum(self, terms: list[Summand], line_break: str = "") -> str:
        text = ""
        for k, term in enumerate(terms):
            number = self._notation.number(abs(term.factor), (self._constraint, term.unknowns))
            space = r"\," if number and term.text.startswith("{") else " "
            text += line_break if k and k % latex.PER_LINE == 0 else ""
            text += (
                f" {'-' if term.factor < 0 else '+'} {(number + space + term.text).strip() or 1}"
            )
        return text.removeprefix(" +").strip() or "0"

    def _operand(self, terms: list[Summand]) -> tuple[float, str]:
        """Return the sum as (factor, text), with brackets unless it is one variable."""
        factor, text = terms[0][:2] if len(terms) == 1 else (float(bool(terms)), self._sum(terms))
        return factor, self._bracketed(text or "1")

    def _bracketed(self, text: str) -> str:
        is_stack = text.rfind(r"\begin") == 0 and text.endswith("pmatrix}")
        return text if is_stack or text in self._variables else f"({text})"

    def _terms(self, node: cp.Expression) -> list[Summand]:
        """Return the expression as a sum, without the terms that are 0."""
        if not node.variables():
            return [term for term in [self._constant(node.value)] if term.factor]
        unknowns = frozenset(self._symbols[variable.id] for variable in node.variables())
        return [t._replace(unknowns=t.unknowns or unknowns) for t in self._atom(node) if t.factor]

    def _atom(self, node: Any) -> list[Summand]:
        kind, args = type(node).__name__, node.args
        fixed: list[Any] = [None if each.variables() else each.value for each in args]
        match kind:
            case "Variable":
                return [Summand(1.0, self._symbols[node.id])]
            case "AddExpression":
                return [term for each in args for term in self._terms(each)]
            case "NegExpression":
                return _scaled(self._terms(args[0]), -1)
            case "Promote":
                return self._times(Summand(1.0, ONES), args[0], r"{1}\,{0}")
            case "reshape" if max(node.ndim, args[0].ndim) <= 1:
                return self._terms(args[0])
            case "reshape" if node.ndim == 1 and node.order == "F":
                return [Summand(1.0, rf"\operatorname{{vec}}({self._sum(self._terms(args[0]))})")]
            case "DivExpression":
                return self._entrywise(1 / dense(fixed[1]), args[0])
            case "multiply":
                k = int(fixed[0] is None)
                return self._entrywise(fixed[k], args[1 - k])
            case "MulExpression" if fixed[0] is not None:
                return self._product(fixed[0], args[1])
            case "MulExpression" if args[0].ndim == 1:
                return self._product(fixed[1].T, args[0])
            case "MulExpression":
                return self._times(self._array(fixed[1]), args[0], r"{1}\,{0}")
            case "Sum" if node.size == 1:
                return self._product(np.ones(args[0].size), args[0])
            case "index" | "special_index":
                return self._entries(args[0], node.get_data()[-1])
            case "quad_over_lin" if node.size == 1 and fixed[1] is not None:
                return _scaled(self._squared_norm(args[0]), 1 / float(fixed[1]))
            case "Pnorm" | "PnormApprox" if node.size == 1:
                order = "" if node.original_p == 2 else f"_{{{float(node.original_p):g}}}"
                return [Summand(1.0, rf"\|{self._sum(self._terms(args[0]))}\|{order}")]
            case "QuadForm":
                return self._quadratic_form(args[0], fixed[1])
            case "Power" | "PowerApprox" | "power":
                base = self._bracketed(self._sum(self._terms(args[0])))
                return [Summand(1.0, f"{base}^{{{float(node.p.value):g}}}")]
        parts = [self._sum(self._terms(each)) for each in args]
        if kind == "Hstack" and node.ndim == 1:
            stacked = r"\begin{pmatrix}" + r" \\ ".join(parts) + r"\end{pmatrix}"
            return [Summand(1.0, stacked if parts[1:] else self._bracketed(parts[0]))]
        if kind in BRACKETS and (node.size == 1 or not kind.startswith("norm")):
            return [Summand(1.0, BRACKETS[kind] % ", ".join(parts))]
        options = (each for each in node.get_data() or () if each is not None and each is not False)
        parts += [latex.text(str(each)) for each in options]
        return [
            Summand(1.0, rf"{latex.text(kind.lower().removesuffix('atom'))}({', '.join(parts)})")
        ]

    def _times(self, array: Summand, node: cp.Expression, pattern: str) -> list[Summand]:
        """Return a product. In the pattern, {0} stands for the array and {1} for the node."""
        factor, operand = self._operand(self._terms(node))
        return [Summand(array.factor * factor, pattern.format(array.text, operand))]

    def _entrywise(self, values: Any, node: cp.Expression) -> list[Summand]:
        array = self._constant(values)
        if not array.text:
            return _scaled(self._terms(node), array.factor)
        return self._times(array, node, r"{0} \circ {1}")

    def _product(self, M: Any, node: cp.Expression) -> list[Summand]:
        """Return M @ node in the simplest form that fits, such as a sum or Xᵀ(y ∘ v)."""
        if not abs(M).max():
            return []
        if M.ndim == 1 and not np.ptp(M := dense(M)):
            is_sum = node.size > 1 and (node.ndim == 1 or M.size == node.size)
            if is_sum or node.size == 1:
                pattern = r"\textstyle\sum {1}" if is_sum else "{1}"
                return self._times(Summand(float(M[0]), ""), node, pattern)
        if M.ndim == 1:
            return self._times(self._array(M), node, r"{0}^\top {1}")
        if node.ndim > 1:
            return self._times(self._array(M), node, r"{0}\,{1}")
        diagonal = M.diagonal()
        if M.shape[0] == M.shape[1] and np.count_nonzero(diagonal) == (M != 0).sum():
            return self._entrywise(diagonal, node)
        if found := self._combination(M, node):
            return [found]
        if M.shape[1] == 1:
            return self._times(self._array(dense(M)[:, 0]), node, r"{1}\,{0}")
        return self._times(self._array(M), node, r"{0}\,{1}")

    def _combination(self, M: Any, node: cp.Expression | None) -> Summand | None:
        """Return M @ node, or the column M, as Φᵀv for known rows Φ. None if it is not that."""
        use, is_column = self._notation.use, M.shape[1] == 1
        fitting = [known for known in self._matrices if known.array.shape[1] == M.shape[0]]
        for known in fitting:
            F = known.array
            for scales in (
                self._notation.vectors(F.shape[0]) if M.shape[1] in (1, F.shape[0]) else ()
            ):
                s = scales.array[:, None] if is_column else sp.diags_array(scales.array * 1.0)
                if not (factor := ratio(M, F.T @ s) or (is_column and _near(M, F, s))):
                    continue
                v = Summand(factor, use(scales))
                if node is not None:
                    pattern = "{1}" if scales.symbol == ONES else r"{0} \circ {1}"
                    (v,) = self._times(v, node, r"{1}\,{0}" if is_column else pattern)
                return self._over_rows(known, v)
        if not (self._is_in_w and fitting):
            return None
        # Any vector in feature space is a combination of the rows, so K can still be shown.
        known = max((k for k in fitting if k.rows), key=lambda k: k.array.shape[0])
        S = np.linalg.lstsq(dense(known.array).T, dense(M), rcond=None)[0]
        if not _near(M, known.array, S):
            return None
        v = Summand(*self._notation.letter(S[:, 0] if is_column else S))
        pattern = r"{1}\,{0}" if is_column else r"{0}\,{1}"
        return self._over_rows(known, v if node is None else self._times(v, node, pattern)[0])

    def _over_rows(self, known: Known, v: Summand) -> Summand:
        """Return the term Φᵀv. In w under a kernel, Φ is not listed, since K will stand for it."""
        symbol = known.symbol if self._is_in_w and known.rows else self._notation.use(known)
        operand = f" {v.text}" if v.text in self._variables | {ONES} else f"({v.text})"
        return Summand(v.factor, rf"{symbol}^\top{operand}", v.unknowns, known.rows, v.text)

    def _constant(self, values: Any) -> Summand:
        """Return a constant as a term. One whose entries are all the same is a number."""
        values = dense(values) if sp.issparse(values) else np.asarray(values, float)
        if (values == values.flat[0]).all() and np.isfinite(values.flat[0]):
            return Summand(float(values.flat[0]), "")
        if values.size == 1:
            return Summand(float(np.sign(values.flat[0])), r"\infty")
        return self._array(values)

    def _array(self, array: Any) -> Summand:
        """Return an array as a multiple of a symbol."""
        notation = self._notation
        for known in notation.vectors(len(array)) if array.ndim == 1 else self._matrices:
            if factor := ratio(array, known.array):
                return Summand(factor, notation.use(known))
        if array.ndim == 1 and (found := self._combination(array[:, None], None)):
            return found._replace(text=f"({found.text})")
        return Summand(*notation.letter(array)) if abs(array).max() else Summand(0.0, "")

    def _entries(self, node: Any, key: Any) -> list[Summand]:
        """Return node[key]. Entries of Xw + b are written in those rows of X."""
        places = np.arange(node.size).reshape(node.shape)[key]
        if node.ndim == places.ndim == 1 and (inside := _rows_of(node, places)) is not None:
            return self._terms(inside)
        indices = []
        for part in key if isinstance(key, tuple) else (key,):
            if isinstance(part, slice):
                ends = ("" if k is None else f"{{{k}}}" for k in (part.start, part.stop, part.step))
                indices.append("{:}".join(ends).removesuffix("{:}"))
            elif np.ndim(part):
                indices.append(self._notation.index(np.asarray(part)))
            else:
                indices.append(latex.text(str(part)) if part in (None, ...) else str(part))
        return self._times(Summand(1.0, ", ".join(indices)), node, "{1}[{0}]")

    def _squared_norm(self, node: cp.Expression) -> list[Summand]:
        """Return ‖node‖². Under a kernel, ‖Φᵀv‖² is written as vᵀKv."""
        self._is_in_w = self._notation.has_kernel and node.label == W_LABEL
        terms = self._terms(node)
        is_in_w, self._is_in_w = self._is_in_w, False
        terms = _scaled(terms, np.sign(terms[0].factor)) if terms else terms
        if not (is_in_w and all(term.rows for term in terms)):
            for known, term in product(self._matrices, terms):
                if known.rows and known.rows == term.rows:
                    self._notation.use(known)
            return [Summand(1.0, rf"\|{self._sum(terms)}\|^2")]
        by_rows = defaultdict(list)
        for term in terms:
            by_rows[term.rows].append(term._replace(text=term.coefficients))
        vectors, found = {rows: self._operand(v) for rows, v in by_rows.items()}, []
        for left, right in combinations_with_replacement(vectors, 2):
            (a, u), (b, v) = vectors[left], vectors[right]
            K = self._notation.use(self._notation.gram(left, right))
            found.append(Summand(a * b * (1 + (left != right)), rf"{u}^\top {K}\,{v}"))
        return found

    def _quadratic_form(self, node: cp.Expression, P: Any) -> list[Summand]:
        notation, (factor, v) = self._notation, self._operand(self._terms(node))
        is_full = 2 * (P != 0).sum() > P.shape[0] ** 2  # or else K might not fit in memory
        if notation.data is not None and P.shape[0] == notation.data.n and is_full:
            K = notation.gram()
            for signs in notation.vectors(len(K.array)):
                if scale := ratio(P, np.outer(signs.array, signs.array) * K.array):
                    v = v if signs.symbol == ONES else rf"({notation.use(signs)} \circ {v})"
                    return [Summand(scale * factor**2, rf"{v}^\top {notation.use(K)}\,{v}")]
        scale, letter = self._array(P)[:2]
        return [Summand(scale * factor**2, rf"{v}^\top {letter}\,{v}")]


def _scaled(terms: list[Summand], factor: float) -> list[Summand]:
    return [term._replace(factor=factor * term.factor) for term in terms]


def _claim_to_left(side: list[Summand]) -> tuple[bool, int, int]:
    """Return a key that is larger for the side to write on the left, as y∘f is against 1 − ξ."""
    return any(term.unknowns for term in side), -len(side), sum(len(term.text) for term in side)


def _domains(declared: Declaration) -> Iterator[tuple[str, cp.Constraint]]:
    """Yield the constraints that the variables carry as attributes, under the attribute's name."""
    for v in declared.unknowns.values():
        low, high = v.attributes["bounds"] or (-np.inf, np.inf)
        for name, bound, sign in (
            ("nonneg", 0, 1),
            ("nonpos", 0, -1),
            ("bounds", low, 1),
            ("bounds", high, -1),
        ):
            if v.attributes[name] and np.isfinite(bound).any():
                yield name, v >= bound if sign > 0 else v <= bound
        if v.attributes["symmetric"]:
            yield "symmetric", v == v.T


def _near(M: Any, F: Any, S: Any) -> float:
    """Return the factor with M = factor·FᵀS up to the rounding of that sum, or else 0."""
    M, found = dense(M), F.T @ S
    if not (np.isfinite(M).all() and found.any()):
        return 0.0
    factor = float(np.vdot(found, M) / np.vdot(found, found))
    sizes = abs(factor) * (abs(F).T @ abs(S)).max(axis=0)
    is_telling = M.shape[0] > 1 and SAME * sizes.max() < 1e-6 * abs(M).max()
    return factor if is_telling and (abs(M - factor * found) <= SAME * sizes).all() else 0.0


def _rows_of(node: Any, places: Index) -> cp.Expression | None:
    """Return node[places] with the rows taken from its matrices, or None if that cannot be done."""
    match type(node).__name__:
        case "reshape" if node.args[0].ndim == 1:
            return _rows_of(node.args[0], places)
        case "index" | "special_index" if node.args[0].ndim == 1:
            inner = node.args[0]
            return _rows_of(inner, np.arange(inner.size)[node.get_data()[-1]][places])
        case "Promote":
            return cp.promote(node.args[0], places.shape)
        case "MulExpression" if node.args[0].ndim == 2 and not node.args[0].variables():
            M = node.args[0].value
            return (sp.csr_array(M) if sp.issparse(M) else M)[places] @ node.args[1]
        case "AddExpression":
            parts: list[Any] = [_rows_of(each, places) for each in node.args]
            return None if any(part is None for part in parts) else sum(parts[1:], parts[0])
    return None


def _lines(left: str, ends: list[tuple[int, str, str]]) -> Iterator[tuple[str, list[str]]]:
    """Yield the constraints on `left`, with their names. A lower and upper bound share a line."""
    if sorted(relation for relation, *_ in ends) == [-1, 1]:
        (_, low, first), (_, high, second) = sorted(ends)
        yield rf"{low} \le {left} \le {high}", [first, second]
    else:
        yield from ((f"{left} {RELATIONS[relation]} {end}", [name]) for relation, end, name in ends)
