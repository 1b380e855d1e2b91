"""Trains nano on one GPU.

python train.py teacher.safetensors corpus.tsv.xz OUT_FOLDER --seconds 900
"""

import argparse
import itertools
import random
import time
from pathlib import Path

import torch
from data import PACES, Corpus, Dataset, teach
from export import export
from lm import LOSS_WEIGHTS, Model, Muon
from teacher import Teacher
from torch.nn.attention import SDPBackend, sdpa_kernel

VOICE_SAMPLE = [
    "this is how i sound when i read a short line of text.",
    "ðɪs ɪz hˌaʊ aɪ sˈaʊnd wˌɛn aɪ ɹˈiːd ɐ ʃˈɔːt lˈaɪn ɒv tˈɛkst.",
]


def fit(model: Model, dataset: Dataset, tokens: int, seconds: float) -> None:
    matrices = [p for p in model.blocks.parameters() if p.ndim == 2]
    others = [p for p in model.parameters() if all(p is not m for m in matrices)]
    muon = Muon(matrices)
    adam = torch.optim.AdamW(others, betas=(0.9, 0.98), weight_decay=0.0, fused=True)
    weights = torch.tensor(LOSS_WEIGHTS, device=model.gain.device) / sum(LOSS_WEIGHTS)
    batches = itertools.chain.from_iterable(dataset.epoch(tokens) for _ in itertools.count())
    start, recent = time.time(), []
    for step, (ids, targets) in enumerate(batches, 1):
        left = 1 - (time.time() - start) / seconds
        if left <= 0:
            break
        scale = min(step / 200, 1.0, left / 0.7)
        losses = model(ids, targets)
        (losses @ weights).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        adam.param_groups[0]["lr"] = 3e-3 * scale
        adam.step()
        muon.step(0.01 * scale, decay=0.05)
        model.zero_grad()
        recent.append(losses.detach())
        if step % 500 == 0 or step in (1, 100):
            mean = " ".join(f"{x:.3f}" for x in torch.stack(recent).mean(0).tolist())
            print(f"step {step} at {time.time() - start:.0f} s: loss per codebook {mean}", flush=True)
            recent.clear()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("teacher", "corpus", "out"):
        parser.add_argument(name)
    parser.add_argument("--seconds", type=float, default=900, help="training time")
    parser.add_argument("--data-seconds", type=float, default=150, help="most time for the teacher")
    parser.add_argument("--limit", type=int, help="use only this many lines")
    parser.add_argument("--tokens", type=int, default=61_440, help="per step; a multiple of 3,840")
    parser.add_argument("--symbols", type=int, default=65_536, help="phonemes per teacher batch")
    args = parser.parse_args()

    random.seed(0)
    torch.manual_seed(0)
    torch.set_float32_matmul_precision("high")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    start = time.time()
    teacher, corpus = Teacher.load(args.teacher, device), Corpus(args.corpus, args.limit)
    dataset = Dataset(teacher, corpus, device, args.symbols, args.data_seconds)
    hours = int(dataset.audio_length.sum() - 7 * len(dataset.kind)) * 1024 / 22050 / 3600
    print(
        f"{len(dataset.kind)} of {len(corpus.pairs)} lines, {hours:.1f} h, in {time.time() - start:.0f} s", flush=True
    )
    voices = {}
    for name, pace in PACES.items():
        frames, real = teach(teacher, corpus, [VOICE_SAMPLE], torch.tensor([pace], device=device))
        voices[name] = {"text": VOICE_SAMPLE[0], "codes": dataset.quantizer.encode(frames[real]).tolist()}

    model = Model(dataset.quantizer.codebooks.cpu()).to(device)
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]):
        fit(model, dataset, args.tokens, args.seconds)
    export(Path(args.out), model, dataset.quantizer, teacher, voices)


if __name__ == "__main__":
    main()
