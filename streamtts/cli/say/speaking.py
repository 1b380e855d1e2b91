"""Runs the one turn that speaks the whole text."""

import signal
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager
from typing import Any

from tqdm import tqdm

import streamtts_client
from streamtts.cli.say.outputs import Outputs
from streamtts.config import Config
from streamtts.session.options import TurnOptions
from streamtts_client.messages import Words

PROGRESS_FROM_CHARS = 400
# From this length, a word that the model cannot read would be met only after minutes of work.
CHECKED_FROM_CHARS = 2000


async def speak(where: str | Config, text: str | Iterator[str], options: dict[str, Any], outputs: Outputs) -> None:
    """`where` is a server's URL, or the config of a model to load."""
    opening: AbstractAsyncContextManager[streamtts_client.Client]
    if isinstance(where, str):
        opening = streamtts_client.connect(where)
    else:
        from streamtts.launch.library import narrator  # This imports torch.

        if isinstance(text, str) and len(text) >= CHECKED_FROM_CHARS:
            deque(_segments(where, text, options), maxlen=0)
        opening = narrator(where)
    spoke = False
    async with opening as tts, tts.speak(text, **options) as turn, outputs.writing(turn) as write:
        with _Progress(text if isinstance(text, str) else "") as progress:
            async for event in turn.events():
                await write(event)
                spoke |= isinstance(event, bytes)
                if isinstance(event, Words):
                    progress.pass_words(event)
            if not spoke:
                raise ValueError("the text has nothing in it that this model can speak")
            progress.update(progress.total - progress.n)
    assert turn.done, "a turn that was read to its end has ended"
    if outputs.paths:
        paths = " and ".join(map(str, outputs.paths))
        print(f"wrote {turn.done.audio_seconds:.1f} s of speech to {paths}", file=sys.stderr)
    if turn.done.reason == "length":
        print("warning: the model ran on and was cut off, so some words may be missing", file=sys.stderr)


def print_segments(config: Config, text: str | Iterator[str], options: dict[str, Any]) -> None:
    segments = _segments(config, text if isinstance(text, str) else "".join(text), options)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # So that `| head` ends it quietly.
    for segment in segments:
        print(segment)


def _segments(config: Config, text: str, options: dict[str, Any]) -> Iterator[str]:
    from streamtts.launch.library import model_info  # This imports torch.
    from streamtts.session.text.segmenter import pieces

    every_piece = pieces(text, model_info(config.model), TurnOptions(**options), config.pronunciations)
    return (piece.shown for piece in every_piece if piece.spoken)


class _Progress(tqdm):
    """How much of a long text has been spoken, on standard error."""

    def __init__(self, text: str) -> None:
        self._text = text
        super().__init__(
            total=len(text),
            disable=len(text) < PROGRESS_FROM_CHARS,
            mininterval=0.2 if sys.stderr.isatty() else 10,
            bar_format="{percentage:3.0f}% |{bar}| {elapsed} so far, {remaining} to go",
        )

    def pass_words(self, words: Words) -> None:
        for word in words.words:
            if (at := self._text.find(word.text, self.n, self.n + 4096)) >= 0:
                self.update(at + len(word.text) - self.n)
