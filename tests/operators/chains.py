"""Elementwise chains over operands of every layout, as plain data for the emulated tiers too."""

import functools

import numpy as np

from operators.sketch import Given, Sketch, Use, Values, const


def layouts(word, channels):
    """Operands that are dense, sliced, reversed and broadcast each way; results that are dense and part of a join."""
    sketch, shape = Sketch(channels), (1, 3, 7, channels)
    net, image = sketch.net, sketch.tensor(Values(shape), word)
    wide = sketch.tensor(Values((1, 3, 8, channels + 5)), word)
    part = net.slice(wide, [0, 0, 1, 2], list(shape))
    backwards = net.reverse_v2(image, [3])
    sketch.real |= {part: sketch.real[wide][:, :, 1:, 2:-3], backwards: sketch.real[image][..., ::-1]}
    others = [part, backwards, const(channels), (1, 3, 7, 1), (1, 3, 1, channels), (1, 1, 7, channels), (1, 3, 1, 1)]
    outputs = []
    for op in ("ADD", "MUL"):
        for other in others:
            outputs += sketch.apply(op, Use(image, other), (word,), word)
        (inside,) = sketch.apply(op, Use(image, shape), (word,), word)
        outputs.append(net.concatenation([inside, net.slice(inside, [0] * 4, [1, 3, 7, 1])], axis=3))
    return sketch.sample(outputs)


def attention(queries, keys=150):
    """With its values made after its scores, a mask and a residual. Few queries leave the keys and values unpacked."""
    sketch = Sketch(queries)
    net = sketch.net
    query, key, mask = (sketch.tensor(Values(shape), "f32") for shape in [(3, queries, 21), (3, keys, 21), (keys,)])
    weights = net.softmax(net.add(net.mul(net.batch_matmul(query, key, adj_y=True), 0.1), mask))
    return sketch.sample([net.relu(net.add(net.batch_matmul(weights, net.tanh(key)), query))])


def scalars():
    """Chains that read no tensor at all."""
    sketch = Sketch()
    net, source = sketch.net, sketch.tensor(Values((5,)), "f32")
    return sketch.sample([net.add(net.tanh(net.exp(net.constant(0.5))), source)])


def centred():
    """Readings that differ little from a large mean."""
    sketch = Sketch()
    net, source = sketch.net, sketch.tensor(Values((67,), 101324, 101326), "f32")
    return sketch.sample([net.mul(net.sub(source, 101325.0), 0.37)])


def halves():
    """Every float16 boundary: ties, subnormals and overflow."""
    steps = np.arange(0x7C00, dtype=np.uint16)[::7].view(np.float16)
    ties = (np.float32(steps) + np.nextafter(steps, np.float16(np.inf))) / 2
    values = np.concatenate([ties, np.nextafter(ties, 0), -np.nextafter(ties, 1e9), [65519, 65520, 1e9, -np.inf]])
    sketch = Sketch()
    narrow = sketch.net.cast(sketch.tensor(Given(values), "f32"), dtype="float16")
    return sketch.sample([sketch.net.cast(narrow, dtype="float32")], exact=True)


CHAINS = {
    **{
        f"layouts-{word}-{channels}": functools.partial(layouts, word, channels)
        for word in ("f32", "q8", "i64")
        for channels in (1, 3, 17, 129, 257, 1031)
    },
    **{f"attention-{queries}": functools.partial(attention, queries) for queries in (1, 5, 70)},
    "scalars": scalars,
    "centred": centred,
    "halves": halves,
}
