"""Finds the file positions in a zip archive that is appended to a model, which is how labels are shipped."""

from __future__ import annotations

import struct

# The parts of each record that we need, after its signature.
_END = struct.Struct("<4s8xIIH")  # directory size, directory position, comment length
_END_64 = struct.Struct("<4s36xQQ")  # directory size, directory position
_ENTRY = struct.Struct("<4s16xIIHHH8xI")  # two sizes; lengths of name, extra fields and comment; position
_LOCATOR_SIZE = 20
_ELSEWHERE = 0xFFFFFFFF
_LONGEST_COMMENT = 0xFFFF


def zip_positions(data: memoryview) -> list[tuple[int, int]]:
    """The place and width of each number that counts from the start of the file.

    There are none if there is no archive, or if it counts from its own start.
    """
    tail = max(0, len(data) - _END.size - _LONGEST_COMMENT)
    end = bytes(data[tail:]).rfind(b"PK\5\6")
    try:
        return _positions(data, tail + end) if end >= 0 else []
    except struct.error:
        # Weights that happen to contain the signature.
        return []


def _positions(data: memoryview, end: int) -> list[tuple[int, int]]:
    _, size, entry, _ = _END.unpack_from(data, end)
    found = [(end + 16, 4)] if entry != _ELSEWHERE else []
    locator = end - _LOCATOR_SIZE
    if bytes(data[locator : locator + 4]) == b"PK\6\7":
        end = locator - _END_64.size
        _, size, entry = _END_64.unpack_from(data, end)
        found += [(locator + 8, 8), (end + 48, 8)]
    if entry + size != end:
        return []
    while entry < end:
        signature, packed, unpacked, name, extras, comment, position = _ENTRY.unpack_from(data, entry)
        if signature != b"PK\1\2":
            return []
        extra = entry + _ENTRY.size + name
        if position == _ELSEWHERE:
            found.append((_zip64_field(data, extra) + 8 * [packed, unpacked].count(_ELSEWHERE), 8))
        else:
            found.append((entry + _ENTRY.size - 4, 4))
        entry = extra + extras + comment
    return found


def _zip64_field(data: memoryview, extra: int) -> int:
    while True:
        kind, size = struct.unpack_from("<HH", data, extra)
        if kind == 1:
            return extra + 4
        extra += 4 + size
