"""A converted model runs its stored programs exactly as long as they are true to it."""

import struct
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from product.support import (
    assert_close,
    assert_same_bits,
    converted,
    delegated,
    foreign,
    quantized_network,
    run,
    saved,
    small_network,
    stock,
    strict,
    weights,
)
from ulna._ffi import lib
from ulna.backends.native import TIERS
from ulna.delegate import host
from ulna.delegate.plan import METADATA_NAME
from ulna.ir import Quantization
from ulna.network import Network
from ulna.tflite.metadata import with_metadata
from ulna.tflite.reader import read_model
from ulna.tools.inspect import inspect

IMAGE = weights(1, 9, 9, 4)
PIXELS = np.int8(weights(1, 6, 6, 4) * 127)
CHECKSUM, BODY = 12, 20


def plan_of(net, folder):
    return read_model(converted(saved(net, folder))).metadata[METADATA_NAME]


def with_plan(net, plan):
    return b"".join(with_metadata(net.to_tflite(), METADATA_NAME, bytes(plan)))


@pytest.mark.parametrize("tier", TIERS)
def test_one_file_serves_every_tier_without_the_compiler(tmp_path, remove_compiler, monkeypatch, tier):
    path = saved(quantized_network(), tmp_path)
    stored = converted(path)
    monkeypatch.setenv("ULNA_ISA", tier)
    expected = run(strict(path), PIXELS)
    remove_compiler()
    assert_same_bits(run(strict(stored), PIXELS), expected)


def test_converting_is_repeatable_and_leaves_an_ordinary_model(tmp_path, monkeypatch):
    path = saved(small_network(), tmp_path)
    once = converted(path).read_bytes()
    monkeypatch.setenv("ULNA_ISA", "portable")
    assert converted(path).read_bytes() == once
    assert converted(converted(path)).read_bytes() == once
    assert once.endswith(path.read_bytes())
    assert_same_bits(run(stock(once), IMAGE), run(stock(path), IMAGE))


def edited(change):
    net = quantized_network()
    change(*net.layers)
    return net


def shift_bias(pad, conv):
    conv.input(2).data = conv.input(2).data + 5000


def negate_weights(pad, conv):
    conv.input(1).data = -conv.input(1).data


def rescale_weights(pad, conv):
    for tensor in conv.inputs[1:]:
        tensor.quantization = Quantization.of(tensor.quantization.scale[::-1])


def move_padding(pad, conv):
    pad.input(1).data = np.int32([0, 0, 0, 1, 1, 0, 0, 0])


def move_zero_point(pad, conv):
    conv.output.quantization = Quantization.of(0.05, 20)


def add_activation(pad, conv):
    conv.options["fused_activation_function"] = "RELU"


def skip_padding(pad, conv):
    conv.inputs[0] = pad.input(0)


EDITS = [shift_bias, negate_weights, rescale_weights, move_padding, move_zero_point, add_activation, skip_padding]


@pytest.mark.parametrize("has_compiler", [True, False])
@pytest.mark.parametrize("change", EDITS)
def test_an_edited_model_gives_its_new_results(tmp_path, remove_compiler, change, has_compiler):
    model = with_plan(edited(change), plan_of(quantized_network(), tmp_path))
    expected = run(stock(model), PIXELS)
    assert not np.array_equal(expected[0], run(stock(quantized_network()), PIXELS)[0])
    if not has_compiler:
        remove_compiler()
    assert_close(run(strict(model) if has_compiler else delegated(model), PIXELS), expected)


def test_weights_are_guarded_only_for_the_tier_that_read_them(tmp_path, remove_compiler, monkeypatch):
    compile_graph = host.compile_graph

    def read_weights_for_portable(graph, tier, *more, **options):
        if tier == "portable":
            graph.layers[0].input(1).values()
        return compile_graph(graph, tier, *more, **options)

    monkeypatch.setattr(host, "compile_graph", read_weights_for_portable)
    model = with_plan(small_network(seed=1), plan_of(small_network(), tmp_path))
    remove_compiler()
    if lib.ulna_best_tier() != lib.ULNA_TIER_PORTABLE:
        assert_close(run(strict(model), IMAGE), run(stock(model), IMAGE))
    monkeypatch.setenv("ULNA_ISA", "portable")
    with pytest.raises(RuntimeError, match="the model has changed"):
        strict(model)


