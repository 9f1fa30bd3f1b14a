"""Chains of layers that the compiler runs band by band, or by Winograd's algorithm. One operator's case has neither."""

from dataclasses import replace
from unittest import mock

from operators.sketch import Sketch, Use, Values, const
from ulna.backends.native import compile_graph
from ulna.backends.native.target import TARGETS
from ulna.network import Network


class _Chain:
    def __init__(self, word, shape):
        self.sketch, self.word = Sketch(chained=True), word
        self.source = self.sketch.tensor(Values(shape), word)

    def apply(self, op, *operands, **options):
        words = {"q8": ("q8", "w8", "i32"), "qu8": ("qu8", "qu8", "i32")}.get(self.word) if "CONV" in op else None
        return self.sketch.apply(op, Use(*operands, **options), words or (self.word,), self.word)[0]

    def convolve(self, source, channels, size=1, stride=1, **options):
        kernel = const(channels, size, size, source.shape[3])
        return self.apply("CONV_2D", source, kernel, const(channels), stride_w=stride, stride_h=stride, **options)

    def depthwise(self, source, size, stride=1):
        operands = const(1, size, size, source.shape[3]), const(source.shape[3])
        return self.apply("DEPTHWISE_CONV_2D", source, *operands, stride_w=stride, stride_h=stride)


def _bottlenecks(word, batch):
    chain = _Chain(word, (batch or 2, 37, 21, 3))
    narrow = chain.convolve(chain.source, 9, 3, 2, fused_activation_function="RELU")
    block = chain.convolve(chain.depthwise(chain.convolve(narrow, 35), 3), 9)
    wide = chain.convolve(chain.apply("ADD", narrow, block), 18)
    return chain.sketch.sample([chain.convolve(chain.depthwise(wide, 5, 2), 7)])


def _branches(word, batch):
    chain = _Chain(word, (batch or 1, 34, 18, 5))
    features = chain.apply("HARD_SWISH", chain.convolve(chain.source, 12))
    pooled = chain.apply("MAX_POOL_2D", features, filter_width=3, filter_height=3, stride_w=2, stride_h=2)
    resized = chain.apply("RESIZE_BILINEAR", chain.depthwise(pooled, 3), chain.sketch.tensor([34, 18], "i32"))
    return chain.sketch.sample([chain.convolve(chain.apply("MUL", resized, features), 3, 3)])


def _winograd(word, shape):
    chain = _Chain(word, shape)
    hidden = chain.convolve(chain.source, 33, 3, fused_activation_function="RELU")
    return chain.sketch.sample([chain.apply("ADD", chain.convolve(hidden, shape[3], 3), chain.source)])


def chains(words=("f32", "q8", "qu8"), batch=None):
    """Names and samples."""
    for word in words:
        yield f"bottlenecks-{word}", _bottlenecks(word, batch)
        yield f"branches-{word}", _branches(word, batch)
        yield f"large-tiles-{word}", _winograd(word, (batch or 2, 23, 19, 30))
        yield f"small-tiles-{word}", _winograd(word, (batch or 1, 10, 9, 63))


def steps_of(sample, tier):
    return compile_graph(Network.load(sample.network.to_tflite()), tier).steps


def small_caches():
    """While this is in force, small tensors are cut into as many bands as large ones usually are."""
    return mock.patch.dict(TARGETS, {name: replace(target, cache_bytes=16 << 10) for name, target in TARGETS.items()})
