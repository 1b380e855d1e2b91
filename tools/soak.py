"""Soaks a real `streamtts serve`: many turns, overload, long text and abuse. Exits 1 if a check fails."""

import argparse
import asyncio
import itertools
import statistics
import subprocess
import sys
import time
from collections import Counter
from dataclasses import dataclass

import abuses
import psutil

import streamtts_client
from streamtts.bench.sentences import SENTENCES
from streamtts.config import Config
from streamtts_client import Client, OverloadedError
from tests.serving import PATIENCE_S, ServerProcess, server_process

TURNS = 2000
OVERLOAD_FACTOR = 4
OVERLOAD_S = 30
RETRY_AFTER_S = 1
USUAL_CHARS = 300
# What passes for level memory and for linear time.
MAX_GROWTH_MB = 32
MAX_SLOWDOWN = 1.5
# What an abuser may cost a caller, and the server.
MAX_DELAY_S, MAX_ABUSE_MB = 0.1, 200


@dataclass
class Heard:
    """On the client's clock, for a player with no buffer."""

    first_audio_s: float = 0.0
    audio_s: float = 0.0
    wall_s: float = 0.0
    gaps: int = 0


async def hear(tts: Client, text: str, *, first_chunk_only: bool = False, seed: int | None = None) -> Heard:
    heard, began_s, dry_at_s = Heard(), time.monotonic(), 0.0
    async with tts.speak(text, seed=seed) as turn:
        async for audio in turn:
            now_s, duration_s = time.monotonic(), len(audio) / 2 / tts.info.sample_rate
            if not heard.audio_s:
                heard.first_audio_s = now_s - began_s
            elif now_s > dry_at_s:
                heard.gaps += 1
            dry_at_s = max(dry_at_s, now_s) + duration_s
            heard.audio_s += duration_s
            if first_chunk_only:
                break
    heard.wall_s = time.monotonic() - began_s
    return heard


async def refusals_until_heard(tts: Client, text: str) -> int:
    """Seats follow the device's speed, so a refusal is no fault. Being refused for good is one, and times out."""
    refusals = 0
    async with asyncio.timeout(PATIENCE_S):
        while True:
            try:
                await hear(tts, text)
                return refusals
            except OverloadedError:
                refusals += 1
                await asyncio.sleep(RETRY_AFTER_S)


def resident_mb(server: ServerProcess) -> float:
    """Of the main process and its fronts."""
    main = psutil.Process(server.process.pid)
    return sum(process.memory_info().rss for process in (main, *main.children())) / 1e6


def prose(chars: int) -> str:
    """Whole sentences, of about this length in all."""
    count = max(1, round(chars / statistics.mean(map(len, SENTENCES))))
    return " ".join(itertools.islice(itertools.cycle(SENTENCES), count))


