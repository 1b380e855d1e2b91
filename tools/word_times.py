"""Measures how far a running server's word times are from a forced alignment of its audio by wav2vec2.

python tools/word_times.py [--url ws://127.0.0.1:8000] [--voices default fast slow]
"""

import argparse
import re
from pathlib import Path

import numpy as np
import soxr
import torch
from huggingface_hub import hf_hub_download
from transformers import Wav2Vec2CTCTokenizer, Wav2Vec2ForCTC

from streamtts_client.sync import connect

ALIGNER = "facebook/wav2vec2-base-960h"
ALIGNER_RATE = 16_000
ALIGNER_FRAME_S = 0.02
# Held out: no head or constant may be chosen on these.
TURNS = (
    "Thanks for holding. Your parcel left our warehouse yesterday evening, and it should reach you by Friday.",
    "The bill comes to $46, which includes the delivery. Would you like to pay by card or by bank transfer?",
    "Most owls hunt at night, but a few species prefer the hours just after dawn. Their feathers make almost no sound.",
    "Okay. First, unplug the printer; then count to 20, and plug it back in. Does the orange light still blink?",
    "Nobody in the village could remember who had planted the enormous oak beside the church.",
    "Dr. Patel is away until Monday. I can book you with her colleague, or put your name on the waiting list.",
    "Whisk 3 eggs with a pinch of salt, pour them into a warm pan, and stir gently until they begin to set.",
    "What a wonderful surprise! I never expected to see you here, especially in the middle of winter.",
    "The museum reopened after a long repair. Visitors can climb the tower again, although the cellar remains closed.",
    "Turn left at the second traffic light and follow the road for 12 miles until you see a yellow farmhouse.",
    "Sorry, I missed that. Could you repeat the name of the street, a little more slowly?",
    "He folded the map, switched off the lamp, and listened to the wind rattling the shutters all through the night.",
)
SPOKEN = {"$46,": "forty six dollars", "20,": "twenty", "Dr.": "doctor", "3": "three", "12": "twelve"}


class Aligner:
    def __init__(self) -> None:
        files = [hf_hub_download(ALIGNER, name) for name in ("vocab.json", "config.json", "model.safetensors")]
        self.vocabulary = Wav2Vec2CTCTokenizer(files[0]).get_vocab()
        self.model = Wav2Vec2ForCTC.from_pretrained(Path(files[0]).parent).eval()

    @torch.inference_mode()
    def starts_s(self, words: list[str], samples: np.ndarray, sample_rate: int) -> np.ndarray:
        """When the first letter of each word is heard. Every word must have one."""
        samples = soxr.resample(samples, sample_rate, ALIGNER_RATE)
        scores = self.model(torch.from_numpy((samples - samples.mean()) / samples.std())[None]).logits[0]
        labels, firsts = "", []
        for word in words:
            firsts.append(len(labels))
            labels += "|".join(re.findall(r"[A-Z']+", SPOKEN.get(word, word).upper())) + "|"
        frames = first_frames(scores.log_softmax(1).numpy(), [self.vocabulary[label] for label in labels])
        return frames[firsts] * ALIGNER_FRAME_S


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", default="ws://127.0.0.1:8000")
    parser.add_argument("--voices", nargs="+", default=["default", "fast", "slow"])
    args = parser.parse_args()
    aligner = Aligner()
    with connect(args.url) as tts:
        print(f"{tts.info.model}, word times: {tts.info.word_times}")
        print("| Voice | Words | Median | 95th percentile | Worst | Median with its sign |\n|---|--:|--:|--:|--:|--:|")
        for voice in args.voices:
            late_ms = []
            for seed, text in enumerate(TURNS):
                with tts.speak(text, voice=voice, seed=seed, encoding="pcm_f32le") as turn:
                    samples = np.frombuffer(turn.read(), "<f4")
                heard_s = aligner.starts_s(text.split(), samples, turn.sample_rate)
                late_ms += [1000 * (word.start - at_s) for word, at_s in zip(turn.words, heard_s, strict=True)]
            figures = *np.percentile(np.abs(late_ms), [50, 95, 100]), np.median(late_ms)
            print(f"| `{voice}` | {len(late_ms)} |", *(f"{figure:.0f} ms |" for figure in figures), flush=True)


if __name__ == "__main__":
    main()
