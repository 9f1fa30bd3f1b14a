"""The registry, what backends may answer, the edges between them, and running the result."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import ulna
from frontend.support import run_reference
from library.support import assert_close, assert_sound, conv, feed, network, operators
from library.toy import Toy, substitution
from ulna import DType, Failure, Outcome
from ulna.backends.edges import add_conversions


def chain():
    return network(lambda n, x: n.tanh(n.neg(n.sin(conv(n, x)))))


def optimized(net, *backends, tolerance=1e-4):
    result, inputs = ulna.optimize(net, backends), feed(net)
    assert_sound(result.network)
    assert_close(result.run(*inputs), run_reference(net.to_tflite(), *inputs), tolerance)
    return result


def backends_of(net, result):
    return " ".join(result.assignments[layer.id] for layer in net)


@pytest.fixture
def registered():
    yield ulna.register_backend(Toy)
    ulna.deregister_backend("toy")


def test_registry(registered):
    assert {"native", "reference", "tflite", "toy"} <= set(ulna.backend_names())
    assert operators(optimized(chain(), "toy").network) == "Ulna.toy"
    with pytest.raises(ulna.UlnaError, match="already is a backend 'toy'"):
        ulna.register_backend(Toy)


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        (lambda: ulna.optimize(chain(), ["toy"]), "no backend 'toy'; there are native, reference, tflite"),
        (lambda: ulna.deregister_backend("toy"), "no backend 'toy'"),
        (lambda: ulna.register_backend(Toy()), "not a subclass"),
        (lambda: ulna.register_backend(ulna.Backend), "needs a name"),
        (lambda: ulna.optimize(chain(), [Toy("a,b")]), "needs a name"),
        (lambda: ulna.optimize(chain(), ["native", ulna.NativeBackend()]), "only once"),
        (lambda: ulna.NativeBackend("mmx"), "'mmx' names no tier"),
    ],
)
def test_mistakes_with_backends(mistake, complaint):
    with pytest.raises(ulna.UlnaError, match=complaint):
        mistake()


def test_backends_are_tried_in_order():
    net = chain()
    text = str(net)
    result = optimized(net, Toy("a", "SIN"), Toy("b", "SIN NEG"), Toy("c", "CONV_2D"))
    assert backends_of(net, result) == "c a b tflite"
    assert operators(result.network) == "Ulna.c Ulna.a Ulna.b TANH"
    assert result.refusals[net.layers[2].id] == {"a": "not for toys"}
    assert len(result.warnings) == 1 and "TANH" in result.warnings[0] and "c: not for toys" in result.warnings[0]
    assert result.errors == [] and str(net) == text
    drawing = result.to_dot()
    assert len({line.rpartition("fillcolor=")[2] for line in drawing.splitlines() if "fillcolor=" in line}) == 4


def test_the_interpreter_may_be_preferred():
    result = optimized(net := chain(), Toy(takes="SIN"), "tflite", "native")
    assert (backends_of(net, result), result.warnings) == ("tflite toy tflite tflite", [])


def test_the_reference_backend_fuses_nothing():
    net = network(lambda n, x: n.sin(n.relu(n.add(n.mul(conv(n, x), 2), x))))

    def steps(backend):
        return {event.name.split()[0] for event in optimized(net, backend).profile(*feed(net))[:-2]}

    assert steps("reference") == {"CONV_2D", "MUL", "ADD", "RELU", "SIN"}
    assert steps("native") == {"CONV_2D", "SIN"}


def test_failed_and_untouched_parts_pass_on():
    def answer(graph):
        first, second, third, last = graph
        return Outcome([substitution(graph, [first]), substitution(graph, [last])], [Failure([second], "no")], [third])

    result = optimized(net := chain(), toy := Toy(answer=answer), "native")
    assert backends_of(net, result) == "toy native native toy"
    assert len(toy.offered) == 1 and result.errors == []
    assert len(result.warnings) == 1 and "toy could not compile SIN" in result.warnings[0]


# Only the toy's `compile` would know this operator.
PRIVATE = ulna.Rule(
    ("SIN",),
    ("NEG",),
    lambda *match: None,
    lambda net, sine, negation: net.replace([sine, negation], lambda x: net.stand_in("Own", [x], [x.like()])),
)


def test_a_failed_part_passes_on_as_it_was_before_the_rewrites():
    def answer(graph):
        parts = [substitution(graph, [layer]) for layer in graph if layer.op != "Own"]
        return Outcome(parts, [Failure([layer], "no") for layer in graph if layer.op == "Own"])

    result = optimized(net := chain(), toy := Toy(answer=answer, rewrites=[[PRIVATE]]), "native")
    assert toy.offered[0] == "CONV_2D Own TANH"
    assert backends_of(net, result) == "toy toy native toy"


def around_the_middle(graph):
    first, *middle, last = graph
    return Outcome([substitution(graph, [first, last])], untouched=middle)


def without_inputs(graph):
    return Outcome([ulna.Substitution(ulna.SubgraphView.whole(graph)._replace(inputs=[]), b"")])


@pytest.mark.parametrize(
    ("faults", "complaint"),
    [
        ({"answer": around_the_middle}, "cycle"),
        ({"answer": lambda graph: Outcome()}, "each layer"),
        ({"answer": lambda graph: Outcome([substitution(graph, graph)], untouched=graph.layers[:1])}, "each layer"),
        ({"answer": without_inputs}, "inputs and the outputs"),
        ({"answer": lambda graph: Outcome([substitution(graph, graph)._replace(payload="text")])}, "bytes"),
        ({"answer": lambda graph: 1 / 0}, "ZeroDivisionError"),
        ({"takes": lambda layer: {}[layer.op]}, "KeyError"),
        ({"rewrites": [lambda net: [net.remove(layer) for layer in net.layers]]}, "left an output"),
        ({"rewrites": [[ulna.LayerRule(("SIN",), lambda *match: None, lambda *match: None)]]}, "never finish"),
    ],
)
def test_a_faulty_backend_is_an_error_and_the_network_still_runs(faults, complaint):
    result = optimized(net := chain(), Toy(**faults), "native")
    assert backends_of(net, result) == "native native native native"
    assert result.errors and all(complaint in error for error in result.errors)


def test_layers_around_a_foreign_one_are_not_joined():
    result = optimized(network(lambda n, x: n.add(y := n.sin(x), n.neg(y))), Toy(takes="SIN ADD"))
    assert operators(result.network) == "Ulna.toy NEG Ulna.toy"


FIRST, EITHER = {"layouts": ("NCHW",)}, {"layouts": ("NCHW", "NHWC")}
HALF, BOTH = {"types": (DType.FLOAT16,)}, {"types": (DType.FLOAT16, DType.FLOAT32)}


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ({}, {}, "Ulna.a Ulna.b"),
        (EITHER | BOTH, EITHER | BOTH, "Ulna.a Ulna.b"),
        (FIRST, {}, "TRANSPOSE Ulna.a TRANSPOSE Ulna.b"),
        (FIRST, FIRST, "TRANSPOSE Ulna.a Ulna.b TRANSPOSE"),
        (FIRST, EITHER, "TRANSPOSE Ulna.a Ulna.b"),
        (EITHER, FIRST, "Ulna.a Ulna.b TRANSPOSE"),
        (HALF, BOTH, "CAST Ulna.a Ulna.b"),
        (HALF, FIRST, "CAST Ulna.a CAST TRANSPOSE Ulna.b TRANSPOSE"),
        (FIRST | HALF, HALF, "CAST TRANSPOSE Ulna.a TRANSPOSE Ulna.b CAST"),
    ],
)
def test_an_edge_is_shared_or_converted(first, second, expected):
    backends = {"a": Toy("a", "SIN", **first), "b": Toy("b", "NEG", **second)}
    result = optimized(network(lambda n, x: n.neg(n.sin(x))), *backends.values(), tolerance=2e-3)
    assert operators(result.network) == expected
    once = result.network.to_tflite()
    add_conversions(result.network, backends)
    assert result.network.to_tflite() == once


def test_readers_share_a_conversion_and_others_keep_full_precision():
    net = network(lambda n, x: [y := n.sin(x), n.neg(y), n.abs(y)])
    result = optimized(net, Toy("a", "SIN", **BOTH), Toy("b", "NEG", **HALF), Toy("c", "ABS", **HALF), tolerance=2e-3)
    assert operators(result.network).count("CAST") == 3
    assert_close(result.run(*feed(net))[:1], [np.sin(*feed(net))], 1e-6)


def test_bytes_may_change_their_sign():
    net, toy = network(conv, dtype="int8"), Toy(types=[DType.UINT8])
    result = optimized(net, toy)
    assert operators(result.network) == "QUANTIZE Ulna.toy QUANTIZE"
    assert toy.loaded[0].inputs[0].quantization.zero_point == net.inputs[0].quantization.zero_point + 128
    np.testing.assert_array_equal(result.run(*feed(net)), run_reference(net.to_tflite(), *feed(net)))


def test_precompiled_layers_are_saved_as_custom_operators(tmp_path):
    net, toy = chain(), Toy(takes="SIN", **FIRST)
    result = optimized(net, toy, "native")
    result.save(path := tmp_path / "model.tflite")
    assert toy.loaded[0].payload in path.read_bytes()
    with pytest.raises(RuntimeError, match=r"unresolved custom op: Ulna\.native"):
        Interpreter(str(path)).allocate_tensors()
    loaded = ulna.Network.load(path)
    np.testing.assert_array_equal(loaded.run(*feed(net), backends=[toy]), result.run(*feed(net)))
    with pytest.raises(ulna.UlnaError, match="no backend 'toy'"):
        loaded.run(*feed(net))


def test_a_native_layer_refers_to_the_weights_and_is_guarded():
    net = network(lambda n, x: conv(n, x, 64), (1, 4, 4, 64))
    filters, compiled = net.layers[0].input(1).data, ulna.optimize(net).network
    assert len(compiled.layers[0].custom_options) < filters.nbytes / 10
    saved, options = compiled.to_tflite(), compiled.layers[0].custom_options
    for old, new in (
        (filters.tobytes(), (-filters).tobytes()),
        (options, options[:-3] + bytes(3)),
        (b'"guard"', b'"gourd"'),
    ):
        with pytest.raises(ulna.UlnaError, match="damaged"):
            ulna.Network.load(saved.replace(old, new)).run(*feed(net))


def test_a_backend_adds_events_to_a_profile():
    result = optimized(net := chain(), Toy(takes="CONV_2D"), Toy("other", "SIN"))
    events = result.profile(*feed(net))
    assert [event[:2] for event in events] == [
        ("toy", "play"),
        ("toy", "Ulna.toy"),
        ("other", "play"),
        ("other", "Ulna.other"),
        ("tflite", "interpreter"),
    ]
    assert 0 < events[0].seconds <= events[1].seconds and events[0].layer == result.network.layers[0].id


@pytest.mark.parametrize(
    ("execute", "error", "complaint"),
    [
        (lambda inputs, profile: [inputs[0][0]], ulna.UlnaError, r"returned \(float32\[6, 7, 4\]\), not"),
        (lambda inputs, profile: [inputs[0].astype(float)], ulna.UlnaError, "float64"),
        (lambda inputs, profile: [np.negative(inputs[0], out=inputs[0])], ValueError, "read-only"),
        (lambda inputs, profile: {}["key"], KeyError, "key"),
    ],
)
def test_an_executors_fault_reaches_the_caller(execute, error, complaint):
    result = ulna.optimize(net := chain(), [Toy(load=lambda layer: execute)])
    with pytest.raises(error, match=complaint):
        result.run(*feed(net))


@pytest.mark.parametrize(
    "backends",
    [["native"], ["reference"], ["tflite"], [Toy(takes="ADD"), "native"]],
    ids=lambda chosen: "+".join(getattr(each, "name", each) for each in chosen),
)
def test_variables_last_across_runs_signatures_and_partitions(backends):
    net = ulna.Network()
    start, peek = net.subgraph(), net.subgraph()
    start.assign_variable(start.var_handle(shared_name="total"), [10.0])
    net.stand_in("CALL_ONCE", [], [], init_subgraph_index=start)
    handle = net.var_handle(shared_name="total")
    net.assign_variable(handle, net.add(net.read_variable(handle, shape=(1,)), net.input((1,))))
    net.output(net.neg(net.read_variable(handle, shape=(1,))))
    peek.output(peek.read_variable(peek.var_handle(shared_name="total"), shape=(1,)))
    peek.signature("peek")
    result, other = (ulna.optimize(net, backends) for _ in range(2))
    assert result.assignments[net.layers[2].id] == backends[-1]
    assert [result.run([4]), result.run([4]), other.run([1]), result.run(signature="peek")] == [
        [-14],
        [-18],
        [-11],
        [18],
    ]


def test_a_loop_runs_precompiled_layers():
    net = ulna.Network()
    condition, body = net.subgraph(), net.subgraph()
    condition.output(condition.less(condition.input(()), 100))
    body.output(body.mul(body.input(()), 3))
    loop = {"cond_subgraph_index": condition, "body_subgraph_index": body}
    net.output(*net.stand_in("WHILE", [net.input(())], [net.tensor(())], **loop))
    result = ulna.optimize(net, [Toy(takes="MUL"), "native"])
    assert [operators(graph) for graph in result.network.model.graphs] == ["WHILE", "Ulna.native", "Ulna.toy"]
    assert (result.run(2), result.warnings) == ([162], [])


def test_shapes_that_only_the_interpreter_knows_stay_with_it():
    net = ulna.Network()
    x = net.sin(net.input((1, -1)))
    options = {"options_table": "ReverseSequenceOptions", "seq_dim": 1, "batch_dim": 0}
    [y] = net.stand_in("REVERSE_SEQUENCE", [x, [1]], [net.tensor((1, 1))], **options)
    net.output(net.reshape(net.neg(y), net.shape(y)))
    assert backends_of(net, ulna.optimize(net)) == "native tflite native folded native"
    result = ulna.optimize(net, shapes=[(1, 3)])
    assert backends_of(net, result) == "native tflite tflite tflite tflite"
    assert_close(result.run([[1, 2, 3]]), [-np.sin(np.float32([[1, 2, 3]]))])


def test_shapes_that_depend_on_values_stay_with_the_interpreter():
    net = ulna.Network()
    [found] = net.stand_in("WHERE", [net.greater(net.input((4,)), 0)], [net.tensor((1, 1), "int64")])
    net.output(net.neg(found), net.shape(found))
    assert [values.tolist() for values in net.run([0, 1, 1, 0])] == [[[-1], [-2]], [2, 1]]


def test_threads_may_share_a_result():
    result = ulna.optimize(net := chain(), [Toy(takes="SIN"), ulna.NativeBackend(threads=2)])
    feeds = [feed(net, seed) for seed in range(16)]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal([*pool.map(lambda f: result.run(*f), feeds)], [result.run(*f) for f in feeds])
