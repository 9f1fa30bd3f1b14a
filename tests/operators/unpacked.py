"""Products that read their weights where they lie, as plain data for the emulated tiers too."""

import numpy as np

from operators.products import named
from operators.recipes import lstm
from operators.sketch import Sample, Sketch, Use, Values, const
from ulna import ops
from ulna.ir import Quantization
from ulna.network import Network

SEQUENCE = "UNIDIRECTIONAL_SEQUENCE_LSTM"
CELL_WORDS = dict(
    zip(
        ("float", "hybrid", "integer"),
        ([one for one, *_ in form.inputs] for form in ops.OPERATORS[SEQUENCE].forms),
        strict=True,
    )
)
CELLS = {
    "plain": {},
    "asymmetric": {"asymmetric_quantize_inputs": True},
    "narrowed": {"projection": 66, "norms": True},
    "everything": {"projection": 67, "peepholes": True, "norms": True},
}


def few_channels(depth, channels, tail):
    sketch = Sketch(depth, chained=True)
    options = {"fused_activation_function": tail} if tail == "RELU6" else {"stride_w": 2}
    use = Use((2, 3, 13, depth), const(channels, 1, 1, depth), const(channels), **options)
    outputs = sketch.apply("CONV_2D", use, ("f32",), "f32")
    if tail in ("ADD", "PRELU"):
        other = const(channels) if tail == "PRELU" else Values(outputs[0].shape)
        outputs = sketch.apply(tail, Use(outputs[0], other), ("f32",), "f32")
    return sketch.sample(outputs)


def matrix(word, op, rows, depth, units=261):
    sketch, pixels = Sketch(depth), (1, 1, rows) if op == "CONV_2D" else (rows,)
    kernel = const(units, 1, 1, depth) if op == "CONV_2D" else const(units, depth)
    use = Use((*pixels, depth), kernel, const(units), fused_activation_function="RELU6" if rows % 2 else "NONE")
    return sketch.sample(sketch.apply(op, use, (word, "w8", "i64" if word == "q16" else "i32"), word))


def largest_shorts(depth):
    """Sums that leave 32 bits many times over."""
    net, signs = Network(), np.resize([127, -128, 1], (7, 1))
    kernel = net.constant(np.int8(signs * np.ones(depth)), Quantization.of(1))
    source = net.input((2, depth), "int16", Quantization.of(1))
    net.output(net.fully_connected(source, kernel, quantization=Quantization.of(150 * depth)))
    return Sample(net, [np.int16([[-32768], [32767]]).repeat(depth, 1)])


def sequence(kind, batch, times, cell):
    return lstm(SEQUENCE, Sketch(batch), CELL_WORDS[kind], (batch, times, 65), 67, **CELLS[cell])


FEW_CHANNELS = named(few_channels, (56, 67), (1, 3, 4), (None, "RELU6", "ADD", "PRELU"))
SEQUENCES = {
    **named(sequence, ("float", "integer"), [1], (1, 5, 24, 29), ["plain"]),
    **named(sequence, ("float", "integer"), [5], [17], ("plain", "narrowed", "everything")),
    # Sooner or later a float's last bit tips a quantized state, and the paths part. Long ones have their own test.
    **named(sequence, ["hybrid"], (1, 5), [2], CELLS),
}
UNPACKED = {
    **FEW_CHANNELS,
    **SEQUENCES,
    **named(matrix, ["q8"], ("FULLY_CONNECTED", "CONV_2D"), [1], (64, 65, 127)),
    **named(matrix, ["q16"], ("FULLY_CONNECTED", "CONV_2D"), (1, 4, 7), (16, 33, 95)),
    # Every tier's lanes can sum this many.
    **named(largest_shorts, [2040]),
}
# Each is the most for some tier, or just beyond.
LONG_SHORTS = named(largest_shorts, (2048, 4080, 4096, 8160, 8192))
