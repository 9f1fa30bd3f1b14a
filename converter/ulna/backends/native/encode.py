"""Writes stages in the format of schemas/program.h."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ulna._ffi import lib
from ulna.backends.native.chain import type_code
from ulna.backends.native.schedule import Stage
from ulna.backends.native.step import OUTER_AXES, parameters
from ulna.backends.native.view import ELEMENT_BYTES, Buffer

_TYPE_CODES = {dtype: type_code(dtype) for dtype in ELEMENT_BYTES}
_ABSENT = (0,) * 9


def _varints(words: Sequence[int]) -> bytes:
    signed = np.array(words, np.int64)
    zigzag = ((signed << 1) ^ (signed >> 63)).view(np.uint64)
    rest = zigzag[:, None] >> np.arange(0, max(1, int(zigzag.max()).bit_length()), 7, dtype=np.uint64)
    digits = (rest & np.uint64(127)).astype(np.uint8) | (rest > 127).astype(np.uint8) << 7
    used = rest > 0
    used[:, 0] = True
    return bytes(digits[used].tobytes())


def encode(tier: str, load_stages: Sequence[Stage], run_stages: Sequence[Stage], **sizes: int) -> bytes:
    """`sizes` are the header's tensors, arena_bytes and scratch_bytes."""
    numbers = {Buffer("NONE", 0): 0}
    stages: list[int] = []
    steps: list[int] = []
    operands: list[int] = []
    words: list[int] = []
    for stage in (*load_stages, *run_stages):
        axis = lib.ULNA_BANDS_OF_CHANNELS if stage.by_channels else lib.ULNA_BANDS_OF_ROWS
        stages += (len(stage.steps), axis, *stage.steps[0].outer, stage.count, stage.merge, stage.grain)
        for step, band in zip(stage.steps, stage.bands, strict=True):
            kernel = getattr(lib, f"ULNA_KERNEL_{step.kernel}")
            steps += (kernel, step.rows, step.columns, step.channels, *band, len(step.operands), len(step.parameters))
            words += step.parameters
            for operand in step.operands:
                if operand is None:
                    operands += _ABSENT
                    continue
                buffer, dtype, offset, strides, _, _ = operand
                if buffer.kind == "WINDOW":
                    strides = (0,) * OUTER_AXES + strides[OUTER_AXES:]
                operands += (numbers.setdefault(buffer, len(numbers)), _TYPE_CODES[dtype], offset, *strides)

    buffers: list[int] = []
    embedded = bytearray()
    for buffer in numbers:
        if buffer.kind == "EMBEDDED":
            buffer.place = len(embedded)
            embedded += buffer.content + bytes(-buffer.size % 8)
        kind = getattr(lib, f"ULNA_BUFFER_{buffer.kind}")
        buffers += (kind, buffer.size, buffer.place, buffer.part, buffer.origin, buffer.advance, buffer.keep)
    header = parameters(
        "UlnaHeader",
        version=lib.ULNA_FORMAT_VERSION,
        tier=getattr(lib, f"ULNA_TIER_{tier.upper()}"),
        buffers=len(numbers),
        stages=len(load_stages) + len(run_stages),
        steps=sum(len(stage.steps) for stage in (*load_stages, *run_stages)),
        operands=len(operands) // len(_ABSENT),
        parameters=len(words),
        load_stages=len(load_stages),
        embedded_bytes=len(embedded),
        **sizes,
    )
    return _varints([*header, *buffers, *stages, *steps, *operands, *words]) + bytes(embedded)