async def many_turns(server: ServerProcess, capacity: int, scale: float) -> bool:
    """Different short lines, each on a socket of its own."""
    words = sorted({word for sentence in SENTENCES for word in sentence.lower().split() if len(word) in (3, 4)})
    words = [word for word in words if word.isalpha()]
    lines = itertools.islice(itertools.permutations(words, 2), max(8, round(TURNS * scale)))
    sizes_mb, refusals = [], []

    async def client() -> None:
        for first, second in lines:
            async with streamtts_client.connect(server.ws_url) as tts:
                refusals.append(await refusals_until_heard(tts, f"{first} {second}."))
            sizes_mb.append(resident_mb(server))

    await asyncio.gather(*(client() for _ in range(capacity)))
    count = len(sizes_mb)
    quarters_mb = [statistics.median(sizes_mb[i * count // 4 : (i + 1) * count // 4]) for i in range(4)]
    growth_mb = quarters_mb[3] - quarters_mb[1]
    print(
        f"{count} turns and {sum(refusals)} refusals: "
        f"resident {', '.join(f'{size:.0f}' for size in quarters_mb)} MB by quarter, "
        f"{growth_mb:+.1f} MB from the second to the last, peak {max(sizes_mb):.0f} MB"
    )
    return growth_mb < MAX_GROWTH_MB


async def overload(server: ServerProcess, capacity: int, scale: float) -> bool:
    """Every client asks again as soon as its turn ends, or after Retry-After if it was refused."""
    admitted: list[Heard] = []
    refusals_s: list[float] = []
    until_s = time.monotonic() + OVERLOAD_S * scale
    texts = itertools.cycle(map(" ".join, itertools.pairwise(SENTENCES)))

    async def client() -> None:
        async with streamtts_client.connect(server.ws_url) as tts:
            while True:
                began_s = time.monotonic()
                try:
                    admitted.append(await hear(tts, next(texts)))
                except OverloadedError:
                    refusals_s.append(time.monotonic() - began_s)
                    await asyncio.sleep(RETRY_AFTER_S)
                if time.monotonic() > until_s:
                    return

    await asyncio.gather(*(client() for _ in range(OVERLOAD_FACTOR * capacity)))
    gaps = sum(heard.gaps for heard in admitted)
    print(
        f"{OVERLOAD_FACTOR * capacity} clients on a capacity of {capacity}: {len(admitted)} turns admitted, with "
        f"{gaps} gaps and first audio within {max(heard.first_audio_s for heard in admitted):.2f} s; "
        f"{len(refusals_s)} refused, within {max(refusals_s, default=0):.2f} s"
    )
    return gaps == 0 and bool(refusals_s)


async def long_text(server: ServerProcess, capacity: int, scale: float) -> bool:
    """The usual text and ten times that, to the end; then the most that a turn takes, to its first audio."""
    costs, sizes_mb = [], []
    async with streamtts_client.connect(server.ws_url) as tts:
        usual = prose(round(USUAL_CHARS * scale))
        for text in (usual, " ".join([usual] * 10)):
            heard = await hear(tts, text)
            costs.append(heard.wall_s / len(text))
            sizes_mb.append(resident_mb(server))
            print(
                f"{len(text)} characters: {heard.audio_s:.0f} s of audio in {heard.wall_s:.1f} s, "
                f"first audio {heard.first_audio_s * 1000:.0f} ms, resident {sizes_mb[-1]:.0f} MB"
            )
        limit = int(tts.info.limits["text_chars"])
        heard = await hear(tts, prose(limit)[:limit], first_chunk_only=True)
        print(f"{limit} characters: first audio {heard.first_audio_s * 1000:.0f} ms")
    return costs[1] < MAX_SLOWDOWN * costs[0] and sizes_mb[1] - sizes_mb[0] < MAX_GROWTH_MB


async def neighbours(flags: list[str]) -> bool:
    """On a server of its own, with keys and `ulimit -n 1024`. One caller asks for a word over and over."""
    keys = [{"name": "caller", "key": "caller"}, {"name": "abuser", "key": abuses.KEY, "turns": 1, "manage": True}]
    few_files = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))"

    async def first_audio_s() -> float:
        began_s = time.monotonic()
        async with streamtts_client.connect(server.ws_url, api_key="caller") as tts:
            connecting_s = time.monotonic() - began_s
            first_audio_s = (
                connecting_s + (await hear(tts, "Hello there.", first_chunk_only=True, seed=1)).first_audio_s
            )
        await asyncio.sleep(0.1)
        return first_audio_s

    with server_process(*flags, prelude=few_files, api_keys=keys, warmups=Config().warmups) as server:
        has_passed = True
        for abuse in abuses.ABUSES:
            alone_s = statistics.median([await first_audio_s() for _ in range(7)])  # afresh, as a host's speed drifts
            before_mb, logged, waits_s, sizes_mb = resident_mb(server), len(server.log()), [], []
            command = ["nice", sys.executable, abuses.__file__, server.url, abuse.__name__]
            with subprocess.Popen(command, stdout=subprocess.PIPE) as abuser:
                assert abuser.stdout and abuser.stdout.readline()
                while abuser.poll() is None:
                    waits_s.append(await first_audio_s())
                    sizes_mb.append(resident_mb(server))
            delay_s, growth_mb = max(waits_s) - alone_s, max(sizes_mb) - before_mb
            usual_s, log_kb = statistics.median(waits_s) - alone_s, (len(server.log()) - logged) / 1000
            print(
                f"{abuse.__name__}: {len(waits_s)} calls of {alone_s * 1000:.0f} ms, delayed by "
                f"{usual_s * 1000:.0f} ms (at most {delay_s * 1000:.0f}); {growth_mb:+.0f} MB; {log_kb:.0f} kB of log"
            )
            has_passed &= not abuser.returncode and delay_s < MAX_DELAY_S and growth_mb < MAX_ABUSE_MB
    return has_passed


async def soak(server: ServerProcess, scale: float) -> list[str]:
    """Returns the names of the checks that failed."""
    capacity = round(server.metric("turns_limit"))
    print(f"ready: resident {resident_mb(server):.0f} MB")
    failed = [check.__name__ for check in (many_turns, overload, long_text) if not await check(server, capacity, scale)]
    outcomes = Counter(line.split("outcome=")[1].split()[0] for line in server.log().splitlines() if "outcome=" in line)
    print(f"outcomes: {dict(outcomes)}; resident {resident_mb(server):.0f} MB")
    return failed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to `streamtts serve`.")
    parser.add_argument("--scale", type=float, default=1.0, help="of the turns, the time and the text (default: 1)")
    args, flags = parser.parse_known_args()
    with server_process(*flags, warmups=Config().warmups) as server:
        failed = asyncio.run(soak(server, args.scale))
    failed += [] if asyncio.run(neighbours(flags)) else ["neighbours"]
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
