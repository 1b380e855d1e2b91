"""One load-generating process. It imports no torch, and numpy only after its run, so that it starts at once."""

import asyncio
import contextlib
import gc
import itertools
import math
import random
import resource
import signal
import sys
import time
from collections.abc import AsyncIterator, Iterator
from multiprocessing.connection import Connection
from pathlib import Path

import uvloop
from msgspec import Struct

from streamtts.bench.figures import OPENING_S, Outcome
from streamtts.bench.playback import SAMPLE_BYTES, decode, find_audible, replay
from streamtts.bench.prompts import Prompt
from streamtts.bench.protocols import Client, Speech, open_client
from streamtts.bench.sentences import SENTENCES
from streamtts.bench.workloads import Target, cut_clip
from streamtts_client import Reference, TTSError

# Without a pause, one refused client would use up the requests meant for the others.
RETRY_S = 1.0
WORD_S = 0.02
# An uneven LLM: the mean of its exponential waits between words, and how often and how long it stalls besides.
UNEVEN_WORD_S, STALL_SHARE, STALL_S = 0.06, 0.04, 0.5
CLONED_CLIP_S = (3, 7)
# When a caller cuts in, and for how long they then speak.
BARGE_S, CALLER_S = (1, 3), 1


class Request(Struct, frozen=True):
    index: int
    prompt: Prompt
    due_s: float | None  # None in a closed loop: when a client is free


class Share(Struct, frozen=True):
    """A worker's part of a run: when each of its clients starts, and the requests that they take from."""

    target: Target
    starts_s: list[float]
    requests: list[Request]
    # A timed run goes through its requests again and again until then, with `lap` added to each index every time.
    end_s: float | None = None
    lap: int = 0
    # What new clips are cut from.
    tone: bytes = b""


