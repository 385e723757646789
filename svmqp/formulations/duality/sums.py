"""Build sums of matrices times variables in CVXPY and in LaTeX at once, in textbook notation."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import TypeAlias

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from svmqp.data.training_set import TrainingSet
from svmqp.formulations import latex
from svmqp.kernels import Linear
from svmqp.support.arrays import ROUNDING, Matrix, Vector, dense

Array: TypeAlias = Vector | Matrix | sp.sparray

RELATIONS = {-1: r"\ge", 0: "=", 1: r"\le"}
TEXTBOOK_SYMBOLS = {"margin": r"\alpha", "margin_star": r"\alpha^*"}
FEATURES = r"\Phi\Phi^\top = K"
GREEK = ("alpha", "beta", "lambda", "mu", "nu", "rho", "xi", "epsilon")


@dataclass(frozen=True)
class Summand:
    """One term of a sum: factor × expression. `formula` is the expression in LaTeX."""

    factor: float
    expression: cp.Expression | Vector | float
    formula: str

    @property
    def value(self) -> cp.Expression | Vector | float:
        """factor × expression, without a multiplication by ±1."""
        if self.factor == 1:
            return self.expression
        return -self.expression if self.factor == -1 else self.factor * self.expression


@dataclass
class Writer:
    """Turns arrays into terms, and chooses their symbols.

    It recognises multiples of the y and the features of `data`. Any other array gets a letter that
    is not among the model's `names`. `given` collects the definitions of the symbols used.
    """

    data: TrainingSet | None
    names: set[str]
    given: list[str] = field(default_factory=list)
    _lettered: dict[Hashable, tuple[Array, str]] = field(default_factory=dict)
    _numbers: dict[str, Iterator[int]] = field(
        default_factory=lambda: defaultdict(lambda: count(1))
    )

    def symbol(self, name: str) -> str:
        """Return the LaTeX symbol for the variable of this name."""
        if name in TEXTBOOK_SYMBOLS and not self.names & {"alpha", "alpha_star"}:
            if (meaning := f"{TEXTBOOK_SYMBOLS[name]} = {latex.text(name)}") not in self.given:
                self.given.append(meaning)
            return TEXTBOOK_SYMBOLS[name]
        stem, _, number = name.rpartition("_")
        stem, index = (stem, f"_{{{number}}}") if stem and number.isdecimal() else (name, "")
        if stem in GREEK:
            return rf"\{stem}{index}"
        is_letter = len(stem) == 1 and stem.isascii() and stem.isalpha()
        return (stem if is_letter else f"{{{latex.text(stem)}}}") + index

    def constant(self, values: Vector) -> list[Summand]:
        """Return a constant vector as a list of one term, or of none if it is 0."""
        if not np.ptp(values):
            return [Summand(float(values[0]), 1.0, "")] if values[0] else []
        return [Summand(*self._vector(values))]

    def product(self, matrix: Array, variable: cp.Expression, name: str) -> list[Summand]:
        """Return matrix @ variable as a list of one term, or of none if the matrix is 0.

        The term has the simplest form that fits: a multiple, an entrywise product, a sum, an inner
        product, Xᵀv or Xᵀ(y ∘ v). A matrix variable is read column by column.
        """
        M, v = sp.csc_array(matrix), self.symbol(name)
        flat = variable if variable.ndim == 1 else cp.vec(variable, order="F")
        if not (entries := M.count_nonzero()):
            return []
        if M.shape[0] == M.shape[1] and np.count_nonzero(diagonal := M.diagonal()) == entries:
            if not np.ptp(diagonal):
                return [Summand(float(diagonal[0]), flat, v)]
            factor, vector, letter = self._vector(diagonal)
            return [Summand(factor, cp.multiply(vector, flat), rf"{letter} \circ {v}")]
        if M.shape[0] == 1:
            if not np.ptp(row := dense(M)[0]):
                return [Summand(float(row[0]), cp.sum(variable), rf"\textstyle\sum {v}")]
            factor, vector, letter = self._vector(row)
            return [Summand(factor, vector @ flat, rf"{letter}^\top {v}")]
        if M.shape[1] == 1 and 2 * entries >= M.shape[0]:  # a sparse column stays sparse
            factor, vector, letter = self._vector(dense(M)[:, 0])
            return [Summand(factor, vector * cp.sum(variable), rf"{v}\,{letter}")]
        if self.data is not None and M.shape[::-1] == self.data.features.shape:
            features, y = self.data.features, self.data.y
            letter = "X" if self.data.kernel == Linear() else r"\Phi"
            plain, signed = _ratio(M, features.T), _ratio(M, features.T @ sp.diags_array(y))
            if (plain or signed) and letter != "X" and FEATURES not in self.given:
                self.given.append(FEATURES)
            if plain:
                return [Summand(plain, features.T @ flat, rf"{letter}^\top {v}")]
            if signed:
                weights = features.T @ cp.multiply(y, flat)
                return [Summand(signed, weights, rf"{letter}^\top(y \circ {v})")]
        factor, M, letter = self.lettered(M, "A")
        return [Summand(factor, M @ flat, rf"{letter}\,{v}")]

    def lettered(self, array: Array, stem: str) -> tuple[float, Array, str]:
        """Return (factor, known, letter), where array = factor·known and `letter` names `known`.

        An array that is no multiple of an earlier one gets the next free letter stem₁, stem₂, …
        """
        known, letter = self._lettered.get(key := _key_up_to_scale(array), (None, ""))
        if known is not None and (factor := _ratio(array, known)):
            return factor, known, letter
        number = next(k for k in self._numbers[stem] if f"{stem}_{k}" not in self.names)
        letter = f"{stem}_{{{number}}}"
        self._lettered[key] = array, letter
        shape = r" \times ".join(map(str, array.shape))
        self.given.append(rf"{letter} \in \mathbb{{R}}^{{{shape}}}")
        return 1.0, array, letter

    def _vector(self, values: Vector) -> tuple[float, Vector, str]:
        """Return (factor, known, letter) as `lettered` does, but with "y" for a multiple of y."""
        data = self.data
        if data is not None and len(values) == data.n and (factor := _ratio(values, data.y)):
            return factor, data.y, "y"
        sign = -1.0 if (values <= 0).all() else 1.0
        factor, vector, letter = self.lettered(sign * values, "c")
        return sign * factor, vector, letter


def scaled(pieces: list[Summand], factor: float) -> list[Summand]:
    return [Summand(factor * piece.factor, piece.expression, piece.formula) for piece in pieces]


def expression(pieces: list[Summand]) -> cp.Expression:
    """Return the sum of the terms in CVXPY."""
    return cp.Expression.cast_to_const(total([piece.value for piece in pieces]) if pieces else 0.0)


def total(parts: list[cp.Expression]) -> cp.Expression:
    """Return the sum of the parts. It adds by halves, since CVXPY copies all terms at each +."""
    half = len(parts) // 2
    return total(parts[:half]) + total(parts[half:]) if half else parts[0]


def formula(pieces: list[Summand]) -> str:
    """Return the sum of the terms in LaTeX."""
    text = ""
    for piece in pieces:
        size = abs(piece.factor)
        number = {1.0: "" if piece.formula else "1", 0.5: r"\tfrac12"}.get(size, latex.number(size))
        text += f" {'-' if piece.factor < 0 else '+'} {number} {piece.formula}"
    return " ".join(text.removeprefix(" +").split()) or "0"


def relations(left: str, ends: list[tuple[int, str]]) -> list[str]:
    """Return the constraints on `left` in LaTeX. A lower and an upper bound share one line."""
    if sorted(relation for relation, _ in ends) == [-1, 1]:
        return [rf"{dict(ends)[-1]} \le {left} \le {dict(ends)[1]}"]
    return [f"{left} {RELATIONS[relation]} {end}" for relation, end in ends]


def _as_columns(array: Array) -> sp.csc_array:
    return sp.csc_array(array if array.ndim == 2 else array[:, None])


def _key_up_to_scale(array: Array) -> Hashable:
    """Return a key that an array's multiples share: its pattern, and its ratios in float32."""
    M = _as_columns(array).sorted_indices()
    ratios = (M.data / M.data[np.abs(M.data).argmax()]).astype(np.float32)
    return array.shape, *(part.astype(float).tobytes() for part in (M.indptr, M.indices, ratios))


def _ratio(array: Array, known: Array) -> float:
    """Return the factor with array = factor·known up to rounding, or 0 if there is none."""
    array, known = _as_columns(array), _as_columns(known)
    if not known.count_nonzero():
        return 0.0
    place = np.unravel_index(abs(known).argmax(), known.shape)
    factor = float(array[place] / known[place])
    return 0.0 if (abs(array - factor * known) > ROUNDING * abs(array)).nnz else factor
