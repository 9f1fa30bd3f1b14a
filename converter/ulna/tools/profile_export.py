"""Writes a profile as a trace for Perfetto, or as a page that needs nothing but a browser."""

from __future__ import annotations

import html
import json
from collections.abc import Iterator

from ulna.delegate.planner import ModelPlan
from ulna.ir import Layer
from ulna.text import printable, shape_text, short_name
from ulna.tools.profile import Profile

_WIDTH, _HEIGHT, _COLUMN, _ROW = 190, 20, 204, 30
_STYLE = """
body { font: 14px system-ui, sans-serif; margin: 2em; color: #222; background: white }
table { border-collapse: collapse } td, th { padding: 2px 10px; text-align: right; white-space: nowrap }
td:nth-child(-n+4), th:nth-child(-n+4) { text-align: left }
tr:nth-child(even) { background: #f4f4f4 } meter { width: 8em }
svg text { font-size: 11px; text-anchor: middle; pointer-events: none } svg path { stroke: #888; fill: none }
"""


def to_trace(report: Profile) -> str:
    """The steps' median times, laid end to end, in the Trace Event format."""
    events, start = [], 0
    for step in report.steps:
        # Whole nanoseconds, so that rounding cannot make neighbours overlap.
        length = round(1000 * step.microseconds)
        details = {"operator": step.operator, "kernel": step.kernel, "partition": step.partition, "macs": step.macs}
        place = {"ph": "X", "pid": 1, "tid": 1, "ts": start / 1000, "dur": length / 1000}
        events.append({"name": step.layer, "cat": step.kernel, **place, "args": details})
        start += length
    return json.dumps({"traceEvents": events})


def to_html(report: Profile, plan: ModelPlan) -> str:
    title = _text(report.model)
    longest = max((step.microseconds for step in report.steps), default=1)
    rows = [
        f'<tr><td>{step.partition}<td title="{_text(step.layer)}">{_text(short_name(step.layer))}'
        f"<td>{_text(step.operator)}<td>{_text(step.kernel)}"
        f"<td>{step.microseconds:.1f}<td>{f'{step.gmacs_per_second:.1f}' if step.macs else ''}<td>{step.share:.1%}"
        f'<td><meter value="{step.microseconds / longest:.3f}"></meter>'
        for step in report.steps
    ]
    graphs = [
        f"<h2>Subgraph {number}</h2>{''.join(_draw(plan, number, report))}"
        for number in range(len(plan.model.subgraphs))
    ]
    return "\n".join(
        [
            f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title><style>{_STYLE}</style>',
            f"<h1>{title}</h1><p>{_text(report.cpu)}, tier {report.tier}, one thread, medians of {report.runs} runs: ",
            f"{report.total_microseconds:.1f} µs, {report.outside_microseconds:.1f} of them outside steps.",
            "<h2>Steps</h2><table><tr><th>partition<th>layer<th>operator<th>kernel<th>µs<th>GMAC/s<th>share<th>",
            *rows,
            "</table><p>Below, each partition has a colour, and nodes left to the interpreter are orange. ",
            "Point at a node for its name, its shape and, if it is orange, the reason.",
            *graphs,
        ]
    )


def _text(text: str) -> str:
    return html.escape(printable(text))


def _draw(plan: ModelPlan, number: int, report: Profile) -> Iterator[str]:
    """Each layer sits one row below the lowest that feeds it."""
    partitions = {
        index: place for place, each in enumerate(plan.partitions) if each.subgraph == number for index in each.nodes
    }
    spent: dict[tuple[int, str], float] = {}
    for step in report.steps:
        spent[step.partition, step.layer] = spent.get((step.partition, step.layer), 0) + step.microseconds
    places: dict[Layer, tuple[int, int]] = {}
    filled: dict[int, int] = {}
    edges, nodes = [], []
    for index, layer in plan.model.subgraphs[number].layers.items():
        inputs = layer.present_inputs()
        sources = [places[tensor.producer] for tensor in inputs if tensor.producer and tensor.producer in places]
        # Layers that only unpack weights would swamp the picture.
        if index in partitions and inputs and not sources and all(t.is_constant or t.producer for t in inputs):
            continue
        y = max((above + _ROW for _, above in sources), default=0)
        x = filled.get(y, 0)
        places[layer], filled[y] = (x, y), x + _COLUMN
        for left, above in sources:
            bend = _WIDTH if left == x and y - above > _ROW else 0
            middle = f"{(left + x + _WIDTH) // 2 + 1.2 * bend:.0f} {(above + y + _HEIGHT) // 2}"
            edges.append(f'<path d="M{left + _WIDTH // 2} {above + _HEIGHT} Q{middle} {x + _WIDTH // 2} {y}"/>')
        colour = f"hsl({100 + (100 + 67 * partitions[index]) % 200} 60% 85%)" if index in partitions else "orange"
        time = spent.get((partitions.get(index, -1), layer.name))
        shapes = ", ".join(shape_text(tensor.shape) for tensor in layer.outputs)
        about = _text(f"{index}: {layer.name} ({shapes}) {plan.reasons.get(layer, '')}")
        label = _text(layer.op) + (f" {time:.1f} µs" if time else "")
        nodes.append(
            f'<rect x="{x}" y="{y}" width="{_WIDTH}" height="{_HEIGHT}" rx="4" fill="{colour}"><title>{about}</title>'
            f'</rect><text x="{x + _WIDTH // 2}" y="{y + 14}">{label}</text>'
        )
    yield f'<svg width="{max(filled.values(), default=0) + _COLUMN}" height="{max(filled, default=0) + _ROW}">'
    yield from (*edges, *nodes, "</svg>")
