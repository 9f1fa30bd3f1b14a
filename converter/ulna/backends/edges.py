"""Agrees on the layout and the type of each tensor between backends, and adds conversions where they differ."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar

from ulna.backends.backend import Backend, Layout, Precompiled
from ulna.backends.precompiled import encode_options, read_layer
from ulna.ir import DType, Graph, Layer, Quantization, Tensor
from ulna.optimizer.rewrites.edits import transpose

_FLOAT_TWINS = {DType.FLOAT32: DType.FLOAT16, DType.FLOAT16: DType.FLOAT32}
_QUANTIZED_TWINS = {DType.INT8: DType.UINT8, DType.UINT8: DType.INT8}
# From the other layout.
_AXES = {"NCHW": (0, 3, 1, 2), "NHWC": (0, 2, 3, 1)}
_Choice = TypeVar("_Choice")


class _Format(NamedTuple):
    layout: Layout
    dtype: DType


class _End(NamedTuple):
    """A precompiled layer's input or output, and what it accepts. What the tensor already is comes first."""

    layer: Layer
    position: int
    layouts: list[Layout]
    dtypes: list[DType]


def add_conversions(graph: Graph, backends: Mapping[str, Backend]) -> None:
    """An edge whose ends accept it as it is stays so. Therefore a second call changes nothing."""
    contents = {layer: read_layer(layer) for layer in graph if layer.precompiled_for in backends}
    writers: dict[Tensor, _End] = {}
    readers: dict[Tensor, list[_End]] = defaultdict(list)
    for layer, content in contents.items():
        backend = backends[layer.precompiled_for or ""]
        for position, (tensor, layout) in enumerate(zip(content.inputs, content.input_layouts, strict=True)):
            readers[tensor].append(_end(backend, layer, position, tensor, layout))
        for position, (tensor, layout) in enumerate(zip(content.outputs, content.output_layouts, strict=True)):
            writers[tensor] = _end(backend, layer, position, tensor, layout)

    for tensor in dict.fromkeys([*readers, *writers]):
        if not tensor.is_variable:
            _Edge(graph, tensor, contents).settle(writers.get(tensor), readers[tensor])
    for layer, content in contents.items():
        layer.custom_options = encode_options(content)


def _end(backend: Backend, layer: Layer, position: int, tensor: Tensor, layout: Layout) -> _End:
    # An end that was given another layout earlier takes its tensor as that now is.
    layouts: list[Layout] = sorted(backend.layouts, reverse=True) if tensor.rank == 4 and layout == "NHWC" else ["NHWC"]
    twins = _QUANTIZED_TWINS if tensor.quantization and not tensor.quantization.per_channel else _FLOAT_TWINS
    dtypes = [dtype for dtype in (tensor.dtype, twins.get(tensor.dtype)) if dtype and dtype in backend.types]
    return _End(layer, position, layouts, dtypes or [tensor.dtype])


def _agreed(offered: Sequence[_Choice], wanted: Sequence[Sequence[_Choice]]) -> _Choice:
    return next((choice for choice in offered if all(choice in choices for choices in wanted)), offered[0])


class _Edge:
    def __init__(self, graph: Graph, tensor: Tensor, contents: dict[Layer, Precompiled]) -> None:
        self._graph, self._tensor, self._contents = graph, tensor, contents
        self._own = _Format("NHWC", tensor.dtype)
        self._next = graph.after(tensor.producer)
        self._written: dict[_Format, Tensor] = {}

    def settle(self, writer: _End | None, readers: Sequence[_End]) -> None:
        graph, own = self._graph, self._own
        is_read_as_it_is = graph.is_output(self._tensor) or len(self._tensor.consumers) > len(readers)
        source = own
        if writer:
            source = _Format(
                _agreed(writer.layouts, [end.layouts for end in readers] + [[own.layout]] * is_read_as_it_is),
                _agreed(writer.dtypes, [end.dtypes for end in readers] + [[own.dtype]] * is_read_as_it_is),
            )
        self._written[source] = self._tensor_in(source)
        if writer and source != own:
            outputs = list(writer.layer.outputs)
            outputs[writer.position] = self._written[source]
            graph.rewire(writer.layer, outputs=outputs)
            self._record(writer, "output_layouts", source.layout)
        for end in readers:
            wanted = _Format(_agreed(end.layouts, [[source.layout]]), _agreed(end.dtypes, [[source.dtype]]))
            tensor = self._converted(source, wanted)
            if wanted != own:
                inputs = list(end.layer.inputs)
                inputs[end.position] = tensor
                graph.rewire(end.layer, inputs)
                self._record(end, "input_layouts", wanted.layout)
        if is_read_as_it_is:
            self._converted(source, own)

    def _record(self, end: _End, side: str, layout: Layout) -> None:
        if layout != self._own.layout:
            getattr(self._contents[end.layer], side)[end.position] = layout

    def _converted(self, source: _Format, wanted: _Format) -> Tensor:
        """Readers that want the same share one conversion."""
        if wanted not in self._written:
            result = self._written[wanted] = self._tensor_in(wanted)
            if wanted.layout != source.layout:
                layer = transpose(
                    self._converted(source, wanted._replace(layout=source.layout)), _AXES[wanted.layout], result
                )
            else:
                layer = Layer("CAST" if wanted.dtype in _FLOAT_TWINS else "QUANTIZE", [self._written[source]], [result])
            self._graph.insert(layer, self._next)
        return self._written[wanted]

    def _tensor_in(self, wanted: _Format) -> Tensor:
        tensor = self._tensor
        if wanted == self._own:
            return tensor
        result = tensor.like(None if wanted.layout == "NHWC" else tuple(tensor.shape[axis] for axis in _AXES["NCHW"]))
        result.dtype = wanted.dtype
        if wanted.dtype is not tensor.dtype and (quantization := tensor.quantization):
            shift = 128 if wanted.dtype is DType.UINT8 else -128
            result.quantization = Quantization.of(quantization.scale, quantization.zero_point + shift)
        return result
