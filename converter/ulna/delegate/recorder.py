"""Lets a tool watch the compiler at work inside a real interpreter."""

from __future__ import annotations

import itertools
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from ulna._ffi import ffi, lib
from ulna.delegate.host import Compiled
from ulna.delegate.planner import ModelPlan
from ulna.errors import UlnaError
from ulna.ir import Array
from ulna.optimizer.partition import Partition

RECORDERS: WeakValueDictionary[int, Recorder] = WeakValueDictionary()
_keys = itertools.count(1)


class Recorder:
    """Pass `key` as the delegate's option `ulna-recorder`. If `timed`, the recorder must outlive the interpreter."""

    def __init__(self, timed: bool = False) -> None:
        self.key = next(_keys)
        RECORDERS[self.key] = self
        self._timed = timed
        self._plan: ModelPlan | None = None
        self.failure = "the interpreter did not call the delegate"
        # What became of the model's stored plan: an UlnaPlanStatus.
        self.stored: int = lib.ULNA_PLAN_ABSENT
        # What was compiled for the shapes that the interpreter really brought, in order.
        self.compiled: dict[Partition, list[Compiled]] = {}
        # If `timed`, each of those with the nanoseconds spent in its steps.
        self.timings: list[tuple[Partition, Compiled, Array]] = []

    @property
    def plan(self) -> ModelPlan:
        if self._plan is None:
            raise UlnaError(self.failure)
        return self._plan

    def record_plan(self, plan: ModelPlan, stored: int) -> None:
        self._plan, self.stored = plan, stored
        self.compiled = {partition: [] for partition in plan.partitions}

    def record_compile(self, request: Any, compiled: Compiled) -> None:
        partition = list(self.compiled)[request.partition]
        self.compiled[partition].append(compiled)
        if self._timed and compiled.program:
            nanoseconds = np.zeros(len(compiled.program.steps), np.uint64)
            self.timings.append((partition, compiled, nanoseconds))
            request.nanoseconds = ffi.from_buffer("uint64_t[]", nanoseconds)
