"""What the library's tests share."""

import numpy as np

import ulna
from frontend.support import run_reference
from ulna import ops
from ulna.ir import SubgraphView
from ulna.optimizer.fix_shapes import fix_shapes
from ulna.optimizer.rewrites import NATIVE_PASSES
from ulna.optimizer.rewrites.rule import apply_passes

TO_FIRST, TO_LAST = (0, 3, 1, 2), (0, 2, 3, 1)
BYTES = ulna.Quantization.of(0.05, 3)


def weights(*shape, low=-1.0, high=1.0):
    return np.random.default_rng([*shape, int(high * 100)]).uniform(low, high, shape).astype(np.float32)


def conv(net, x, channels=4, size=3, **options):
    """A float or int8 convolution."""
    values = weights(channels, size, size, x.shape[3]) / size
    if x.quantization is None:
        return net.conv_2d(x, values, weights(channels), **options)
    filters = net.constant(np.int8(values * 127), ulna.Quantization.of(0.004))
    bias = net.constant(np.arange(channels, dtype=np.int32), ulna.Quantization.of(0.004 * x.quantization.scale))
    return net.conv_2d(x, filters, bias, quantization=BYTES, **options)


def network(build, shape=(1, 6, 7, 4), dtype="float32", quantization=None):
    """A network of one input. `build(net, x)` returns an output, or a list of them."""
    net = ulna.Network()
    results = build(net, net.input(shape, dtype, quantization or (BYTES if dtype == "int8" else None)))
    net.output(*(results if isinstance(results, list) else [results]))
    return net


def operators(graph):
    return " ".join(layer.op for layer in graph)


def feed(net, seed=0):
    random = np.random.default_rng(seed)

    def values(tensor):
        if tensor.dtype.value.startswith("float"):
            return np.asarray(random.uniform(-3, 3, tensor.shape), tensor.dtype.value)
        return np.asarray(random.integers(-128, 128, tensor.shape)).astype(tensor.dtype.value)

    return [values(tensor) for tensor in net.inputs]


def assert_close(outputs, expected, tolerance=1e-4):
    for found, wanted in zip(outputs, expected, strict=True):
        assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
        allowed = tolerance * max(1e-3, np.abs(wanted).max()) if wanted.dtype.kind == "f" else int(wanted.itemsize == 1)
        np.testing.assert_allclose(found.astype(float), wanted.astype(float), rtol=0, atol=allowed)


def assert_sound(graph):
    """Each layer follows its producers, the links are in step, and declared layers have their inferred shapes."""
    written = set(graph.inputs)
    for layer in graph:
        assert all(t in written or t.is_constant or t.is_variable for t in layer.present_inputs()), str(graph)
        assert all(tensor.producer is layer and tensor not in written for tensor in layer.outputs), str(graph)
        written.update(layer.outputs)
        if layer.op in ops.OPERATORS and "margins" not in layer.options:
            shapes = [tensor.shape for tensor in layer.outputs]
            assert ops.OPERATORS[layer.op].shape(layer) in (shapes, *shapes[:1])
    assert all(tensor in written or tensor.is_constant for tensor in graph.outputs)
    for tensor in SubgraphView.whole(graph).tensors():
        readers = [layer.id for layer in graph for operand in layer.inputs if operand is tensor]
        assert sorted(layer.id for layer in tensor.consumers) == sorted(readers)
    assert len({layer.id for layer in graph}) == len(graph.layers)


def _checked(passes):
    return [step for each in passes for step in (each, assert_sound)]


def natively_rewritten(net):
    """The graph that the native backend lowers. Asserts that it gives the numbers of TFLite's reference kernels."""
    inputs, optimized = feed(net), ulna.optimize(net)
    assert set(optimized.assignments.values()) <= {"native", "folded"}, optimized.warnings
    assert_close(optimized.run(*inputs), run_reference(net.to_tflite(), *inputs))
    graph = net.copy()
    fix_shapes(graph.model, graph, None, others=False)
    apply_passes(graph, _checked(NATIVE_PASSES))
    return graph


def rewritten(net):
    """What `ulna.rewrite` makes. Asserts that it, and the native backend, keep the numbers."""
    natively_rewritten(net)
    result, inputs = ulna.rewrite(net, _checked(ulna.REWRITES)), feed(net)
    assert_close(run_reference(result.to_tflite(), *inputs), run_reference(net.to_tflite(), *inputs))
    return result


def assert_refuses(rules, net, reason):
    """Every match of the rules is refused, one of them for this reason."""
    rules = [rules] if hasattr(rules, "check") else rules
    answers = [
        rule.check(net, *match)
        for rule in rules
        for layer in net
        if layer.op in rule.ops
        for match in rule.matches(layer)
    ]
    assert None not in answers and any(reason in answer for answer in answers), answers
