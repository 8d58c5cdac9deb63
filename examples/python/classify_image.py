#!/usr/bin/env python3
"""Names what is in each picture, with an ONNX classifier whose input is `[batch, c, h, w]`.

pip install pillow
classify_image.py resnet18.onnx cat.jpg --labels imagenet.txt
"""

import argparse
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

import claret as ort

IMAGENET_SIDE = 224
IMAGENET_MEAN, IMAGENET_STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def read_image(path: Path, channels: int, height: int, width: int) -> NDArray[np.float32]:
    """The middle of the picture, upright, as `[channels, height, width]` from 0 to 1."""
    with Image.open(path) as file:
        image = ImageOps.exif_transpose(file)
    if image.mode.startswith("I;16"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    image = ImageOps.fit(image.convert("L" if channels == 1 else "RGB"), (width, height))
    return np.asarray(np.atleast_3d(np.asarray(image)) / 255, np.float32).transpose(2, 0, 1)


def to_probabilities(scores: NDArray[np.float32]) -> NDArray[np.float32]:
    """Some models end with a softmax, and others leave it out."""
    if scores.min() < 0 or not np.isclose(scores.sum(), 1, atol=1e-3):
        scores = np.exp(scores - scores.max())
        scores /= scores.sum()
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("images", type=Path, nargs="+")
    parser.add_argument("--labels", type=Path, help="a text file with one class to a line")
    parser.add_argument("--mean", type=float, nargs="+", help="default: ImageNet's, or 0 for grey")
    parser.add_argument("--std", type=float, nargs="+", help="default: ImageNet's, or 1 for grey")
    parser.add_argument("--top", type=int, default=3)
    options = parser.parse_args()

    session = ort.InferenceSession(options.model)
    port = session.get_inputs()[0]
    channels, height, width = (n if isinstance(n, int) else IMAGENET_SIDE for n in port.shape[1:])
    channels = min(channels, 3)
    mean = np.array(options.mean or (IMAGENET_MEAN if channels == 3 else [0]), np.float32)
    std = np.array(options.std or (IMAGENET_STD if channels == 3 else [1]), np.float32)
    labels = options.labels and options.labels.read_text("utf-8-sig").splitlines()

    for path in options.images:
        image = (read_image(path, channels, height, width) - mean[:, None, None]) / std[
            :, None, None
        ]
        probabilities = to_probabilities(session.run(None, {port.name: image[None]})[0].ravel())
        print(path)
        for index in np.argsort(-probabilities)[: options.top]:
            print(f"  {probabilities[index]:6.1%}  {labels[index] if labels else index}")


if __name__ == "__main__":
    main()
