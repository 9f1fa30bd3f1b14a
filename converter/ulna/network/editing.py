"""Edits to a network. Each leaves it in running order with its shapes inferred, or fails and leaves it as it was."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence

from ulna import ops
from ulna.ir import DType, Layer, SubgraphView, Tensor
from ulna.network.builder import Builder, Results, as_tensors
from ulna.ops.declaration import require
from ulna.optimizer.rewrites.edits import storage
from ulna.optimizer.rewrites.rule import remove_orphans

_INDICES = (DType.INT32, DType.INT64)


class Editor(Builder):
    """A `build` function adds layers with the network's own methods, as in `net.insert_after(x, net.relu)`."""

    def insert_before(self, layer: Layer, position: int, build: Callable[[Tensor], Tensor]) -> Tensor:
        """Passes one input of a layer through new layers. The tensor's other readers are not affected."""
        with self._atomically("insert_before"):
            self._require_own([layer])
            require(0 <= position < len(layer.inputs) and layer.inputs[position], f"{layer.op} has no input {position}")
            old = layer.input(position)
            (new,), is_local = self._build(build, [old], 1, layer)
            self._set_inputs(layer, [new if place == position else t for place, t in enumerate(layer.inputs)])
            self._settle([(old, new)], is_local)
        return new

    def insert_after(self, tensor: Tensor, build: Callable[[Tensor], Tensor]) -> Tensor:
        """Passes a tensor through new layers on its way to all of its readers, and to the network's outputs."""
        with self._atomically("insert_after"):
            readers = list(tensor.consumers)
            self._require_tensors([tensor])
            (new,), is_local = self._build(build, [tensor], 1, self.after(tensor.producer))
            self._reroute(tensor, new, readers)
            self._settle([(tensor, new)], is_local)
        return new

    def connect(self, layer: Layer, position: int, tensor: Tensor) -> None:
        """Makes a layer read another tensor."""
        with self._atomically("connect"):
            self._require_tensors([tensor])
            self.insert_before(layer, position, lambda _: tensor)

    def remove(self, layer: Layer) -> None:
        """Erases a layer. Whatever read its output reads its first run-time input instead."""
        with self._atomically("remove"):
            view = SubgraphView.of(self, [layer])
            require(len(view.outputs) <= min(1, len(view.inputs)), f"no input can stand for what {layer.op} makes")
            self.replace([layer], lambda *inputs: inputs[: len(view.outputs)])

    def replace(self, layers: Iterable[Layer], build: Callable[..., Results]) -> list[Tensor]:
        """Replaces layers with `build(*inputs)`, which returns their outputs. Both are as in `SubgraphView.of`."""
        view = SubgraphView.of(self, layers)
        members = set(view.layers)
        with self._atomically("replace"):
            require(members, "there are no layers to replace")
            self._require_own(members)
            # If one layer gives all the outputs and comes after the rest, its place suits the new layers.
            ends = [
                layer for layer in view.layers if not any(t.consumers and t not in view.outputs for t in layer.outputs)
            ]
            last = (ends or view.layers)[-1]
            is_last = ends == [last] and all(tensor.producer is last for tensor in view.outputs)
            readers = [[reader for reader in tensor.consumers if reader not in members] for tensor in view.outputs]
            results, is_local = self._build(build, view.inputs, len(view.outputs), last)
            for old, new, own_readers in zip(view.outputs, results, readers, strict=True):
                self._reroute(old, new, own_readers)
            self._settle(list(zip(view.outputs, results, strict=True)), is_local and is_last, members)
        feeding = [tensor.producer for layer in view.layers for tensor in layer.present_inputs()]
        for layer in view.layers:
            self.erase(layer)
        remove_orphans(self, feeding)
        return results

    def _require_own(self, layers: Iterable[Layer]) -> None:
        for layer in layers:
            require(isinstance(layer, Layer) and layer in self, "the layer is not in this network")

    def _build(
        self, build: Callable[..., Results], inputs: Sequence[Tensor], count: int, before: Layer | None
    ) -> tuple[list[Tensor], bool]:
        """The results, and whether they depend on nothing but the inputs, so that the order still holds."""
        cursor, self._cursor = self._cursor, self.insert(Layer("", [], []), before)
        start = self.insert(Layer("", [], []), self._cursor)
        try:
            results = as_tensors(build(*inputs))
            added, layer = [], self.after(start)
            while layer is not None and layer is not self._cursor:
                added.append(layer)
                layer.index = before.index if before else None
                layer = self.after(layer)
        finally:
            self.erase(start)
            self.erase(self._cursor)
            self._cursor = cursor
        require(len(results) == count, f"it needs {count} tensors, but was given {len(results)}")
        self._require_tensors(results)
        known = {*inputs, *(tensor for layer in added for tensor in layer.outputs)}
        read = (*results, *(tensor for layer in added for tensor in layer.present_inputs()))
        return results, all(tensor in known or tensor.producer is None for tensor in read)

    def _set_inputs(self, layer: Layer, inputs: Sequence[Tensor | None]) -> None:
        self._on_failure(functools.partial(self.rewire, layer, layer.inputs))
        self.rewire(layer, inputs)

    def _assign(self, owner: object, attribute: str, value: object) -> None:
        self._on_failure(functools.partial(setattr, owner, attribute, getattr(owner, attribute)))
        setattr(owner, attribute, value)

    def _reroute(self, old: Tensor, new: Tensor, readers: Iterable[Layer]) -> None:
        for layer in dict.fromkeys(readers):
            if layer in self:
                self._set_inputs(layer, [new if tensor is old else tensor for tensor in layer.inputs])
        if self.is_output(old):
            self._assign(self, "outputs", [new if tensor is old else tensor for tensor in self.outputs])
            for signature in self.model.signatures:
                self._assign(
                    signature, "outputs", {key: new if t is old else t for key, t in signature.outputs.items()}
                )

    def _settle(self, swaps: Sequence[tuple[Tensor, Tensor]], is_in_order: bool, leaving: Iterable[Layer] = ()) -> None:
        """Only an edit that reaches beyond its own place needs a pass over the network."""
        if not is_in_order:
            self._on_failure(functools.partial(self.arrange, self.layers))
            self.sort()
        # The values of lists of sizes or axes decide shapes too.
        changed = {
            new
            for old, new in swaps
            if (storage(old), old.shape) != (storage(new), new.shape)
            or (old.dtype in _INDICES and (old.is_constant or old in self._evaluated))
        }
        skipped = set(leaving)
        for layer in self if changed else ():
            if layer not in skipped and not changed.isdisjoint(layer.present_inputs()):
                changed.update(self._reinfer(layer))

    def _reinfer(self, layer: Layer) -> list[Tensor]:
        """Checks a layer whose inputs have changed. Returns the outputs that change with them."""
        label = f"{layer.op} {layer.name!r}"
        require(layer.op in ops.OPERATORS, f"the input of the stand-in {label} would change")
        before = [(tensor.shape, self._evaluated.get(tensor)) for tensor in layer.outputs]
        self._on_failure(functools.partial(self._restore, layer, before))
        with self._atomically(label):
            reason = ops.refusal(layer)
            require(reason is None, reason or "")
            self._infer(layer, layer.output.shape if layer.outputs else ())
        after = [(tensor.shape, self._evaluated.get(tensor)) for tensor in layer.outputs]
        return [tensor for tensor, old, new in zip(layer.outputs, before, after, strict=True) if old != new]

    def _restore(self, layer: Layer, states: Sequence[tuple[tuple[int, ...], Tensor | None]]) -> None:
        for tensor, (shape, value) in zip(layer.outputs, states, strict=True):
            tensor.shape = shape
            if value is not None:
                self._evaluated[tensor] = value
