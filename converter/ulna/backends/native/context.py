"""What lowerings work with: each tensor's value so far, and where it is best written."""

from __future__ import annotations

import math
from collections.abc import Callable

from ulna._ffi import lib
from ulna.backends.native import expression
from ulna.backends.native.builder import Builder, Margins
from ulna.backends.native.expansion import expanded
from ulna.backends.native.expression import Expression, domain_for, stored
from ulna.backends.native.halves import multiplies_halves, tensors_in_halves
from ulna.backends.native.target import Target
from ulna.backends.native.view import BYTES, ELEMENT_BYTES, FLOATS, HALVES, INTEGER_RANGES, Buffer, Storage, View
from ulna.ir import DType, Graph, Layer, Tensor

# Beyond these an expression is stored, so that any operator's own can be added within the kernel's limits.
_MOST_LEAVES, _MOST_NODES = 3, 40


class Context(Builder):
    """A tensor's value is a view, or an expression for its real values that has yet to be quantized and stored."""

    def __init__(self, graph: Graph, target: Target, elementwise: Callable[[Layer], bool]) -> None:
        super().__init__(target)
        self.graph = graph
        self._is_elementwise = elementwise
        self._values: dict[Tensor, View | Expression] = {}
        self._places: dict[Tensor, Callable[[], View | None]] = {}
        self._destinations: dict[Tensor, View] = {}
        self._paddings: dict[Tensor, Margins] = {}
        self._padded: dict[Tensor, View] = {}
        self._storages = dict.fromkeys(tensors_in_halves(graph) if target.in_halves else (), HALVES)
        self._converted: dict[tuple[Tensor, Storage], View] = {}
        # Resource variables, by the hash of their name.
        self.variables: dict[int, Buffer] = {}
        # Products that read the same floats share their quantization.
        self.quantized_rows: dict[tuple[View, bool, DType | None], tuple[View, View]] = {}
        self.uses_matrices = False
        self._outputs: list[tuple[Tensor, View]] = []
        self._order = {layer: position for position, layer in enumerate(graph)}
        for place, tensor in enumerate((*graph.inputs, *graph.outputs)):
            is_input = place < len(graph.inputs)
            kind = "INPUT" if is_input and not tensor.is_variable else "OUTPUT"
            view = View.whole(
                Buffer(kind, tensor.size * ELEMENT_BYTES[tensor.dtype], place), Storage.of(tensor), tensor.shape
            )
            if is_input:
                self._values[tensor] = view
            else:
                self._outputs.append((tensor, view))
                self._destinations[tensor] = view

    def finish(self) -> None:
        for tensor, view in self._outputs:
            self.layer = tensor.producer
            self.write(tensor, view)

    # Before lowering, consumers say where they would like their inputs. The last consumer's wish is granted.

    def wish_place(self, tensor: Tensor, place: Callable[[], View | None]) -> None:
        if tensor.producer is not None and tensor not in self._paddings and tensor not in self._destinations:
            self._places.setdefault(tensor, place)

    def wish_padding(self, tensor: Tensor, margins: Margins) -> None:
        if tensor.producer is None or tensor in self._places or tensor in self._destinations:
            return
        if any(map(any, margins)):
            pairs = zip(self._paddings.get(tensor, margins), margins, strict=True)
            self._paddings[tensor] = tuple((max(a[0], b[0]), max(a[1], b[1])) for a, b in pairs)

    def is_placed(self, tensor: Tensor) -> bool:
        return tensor in self._places or tensor in self._destinations or tensor in self._paddings

    def is_in_halves(self, layer: Layer) -> bool:
        return self.target.in_halves and multiplies_halves(layer)

    def wish_storage(self, tensor: Tensor, storage: Storage) -> None:
        if self.graph.sole_consumer(tensor):
            self._storages[tensor] = storage

    def storage(self, tensor: Tensor) -> Storage:
        """How a tensor is best kept inside the program."""
        return self._storages.get(tensor) or self.own_storage(tensor)

    def own_storage(self, tensor: Tensor) -> Storage:
        """The same, without widening it."""
        storage, byte_type = Storage.of(tensor), self.target.byte_type
        return storage.retyped(byte_type) if byte_type and storage.scale and storage.dtype in BYTES else storage

    def destination(self, tensor: Tensor) -> View:
        """Where a tensor belongs. Its channels may be strided, and its 8-bit type may be the other one."""
        if tensor not in self._destinations:
            place = self._places[tensor]() if tensor in self._places else None
            if tensor in self._paddings:
                self._padded[tensor], place = self.allocate_padded(
                    tensor.shape, self._paddings[tensor], self.storage(tensor)
                )
            self._destinations[tensor] = place or self.allocate(tensor.shape, self.storage(tensor))
        return self._destinations[tensor]

    def output(self, tensor: Tensor, storage: Storage | None = None) -> View:
        """A view with dense channels that the caller is about to write a tensor to, in `storage` if that is given."""
        view = self.destination(tensor) if storage is None or self._would_store(tensor, storage) else None
        if view is None or not view.has_dense_channels or (storage and view.storage != storage):
            view = self.allocate(tensor.shape, storage or self.storage(tensor))
        self._values[tensor] = view
        return view

    def output_as(self, tensor: Tensor, shape: tuple[int, ...]) -> View:
        """As `output`, in another shape of the same size."""
        view = self.output(tensor).reshaped(shape)
        if view is None or not view.has_dense_channels:
            view = self.allocate(shape, self.storage(tensor))
            self._values[tensor] = self.reshaped(view, tensor.shape)
        return view

    def _would_store(self, tensor: Tensor, storage: Storage) -> bool:
        return tensor not in self._paddings or storage == self.storage(tensor)

    def define(self, tensor: Tensor, value: View | Expression) -> None:
        """Gives a tensor its value: a view that stands for it, or an expression for its real values."""
        self._values[tensor] = value
        if isinstance(value, Expression) and not self._stays_lazy(tensor, value):
            self.view(tensor)

    def _stays_lazy(self, tensor: Tensor, value: Expression) -> bool:
        if value.number is not None:
            return True
        consumer = self.graph.sole_consumer(tensor)
        if consumer is None or len(value.leaves) > _MOST_LEAVES or value.weight > _MOST_NODES:
            return False
        if self._is_elementwise(consumer):
            if self._is_worth_a_table(tensor, value, consumer):
                return False
            return consumer.output.size == tensor.size and consumer.inputs.count(tensor) == 1
        # The next layer may want it in another form, and loses nothing by making it itself.
        return self.layer is not None and self._order[consumer] == self._order[self.layer] + 1

    def _is_worth_a_table(self, tensor: Tensor, value: Expression, consumer: Layer) -> bool:
        """Whether a long chain from bytes to bytes should end here, before a second input rules out a table."""
        if value.weight < 6 or len(value.leaves) != 1 or not {value.leaves[0].dtype, tensor.dtype} <= {*BYTES}:
            return False
        others = [other for other in consumer.present_inputs() if other is not tensor and other.size > 1]
        return any(self._values.get(other) != value.leaves[0] for other in others)

    def _value(self, tensor: Tensor) -> View | Expression:
        if tensor not in self._values:
            self._values[tensor] = self._constant(tensor)
        return self._values[tensor]

    def _constant(self, tensor: Tensor) -> View:
        if tensor.sparsity is not None or tensor.dtype is DType.INT4:
            return expanded(self, tensor)
        if tensor.size == 0:
            return self.allocate(tensor.shape, Storage.of(tensor))
        if tensor.index is None:
            return self.embed(tensor.values(), Storage.of(tensor))
        return self.model_array(tensor, lib.ULNA_PART_DATA, Storage.of(tensor), tensor.shape)

    def model_array(self, tensor: Tensor, part: int, storage: Storage, shape: tuple[int, ...]) -> View:
        assert tensor.index is not None
        return View.whole(
            Buffer("MODEL", math.prod(shape) * ELEMENT_BYTES[storage.dtype], tensor.index, part), storage, shape
        )

    def scales(self, tensor: Tensor) -> View:
        """A quantized constant's scales: one, or one for each channel."""
        assert tensor.quantization is not None
        scales = tensor.quantization.scale
        if tensor.index is None:
            return self.embed(scales)
        return self.model_array(tensor, lib.ULNA_PART_SCALES, FLOATS, scales.shape)

    def raw(self, tensor: Tensor) -> View:
        """A tensor in whatever form it is at hand: float32 may be float16 there, and 8-bit either type."""
        value = self._value(tensor)
        if isinstance(value, View):
            return value
        if value.is_constant:
            view = self.allocate(tensor.shape, self.storage(tensor), constant=True)
        else:
            view = self.destination(tensor)
        self.write(tensor, view)
        self._values[tensor] = view
        return view

    def view(self, tensor: Tensor, storage: Storage | None = None) -> View:
        """A tensor in the given storage, or else in its own type or the other 8-bit one."""
        value = self._value(tensor)
        if storage is None or (isinstance(value, Expression) and storage == self.storage(tensor)):
            value = self.raw(tensor)
            storage = storage or (Storage.of(tensor) if value.dtype is DType.FLOAT16 else value.storage)
        if isinstance(value, View) and value.storage == storage:
            return value
        if (tensor, storage) not in self._converted:
            view = self._converted[tensor, storage] = self.allocate(tensor.shape, storage, self.is_constant(tensor))
            self.write(tensor, view)
        return self._converted[tensor, storage]

    def kept(self, tensor: Tensor) -> View:
        """As `view`, for kernels that also take halves."""
        return self.view(tensor, HALVES if self.storage(tensor) == HALVES else None)

    def dense(self, tensor: Tensor, storage: Storage | None = None) -> View:
        """As `view`, with the channels side by side."""
        return self.with_dense_channels(self.view(tensor, storage))

    def is_constant(self, tensor: Tensor) -> bool:
        value = self._value(tensor)
        return value.buffer.is_constant if isinstance(value, View) else value.is_constant

    def real(self, tensor: Tensor) -> Expression:
        """A tensor's values, as rounded by its quantization if it has one."""
        storage = Storage.of(tensor)
        if tensor.is_constant and tensor.size == 1 and tensor.sparsity is None and tensor.dtype is not DType.INT4:
            value = tensor.values().item()
            if storage.scale is None:
                return expression.number(value, domain_for(tensor.dtype))
            return expression.number((value - storage.zero) * storage.scale)
        value = self._value(tensor)
        if isinstance(value, View):
            return expression.real(value)
        return value if storage.scale is None else whole_steps(value, storage).affine(storage.scale)

    def write(self, tensor: Tensor, to: View) -> None:
        """Stores a tensor's values in a view's storage, unless they are there already."""
        value, own, (dtype, scale, zero) = self._value(tensor), Storage.of(tensor), to.storage
        if isinstance(value, View) and value.storage == to.storage:
            return self.copy(value, to)
        if scale is None:
            return self.store(self.real(tensor), to)
        if scale != own.scale:
            return self.store(self.real(tensor).affine(1 / scale, zero), to)
        if isinstance(value, View):
            return self.store(stored(value).affine(1, zero - value.storage.zero), to)
        if ELEMENT_BYTES[dtype] == ELEMENT_BYTES[own.dtype] and to.storage == own.retyped(dtype):
            return self.store(value.affine(1 / scale, zero), to)
        return self.store(whole_steps(value, own).affine(1, zero), to)

    def padded(self, tensor: Tensor, margins: Margins, storage: Storage) -> View:
        """A tensor within margins, with dense channels."""
        if not any(map(any, margins)):
            return self.dense(tensor, storage)
        granted = self._paddings.get(tensor)
        if granted is None or storage != self.storage(tensor):
            whole, inside = self.allocate_padded(tensor.shape, margins, storage)
            self.write(tensor, inside)
            return whole
        inside = self.destination(tensor)
        self.write(tensor, inside)
        self._values[tensor] = inside
        view = self._padded[tensor]
        for axis, (size, have, need) in enumerate(zip(tensor.shape, granted, margins, strict=True)):
            view = view.part(axis, have[0] - need[0], size + sum(need))
        return view

    def allocate_padded(self, shape: tuple[int, ...], margins: Margins, storage: Storage) -> tuple[View, View]:
        """Memory whose margins stand for zero, and its inside."""
        whole = self.allocate(tuple(size + sum(pair) for size, pair in zip(shape, margins, strict=True)), storage)
        self.fill_margins(whole, margins)
        return whole, inside_margins(whole, margins)


def inside_margins(view: View, margins: Margins) -> View:
    return view.sliced([slice(before, size - after) for size, (before, after) in zip(view.shape, margins, strict=True)])


def whole_steps(value: Expression, storage: Storage) -> Expression:
    """Real values as the whole steps from the zero point that quantizing gives them."""
    assert storage.scale is not None
    low, high = INTEGER_RANGES[storage.dtype]
    return value.affine(1 / storage.scale).clamp(low - storage.zero, high - storage.zero).apply("ROUND_AWAY")
