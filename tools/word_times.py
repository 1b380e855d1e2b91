"""Measures how far the estimated word times are from a forced alignment of the same audio by wav2vec2.

python tools/word_times.py [--model nano] [--voices default fast slow] [--turns 8]
"""

import argparse
import asyncio
import re
from pathlib import Path

import numpy as np
import soxr
import torch
from huggingface_hub import hf_hub_download
from transformers import Wav2Vec2CTCTokenizer, Wav2Vec2ForCTC

from streamtts.bench.sentences import SENTENCES
from streamtts.config.pipeline import PipelineConfig
from streamtts.contract.speech import Audio, Sampling, SegmentRequest
from streamtts.runtime.pipeline import Pipeline
from streamtts.text.english.spelling import spell
from streamtts.text.segmenter import Piece, Segmenter
from streamtts.text.words import WordTimer

ALIGNER = "facebook/wav2vec2-base-960h"
ALIGNER_RATE = 16_000
ALIGNER_FRAME_S = 0.02
# The benchmark's sentences have no numbers or commas, so each turn gets one of these as well.
REPLIES = (
    "Sure, your balance is $1,204.50, and the next payment is due on March 3.",
    "Dr. Okafor can see you at 10:15, or, if that is too early, after 4 p.m. tomorrow.",
    "Okay.",
    "First, turn the router off; then wait 30 seconds, and turn it on again.",
)

# A piece, and its audio in the chunks that the pipeline gave.
Spoken = tuple[Piece, list[np.ndarray]]


class Aligner:
    def __init__(self) -> None:
        files = [hf_hub_download(ALIGNER, name) for name in ("vocab.json", "config.json", "model.safetensors")]
        self.vocabulary = Wav2Vec2CTCTokenizer(files[0]).get_vocab()
        self.model = Wav2Vec2ForCTC.from_pretrained(Path(files[0]).parent).eval()

    @torch.inference_mode()
    def starts_s(self, piece: Piece, samples: np.ndarray, sample_rate: int) -> list[float]:
        """When the first letter of each word is heard. Every word must have one."""
        samples = soxr.resample(samples, sample_rate, ALIGNER_RATE)
        scores = self.model(torch.from_numpy((samples - samples.mean()) / samples.std())[None]).logits[0]
        labels, firsts = "", []
        for word in piece.words:
            firsts.append(len(labels))
            labels += "|".join(re.findall(r"[A-Z']+", spell(f" {word.spoken}").upper())) + "|"
        frames = first_frames(scores.log_softmax(1).numpy(), [self.vocabulary[label] for label in labels])
        return [frames[first] * ALIGNER_FRAME_S for first in firsts]


def first_frames(logprobs: np.ndarray, labels: list[int]) -> np.ndarray:
    """The frame at which each label starts on the likeliest CTC path. Label 0 is the blank."""
    states = np.zeros(2 * len(labels) + 1, int)
    states[1::2] = labels
    may_skip = states != np.roll(states, 2)
    best = np.full(len(states), -np.inf)
    best[0] = 0.0
    moves = []
    for row in logprobs:
        padded = np.concatenate([[-np.inf, -np.inf], best])
        options = np.stack([best, padded[1:-1], np.where(may_skip, padded[:-2], -np.inf)])
        moves.append(options.argmax(0))
        best = options.max(0) + row[states]
    state, frames = len(states) - 2 + best[-2:].argmax(), np.zeros(len(states), int)
    for frame in reversed(range(len(moves))):
        frames[state] = frame
        state -= moves[frame][state]
    return frames[1::2]


async def speak(pipeline: Pipeline, text: str, voice: str, seed: int) -> list[Spoken]:
    segmenter = Segmenter(pipeline.info)
    segmenter.push(text)
    segmenter.flush()
    turn = []
    for index, piece in enumerate(iter(segmenter.pop, None)):
        reference, sampling = pipeline.voices[voice], Sampling(seed=seed)
        request = SegmentRequest(text=piece.spoken, reference=reference, sampling=sampling, index=index)
        with pipeline.speak(request) as segment:
            turn.append((piece, [event.samples async for event in segment if isinstance(event, Audio)]))
    return turn


def estimated_starts_s(turn: list[Spoken], sample_rate: int) -> list[list[float]]:
    """For each segment, from its own start. The timer is driven as a session drives it."""
    timer, audio_s, segments = WordTimer(), 0.0, []
    for piece, chunks in turn:
        start_s, words = audio_s, []
        timer.begin(piece, start_s)
        for chunk in chunks:
            audio_s += len(chunk) / sample_rate
            words += timer.advance(audio_s)
        segments.append([word.start - start_s for word in words + timer.finish(audio_s)])
    return segments


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="nano")
    parser.add_argument("--voices", nargs="+", default=["default", "fast", "slow"])
    parser.add_argument("--turns", type=int, default=8)
    args = parser.parse_args()
    aligner, pipeline = Aligner(), Pipeline(PipelineConfig(model=args.model, warmups=()))
    rate = pipeline.info.sample_rate
    await pipeline.start()
    print("| Voice | Words | Median | Mean | 95th percentile | Worst |\n|---|--:|--:|--:|--:|--:|")
    for voice in args.voices:
        errors_s = []
        for index in range(args.turns):
            sentences = [SENTENCES[(2 * index + offset) % len(SENTENCES)] for offset in (0, 1)]
            sentences.insert(index % 3, REPLIES[index % len(REPLIES)])
            turn = await speak(pipeline, " ".join(sentences), voice, seed=index)
            for (piece, chunks), estimates in zip(turn, estimated_starts_s(turn, rate)):
                errors_s += np.subtract(estimates, aligner.starts_s(piece, np.concatenate(chunks), rate)).tolist()
        errors_ms = 1000 * np.abs(errors_s)
        figures = np.median(errors_ms), errors_ms.mean(), np.percentile(errors_ms, 95), errors_ms.max()
        print(f"| `{voice}` | {len(errors_ms)} |", *(f"{figure:.0f} ms |" for figure in figures), flush=True)
    await pipeline.stop()


if __name__ == "__main__":
    asyncio.run(main())
