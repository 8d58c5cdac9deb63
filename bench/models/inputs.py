"""The models' seeded inputs."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.common.tensors import Tensors
from bench.models.rows import (
    CACHE_SHAPE,
    IMAGE_SIZE,
    ODD_SIZES,
    SEQUENCE_LENGTH,
    SIGNAL_SHAPES,
    TEXT_MODELS,
    VOCABULARY_SIZE,
    Row,
)


def calibration_inputs(model: str) -> Tensors:
    """A typical batch that is never timed, for batch norms' statistics and quantisation ranges."""
    return make_inputs(Row(model, 8), seed=1)


def make_inputs(row: Row, seed: int = 0) -> Tensors:
    """Seeded inputs, in the order in which the model takes them."""
    rng = np.random.default_rng(seed)
    if row.model in TEXT_MODELS:
        return _tokens(rng, row.batch)
    if row.model == "gpt2":
        cache = rng.standard_normal((row.batch, *CACHE_SHAPE), np.float32)
        return {"token": rng.integers(VOCABULARY_SIZE, size=(row.batch, 1)), "cache": cache}
    if row.model in SIGNAL_SHAPES:
        return {"signal": _signals(rng, (row.batch, *SIGNAL_SHAPES[row.model]))}
    images = _images(rng, row.batch, *ODD_SIZES.get(row.model, (IMAGE_SIZE, IMAGE_SIZE)))
    return {"spectrogram": images[:, 0].copy()} if row.model == "whisper" else {"image": images}


def _tokens(rng: np.random.Generator, batch: int) -> Tensors:
    """Pairs of sentences. The first fills its row; the others end in padding."""
    lengths = rng.integers(SEQUENCE_LENGTH // 4, SEQUENCE_LENGTH, (batch, 1))
    lengths[0] = SEQUENCE_LENGTH
    positions = np.arange(SEQUENCE_LENGTH)
    mask = (positions < lengths).astype(np.int64)
    return {
        "input_ids": rng.integers(1, VOCABULARY_SIZE, mask.shape) * mask,
        "attention_mask": mask,
        "token_type_ids": (positions >= lengths // 2) * mask,
    }


def _signals(rng: np.random.Generator, shape: tuple[int, ...]) -> NDArray[Any]:
    """Each plane of the last two axes is one channel of an image."""
    return _images(rng, math.prod(shape[:-2]), *shape[-2:])[:, 0].reshape(shape).copy()


def _images(rng: np.random.Generator, batch: int, height: int, width: int) -> NDArray[Any]:
    """Noise at several scales: after global pooling, all white noise would look alike."""
    images = np.zeros((batch, 3, height, width))
    for cell in (1, 4, 14, 56, IMAGE_SIZE):
        cells = math.ceil(height / cell), math.ceil(width / cell)
        contrast = rng.uniform(0.2, 0.7, (batch, 3, 1, 1))
        noise = contrast * rng.standard_normal((batch, 3, *cells))
        images += noise.repeat(cell, axis=2).repeat(cell, axis=3)[..., :height, :width]
    return images.astype(np.float32)
