"""Draw a stacked bar in characters."""

from collections.abc import Iterator
from itertools import accumulate, groupby

import click

from moemem.report import Bar, Keyed, Series
from moemem.report.text import Terminal

_UNUSED = Keyed("Unused", "unused")


def extent(bar: Bar) -> int:
    """The bytes that the whole width stands for."""
    return max(sum(size for _, size in bar.parts), bar.limit[1], bar.end[1])


def legend(bar: Bar) -> list[Keyed]:
    has_room = sum(size for _, size in bar.parts) < bar.end[1]
    keys = list(dict.fromkeys(key for key, size in bar.parts if size))
    return [*keys, _UNUSED] if has_room else keys


def bar_lines(bar: Bar, terminal: Terminal) -> Iterator[str]:
    width = terminal.width - 2  # each mark takes a column

    def column(size: int) -> int:
        return round(size * width / extent(bar))

    # Edges are rounded, and not sizes, so that a mark falls exactly where a part ends.
    cells: list[Series | None] = []
    for (key, _), edge in zip(bar.parts, accumulate(size for _, size in bar.parts), strict=True):
        cells += [key.series] * (column(edge) - len(cells))
    cells += [_UNUSED.series] * (width - len(cells))
    limit, end = column(bar.limit[1]), column(bar.end[1])
    for mark in sorted((limit, end), reverse=True):
        cells.insert(mark, None)
    limit, end = (limit + 1, end) if limit > end else (limit, end + 1)  # past the other's column

    yield _pointer(bar.limit[0], limit, "┐┌", terminal)
    yield "".join(
        terminal.fill(series, len([*run])) if series else terminal.show("│" * len([*run]), "strong")
        for series, run in groupby(cells)
    )
    yield _pointer(bar.end[0], end, "┘└", terminal)
    yield from _flowed([terminal.cell(key) for key in legend(bar)], terminal.width)


def _pointer(label: str, column: int, corners: str, terminal: Terminal) -> str:
    """The label is left of its mark if there is room."""
    if len(label) < column:
        return terminal.show(f"{label} {corners[0]}".rjust(column + 1))
    return terminal.show(f"{' ' * column}{corners[1]} {label}")


def _flowed(entries: list[str], width: int) -> list[str]:
    lines = entries[:1]
    for entry in entries[1:]:
        if len(click.unstyle(longer := f"{lines[-1]}  {entry}")) <= width:
            lines[-1] = longer
        else:
            lines.append(entry)
    return lines
