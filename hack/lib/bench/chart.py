"""A bar chart as SVG, legible on light and dark pages."""

from html import escape

WIDTH, LEFT, LONGEST, ROW, TOP = 720, 150, 470, 30, 56


def _text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y}" {attributes}>{escape(words)}</text>'


def draw(title: str, note: str, unit: str, values: dict[str, float], highlight: str) -> str:
    height = TOP + ROW * len(values) + 8
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" role="img"'
        ' font-family="sans-serif" font-size="14" fill="#24292f">',
        f"<title>{escape(title)}</title>",
        '<rect width="100%" height="100%" rx="6" fill="#fff"/>',
        _text(12, 22, title, 'font-weight="bold"'),
        _text(12, 41, note, 'font-size="12" fill="#57606a"'),
    ]
    for row, (name, value) in enumerate(sorted(values.items(), key=lambda item: item[1])):
        y, length = TOP + ROW * row, LONGEST * value / max(values.values())
        colour = "#0969da" if name == highlight else "#afb8c1"
        lines += [
            _text(LEFT - 10, y + 15, name, 'text-anchor="end"'),
            f'<rect x="{LEFT}" y="{y}" width="{length:.1f}" height="20" fill="{colour}"/>',
            _text(LEFT + length + 8, y + 15, f"{value:.0f} {unit}"),
        ]
    return "\n".join([*lines, "</svg>\n"])
