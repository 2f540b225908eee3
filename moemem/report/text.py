"""Plain-text building blocks."""

import re
import textwrap
from collections.abc import Iterable, Sequence

from tabulate import tabulate

# C0 and C1 controls but the newline, and the marks that reorder text.
_CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Spell out control characters, so that a name from a file cannot drive the terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def table(headers: Sequence[str], rows: Iterable[Sequence[object]], align: str) -> str:
    """`align` has an `l` or an `r` for each column."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    sides = ["left" if side == "l" else "right" for side in align] if cells else None
    return tabulate(cells, headers, colalign=sides, disable_numparse=True)


def paragraph(text: str, indent: str = "") -> str:
    """Wrapped for an 80-column terminal, with flags and paths left whole."""
    return textwrap.fill(
        text, 80, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )
