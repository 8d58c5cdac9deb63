"""Networks that make images: diffusion's U-Net and decoder, and super-resolution."""

import itertools
from typing import Any

import torch
from torch import nn

LATENT_CHANNELS = 4
GROUPS = 32


def _normed_convolution(inputs: int, outputs: int) -> Any:
    return nn.Sequential(
        nn.GroupNorm(GROUPS, inputs), nn.SiLU(), nn.Conv2d(inputs, outputs, 3, padding=1)
    )


def _upsampler(width: int) -> Any:
    return nn.Sequential(nn.Upsample(scale_factor=2.0), nn.Conv2d(width, width, 3, padding=1))


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first = _normed_convolution(inputs, outputs)
        self.second = _normed_convolution(outputs, outputs)
        self.skip = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)

    def forward(self, x: Any) -> Any:
        return self.skip(x) + self.second(self.first(x))


class PixelAttention(nn.Module):
    """Self-attention in which each pixel is a token."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.features = heads, width // heads
        self.norm = nn.GroupNorm(GROUPS, width)
        self.project = nn.Linear(width, 3 * width)
        self.mix = nn.Linear(width, width)

    def forward(self, x: Any) -> Any:
        tokens = self.project(self.norm(x).flatten(2).transpose(1, 2))
        parts = tokens.reshape(x.shape[0], -1, 3, self.heads, self.features)
        attended = nn.functional.scaled_dot_product_attention(*parts.transpose(1, 3).unbind(2))
        return x + self.mix(attended.transpose(1, 2).flatten(2)).transpose(1, 2).reshape(x.shape)


class DiffusionUNet(nn.Module):
    """One step of denoising, with no conditioning. Sides are multiples of 4."""

    WIDTHS = (160, 320, 640)
    HEADS = 8

    def __init__(self) -> None:
        super().__init__()
        falling = list(itertools.pairwise(self.WIDTHS))
        self.enter = nn.Sequential(
            nn.Conv2d(LATENT_CHANNELS, self.WIDTHS[0], 3, padding=1),
            self._level(self.WIDTHS[0], self.WIDTHS[0]),
        )
        self.down = nn.ModuleList(
            nn.Sequential(nn.Conv2d(upper, upper, 3, 2, 1), self._level(upper, lower))
            for upper, lower in falling
        )
        self.enlarge = nn.ModuleList(_upsampler(lower) for _, lower in reversed(falling))
        self.up = nn.ModuleList(
            self._level(upper + lower, upper) for upper, lower in reversed(falling)
        )
        self.leave = _normed_convolution(self.WIDTHS[0], LATENT_CHANNELS)

    def _level(self, inputs: int, outputs: int) -> Any:
        return nn.Sequential(Residual(inputs, outputs), PixelAttention(outputs, self.HEADS))

    def forward(self, latent: Any) -> Any:
        levels = [self.enter(latent)]
        for down in self.down:
            levels.append(down(levels[-1]))
        x = levels.pop()
        for enlarge, up in zip(self.enlarge, self.up, strict=True):
            x = up(torch.cat([levels.pop(), enlarge(x)], 1))
        return self.leave(x)


def latent_decoder() -> Any:
    """The decoder of a variational autoencoder, which makes an image 8 times as wide."""
    widths = (256, 256, 128, 64)
    return nn.Sequential(
        nn.Conv2d(LATENT_CHANNELS, widths[0], 3, padding=1),
        Residual(widths[0], widths[0]),
        PixelAttention(widths[0], heads=1),
        *(
            nn.Sequential(_upsampler(inputs), Residual(inputs, outputs))
            for inputs, outputs in itertools.pairwise(widths)
        ),
        _normed_convolution(widths[-1], 3),
    )


class DenseResidual(nn.Module):
    """Five convolutions, of which each reads all the earlier results."""

    GROWTH = 32
    GAIN = 0.2

    def __init__(self, width: int) -> None:
        super().__init__()
        *growing, widest = range(width, width + 5 * self.GROWTH, self.GROWTH)
        self.grow = nn.ModuleList(nn.Conv2d(it, self.GROWTH, 3, padding=1) for it in growing)
        self.mix = nn.Conv2d(widest, width, 3, padding=1)

    def forward(self, x: Any) -> Any:
        parts = [x]
        for grow in self.grow:
            parts.append(nn.functional.leaky_relu(grow(torch.cat(parts, 1)), 0.2))
        return x + self.GAIN * self.mix(torch.cat(parts, 1))


def super_resolution() -> Any:
    """Laid out like a shallow ESRGAN, with a pixel shuffle to make an image twice as wide."""
    width = 64
    return nn.Sequential(
        nn.Conv2d(3, width, 3, padding=1),
        *(DenseResidual(width) for _ in range(3)),
        nn.Conv2d(width, 4 * width, 3, padding=1),
        nn.PixelShuffle(2),
        nn.PReLU(width),
        nn.Conv2d(width, 3, 3, padding=1),
    )
