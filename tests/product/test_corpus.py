"""Real models, unconverted and converted."""

from dataclasses import replace

import numpy as np
import pytest

from frontend.support import each_corpus_model
from product.support import CLASSIFIERS, CORPUS, assert_same_bits, needs_corpus, real_feeds
from ulna.text import shape_text
from ulna.tools.convert import convert
from ulna.tools.runner import Runner
from ulna.tools.verify import Standard, run_all
from ulna.tools.workload import Workload


@each_corpus_model
def test_numerics_partitions_and_same_bits(path, tmp_path, remove_compiler, capfd):
    workload = Workload.open(path)
    feeds = real_feeds(workload)
    shapes = [f"{port.name}={shape_text(port.shape)}" for port in workload.inputs if port.shape != port.tensor.shape]
    summary = convert(path, tmp_path / "converted.tflite", shapes).summary
    assert [node for node in summary.fallbacks if node.operator not in ("CALL_ONCE", "WHILE")] == []
    # A loop divides its subgraph.
    assert len(summary.partitions) == len({each.subgraph for each in summary.partitions}) + sum(
        node.operator == "WHILE" for node in summary.fallbacks
    )

    results = run_all(Runner(workload, options={}), feeds)
    assert [check for check in Standard(workload, feeds).check(results) if not check.passed] == []

    others = [run_all(Runner(workload, options={}, threads=2), feeds)]
    remove_compiler()
    stored = replace(workload, path=tmp_path / "converted.tflite")
    others += [run_all(Runner(stored, options={}, threads=threads), feeds) for threads in (1, 2)]
    for other in others:
        for outputs, expected in zip(other, results, strict=True):
            assert_same_bits(outputs, expected)
    # Every fallback that the summary does not list is logged.
    assert "ulna:" not in capfd.readouterr().err


@needs_corpus
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_top_class_of_photos(name):
    workload = Workload.open(CORPUS / f"{name}.tflite")
    feeds = real_feeds(workload)
    ours = run_all(Runner(workload, options={"disable_tflite_runtime_fallback": True}), feeds)
    theirs = run_all(Runner(workload), feeds)
    classes = [[int(np.argmax(scores)) for [scores] in results] for results in (ours, theirs)]
    assert classes[0] == classes[1]
    assert len(set(classes[0])) == len(feeds)


@needs_corpus
def test_every_signature_of_a_language_model():
    for entry in Workload.entry_points(CORPUS / "llama_tiny2sig_dynq.tflite"):
        feeds = entry.generate(3)
        results = run_all(Runner(entry, options={"disable_tflite_runtime_fallback": True}), feeds)
        assert [check for check in Standard(entry, feeds).check(results) if not check.passed] == []