def main() -> None:
    """Receives a share, connects, says so, receives the start time, and answers with its outcomes and CPU time."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends its workers.
    with contextlib.suppress(ValueError):  # macOS calls its hard limit infinite, and refuses that
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    pipe = Connection(int(sys.argv[1]))
    try:
        uvloop.run(_work(pipe))
    except (TTSError, OSError) as error:
        pipe.send(error)


async def _work(pipe: Connection) -> None:
    share: Share = pipe.recv()
    async with contextlib.AsyncExitStack() as stack:
        clients = [await open_client(share.target, stack) for _ in share.starts_s]
        worker = _Worker(share)
        gc.freeze()  # A full collection in the timed window would show up as the server's latency.
        pipe.send(None)
        zero_s = await asyncio.to_thread(pipe.recv)
        cpu_s = time.process_time()
        outcomes = await worker.run(clients, zero_s)
        cpu_s = time.process_time() - cpu_s
        for outcome in outcomes:
            if outcome.audio and share.target.format not in SAMPLE_BYTES:
                replay(outcome)
            if not (outcome.error or outcome.audio_s or share.target.background):
                outcome.error = "no_audio"
            if outcome.audio_s and not outcome.error:
                find_audible(outcome, share.target.format)
            outcome.audio = decode(outcome, share.target.format) if share.target.keep_audio else b""
        pipe.send((outcomes, cpu_s))


class _Worker:
    def __init__(self, share: Share) -> None:
        self._share = share
        self._target = share.target
        self._clips = {clip: Path(clip).read_bytes() for clip in {each.prompt.clip for each in share.requests} if clip}
        self._waiting = iter(share.requests) if share.end_s is None else self._laps(share.end_s)
        self._chance = random.Random(share.target.seed + share.requests[0].index)
        self._outcomes: list[Outcome] = []
        self._zero_s = 0.0

    async def run(self, clients: list[Client], zero_s: float) -> list[Outcome]:
        self._zero_s = zero_s
        async with asyncio.TaskGroup() as tasks:
            if self._share.requests[0].due_s is None:
                for client, start_s in zip(clients, self._share.starts_s):
                    tasks.create_task(self._loop(client, start_s, next(self._waiting)))
            else:
                for client, request in zip(itertools.cycle(clients), self._waiting):
                    await self._until(request.due_s or 0)
                    tasks.create_task(self._speak(client, request))
        # Requests are left over only if every socket was lost.
        now_s, left = self._now_s(), self._waiting if self._share.end_s is None else ()
        return self._outcomes + [Outcome(each.index, now_s, now_s, error="connection") for each in left]

    def _laps(self, end_s: float) -> Iterator[Request]:
        for offset in itertools.count(0, self._share.lap):
            for request in self._share.requests:
                if self._now_s() >= end_s:
                    return
                yield Request(request.index + offset, request.prompt, None)

    def _now_s(self) -> float:
        return time.monotonic() - self._zero_s

    async def _until(self, due_s: float) -> None:
        while (left_s := due_s - self._now_s()) > 0:  # uvloop's timers may fire up to a millisecond early
            await asyncio.sleep(max(left_s, 0.001))

    async def _loop(self, client: Client, start_s: float, request: Request | None) -> None:
        await self._until(start_s)
        while request:
            outcome = await self._speak(client, request)
            if outcome.error == "connection":
                return
            free_s = outcome.ended_s + RETRY_S if outcome.error else outcome.dry_s if self._target.paced else 0
            free_s += CALLER_S * self._target.barges
            if self._share.end_s is not None:
                await self._until(min(free_s, self._share.end_s))
            elif len(self._outcomes) < len(self._share.requests):
                await self._until(free_s)
            request = next(self._waiting, None)

    async def _speak(self, client: Client, request: Request) -> Outcome:
        target, prompt = self._target, request.prompt
        reference = self._reference(prompt)
        # Timed from when it was due, so a late sender cannot hide a wait.
        outcome = Outcome(request.index, self._now_s() if request.due_s is None else request.due_s)
        self._outcomes.append(outcome)
        speech = Speech(
            self._words(prompt, outcome) if target.live else prompt.text,
            "default" if reference else target.voices[request.index % len(target.voices)],
            target.seed + request.index,
            reference,
        )
        width, chunks = SAMPLE_BYTES.get(target.format), []
        # When the client stops listening of its own accord.
        leaves_s = (self._share.end_s if target.background else None) or math.inf
        # A background turn waits for as long as live ones keep the server busy.
        timeout_s = target.timeout_s if leaves_s == math.inf else math.inf
        try:
            async with asyncio.timeout(min(timeout_s, leaves_s - self._now_s())) as silence:
                async for audio in client.speak(speech, outcome):
                    if target.keep_audio or not width or outcome.audio_s < OPENING_S:
                        chunks.append(audio)
                    if width:
                        outcome.hear(self._now_s(), len(audio) / width / outcome.sample_rate)
                    else:
                        outcome.arrivals.append((self._now_s(), len(audio)))
                    if target.barges and leaves_s == math.inf:
                        leaves_s = self._now_s() + self._chance.uniform(*BARGE_S)
                    silence.reschedule(asyncio.get_running_loop().time() + min(timeout_s, leaves_s - self._now_s()))
        except TTSError as error:
            outcome.error = error.code
        except TimeoutError:
            outcome.error = "timeout" if self._now_s() < leaves_s - 0.01 else None
        outcome.ended_s, outcome.dry_s = self._now_s(), min(outcome.dry_s, leaves_s)
        if target.background:  # nobody is listening
            outcome.gaps_s = []
        outcome.audio = b"".join(chunks)
        return outcome

    def _reference(self, prompt: Prompt) -> Reference | None:
        if self._target.clones:
            clip = cut_clip(self._share.tone, self._chance.uniform(*CLONED_CLIP_S))
            return Reference(clip, self._chance.choice(SENTENCES))
        return Reference(self._clips[prompt.clip], prompt.clip_text) if prompt.clip else None

    async def _words(self, prompt: Prompt, outcome: Outcome) -> AsyncIterator[str]:
        """The wait for audio starts with the word after the first line, which shows that line to be whole."""
        outcome.first_token_s, chance = self._now_s(), random.Random(self._target.seed + outcome.index)
        for index, word in enumerate(prompt.text.split()):
            if index == prompt.first_line_words and outcome.first_audio_s is None:
                outcome.sent_s = self._now_s()
            yield " " + word
            uneven_s = chance.expovariate(1 / UNEVEN_WORD_S) + STALL_S * (chance.random() < STALL_SHARE)
            await asyncio.sleep(uneven_s if self._target.uneven else WORD_S)
