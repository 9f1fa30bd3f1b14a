"""The delegate's options, which are Arm NN's."""

import json

import pytest
from ai_edge_litert.interpreter import load_delegate

import ulna
from product.support import (
    assert_close,
    converted,
    delegated,
    run,
    saved,
    small_network,
    split_network,
    stock,
    strict,
    weights,
)

IMAGE = weights(1, 9, 9, 4)


def lines(capfd, start="ulna:"):
    return [line for line in capfd.readouterr().err.splitlines() if line.startswith(start)]


def test_the_default_is_silence(capfd):
    run(delegated(split_network()), weights(2, 6))
    assert lines(capfd) == []


def test_arm_nn_options_work_in_the_stock_loader(capfd):
    options = {"number-of-threads": "2", "enable-fast-math": "true", "backends": "GpuAcc, CpuAcc,CpuRef"}
    options |= {"gpu-tuning-level": "1", "reduce-fp32-to-bf16": "1", "disable-tflite-runtime-fallback": "1"}
    ours = delegated(small_network(), delegate=load_delegate(ulna.library_path(), options))
    assert_close(run(ours, IMAGE), run(stock(small_network()), IMAGE))
    assert lines(capfd) == ["ulna: accepted with no effect: GpuAcc, gpu-tuning-level, reduce-fp32-to-bf16"]


def test_a_tier_without_halves_says_so_and_computes_in_float32(capfd):
    ours = delegated(small_network(), backends="CpuRef", reduce_fp32_to_fp16=True)
    assert_close(run(ours, IMAGE), run(stock(small_network()), IMAGE))
    assert lines(capfd) == ["ulna: accepted with no effect: reduce-fp32-to-fp16 (tier portable computes in float32)"]


@pytest.mark.parametrize("word", ["1", "true", "True", "YES", "on", "0", "false", "False", "no", "OFF"])
def test_spellings_of_true_and_false(capfd, word):
    ours = strict(small_network(), enable_internal_profiling=word)
    run(ours, IMAGE)
    run(ours, IMAGE)
    del ours
    reports = [json.loads(line) for line in lines(capfd, "{")]
    assert [(report["nodes"], report["runs"]) for report in reports] == [(2, 2)] * (word.lower() in "1 true yes on")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threads": 2}, "unknown option 'threads'; did you mean 'number-of-threads'?"),
        ({"backend": "CpuAcc"}, "unknown option 'backend'; did you mean 'backends'?"),
        ({"loging_severity": "info"}, "unknown option 'loging-severity'; did you mean 'logging-severity'?"),
        ({"number_of_threads": -1}, "option 'number-of-threads' takes 0 to 64, not '-1'"),
        ({"number_of_threads": "2x"}, "option 'number-of-threads' takes 0 to 64, not '2x'"),
        ({"debug_data": "maybe"}, "option 'debug-data' takes true or false, not 'maybe'"),
        (
            {"backends": ["CpuAcc", "Tpu"]},
            "option 'backends' takes a list of CpuAcc, CpuRef and GpuAcc, not 'CpuAcc,Tpu'",
        ),
    ],
)
def test_a_wrong_option_is_one_line(options, message):
    with pytest.raises(ValueError) as raised:
        ulna.load_delegate(**options)
    assert str(raised.value) == message


def test_an_unknown_tier_lists_the_tiers(monkeypatch):
    monkeypatch.setenv("ULNA_ISA", "sse9")
    with pytest.raises(ValueError, match=r"ULNA_ISA.*portable"):
        ulna.load_delegate()


def test_the_reference_backend_is_the_portable_tier(capfd):
    strict(small_network(), backends="CpuRef,CpuAcc", logging_severity="info")
    assert lines(capfd)[0].endswith("tier portable")


@pytest.mark.parametrize(("first", "last", "count"), [(0, 0, 1), (1, 5, 1), (0, 1, 2), (2, 1, 0)])
def test_node_indices_limit_the_claims_even_of_a_converted_model(tmp_path, capfd, first, last, count):
    path = converted(saved(small_network(), tmp_path))
    ours = delegated(path, first_delegate_node_index=first, last_delegate_node_index=last, logging_severity="info")
    assert_close(run(ours, IMAGE), run(stock(path), IMAGE))
    assert f"ulna: {count} of 2 nodes of subgraph 0 are delegated" in lines(capfd)


def test_debug_data_prints_each_partitions_outputs(capfd):
    [result] = run(delegated(split_network(), debug_data=True), weights(2, 6))
    dumps = [json.loads(line) for line in lines(capfd, "{")]
    assert [dump["shape"] for dump in dumps] == [[2, 7], [2, 3]]
    assert dumps[1]["data"] == pytest.approx(result.ravel())


def test_dot_keeps_names_as_text(tmp_path):
    net = split_network()
    net.outputs[0].name = 'a"]; evil [label="\\\n\x1b[2J'
    delegated(net, serialize_to_dot=tmp_path / "model.dot")
    text = (tmp_path / "model.dot").read_text()
    assert text.count("subgraph cluster_") == 2 and "not supported" in text
    assert r'a\"]; evil [label=\"\\\\n\\x1b[2J"' in text
