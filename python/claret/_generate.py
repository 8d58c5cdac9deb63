"""Generating text with a language model's folder."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from . import _native
from ._devices import choose
from ._native import Device
from ._session import Precision
from .errors import Error, InvalidArgument

if TYPE_CHECKING:
    from typing_extensions import Unpack

Ending = Literal["stop", "length", "failure", "abandoned"]


class Settings(TypedDict, total=False):
    """The keywords that shape a reply. What is not given is as the folder says."""

    temperature: float | None
    """Higher is more varied. With 0 the likeliest token is taken."""
    top_k: int | None
    """Draws only from this many of the likeliest tokens. With 0 there is no such limit."""
    top_p: float | None
    """Draws only from the likeliest tokens that together have this share of the probability."""
    seed: int | None
    """Makes the draws repeatable."""
    max_tokens: int | None
    """Ends the reply after this many tokens."""
    stop: str | Sequence[str] | None
    """Ends the reply before any of these texts or special tokens."""


@dataclass(frozen=True)
class Usage:
    """The work that a reply has taken so far. Its times include any wait for the compiler."""

    cached_tokens: int
    """The tokens of the conversation that were in the cache already."""
    prompt_tokens: int
    """The rest of the conversation's tokens, which have to be read."""
    generated_tokens: int
    """The tokens that were generated, a stop token included."""
    prompt_seconds: float
    """The time up to the first generated token."""
    generation_seconds: float
    """The time of all the later ones."""
    tokens_per_second: float | None
    """The rate of those later ones, if there were any."""


class Reply(Iterator[str]):
    """A model's reply, as an iterator over pieces of its text. It is made only as it is read."""

    text: str
    """The text so far."""
    usage: Usage
    """The tokens and the time so far."""
    ending: Ending | None
    """Why it is over, if it is. It is `abandoned` if its chat has gone on without the rest."""

    def __init__(self, chat: _native.Chat, start: dict[str, Any]) -> None:
        """Use `Generator.generate` or `Chat.send`."""
        self._chat: _native.Chat | None = chat
        self._bytes_seen = 0
        self.text = ""
        self._record(start)

    def __next__(self) -> str:
        while self._chat is not None:
            try:
                step = self._chat.step(self._bytes_seen, self.usage.generated_tokens)
            except Error:
                self._end("failure")
                raise
            if piece := self._record(step):
                return piece
        raise StopIteration

    def finish(self) -> str:
        """Generates the rest, and gives the whole text."""
        for _ in self:
            pass
        return self.text

    def _record(self, step: dict[str, Any]) -> str:
        piece: str = step["piece"]
        self._bytes_seen += len(piece.encode())
        self.text += piece
        self.usage = Usage(**step["usage"])
        self.ending = None
        if step["ending"]:
            self._end(step["ending"])
        return piece

    def _end(self, ending: Ending) -> None:
        self.ending = self.ending or ending
        # A reply that is kept must not keep a cache on the device.
        self._chat = None


class Chat:
    """A conversation that keeps its cache between turns. It is for one thread at a time."""

    def __init__(self, native: _native.Chat) -> None:
        """Use `Generator.chat`."""
        self._native = native
        self._latest: Reply | None = None

    def send(self, text: str, **settings: "Unpack[Settings]") -> Reply:
        """Adds the user's `text`, and gives the reply.

        An earlier reply that was not read to its end stays as far as it got. If this raises,
        nothing has changed.
        """
        start = self._native.send(text, _completed(settings))
        if self._latest is not None:
            self._latest._end("abandoned")
        self._latest = Reply(self._native, start)
        return self._latest

    @property
    def messages(self) -> list[dict[str, str]]:
        """The `role` and the `content` of each message so far."""
        return [{"role": role, "content": content} for role, content in self._native.messages()]


class Generator:
    """A language model on a device, with its tokenizer and chat template. Threads can share it."""

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        file: str | os.PathLike[str] | None = None,
        device: Device | str | None = None,
        precision: Precision = "f32",
        threads: int = 0,
        chunk: int | None = None,
    ) -> None:
        """Loads a folder from onnxruntime-genai's builder or from optimum.

        Args:
            folder: It holds the model, its configuration and `tokenizer.json`.
            file: The ONNX file in the folder, such as `onnx/model_q4.onnx`. The default is the one
                that `genai_config.json` names, or `model.onnx`, or the only one.
            device: As for an `InferenceSession`.
            precision: As for an `InferenceSession`.
            threads: Those of the built-in CPU device. With 0 there is one for each usable core.
            chunk: The most tokens of a prompt that one run reads. The default is 512.
        """
        _check_counts(threads=threads, chunk=chunk)
        self._device = choose(device)
        file = None if file is None else Path(file)
        self._native = _native.Generator(
            Path(folder), file, self._device, precision, threads, chunk
        )

    @property
    def device(self) -> Device:
        """The device that it runs on."""
        return self._device

    @property
    def context_length(self) -> int | None:
        """The most tokens that a conversation can have, if the folder says."""
        return self._native.context_length()

    def chat(self, *, system: str | None = None, raw: bool = False) -> Chat:
        """A new conversation.

        Args:
            system: An instruction to the model, which goes before the conversation.
            raw: Whether the model continues the messages' own text, with no chat template.
        """
        return Chat(self._native.chat(system, raw))

    def generate(
        self,
        prompt: str,
        *,
        system: str | None = None,
        raw: bool = False,
        **settings: "Unpack[Settings]",
    ) -> Reply:
        """The reply to one `prompt`, in a `chat` of its own."""
        return self.chat(system=system, raw=raw).send(prompt, **settings)


def _completed(settings: Settings) -> dict[str, Any]:
    """Every setting, with `None` for one that was not given."""
    known = list(Settings.__annotations__)
    if unknown := settings.keys() - known:
        raise TypeError(f"there is no setting {min(unknown)!r}, only {', '.join(known)}")
    _check_counts(**{name: settings.get(name) for name in ("top_k", "seed", "max_tokens")})
    stop = settings.get("stop")
    stops = [stop] if isinstance(stop, str) else list(stop or ())
    return {**dict.fromkeys(known), **settings, "stop": stops}


def _check_counts(**counts: object) -> None:
    for name, count in counts.items():
        if count is not None and not (isinstance(count, Integral) and 0 <= int(count) < 2**64):
            raise InvalidArgument(f"{name} is {count!r}; give a whole number from 0 to 2**64 - 1")
