"""Opens a model in the stock interpreter, to learn the host's partitions and the shapes that reach them."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from ulna.delegate.host import Compiled
from ulna.delegate.recorder import Recorder
from ulna.optimizer.partition import Partition
from ulna.tools.runner import InterpreterError, Runner
from ulna.tools.workload import Workload


class Recording:
    """Keeps the interpreter alive, and with it the partitions' nodes and constants."""

    def __init__(self, entries: Sequence[Workload]) -> None:
        self.recorder = Recorder()
        options = {"ulna_recorder": self.recorder.key, "logging_severity": "error"}
        self._runner = Runner(entries[0], "builtin", options)
        self.plan = self.recorder.plan
        for entry in entries:
            try:
                self._runner.allocate(entry)
            except InterpreterError:
                # At its own shapes a model may need custom operators that only its app has, or a resize first.
                if entry.resized:
                    raise
        # Behind a tensor that the host sizes while it runs, shapes come only with an inference.
        if any(partition.inputs and not compiled for partition, compiled in self.recorder.compiled.items()):
            for entry in entries:
                with suppress(InterpreterError):
                    self._runner.allocate(entry).run(self._runner.zeros())

    def compiled(self, partition: Partition) -> list[Compiled]:
        """For each shape that the interpreter brought or, if it never reached the partition, for the file's."""
        planned = self.plan.partitions[partition]
        return self.recorder.compiled[partition] or ([planned] if planned else [])
