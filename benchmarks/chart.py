"""A bar chart of drain rates, as SVG."""

from html import escape
from statistics import median

from benchmarks.rows import number

WIDTH, LEFT, LONGEST, TOP, STEP = 800, 230, 480, 66, 28
OURS, THEIRS, INK = "#0b6bcb", "#9aa5b1", "#1f2933"


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y}" fill="{INK}" {attributes}>{escape(words)}</text>'


def bar(name: str, samples: list[float], y: int, scale: float) -> list[str]:
    least, most = (LEFT + rate * scale for rate in (min(samples), max(samples)))
    colour = OURS if name.startswith("forkfetch") else THEIRS
    return [
        text(LEFT - 10, y + 14, name, 'text-anchor="end"'),
        f'<rect x="{LEFT}" y="{y}" width="{median(samples) * scale:.1f}" height="20" fill="{colour}"/>',
        f'<path d="M{least:.1f} {y + 10}H{most:.1f}" stroke="{INK}" stroke-width="1.5"/>',
        text(most + 8, y + 14, number(median(samples))),
    ]


def chart(title: str, subtitle: str, rates: dict[str, list[float]]) -> str:
    scale = LONGEST / max(map(max, rates.values()))
    height = TOP + STEP * len(rates) + 10
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" '
        'role="img" font-family="sans-serif" font-size="13">',
        f"<title>{escape(title)}</title>",
        '<rect width="100%" height="100%" fill="white"/>',  # Readable on a dark page too.
        text(16, 26, title, 'font-size="16" font-weight="bold"'),
        text(16, 46, subtitle),
    ]
    for index, name in enumerate(sorted(rates, key=lambda name: -median(rates[name]))):
        parts += bar(name, rates[name], TOP + STEP * index, scale)
    return "\n".join([*parts, "</svg>", ""])
