"""The command and the examples."""

import json
from pathlib import Path

import huggingface_hub

from support import DIGITS, ROOT, SEVEN, absent, python

EXAMPLES = ROOT / "examples/python"


def test_the_command_runs_a_model_and_reports_failure() -> None:
    assert json.loads(python("-m", "claret", "devices", "--json"))["devices"][-1]["id"] == "host"
    assert "probabilities" in python("-m", "claret", "run", DIGITS, "--input", SEVEN)
    python("-m", "claret", "run", "absent.onnx", status=2)


def test_the_classifier_reads_a_digit(tmp_path: Path) -> None:
    labels = tmp_path / "labels.txt"
    labels.write_text("\r\n".join(f"digit {n}" for n in range(10)), "utf-8-sig")
    printed = python(EXAMPLES / "classify_image.py", DIGITS, SEVEN, "--labels", labels)
    assert printed.splitlines()[1].endswith("%  digit 7")


def test_sentence_search_finds_by_meaning(tmp_path: Path) -> None:
    try:
        huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json")
    except OSError:
        absent("huggingface.co")
    lines = ["The train leaves at nine.", "Yeast makes dough swell.", "Her cat sleeps all day."]
    (notes := tmp_path / "notes.txt").write_text("\n\n".join(lines))
    printed = python(EXAMPLES / "sentence_search.py", notes, "Why does bread rise?", "--top", "1")
    assert printed.strip().endswith(lines[1])
