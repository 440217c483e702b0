"""A report as a forest plot in SVG: a panel for each main metric, and a row for each variant."""

import math
from xml.etree.ElementTree import Element, SubElement, tostring

from rtcore.study.analysis import MAIN_METRICS, Comparison, Report
from rtcore.study.display import TITLES, printable

PANEL, GUTTER, ROW, MARGIN = 300, 56, 22, 20  # in pixels, as are the next
HEADING, PANEL_HEADING, AXIS, LETTER = 64, 26, 40, 7.5
ACROSS = 2
INK, MUTED, RULE, BAND, ACCENT = "#1f2933", "#616e7c", "#e4e7eb", "#dde5ee", "#c2410c"
KEY = "Bars: 95% intervals, orange if they exclude 0."
BAND_KEY = " Band: the noise floor, from the baseline's second run."


def forest(report: Report) -> bytes:
    rows = {(row.setting, row.metric): row for row in report.comparisons}
    floors = {row.metric: row for row in report.noise_floor}
    metrics = [m for m in MAIN_METRICS if m in floors or any(m == key[1] for key in rows)]
    names = report.variants
    left = MARGIN + LETTER * max((len(printable(name)) for name in names), default=0) + 12
    pitch = PANEL_HEADING + ROW * max(len(names), 1) + AXIS
    title = f"{report.name}: paired differences from {report.baseline}"
    width = max(left + ACROSS * (PANEL + GUTTER), 2 * MARGIN + 1.3 * LETTER * len(title))
    height = HEADING + pitch * math.ceil(len(metrics) / ACROSS)
    svg = Element("svg", xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {width:g} {height}")
    svg.attrib |= {"width": f"{width:g}", "height": str(height), "font-family": "sans-serif"}
    _add(svg, "rect", width=width, height=height, fill="white")
    _text(svg, title, MARGIN, 28, size=16, font_weight="bold")
    key = KEY + BAND_KEY * bool(floors) if metrics else "There is nothing to compare."
    _text(svg, key, MARGIN, 48, fill=MUTED)
    for index, metric in enumerate(metrics):
        down, across = divmod(index, ACROSS)
        x, y = left + across * (PANEL + GUTTER), HEADING + down * pitch + PANEL_HEADING
        panel = _add(svg, "g", id=metric, transform=f"translate({x:g} {y})")
        _text(panel, TITLES[metric], 0, -9, size=13, font_weight="bold")
        _plot(panel, [rows.get((name, metric)) for name in names], floors.get(metric))
        if across == 0:
            for line, name in enumerate(names):
                _text(panel, name, -12, (line + 0.5) * ROW + 4, text_anchor="end")
    return bytes(tostring(svg, "utf-8", xml_declaration=True))


def _plot(panel: Element, rows: list[Comparison | None], floor: Comparison | None) -> None:
    height = ROW * max(len(rows), 1)
    values = [v for row in (*rows, floor) if row for v in (row.difference, row.low, row.high) if v]
    ticks = _ticks(min([0, *values]), max([0, *values]))

    def at(value: float) -> float:
        return PANEL * (value - ticks[0]) / (ticks[-1] - ticks[0])

    if floor and floor.low is not None and floor.high is not None:
        span = at(floor.high) - at(floor.low)
        _add(panel, "rect", x=at(floor.low), width=span, height=height, fill=BAND)
    for tick in ticks:
        _add(panel, "line", x1=at(tick), x2=at(tick), y2=height + 4, stroke=RULE if tick else INK)
        label = f"{tick:+g}" if tick else "0"
        _text(panel, label, at(tick), height + 17, size=11, fill=MUTED, text_anchor="middle")
    for line, row in enumerate(rows):
        y = (line + 0.5) * ROW
        _add(panel, "line", x2=PANEL, y1=y, y2=y, stroke=RULE, stroke_dasharray="2 3")
        if row:
            colour = ACCENT if row.excludes_zero else INK
            if row.low is not None and row.high is not None:
                x1, x2 = at(row.low), at(row.high)
                _add(panel, "line", x1=x1, x2=x2, y1=y, y2=y, stroke=colour, stroke_width=2)
            _add(panel, "circle", cx=at(row.difference), cy=y, r=4, fill=colour)


def _ticks(low: float, high: float) -> list[float]:
    """Round numbers, from `low` or below to `high` or above."""
    if high - low < 1e-9:
        return [-1, 0, 1]
    least = (high - low) / 5
    power = 10.0 ** math.floor(math.log10(least))
    step = next(factor * power for factor in (1, 2, 5, 10, 20) if factor * power >= least)
    return [i * step for i in range(math.floor(low / step), math.ceil(high / step) + 1)]


def _text(
    parent: Element, text: str, x: float, y: float, size: int = 12, fill: str = INK, **style: str
) -> None:
    _add(parent, "text", x=x, y=y, font_size=size, fill=fill, **style).text = printable(text)


def _add(parent: Element, tag: str, **attributes: float | str) -> Element:
    shown = {
        name.replace("_", "-"): value if isinstance(value, str) else f"{value:g}"
        for name, value in attributes.items()
    }
    return SubElement(parent, tag, shown)
