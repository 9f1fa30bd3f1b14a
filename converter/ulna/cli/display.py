"""Prints reports. Text from a model is never taken for markup or for control characters."""

from __future__ import annotations

import dataclasses
import json
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ulna.text import printable, shape_text, short_name

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

    from ulna.tools.bench import Benchmark
    from ulna.tools.convert import Conversion
    from ulna.tools.device import DeviceRun
    from ulna.tools.inspect import Summary
    from ulna.tools.placement import Placement
    from ulna.tools.profile import Profile
    from ulna.tools.run import Run
    from ulna.tools.verify import OutputCheck, Verification

Report = TypeVar("Report", bound="DataclassInstance")
Blocks = Iterator[str | Table]


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """A status line, on a terminal only. It has no spinner, whose thread would disturb timings."""
    from rich.live import Live

    if not sys.stderr.isatty():
        yield lambda _: None
        return
    with Live(console=Console(stderr=True), auto_refresh=False, transient=True) as live:
        yield lambda text: live.update(Text(f"{printable(text)}..."), refresh=True)


def show(report: Report, layout: Callable[[Report], Blocks], as_json: bool) -> None:
    if as_json:
        print(json.dumps(dataclasses.asdict(report), indent=2))
        return
    # In a file or a pipe there is no edge to wrap at.
    console = Console(width=None if sys.stdout.isatty() else 240)
    for block in layout(report):
        console.print(Text(printable(block)) if isinstance(block, str) else block, soft_wrap=isinstance(block, str))


