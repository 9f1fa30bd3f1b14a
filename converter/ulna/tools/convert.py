"""Compiles a model ahead of time, for every tier, and stores the programs in its metadata."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ulna._ffi import lib
from ulna.backends.native import TIERS
from ulna.delegate.host import Compiled, HostPartition
from ulna.delegate.plan import METADATA_NAME, Variant, write_plan
from ulna.errors import UlnaError
from ulna.files import write_atomically
from ulna.ir import Shape
from ulna.optimizer.partition import Partition
from ulna.tflite.metadata import with_metadata
from ulna.tflite.reader import map_file
from ulna.tools.inspect import Summary, describe_programs, summarize
from ulna.tools.recording import Recording
from ulna.tools.workload import Workload, resize


@dataclass(frozen=True)
class Conversion:
    # None if the coverage was too low, and so nothing was written.
    output: str | None
    tiers: list[str]
    added_bytes: int
    summary: Summary


def convert(
    path: Path,
    output: Path,
    shapes: Sequence[str] = (),
    min_coverage: float = 0.0,
    progress: Callable[[str], None] = lambda _: None,
) -> Conversion:
    """The file's own shapes are always stored, since some hosts allocate before they can be resized."""
    entries = Workload.entry_points(path)
    return _convert(entries, resize(entries, shapes), output, min_coverage, progress)


def convert_workload(workload: Workload, output: Path) -> Workload:
    """The same workload, on a converted copy of its model."""
    _convert(Workload.entry_points(workload.path), [[workload]] if workload.resized else [], output)
    return replace(workload, path=output)


def _convert(
    entries: Sequence[Workload],
    shape_sets: Sequence[Sequence[Workload]],
    output: Path,
    min_coverage: float = 0.0,
    progress: Callable[[str], None] = lambda _: None,
) -> Conversion:
    recording = Recording(entries)
    summary = summarize(entries, recording)
    if summary.coverage < min_coverage:
        return Conversion(None, [], 0, summary)

    variants: dict[Partition, dict[tuple[tuple[Shape, ...], str], Variant]] = {
        partition: {} for partition in recording.plan.partitions
    }
    _compile_all_tiers(recording, variants, progress)
    for resized in shape_sets:
        _compile_all_tiers(Recording(resized), variants, progress)
    if not all(variants.values()):
        raise UlnaError("the model cannot run at the placeholder shapes in its file; give real ones with --shape")

    plan = write_plan(recording.plan.guards, {partition: list(found.values()) for partition, found in variants.items()})
    write_atomically(output, with_metadata(map_file(entries[0].path), METADATA_NAME, plan))
    current = describe_programs(lib.ULNA_PLAN_CURRENT)
    summary = replace(summary, model=str(output), converted=True, programs_current=True, programs=current)
    return Conversion(str(output), list(TIERS), len(plan), summary)


def _compile_all_tiers(
    recording: Recording,
    variants: dict[Partition, dict[tuple[tuple[Shape, ...], str], Variant]],
    progress: Callable[[str], None],
) -> None:
    if recording.plan.partitions.keys() != variants.keys():
        raise UlnaError("the interpreter partitioned the model in two different ways")
    for number, (partition, found) in enumerate(variants.items()):
        host = recording.plan.model.partition(partition)
        for compiled in recording.compiled(partition):
            shapes = compiled.variant.input_shapes
            for tier in TIERS:
                if (shapes, tier) not in found:
                    progress(f"compiling partition {number} for {tier}")
                    plain = compiled if tier == compiled.variant.tier else host.compile(shapes, tier)
                    found |= {(shapes, variant.tier): variant for variant in _in_each_precision(host, plain)}


def _in_each_precision(host: HostPartition, plain: Compiled) -> Iterator[Variant]:
    """A choice that cannot change the program costs no compile."""
    tier, shapes = plain.variant.tier, plain.variant.input_shapes
    known = {tier: plain}

    def choosing(name: str, choice: str) -> Compiled:
        before = known[name]
        matters = before.program and choice in before.program.depends_on
        return host.compile(shapes, "+".join([tier, *sorted([*name.split("+")[1:], choice])])) if matters else before

    known[f"{tier}+direct"] = choosing(tier, "direct")
    known[f"{tier}+fp16"] = choosing(tier, "fp16")
    known[f"{tier}+direct+fp16"] = choosing(f"{tier}+fp16", "direct")
    return (replace(compiled.variant, tier=name) for name, compiled in known.items())
