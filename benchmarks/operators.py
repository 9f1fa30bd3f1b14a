"""Times every operator alone beside the stock interpreter (XNNPACK where that takes it), small and large.

python benchmarks/operators.py [PATTERN] [--all-types] [--threads N] [--json]
"""

import argparse
import json
import math
import re
import statistics
import sys
import time
from pathlib import Path

# The cases are the tests'.
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from ai_edge_litert.interpreter import Interpreter

from operators.cases import CASES
from operators.delegated import delegated_interpreter
from operators.sketch import invoke

COMMON_TYPES = ("f32", "q8")
INTEGER_RESULTS = ("CAST", "SHAPE", "RANK", "ARG_MAX", "ARG_MIN")
PAIRS, ROUNDS, ROUND_SECONDS = 5, 11, 0.001
TARGET = 0.9


def chosen_cases(pattern, all_types):
    """For each operator and combination of types, the first case and the large one."""
    first = {}
    for case in CASES:
        first.setdefault((case.op, case.types.replace("i64", "i32")), case)
    cases = [case for case in CASES if (case.large or case in first.values()) and re.search(pattern, case.name)]
    # DENSIFY runs at load, and XNNPACK fails on a model that has nothing else.
    cases = [case for case in cases if case.op != "DENSIFY"]
    common = [case for case in cases if case.output_word in COMMON_TYPES and case.op != "CAST"]
    common += [
        case for case in cases if {*case.words, case.output_word} <= {"f32", "i32"} and case.op in INTEGER_RESULTS
    ]
    covered = {case.op for case in common}
    return [case for case in cases if all_types or case in common or case.op not in covered]


def seconds_per_run(interpreter, runs):
    start = time.perf_counter()
    for _ in range(runs):
        interpreter.invoke()
    return (time.perf_counter() - start) / runs


def race(sample, threads):
    """Each round's seconds for a run, Ulna's and the stock interpreter's, and the two interpreters."""
    stock = Interpreter(model_content=(sample.equivalent or sample.network).to_tflite(), num_threads=threads)
    stock.allocate_tensors()
    interpreters = [delegated_interpreter(sample.network.to_tflite(), threads=threads), stock]
    for interpreter in interpreters:
        invoke(interpreter, sample.inputs)
    runs = [math.ceil(ROUND_SECONDS / seconds_per_run(interpreter, 8)) for interpreter in interpreters]
    return [
        [seconds_per_run(*pair) for pair in zip(interpreters, runs, strict=True)] for _ in range(ROUNDS)
    ], interpreters


def measure(case, threads):
    """The median of alternating rounds' ratios, over several pairs of interpreters, whose buffers lie differently."""
    sample = case.build()
    races = [race(sample, threads) for _ in range(PAIRS)]
    rounds = [times for own, _ in races for times in own]
    ours, theirs = (1e6 * statistics.median(times) for times in zip(*rounds, strict=True))
    speedup = statistics.median(stock / own for own, stock in rounds)
    size = "large" if case.large else "small"
    return {"case": case.name, "size": size, "ulna_us": ours, "stock_us": theirs, "speedup": speedup}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression that picks cases by name")
    parser.add_argument("--all-types", action="store_true", help="not only float32 and int8")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    cases = chosen_cases(arguments.pattern, arguments.all_types)
    if not cases:
        parser.error(f"no case matches {arguments.pattern!r}")
    results = []
    for case in cases:
        try:
            results.append(measure(case, arguments.threads))
        except (AssertionError, RuntimeError) as error:
            print(f"{case.name} was not timed: {str(error).splitlines()[0]}", file=sys.stderr)
    results.sort(key=lambda result: result["speedup"])
    if arguments.json:
        print(json.dumps(results, indent=2))
    elif results:
        print(f"{'case':58} {'size':5} {'Ulna, us':>10} {'stock, us':>10} {'speedup':>8}")
        for result in results:
            print("{case:58} {size:5} {ulna_us:10.2f} {stock_us:10.2f} {speedup:7.2f}x".format(**result))
        speedups = [result["speedup"] for result in results]
        slow, mean = sum(speedup < TARGET for speedup in speedups), statistics.geometric_mean(speedups)
        print(f"{len(results)} cases, geometric mean {mean:.2f}x, {slow} under {TARGET}x")
    return int(len(results) < len(cases))


if __name__ == "__main__":
    sys.exit(main())