def _table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """A heading that starts with ">" is that of a column of numbers."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, padding=(0, 0, 0, 1))
    for heading in headings:
        numeric = heading.startswith(">")
        table.add_column(heading.lstrip(">"), justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    return table


def _size(count: int) -> str:
    return f"{count / 1e6:.1f} MB" if count >= 1e6 else f"{count / 1e3:.1f} kB"


def _threads(count: int) -> str:
    return "1 thread" if count == 1 else f"{count} threads"


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items())


def _distance(value: float | None) -> str:
    return "-" if value is None else f"{value:.2e}"


def placement(report: Placement) -> Blocks:
    yield f"{report.model}: {len(report.nodes)} nodes, and {report.conversions} conversions between backends"
    yield _table(
        ["backend", ">nodes", ">precompiled layers", "operators"],
        (
            (share.backend, sum(share.operators.values()), share.precompiled_layers, _counts(share.operators))
            for share in report.backends
        ),
    )
    refusals = Counter((name, node.operator, why) for node in report.nodes for name, why in node.refusals.items())
    if refusals:
        yield _table(["refused by", "operator", "reason", ">nodes"], ((*key, n) for key, n in sorted(refusals.items())))
    yield from (f"error: {error}" for error in report.errors)


def summary(report: Summary) -> Blocks:
    yield f"{report.model}: {report.programs}"
    yield _table(
        ["signature", "", "name", "type", "shape", ">scale", ">zero point"],
        (
            (entry.signature or "-", side, tensor.name, tensor.dtype, shape_text(tensor.shape))
            + (("", "") if tensor.scale is None else (f"{tensor.scale:.6g}", tensor.zero_point))
            for entry in report.entries
            for side, tensors in (("input", entry.inputs), ("output", entry.outputs))
            for tensor in tensors
        ),
    )
    for number, partition in enumerate(report.partitions):
        yield (
            f"Partition {number}, in subgraph {partition.subgraph}: {len(partition.nodes)} nodes in "
            f"{sum(partition.kernels.values())} steps on {report.tier}; arena {_size(partition.arena_bytes)}, "
            f"weights {_size(partition.weight_bytes)}"
        )
        yield f"  operators: {_counts(partition.operators)}"
        if partition.fused:
            yield f"  fused or folded away: {_counts(partition.fused)}"
    if report.fallbacks:
        yield _table(
            [">subgraph", ">node", "left to the interpreter", "name", "reason"],
            (
                (node.subgraph, node.node, node.operator, short_name(node.name), node.reason)
                for node in report.fallbacks
            ),
        )
    macs = f" and {report.delegated_macs / report.macs:.1%} of {report.macs / 1e6:.1f} M MACs" if report.macs else ""
    yield f"Delegated: {report.delegated_nodes} of {report.nodes} nodes{macs}"


def conversion(report: Conversion) -> Blocks:
    yield from summary(report.summary)
    if report.output:
        yield f"Wrote {report.output}, with {_size(report.added_bytes)} of programs for {', '.join(report.tiers)}"


def benchmark(report: Benchmark) -> Blocks:
    yield f"{report.cpu}, tier {report.tier}, LiteRT {report.litert}. Times are medians; pairs are Ulna / XNNPACK."
    for threads in dict.fromkeys(result.threads for result in report.results):
        yield _table(
            ["model", ">ms", ">speed-up", ">p99 ms", ">start-up ms", ">memory MB", ">compile ms"],
            (
                (
                    result.model.removesuffix(".tflite"),
                    f"{result.ulna.p50_ms:.3f} / {result.xnnpack.p50_ms:.3f}",
                    f"{result.speedup:.2f}x",
                    f"{result.ulna.p99_ms:.2f} / {result.xnnpack.p99_ms:.2f}",
                    f"{result.ulna.startup_ms:.1f} / {result.xnnpack.startup_ms:.1f}",
                    f"{result.ulna.memory_bytes / 1e6:.1f} / {result.xnnpack.memory_bytes / 1e6:.1f}",
                    "-" if result.unconverted_load_ms is None else f"{result.unconverted_load_ms:.0f}",
                )
                for result in report.results
                if result.threads == threads
            ),
        )
        yield _table(
            [f"Geometric mean at {_threads(threads)}", ">models", ">speed-up", ">lowest", ">start-up", ">memory"],
            (
                (
                    mean.group,
                    mean.models,
                    f"{mean.speedup:.2f}x",
                    f"{mean.lowest_speedup:.2f}x",
                    f"{mean.startup_speedup:.2f}x as fast",
                    f"{mean.memory_ratio:.2f}x as much",
                )
                for mean in report.geometric_means
                if mean.threads == threads
            ),
        )


def outputs(report: Run) -> Blocks:
    yield from report.notes
    for output in report.outputs:
        values = " ".join("not-finite" if value is None else f"{value:.4g}" for value in output.first_values)
        heading = f"{output.name}: {shape_text(output.shape)} {output.dtype}"
        yield heading if output.top else f"{heading}, starting {values}"
        if output.top:
            yield _table([">class", "label", ">score"], ((c.index, c.label, f"{c.score:.4g}") for c in output.top))


def _checks(checks: Sequence[OutputCheck]) -> Table:
    return _table(
        ["output", "measure", ">Ulna", ">XNNPACK", ">builtins", ">limit", ""],
        (
            (
                short_name(check.name),
                check.metric,
                *map(_distance, (check.distance, check.xnnpack_distance, check.builtin_distance, check.limit)),
                "ok" if check.passed else "FAILED",
            )
            for check in checks
        ),
    )


def device_run(report: DeviceRun) -> Blocks:
    yield f"{report.model} on {report.device} ({report.machine}, {report.cpu})"
    yield f"Tier {report.tier}, {_threads(report.threads)}"
    yield _checks(report.outputs)
    yield f"Latency over {report.runs} runs: p50 {report.p50_ms:.3f} ms, p99 {report.p99_ms:.3f} ms"
    if report.partial:
        yield "These times are partial: they leave out the nodes that stay with the interpreter, and what those call."


def verification(report: Verification) -> Blocks:
    oracle = "the reference kernels" if report.oracle == "reference" else "XNNPACK, which alone runs this model"
    yield f"{report.model} on {report.tier}: distances from {oracle}, over {report.runs} inputs"
    yield _checks(report.outputs)
    yield from (f"Warning: {warning}" for warning in report.warnings)
    if node := report.divergence:
        yield f"The first node that diverges is {node.node}, {node.operator} {node.name!r}."
        if node.model:
            yield f"It is saved as {node.model}, and its inputs as {node.inputs}."


def profile(report: Profile, top: int | None) -> Blocks:
    yield f"{report.model} on {report.cpu}, tier {report.tier}: medians of {report.runs} runs on one thread"
    steps = sorted(report.steps, key=lambda step: -step.microseconds)[:top] if top else report.steps
    yield _table(
        ["layer", "operator", "kernel", ">MMACs", ">µs", ">GMAC/s", ">share"],
        (
            (short_name(step.layer), step.operator, step.kernel, *_rates(step.macs, step.microseconds, report))
            for step in steps
        ),
    )
    kernels = defaultdict(list)
    for step in report.steps:
        kernels[step.kernel].append((step.macs, step.microseconds))
    totals = [(sum(spent for _, spent in rows), sum(macs for macs, _ in rows), name) for name, rows in kernels.items()]
    yield _table(
        ["kernel", ">steps", ">MMACs", ">µs", ">GMAC/s", ">share"],
        (
            (name, len(kernels[name]), *_rates(macs, spent, report))
            for spent, macs, name in sorted(totals, reverse=True)
        ),
    )
    yield f"One inference: {report.total_microseconds:.1f} µs, {report.outside_microseconds:.1f} of them outside steps"


def _rates(macs: int, microseconds: float, report: Profile) -> tuple[str, ...]:
    work, rate = (f"{macs / 1e6:.2f}", f"{macs / microseconds / 1000:.1f}") if macs else ("", "")
    return work, f"{microseconds:.1f}", rate, f"{microseconds / report.total_microseconds:.1%}"
