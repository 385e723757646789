"""Choose the symbols for a formula's unknowns, arrays and numbers."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from fractions import Fraction
from functools import cached_property
from itertools import combinations, count, product
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from svmqp.data.training_set import TrainingSet
from svmqp.formulations import latex
from svmqp.kernels import Linear
from svmqp.support.arrays import ROUNDING, Index, Matrix, dense
from svmqp.terms.instance import Instance

ONES, WEIGHT = r"\mathbf{1}", r"{\text{weight}}"
SAME = 64 * ROUNDING  # the relative error within which an array or a number is recognised


class Known(NamedTuple):
    """An array that has a name of its own. `rows` names the rows, if it holds their features."""

    symbol: str
    array: Any
    rows: str = ""


class Notation:
    """The symbols of one formula. No two things get the same one.

    A constant is written as, say, 1/C only if it changes with C in that way. This is tested against
    `other`, the notation of the same formula at other values of the parameters.

    Attributes:
        unknowns: The symbol of each variable, by its name.
        symbols: The array or number behind each other symbol that has been used.
        given: The definitions for the formula's last line.
    """

    def __init__(
        self, names: Iterable[str], planes: Sequence[TrainingSet], other: Notation | None
    ) -> None:
        self.data, self._other = planes[0] if planes else None, other
        self.symbols: dict[str, Any] = {}
        self.given: dict[str, str] = {}
        self._taken: set[str] = set()
        self._lettered: dict[Hashable, tuple[Any, str]] = {}
        self._numbers: dict[Hashable, list[float]] = defaultdict(list)
        self._counts: dict[str, Iterator[int]] = defaultdict(lambda: count(1))
        usual = {name: _usual_name(name) for name in names}
        own_first = sorted(usual, key=lambda name: usual[name] != name)
        self.unknowns = {name: self._free(latex.symbol(usual[name])) for name in own_first}
        for name, symbol in self.unknowns.items():
            if usual[name] != name and "_features" not in name:
                self.given[symbol] = f"{symbol} = {latex.text(name)}"
        self.parameters = {
            self._free(latex.symbol(name)): value
            for name, value in latex.parameters(self.data).items()
        }
        self._letters = {k: self._free(k) for k in ("X", "y", "U", "Z", "K", r"\Phi", "(C_i)")}
        self.has_kernel = self.data is not None and self.data.kernel != Linear()
        self.by_row: list[Known] = []
        self._rows: dict[str, tuple[str, Index]] = {}
        self._whole: dict[str, Any] = {}
        if planes:
            self._learn_rows(planes)
            self._kernel = latex.kernel(
                planes[0].kernel, self._letters["K"], *map(self._free, "xx")
            )

    def _free(self, symbol: str) -> str:
        """Take the symbol and return it, with primes if it was taken already."""
        while symbol in self._taken:
            symbol = f"{{{symbol}'}}"
        self._taken.add(symbol)
        return symbol

    def _learn_rows(self, planes: Sequence[TrainingSet]) -> None:
        """Name the sets of rows, and y, the weights and the `extra` arrays on each set."""
        data, (X, y, U, Z, *_, costs) = planes[0], self._letters.values()
        labels = data.y if planes[-1] is data else np.argmax([each.y for each in planes], axis=0)
        arrays = {y: labels}
        if isinstance(data, Instance) and data.has_C and np.isfinite(data.C):
            arrays[costs] = data.costs
        arrays[self._free(WEIGHT)] = data.weights
        for name, values in data.extra.items():
            if values.dtype.kind in "biuf" and values.ndim <= 2:
                arrays[self._free(latex.symbol(name))] = values.astype(float)
        seen = data.included | (not isinstance(data, Instance) or data.has_terms)
        masks = {"": seen}
        classes = () if data.classes is None else np.unique(labels)
        for relation, label in product(("=", r"\ne") if len(classes) > 2 else "=", classes):
            masks[f"_{{{y} {relation} {label:g}}}"] = seen & (
                (labels == label) == (relation == "=")
            )
        for index, mask in masks.items():
            self._rows[X + index] = index, np.flatnonzero(mask)
            self.by_row += [Known(_indexed(k, index), v[mask]) for k, v in arrays.items()]
        self.by_row += [
            Known(rf"({k} - \overline{{{k}}})", v[seen] - v[seen].mean(axis=0))
            for k, v in arrays.items()
        ]
        self._whole = {k: v[seen] for k, v in arrays.items()}
        self._whole[X] = data.X if seen.all() else data.take(np.flatnonzero(seen)).X
        if data.unlabelled is not None:
            unlabelled = np.arange(data.n, data.spanning_rows.shape[0])
            self._rows[U] = f"_{{{U}}}", unlabelled
            self._rows[Z] = f"_{{{Z}}}", np.append(np.flatnonzero(seen), unlabelled)
            self._whole |= {U: data.unlabelled, Z: data.spanning_rows[self._rows[Z][1]]}

    @cached_property
    def features(self) -> list[Known]:
        """The features of each set of rows: the rows themselves, or Φ under a kernel."""
        if self.data is None:
            return []
        Phi, letter = self.data.spanning_features, self._letters[r"\Phi"]
        return [
            Known(letter + index if self.has_kernel else rows, Phi[places], rows)
            for rows, (index, places) in self._rows.items()
        ]

    @cached_property
    def _gram(self) -> Matrix:
        assert self.data is not None
        return self.data.kernel.gram(self.data.spanning_rows, self.data.spanning_rows).block()

    def gram(self, left: str = "", right: str = "") -> Known:
        """Return the Gram matrix between two sets of rows. The default is all of X."""
        X, K = self._letters["X"], self._letters["K"]
        left, right = left or X, right or X
        block = self._gram[np.ix_(self._rows[left][1], self._rows[right][1])]
        return Known(K if left == right == X else f"{K}({left}, {right})", block)

    def use(self, known: Known) -> str:
        """Return the array's symbol, and list it with any definitions that it needs."""
        X, _, U, Z, K, Phi, costs = self._letters.values()
        if known.symbol == ONES or known.symbol in self.symbols:
            return known.symbol
        self.symbols[known.symbol] = known.array

        def holds(part: str) -> bool:
            return bool(re.search(rf"(?<![\w\\]){re.escape(part)}(?![A-Za-z'])", known.symbol))

        definitions = {
            Z: rf"{Z} = \begin{{pmatrix}}{X} \\ {U}\end{{pmatrix}}",
            Phi: rf"{Phi}{Phi}^\top = {K}",
            K: self._kernel,
            costs: latex.COSTS,
        }
        self.given |= {k: text for k, text in definitions.items() if holds(k)}
        needs = {Z: [X, U], costs: [WEIGHT]}
        for part in filter(holds, self._whole):
            self.symbols |= {k: self._whole[k] for k in (part, *needs.get(part, ()))}
        if holds(Phi):
            self.use(self.features[0])
            self.use(self.gram())
        if holds(costs) and "C" in self.parameters:
            self._monomial(Fraction(1), {"C": 1})
        return known.symbol

    def prefer(self, symbols: Iterable[str]) -> None:
        """Try these names first. On centred rows, for example, Xᵀz and Xᵀ(z − z̄) are the same."""
        ranks = {symbol: k for k, symbol in enumerate(symbols)}
        self.by_row.sort(key=lambda known: ranks.get(known.symbol, len(ranks)))

    def vectors(self, length: int) -> Iterator[Known]:
        """Yield the named vectors of this length, and first the one of ones."""
        yield Known(ONES, np.ones(length))
        yield from (known for known in self.by_row if known.array.shape == (length,))

    def letter(self, array: Any) -> tuple[float, str]:
        """Return (factor, symbol) for an array without a name. Its multiples share the symbol."""
        known, symbol = self._lettered.get(key := _key_up_to_scale(array), (None, ""))
        if known is not None and (factor := ratio(array, known)):
            return factor, symbol
        factor = -1.0 if array.max() <= 0 else 1.0
        array, others = factor * array, list(self._other._lettered.values()) if self._other else []
        moved = others[len(self._lettered)][0] if len(self._lettered) < len(others) else array
        powers = self._powers(ratio(moved, array))
        symbol = self.new_letter(array / self._value(powers))
        symbol = rf"({self._monomial(Fraction(1), powers)}\,{symbol})" if powers else symbol
        self._lettered[key] = array, symbol
        return factor, symbol

    def index(self, key: Any) -> str:
        """Return the symbol for an array of indices, or for a mask."""
        used = (k for k, v in self.symbols.items() if k[0] == "I" and np.array_equal(v, key))
        return next(used, "") or self.new_letter(key, "I")

    def new_letter(self, array: Any, stem: str = "") -> str:
        """Return the next free symbol for this array or number, such as A₁ or c₁."""
        stems = stem or ("k", "cad", "ABD")[min(np.ndim(array), 2)]
        stem = next((each for each in stems if each not in self._taken), stems[0])
        free = (f"{stem}_{{{k}}}" for k in self._counts[stem])
        symbol = self._free(next(each for each in free if each not in self._taken))
        shape = r" \times ".join(map(str, np.shape(array)))
        numbers = r"\mathbb{Z}" if stem == "I" else r"\mathbb{R}"
        meaning = rf"\in {numbers}^{{{shape}}}" if shape else f"= {latex.number(array)}"
        self.symbols[symbol], self.given[symbol] = array, f"{symbol} {meaning}"
        return symbol

    def number(self, value: float, place: Hashable) -> str:
        """Return a positive number exactly, or "" for 1. `place` finds it in the other formula."""
        moved = self._other._numbers[place][len(self._numbers[place]) :] if self._other else []
        self._numbers[place].append(value)
        powers = self._powers(moved[0] / value) if moved else {}
        rest = value / self._value(powers)
        is_short = math.isclose(rest, float(f"{rest:.4g}"), rel_tol=SAME)
        fraction = Fraction(min(rest, 1e300)).limit_denominator(10**5)
        is_neat = fraction.numerator == 1 and (bool(powers) or fraction.denominator <= 2)
        if (is_neat or not is_short) and math.isclose(rest, fraction, rel_tol=SAME):
            return self._monomial(fraction, powers)
        digits = latex.number(rest) if is_short else self.new_letter(rest)
        return f"{digits} {self._monomial(Fraction(1), powers)}".strip()

    def _powers(self, change: float) -> dict[str, int]:
        """Return the powers of up to two parameters that explain a number's change, if any do."""
        moved = self._other.parameters if self._other else {}
        changes = {k: moved[k] / v for k, v in self.parameters.items() if v and k in moved}
        for names in (*combinations(changes, 1), *combinations(changes, 2)):
            for exponents in product((1, -1, 2, -2), repeat=len(names)):
                powers = dict(zip(names, exponents, strict=True))
                expected = math.prod(changes[k] ** e for k, e in powers.items())
                if math.isclose(change, expected, rel_tol=SAME):
                    return powers
        return {}

    def _value(self, powers: dict[str, int]) -> float:
        return math.prod(abs(self.parameters[k]) ** e for k, e in powers.items())

    def _monomial(self, fraction: Fraction, powers: dict[str, int]) -> str:
        """Return the fraction times these powers of the parameters' sizes, or "" for 1."""
        top, bottom = ([str(k)] * (k != 1) for k in fraction.as_integer_ratio())
        for k, exponent in powers.items():
            self.symbols[k] = value = self.parameters[k]
            self.given[k] = f"{k} = {latex.number(value)}"
            size = k if value > 0 else f"|{k}|"
            (top if exponent > 0 else bottom).append(size + "^2" * (abs(exponent) == 2))
        above, below = (r"\,".join(part) for part in (top, bottom))
        text = rf"\tfrac{{{above or 1}}}{{{below}}}" if below else above
        return text.replace(r"\tfrac{1}{2}", r"\tfrac12")


def _usual_name(name: str) -> str:
    """Return the textbook's name for a variable, or "v" for one that CVXPY has numbered."""
    name = re.sub(r"^margin(?=(_star)?(_\d+)?$)", "alpha", name)
    return re.sub(r"^var\d+$", "v", re.sub("^([wb])_features", r"\1", name))


def _indexed(symbol: str, index: str) -> str:
    return f"{{{symbol}}}{index}" if index and symbol.endswith("}") else symbol + index


def _as_columns(array: Any) -> sp.csc_array:
    return sp.csc_array(array if array.ndim == 2 else dense(array).reshape(array.shape[0], -1))


def _key_up_to_scale(array: Any) -> Hashable:
    """Return a key that an array's multiples share: its pattern, and its ratios in float32."""
    M = _as_columns(array).sorted_indices()
    with np.errstate(invalid="ignore"):
        ratios = (M.data / M.data[np.abs(M.data).argmax()]).astype(np.float32)
    return array.shape, *(part.astype(float).tobytes() for part in (M.indptr, M.indices, ratios))


def ratio(array: Any, known: Any) -> float:
    """Return the factor with array = factor·known up to rounding, or 0 if there is none."""
    if array.shape != known.shape:
        return 0.0
    as_array = _as_columns if sp.issparse(array) and sp.issparse(known) else dense
    array, known = as_array(array), as_array(known)
    if not (abs(known).max() and np.isfinite(abs(array).max())):
        return 0.0
    place = np.unravel_index(abs(known).argmax(), known.shape)
    factor = float(array[place] / known[place])
    return 0.0 if (abs(array - factor * known) > SAME * abs(array)).sum() else factor
