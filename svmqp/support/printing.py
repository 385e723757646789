"""Text that standard output can take, whatever its code page."""

from __future__ import annotations

import re
import sys
import unicodedata

QUOTED = re.compile(r"((?<!\w)'[^'\n]*')")
SPELLED = {
    **{letter: unicodedata.name(letter).split()[-1].lower() for letter in "αβγδεμνξρστφ"},
    **{"Σ": "sum ", "Φ": "Phi", "−": "-", "≤": "<=", "≥": ">=", "≠": "!=", "≈": "~", "∞": "inf"},
    **{"‖": "|", "×": "x", "·": "*", "…": "...", "²": "^2", "ᵀ": "'", "ᵢ": "_i", "±": "+-"},
}


def printable(text: str) -> str:
    """Symbols that the stream lacks are spelled out. Quoted text is the user's, and is escaped."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    lacking = {ord(c): name for c, name in SPELLED.items() if not c.encode(encoding, "ignore")}
    pieces = QUOTED.split(text)
    pieces[::2] = (piece.translate(lacking) for piece in pieces[::2])
    return "".join(pieces).encode(encoding, "backslashreplace").decode(encoding)
