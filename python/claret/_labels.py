"""Outputs that a model declares as text or as maps. The device computes them as numbers."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native

Shape = list[int | str | None]


class Texts:
    """An output of text, which is computed as positions among `texts`."""

    def __init__(self, texts: list[str]) -> None:
        self._texts = np.array(texts, object)

    def declared(self, shape: Shape) -> tuple[str, Shape]:
        """Its type and shape, given those positions' shape."""
        return "tensor(string)", shape

    def applied(self, positions: ArrayLike) -> NDArray[np.object_]:
        """An array of `str`."""
        return np.asarray(self._texts[np.asarray(positions)], object)


class Keys:
    """An output of ZipMap, which is computed as a matrix with a column for each of `keys`."""

    def __init__(self, keys: list[Any]) -> None:
        self._keys = keys

    def declared(self, shape: Shape) -> tuple[str, Shape]:
        """Its type, and the empty shape of any sequence."""
        key = "string" if any(isinstance(key, str) for key in self._keys) else "int64"
        return f"seq(map({key},tensor(float)))", []

    def applied(self, matrix: ArrayLike) -> list[dict[Any, float]]:
        """A `dict` for each row."""
        return _native.maps(self._keys, np.asarray(matrix, np.float32).ravel())


def labels_of(kind: str, items: list[Any]) -> Texts | Keys:
    """What the native module describes so."""
    return Texts(items) if kind == "texts" else Keys(items)
