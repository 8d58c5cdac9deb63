"""The benchmark's networks in PyTorch, with seeded weights that keep activations near unit size."""

from pathlib import Path
from typing import Any

import torch
from torch import nn

from bench.common.tensors import Tensors
from bench.models import generators, networks
from bench.models.inputs import calibration_inputs
from bench.models.rows import IMAGE_SIZE, ODD_SIZES, TEXT_MODELS, VOCABULARY_SIZE

BERT_SIZES = {
    "bert": {"num_hidden_layers": 12, "hidden_size": 768, "intermediate_size": 3072},
    "minilm": {"num_hidden_layers": 6, "hidden_size": 384, "intermediate_size": 1536},
}
TIMM_NAMES = {
    "vit": "vit_base_patch16_224",
    "vit_small": "vit_small_patch16_224",
    "swin": "swin_tiny_patch4_window7_224",
}
OWN_NETWORKS: dict[str, Any] = {
    "unet": networks.UNet,
    "detector": networks.Detector,
    "gpt2": networks.Decoder,
    "deeplab": networks.Segmenter,
    "diffusion": generators.DiffusionUNet,
    "latent_decoder": generators.latent_decoder,
    "super_resolution": generators.super_resolution,
    "wav2vec2": networks.WaveEncoder,
    "encodec": networks.audio_codec,
}

# The last layers of residual branches. At full strength a deep random network either amplifies
# rounding errors or forgets its input; a trained one keeps its branches small too.
BRANCH_ENDS = {
    "resnet18": ("bn2",),
    "resnet50": ("bn3",),
    "mobilenet_v2": ("conv.3",),
    "vit": ("attn.proj", "fc2"),
    "bert": ("output.dense",),
    "minilm": ("output.dense",),
    "efficientnet_b0": ("block.3.1",),
    "swin": ("attn.proj", "fc2"),
    "detector": ("bottlenecks.0.1.1", "bottlenecks.1.1.1"),
    "whisper": ("out_proj", "fc2"),
    "gpt2": ("mix", "feed.3"),
    "resnext50_32x4d": ("bn3",),
    "regnet_y_800mf": ("f.c.1",),
    "r3d_18": ("conv2.1",),
    "vit_small": ("attn.proj", "fc2"),
    "diffusion": ("second.2", "mix"),
    "latent_decoder": ("second.2", "mix"),
    "wav2vec2": ("out_proj", "output_dense"),
}
BRANCH_GAIN = 0.4
BATCH_NORMS = (nn.BatchNorm2d, nn.BatchNorm3d)


class TextEncoder(nn.Module):
    """BERT with positional arguments and one output."""

    def __init__(self, model: str) -> None:
        from transformers import BertConfig, BertModel

        super().__init__()
        config = BertConfig(
            vocab_size=VOCABULARY_SIZE, attn_implementation="sdpa", **BERT_SIZES[model]
        )
        self.bert = BertModel(config, add_pooling_layer=False)

    def forward(self, input_ids: Any, attention_mask: Any, token_type_ids: Any) -> Any:
        return self.bert(
            input_ids=input_ids, attention_mask=attention_mask, token_type_ids=token_type_ids
        ).last_hidden_state

    def forward_on_device(self, input_ids: Any, attention_mask: Any, token_type_ids: Any) -> Any:
        """`forward` without reading the mask on the host, which a CUDA graph cannot do."""
        hidden = self.bert.embeddings(input_ids=input_ids, token_type_ids=token_type_ids)
        padding = (attention_mask == 0)[:, None, None, :]
        bias = padding.to(hidden.dtype) * torch.finfo(hidden.dtype).min
        return self.bert.encoder(hidden, attention_mask=bias).last_hidden_state


def create(model: str) -> Any:
    """The network with fresh seeded weights."""
    network = _architecture(model)
    branch_ends = BRANCH_ENDS.get(model, ())
    torch.manual_seed(0)
    with torch.no_grad():
        for name, layer in network.named_modules():
            _randomise(layer, BRANCH_GAIN if name.endswith(branch_ends) else 1.0)
        _calibrate(network, model)
    return network


def load(model: str, weights: Path) -> Any:
    """The network with the weights that an earlier `create` made."""
    network = _architecture(model)
    network.load_state_dict(torch.load(weights, mmap=True))
    return network


def arguments(inputs: Tensors, device: str = "cpu", dtype: Any = torch.float32) -> tuple[Any, ...]:
    """`inputs` as a network's arguments, with floats converted to `dtype`."""
    tensors = (torch.from_numpy(array).to(device) for array in inputs.values())
    return tuple(tensor.to(dtype) if tensor.is_floating_point() else tensor for tensor in tensors)


def best_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def _architecture(model: str) -> Any:
    # Each library takes seconds to import, so only the one that is needed is.
    if model in TEXT_MODELS:
        return TextEncoder(model).eval()
    if model == "whisper":
        return networks.SpeechEncoder(*ODD_SIZES[model]).eval()
    if model in OWN_NETWORKS:
        return OWN_NETWORKS[model]().eval()
    if model in TIMM_NAMES:
        import timm

        size = ODD_SIZES.get(model, IMAGE_SIZE)
        return timm.create_model(TIMM_NAMES[model], img_size=size).eval()
    import torchvision

    return torchvision.models.get_model(model).eval()


def _randomise(layer: Any, gain: float) -> None:
    """Sets a layer's own parameters, none to 0 or 1, so that dropping any changes the result."""
    for name, parameter in layer.named_parameters(recurse=False):
        if name == "bias" and isinstance(layer, BATCH_NORMS):
            # With half of each ReLU's inputs cut off, rounding errors grow at every layer.
            parameter.normal_(0.5 * gain, 0.3 * gain)
        elif name == "bias":
            parameter.normal_(0.0, 0.1 * gain)
        elif isinstance(layer, (*BATCH_NORMS, nn.LayerNorm, nn.GroupNorm)):
            parameter.uniform_(0.7 * gain, 1.3 * gain)
        elif isinstance(layer, nn.Conv1d | nn.Conv2d | nn.Conv3d | nn.Linear):
            parameter.normal_(0.0, gain * parameter[0].numel() ** -0.5)
        elif name == "original0":
            # The length of each filter, under weight normalisation.
            parameter.uniform_(gain, 1.5 * gain)
        elif isinstance(layer, nn.LSTM):
            parameter.normal_(0.0, layer.hidden_size**-0.5)
        elif isinstance(layer, nn.ConvTranspose2d):
            parameter.normal_(0.0, gain * layer.in_channels**-0.5)
        else:
            parameter.normal_(0.0, 0.5)


def _calibrate(network: Any, model: str) -> None:
    """Sets each batch norm's statistics to those of a batch of typical inputs."""
    norms = [layer for layer in network.modules() if isinstance(layer, BATCH_NORMS)]
    if not norms:
        return
    for norm in norms:
        norm.momentum = 1.0
        norm.train()
    network(*arguments(calibration_inputs(model)))
    network.eval()
