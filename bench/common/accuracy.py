"""How far an engine's outputs are from the expected ones."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.common.tensors import Tensors

# The largest error allowed at each precision, relative to the reference's largest value.
TOLERANCES = {"f32": 1e-4, "tf32": 2e-2, "f16": 2e-2, "bf16": 2e-2}
# How far two vectors' lengths may differ, as a share, where they are compared by their cosine.
LENGTH_TOLERANCE = 0.1


def is_comparable(output: NDArray[Any] | None, reference: NDArray[Any]) -> bool:
    if output is None or output.shape != reference.shape:
        return False
    return bool(np.isfinite(output).all() and np.isfinite(reference).all())


def relative_error(actual: Tensors, expected: Tensors) -> float:
    """The worst error over the largest expected value.

    It is infinite if an output is missing or has the wrong shape, if either side is not finite, or
    if an output that should be all zeros is not.
    """
    worst = 0.0
    for name, reference in expected.items():
        if not is_comparable(actual.get(name), reference):
            return math.inf
        difference = float(np.abs(actual[name].astype(np.float64) - reference).max(initial=0))
        if difference > 0:
            largest = float(np.abs(reference).max())
            worst = max(worst, difference / largest if largest > 0 else math.inf)
    return worst


def cosine_distance(actual: Tensors, expected: Tensors) -> float:
    """One less the lowest cosine between two vectors along the last axis.

    A cosine ignores scale, so the distance is infinite if two vectors' lengths differ much.
    """
    if not all(is_comparable(actual.get(name), it) for name, it in expected.items()):
        return math.inf
    ours, theirs = (np.concatenate([it[name] for name in expected]) for it in (actual, expected))
    our_lengths, their_lengths = (np.linalg.norm(it, axis=-1) for it in (ours, theirs))
    if not np.allclose(our_lengths, their_lengths, rtol=LENGTH_TOLERANCE, atol=0):
        return math.inf
    return float(1 - ((ours * theirs).sum(-1) / (our_lengths * their_lengths)).min())
