"""Times image models at other sizes than their own, and generated parts of language models, beside XNNPACK.

    python benchmarks/sizes.py MODEL_OR_FOLDER... [--threads N] [--seconds S]

It prints speed-ups as Markdown tables. A dash means that the model cannot run at that size.
"""

import argparse
import math
import tempfile
from pathlib import Path

import numpy as np

from ulna.errors import UlnaError
from ulna.ir import Quantization
from ulna.network import Network
from ulna.tools.bench import bench, find_models
from ulna.tools.runner import Runner
from ulna.tools.workload import Workload


def other_sizes(batch, height, width, channels):
    larger = [32 * round(side * math.sqrt(10) / 32) for side in (height, width)]
    odd = [(height * 9 // 8) | 1, (width * 7 // 8) | 1]
    return {
        "batch 4": (4, height, width, channels),
        "odd sides": (batch, *odd, channels),
        "10x the pixels": (batch, *larger, channels),
    }


def transformer(tokens, width=256, heads=4, layers=2):
    net, random = Network(), np.random.default_rng(0)

    def dense(rows, units):
        matrix = random.normal(0, rows.shape[-1] ** -0.5, (units, rows.shape[-1])).astype(np.float32)
        return net.fully_connected(rows, matrix, np.zeros(units, np.float32))

    def by_head(rows):
        return net.transpose(net.reshape(dense(rows, width), [tokens, heads, width // heads]), [1, 0, 2])

    def norm(rows):
        centred = net.sub(rows, net.mean(rows, [1], keep_dims=True))
        return net.mul(centred, net.rsqrt(net.add(net.mean(net.square(centred), [1], keep_dims=True), 1e-5)))

    rows = net.input((tokens, width))
    for _ in range(layers):
        scores = net.mul(net.batch_matmul(by_head(rows), by_head(rows), adj_y=True), (width / heads) ** -0.5)
        mixed = net.transpose(net.batch_matmul(net.softmax(scores), by_head(rows)), [1, 0, 2])
        rows = norm(net.add(rows, dense(net.reshape(mixed, [tokens, width]), width)))
        rows = norm(net.add(rows, dense(net.gelu(dense(rows, 4 * width)), width)))
    net.output(rows)
    return net


def attention_to_cache(queries, heads=8, keys=1024, depth=128):
    net = Network()
    query, key, value = (net.input((heads, length, depth)) for length in (queries, keys, keys))
    scores = net.add(net.mul(net.batch_matmul(query, key, adj_y=True), depth**-0.5), net.input((keys,)))
    net.output(net.batch_matmul(net.softmax(scores), value))
    return net


def quantized_product(rows, kind, depth=2048, units=8192):
    net, random = Network(), np.random.default_rng(0)
    steps = random.integers(-7, 8, (units, depth), np.int8)
    if kind == "blockwise int4":
        matrix = net.blockwise_constant(steps, random.uniform(0.01, 0.02, (units, depth // 32)))
    else:
        matrix = net.constant(steps, Quantization.of(random.uniform(0.01, 0.02, units), 0, 0), dtype=kind)
    net.output(net.fully_connected(net.input((rows, depth)), matrix, asymmetric_quantize_inputs=True))
    return net


def generated():
    """Names and networks."""
    yield "Float transformer on 512 tokens", transformer(512)
    for queries in (1, 4):
        yield f"Attention of {queries} x 8 heads x 128 to 1,024 cached tokens", attention_to_cache(queries)
    for kind in ("int8", "int4", "blockwise int4"):
        for rows in (1, 128):
            yield f"Dynamic-range {rows} x 2048 x 8192 product, {kind}", quantized_product(rows, kind)


def speedup(path, shapes, args):
    try:
        workload = Workload.open(path, shapes=shapes)
        Runner(workload, "xnnpack").allocate().run(workload.generate(1)[0])
        # XNNPACK lets a RESHAPE to a stored shape of another size pass.
        Runner(workload, "xnnpack", {}).allocate()
    except UlnaError:
        return "-"
    return f"{bench([path], [args.threads], args.seconds, shapes=shapes).results[0].speedup:.2f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=1.0, help="for each model and size")
    args = parser.parse_args()
    print("| Model |", *(f"{name} |" for name in other_sizes(1, 1, 1, 1)), "\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        for path in find_models(args.models, Path(scratch)):
            if len(inputs := Workload.open(path).inputs) == 1 and len(inputs[0].shape) == 4:
                shapes = (f"0={'x'.join(map(str, shape))}" for shape in other_sizes(*inputs[0].shape).values())
                if set(cells := [speedup(path, [shape], args) for shape in shapes]) != {"-"}:
                    print(f"| {path.stem} |", *(f"{cell} |" for cell in cells), flush=True)
        print("\n| Network | Speed-up |\n|---|--:|")
        for name, net in generated():
            net.save(path := Path(scratch, "generated.tflite"))
            print(f"| {name} | {speedup(path, [], args)} |", flush=True)


if __name__ == "__main__":
    main()
