"""Read Weka's ARFF, dense or sparse."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

import pandas as pd

from svmqp.files.cells import LabelType, to_labels
from svmqp.files.dataset import Dataset, ReadOptions
from svmqp.files.tables.columns import from_table
from svmqp.files.tables.table import Table, require_size
from svmqp.support.errors import InputError
from svmqp.support.tables import NamedColumns

START = re.compile(r"([\s,]*+%.*+)*+[\s,]*+@relation[\s'\"]", re.IGNORECASE)
# As in Weka's tokenizer, commas count as white space, and a brace or a quote ends a word.
TOKEN = re.compile(r"""[^\0- ,%{}'"]+|'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|%.*|[{}'"]""")
ESCAPE = re.compile(r"\\([0-3][0-7]{2}|[0-7]{1,2}|.)")
CONTROLS = dict(zip("abfnrtv", "\a\b\f\n\r\t\v", strict=True))
TYPES = dict.fromkeys(("numeric", "real", "integer"), "numeric") | {
    "string": "string",
    "date": "date",
}


def is_arff(text: str) -> bool:
    return START.match(text) is not None


def read_arff(text: str, options: ReadOptions) -> Dataset:
    """Return the file's data. X is an array that remembers the attributes' names."""
    data = from_table(_parse_table(text, options.source), options)
    X = data.X.to_numpy().view(NamedColumns)
    X.names = tuple(data.features)
    return replace(data, X=X)


def _parse_table(text: str, source: str) -> Table:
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
    return Table(
        source, cells, positions, ",", True, ["ARFF"], usual_labels=last, declared=declared
    )


class _BadLine(Exception):
    """The cause and the remedy, to which the reader adds the line."""


@dataclass(frozen=True)
class Attribute:
    """A column, as its @attribute line declares it."""

    name: str
    type: str
    """Numeric, nominal, string or date."""
    values: dict[str, None]
    """A nominal attribute's values, in order."""

    def cell(self, token: str) -> str:
        """Return a value's text, which is empty if it is missing. Only an unquoted ? is."""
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
        """Return how to read this column as labels."""
        if self.type == "string":
            return LabelType(names=set(cells) - {""})
        if self.type != "nominal":
            return LabelType(is_text=self.type == "date")
        labels = to_labels(self.values)
        is_text = labels.dtype.kind == "U" or len(set(labels)) < len(labels)
        return LabelType(is_text, self.values.keys() - {""})


def _tokens(line: str) -> list[str]:
    """Return a line's words, quoted texts and braces, up to any comment."""
    tokens = TOKEN.findall(line)
    if "'" in tokens or '"' in tokens:
        raise _BadLine(r"a quote is not closed. Close it, or write it as \' inside quotes")
    return tokens[:-1] if tokens and tokens[-1].startswith("%") else tokens


def _text(token: str) -> str:
    """Return a token without its quotes and backslashes."""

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
    """Return the text of each attribute's cell in a row, dense or sparse."""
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
