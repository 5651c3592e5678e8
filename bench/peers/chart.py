"""A run as an SVG bar chart: each engine's share of the limit, row by row."""

from itertools import groupby

from bench.peers.engines import ENGINES, OURS
from bench.peers.results import Row, Run

# Colours that stay apart for colour-blind readers, and show on both backgrounds.
_COLOURS = dict(zip(ENGINES, ["#1f7ae0", "#e69f00", "#2aa889", "#cc79a7"], strict=True))
# The chart paints its own background, because a page's theme need not be the system's.
_STYLE = """
text { font: 12px system-ui, sans-serif; fill: #1f2328 }
.strong { font-weight: 600 } .paper { fill: #fff } line { stroke: #d8dee4 }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .paper { fill: #0d1117 } line { stroke: #30363d }
}"""
_TITLE = "Share of the hardware's limit (longer is faster), and seconds"

_ROWS_A_PANEL, _PANELS_ACROSS = 4, 3
_PANEL_WIDTH, _LABEL_WIDTH, _FULL_BAR = 300, 70, 170
_MARGIN, _TOP, _BAR_PITCH, _ROW_PITCH = 14, 68, 15, 76


def svg(run: Run) -> str:
    panels = []
    for _, group in groupby(run.rows(), lambda row: row.part.split()[:-1]):  # By the model's name.
        rows = list(group)
        panels += [rows[at : at + _ROWS_A_PANEL] for at in range(0, len(rows), _ROWS_A_PANEL)]
    width = 2 * _MARGIN + _PANEL_WIDTH * min(max(len(panels), 2), _PANELS_ACROSS)
    top = bottom = _TOP
    shapes = [
        f"<title>{_TITLE}</title><style>{_STYLE}</style>",
        '<rect class="paper" width="100%" height="100%" rx="6"/>',
        _text(_MARGIN, 24, _TITLE, 'class="strong"'),
    ]
    for index, (name, engine) in enumerate(ENGINES.items()):
        x = _MARGIN + 140 * index
        shapes += [_bar(x, 36, 12, name), _text(x + 18, 46, engine.title)]
    for index, panel in enumerate(panels):
        left = _MARGIN + _PANEL_WIDTH * (index % _PANELS_ACROSS)
        if left == _MARGIN:
            top = bottom + 40 if index else _TOP
            bottom = top + _ROW_PITCH * max(map(len, panels[index : index + _PANELS_ACROSS])) - 10
        for share in (0, 0.5, 1):
            x = left + _LABEL_WIDTH + share * _FULL_BAR
            shapes.append(f'<line x1="{x}" x2="{x}" y1="{top - 4}" y2="{bottom}"/>')
            shapes.append(_text(x, bottom + 14, f"{share:.0%}", 'text-anchor="middle"'))
        for place, row in enumerate(panel):
            shapes += _row(row, left, top + _ROW_PITCH * place)
    shapes.append(_text(_MARGIN, bottom + 38, f"Measured on {run.machine.processor}."))
    size = f'width="{width}" height="{bottom + 50}" viewBox="0 0 {width} {bottom + 50}"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *shapes, "</svg>\n"])


def _row(row: Row, left: int, top: int) -> list[str]:
    *model, part = row.part.split()
    shapes = [_text(left, top + 10, part, 'class="strong"')]
    shapes += [_text(left, top + 25 + 15 * i, line) for i, line in enumerate([*model, row.dtype])]
    for place, engine in enumerate(engine for engine in ENGINES if engine in row.results):
        seconds = row.results[engine].seconds
        x, y = left + _LABEL_WIDTH, top + _BAR_PITCH * place
        length = _FULL_BAR * row.limit / seconds
        weight = 'class="strong"' if engine == OURS else ""
        label = _text(x + length + 4, y + 10, f"{seconds:#.3g}".rstrip(".") + " s", weight)
        shapes += [_bar(x, y, length, engine), label]
    return shapes


def _bar(x: float, y: float, length: float, engine: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{length:.1f}" height="12" fill="{_COLOURS[engine]}"/>'


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y}" {attributes}>{text}</text>'
