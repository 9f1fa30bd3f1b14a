"""Writes the plan that the delegate reads. schemas/delegate.h describes its layout."""

from __future__ import annotations

import struct
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from ulna._ffi import lib
from ulna.backends.native import TARGET_NAMES
from ulna.ir import Shape
from ulna.optimizer.partition import Partition

METADATA_NAME = "ulna"
# By UlnaTier.


@dataclass(frozen=True)
class Variant:
    """A partition's program for one tier, with its precision, and one set of input shapes."""

    tier: str
    input_shapes: tuple[Shape, ...]
    output_shapes: tuple[Shape, ...]
    code: bytes = field(repr=False)
    # The hash of each constant whose values the compiler read, by tensor.
    constants: Mapping[int, int] = field(repr=False)


@dataclass(frozen=True)
class Guards:
    # Builtin code and the bytes of its options that count, as `option_mask_words` packs them.
    option_masks: Mapping[int, int] = field(default_factory=dict)
    # One for each subgraph.
    fingerprints: tuple[int, ...] = (0,)


def option_mask_words(masks: Mapping[int, int]) -> bytes:
    return b"".join(struct.pack("<iQ", code, mask) for code, mask in sorted(masks.items()))


def write_plan(guards: Guards, partitions: Mapping[Partition, Sequence[Variant]]) -> bytes:
    """The first variant for a tier is the one that the delegate loads before it claims the nodes."""
    offsets: dict[bytes, int] = {}
    programs = bytearray()
    # For each subgraph, the tiers that rely on each tensor's hash.
    constants: list[dict[tuple[int, int], int]] = [defaultdict(int) for _ in guards.fingerprints]
    records = []
    for partition, variants in partitions.items():
        tiers: dict[tuple[tuple[Shape, ...], tuple[Shape, ...], bytes], int] = defaultdict(int)
        for variant in variants:
            bit = 1 << TARGET_NAMES.index(variant.tier)
            tiers[variant.input_shapes, variant.output_shapes, variant.code] |= bit
            for tensor_and_hash in variant.constants.items():
                constants[partition.subgraph][tensor_and_hash] |= bit
        lists = (partition.nodes, partition.borrowed, partition.host_outputs, partition.inputs, partition.outputs)
        records += [_words(partition.subgraph), *(_list(_words(*indices)) for indices in lists), _words(len(tiers))]
        for (input_shapes, output_shapes, code), mask in tiers.items():
            if code not in offsets:
                offsets[code] = len(programs)
                programs += code + bytes(-len(code) % 8)
            records += [_words(mask), _shapes(input_shapes), _shapes(output_shapes), _words(offsets[code], len(code))]

    pieces = [_list(bytes(programs)), _list(option_mask_words(guards.option_masks)), _words(len(constants))]
    for fingerprint, hashes in zip(guards.fingerprints, constants, strict=True):
        entries = b"".join(struct.pack("<iIQ", index, mask, value) for (index, value), mask in sorted(hashes.items()))
        pieces += [struct.pack("<Q", fingerprint), _list(entries)]
    body = b"".join([*pieces, _words(len(partitions)), *records])
    header = _words(lib.ULNA_PLAN_MAGIC, lib.ULNA_PLAN_VERSION, lib.ulna_format_version())
    return header + struct.pack("<Q", lib.ulna_hash(body, len(body), 0)) + body


def _words(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}I", *values)


def _list(words: bytes) -> bytes:
    return _words(len(words) // 4) + words


def _shapes(shapes: Iterable[Shape]) -> bytes:
    return _list(b"".join(_list(_words(*shape)) for shape in shapes))
