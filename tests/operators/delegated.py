"""Runs samples through the delegate, on every tier that this machine has."""

import os
from unittest import mock

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import ulna
from operators.cases import check_outputs, expected_outputs
from operators.sketch import invoke
from ulna._ffi import lib
from ulna.backends import native
from ulna.delegate.recorder import Recorder

TIERS = [name for tier, name in enumerate(native.TIERS) if lib.ulna_tier_available(tier)]


def delegated_interpreter(model, tier=TIERS[-1], threads=1):
    """An interpreter in which the delegate has taken every node but control flow."""
    recorder = Recorder()
    with mock.patch.dict(os.environ, ULNA_ISA=tier):
        delegate = ulna.load_delegate(ulna_recorder=recorder.key)
    interpreter = Interpreter(
        model_content=model,
        experimental_delegates=[delegate],
        experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        num_threads=threads,
    )
    left = {layer.op: reason for layer, reason in recorder.plan.reasons.items() if layer.op != "CALL_ONCE"}
    assert not left, f"not delegated: {left}"
    interpreter.allocate_tensors()
    assert "DELEGATE" in [node["op_name"] for node in interpreter._get_ops_details()]
    return interpreter


def run_delegated(sample, model, tier, threads=1):
    interpreter = delegated_interpreter(model, tier, threads)
    return [output for _ in range(sample.runs) for output in invoke(interpreter, sample.inputs)]


def check_on_every_tier(sample, threaded=False):
    """Compares with the oracle. If `threaded`, also asserts that two threads give the same bits as one."""
    model, expected = sample.network.to_tflite(), expected_outputs(sample)
    for tier in TIERS:
        outputs = run_delegated(sample, model, tier)
        try:
            check_outputs(sample, outputs, expected)
        except AssertionError as error:
            raise AssertionError(f"on {tier}: {error}") from None
    if threaded:
        for alone, shared in zip(outputs, run_delegated(sample, model, TIERS[-1], threads=2), strict=True):
            np.testing.assert_array_equal(alone, shared)
