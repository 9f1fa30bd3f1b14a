"""Ulna: a TFLite delegate that compiles whole subgraphs."""
