"""Turns the corpus into codes with the teacher, and serves Higgs-layout training batches."""

import json
import lzma
import random
import time
from collections.abc import Iterator

import numpy as np
import torch
from codec import CODEBOOK_SIZE, CODEBOOKS, Quantizer, stack
from teacher import Teacher
from torch import Tensor

BOC, EOC, AUDIO_VOCAB = CODEBOOK_SIZE, CODEBOOK_SIZE + 1, CODEBOOK_SIZE + 2
SPECIALS = ["<|tts|>", "<|ref_text|>", "<|ref_audio|>", "<|text|>", "<|audio|>"]
TEXT_VOCAB = SPECIALS + list(" abcdefghijklmnopqrstuvwxyz',.;:!?-")
# One table holds the audio rows, then the text rows, then a padding row.
TEXT_BASE = CODEBOOKS * AUDIO_VOCAB
PAD = TEXT_BASE + len(TEXT_VOCAB)
PACES = {"default": 1.0, "fast": 0.7, "slow": 1.35}
PACE_SHARES = (0.78, 0.11, 0.11)
ROW_LENGTHS = (64, 96, 128, 160, 192, 240, 320, 384, 480, 640, 768)


class Corpus:
    def __init__(self, path: str, limit: int | None) -> None:
        with lzma.open(path, "rt", encoding="utf-8") as file:
            symbols = json.loads(next(file))
            self.pairs = [line.rstrip("\n").split("\t") for line in file]
        random.shuffle(self.pairs)
        self.pairs = sorted(self.pairs[:limit], key=lambda pair: len(pair[1]))
        self.table = np.zeros(0x110000, np.int64)
        self.table[[ord(s) for s in symbols]] = list(symbols.values())

    def batches(self, symbols: int) -> list[list[list[str]]]:
        """Pairs of similar length, about `symbols` phonemes to a batch, in random order."""
        batches, start = [], 0
        while start < len(self.pairs):
            size = max(1, symbols // (len(self.pairs[start][1]) // 16 * 16 + 24))
            batches.append(self.pairs[start : start + size])
            start += size
        random.shuffle(batches)
        return batches

    def phoneme_ids(self, batch: list[list[str]]) -> tuple[Tensor, Tensor]:
        """Piper's layout: start mark, phonemes and end mark, with a blank between each two."""
        width = -(-(max(len(p) for _, p in batch) + 2) // 16) * 16
        marked = "".join(f"^{p}$".ljust(width, "_") for _, p in batch)
        ids = np.zeros((len(batch), 2 * width), np.int64)
        ids[:, ::2] = self.table[np.frombuffer(marked.encode("utf-32-le"), np.uint32)].reshape(-1, width)
        return torch.from_numpy(ids), torch.tensor([2 * len(p) + 3 for _, p in batch])


def teach(teacher: Teacher, corpus: Corpus, batch: list[list[str]], pace: Tensor) -> tuple[Tensor, Tensor]:
    """Frames [B, T, 768] and a mask of the real ones."""
    ids, lengths = (x.to(pace.device) for x in corpus.phoneme_ids(batch))
    frames, counts = stack(*teacher.latents(ids, lengths, pace, noise=0.0))
    return frames, torch.arange(frames.shape[1], device=pace.device) < counts[:, None]


def delayed_rows(codes: Tensor, counts: Tensor) -> Tensor:
    """Codes [B, T, 8] -> every utterance's T + 7 delayed rows, end to end, as table indices."""
    book = torch.arange(CODEBOOKS, device=codes.device)
    row = torch.arange(codes.shape[1] + CODEBOOKS - 1, device=codes.device)
    frame = (row[:, None] - book).expand(len(codes), -1, -1)
    rows = codes.gather(1, frame.clamp(0, codes.shape[1] - 1))
    rows = rows.masked_fill(frame < 0, BOC).masked_fill(frame >= counts[:, None, None], EOC)
    return (rows + book * AUDIO_VOCAB)[row < counts[:, None] + CODEBOOKS - 1].short()


class Dataset:
    """All tokens live in one pool; a training row is nine (start, length) spans of it."""

    def __init__(self, teacher: Teacher, corpus: Corpus, device: str, symbols: int, seconds: float) -> None:
        batches = corpus.batches(symbols)
        paces = torch.tensor(list(PACES.values()), device=device)
        shares = torch.tensor(PACE_SHARES, device=device)
        kinds = [shares.multinomial(len(batch), replacement=True) for batch in batches]
        sample = [teach(teacher, corpus, b, paces[k]) for b, k in zip(batches[:24], kinds)]
        self.quantizer = Quantizer(torch.cat([frames[real] for frames, real in sample]))
        del sample

        deadline, texts, audio, counts = time.time() + seconds, [], [], []
        for batch, kind in zip(batches, kinds):
            frames, real = teach(teacher, corpus, batch, paces[kind])
            codes = self.quantizer.encode(frames.flatten(0, 1)).view(len(batch), -1, CODEBOOKS)
            counts.append(real.sum(1))
            audio.append(delayed_rows(codes, counts[-1]))
            texts += [text for text, _ in batch]
            if time.time() > deadline:
                break
        self.kind = torch.cat(kinds[: len(audio)])
        self.audio_length = torch.cat(counts) + CODEBOOKS - 1
        self.text_length = torch.tensor([len(text) for text in texts], device=device)

        lookup = np.zeros(128, np.int16)
        lookup[[ord(c) for c in TEXT_VOCAB[len(SPECIALS) :]]] = range(len(SPECIALS), len(TEXT_VOCAB))
        ids = np.concatenate([range(len(SPECIALS)), lookup[np.frombuffer("".join(texts).encode(), np.uint8)]])
        text_rows = torch.full((len(ids), CODEBOOKS), PAD, dtype=torch.int16, device=device)
        text_rows[:, 0] = torch.from_numpy(ids + TEXT_BASE).to(device)
        self.pool = torch.cat([text_rows, *audio])
        self.text_start = len(SPECIALS) + self.text_length.cumsum(0) - self.text_length
        self.audio_start = len(text_rows) + self.audio_length.cumsum(0) - self.audio_length

    def spans(self) -> tuple[Tensor, Tensor]:
        """Each utterance with a fresh choice of reference, which is what sets its pace."""
        count, device = len(self.kind), self.kind.device
        ref = torch.zeros_like(self.kind)
        for kind in range(len(PACES)):
            usable = ((self.kind == kind) & (self.text_length > 25) & (self.text_length < 100)).nonzero()[:, 0]
            ref = torch.where(self.kind == kind, usable[torch.randint(len(usable), (count,), device=device)], ref)
        has_ref = ((self.kind > 0) | (torch.rand(count, device=device) < 0.15)).long()
        has_text = has_ref * (torch.rand(count, device=device) < 0.8)
        one = torch.ones_like(ref)
        parts = [
            (0 * one, one),
            (one, has_text),
            (self.text_start[ref], self.text_length[ref] * has_text),
            (2 * one, has_ref),
            (self.audio_start[ref], self.audio_length[ref] * has_ref),
            (3 * one, one),
            (self.text_start, self.text_length),
            (4 * one, one),
            (self.audio_start, self.audio_length),
        ]
        starts, lengths = (torch.stack(column, 1) for column in zip(*parts))
        return starts, lengths

    def epoch(self, tokens: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Inputs and targets, both [rows, length, 8], with rows x length = `tokens`."""
        starts, lengths = self.spans()
        device = starts.device
        bucket = torch.bucketize(lengths.sum(1) - 1, torch.tensor(ROW_LENGTHS, device=device))
        plan = []
        for index, length in enumerate(ROW_LENGTHS):
            members = (bucket == index).nonzero()[:, 0]
            members = members[torch.randperm(len(members), device=device)]
            plan += [(rows, length) for rows in members.split(tokens // length) if len(rows) * length == tokens]
        random.shuffle(plan)
        offsets = torch.arange(CODEBOOKS, device=device) * AUDIO_VOCAB
        for rows, length in plan:
            start, size = starts[rows], lengths[rows]
            ends = size.cumsum(1)
            at = torch.arange(length + 1, device=device).repeat(len(rows), 1)
            span = torch.searchsorted(ends, at, right=True)
            padding, span = span > 8, span.clamp_max(8)
            source = (start - ends + size).gather(1, span) + at
            ids = self.pool[source.masked_fill(padding, 0)].long()
            # Reference audio is a target only where its transcript comes first.
            scored = ~padding & ((span == 8) | ((span == 4) & (size[:, 1:2] > 0)))
            targets = ids - offsets
            yield ids[:, :-1], targets.masked_fill(~scored[..., None] | (targets == BOC), -100)[:, 1:]
