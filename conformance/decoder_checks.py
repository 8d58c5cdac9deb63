#!/usr/bin/env python3
"""Checks the folders that decoder_families.py writes against ONNX Runtime on a CPU.

Each reads a prompt and then tokens with its cache, alone and in a padded batch. One in f32 must
also give ONNX Runtime's greedy text. It needs claret, onnx and onnxruntime.
"""

import argparse
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

import claret

# The most that a token's logits may differ by, as a share of the largest logit.
EXACT = 1e-4
HALVES = 1e-2
# Where activations may be bytes, the median error may be this many times ONNX Runtime's own.
BYTES = 1.25
# Rounding can swap two experts whose logits are close. This share of the tokens may do so.
SWAPPED = 0.1
# The lengths of each batch's prompts, and of the steps that follow them.
RUNS = {"alone": ([13], [5, *[1] * 10]), "padded": ([11, 7, 4], [1] * 10)}
# What ONNX Runtime is given in place of a form that only its GPU kernels can run, with that form's
# weights. They were quantised from halves, so some codes differ.
STAND_INS = {"cuda-fp16": "cpu-fp32", "cuda-int4": "cpu-int4"}
PROMPT = list(range(20, 31))
REPLY_TOKENS = 12
END = 2
TYPES = {"tensor(float)": "f4", "tensor(float16)": "f2"}


class Decoder:
    """A session of either runtime, and its cache."""

    def __init__(self, session: Any, folder: Path, batch: int) -> None:
        self.session = session
        self.mask = np.zeros((batch, 0), "i8")
        config = json.loads((folder / "genai_config.json").read_text())["model"]["decoder"]
        window = config.get("sliding_window", {}).get("window_size", 0)
        sizes = {
            "batch_size": batch,
            "kv_cache_dim": config["head_size"],
            "past_sequence_length": 0,
            "past_sliding_length": window + 3,
        }
        ports = [port for port in session.get_inputs() if port.name.startswith("past")]
        self.cache = {
            port.name: np.zeros([sizes.get(it, it) for it in port.shape], TYPES[port.type])
            for port in ports
        }

    def read(self, tokens: Any, mask: Any) -> Any:
        """The logits of the `tokens` that are not padding."""
        positions = self.mask.sum(1, keepdims=True) + np.arange(tokens.shape[1])
        self.mask = np.concatenate([self.mask, mask], 1)
        known = self.cache | {
            "input_ids": tokens,
            "attention_mask": self.mask,
            "position_ids": np.stack([positions] * 3),
        }
        feed = {port.name: known[port.name] for port in self.session.get_inputs()}
        if any(len(it.shape) == 2 for it in self.session.get_inputs() if it.name == "position_ids"):
            feed["position_ids"] = positions
        presents = [
            name.replace("past_key_values", "past").replace("past", "present")
            for name in self.cache
        ]
        logits, *states = self.session.run(["logits", *presents], feed)
        self.cache = dict(zip(self.cache, states, strict=True))
        return logits[mask == 1].astype("f4")


def borrow_weights(model: onnx.ModelProto, lender: Path) -> None:
    """Experts' weights that are prepacked for CUDA stay as they were."""
    theirs = {it.name: it for it in onnx.load(lender / "model.onnx").graph.initializer}
    experts = {name for node in model.graph.node if node.op_type == "QMoE" for name in node.input}
    for own in model.graph.initializer:
        if own.name in theirs and own.name not in experts and own.dims == theirs[own.name].dims:
            values = numpy_helper.to_array(theirs[own.name]).astype(
                numpy_helper.to_array(own).dtype
            )
            own.CopyFrom(numpy_helper.from_array(values, own.name))


def load(folder: Path, *, may_round: bool, lender: Path | None = None) -> bytes:
    """The folder's model. Unless it `may_round` them, activations are not made bytes."""
    model = onnx.load(folder / "model.onnx")
    if lender:
        borrow_weights(model, lender)
    for attribute in (it for node in model.graph.node for it in node.attribute):
        if attribute.name == "accuracy_level" and not may_round:
            attribute.i = 0
    return bytes(model.SerializeToString())


def steps_of(run: str) -> list[tuple[Any, Any]]:
    """The tokens and the mask of each step."""
    prompts, steps = RUNS[run]
    random = np.random.default_rng(0)
    masks = [np.arange(max(prompts)) < np.array(prompts)[:, None]]
    masks += [np.ones((len(prompts), step), bool) for step in steps]
    return [(random.integers(3, 128, mask.shape), mask.astype("i8")) for mask in masks]


def all_logits(session: Any, folder: Path, run: str) -> Any:
    steps = steps_of(run)
    decoder = Decoder(session, folder, len(steps[0][0]))
    return np.concatenate([decoder.read(tokens, mask) for tokens, mask in steps])


