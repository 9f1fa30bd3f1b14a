"""The Python side of the delegate: reads the host's graph, compiles it, and answers with a plan."""
