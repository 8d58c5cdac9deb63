"""Programs for published packages, none of which knows of claret. `check.py` runs them.

Each gives its results by name, and keeps the models that it makes in the current folder.
"""

import pickle
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Results = dict[str, Any]

PROGRAMS: dict[str, Callable[[], Results]] = {}
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
SENTENCES = [
    "The train leaves at nine.",
    "I loved every minute of this long, strange and beautiful film.",
    "Bread needs flour, water, salt and time.",
]


def program(function: Callable[[], Results]) -> Callable[[], Results]:
    PROGRAMS[function.__name__] = function
    return function


def exported(name: str, task: str) -> Path:
    """The folder of a model of huggingface.co's, as optimum exports it."""
    folder = Path(name.split("/")[1])
    if not folder.exists():
        from optimum.exporters.onnx import main_export

        main_export(name, "unfinished", task=task, do_validation=False)
        Path("unfinished").rename(folder)
    return folder


def photograph() -> str:
    from ultralytics.utils import ASSETS

    return str(ASSETS / "zidane.jpg")


def spoken() -> NDArray[np.float32]:
    """A sentence in a Piper voice with no noise, at 22,050 Hz."""
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    files = [hf_hub_download("rhasspy/piper-voices", VOICE + end) for end in ("", ".json")]
    without_noise = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    (chunk,) = PiperVoice.load(*files).synthesize(SENTENCES[2], without_noise)
    return np.asarray(chunk.audio_float_array, np.float32)


def speech() -> NDArray[np.float32]:
    """That sentence at 16 kHz, the same for both runtimes."""
    if not Path("speech.npy").exists():
        from scipy.signal import resample_poly

        np.save("speech.npy", resample_poly(spoken(), 16000, 22050).astype(np.float32))
    samples: NDArray[np.float32] = np.load("speech.npy")
    return samples


def generated(kind: Any, folder: Path, inputs: Any) -> Results:
    """What one of optimum's classes generates, with plain runs and through `IOBinding`."""
    results = {}
    for way, is_bound in ("plain", False), ("bound", True):
        model = kind.from_pretrained(folder, use_io_binding=is_bound)
        output = model.generate(
            **inputs, max_new_tokens=12, return_dict_in_generate=True, output_logits=True
        )
        results[f"{way} tokens"] = output.sequences.numpy()
        results[f"{way} logits"] = np.stack(output.logits)
    return results


@program
def optimum_classification() -> Results:
    from optimum.onnxruntime import ORTModelForSequenceClassification
    from transformers import AutoTokenizer

    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    folder = exported(name, "text-classification")
    inputs = AutoTokenizer.from_pretrained(folder)(SENTENCES, padding=True, return_tensors="pt")
    load = ORTModelForSequenceClassification.from_pretrained
    return {
        "plain logits": load(folder, use_io_binding=False)(**inputs).logits.numpy(),
        "bound logits": load(folder, use_io_binding=True)(**inputs).logits.numpy(),
    }


@program
def optimum_causal() -> Results:
    from optimum.onnxruntime import ORTModelForCausalLM
    from transformers import AutoTokenizer

    folder = exported("distilbert/distilgpt2", "text-generation-with-past")
    inputs = AutoTokenizer.from_pretrained(folder)(SENTENCES[0], return_tensors="pt")
    return generated(ORTModelForCausalLM, folder, inputs)


@program
def optimum_t5() -> Results:
    from optimum.onnxruntime import ORTModelForSeq2SeqLM
    from transformers import AutoTokenizer

    folder = exported("google-t5/t5-small", "text2text-generation-with-past")
    prompts = [f"translate English to German: {sentence}" for sentence in SENTENCES]
    inputs = AutoTokenizer.from_pretrained(folder)(prompts, padding=True, return_tensors="pt")
    return generated(ORTModelForSeq2SeqLM, folder, inputs)


def whisper() -> Path:
    return exported("openai/whisper-tiny", "automatic-speech-recognition-with-past")


@program
def optimum_whisper() -> Results:
    from optimum.onnxruntime import ORTModelForSpeechSeq2Seq
    from transformers import AutoProcessor

    processor = AutoProcessor.from_pretrained(whisper())
    inputs = processor(speech(), sampling_rate=16000, return_tensors="pt")
    return generated(ORTModelForSpeechSeq2Seq, whisper(), inputs)


