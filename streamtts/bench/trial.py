"""The speaking and listening of `streamtts check`. Turns go through a session, as a client's do."""

import asyncio
import statistics
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from streamtts.bench import wer
from streamtts.bench.sentences import SENTENCES
from streamtts.config import Config, Limits, Timeouts
from streamtts.device.pipeline import Pipeline
from streamtts.device.startup.capacity import measure_capacity
from streamtts.launch.embedded import embedded_service
from streamtts.link.errors import SpeechError
from streamtts.ops.diagnosis import first_line
from streamtts.session.options import TurnOptions
from streamtts.session.service import Service
from streamtts_client._wav import wav_header
from streamtts_client.messages import Done, Reference

ALONE, CLONES = SENTENCES[:4], SENTENCES[4:8]
# A GPU has kernels for one row, for up to 16 and for more, and a batch passes through each as its turns end.
CPU_BATCH, GPU_BATCH = SENTENCES[8:16], SENTENCES[8:32]
# A sound model gets a few words in a hundred wrong, with Whisper's own slips, and a broken one nearly all.
MOST_WORD_ERROR = 0.15
TOKENS, WORD_S = SENTENCES[32:38], 0.02
DEFAULT, DESIGNED_VOICE = TurnOptions(), "A calm adult voice, speaking clearly."


class Take(NamedTuple):
    text: str
    pcm: bytes
    sample_rate: int
    # "stop", "length", or an error's message.
    outcome: str
    first_audio_s: float
    elapsed_s: float

    @property
    def seconds(self) -> float:
        return len(self.pcm) / 2 / self.sample_rate

    def wav(self) -> bytes:
        return wav_header(self.sample_rate, "pcm_s16le", len(self.pcm)) + self.pcm


# By name: "alone", "batch" and, if the model can, "clone" and "tokens".
Rounds = dict[str, list[Take]]


def speak(config: Config, pipeline: Pipeline) -> Rounds:
    _show("model", f"{config.model}, on the {config.backbone} backbone")
    _show("device", str(pipeline.placement))
    # A slow machine is no broken one, so no turn is refused or timed out.
    patient = replace(config, limits=Limits(turns=len(GPU_BATCH)), timeouts=Timeouts(stall_s=1e6), voice_aliases={})
    return asyncio.run(_speak(patient, pipeline))


def save(rounds: Rounds, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    files = {f"{name}-{index}.wav": take for name, takes in rounds.items() for index, take in enumerate(takes, 1)}
    for file, take in files.items():
        (folder / file).write_bytes(take.wav())
    (folder / "texts.txt").write_text("".join(f"{file}\t{take.text}\n" for file, take in files.items()))
    _show("audio", f"{len(files)} files in {folder}")


def listen(rounds: Rounds) -> dict[str, str]:
    """The fault of each round that has one."""
    try:
        wer.load_whisper()
    except Exception as error:  # in the words of the hub's client, or of whichever HTTP library it has
        raise OSError(f"cannot load {wer.WHISPER} to judge the audio: {first_line(error)}") from error
    faults = {}
    for name, takes in rounds.items():
        clips = [np.frombuffer(take.pcm, "<i2") for take in takes]
        word_error = wer.packed_word_error([take.text for take in takes], clips, takes[0].sample_rate)
        _show(name, f"word error {word_error:.1%} in {len(takes)} sentences; at most {MOST_WORD_ERROR:.0%} passes")
        if errors := [take.outcome for take in takes if take.outcome not in ("stop", "length")]:
            faults[name] = f"{len(errors)} of the {name} turns failed ({errors[0]})"
        elif word_error > MOST_WORD_ERROR:
            faults[name] = f"word error is {word_error:.0%} in the {name} turns"
        elif (endless := sum(take.outcome == "length" for take in takes)) > 1:  # sampling may miss one ending
            faults[name] = f"{endless} of the {name} turns did not end by themselves"
    return faults


async def _speak(config: Config, pipeline: Pipeline) -> Rounds:
    async with embedded_service(config, pipeline) as service:
        alone = [await _take(service, text) for text in ALONE]
        batch = CPU_BATCH if pipeline.device.type == "cpu" else GPU_BATCH
        rounds = {"alone": alone, "batch": await _takes(service, batch)}
        source = max(alone, key=lambda take: take.seconds)
        if "reference" in pipeline.info.features:
            rounds["clone"] = await _takes(service, CLONES, TurnOptions(reference=Reference(source.wav(), source.text)))
        if service.live_text != "never":
            # With "auto", a machine too busy to keep the pace would pass without having tried it.
            service.live_text = "always"
            rounds["tokens"] = await _takes(service, TOKENS, _live_voice(pipeline, source), by_words=True)
        first_audio_s = statistics.median(take.first_audio_s for take in alone)
        speed = sum(take.seconds for take in alone) / sum(take.elapsed_s for take in alone)
        _show("first audio", f"{first_audio_s * 1000:.0f} ms for a turn alone, at {speed:.1f} times real time")
        _show("live turns", f"{await measure_capacity(pipeline) if speed >= 1 else 0} at once without gaps")
    return rounds


def _live_voice(pipeline: Pipeline, source: Take) -> TurnOptions:
    """One with no transcript, as only those start on a first word."""
    if not ((default := pipeline.voices["default"]) and default.text):
        return TurnOptions()
    if "reference" in pipeline.info.features:
        return TurnOptions(reference=Reference(source.wav()))
    return TurnOptions(description=DESIGNED_VOICE)


async def _takes(
    service: Service, texts: Sequence[str], voice: TurnOptions = DEFAULT, by_words: bool = False
) -> list[Take]:
    return await asyncio.gather(*(_take(service, text, voice, by_words) for text in texts))


async def _take(service: Service, text: str, voice: TurnOptions = DEFAULT, by_words: bool = False) -> Take:
    chunks, began_s, first_audio_s = [], time.monotonic(), None
    try:
        with service.open(replace(voice, seed=SENTENCES.index(text)), "local") as turn:
            for word in text.split() if by_words else [text]:
                turn.push(f"{word} ")
                await asyncio.sleep(WORD_S * by_words)
            turn.end()
            async for event in turn:
                if isinstance(event, bytes):
                    first_audio_s = first_audio_s or time.monotonic() - began_s
                    chunks.append(event)
                elif isinstance(event, Done):
                    outcome = event.reason
    except SpeechError as error:
        outcome = error.message
    elapsed_s = time.monotonic() - began_s
    return Take(text, b"".join(chunks), service.info.sample_rate, outcome, first_audio_s or elapsed_s, elapsed_s)


def _show(label: str, value: str) -> None:
    print(f"{label:12}{value}", flush=True)