def test_the_hash_tells_apart_every_flipped_bit_and_every_two_flipped_signs():
    words = np.zeros(301, np.uint32)
    flips = [(), *(((place, 1 << bit),) for place in range(len(words)) for bit in range(32))]
    flips += [((place, 1 << 31), (place + gap, 1 << 31)) for place in range(230) for gap in (1, 2, 4, 32, 64)]
    hashes = set()
    for flip in flips:
        words[:] = 0
        for place, bits in flip:
            words[place] = bits
        hashes.add(lib.ulna_hash(words.tobytes(), words.nbytes, 0))
    assert len(hashes) == len(flips)


def test_a_new_reader_of_a_folded_constant_makes_the_programs_stale(tmp_path, remove_compiler):
    def network(exposed):
        net = Network()
        matrix = net.dequantize(net.constant(weights(6, 6).astype(np.float16)))
        net.output(net.fully_connected(foreign(net, net.fully_connected(net.input((2, 6)), matrix)), matrix))
        net.output(*[matrix] * exposed)
        return net

    model = with_plan(network(True), plan_of(network(False), tmp_path))
    remove_compiler()
    with pytest.raises(RuntimeError, match="the model has changed"):
        strict(model)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda plan: plan[:100] + bytes([plan[100] ^ 1]) + plan[101:], "are damaged"),
        (lambda plan: plan[:-4], "are damaged"),
        (lambda plan: plan[:7], "are damaged"),
        (lambda plan: plan[:4] + b"\xff" + plan[5:], "another format version"),
        (lambda plan: plan[:8] + b"\xff" + plan[9:], "another format version"),
    ],
)
def test_a_spoilt_plan_is_recompiled_or_named_in_one_line(tmp_path, remove_compiler, capfd, spoil, words):
    model = with_plan(small_network(), spoil(plan_of(small_network(), tmp_path)))
    (tmp_path / "spoilt.tflite").write_bytes(model)
    summary = inspect(tmp_path / "spoilt.tflite")
    assert summary.converted and not summary.programs_current and words in summary.programs
    expected = run(stock(model), IMAGE)
    assert_close(run(strict(model), IMAGE), expected)
    assert "ulna:" not in capfd.readouterr().err
    remove_compiler()
    assert_close(run(delegated(model), IMAGE), expected)
    [line] = [line for line in capfd.readouterr().err.splitlines() if "ulna" in line]
    assert words in line and "ulna convert" in line


def test_a_forged_plan_never_crashes_the_host(tmp_path, remove_compiler):
    """The checksum is mended, so that the bounds checks behind it are reached."""
    plan = plan_of(small_network(), tmp_path)
    remove_compiler()
    records = BODY + 4 + 4 * struct.unpack_from("<I", plan, BODY)[0]
    places = st.sampled_from([BODY, *range(records, len(plan), 4)])
    words = st.integers(0, 9) | st.sampled_from([2**31 - 1, 2**31, 2**32 - 1, 2**16])

    @settings(max_examples=400, derandomize=True, deadline=None, database=None)
    @given(st.dictionaries(places, words, min_size=1, max_size=2))
    def survives(changes):
        forged = bytearray(plan)
        for place, word in changes.items():
            struct.pack_into("<I", forged, place, word)
        struct.pack_into("<Q", forged, CHECKSUM, lib.ulna_hash(bytes(forged[BODY:]), len(forged) - BODY, 0))
        with suppress(RuntimeError, ValueError, MemoryError):
            run(delegated(with_plan(small_network(), forged), logging_severity="fatal"), IMAGE)

    survives()
