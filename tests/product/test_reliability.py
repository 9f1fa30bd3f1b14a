"""The delegate lives in someone else's process: faults, threads, forks and memory."""

import ctypes
import json
import os
import platform
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ulna
from product.support import (
    assert_close,
    assert_same_bits,
    converted,
    delegated,
    foreign,
    run,
    run_python,
    saved,
    small_network,
    split_network,
    stock,
    strict,
    weights,
)
from ulna.delegate import host, planner
from ulna.network import Network

IMAGE = weights(1, 9, 9, 4)
PRELUDE = """
import json, os, sys, time
from product.support import *
from ulna.tools.machine import private_memory
BIG = (1, 96, 96, 4)
def threads():
    return len(os.listdir("/proc/self/task"))
"""


def raising(error):
    def function(*arguments):
        raise error

    return function


@pytest.mark.parametrize(("module", "name"), [(host, "compile_graph"), (planner, "refusal"), (host, "HostReader")])
def test_a_compiler_fault_means_fallback_and_one_line(monkeypatch, capfd, module, name):
    monkeypatch.setattr(module, name, raising(ZeroDivisionError("two\nlines")))
    assert_close(run(delegated(split_network()), weights(2, 6)), run(stock(split_network()), weights(2, 6)))
    [line] = [line for line in capfd.readouterr().err.splitlines() if "XNNPACK" not in line]
    assert line.startswith("ulna: the interpreter runs") and "ZeroDivisionError: two\\nlines" in line


def test_a_fault_in_one_partition_spares_the_other(monkeypatch, capfd):
    compile_graph = host.compile_graph
    monkeypatch.setattr(
        host, "compile_graph", lambda g, tier: compile_graph(g, tier) if g.inputs[0].name == "x" else 1 / 0
    )
    ours = delegated(split_network(), logging_severity="info")
    assert_close(run(ours, weights(2, 6)), run(stock(split_network()), weights(2, 6)))
    assert "1 of 3 nodes" in capfd.readouterr().err


@pytest.mark.parametrize("on_resize", [False, True])
def test_keyboard_interrupt_reaches_the_user(monkeypatch, on_resize):
    ours = strict(small_network())
    with monkeypatch.context() as patch:
        patch.setattr(host, "compile_graph", raising(KeyboardInterrupt()))
        with pytest.raises(KeyboardInterrupt):
            try:
                run(ours, weights(2, 9, 9, 4)) if on_resize else delegated(small_network())
            finally:
                # Python delivers it at its next call.
                weights(1)
    assert_close(run(ours, IMAGE), run(stock(small_network()), IMAGE))


def test_an_unconverted_model_without_a_compiler_names_convert(remove_compiler, capfd):
    remove_compiler()
    assert_close(run(delegated(small_network()), IMAGE), run(stock(small_network()), IMAGE))
    [line] = [line for line in capfd.readouterr().err.splitlines() if "XNNPACK" not in line]
    assert "`ulna convert`" in line


def test_a_converted_model_never_imports_the_package(tmp_path):
    code = """
import sys
from ai_edge_litert.interpreter import Interpreter, load_delegate
delegate = load_delegate(sys.argv[1], {"disable-tflite-runtime-fallback": "true"})
interpreter = Interpreter(sys.argv[2], experimental_delegates=[delegate])
interpreter.allocate_tensors()
interpreter.invoke()
print("ulna" in sys.modules)
"""
    path = saved(small_network(), tmp_path)
    assert run_python(code, ulna.library_path(), converted(path)).stdout == "False\n"
    assert run_python(code, ulna.library_path(), path).stdout == "True\n"


def test_compiling_imports_only_numpy_and_cffi():
    code = "import sys; before = set(sys.modules); import ulna.delegate.entry; print(*set(sys.modules) - before)"
    packages = {name.partition(".")[0] for name in run_python(code).stdout.split()}
    assert {name for name in packages - sys.stdlib_module_names if name[0] != "_"} <= {"ulna", "numpy", "cffi"}


@pytest.mark.parametrize("shared", [False, True])
def test_interpreters_on_several_threads(shared):
    delegate = ulna.load_delegate(disable_tflite_runtime_fallback=True) if shared else None

    def work(seed):
        net = small_network(seed=seed)
        for _ in range(4):
            ours = delegated(net, 2, delegate) if shared else strict(net, 2)
            for size in (9, 40, 9):
                image = weights(1, size, size, 4, seed=seed)
                assert_close(run(ours, image), run(stock(net), image))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(8)))


def test_one_delegate_serves_a_succession_of_different_models():
    """Their contexts tend to land at one address."""
    delegate = ulna.load_delegate(disable_tflite_runtime_fallback=True)
    for seed in range(20):
        net = small_network(seed=seed, stride=1 + seed % 3)
        assert_close(run(delegated(net, delegate=delegate), IMAGE), run(stock(net), IMAGE))


