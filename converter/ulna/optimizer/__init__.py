"""Passes over a graph: shape inference, partitioning and rewrites."""
