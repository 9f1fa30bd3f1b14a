import sys

import pytest

from ulna.delegate import host


@pytest.fixture
def compiles(monkeypatch):
    """The input shapes of every graph that the delegate compiles."""
    shapes, compile_graph = [], host.compile_graph

    def counted(graph, tier):
        shapes.append([tensor.shape for tensor in graph.inputs])
        return compile_graph(graph, tier)

    monkeypatch.setattr(host, "compile_graph", counted)
    return shapes


@pytest.fixture
def remove_compiler(monkeypatch):
    """Call it to make the delegate's import fail, as it does on a device."""
    return lambda: monkeypatch.setitem(sys.modules, "ulna.delegate.entry", None)
