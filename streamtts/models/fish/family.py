"""A slow decoder draws each frame's semantic code; within the same step, a fast one draws the other nine in turn."""

import math
import re
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from streamtts.link.errors import SpeechError
from streamtts.link.speech import ModelInfo, VoicePrompt
from streamtts.models.checkpoint import Checkpoint
from streamtts.models.family import AUDIO, Family, Prompt, Rows, Step
from streamtts.models.fish.codec import BOOK_SIZES, SAMPLE_RATE, SAMPLES_PER_FRAME, Decoder, Encoder
from streamtts.models.fish.stacks import read_layer, rounded_rope
from streamtts.models.layers.transformer import Transformer, TransformerShape
from streamtts.models.layers.weights import Weights
from streamtts.ops.clips import RunClip, as_is
from streamtts.ops.reference import GREEDY_BELOW

# The language model's tables give every codebook as many rows as the first has.
BOOKS, CODES = len(BOOK_SIZES), BOOK_SIZES[0]
END = CODES  # the semantic head's last row
CODEC_FILE = "codec.pth"
MAX_CONTEXT = 4096
REPEAT_WINDOW, REDRAW_TOP_P = 10, 0.9

SPEAKER = r"<\|speaker:\d{1,3}\|>"
MARKERS = SPEAKER + r"|<\|phoneme_(?:start|end)\|>"
# Free-form, such as [whisper] or [pitch up], but not a footnote's number.
DIRECTION = r"\[[^\W\d_][^\[\]\n]{0,79}\]"

FULL_LAYER = {
    "dim": 2560,
    "intermediate_size": 9728,
    "n_head": 32,
    "n_local_heads": 8,
    "head_dim": 128,
    "rope_base": 1000000,
    "norm_eps": 1e-6,
}


class Fish(Family):
    hub_ids = ("fishaudio/s2-pro",)
    full_config: ClassVar[dict[str, Any]] = {
        "model_type": "fish_qwen3_omni",
        "text_config": FULL_LAYER | {"n_layer": 36, "vocab_size": 155776, "max_seq_len": 32768},
        "audio_decoder_config": FULL_LAYER | {"n_layer": 4},
    }
    extra_files = (CODEC_FILE,)
    compile_targets = ("draw_codebooks",)
    licence_notice = (
        "Built with Fish Audio. S2-Pro's weights are under the Fish Audio Research License, for research and "
        "non-commercial use only: any commercial use needs a written licence from Fish Audio."
    )

    # Two for the semantic code, which may be redrawn, and one for each of the rest.
    draws = BOOKS + 1
    # The latest semantic codes, each plus one so that zero is an empty place.
    state_width = REPEAT_WINDOW
    frame_shape = (BOOKS,)
    frame_dtype = torch.int64

    @staticmethod
    def matches(config: dict[str, Any]) -> bool:
        return config.get("model_type") == "fish_qwen3_omni"

    def __init__(self, checkpoint: Checkpoint) -> None:
        config, weights, codec = checkpoint.config["text_config"], checkpoint.weights(), checkpoint.weights(CODEC_FILE)
        slow, fast = weights.under("text_model.model."), weights.under("audio_decoder.")
        self.ops, self.device = weights.ops, weights.device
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
        self.offsets = torch.arange(BOOKS, device=self.device) * CODES

        self.fast = _decoder(fast, checkpoint.config["audio_decoder_config"], BOOKS, qk_norm=False)
        self.fast_table = fast.take("embeddings.weight", CODES, width)
        self.fast_head = self.ops.pack(fast.take("output.weight", CODES, width), None)

        self.codec = Decoder(codec.under("", checkpoint.codec_dtype), self.context)
        self.encoder = Encoder(codec.under("", torch.float32), 2 * self.context)  # with room for padding
        self.voices = {}
        self.temperature, self.top_k, self.top_p = 0.8, 30, 0.8
        self.info = ModelInfo(
            name=checkpoint.name,
            sample_rate=SAMPLE_RATE,
            features=frozenset({"reference", "logprobs"}),
            max_segment_chars=300,
            joins_short_sentences=True,
            tags=f"{MARKERS}|{DIRECTION}",
            leading_tags=SPEAKER,
            needs_transcript=True,
            reference_sample_rate=SAMPLE_RATE,
        )

    def prompt(self, text: str, reference: VoicePrompt | None, description: str, language: str | None = None) -> Prompt:
        def tokens(*pieces: str) -> list[int]:
            # Each by itself, as in training: joined, punctuation would merge with the newlines after it.
            return [token for piece in pieces for token in self.tokenizer.encode(piece, MARKERS)]

        def turn(role: str) -> list[int]:
            return [self.marks["im_start"], *tokens(role + "\n")]

        task, close = "convert the provided text to speech", [self.marks["im_end"], *tokens("\n")]
        if reference is None:
            system, frames = tokens(task), None
        else:
            said = reference.text if re.search(SPEAKER, reference.text) else "<|speaker:0|>" + reference.text
            system = tokens(task + " reference to the following:\n\nText:\n", said, "\n\nSpeech:\n")
            system, frames = system + [AUDIO] * len(reference.frames), reference.frames
        voice = [*turn("system"), *system, *close, *turn("user")]
        spoken = self.tokenizer.split(text, MARKERS)
        ids = [*voice, *spoken.ids, *close, *turn("assistant"), self.marks["voice"]]
        return Prompt(ids, frames, prefix=len(voice), text_start=len(voice), text_ends=spoken.ends)

    def embed_codes(self, codes: Tensor) -> Tensor:
        text = F.embedding(codes[:, 0].clamp_min(0), self.text_table)
        return torch.where(codes[:, :1] == AUDIO, self._embed_frames(codes[:, 1:]), text)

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

    def draw_codebooks(
        self, hidden: Tensor, code: Tensor, uniform: Tensor, temperature: Tensor, top_k: Tensor, top_p: Tensor
    ) -> list[tuple[Tensor, Tensor]]:
        """The logits [rows, 1, codes] and code [rows, 1] of each codebook after the semantic `code`."""
        past, draws = self.fast.scratch(len(hidden), BOOKS), []
        for book in range(1, BOOKS):
            x, start = F.embedding(code, self.fast_table), book
            if book == 1:  # position 0 predicts nothing, so it needs no pass of its own
                x, start = torch.cat([hidden[:, None], x], 1), 0
            logits = self.ops.project(self.fast.short(x, past, start)[:, -1], self.fast_head)[:, None]
            code = self.ops.sample(logits, uniform[:, book - 1 : book], temperature, top_k, top_p, True)
            draws.append((logits, code))
        return draws

    def encode(self, samples: Tensor, run: RunClip = as_is) -> Tensor:
        if len(samples) > self.context * SAMPLES_PER_FRAME:
            seconds = self.context / self.frames_per_second
            raise SpeechError("bad_reference", f"the clip is longer than the model's context of {seconds:.0f} s")
        return run(self.encoder, samples, SAMPLES_PER_FRAME)[: math.ceil(len(samples) / SAMPLES_PER_FRAME)]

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
