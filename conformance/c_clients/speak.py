"""Speaks a sentence with a Piper voice, through sherpa-onnx. Its files go in a given folder."""

import json
import sys
from pathlib import Path

import huggingface_hub
import onnx
import sherpa_onnx

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
# "The ferry left the harbour before dawn."
PHONEMES = "ðə fˈɛɹi lˈɛft ðə hˈɑːɹbɚ bᵻfˌɔːɹ dˈɔːn."  # noqa: RUF001


def convert(model: Path, tokens: Path) -> None:
    """Gives the voice the metadata and the list of tokens that sherpa-onnx wants."""
    files = [
        huggingface_hub.hf_hub_download("rhasspy/piper-voices", VOICE + end)
        for end in ("", ".json")
    ]
    config = json.loads(Path(files[1]).read_text())
    ids = config["phoneme_id_map"]
    tokens.write_text("".join(f"{phoneme} {ids[phoneme][0]}\n" for phoneme in ids))
    voice = onnx.load(files[0])
    metadata = {
        "model_type": "vits",
        "comment": "piper",
        "language": "English",
        "voice": config["espeak"]["voice"],
        "has_espeak": "1",
        "n_speakers": str(config["num_speakers"]),
        "sample_rate": str(config["audio"]["sample_rate"]),
    }
    onnx.helper.set_model_props(voice, metadata)
    onnx.save(voice, model)


def speak(folder: Path) -> None:
    model, tokens = folder / "voice.onnx", folder / "tokens.txt"
    if not model.exists():
        convert(model, tokens)
    without_noise = sherpa_onnx.OfflineTtsVitsModelConfig(
        model=str(model), tokens=str(tokens), noise_scale=0, noise_scale_w=0
    )
    config = sherpa_onnx.OfflineTtsConfig(sherpa_onnx.OfflineTtsModelConfig(vits=without_noise))
    voice = sherpa_onnx.OfflineTts(config)
    request = sherpa_onnx.GenerationConfig()
    request.phoneme_codepoints = [[ord(phoneme) for phoneme in PHONEMES]]
    audio = voice.generate("", request)
    print(f"{len(audio.samples)} samples at {audio.sample_rate} Hz")
    print(*audio.samples)


if __name__ == "__main__":
    speak(Path(sys.argv[1]))
