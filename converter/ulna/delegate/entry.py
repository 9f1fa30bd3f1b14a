"""The two functions that libulna.so calls. Each answers with a plan, or with None and a reason in the request."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ulna._ffi import ffi, lib
from ulna.backends.native import TARGET_NAMES
from ulna.delegate import planner
from ulna.delegate.dot import to_dot
from ulna.delegate.host import HostModel, HostPartition
from ulna.delegate.plan import Guards, write_plan
from ulna.delegate.recorder import RECORDERS
from ulna.errors import UlnaError
from ulna.optimizer.partition import Partition
from ulna.text import printable


def _entry_point(function: Callable[[Any], bytes]) -> Callable[[int, int], bytes | None]:
    def call(plan_version: int, address: int) -> bytes | None:
        if plan_version != lib.ULNA_PLAN_VERSION:
            # The library takes any exception to mean that there is no compiler. Its request cannot be read.
            raise UlnaError("the library and the package are of different versions")
        request = ffi.cast("UlnaRequest*", address)
        try:
            return function(request)
        except Exception as error:
            reason = printable(planner.describe_fault(request.options, error))
            request.error = reason.encode("ascii", "backslashreplace")[: len(request.error) - 1]
            if recorder := RECORDERS.get(request.options.recorder):
                recorder.failure = reason
            return None

    return call


@_entry_point
def plan_model(request: Any) -> bytes:
    options = request.options
    plan = planner.plan_model(HostModel(ffi.unpack(request.contexts, request.context_count)), options)
    if path := ffi.string(options.dot_path):
        _write_dot(plan, Path(os.fsdecode(path)), options)
    fallbacks = planner.describe_fallbacks(plan)
    for line in fallbacks:
        planner.log(options, lib.ULNA_LOG_INFO, line)
    if fallbacks and options.forbid_fallback:
        raise UlnaError(fallbacks[0])
    if recorder := RECORDERS.get(options.recorder):
        recorder.record_plan(plan, request.stored)
        # With no programs at hand, the delegate comes back with every shape that it meets.
        return write_plan(plan.guards, dict.fromkeys(plan.partitions, ()))
    variants = {partition: [compiled.variant] if compiled else [] for partition, compiled in plan.partitions.items()}
    return write_plan(plan.guards, variants)


@_entry_point
def compile_partition(request: Any) -> bytes:
    inputs = tuple(request.inputs[i] for i in range(request.input_count))
    outputs = tuple(request.outputs[i] for i in range(request.output_count))
    nodes = [request.nodes[i] for i in range(request.node_count)]
    host = HostPartition(request.contexts[0], nodes, inputs, outputs)
    compiled = host.compile(host.present_shapes(), TARGET_NAMES[request.options.target])
    if recorder := RECORDERS.get(request.options.recorder):
        recorder.record_compile(request, compiled)
    partition = Partition(0, tuple(node.index for node in nodes), (), outputs, inputs, outputs)
    return write_plan(Guards(), {partition: [compiled.variant]})


def _write_dot(plan: planner.ModelPlan, path: Path, options: Any) -> None:
    try:
        path.write_text(to_dot(plan), encoding="utf-8")
    except OSError as error:
        planner.log(options, lib.ULNA_LOG_WARNING, f"cannot write {path}: {error.strerror}")
