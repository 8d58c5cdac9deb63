"""Ways to compare the outputs of models that amplify rounding."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cases import Tensors

RATE, WINDOW, HOP, BANDS = 24_000, 1024, 256, 80
# What is this far below the expected bands' 90th percentile counts as silence. Their peak would
# not do, as it is a burst that differs between runtimes.
RANGE_DB = 40


def cosine_distance(actual: Tensors, expected: Tensors) -> float:
    """One less the lowest cosine between two vectors along the last axis."""
    a, b = (np.concatenate([it[name] for name in expected]) for it in (actual, expected))
    lengths = np.linalg.norm(a, axis=-1) * np.linalg.norm(b, axis=-1)
    return float(1 - ((a * b).sum(-1) / lengths).min())


def mel_distance(actual: Tensors, expected: Tensors) -> float:
    """The mean difference in dB between two waveforms' mel spectrograms, aligned in time.

    Rounding can move a sound's duration by a frame, which would shift all that follows. Lengths
    that differ by over a twentieth, and samples that are not finite, give an infinite distance.
    """
    ours, theirs = actual["waveform"].ravel(), expected["waveform"].ravel()
    if abs(ours.size / theirs.size - 1) > 0.05 or not np.isfinite(ours).all():
        return math.inf
    a, b = _log_mel(ours), _log_mel(theirs)
    a, b = (np.maximum(it, np.percentile(b, 90) - RANGE_DB) for it in (a, b))
    return _warped_mean(np.abs(a[:, None] - b).mean(-1))


def _log_mel(sound: NDArray[Any]) -> NDArray[Any]:
    frames = np.lib.stride_tricks.sliding_window_view(sound, WINDOW)[::HOP]
    power = np.abs(np.fft.rfft(frames * np.hanning(WINDOW))) ** 2
    mels = np.log1p(np.fft.rfftfreq(WINDOW, 1 / RATE) / 700)
    places = mels / mels[-1] * (BANDS + 1)
    bands = power @ np.maximum(0, 1 - np.abs(places[:, None] - np.arange(1, BANDS + 1)))
    return np.asarray(10 * np.log10(bands + 1e-20))


def _warped_mean(costs: NDArray[Any]) -> float:
    """Dynamic time warping: the cheapest monotonic path's cost, for each frame."""
    previous = [0.0] + [math.inf] * costs.shape[1]
    for row in costs.tolist():
        totals = [math.inf]
        for column, cost in enumerate(row):
            totals.append(cost + min(previous[column], previous[column + 1], totals[-1]))
        previous = totals
    return previous[-1] / int(max(costs.shape))
