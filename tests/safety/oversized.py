"""Models that are past a limit, or whose tables all point at one long thing."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from ulna.network import Network


def _repeated(builder, offset, count):
    """A list that holds one table `count` times."""
    builder.Prep(4, 0)
    end = builder.Offset()
    return builder.CreateNumpyVector(np.arange(end + 4 * count - offset, end - offset, -4, dtype=np.uint32))


def shared_tables(subgraphs=1, nodes=1, tensors=1, name=b"x", entries=0, metadata=b""):
    """Each count repeats one table. The node is a RELU."""
    builder = flatbuffers.Builder()

    def table(kind, **fields):
        getattr(schema, f"{kind}Start")(builder)
        for field, value in fields.items():
            getattr(schema, f"{kind}Add{field}")(builder, value)
        return builder.EndObject()

    def listed(*offsets):
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    first, second = (builder.CreateNumpyVector(np.int32([index])) for index in (0, 1))
    tensor = table("Tensor", Shape=second, Name=builder.CreateString(name))
    node = table("Operator", Inputs=first, Outputs=second)
    lists = {"Tensors": _repeated(builder, tensor, tensors + 1), "Operators": _repeated(builder, node, nodes)}
    root = table(
        "Model",
        Version=3,
        Subgraphs=_repeated(builder, table("SubGraph", Inputs=first, Outputs=second, **lists), subgraphs),
        OperatorCodes=listed(table("OperatorCode", BuiltinCode=schema.BuiltinOperator.RELU)),
        Buffers=listed(table("Buffer"), table("Buffer", Data=builder.CreateByteVector(metadata))),
        Metadata=_repeated(builder, table("Metadata", Name=builder.CreateString("m"), Buffer=1), entries),
    )
    builder.Finish(root, b"TFL3")
    return bytes(builder.Output())


def one_layer(shape):
    net = Network()
    net.output(*net.stand_in("TANH", [net.input(shape)], [net.tensor(shape)]))
    return net.to_tflite()


def long_range():
    net = Network()
    net.output(*net.stand_in("RANGE", [0, 2**30, 1], [net.tensor((1,), "int32")]))
    return net.to_tflite()


def nested(depth, recursive=False):
    graphs = [net := Network(), *(net.subgraph() for _ in range(depth))]
    for caller, callee in zip(graphs, [*graphs[1:], graphs[-1] if recursive else None], strict=True):
        flag = caller.input((1,), "bool")
        if callee is None:
            caller.output(caller.logical_not(flag))
        else:
            branches = {"then_subgraph_index": callee, "else_subgraph_index": callee}
            caller.output(*caller.stand_in("IF", [flag, flag], [caller.tensor((1,), "bool")], **branches))
    return net.to_tflite()


def shared_options(count=1500):
    """Custom options whose entries all hold one list, whose items all hold one list."""
    builder = flexbuffers.Builder()
    with builder.Map():
        builder.Key("first")
        with builder.Vector():
            builder.TypedVectorFromElements(range(count))
            builder._stack += builder._stack[-1:] * count
        outer = builder._stack[-1]
        for number in range(count):
            builder.Key(str(number))
            builder._stack.append(outer)
    net, options = Network(), bytes(builder.Finish())
    net.output(*net.stand_in("MaxPool3D", [net.input((1,))], [net.tensor((1,))], custom_options=options))
    return net.to_tflite()
