"""Sums of matrices times variables, written as a person would: in CVXPY and in LaTeX alike."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from svmqp.data.training_set import TrainingSet
from svmqp.formulations import latex
from svmqp.kernels import Linear
from svmqp.support.arrays import ROUNDING, Vector, dense

RELATIONS = {-1: r"\ge", 0: "=", 1: r"\le"}
TEXTBOOK = {"margin": r"\alpha", "margin_star": r"\alpha^*"}
FEATURES = r"\Phi\Phi^\top = K"
GREEK = ("alpha", "beta", "lambda", "mu", "nu", "rho", "xi", "epsilon")


@dataclass(frozen=True)
class Summand:
    """factor × a product that has no plain number in front of it."""

    factor: float
    expression: Any
    formula: str


@dataclass
class Writer:
    """It knows y and the features by sight, and gives every other array a letter."""

    data: TrainingSet | None
    names: set[str]
    given: list[str] = field(default_factory=list)
    _lettered: dict[Hashable, tuple[Any, str]] = field(default_factory=dict)
    _numbers: dict[str, Iterator[int]] = field(
        default_factory=lambda: defaultdict(lambda: count(1))
    )

    def symbol(self, name: str) -> str:
        if name in TEXTBOOK and not self.names & {"alpha", "alpha_star"}:
            if (meaning := f"{TEXTBOOK[name]} = {latex.text(name)}") not in self.given:
                self.given.append(meaning)
            return TEXTBOOK[name]
        stem, _, number = name.rpartition("_")
        stem, index = (stem, f"_{{{number}}}") if stem and number.isdecimal() else (name, "")
        plain = len(stem) == 1 and stem.isascii() and stem.isalpha()
        return (
            rf"\{stem}" if stem in GREEK else stem if plain else f"{{{latex.text(stem)}}}"
        ) + index

    def constant(self, values: Vector) -> list[Summand]:
        if not np.ptp(values):
            return [Summand(float(values[0]), 1.0, "")] * bool(values[0])
        factor, vector, letter = self._vector(values)
        return [Summand(factor, vector, letter)]

    def product(self, matrix: Any, variable: cp.Expression, name: str) -> list[Summand]:
        """matrix @ variable. A matrix variable is read column by column."""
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
                return [
                    Summand(
                        signed, features.T @ cp.multiply(y, flat), rf"{letter}^\top(y \circ {v})"
                    )
                ]
        factor, M, letter = self.lettered(M, "A")
        return [Summand(factor, M @ flat, rf"{letter}\,{v}")]

    def lettered(self, array: Any, stem: str) -> tuple[float, Any, str]:
        """A multiple of an array that already has a letter, or else a new letter."""
        known, letter = self._lettered.get(key := _direction(array), (None, ""))
        if known is not None and (factor := _ratio(array, known)):
            return factor, known, letter
        number = next(k for k in self._numbers[stem] if f"{stem}_{k}" not in self.names)
        letter = f"{stem}_{{{number}}}"
        self._lettered[key] = array, letter
        shape = r" \times ".join(map(str, array.shape))
        self.given.append(rf"{letter} \in \mathbb{{R}}^{{{shape}}}")
        return 1.0, array, letter

    def _vector(self, values: Vector) -> tuple[float, Vector, str]:
        if (
            self.data is not None
            and len(values) == self.data.n
            and (factor := _ratio(values, self.data.y))
        ):
            return factor, self.data.y, "y"
        sign = -1.0 if (values <= 0).all() else 1.0
        factor, vector, letter = self.lettered(sign * values, "c")
        return sign * factor, vector, letter


def scaled(pieces: list[Summand], factor: float) -> list[Summand]:
    return [Summand(factor * piece.factor, piece.expression, piece.formula) for piece in pieces]


def expression(pieces: list[Summand]) -> Any:
    parts = [
        p.expression
        if p.factor == 1
        else -p.expression
        if p.factor == -1
        else p.factor * p.expression
        for p in pieces
    ]
    return total(parts) if parts else 0.0


def total(parts: list[Any]) -> Any:
    """Added by halves, since CVXPY copies the terms so far at each +."""
    half = len(parts) // 2
    return total(parts[:half]) + total(parts[half:]) if half else parts[0]


def formula(pieces: list[Summand]) -> str:
    text = ""
    for piece in pieces:
        size = abs(piece.factor)
        number = {1.0: "" if piece.formula else "1", 0.5: r"\tfrac12"}.get(size, latex.number(size))
        text += f" {'-' if piece.factor < 0 else '+'} {number} {piece.formula}"
    return " ".join(text.removeprefix(" +").split()) or "0"


def relations(left: str, ends: list[tuple[int, str]]) -> list[str]:
    """A lower and an upper end make one line."""
    if sorted(way for way, _ in ends) == [-1, 1]:
        return [rf"{dict(ends)[-1]} \le {left} \le {dict(ends)[1]}"]
    return [f"{left} {RELATIONS[way]} {end}" for way, end in ends]


def _as_columns(array: Any) -> sp.csc_array:
    return sp.csc_array(array if array.ndim == 2 else array[:, None])


def _direction(array: Any) -> Hashable:
    """What all multiples of an array share: its pattern, and its ratios to a few digits."""
    M = _as_columns(array).sorted_indices()
    ratios = (M.data / M.data[np.abs(M.data).argmax()]).astype(np.float32)
    return array.shape, *(part.astype(float).tobytes() for part in (M.indptr, M.indices, ratios))


def _ratio(array: Any, known: Any) -> float:
    """The factor with array = factor·known up to rounding, or else 0."""
    array, known = _as_columns(array), _as_columns(known)
    if not known.count_nonzero():
        return 0.0
    place = np.unravel_index(abs(known).argmax(), known.shape)
    factor = float(array[place] / known[place])
    return 0.0 if (abs(array - factor * known) > ROUNDING * abs(array)).nnz else factor
