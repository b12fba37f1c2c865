"""The ratios as an SVG chart: a bar for each, from 1x, with a mark at its goal."""

import math
from html import escape

from benchmarks.figures import Ratio

WIDTH, ROW, LABELS, DECADE = 860, 26, 410, 150


def chart(ratios: list[Ratio]) -> str:
    def x(ratio: float) -> float:
        return round(LABELS + 60 + DECADE * math.log10(ratio), 1)

    height = ROW * len(ratios) + 50
    parts = [f'<rect width="{WIDTH}" height="{height}" fill="#fff"/>']
    for tick in (1, 2, 5, 10, 100):
        parts.append(f'<path d="M{x(tick)} 8V{height - 42}" stroke="#ddd"/>')
        parts.append(f'<text x="{x(tick)}" y="{height - 28}" text-anchor="middle" fill="#555">{tick}x</text>')
    for place, ratio in enumerate(ratios):
        top, (left, right) = 12 + ROW * place, sorted((x(1), x(ratio.value)))
        colour = "#2f7d5b" if ratio.value >= ratio.at_least else "#c77700"
        label = escape(f"{ratio.what}, against {ratio.theirs.who.split()[0]}")
        parts += [
            f'<text x="{LABELS}" y="{top + 12}" text-anchor="end">{label}</text>',
            f'<rect x="{left}" y="{top}" width="{right - left:.1f}" height="16" fill="{colour}"/>',
            f'<path d="M{x(ratio.at_least)} {top - 2}v20" stroke="#000" stroke-width="2"/>',
            f'<text x="{max(right, x(ratio.at_least)) + 6}" y="{top + 12}">{ratio.value:.3g}x</text>',
        ]
    legend = "Times the peer's rate, on a log scale. The black mark is the goal; amber falls short of it."
    parts.append(f'<text x="{WIDTH - 10}" y="{height - 8}" text-anchor="end" fill="#555">{legend}</text>')
    frame = f'xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="13"'
    return "\n".join([f"<svg {frame}>", *parts, "</svg>\n"])
