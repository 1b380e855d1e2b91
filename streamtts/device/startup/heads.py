"""Finds the attention head that follows the text while the model speaks, once for each checkpoint."""

import hashlib
import logging
from contextlib import suppress
from functools import partial

import msgspec
import numpy as np
import platformdirs
import torch

from streamtts.device.engine.backbones.native import NativeBackbone
from streamtts.device.engine.messages import Request
from streamtts.device.engine.probe import Head, Probe, all_heads
from streamtts.device.engine.runner import Runner
from streamtts.device.engine.scheduler import Scheduler
from streamtts.link.speech import VoicePrompt
from streamtts.models.family import Family
from streamtts.ops.graphs import GraphRunner
from streamtts.ops.reference import PAGE

log = logging.getLogger(__name__)

SENTENCES = (
    "A small boat drifted past the island with nobody on board.",
    "When the last guest had gone, we stacked the chairs.",
    "Is there a quicker way to reach the harbor from here?",
    "The engine coughed twice and then went quiet for good.",
)
LONGEST_S = 6
PREFILL_CHUNK = 256
# Of `walk_scores`. On nano, heads that give usable times score 0.8 or more, and the rest about 0.6 or less.
GOOD_SCORE, HOPELESS_SCORE, CLOSE_TO_BEST = 0.7, 0.4, 0.03
# By `fingerprint`: what `search` finds for nano.
SHIPPED = {"f4eea5f5ac9ea0f4": Head(5, 3)}


def choose_head(family: Family, device: torch.device, *, live: bool = False) -> Head | None:
    """Beside `live` text, keys also hold audio, so another head may follow it."""
    key = fingerprint(family) + "-live" * live
    if key in SHIPPED:
        return SHIPPED[key]
    file = platformdirs.user_cache_path("streamtts") / f"head-{key}.json"
    with suppress(OSError, ValueError, msgspec.DecodeError):
        kept = msgspec.json.decode(file.read_bytes(), type=Head | None)
        if kept is None or kept in all_heads(family.lm):
            return kept
    log.info("Looking for an attention head that follows the text; the result is kept in %s", file)
    try:
        with GraphRunner(device, 0).active():
            head = search(family, device, live)
    except Exception:
        log.exception("The search failed, so word times are estimates")
        return None
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(msgspec.json.encode(head))
    except OSError as error:
        log.warning("Could not write %s, so the next start will look again: %s", file, error.strerror)
    return head


def fingerprint(family: Family) -> str:
    """From the signs of some query weights, which fine-tuning changes and a move or another dtype does not."""
    layers = [layer for stack in family.lm.stacks for layer in stack.layers]
    rows = [layer.qkv.weight[:16].float().signbit().flatten() for layer in layers]
    return hashlib.blake2b(torch.cat(rows).cpu().numpy().tobytes(), digest_size=8).hexdigest()


def search(family: Family, device: torch.device, live: bool = False) -> Head | None:
    voice = family.voices.get("default")
    ((frames, first),) = _speak(family, device, SENTENCES[:1], voice, live)
    if not len(frames) or walk_scores(first).max() < HOPELESS_SCORE:
        return None
    # Nearly every whole text that is served has a reference, so the rest have one too.
    rest = _speak(family, device, SENTENCES[1:], voice if voice or live else VoicePrompt(SENTENCES[0], frames), live)
    walks = [first, *(attended for _, attended in rest if len(attended))]
    scores = np.mean([walk_scores(attended) for attended in walks], 0)
    if scores.max() < GOOD_SCORE:
        return None
    # A model reads a word before it says it, so of the best heads, the one that is last to arrive is nearest the sound.
    steps = np.concatenate(walks)
    ahead = np.sign(steps - steps[:, [scores.argmax()]]).mean(0)
    return all_heads(family.lm)[np.where(scores >= scores.max() - CLOSE_TO_BEST, ahead, np.inf).argmin()]


def walk_scores(attended: np.ndarray) -> np.ndarray:
    """For each head of `attended` [steps, heads], the share of its steps that lie on one forward path through the text.

    A step counts for less the more of them rest on its token, so a head that stands still scores 0.
    """
    visits = attended[..., None] == np.arange(attended.max() + 1)
    best = np.zeros(visits.shape[1:])
    for gains in visits - visits.mean(0):
        best = np.maximum.accumulate(best, 1) + gains
    return best.max(1) / len(attended)


def _speak(
    family: Family, device: torch.device, texts: tuple[str, ...], voice: VoicePrompt | None, live: bool
) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each text its frames, and [frames, heads] the token that each head attended to. On an engine of its own."""
    lm, slots = family.lm, len(texts)
    make_prompt = partial(lm.live_prompt, is_growing=False) if live else lm.prompt
    prompts = [prompt for text in texts if (prompt := make_prompt(text, voice, "", None))]
    longest = max(len(prompt.tokens) for prompt in prompts)
    steps = min(int(LONGEST_S * family.frames_per_second) + lm.delay_steps, lm.context - longest)
    backbone = NativeBackbone(lm.stacks, lm.context, slots, slots * (longest + steps + PAGE))
    probe, scheduler = Probe(lm, backbone, slots, all_heads(lm)), Scheduler(backbone, slots, PREFILL_CHUNK)
    runner = Runner(family, backbone, GraphRunner(device, 0), slots, slots, PREFILL_CHUNK, probe)
    for i, prompt in enumerate(prompts):
        request = Request(id=i, prompt=prompt, max_steps=steps, word_times=True, random_key=i, sampling=lm.sampling)
        scheduler.submit(request)
        sequence = scheduler.admit(request)
        assert sequence, "the pool has room for all"
        runner.admit(sequence)
    frames: list[list[np.ndarray]] = [[] for _ in texts]
    attended: list[list[np.ndarray]] = [[] for _ in texts]
    while batch := scheduler.next_batch():
        result = runner.resolve(runner.launch(batch))
        for sequence, valid, frame, tokens in zip(batch.sequences, result.valid, result.frames, result.attended):
            frames[sequence.request.id] += [frame] * valid
            attended[sequence.request.id].append(tokens)
        scheduler.settle(batch, result.done)
    return [(np.array(made), np.array(seen[: len(made)])) for made, seen in zip(frames, attended)]
