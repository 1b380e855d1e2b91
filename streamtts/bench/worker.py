"""One load-generating process. It imports neither torch nor numpy, so that it starts at once."""

import asyncio
import contextlib
import gc
import signal
import sys
import time
from collections import deque
from multiprocessing.connection import Connection
from pathlib import Path

import uvloop
from msgspec import Struct

import streamtts_client
from streamtts.bench.figures import Outcome
from streamtts.bench.prompts import Prompt
from streamtts_client import Client, Reference, TTSError
from streamtts_client.messages import SAMPLE_BYTES

# Without a pause, one refused client would use up the requests meant for the others.
RETRY_S = 1.0


class Target(Struct, frozen=True, kw_only=True):
    """The server, and what every request asks of it."""

    url: str
    voice: str = "default"
    seed: int = 0
    paced: bool = False
    timeout_s: float = 120.0
    keep_audio: bool = False


class Request(Struct, frozen=True):
    index: int
    prompt: Prompt
    due_s: float | None  # None in a closed loop: when a client is free


class Share(Struct, frozen=True):
    """A worker's part of a run: when each of its clients starts, and the requests that they take from."""

    target: Target
    starts_s: list[float]
    requests: list[Request]


def main() -> None:
    """Receives a share, connects, says so, receives the start time, and answers with its outcomes and CPU time."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends its workers.
    pipe = Connection(int(sys.argv[1]))
    try:
        uvloop.run(_work(pipe))
    except (TTSError, OSError) as error:
        pipe.send(error)


async def _work(pipe: Connection) -> None:
    share: Share = pipe.recv()
    async with contextlib.AsyncExitStack() as stack:
        clients = [await stack.enter_async_context(streamtts_client.connect(share.target.url)) for _ in share.starts_s]
        worker = _Worker(share)
        gc.freeze()  # A full collection in the timed window would show up as the server's latency.
        pipe.send(None)
        zero_s = await asyncio.to_thread(pipe.recv)
        cpu_s = time.process_time()
        outcomes = await worker.run(clients, zero_s)
        cpu_s = time.process_time() - cpu_s
    pipe.send((outcomes, cpu_s))


class _Worker:
    def __init__(self, share: Share) -> None:
        self._share = share
        self._target = share.target
        self._waiting = deque(share.requests)
        self._clips = {clip: Path(clip).read_bytes() for clip in {each.prompt.clip for each in share.requests} if clip}
        self._outcomes: list[Outcome] = []
        self._zero_s = 0.0

    async def run(self, clients: list[Client], zero_s: float) -> list[Outcome]:
        self._zero_s = zero_s
        async with asyncio.TaskGroup() as tasks:
            while self._waiting and (due_s := self._waiting[0].due_s) is not None:
                await self._until(due_s)
                tasks.create_task(self._speak(clients[len(self._waiting) % len(clients)], self._waiting.popleft()))
            if self._waiting:
                for client, start_s in zip(clients, self._share.starts_s):
                    tasks.create_task(self._loop(client, start_s, self._waiting.popleft()))
        now_s = self._now_s()
        # Requests are left over only if every socket was lost.
        return self._outcomes + [Outcome(each.index, now_s, now_s, error="connection") for each in self._waiting]

    def _now_s(self) -> float:
        return time.monotonic() - self._zero_s

    async def _until(self, due_s: float) -> None:
        while (left_s := due_s - self._now_s()) > 0:  # uvloop's timers may fire up to a millisecond early
            await asyncio.sleep(max(left_s, 0.001))

    async def _loop(self, client: Client, start_s: float, request: Request) -> None:
        await self._until(start_s)
        while True:
            outcome = await self._speak(client, request)
            if outcome.error == "connection":
                return
            if outcome.error and self._waiting:
                await asyncio.sleep(RETRY_S)
            elif self._target.paced and self._waiting:
                await self._until(outcome.dry_s)
            if not self._waiting:
                return
            request = self._waiting.popleft()

    async def _speak(self, client: Client, request: Request) -> Outcome:
        target, prompt = self._target, request.prompt
        # Timed from when it was due, so a late sender cannot hide a wait.
        outcome = Outcome(request.index, self._now_s() if request.due_s is None else request.due_s)
        self._outcomes.append(outcome)
        chunks = []
        try:
            async with (
                asyncio.timeout(target.timeout_s) as silence,
                client.speak(
                    prompt.text,
                    voice="default" if prompt.clip else target.voice,
                    seed=target.seed + request.index,
                    paced=target.paced,
                    reference=Reference(self._clips[prompt.clip], prompt.clip_text) if prompt.clip else None,
                ) as turn,
            ):
                async for audio in turn:
                    outcome.hear(self._now_s(), len(audio) / SAMPLE_BYTES[turn.encoding] / turn.sample_rate)
                    silence.reschedule(asyncio.get_running_loop().time() + target.timeout_s)
                    if target.keep_audio:
                        chunks.append(audio)
                outcome.sample_rate = turn.sample_rate
                outcome.capped = turn.done is not None and turn.done.reason == "length"
                if not outcome.audio_s:
                    outcome.error = "no_audio"
        except TTSError as error:
            outcome.error = error.code
        except TimeoutError:
            outcome.error = "timeout"
        outcome.ended_s = self._now_s()
        outcome.audio = b"".join(chunks)
        return outcome
