"""Rewrites that make a graph cheaper without changing what it computes."""

from __future__ import annotations

from ulna.ir import Graph
from ulna.optimizer.rewrites import convolve_before_resize, fold_pad, fuse_finish, fuse_norm, fuse_scale
from ulna.optimizer.rewrites.rule import apply_passes

# What changes the order of layers comes before what joins them.
PASSES = ((fold_pad.RULE, fuse_norm.RULE, *convolve_before_resize.RULES), (fuse_scale.RULE, *fuse_finish.RULES))


def rewrite(graph: Graph) -> None:
    apply_passes(graph, PASSES)