def test_the_thread_count_follows_the_interpreter_and_idle_workers_sleep():
    code = """
image, counts, keep = weights(*BIG), [], []
for interpreter_threads, option in ((1, 0), (3, 0), (1, 2), (3, 1)):
    before = threads()
    keep.append(strict(small_network(BIG), interpreter_threads, number_of_threads=option))
    run(keep[-1], image)
    counts.append(threads() - before + 1)
time.sleep(0.3)
run(keep[1], image)
start = time.process_time()
time.sleep(1)
print(json.dumps([counts, time.process_time() - start]))
"""
    counts, idle_cpu = json.loads(run_python(PRELUDE + code).stdout)
    assert counts == [min(count, len(os.sched_getaffinity(0))) for count in (1, 3, 2, 1)]
    assert idle_cpu < 0.005


def test_invoke_works_after_a_fork_in_mid_use():
    code = """
import signal, threading
image = weights(*BIG)
ours, busy, done = strict(small_network(BIG), 2), strict(small_network(BIG), 2), False
expected = run(ours, image)
run(busy, image)
def keep_busy():
    while not done:
        busy.invoke()
thread = threading.Thread(target=keep_busy, daemon=True)
thread.start()
for _ in range(10):
    run(ours, image)
    if (child := os.fork()) == 0:
        signal.alarm(20)
        assert_same_bits(run(ours, image), expected)
        # The wrapper would refuse, since a thread that the child lacks is inside it.
        busy._interpreter.Invoke()
        assert_same_bits([busy.get_tensor(busy.get_output_details()[0]["index"])], expected)
        del ours
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
done = True
thread.join()
"""
    run_python(PRELUDE + code)


@pytest.mark.parametrize(
    ("cycle", "count"),
    [
        ("ours.invoke()", 10_000),
        ("run(strict(stored, 2), image)", 1000),
        ("run(strict(path, 2), image)", 300),
        ("run(ours, weights(1, 60 - step // 40, 41 - step % 40, 4))", 1000),
    ],
)
def test_memory_and_threads_stay_flat(tmp_path, cycle, count):
    code = f"""
path, stored = map(Path, sys.argv[1:])
image, ours = weights(1, 40, 40, 4), strict(path, 2)
run(ours, image)
for step in range({count} + 400):
    # Python's own pools take that long to fill.
    if step == 400:
        before = private_memory(), threads()
    {cycle}
print(json.dumps([private_memory() - before[0], threads() - before[1]]))
"""
    path = saved(small_network((1, 40, 40, 4)), tmp_path)
    memory, threads = json.loads(run_python(PRELUDE + code, path, converted(path)).stdout)
    assert memory < 300_000 and threads <= 0


def test_a_new_shape_shares_the_packed_weights():
    code = """
net = Network()
net.output(net.fully_connected(net.input((1, 2048)), weights(2048, 2048)))
ours = strict(net)
run(ours, weights(1, 2048))
before = private_memory()
for rows in (2, 3, 7, 16, 33):
    run(ours, weights(rows, 2048))
print(private_memory() - before)
"""
    assert int(run_python(PRELUDE + code).stdout) < 2048 * 2048 * 4 / 4


def test_destruction_in_any_order_and_at_exit():
    code = """
image = weights(*BIG)
early = strict(small_network(BIG), 2)
expected = run(early, image)
early._delegates[0].__del__()
assert_same_bits(run(early, image), expected)
del early
late = strict(small_network(BIG), 2)
late.cycle = late
run(late, image)
"""
    assert run_python(PRELUDE + code).stderr == ""


def test_buffers_may_move_between_calls():
    """The first input is not the delegate's, so resizing it moves the arena and leaves the program as it is."""
    net = Network()
    net.output(foreign(net, net.input((1, 3))), net.tanh(net.input((5, 7))))
    ours, addresses = delegated(net), set()
    for size in (3, 100_000, 3_000_000):
        inputs = np.zeros((1, size)), weights(5, 7, seed=size)
        assert_close(run(ours, *inputs)[1:], [np.tanh(inputs[1])])
        addresses.add(ours.tensor(ours.get_input_details()[1]["index"])().ctypes.data)
    assert len(addresses) > 1 and "DELEGATE" in [node["op_name"] for node in ours._get_ops_details()]


def test_the_floating_point_mode_neither_matters_nor_changes():
    image, libm = weights(1, 96, 96, 4), ctypes.CDLL("libm.so.6")
    expected = run(strict(small_network(image.shape), 2), image)
    assert np.float32(2e-38) / np.float32(8) > 0
    ours, downward = strict(small_network(image.shape), 2), {"x86_64": 0x400}.get(platform.machine(), 0x800000)
    libm.fesetround(downward)
    try:
        assert_same_bits(run(ours, image), expected)
        assert np.signbit(np.float32(1) - np.float32(1))
    finally:
        libm.fesetround(0)
