"""A page's pictures. Places are percentages, so that labels keep their size at any width."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from xml.etree.ElementTree import Element

from moemem.report import Bar, Curve, Scatter
from moemem.report.bar import extent, legend
from moemem.report.elements import tag

Scale = Callable[[float], float]
_LABEL_GAP = 10  # percent of the width, which holds a label on a phone
_NAME_WIDTH, _NAME_HEIGHT = 18, 3.5  # percent, for a label beside a point
_NEAR_THE_AXIS = 90  # percent down, past which a label below a point would cover the ticks
_CROWDED_DECADES = 3


def bar_figure(bar: Bar) -> Element:
    def percent(size: int) -> float:
        return 100 * size / extent(bar)

    def mark(name: str, label: str, size: int) -> Element:
        place = percent(size)
        side, margin = ("right", 100 - place) if place > 50 else ("left", place)
        return tag(f"div.mark.{name}.{side}", label, style=f"{side}:{margin:.2f}%")

    parts = (
        tag(f"i.{key.series}", style=f"width:{percent(sum(size for _, size in run)):.2f}%")
        for key, run in groupby(bar.parts, lambda part: part[0])
    )
    beyond = tag("div.beyond", style=f"left:{percent(bar.end[1]):.2f}%")
    marks = mark("limit", *bar.limit), mark("end", *bar.end)
    return tag(
        "figure",
        tag("div.bar", tag("div.stack", *parts), beyond, *marks),
        tag("figcaption", *(tag(f"span.key.{key.series}", key.text) for key in legend(bar))),
    )


def curve_figure(curve: Curve) -> Element:
    xs, ys, lows, highs = zip(*curve.points, strict=True)
    first = math.floor(math.log10(min(1, *filter(None, ys + lows))))
    last = math.floor(math.log10(max(curve.asked[2] if curve.asked else 1, *highs))) + 1
    decades = [10.0**power for power in range(first, last + 1)]
    across, down = _log_scale(xs[0], xs[-1], 4, 96), _log_scale(decades[0], decades[-1], 100, 0)

    def path(points: Iterable[tuple[float, float]]) -> str:
        return " ".join(f"{across(x):.2f},{down(y):.2f}" for x, y in points)

    band = [*zip(xs, highs, strict=True), *reversed([*zip(xs, lows, strict=True)])]
    lines = tag(
        "svg",
        tag("polygon.band", points=path(band)),
        tag("polyline.line", points=path(zip(xs, ys, strict=True))),
        viewBox="0 0 100 100",
        preserveAspectRatio="none",
    )
    plot = tag(
        "svg.curve",
        *(element for y in decades for element in _grid_line(y, f"{down(y):.2f}%")),
        lines,
        *_points(curve, across, down),
        *(_asked_point(*curve.asked, across, down) if curve.asked else ()),
        role="img",
        aria_label=f"{curve.y_label} against {curve.x_label.lower()}",
    )
    band_name = "Its range" + (", which reaches down to none" if 0 in lows else "")
    keys = tag("span.key.cache", "The likeliest"), tag("span.key.range", band_name)
    axes = tag("p.axis", curve.y_label), plot, tag("p.axis.r", curve.x_label)
    return tag("figure", *axes, tag("figcaption", *keys))


def _asked_point(label: str, x: int, y: float, across: Scale, down: Scale) -> Iterator[Element]:
    left, top = f"{across(x):.2f}%", f"{down(y):.2f}%"
    side, dx = ("before", "-9") if across(x) > 50 else ("name", "9")
    dy = "-6" if down(y) > _NEAR_THE_AXIS else "14"
    yield tag("circle.asked", cx=left, cy=top, r="5")
    yield tag(f"text.{side}", label, x=left, y=top, dx=dx, dy=dy)


def scatter_figure(scatter: Scatter) -> Element:
    levels = [p.y for p in scatter.points] + ([scatter.asked[1]] if scatter.asked else [])
    xs, ys = _ticks([p.x for p in scatter.points]), _ticks(levels)
    across, down = _log_scale(xs[0], xs[-1], 3, 88), _log_scale(ys[0], ys[-1], 100, 0)
    plot = tag(
        "svg.curve.scatter",
        *(element for y in ys for element in _grid_line(y, f"{down(y):.2f}%")),
        *(tag("text", f"{x:,.10g}", x=f"{across(x):.2f}%", y="100%", dy="18") for x in xs),
        *(_asked_level(*scatter.asked, down) if scatter.asked else ()),
        *_labelled_points(scatter, across, down),
        role="img",
        aria_label=f"{scatter.y_label} against {scatter.x_label}",
    )
    axes = tag("p.axis", scatter.y_label), plot, tag("p.axis.r", scatter.x_label)
    return tag("section", tag("h2", scatter.title), tag("figure", *axes))


def _asked_level(label: str, y: float, down: Scale) -> Iterator[Element]:
    top = f"{down(y):.2f}%"
    yield tag("line.asked", x1="0", x2="100%", y1=top, y2=top)
    yield tag("text.before", label, x="100%", y=top, dy="-12")


def _ticks(values: Sequence[float]) -> list[float]:
    """Round numbers from below the least to above the most."""
    first, last = (math.floor(math.log10(end)) for end in (min(values), max(values)))
    steps = (1, 2, 5) if last - first < _CROWDED_DECADES else (1,)
    rounds = [step * 10.0**power for power in range(first, last + 2) for step in steps]
    return rounds[bisect_right(rounds, min(values)) - 1 : bisect_right(rounds, max(values)) + 1]


def _labelled_points(scatter: Scatter, across: Scale, down: Scale) -> Iterator[Element]:
    """A label that would cover an earlier one is left to the point's tooltip."""
    taken: list[tuple[float, float]] = []
    for x, y, label, detail in scatter.points:
        left, top = across(x), down(y)
        place = {"x": f"{left:.2f}%", "y": f"{top:.2f}%"}
        tooltip = tag("title", f"{label} as {detail}")
        yield tag("circle", tooltip, cx=place["x"], cy=place["y"], r="3.5")
        if all(abs(left - a) > _NAME_WIDTH or abs(top - b) > _NAME_HEIGHT for a, b in taken):
            taken.append((left, top))
            yield tag("text.name", label, dx="7", dy="4", **place)


def _log_scale(least: float, most: float, start: int, stop: int) -> Scale:
    span = math.log(most / least)
    return lambda value: start + (stop - start) * math.log(max(value, least) / least) / span


def _grid_line(value: float, y: str) -> Iterator[Element]:
    yield tag("line.grid", x1="0", x2="100%", y1=y, y2=y)
    yield tag("text.y", f"{value:,.10g}", x="-6", y=y, dy="4")


def _points(curve: Curve, across: Scale, down: Scale) -> Iterator[Element]:
    """From the right, so that the last point is always labelled."""
    labelled = math.inf
    for x, y, _, _ in reversed(curve.points):
        left, top = f"{across(x):.2f}%", f"{down(y):.2f}%"
        yield tag("circle", cx=left, cy=top, r="3.5")
        if labelled - across(x) >= _LABEL_GAP:
            labelled = across(x)
            yield tag(
                "text.value", f"{y:,.1f}" if y < 100 else f"{y:,.0f}", x=left, y=top, dy="-11"
            )
            yield tag("text", f"{x:,}" if x % 1024 else f"{x // 1024}K", x=left, y="100%", dy="18")
