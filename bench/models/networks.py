"""Networks that torchvision, timm and transformers do not offer as plain tensor functions."""

import itertools
from typing import Any

import torch
from torch import nn

from bench.models.rows import CACHE_SHAPE


def convolution(
    inputs: int, outputs: int, size: int = 3, stride: int = 1, activation: Any = nn.SiLU
) -> Any:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False),
        nn.BatchNorm2d(outputs),
        activation(),
    )


class UNet(nn.Module):
    """Five levels, with transposed convolutions on the way up. Sides are multiples of 16."""

    WIDTHS = (32, 64, 128, 256, 512)
    CLASSES = 3

    def __init__(self) -> None:
        super().__init__()
        rising = list(itertools.pairwise(reversed(self.WIDTHS)))
        self.down = nn.ModuleList(self._level(*x) for x in itertools.pairwise((3, *self.WIDTHS)))
        self.enlarge = nn.ModuleList(nn.ConvTranspose2d(*x, 2, stride=2) for x in rising)
        self.up = nn.ModuleList(self._level(*x) for x in rising)
        self.classify = nn.Conv2d(self.WIDTHS[0], self.CLASSES, 1)

    @staticmethod
    def _level(inputs: int, outputs: int) -> Any:
        return nn.Sequential(
            *(convolution(width, outputs, activation=nn.ReLU) for width in (inputs, outputs))
        )

    def forward(self, image: Any) -> Any:
        levels: list[Any] = []
        for down in self.down:
            levels.append(down(nn.functional.max_pool2d(levels[-1], 2) if levels else image))
        x = levels.pop()
        for enlarge, up in zip(self.enlarge, self.up, strict=True):
            x = up(torch.cat([levels.pop(), enlarge(x)], 1))
        return self.classify(x)


class CrossStage(nn.Module):
    """Runs bottlenecks on half of the channels, and mixes every intermediate result."""

    def __init__(self, inputs: int, outputs: int, depth: int = 1, residual: bool = False) -> None:
        super().__init__()
        self.width, self.residual = outputs // 2, residual
        self.enter = convolution(inputs, outputs, 1)
        self.bottlenecks = nn.ModuleList(
            nn.Sequential(*(convolution(self.width, self.width) for _ in range(2)))
            for _ in range(depth)
        )
        self.mix = convolution((2 + depth) * self.width, outputs, 1)

    def forward(self, x: Any) -> Any:
        kept, x = self.enter(x).split(self.width, 1)
        parts = [kept, x]
        for bottleneck in self.bottlenecks:
            x = x + bottleneck(x) if self.residual else bottleneck(x)
            parts.append(x)
        return self.mix(torch.cat(parts, 1))