def unbatched_logits(session: Any, folder: Path, run: str) -> Any:
    """The same, with each sequence alone. ONNX Runtime refuses padding in a sliding cache."""
    steps = steps_of(run)
    decoders = [Decoder(session, folder, 1) for _ in steps[0][0]]
    parts = []
    for tokens, mask in steps:
        for decoder, row, is_kept in zip(decoders, tokens, mask == 1, strict=True):
            own = row[is_kept][None]
            parts.append(decoder.read(own, np.ones_like(own)))
    return np.concatenate(parts)


def reference(folder: Path, lender: Path | None = None) -> tuple[Path, dict[str, Any]]:
    """The folder that ONNX Runtime can run, and its logits in each run."""
    try:
        model = load(folder, may_round=False, lender=lender)
        session = onnxruntime.InferenceSession(model)
        logits = unbatched_logits if b"sliding_window_cache" in model else all_logits
        # Its CPU kernel would take the weights that are prepacked for CUDA for plain ones.
        if folder.name != "cuda-int4" or b"QMoE" not in model:
            return folder, {run: logits(session, folder, run) for run in RUNS}
    except Exception:
        if folder.name not in STAND_INS:
            raise
    return reference(folder.with_name(STAND_INS[folder.name]), folder)


def generated(folder: Path, device: str) -> list[int]:
    """What claret's generator says after the prompt."""
    chat = claret.Generator(folder, device=device, chunk=6).chat(raw=True)
    tokens = json.loads((folder / "tokenizer.json").read_bytes())["model"]["vocab"]
    letters = {token: letter for letter, token in tokens.items()}
    prompt = "".join(letters[token] for token in PROMPT)
    reply = chat.send(prompt, max_tokens=REPLY_TOKENS, temperature=0)
    return [tokens[letter] for letter in reply.finish()]


def greedy(folder: Path) -> list[int]:
    """What ONNX Runtime says."""
    decoder = Decoder(onnxruntime.InferenceSession(folder / "model.onnx"), folder, 1)
    words: list[int] = []
    while len(words) < REPLY_TOKENS and END not in words:
        tokens = np.array([words[-1:] or PROMPT])
        words.append(int(decoder.read(tokens, np.ones_like(tokens))[-1].argmax()))
    return [word for word in words if word != END]


def errors_of(logits: Any, wanted: Any) -> Any:
    """For each token."""
    return np.abs(logits - wanted).max(1) / np.abs(wanted).max()


def checks(folder: Path, options: argparse.Namespace) -> Iterator[tuple[bool, str]]:
    """Whether each check passes, and what it found."""
    peer, expected = reference(folder)
    if peer != folder:
        yield True, f"against {peer.name}"
    settings = claret.SessionOptions()
    if options.emulate:
        settings.add_session_config_entry("claret.emulate", options.emulate)
    model = load(folder, may_round=False)
    session = claret.InferenceSession(model, settings, device=options.device)
    limit = HALVES if folder.name.startswith("cuda") else EXACT
    may_swap = SWAPPED if b"MoE" in model and limit > EXACT else 0
    for run, wanted in expected.items():
        errors = errors_of(all_logits(session, folder, run), wanted)
        over = int(np.sum(~(errors <= limit)))
        note = f" ({over} of {len(errors)} over {limit})" if over else ""
        yield over <= may_swap * len(errors), f"{run} {errors.max():.0e}{note}"

    if folder.name == "cpu-int4":
        model = load(folder, may_round=True)
        sessions = [
            claret.InferenceSession(model, settings, device=options.device),
            onnxruntime.InferenceSession(model),
        ]
        ours, theirs = (
            np.median(errors_of(all_logits(it, folder, "alone"), expected["alone"]))
            for it in sessions
        )
        yield ours <= BYTES * theirs, f"in bytes {ours:.1e}, and ONNX Runtime {theirs:.1e}"
    words = generated(folder, options.device)
    if folder.name == "cpu-fp32":
        same = words == greedy(folder)
        yield same, "same text" if same else f"other text: {words}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where decoder_families.py wrote")
    parser.add_argument("pattern", nargs="?", default="*/*", help="FAMILY/FORM, with wildcards")
    parser.add_argument("--device", default="host")
    parser.add_argument("--emulate", help="plain-gpu or tensor-core-gpu")
    options = parser.parse_args()
    onnxruntime.set_default_logger_severity(4)
    folders = sorted(it.parent for it in options.folder.glob(f"{options.pattern}/model.onnx"))
    failures = 0
    for folder in folders:
        try:
            results = list(checks(folder, options))
        except Exception as error:
            results = [(False, repr(error))]
        passed = all(passed for passed, _ in results)
        failures += not passed
        notes = "; ".join(note for _, note in results)
        print("ok  " if passed else "FAIL", folder.relative_to(options.folder), notes, flush=True)
    print(f"{len(folders) - failures} of {len(folders)} agree")
    return int(failures > 0 or not folders)


if __name__ == "__main__":
    sys.exit(main())