@program
def sentence_transformers() -> Results:
    from sentence_transformers import SentenceTransformer

    # It exports the model by itself.
    model = SentenceTransformer(MINILM, backend="onnx", model_kwargs={"export": True})
    return {"embeddings": model.encode(SENTENCES)}


@program
def fastembed() -> Results:
    from fastembed import TextEmbedding

    model = TextEmbedding(MINILM, specific_model_path=str(exported(MINILM, "feature-extraction")))
    return {
        "embeddings": list(model.embed(SENTENCES)),
        "from workers": list(model.embed(SENTENCES * 2, batch_size=2, parallel=2)),
    }


@program
def ultralytics() -> Results:
    import torch
    from ultralytics import YOLO, settings

    settings.update(sync=False)
    if not Path("yolo11n.onnx").exists():
        # Its weights are random. With the statistics of some input, its scores are not all alike.
        torch.manual_seed(0)
        untrained = YOLO("yolo11n.yaml")
        with torch.no_grad():
            for _ in range(100):
                untrained.model.train()(torch.rand(2, 3, 64, 64))
        untrained.export(format="onnx", dynamic=True)
    (found,) = YOLO("yolo11n.onnx", task="detect")(photograph(), conf=1e-6, max_det=10)

    Path("broken.onnx").write_bytes(Path("yolo11n.onnx").read_bytes()[:1000])
    try:
        YOLO("broken.onnx", task="detect")(photograph())
        refusal = ""
    except TypeError as error:
        refusal = type(error.__cause__).__name__
    boxes = found.boxes.numpy()
    classes = boxes.cls.astype(int)
    return {"boxes": boxes.xyxy, "scores": boxes.conf, "classes": classes, "refusal": refusal}


@program
def flashrank() -> Results:
    from flashrank import Ranker, RerankRequest
    from flashrank.Config import model_file_map

    # Its own files are not needed: another cross-encoder of the family stands in their place.
    name = "ms-marco-MiniLM-L-12-v2"
    if not Path(name).exists():
        shutil.copytree(
            exported("cross-encoder/ms-marco-MiniLM-L6-v2", "text-classification"), name
        )
        Path(name, "model.onnx").rename(Path(name, model_file_map[name]))
    request = RerankRequest("When is the train?", [{"text": text} for text in SENTENCES])
    ranked = Ranker(name, cache_dir=".").rerank(request)
    return {key: [passage[key] for passage in ranked] for key in ("text", "score")}


@program
def kokoro_onnx() -> Results:
    from huggingface_hub import hf_hub_download
    from kokoro_onnx import Kokoro
    from scipy.signal import stft

    # The voice is random. Most such make the vocoder overshoot far; this one does not.
    style = np.random.default_rng(8).normal(0, 0.15, (1, 256)).astype(np.float32)
    np.savez("voices.npz", random=np.tile(style, (510, 1, 1)))
    model = hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
    samples, _ = Kokoro(model, "voices.npz").create(SENTENCES[1], "random", trim=False)
    # It takes the phases of bins that hold only rounding noise, so no two runtimes' samples agree.
    power = np.abs(stft(samples, nperseg=32)[2]) ** 2
    return {"length": len(samples), "rough spectrum": np.sqrt(power.mean(axis=1))}


@program
def magika() -> Results:
    from magika import Magika

    found = Magika().identify_paths(
        [Path(__file__), Path(photograph()), Path(sys.executable).resolve()]
    )
    return {"labels": [str(it.output.label) for it in found], "scores": [it.score for it in found]}


@program
def onnx_asr() -> Results:
    from onnx_asr import load_model

    model = load_model("whisper", whisper())
    return {
        "text": model.recognize(speech()),
        "resampled": model.recognize(speech()[::2].copy(), sample_rate=8000),
    }


@program
def piper() -> Results:
    return {"samples": spoken()}


@program
def pymupdf4llm() -> Results:
    import pymupdf
    from pymupdf4llm import to_markdown

    document = pymupdf.open()
    rows = "".join(f"<tr><td>Item {n}</td><td>{n * n}</td><td>{n**3}</td></tr>" for n in range(6))
    text = f"<h1>A report</h1><p>{' '.join(SENTENCES * 5)}</p><table border=1>{rows}</table>"
    document.new_page().insert_htmlbox(pymupdf.Rect(60, 60, 540, 780), text)
    return {"markdown": to_markdown(document)}


if __name__ == "__main__":
    results = PROGRAMS[sys.argv[1]]()
    results["runtime"] = sys.modules["onnxruntime"].package_name
    Path(sys.argv[2]).write_bytes(pickle.dumps(results))