class Detector(nn.Module):
    """A one-stage detector laid out like a small YOLO, without suppression.

    Each cell of three scales gives four distances to a box's edges and a score for each class.
    Sides are multiples of 32.
    """

    BINS = 16
    CLASSES = 80

    def __init__(self) -> None:
        super().__init__()
        self.stem = convolution(3, 32, stride=2)
        self.stages = nn.ModuleList(
            nn.Sequential(
                convolution(width // 2, width, stride=2), CrossStage(width, width, depth, True)
            )
            for width, depth in ((64, 1), (128, 2), (256, 2), (512, 1))
        )
        self.narrow, self.widen = convolution(512, 256, 1), convolution(1024, 512, 1)
        self.up = nn.ModuleList([CrossStage(768, 256), CrossStage(384, 128)])
        self.shrink = nn.ModuleList(convolution(width, width, stride=2) for width in (128, 256))
        self.down = nn.ModuleList([CrossStage(384, 256), CrossStage(768, 512)])
        self.boxes = self._heads(64, 4 * self.BINS)
        self.classes = self._heads(128, self.CLASSES)
        self.register_buffer("distances", torch.linspace(0, 1, self.BINS)[:, None])

    @staticmethod
    def _heads(width: int, outputs: int) -> Any:
        return nn.ModuleList(
            nn.Sequential(
                convolution(inputs, width), convolution(width, width), nn.Conv2d(width, outputs, 1)
            )
            for inputs in (128, 256, 512)
        )

    def forward(self, image: Any) -> Any:
        x, backbone = self.stem(image), []
        for stage in self.stages:
            x = stage(x)
            backbone.append(x)
        pooled = [self.narrow(backbone.pop())]
        for _ in range(3):
            pooled.append(nn.functional.max_pool2d(pooled[-1], 5, 1, 2))

        rising = [self.widen(torch.cat(pooled, 1))]
        for up in self.up:
            enlarged = nn.functional.interpolate(rising[-1], scale_factor=2.0)
            rising.append(up(torch.cat([enlarged, backbone.pop()], 1)))
        scales = [rising.pop()]
        for shrink, down in zip(self.shrink, self.down, strict=True):
            scales.append(down(torch.cat([shrink(scales[-1]), rising.pop()], 1)))

        boxes, classes = (
            torch.cat([head(x).flatten(2) for head, x in zip(heads, scales, strict=True)], 2)
            for heads in (self.boxes, self.classes)
        )
        bins = boxes.reshape(boxes.shape[0], 4, self.BINS, -1).softmax(2)
        return torch.cat([(bins * self.distances).sum(2), classes.sigmoid()], 1)


class DecoderLayer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.mix = nn.Linear(width, width)
        self.feed = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 4 * width),
            nn.GELU("tanh"),
            nn.Linear(4 * width, width),
        )

    def forward(self, x: Any, cache: Any) -> Any:
        heads, _, features = CACHE_SHAPE[2:]
        query, *latest = self.project(x).reshape(-1, 3, heads, 1, features).unbind(1)
        key, value = (torch.cat(pair, 2) for pair in zip(cache.unbind(1), latest, strict=True))
        x = x + self.mix(nn.functional.scaled_dot_product_attention(query, key, value).flatten(1))
        return x + self.feed(x)


class Decoder(nn.Module):
    """One step of GPT-2, which appends a token to its cache and gives the next one's logits."""

    TOKENS = 50257

    def __init__(self) -> None:
        super().__init__()
        layers, _, heads, _, features = CACHE_SHAPE
        width = heads * features
        self.embed = nn.Embedding(self.TOKENS, width)
        self.position = nn.Parameter(torch.empty(width))
        self.layers = nn.ModuleList(DecoderLayer(width) for _ in range(layers))
        self.predict = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, self.TOKENS, bias=False))

    def forward(self, token: Any, cache: Any) -> Any:
        x = self.embed(token[:, 0]) + self.position
        for layer, own in zip(self.layers, cache.unbind(1), strict=True):
            x = layer(x, own)
        return self.predict(x)


class SpeechEncoder(nn.Module):
    """The encoder of Whisper base, for spectrograms of one size."""

    def __init__(self, bands: int, frames: int) -> None:
        from transformers.models.whisper.modeling_whisper import WhisperConfig, WhisperEncoder

        super().__init__()
        config = WhisperConfig(
            num_mel_bins=bands,
            max_source_positions=frames // 2,
            d_model=512,
            encoder_layers=6,
            encoder_attention_heads=8,
            encoder_ffn_dim=2048,
            attn_implementation="sdpa",
        )
        self.encoder = WhisperEncoder(config)

    def forward(self, spectrogram: Any) -> Any:
        return self.encoder(spectrogram).last_hidden_state


class WaveEncoder(nn.Module):
    """wav2vec 2.0 base, from a waveform to its features."""

    def __init__(self) -> None:
        from transformers import Wav2Vec2Config, Wav2Vec2Model

        super().__init__()
        self.encoder = Wav2Vec2Model(Wav2Vec2Config(attn_implementation="sdpa"))

    def forward(self, waveform: Any) -> Any:
        return self.encoder(waveform).last_hidden_state


def audio_codec() -> Any:
    """EnCodec's encoder, of strided convolutions and an LSTM."""
    from transformers import EncodecConfig, EncodecModel

    return EncodecModel(EncodecConfig()).encoder


class Segmenter(nn.Module):
    """DeepLabV3, which has a pyramid of dilated convolutions."""

    def __init__(self) -> None:
        from torchvision.models.segmentation import deeplabv3_mobilenet_v3_large

        super().__init__()
        self.network = deeplabv3_mobilenet_v3_large(weights_backbone=None)

    def forward(self, image: Any) -> Any:
        return self.network(image)["out"]
