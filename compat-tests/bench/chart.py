"""The main rows as bars: how many times better than Kafka, on a scale of doublings."""

from html import escape
from math import log2
from statistics import median

from .main_rows import LABELS
from .table import Row, Samples, number

LOADS = {"bench": ("klamm bench", "#0f766e"), "tools": ("Kafka's perf tools", "#7cc7bd")}
WIDTH, LEVEL, DOUBLING, BAR, GAP, DOUBLINGS = 900, 420, 68, 13, 9, 6


def _loaded(label: str, work: str, figure: str, against: str | None = None) -> list[Row]:
    return [
        Row(label, f"{load}-{work}", figure, against=("kafka", f"{load}-{against or work}"))
        for load in LOADS
    ]


SMALL = ("produce", "keyed", "single")
GROUPS = {
    "More throughput": [_loaded(label, work, "throughput") for work, label in LABELS.items()],
    "More throughput, synced against not synced": [
        _loaded(LABELS[work], f"{work}-sync", "throughput", work) for work in SMALL
    ],
    "Less broker CPU for each byte": [
        *(_loaded(label, work, "cpu") for work, label in LABELS.items()),
        *(
            _loaded(f"100-byte records, {it}", it, "cpu")
            for it in ("gzip", "snappy", "lz4", "zstd")
        ),
    ],
    "Less time and memory": [
        [Row("p99 beside a reader of cold data", "latency-cold", "p99")],
        [Row("p99.9 beside a reader of cold data", "latency-cold", "p999")],
        [Row("Start after kill -9 with 10 GB", "restart", "seconds")],
        [Row("Peak memory", "peak", "memory")],
    ],
}


def _text(x: float, y: float, text: str, more: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {more}>{escape(text)}</text>'


def _bar(y: int, times: float, colour: str) -> str:
    length = DOUBLING * min(log2(times), DOUBLINGS)
    place = f'x="{LEVEL + min(length, 0):.0f}" y="{y}" width="{max(abs(length), 1):.0f}"'
    bar = f'<rect {place} height="{BAR - 1}" fill="{colour if times >= 1 else "#c2410c"}"/>'
    value = number(float(f"{times:.2g}"))
    return bar + _text(LEVEL + max(length, 0) + 5, y + BAR - 3, f"{value}x", 'font-size="11"')


def draw(samples: Samples) -> str:
    parts, y = [], 56
    for title, works in GROUPS.items():
        parts.append(_text(16, y + 16, title, 'font-weight="bold"'))
        y += 26
        for rows in works:
            top = y
            for row, (_, colour) in zip(rows, LOADS.values(), strict=False):
                klamm, kafka = row.values(samples, "kafka")
                if klamm and kafka:
                    ratio = median(klamm) / median(kafka)
                    parts.append(
                        _bar(y, ratio if row.figure == "throughput" else 1 / ratio, colour)
                    )
                    y += BAR
            if y > top:
                parts.append(_text(28, (top + y) / 2 + 4, rows[0].label))
                y += GAP
    frame = [f'<rect width="{WIDTH}" height="{y + 10}" fill="#fff"/>']
    frame.append(_text(16, 26, "Klamm beside Apache Kafka", 'font-size="16" font-weight="bold"'))
    for place, (name, colour) in enumerate(LOADS.values()):
        x = LEVEL + 130 * place
        frame.append(f'<rect x="{x}" y="15" width="12" height="12" fill="{colour}"/>')
        frame.append(_text(x + 18, 26, name))
    for step in range(DOUBLINGS + 1):
        x, colour = LEVEL + step * DOUBLING, "#e2e8f0" if step else "#475569"
        frame.append(f'<path d="M{x} 60V{y}" stroke="{colour}"/>')
        frame.append(_text(x, 54, f"{2**step}x" if step else "Kafka", 'text-anchor="middle"'))
    size = f'viewBox="0 0 {WIDTH} {y + 10}" font-family="sans-serif" font-size="13" fill="#1e293b"'
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *frame, *parts, "</svg>\n"]
    )
