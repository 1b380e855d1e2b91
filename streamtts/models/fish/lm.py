"""A slow decoder draws each frame's semantic code; within the same step, a fast one draws the other nine in turn."""

import math
import re
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from streamtts.link.speech import Sampling, VoicePrompt
from streamtts.models.checkpoint import Checkpoint
from streamtts.models.family import LanguageModel, Rows, Step
from streamtts.models.fish.codec import BOOK_SIZES
from streamtts.models.fish.stacks import read_layer, rounded_rope
from streamtts.models.layers.codebooks import CodebookDecoder
from streamtts.models.layers.transformer import Transformer, TransformerShape
from streamtts.models.layers.weights import Weights
from streamtts.models.prompt import AUDIO, Prompt, with_frames
from streamtts.ops.reference import GREEDY_BELOW

# The language model's tables give every codebook as many rows as the first has.
BOOKS, CODES = len(BOOK_SIZES), BOOK_SIZES[0]
END = CODES  # the semantic head's last row
MAX_CONTEXT = 4096
REPEAT_WINDOW, REDRAW_TOP_P = 10, 0.9

SPEAKER = r"<\|speaker:\d{1,3}\|>"
MARKERS = SPEAKER + r"|<\|phoneme_(?:start|end)\|>"


class FishLM(LanguageModel):
    sampling = Sampling(temperature=0.8, top_k=30, top_p=0.8)
    compile_targets = ("draw_codebooks",)
    prompt_columns = 1 + BOOKS
    # Two for the semantic code, which may be redrawn, and one for each of the rest.
    draws = BOOKS + 1
    # The latest semantic codes, each plus one so that zero is an empty place.
    state_width = REPEAT_WINDOW

    def __init__(self, checkpoint: Checkpoint) -> None:
        config, weights = checkpoint.config["text_config"], checkpoint.weights()
        slow, fast = weights.under("text_model.model."), weights.under("audio_decoder.")
        self.ops = weights.ops
        self.input_width = self.hidden_width = width = config["dim"]
        self.context = min(config["max_seq_len"], MAX_CONTEXT)
        self.tokenizer = checkpoint.tokenizer()
        self.marks = {name: self.tokenizer.special(f"<|{name}|>") for name in ("im_start", "im_end", "voice")}

        self.stacks = [_decoder(slow, config, self.context, qk_norm=True)]
        self.text_table = slow.take("embeddings.weight", config["vocab_size"], width)
        semantic = self.text_table.narrow(0, self.tokenizer.special("<|semantic:0|>"), CODES)
        # The head is the text table, and speech may draw only these rows of it.
        self.head = self.ops.pack(torch.cat([semantic, self.text_table[self.marks["im_end"], None]]), None)
        # A frame is the scaled sum of eleven rows: its semantic code has one in the text table too.
        table = fast.take("codebook_embeddings.weight", BOOKS * CODES, width, dtype=torch.float32)
        table = torch.cat([table[:CODES] + semantic, table[CODES:]])
        self.frame_table = table.div_(math.sqrt(BOOKS + 1)).to(weights.dtype)
        self.offsets = torch.arange(BOOKS, device=weights.device) * CODES

        self.draw_codebooks = CodebookDecoder(
            _decoder(fast, checkpoint.config["audio_decoder_config"], BOOKS, qk_norm=False),
            [fast.take("embeddings.weight", CODES, width)] * (BOOKS - 1),
            [self.ops.pack(fast.take("output.weight", CODES, width), None)] * (BOOKS - 1),
            filter_first=True,
        )

    def prompt(self, text: str, voice: VoicePrompt | None, description: str, language: str | None = None) -> Prompt:
        def tokens(*pieces: str) -> list[int]:
            # Each by itself, as in training: joined, punctuation would merge with the newlines after it.
            return [token for piece in pieces for token in self.tokenizer.encode(piece, MARKERS)]

        def turn(role: str) -> list[int]:
            return [self.marks["im_start"], *tokens(role + "\n")]

        task, close = "convert the provided text to speech", [self.marks["im_end"], *tokens("\n")]
        if voice is None:
            system, frames = tokens(task), None
        else:
            said = voice.text if re.search(SPEAKER, voice.text) else "<|speaker:0|>" + voice.text
            system = tokens(task + " reference to the following:\n\nText:\n", said, "\n\nSpeech:\n")
            system, frames = system + [AUDIO] * len(voice.frames), voice.frames
        prefix = [*turn("system"), *system, *close, *turn("user")]
        spoken = self.tokenizer.split(text, MARKERS)
        ids = [*prefix, *spoken.ids, *close, *turn("assistant"), self.marks["voice"]]
        start = len(prefix)
        return Prompt(tokens=with_frames(ids, frames, BOOKS), prefix=start, text_start=start, text_ends=spoken.ends)

    def embed(self, tokens: Tensor) -> Tensor:
        text = F.embedding(tokens[:, 0].clamp_min(0), self.text_table)
        return torch.where(tokens[:, :1] == AUDIO, self._embed_frames(tokens[:, 1:]), text)

    def step(self, hidden: Tensor, rows: Rows) -> Step:
        logits = self.ops.project(hidden, self.head)[:, None]
        token = self._draw_semantic(logits, rows)
        code = token.clamp_max(CODES - 1)
        rest = self.draw_codebooks(hidden, code, rows.uniform[:, 2:], rows.temperature, rows.top_k, rows.top_p)
        frame, done = torch.cat([code, *(drawn for _, drawn in rest)], 1), token[:, 0] == END
        return Step(
            frame=frame,
            valid=~done,
            done=done,
            next_input=self._embed_frames(frame),
            state=torch.cat([rows.state[:, 1:], code + 1], 1),
            draws=[(logits, token), *rest],
        )

    def _draw_semantic(self, logits: Tensor, rows: Rows) -> Tensor:
        """Repetition-aware: a code that came up lately gives way to a second draw, which may repeat it all the same."""
        first = self.ops.sample(logits, rows.uniform[:, :1], rows.temperature, rows.top_k, rows.top_p, True)
        one_unless_greedy, top_p = (rows.temperature > GREEDY_BELOW).float(), torch.full_like(rows.top_p, REDRAW_TOP_P)
        second = self.ops.sample(logits, rows.uniform[:, 1:2], one_unless_greedy, rows.top_k, top_p, True)
        return torch.where((rows.state == first + 1).any(1, keepdim=True), second, first)

    def _embed_frames(self, frames: Tensor) -> Tensor:
        return F.embedding(frames + self.offsets, self.frame_table).sum(1)


def _decoder(weights: Weights, config: dict[str, Any], positions: int, qk_norm: bool) -> Transformer:
    shape = TransformerShape(
        width=config["dim"],
        layers=config["n_layer"],
        heads=config["n_head"],
        kv_heads=config["n_local_heads"],
        head_dim=config["head_dim"],
        ffn=config["intermediate_size"],
        eps=config["norm_eps"],
        qk_norm=qk_norm,
    )
    return Transformer(weights, shape, rounded_rope(positions, shape.head_dim, config["rope_base"]), read_layer)
