"""Reads the FlexBuffer maps that hold custom options. The delegate's path cannot count on the flatbuffers package."""

from __future__ import annotations

import struct
from typing import Any

_INT, _UINT, _FLOAT, _KEY, _STRING, _MAP, _VECTOR, _BOOL = 1, 2, 3, 4, 5, 9, 10, 26
_INDIRECT = {6: _INT, 7: _UINT, 8: _FLOAT}
_TYPED_VECTORS = {11: _INT, 12: _UINT, 13: _FLOAT}
# Entries may share one long list or string, so reading those whole could take hours. No option is so long.
_LONGEST_LIST, _LONGEST_TEXT = 16, 256
_CODES = {
    _INT: {1: "<b", 2: "<h", 4: "<i", 8: "<q"},
    _UINT: {1: "<B", 2: "<H", 4: "<I", 8: "<Q"},
    _FLOAT: {4: "<f", 8: "<d"},
}


def read_map(data: bytes) -> dict[str, Any]:
    """The entries that are numbers, strings or short flat lists; others are None. A damaged map has no entries."""
    try:
        width = data[-1]
        slot, packed_type = len(data) - 2 - width, data[-2]
        if packed_type >> 2 != _MAP:
            return {}
        values, width = _follow(data, slot, width), 1 << (packed_type & 3)
        keys, key_width = _follow(data, values - 3 * width, width), _unsigned(data, values - 2 * width, width)
        return {
            _value(data, keys + place * key_width, key_width, _KEY << 2): value
            for place, value in enumerate(_elements(data, values, width, nested=True))
        }
    except (LookupError, ValueError, struct.error):
        return {}


def _unsigned(data: bytes, position: int, width: int) -> int:
    if position < 0:
        raise ValueError("an offset leaves the buffer")
    return int(struct.unpack_from(_CODES[_UINT][width], data, position)[0])


def _follow(data: bytes, slot: int, width: int) -> int:
    return slot - _unsigned(data, slot, width)


def _elements(data: bytes, start: int, width: int, nested: bool) -> list[Any]:
    count = _unsigned(data, start - width, width)
    types = start + count * width
    return [_value(data, start + place * width, width, data[types + place], nested) for place in range(count)]


def _value(data: bytes, slot: int, slot_width: int, packed_type: int, nested: bool = False) -> Any:
    kind, width = packed_type >> 2, 1 << (packed_type & 3)
    if kind in _CODES:
        return struct.unpack_from(_CODES[kind][slot_width], data, slot)[0]
    if kind == _BOOL:
        return bool(_unsigned(data, slot, slot_width))
    start = _follow(data, slot, slot_width)
    if kind in (_KEY, _STRING):
        return data[start : start + _LONGEST_TEXT].partition(b"\0")[0].decode(errors="replace")
    if kind in _INDIRECT:
        return _value(data, start, width, _INDIRECT[kind] << 2)
    if kind in (_VECTOR, *_TYPED_VECTORS) and _unsigned(data, start - width, width) > _LONGEST_LIST:
        return None
    if kind in _TYPED_VECTORS:
        places = range(_unsigned(data, start - width, width))
        return tuple(_value(data, start + place * width, width, _TYPED_VECTORS[kind] << 2) for place in places)
    return tuple(_elements(data, start, width, nested=False)) if kind == _VECTOR and nested else None
