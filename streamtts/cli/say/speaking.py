"""Speaks the parts of a job that have not been spoken yet, several at a time."""

import asyncio
import contextlib
import os
import signal
import sys
from collections import deque
from collections.abc import Awaitable, Callable, Iterator

import msgspec

import streamtts_client as sdk
from streamtts.cli.say.folder import Folder
from streamtts.cli.say.jobs import Job, Part
from streamtts.cli.say.joined import Joined
from streamtts.cli.say.playing import playing
from streamtts.cli.say.progress import Progress
from streamtts.cli.say.takes import Notes, Take, Takes
from streamtts.config import Config
from streamtts.session.options import TurnOptions
from streamtts_client.messages import Codes, Priority, Words

# From this length, a word that the model cannot read would be met only after minutes of work.
CHECKED_FROM_CHARS = 2000
# A server has other clients too.
TURNS_ON_A_SERVER, MOST_TURNS = 4, 256
RETRY_S = 1.0
NOTHING_TO_SAY = "the text has nothing in it that this model can speak"


async def speak(where: str | Config, job: Job, output: Joined | Folder, *, play: bool) -> None:
    """`where` is a server's URL, or the config of a model to load. Raises ValueError if any part has failed."""
    opening: contextlib.AbstractAsyncContextManager[sdk.Client]
    if isinstance(where, str):
        opening = sdk.connect(where)
    else:
        from streamtts.launch.library import narrator  # This imports torch.

        if not job.has_lines and sum(part.chars for part in job) >= CHECKED_FROM_CHARS:
            deque(_segments(where, job), maxlen=0)
        opening = narrator(where)
    async with opening as tts, contextlib.AsyncExitStack() as stack:
        takes = stack.enter_context(output.open((where, tts.info.model)))
        narration = Narration(tts, job, output, takes)
        if isinstance(where, str) and not play:
            narration.priority = "background"
        if play:
            options = next(iter(job)).options
            speakers = playing(options.get("sample_rate", tts.info.sample_rate), options.get("encoding", "pcm_s16le"))
            narration.play = await stack.enter_async_context(speakers)
        # In this process a chapter fills the batch by itself, and lines do not.
        turns = TURNS_ON_A_SERVER if isinstance(where, str) else MOST_TURNS if job.has_lines else 1
        await narration.run(1 if play else min(turns, int(tts.info.limits.get("turns", 1))))
        if output.paths and narration.whole:
            seconds, paths = output.finish(job), " and ".join(map(str, output.paths))
            print(f"wrote {seconds:.1f} s of speech to {paths}", file=sys.stderr)
        takes.is_used_up |= not narration.failed
    if narration.failed:
        raise ValueError(f"{narration.failed} of {job.count} parts failed; the same command makes only what is missing")
    if not narration.whole:
        raise ValueError(NOTHING_TO_SAY)


class Narration:
    def __init__(self, tts: sdk.Client, job: Job, output: Joined | Folder, takes: Takes) -> None:
        self.whole = self.failed = 0
        self.priority: Priority = "live"
        self.play: Callable[[bytes], Awaitable[None]] | None = None
        self._tts, self._job, self._output, self._takes = tts, job, output, takes
        self._speaking: set[str] = set()

    async def run(self, turns: int) -> None:
        async def work() -> None:
            for part in parts:
                await self._make(part)

        parts = iter(self._job)
        with Progress(sum(part.chars for part in self._job if self._is_wanted(part))) as self._progress:
            try:
                async with asyncio.TaskGroup() as group:
                    for _ in range(turns):
                        group.create_task(work())
            except ExceptionGroup as errors:
                raise errors.exceptions[0] from None

    def _is_wanted(self, part: Part) -> bool:
        try:
            return not part.fault and (bool(self.play) or not self._output.has(part))
        except ValueError:
            return False

    async def _make(self, part: Part) -> None:
        try:
            if part.fault:
                raise ValueError(part.fault)
            # A part that is like one in progress, such as a refrain, shares its take.
            while (key := self._output.key(part)) in self._speaking:
                await asyncio.sleep(0.01)
            if self.play or not self._output.has(part):
                if not (notes := await self._record_patiently(part, key)):
                    if self._job.has_lines:
                        raise ValueError(NOTHING_TO_SAY)
                    return  # a chapter may be only a picture
                self._output.add(part, self._takes[key], notes)
            self.whole += 1
        except (ValueError, sdk.InvalidRequestError, sdk.SynthesisError) as error:
            if self._job.count == 1 and not self._job.has_lines:
                raise
            self.failed += 1
            self._progress.write(f"error: {part.label}: {error}", sys.stderr)

    async def _record_patiently(self, part: Part, key: str) -> Notes | None:
        """A server that is full of this job's other parts will have room once one of them has ended."""
        while True:
            self._speaking.add(key)
            try:
                return await self._record(part, self._takes[key])
            except sdk.OverloadedError as error:
                if len(self._speaking) == 1 or error.code == "shutting_down":
                    raise
            finally:
                self._speaking.remove(key)
            await asyncio.sleep(RETRY_S)

    async def _record(self, part: Part, take: Take) -> Notes | None:
        """None if the part has nothing to say."""
        text, spoken_chars, has_audio = part.text if isinstance(part.text, str) else "", 0, False
        take.delete()
        async with self._tts.speak(part.text, **part.options, priority=self.priority) as turn:
            with open(take.audio if self._output.paths else os.devnull, "wb") as audio, contextlib.ExitStack() as stack:
                codes = stack.enter_context(take.codes.open("wb")) if part.options["logprobs"] else None
                async for event in turn.events():
                    if isinstance(event, bytes):
                        has_audio = bool(audio.write(event))
                        await (self.play(event) if self.play else asyncio.sleep(0))
                    elif isinstance(event, Codes) and codes:
                        codes.write(msgspec.json.encode(event) + b"\n")
                    elif isinstance(event, Words) and (at := _after(text, event, spoken_chars)) > spoken_chars:
                        self._progress.advance(at - spoken_chars)
                        spoken_chars = at
        self._progress.advance(len(text) - spoken_chars)
        if not has_audio:
            return None
        assert turn.done, "a turn that was read to its end has ended"
        if turn.done.reason == "length":
            where = f"in {part.label}, " if self._job.count > 1 else ""
            self._progress.write(
                f"warning: {where}the model ran on and was cut off, so some words may be missing", sys.stderr
            )
        take.finish(notes := Notes(turn.sample_rate, turn.encoding, turn.seed, turn.words))
        return notes


def _after(text: str, words: Words, chars: int) -> int:
    """How much of the text has been spoken after these words, if `chars` had been before."""
    for word in words.words:
        if (at := text.find(word.text, chars, chars + 4096)) >= 0:
            chars = at + len(word.text)
    return chars


def print_segments(config: Config, job: Job) -> None:
    segments = _segments(config, job)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # So that `| head` ends it quietly.
    for segment in segments:
        print(segment)


def _segments(config: Config, job: Job) -> Iterator[str]:
    from streamtts.launch.library import model_info  # This imports torch.
    from streamtts.session.text.segmenter import pieces

    info = model_info(config)
    for part in job:
        if part.fault:
            raise ValueError(f"{part.label}: {part.fault}")
        text = part.text if isinstance(part.text, str) else "".join(part.text)
        yield from (x.shown for x in pieces(text, info, TurnOptions(**part.options), config.pronunciations) if x.spoken)
