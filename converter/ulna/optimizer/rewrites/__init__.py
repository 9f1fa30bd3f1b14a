"""Rewrites that make a graph cheaper without changing what it computes."""

from __future__ import annotations

from ulna.optimizer.rewrites import (
    broadcasts,
    clamps,
    conversions,
    convolve_before_resize,
    dilation,
    fold_affine,
    fold_pad,
    fuse_finish,
    fuse_norm,
    fuse_scale,
    fuse_softmax,
    move_transposes,
    reshapes,
    transposes,
)
from ulna.optimizer.rewrites.rule import Pass
from ulna.optimizer.rewrites.siblings import merge_equal_siblings

_SIMPLIFY: tuple[Pass, ...] = (
    (
        *reshapes.RULES,
        transposes.REMOVE,
        transposes.MERGE,
        conversions.RULE,
        broadcasts.RULE,
        clamps.RULE,
        move_transposes.RULE,
        move_transposes.BEFORE_PAD,
        dilation.RULE,
    ),
    merge_equal_siblings,
)
_FOLD = (transposes.AS_RESHAPE, *reshapes.RULES, fold_affine.RULE)

# These leave a graph that any interpreter runs.
PORTABLE_PASSES: tuple[Pass, ...] = (*_SIMPLIFY, (*_FOLD, fold_pad.AS_SAME, clamps.AS_ACTIVATION))
# What changes the order of layers comes before what joins them.
NATIVE_PASSES: tuple[Pass, ...] = (
    *_SIMPLIFY,
    (*_FOLD, fold_pad.RULE, fuse_norm.RULE, *convolve_before_resize.RULES),
    (fuse_softmax.RULE, fuse_scale.RULE, *fuse_finish.RULES, fuse_finish.GAINS, clamps.AS_BOUNDS),
)
