#!/usr/bin/env python3
"""Exports a tiny random decoder of each family with onnxruntime-genai's builder.

It needs torch, transformers, onnx_ir and onnxruntime-genai. decoder_checks.py checks the folders.
Phi-MoE is left out, since version 0.18 of the builder fails on its rotary embedding.
"""

import argparse
import contextlib
import logging
import os
import shutil
import sys
import traceback
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_OFFLINE"] = "1"

import safetensors.torch
import tokenizers
import torch
import transformers
from onnxruntime_genai.models import builder

# The builder takes any layer with this many outputs for the last one.
VOCABULARY = 136
# Token N is the Chinese character with this code plus N, which no normaliser changes.
FIRST_LETTER = 0x4E00
TOKENIZER = "letters.json"
WINDOW = 8
COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": 128,
    "intermediate_size": 192,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "max_position_embeddings": 64,
    "initializer_range": 0.08,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
WINDOWED = {"sliding_window": WINDOW, "layer_types": ["sliding_attention", "full_attention"]}
LONG_ROPE = {
    "rope_type": "longrope",
    "type": "longrope",
    "rope_theta": 10000.0,
    "original_max_position_embeddings": 16,
    "short_factor": [1.0] * 16,
    "long_factor": [2.0] * 16,
}
EXPERTS = {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
LFM_2 = {"layer_types": ["conv", "full_attention"]}
QWEN_3_5 = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "head_dim": 64,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 10000.0,
        "partial_rotary_factor": 0.5,
        "mrope_section": [6, 5, 5],
        "mrope_interleaved": True,
    },
}
VISION = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2}

# The class in transformers, and what its config has beside COMMON.
FAMILIES: dict[str, tuple[str, dict[str, Any]]] = {
    "llama": ("LlamaForCausalLM", {}),
    "qwen2": ("Qwen2ForCausalLM", {}),
    "phi2": ("PhiForCausalLM", {"num_key_value_heads": 4}),
    "phi3": (
        "Phi3ForCausalLM",
        {"original_max_position_embeddings": 16, "rope_parameters": LONG_ROPE},
    ),
    "qwen3": ("Qwen3ForCausalLM", {}),
    "gemma2": ("Gemma2ForCausalLM", WINDOWED),
    "gemma3": ("Gemma3ForCausalLM", WINDOWED),
    "lfm2": ("Lfm2ForCausalLM", LFM_2),
    "lfm2moe": ("Lfm2MoeForCausalLM", LFM_2 | EXPERTS | {"num_dense_layers": 1}),
    "qwen3.5": ("Qwen3_5ForConditionalGeneration", QWEN_3_5),
    "qwen3.5moe": (
        "Qwen3_5MoeForConditionalGeneration",
        QWEN_3_5 | EXPERTS | {"shared_expert_intermediate_size": 64},
    ),
    "gptoss": (
        "GptOssForCausalLM",
        WINDOWED | {"num_local_experts": 8, "num_experts_per_tok": 2, "intermediate_size": 128},
    ),
}
FORMS = ["cpu-fp32", "cpu-int4", "cuda-fp16", "cuda-int4"]


def add_mxfp4_experts(path: Path) -> None:
    """The builder quantises gpt-oss's experts from the 4-bit floats that they are published in."""
    weights = safetensors.torch.load_file(path)
    for name in [name for name in weights if name.endswith(("gate_up_proj", "down_proj"))]:
        experts, depth, columns = weights[name].shape
        blocks = (experts, columns, depth // 32)
        weights[f"{name}_blocks"] = torch.randint(256, (*blocks, 16), dtype=torch.uint8)
        weights[f"{name}_scales"] = torch.randint(121, 124, blocks, dtype=torch.uint8)
    safetensors.torch.save_file(weights, path, {"format": "pt"})


def save_checkpoint(family: str, folder: Path) -> None:
    """Random weights, and a tokenizer with one letter for each token."""
    name, own = FAMILIES[family]
    model_class = getattr(transformers, name)
    settings = COMMON | own
    if name.endswith("ConditionalGeneration"):
        settings = {"text_config": settings, "vision_config": VISION}
    torch.manual_seed(0)
    model = model_class(model_class.config_class(**settings))
    with torch.no_grad():
        # Biases and the weights of norms start out as constants, which would hide mistakes.
        for parameter in model.parameters():
            if parameter.min() == parameter.max():
                parameter += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    if family == "gptoss":
        add_mxfp4_experts(folder / "model.safetensors")

    letters = {chr(FIRST_LETTER + token): token for token in range(VOCABULARY)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(letters, merges=[]))
    tokenizer.decoder = tokenizers.decoders.Fuse()
    tokenizer.save(str(folder / TOKENIZER))
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)


def export(checkpoint: Path, form: str, folder: Path) -> None:
    provider, precision = form.split("-")
    cache = folder.parent / "cache"
    arguments = [None, str(checkpoint), str(folder), precision, provider, str(cache)]
    options = builder.parse_extra_options(*arguments, ["hf_token=false", "exclude_embeds=false"])
    builder.create_model(*arguments, **options)
    # For some families, transformers would put their own rules in its place.
    shutil.copyfile(checkpoint / TOKENIZER, folder / "tokenizer.json")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where FAMILY/FORM goes")
    parser.add_argument("families", nargs="*", default=FAMILIES, help=", ".join(FAMILIES))
    options = parser.parse_args()
    logging.disable(logging.INFO)
    # The builder cannot read Gemma 3's angles from transformers 5, which has a set for each layer.
    builder.Gemma3Model.make_rope_init = lambda *_: None
    transformers.Gemma3TextConfig.rope_local_base_freq = 1000.0
    failures = 0
    for family in options.families:
        checkpoint = options.folder / family / "checkpoint"
        save_checkpoint(family, checkpoint)
        for form in FORMS:
            with (
                (checkpoint.parent / f"{form}.log").open("w") as log,
                contextlib.redirect_stdout(log),
                contextlib.redirect_stderr(log),
            ):
                try:
                    export(checkpoint, form, checkpoint.parent / form)
                    outcome = "written"
                except Exception as error:
                    traceback.print_exc()
                    outcome = f"the builder failed: {error!r}"
                    failures += 1
            print(family, form, outcome, flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
