"""Rewrites that make a graph cheaper without changing what it computes."""

from __future__ import annotations

from ulna.ir import Graph
from ulna.optimizer.rewrites import fold_pad, fuse_finish
from ulna.optimizer.rewrites.rule import apply_rules

RULES = (fold_pad.RULE, *fuse_finish.RULES)


def rewrite(graph: Graph) -> None:
    apply_rules(graph, RULES)
