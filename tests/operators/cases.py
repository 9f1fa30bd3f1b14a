"""Every operator with every combination of types that it declares, as plain data that needs no pytest.

for case in CASES:
    sample = case.build()  # .network, .inputs
    check_outputs(sample, outputs_from_somewhere)
"""

import itertools
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from ai_edge_litert.interpreter import OpResolverType

from operators.recipes import RECIPES
from operators.sketch import Sketch, Use, run_stock
from operators.table import TABLE
from ulna import ops
from ulna.ir import Quantization
from ulna.network import Network
from ulna.ops import indexing, movement
from ulna.ops.types import DTYPES

_MOVES_DATA = {operator.name for operator in (*movement.OPERATORS, *indexing.OPERATORS)} | {
    *("SELECT", "SELECT_V2", "MAXIMUM", "MINIMUM", "REDUCE_MAX", "REDUCE_MIN", "TOPK_V2", "CAST", "DENSIFY"),
    *("RESIZE_NEAREST_NEIGHBOR", "MaxPoolingWithArgmax2D"),
}
_XNNPACK_ONLY = ("Convolution2DTransposeBias", "MaxPoolingWithArgmax2D")
_MOST_COMBINATIONS = 12


def build(op, use, words, output_word, seed):
    sketch = Sketch(seed)
    if not isinstance(use, Use):
        return use(sketch, (*words, output_word) if op == "READ_VARIABLE" else words)
    outputs = sketch.apply(op, use, words, output_word)
    computes = output_word == "f32" and (op == "SCATTER_ND" or (op == "EMBEDDING_LOOKUP" and words[1] != "f32"))
    oracle = OpResolverType.AUTO if op in _XNNPACK_ONLY else OpResolverType.BUILTIN_REF
    if op == "LOCAL_RESPONSE_NORMALIZATION" or (op == "FULLY_CONNECTED" and "b4" in words):
        # The reference kernels drop the last channel of a normalization's window, and take no blockwise weights.
        oracle = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    sample = sketch.sample(outputs, exact=op in _MOVES_DATA and not computes, oracle=oracle)
    if op == "CONV_2D" and use.operands[2] is None:
        sample.equivalent = _with_zero_bias(sample.network, words[-1])
    return sample


def _with_zero_bias(network, word):
    """The reference CONV_2D insists on a bias."""
    twin = Network.load(network.to_tflite())
    (layer,) = twin
    source, weights = layer.present_inputs()
    quantization = source.quantization and Quantization.of(source.quantization.scale * weights.quantization.scale)
    twin.rewire(layer, [source, weights, twin.constant([0] * weights.shape[0], quantization, dtype=DTYPES[word])])
    return twin


@dataclass(frozen=True)
class Case:
    op: str
    # The types, such as "q8,w8,i32>q8".
    types: str
    number: int
    use: Use | Callable
    words: tuple
    output_word: str
    large: bool

    @property
    def name(self):
        return f"{self.op}-{self.types}-{self.number}"

    def build(self):
        return build(self.op, self.use, self.words, self.output_word, zlib.crc32(self.name.encode()))


def type_combinations(op, turn=0):
    """The inputs' words and the first output's. Where an index may have either width, `turn` picks one."""
    for form in ops.OPERATORS[op].forms:
        sides = [*form.inputs, form.outputs[0] if form.outputs else ("",)]
        sides = [words[turn % 2 :][:1] if set(words) == {"i32", "i64"} else words for words in sides]
        for *words, output_word in itertools.product(*sides):
            yield tuple(words), output_word


def _cases(op, uses):
    for number, use in enumerate(uses):
        combinations = list(type_combinations(op, number))
        for place, (words, output_word) in enumerate(combinations):
            large = number == len(uses) - 1
            # Where there are very many, each gets the first use and a share of the others.
            if len(combinations) > _MOST_COMBINATIONS and number and place % 4:
                continue
            if not isinstance(use, Use) or use.suits((*words, output_word)):
                types = f"{','.join(word for word, _ in itertools.groupby(words))}>{output_word}"
                yield Case(op, types, number, use, words, output_word, large)


ROWS = TABLE | RECIPES
CASES = [case for op, uses in ROWS.items() for case in _cases(op, uses)]


def expected_outputs(sample):
    """The oracle's outputs, for each of `sample.runs` in turn."""
    return run_stock(sample.equivalent or sample.network, sample.inputs, sample.oracle, sample.runs)


def check_outputs(sample, outputs, expected=None):
    """Asserts the numerics that are promised for one operator."""
    tensors = sample.network.outputs * sample.runs
    reals = (sample.real_outputs or [None] * len(sample.network.outputs)) * sample.runs
    for tensor, real, ours, theirs in zip(tensors, reals, outputs, expected or expected_outputs(sample), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), f"{ours.shape} is not {theirs.shape}"
        if sample.exact or (ours.dtype.kind not in "fc" and tensor.quantization is None):
            np.testing.assert_array_equal(ours, theirs)
        elif ours.dtype.kind in "fc":
            largest = abs(theirs[np.isfinite(theirs)]).max(initial=0)
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4 * float(largest))
        elif (steps := abs(ours.astype(np.int64) - theirs).max(initial=0)) > 1:
            assert ours.dtype == np.int16 and real is not None, f"{steps} steps from the reference"
            ideal = np.clip(real / tensor.quantization.scale[0] + tensor.quantization.zero_point[0], -32768, 32767)
            our_error, their_error = (abs(values - ideal).max() for values in (ours, theirs))
            assert our_error <= their_error, f"{our_error} steps from the real value, against TFLite's {their_error}"
