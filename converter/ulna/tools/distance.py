"""How far one engine's outputs lie from another's, over several inferences."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ulna.ir import Array
from ulna.tools.workload import Port, Workload

# Every output of every inference.
Results = Sequence[Sequence[Array]]
Metric = Literal["relative L2", "mismatched share", "unmatched detections"]
# For results that cannot be compared at all. JSON has no infinity.
INCOMPARABLE = 1e30


@dataclass(frozen=True)
class Measure:
    """One output, or the boxes, classes and scores of a detector."""

    ports: tuple[Port, ...]
    positions: tuple[int, ...]
    metric: Metric

    def distance(self, results: Results, reference: Results) -> float:
        ours, theirs = ([[run[at] for at in self.positions] for run in side] for side in (results, reference))
        if [[array.shape for array in run] for run in ours] != [[array.shape for array in run] for run in theirs]:
            return INCOMPARABLE
        if self.metric == "unmatched detections":
            pairs = [*zip(ours, theirs, strict=True), *zip(theirs, ours, strict=True)]
            missed, total = np.sum([_unmatched_score(found, wanted) for found, wanted in pairs], axis=0)
            return float(missed / total) if total else 0.0
        found, wanted = (np.concatenate([run[0].reshape(-1) for run in side]) for side in (ours, theirs))
        if self.metric == "mismatched share":
            return float(np.mean(found != wanted)) if wanted.size else 0.0
        return relative_l2(self.ports[0].real_values(found), self.ports[0].real_values(wanted))

    def varies(self, results: Results) -> bool:
        return any(not np.array_equal(run[at], results[0][at]) for run in results for at in self.positions)


def measures(workload: Workload) -> list[Measure]:
    positions = {port.tensor: position for position, port in enumerate(workload.outputs)}
    found = []
    for position, port in enumerate(workload.outputs):
        producer = port.tensor.producer
        if producer and producer.op == "TFLite_Detection_PostProcess" and set(producer.outputs[:3]) <= set(positions):
            if port.tensor is producer.output:
                three = tuple(positions[tensor] for tensor in producer.outputs[:3])
                found.append(Measure(tuple(workload.outputs[at] for at in three), three, "unmatched detections"))
            if port.tensor in producer.outputs[:3]:
                continue
        exact = port.dtype.kind != "f" and port.tensor.quantization is None
        found.append(Measure((port,), (position,), "mismatched share" if exact else "relative L2"))
    return found


def relative_l2(found: Array, wanted: Array) -> float:
    finite = np.isfinite(wanted)
    if not np.isfinite(found[finite]).all() or not np.array_equal(found[~finite], wanted[~finite], equal_nan=True):
        return INCOMPARABLE
    error, size = np.linalg.norm(found[finite] - wanted[finite]), np.linalg.norm(wanted[finite])
    return float(error / size if size else error)


def _unmatched_score(found: Sequence[Array], wanted: Sequence[Array]) -> tuple[float, float]:
    """How much of the wanted detections' score no found box of the same class accounts for, and the whole of it."""
    boxes, other_boxes = wanted[0].reshape(-1, 1, 4), found[0].reshape(1, -1, 4)
    scores, other_scores = wanted[2].reshape(-1, 1), found[2].reshape(1, -1)
    sides = np.minimum(boxes[..., 2:], other_boxes[..., 2:]) - np.maximum(boxes[..., :2], other_boxes[..., :2])
    shared = np.prod(np.maximum(sides, 0), axis=-1)
    union = sum(np.prod(each[..., 2:] - each[..., :2], axis=-1) for each in (boxes, other_boxes)) - shared
    overlap = np.where((boxes == other_boxes).all(axis=-1), 1, shared / np.maximum(union, 1e-12))
    same_class = wanted[1].reshape(-1, 1) == found[1].reshape(1, -1)
    matched = (overlap * same_class * np.minimum(scores, other_scores)).max(axis=1, initial=0)
    return float(scores.sum() - matched.sum()), float(scores.sum())
