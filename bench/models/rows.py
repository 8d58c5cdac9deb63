"""The models, the sizes of their inputs, and the rows that are timed together."""

from dataclasses import dataclass

from bench.common.errors import BenchError

TITLES = {
    "resnet18": "ResNet-18",
    "resnet50": "ResNet-50",
    "mobilenet_v2": "MobileNetV2",
    "vit": "ViT-B/16",
    "bert": "BERT-base",
    "minilm": "MiniLM",
    "efficientnet_b0": "EfficientNet-B0",
    "convnext_tiny": "ConvNeXt-T",
    "swin": "Swin-T",
    "densenet121": "DenseNet-121",
    "unet": "U-Net",
    "detector": "YOLO-style detector",
    "whisper": "Whisper base encoder",
    "gpt2": "GPT-2, one token after 301",
    "resnext50_32x4d": "ResNeXt-50",
    "regnet_y_800mf": "RegNetY-800MF",
    "shufflenet_v2_x1_0": "ShuffleNetV2",
    "r3d_18": "3-D ResNet-18",
    "s3d": "S3D",
    "vit_small": "ViT-S/16",
    "deeplab": "DeepLabV3 on MobileNetV3",
    "diffusion": "Diffusion U-Net",
    "latent_decoder": "Latent decoder",
    "super_resolution": "ESRGAN-style upscaler",
    "wav2vec2": "wav2vec 2.0 base",
    "encodec": "EnCodec encoder",
}
TEXT_MODELS = ("bert", "minilm")
TRANSFORMERS = (*TEXT_MODELS, "vit", "swin", "whisper", "gpt2", "vit_small", "wav2vec2")
IMAGE_SIZE = 224
# The height and width of other inputs, as awkward as each model allows. Whisper's are a
# spectrogram's bands and frames.
ODD_SIZES = {
    "efficientnet_b0": (203, 251),
    "convnext_tiny": (236, 204),
    "swin": (288, 160),
    "densenet121": (199, 231),
    "unet": (208, 304),
    "detector": (352, 608),
    "whisper": (80, 1102),
    "resnext50_32x4d": (187, 233),
    "regnet_y_800mf": (219, 245),
    "shufflenet_v2_x1_0": (241, 197),
    "vit_small": (528, 496),
    "deeplab": (385, 513),
    "super_resolution": (75, 101),
}
# The shapes of inputs that are not images, without the batch: clips, latents and waveforms.
SIGNAL_SHAPES: dict[str, tuple[int, ...]] = {
    "r3d_18": (3, 9, 97, 113),
    "s3d": (3, 16, 225, 231),
    "diffusion": (4, 36, 44),
    "latent_decoder": (4, 19, 23),
    "wav2vec2": (37001,),
    "encodec": (1, 47000),
}
# A decoder's keys and values: layers, the two, heads, earlier tokens and features.
CACHE_SHAPE = (12, 2, 12, 301, 64)
SEQUENCE_LENGTH = 128
VOCABULARY_SIZE = 30522


ROW_SETS = {
    "main": "resnet50:1 resnet50:32 mobilenet_v2:1 vit:1 bert:1 bert:32 minilm:1",
    "cpu": "resnet50:1 resnet50:8 mobilenet_v2:1 vit:1 bert:1 minilm:1 minilm:8",
    # Models that the cost models were not fitted to.
    "wide": "efficientnet_b0:3 convnext_tiny:5 swin:3 densenet121:7 unet:1 detector:1 whisper:3 "
    "gpt2:1 gpt2:5",
    # Grouped, 3-D and dilated convolutions, generators of images, and raw audio.
    "kinds": "resnext50_32x4d:3 regnet_y_800mf:1 shufflenet_v2_x1_0:5 r3d_18:1 s3d:1 vit_small:1 "
    "deeplab:1 diffusion:1 latent_decoder:1 super_resolution:1 wav2vec2:1 encodec:1",
}


@dataclass(frozen=True)
class Row:
    """One model at one batch size."""

    model: str
    batch: int

    @staticmethod
    def parse(text: str) -> "Row":
        """Reads `MODEL` or `MODEL:BATCH`."""
        model, colon, batch = text.partition(":")
        if model not in TITLES:
            raise BenchError(f"no model is named {model!r}; choose from {', '.join(TITLES)}")
        if colon and not (batch.isdecimal() and int(batch) > 0):
            raise BenchError(f"the batch in {text!r} must be a positive integer")
        return Row(model, int(batch) if colon else 1)

    @property
    def title(self) -> str:
        shape = (ODD_SIZES | SIGNAL_SHAPES).get(self.model)
        size = f" at {'×'.join(map(str, shape))}" if shape else ""
        return f"{TITLES[self.model]}{size}, batch {self.batch}"


def parse_rows(words: list[str]) -> list[Row]:
    """Reads rows and names of sets of rows."""
    texts = [text for word in words for text in ROW_SETS.get(word, word).split()]
    return list(dict.fromkeys(map(Row.parse, texts)))


def output_name(model: str) -> str:
    return "last_hidden_state" if model in (*TEXT_MODELS, "whisper") else "logits"
