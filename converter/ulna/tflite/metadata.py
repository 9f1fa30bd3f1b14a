"""Adds metadata to a model without re-encoding it, so that fields newer than our schema survive.

The result is a new root table, followed by the original file. Offsets inside a flatbuffer are relative and point
forwards, so the new root can use the old tables where they lie. Only positions counted from the start of the file
change: those of weights and custom options behind the flatbuffer, and those in an appended zip archive.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator

from ulna.errors import ModelError
from ulna.ops.declaration import require
from ulna.tflite.archive import zip_positions
from ulna.tflite.reader import ModelBytes, parsing
from ulna.tflite.schema import FILE_IDENTIFIER

# Root offset, file identifier, our mark, and the length of the prefix.
_HEADER = struct.Struct("<I4s8sQ")
_MARK = b"ULNAROOT"
_ALIGNMENT = 64
# Field numbers in the schema. Every known field of the root but its version is an offset.
_VERSION, _SUBGRAPHS, _BUFFERS, _METADATA, _KNOWN_ROOT_FIELDS = 0, 2, 4, 6, 10
_SUBGRAPH_OPERATORS, _LARGE_OPTIONS_OFFSET = 3, 9
_BUFFER_DATA, _BUFFER_OFFSET = 0, 1
_ENTRY_NAME, _ENTRY_BUFFER = 0, 1


def with_metadata(model_bytes: ModelBytes, name: str, payload: bytes) -> list[bytes | memoryview]:
    """The model with one more metadata entry, in pieces to be joined. An entry of that name is replaced."""
    data = memoryview(model_bytes)
    with parsing(data):
        _, _, mark, length = _HEADER.unpack_from(data)
        old_prefix = length if mark == _MARK else 0
        original = data[old_prefix:]
        root = _Table.root(original)
        unknown = [number for number in root.fields() if number >= _KNOWN_ROOT_FIELDS]
        added = dict(_entries_before(_Table.root(data), old_prefix)) | {name.encode(): payload}
        prefix = _prefix(root, added)
        positions = {(position + old_prefix, 8) for position in _file_positions(root)}
    if unknown:
        raise ModelError(f"the model's root table has field {unknown[0]}, which is newer than this version of Ulna")
    require(positions or len(prefix) + len(original) < 2**31 - 1, "the metadata would take the flatbuffer past 2 GB")

    pieces: list[bytes | memoryview] = [prefix]
    copied = old_prefix
    for position, width in sorted(positions | set(zip_positions(data))):
        moved = int.from_bytes(data[position : position + width], "little") + len(prefix) - old_prefix
        require(position >= copied and 0 <= moved < 256**width - 1, "a position in the model cannot be moved")
        pieces += [data[copied:position], moved.to_bytes(width, "little")]
        copied = position + width
    return [*pieces, data[copied:]]


class _Table:
    """A flatbuffer table, seen as positions. The generated classes hide those."""

    def __init__(self, data: memoryview, position: int) -> None:
        self.data, self.position = data, position
        self._vtable = position - self.number("<i", position)

    @classmethod
    def root(cls, data: memoryview) -> _Table:
        return cls(data, struct.unpack_from("<I", data)[0])

    def number(self, code: str, position: int) -> int:
        require(position >= 0, "a table lies before the start of the file")
        return int(struct.unpack_from(code, self.data, position)[0])

    def fields(self) -> list[int]:
        return [number for number in range(self.number("<H", self._vtable) // 2 - 2) if self.slot(number)]

    def slot(self, number: int) -> int:
        """Where a field is, or 0 if it is absent."""
        entry = 4 + 2 * number
        offset = self.number("<H", self._vtable + entry) if entry < self.number("<H", self._vtable) else 0
        return offset and self.position + offset

    def scalar(self, number: int, code: str = "<I") -> int:
        slot = self.slot(number)
        return slot and self.number(code, slot)

    def target(self, number: int) -> int:
        return self.slot(number) + self.scalar(number)

    def content(self, number: int) -> bytes:
        start = self.target(number)
        return bytes(self.data[start + 4 : start + 4 + self.number("<I", start)]) if start else b""

    def tables(self, number: int) -> list[_Table]:
        start = self.target(number)
        slots = range(start + 4, start + 4 + 4 * self.number("<I", start), 4) if start else ()
        return [_Table(self.data, slot + self.number("<I", slot)) for slot in slots]


def _entries_before(root: _Table, end: int) -> Iterator[tuple[bytes, bytes]]:
    """The entries that an earlier prefix added."""
    for entry in root.tables(_METADATA):
        if entry.position < end:
            yield entry.content(_ENTRY_NAME), root.tables(_BUFFERS)[entry.scalar(_ENTRY_BUFFER)].content(_BUFFER_DATA)


def _file_positions(root: _Table) -> Iterator[int]:
    """Where the flatbuffer holds positions counted from the start of the file."""
    fields = [(buffer, _BUFFER_OFFSET) for buffer in root.tables(_BUFFERS)]
    for graph in root.tables(_SUBGRAPHS):
        fields += [(operator, _LARGE_OPTIONS_OFFSET) for operator in graph.tables(_SUBGRAPH_OPERATORS)]
    # 0 and 1 mean that nothing is stored outside.
    return (table.slot(number) for table, number in fields if table.scalar(number, "<Q") > 1)


class _Prefix:
    """Lays a flatbuffer out front to back, so that it can point past its own end."""

    def __init__(self) -> None:
        self.data = bytearray(_HEADER.size)
        self._outward: list[tuple[int, int]] = []

    def append(self, content: bytes, referrer: int | None = None, alignment: int = 4, skew: int = 0) -> int:
        self.data += bytes(-(len(self.data) + skew) % alignment)
        position = len(self.data)
        self.data += content
        if referrer is not None:
            self.put(referrer, position - referrer)
        return position

    def put(self, slot: int, value: int) -> None:
        struct.pack_into("<I", self.data, slot, value)

    def point_outward(self, slot: int, original_position: int) -> None:
        self._outward.append((slot, original_position))

    def table(self, referrer: int, numbers: list[int]) -> dict[int, int]:
        """Adds a table of four-byte fields, and returns their slots."""
        offsets = [4 + 4 * numbers.index(number) if number in numbers else 0 for number in range(max(numbers) + 1)]
        vtable = self.append(struct.pack(f"<{2 + len(offsets)}H", 4 + 2 * len(offsets), 4 + 4 * len(numbers), *offsets))
        table = self.append(bytes(4 + 4 * len(numbers)), referrer)
        self.put(table, table - vtable)
        return {number: table + offsets[number] for number in numbers}

    def tables(self, referrer: int, kept: list[_Table], added: int) -> range:
        """Adds a vector that starts with tables of the original, and returns the slots that follow them."""
        count = len(kept) + added
        first = self.append(struct.pack("<I", count) + bytes(4 * count), referrer) + 4
        for place, table in enumerate(kept):
            self.point_outward(first + 4 * place, table.position)
        return range(first + 4 * len(kept), first + 4 * count, 4)

    def byte_vector(self, referrer: int, content: bytes) -> None:
        self.append(struct.pack("<I", len(content)) + content + b"\0", referrer, alignment=16, skew=4)

    def finish(self) -> bytes:
        length = self.append(b"", alignment=_ALIGNMENT)
        for slot, position in self._outward:
            self.put(slot, length + position - slot)
        _HEADER.pack_into(self.data, 0, _HEADER.unpack_from(self.data)[0], FILE_IDENTIFIER, _MARK, length)
        return bytes(self.data)


def _prefix(root: _Table, added: dict[bytes, bytes]) -> bytes:
    prefix = _Prefix()
    kept = [number for number in root.fields() if _VERSION < number < _KNOWN_ROOT_FIELDS]
    slots = prefix.table(0, sorted({*kept, _VERSION, _BUFFERS, _METADATA}))
    prefix.put(slots[_VERSION], root.scalar(_VERSION))
    for number in set(kept) - {_BUFFERS, _METADATA}:
        prefix.point_outward(slots[number], root.target(number))

    buffers = root.tables(_BUFFERS)
    require(buffers, "it has no buffers")
    entries = [entry for entry in root.tables(_METADATA) if entry.content(_ENTRY_NAME) not in added]
    buffer_slots = prefix.tables(slots[_BUFFERS], buffers, len(added))
    entry_slots = prefix.tables(slots[_METADATA], entries, len(added))
    for place, (name, payload) in enumerate(added.items()):
        entry = prefix.table(entry_slots[place], [_ENTRY_NAME, _ENTRY_BUFFER])
        prefix.put(entry[_ENTRY_BUFFER], len(buffers) + place)
        prefix.byte_vector(entry[_ENTRY_NAME], name)
        prefix.byte_vector(prefix.table(buffer_slots[place], [_BUFFER_DATA])[_BUFFER_DATA], payload)
    return prefix.finish()
