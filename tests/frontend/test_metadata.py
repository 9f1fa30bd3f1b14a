"""Putting a new root table in front of a model."""

import io
import struct
import zipfile

import flatbuffers
import pytest
from ai_edge_litert.interpreter import Interpreter

from frontend.support import describe_layer, doubling_network, each_corpus_model, run_reference
from ulna.errors import ModelError
from ulna.tflite.metadata import with_metadata
from ulna.tflite.reader import read_model
from ulna.tflite.schema import schema


def add(data, payload=b"payload", name="ulna"):
    return b"".join(with_metadata(data, name, payload))


def with_labels(data):
    file = io.BytesIO(data)
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("labels.txt", "cat\ndog\n")
        archive.writestr("more.txt", "bird\n")
    return file.getvalue()


@each_corpus_model
def test_corpus_models_stay_the_same(path):
    original = path.read_bytes()
    data = add(original)
    Interpreter(model_content=data).allocate_tensors()
    before, after = read_model(original), read_model(data)
    assert after.metadata == before.metadata | {"ulna": b"payload"}
    for old, new in zip(before.graphs, after.graphs, strict=True):
        assert [*map(describe_layer, old)] == [*map(describe_layer, new)]


def test_the_original_bytes_follow_untouched_and_aligned():
    original = doubling_network().to_tflite()
    data = add(original)
    assert data.endswith(original)
    assert (len(data) - len(original)) % 64 == 0
    assert Interpreter(model_content=data).get_signature_list() == {
        "double": {"inputs": ["input_0"], "outputs": ["doubled"]}
    }


@pytest.mark.parametrize("weights_outside", [False, True])
def test_converting_again_replaces_the_prefix(weights_outside):
    original = with_labels(doubling_network().to_tflite(weights_outside))
    again = add(add(original, b"long" * 100))
    assert again == add(original)
    assert run_reference(again, [[1, 2, 3]])[0].tolist() == [[2, 4, 6]]
    assert read_model(add(again, b"new", "other")).metadata == {"note": b"kept", "ulna": b"payload", "other": b"new"}


def test_an_entry_of_the_original_is_replaced():
    data = add(doubling_network().to_tflite(), b"new", "note")
    assert schema.Model.GetRootAs(data).MetadataLength() == 1
    assert read_model(data).metadata == {"note": b"new"}


@pytest.mark.parametrize("zip64", [False, True])
def test_an_appended_archive_has_true_offsets(monkeypatch, zip64):
    """Android's reader takes the offsets literally, so the result must equal an archive appended afterwards."""
    if zip64:
        monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 6)
    monkeypatch.setattr(zipfile.time, "localtime", lambda *_: (2020, 1, 1, 0, 0, 0))
    model = doubling_network().to_tflite()
    assert add(with_labels(model)) == with_labels(add(model))
    assert (b"PK\6\6" in with_labels(model)) == zip64


def test_an_archive_that_counts_from_its_own_start_is_left_alone():
    archive = with_labels(b"")
    assert add(doubling_network().to_tflite() + archive).endswith(archive)


def test_custom_options_behind_the_flatbuffer_move_along():
    net = doubling_network()
    net.stand_in("Foreign", net.outputs, [net.tensor((1,))])
    root = schema.ModelT.InitFromPackedBuf(net.to_tflite(), 0)
    operator = root.subgraphs[0].operators[1]
    operator.largeCustomOptionsOffset, operator.largeCustomOptionsSize = 4096, 3
    builder = flatbuffers.Builder()
    builder.Finish(root.Pack(builder), b"TFL3")
    data = add(bytes(builder.Output()).ljust(4096, b"\0") + b"abc")
    assert read_model(data).graphs[0].layers[1].custom_options == b"abc"


def test_an_unknown_root_field_is_refused():
    model = doubling_network().to_tflite()
    root = struct.unpack_from("<I", model)[0]
    vtable = root - struct.unpack_from("<i", model, root)[0]
    fields = model[vtable + 2 : vtable + struct.unpack_from("<H", model, vtable)[0]].ljust(24, b"\0")
    newer = bytearray(model + struct.pack("<H", 28) + fields + struct.pack("<H", 4))
    struct.pack_into("<i", newer, root, root - len(model))
    with pytest.raises(ModelError, match="field 11"):
        add(newer)


def test_a_truncated_model_is_refused():
    with pytest.raises(ModelError, match="truncated"):
        add(doubling_network().to_tflite()[:100])
