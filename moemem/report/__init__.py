"""Show results. No arithmetic, beyond scaling a picture.

Each command's module turns its result into one `Report` of the blocks below, and `text`, `markdown`
and `page` draw any report. Blocks hold raw text: escaping it is the job of whoever draws them.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

Tone = Literal["good", "warn", "bad", "strong"]
Series = Literal["weights", "working", "cache", "missing", "outside", "unused"]


class Marked(NamedTuple):
    """A table's cell that stands out."""

    text: str
    tone: Tone


class Keyed(NamedTuple):
    """A label beside the swatch of its part of a `Bar`."""

    text: str
    series: Series


Cell = str | Marked | Keyed


def strong(*cells: str) -> list[Cell]:
    """A row that sums or heads others."""
    return [Marked(cell, "strong") for cell in cells]


class Heading(NamedTuple):
    text: str
    lines: Sequence[str] = ()


class Banner(NamedTuple):
    word: str
    tone: Tone
    lines: Sequence[str] = ()


class Commands(NamedTuple):
    """Lines for a shell, which are never wrapped."""

    caption: str
    lines: Sequence[str]


class Table(NamedTuple):
    headers: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    align: str  # an `l` or an `r` for each column
    title: str = ""  # left out of a terminal, where the headers are enough


class Bar(NamedTuple):
    """Stacked bytes, with two labelled marks. The stack may pass both."""

    parts: Sequence[tuple[Keyed, int]]
    limit: tuple[str, int]
    end: tuple[str, int]


class Curve(NamedTuple):
    """Points of (x, y, lowest y, highest y), on logarithmic axes. Only a page draws it."""

    x_label: str
    y_label: str
    points: Sequence[tuple[int, float, float, float]]
    asked: tuple[str, int, float] | None = None  # a labelled point of (x, y), to set beside them


class Point(NamedTuple):
    x: float
    y: float
    label: str
    detail: str


class Scatter(NamedTuple):
    """Labelled points on logarithmic axes, the most important first. Only a page draws it."""

    title: str
    x_label: str
    y_label: str
    points: Sequence[Point]
    asked: tuple[str, float] | None = None  # a labelled level of y, to set beside them


# A string is a paragraph.
ReportBlock = str | Heading | Banner | Commands | Table | Bar | Curve | Scatter


class Report(NamedTuple):
    """A terminal is read from its last line, so there the conclusion follows the evidence.

    Markdown and a page lead with the conclusion, and add the appendix.
    """

    title: Heading | None = None
    evidence: Sequence[ReportBlock] = ()
    conclusion: Sequence[ReportBlock] = ()
    appendix: Sequence[ReportBlock] = ()
    last_line: Banner | None = None  # the verdict again, where a terminal would scroll it away

    def for_a_terminal(self) -> list[ReportBlock]:
        pictures = [block for block in self.conclusion if isinstance(block, Bar)]
        words = [block for block in self.conclusion if not isinstance(block, Bar)]
        ending = [self.last_line] if self.last_line and not isinstance(words[-1], Banner) else []
        return [*filter(None, [self.title]), *self.evidence, *pictures, *words, *ending]
