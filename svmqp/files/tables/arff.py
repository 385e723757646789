"""Weka's ARFF, dense or sparse, as named columns."""

from __future__ import annotations

import re
from dataclasses import dataclass

import pandas as pd

from svmqp.files.cells import LabelType, require_size, to_labels
from svmqp.files.tables.table import Table
from svmqp.support.errors import InputError

START = re.compile(r"([\s,]*+%.*+)*+[\s,]*+@relation[\s'\"]", re.IGNORECASE)
# As in Weka's tokenizer, commas count as white space, and a brace or a quote ends a word.
TOKEN = re.compile(r"""[^\0- ,%{}'"]+|'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|%.*|[{}'"]""")
ESCAPE = re.compile(r"\\([0-3][0-7]{2}|[0-7]{1,2}|.)")
CONTROLS = dict(zip("abfnrtv", "\a\b\f\n\r\t\v", strict=True))
TYPES = dict.fromkeys(("numeric", "real", "integer"), "numeric") | {
    "string": "string",
    "date": "date",
}


class _BadLine(Exception):
    """The cause and the remedy, to which the reader adds the line."""


@dataclass(frozen=True)
class Attribute:
    name: str
    type: str
    """Numeric, nominal, string or date."""
    values: dict[str, None]
    """A nominal attribute's values, in order."""

    def cell(self, token: str) -> str:
        """A value's text. Only an unquoted ? is missing."""
        if self.type == "numeric":
            return _text(token).strip()
        if token == "?":
            return ""
        if self.type == "nominal" and _text(token) not in self.values:
            raise _BadLine(f"{token} is not among the values of {self.name!r}. Add it there")
        return _text(token)

    @property
    def omitted(self) -> str:
        """The value that a sparse row leaves out: zero, or the first one that is listed."""
        return "0" if self.type == "numeric" else next(iter(self.values), "")

    def label_type(self, cells: pd.Series) -> LabelType:
        if self.type == "string":
            return LabelType(names=set(cells) - {""})
        if self.type != "nominal":
            return LabelType(is_text=self.type == "date")
        labels = to_labels(self.values)
        is_text = labels.dtype.kind == "U" or len(set(labels)) < len(labels)
        return LabelType(is_text, self.values.keys() - {""})


def is_arff(text: str) -> bool:
    return START.match(text) is not None


def read_arff(text: str, source: str) -> Table:
    lines = text.split("\n")
    attributes: dict[str, Attribute] = {}
    rows: dict[int, list[str]] = {}
    in_data = False
    for number, line in enumerate(lines, 1):
        try:
            if not (tokens := _tokens(line)):
                continue
            if in_data:
                rows[number] = _row(tokens, list(attributes.values()))
            elif (keyword := tokens[0].lower()) == "@attribute":
                attribute = _attribute(tokens[1:])
                if attributes.setdefault(attribute.name, attribute) is not attribute:
                    raise _BadLine("this name is taken. Rename the attribute")
            elif keyword == "@data" and attributes and len(tokens) == 1:
                require_size(len(lines) - number, len(attributes), source)
                in_data = True
            elif keyword != "@relation":
                raise _BadLine(
                    "ARFF has @relation, @attribute lines, a line @data and then rows. "
                    "Check that order, and start any comment with %"
                )
        except _BadLine as error:
            raise InputError(f"{source}, line {number} ({line[:60].strip()!r}): {error}.") from None
    if not rows:
        raise InputError(f"{source} has no data. Give a file with one row per sample.")
    names = list(attributes)
    cells = pd.DataFrame(list(rows.values()), index=list(rows), columns=names, dtype=object)
    last = {"classes" if attributes[names[-1]].type == "nominal" else "numbers": names[-1]}
    declared = {name: attributes[name].label_type(cells[name]) for name in names}
    positions = [*range(1, len(names) + 1)]
    return Table(cells, positions, ",", True, ["ARFF"], usual_labels=last, declared=declared)


def _tokens(line: str) -> list[str]:
    """The words, quoted texts and braces before any comment."""
    tokens = TOKEN.findall(line)
    if "'" in tokens or '"' in tokens:
        raise _BadLine(r"a quote is not closed. Close it, or write it as \' inside quotes")
    return tokens[:-1] if tokens and tokens[-1].startswith("%") else tokens


def _text(token: str) -> str:
    """A token without its quotes and backslashes."""

    def character(escape: re.Match[str]) -> str:
        code = escape[1]
        return chr(int(code, 8)) if code[0] in "01234567" else CONTROLS.get(code, code)

    return ESCAPE.sub(character, token[1:-1]) if token[0] in "'\"" else token


def _attribute(tokens: list[str]) -> Attribute:
    match tokens:
        case [name, "{", *values, "}"] if "{" not in values:
            return Attribute(_text(name), "nominal", dict.fromkeys(map(_text, values)))
        # The rest is a date's format, or a range that Weka ignores.
        case [name, kind, *rest] if kind.lower() in TYPES and "{" not in rest:
            return Attribute(_text(name), TYPES[kind.lower()], {})
    raise _BadLine(
        "an attribute has a name and then the type numeric, string, date or {a, list}, with no "
        "weight. Change the type, or quote a name that has spaces"
    )


def _row(tokens: list[str], attributes: list[Attribute]) -> list[str]:
    if "{" in tokens[1:]:
        raise _BadLine("row weights are not read. Remove them, and quote any text with braces")
    if tokens[0] == "{":
        return _sparse_row(tokens, attributes)
    if len(tokens) != len(attributes) or "}" in tokens:
        raise _BadLine(
            f"the row does not have one value for each of the {len(attributes)} attributes. "
            "Write ? for a missing value and a point in decimals, and quote any text with spaces"
        )
    return list(map(Attribute.cell, attributes, tokens))


def _sparse_row(tokens: list[str], attributes: list[Attribute]) -> list[str]:
    indices, values = tokens[1:-1:2], tokens[2:-1:2]
    if tokens.count("}") != 1 or tokens[-1] != "}" or len(indices) != len(values):
        raise _BadLine("a sparse row reads {index value, …}. Quote any text with spaces")
    cells: dict[int, str] = {}
    for index, value in zip(indices, values, strict=True):
        if not index.isdecimal() or float(index) >= len(attributes):
            raise _BadLine(f"{index} is not an index. Count from 0 to {len(attributes) - 1}")
        if (j := int(index)) in cells:
            raise _BadLine(f"the index {j} is repeated. Give it one value")
        cells[j] = attributes[j].cell(value)
    return [cells.get(j, attribute.omitted) for j, attribute in enumerate(attributes)]
