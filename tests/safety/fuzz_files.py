"""Feeds damaged models to everything that parses a file. Usage: CPU_SECONDS."""

import itertools
import resource
import struct
import sys
import time
from contextlib import suppress

from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

from operators.cases import CASES
from safety.fixture import PRESENT
from ulna.backends.native import refusal
from ulna.errors import ModelError
from ulna.tflite.metadata import with_metadata
from ulna.tflite.reader import read_model

_WORDS = st.integers(-9, 70) | st.sampled_from([255, 2**15, 2**16 - 1, 2**31 - 1, -(2**31)]) | st.integers(0, 2**32)
# A place counts from the file's start, and wraps. Each change sets a number of that width, or adds to it.
_CHANGES = st.lists(
    st.tuples(st.integers(0, 2**16), st.sampled_from("BHI"), _WORDS, st.booleans()), min_size=1, max_size=4
)


def seed_models():
    """The smallest model of each operator, some with their weights behind the flatbuffer, and a converted one."""
    cases = {(case.op, "b4" in case.words): case for case in reversed(CASES) if case.number <= 1}.values()
    return [case.build().network.to_tflite(number % 4 == 0) for number, case in enumerate(cases)] + [
        PRESENT.read_bytes()
    ]


def damaged(model, changes, cut):
    data = bytearray(model)
    for place, code, number, adds in changes:
        width = struct.calcsize(code)
        place = place * 7919 % (len(data) // width) * width
        old = struct.unpack_from(code, data, place)[0] if adds else 0
        struct.pack_into(code, data, place, (old + number) % 256**width)
    return bytes(data[: len(data) - cut % len(data)])


def parse(data):
    """Nothing but a ModelError may come of it."""
    with suppress(ModelError):
        for layer in itertools.chain(*read_model(data).graphs):
            refusal(layer)
    with suppress(ModelError):
        with_metadata(data, "ulna", b"programs")


def fuzz(models, examples, number):
    @seed(number)
    @settings(max_examples=examples, deadline=None, database=None, suppress_health_check=list(HealthCheck))
    @given(st.sampled_from(range(len(models))), st.lists(_CHANGES, min_size=8, max_size=8), st.integers(0, 2**16))
    def survives(model, attempts, cut):
        for attempt, changes in enumerate(attempts):
            start = time.process_time()
            parse(damaged(models[model], changes, 0 if attempt else cut))
            assert time.process_time() - start < 5

    survives()


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
    models, rounds = seed_models(), itertools.count(1)
    while time.process_time() < int(sys.argv[1]):
        fuzz(models, 1000, number := next(rounds))
        print(f"{8000 * number} files in {time.process_time():.0f} s of CPU time", flush=True)
