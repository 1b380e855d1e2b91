"""A Qwen3 decoder that draws one code for each codebook in a step, codebook c running c steps behind the first."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from streamtts.link.speech import Sampling, VoicePrompt
from streamtts.models.checkpoint import Checkpoint
from streamtts.models.family import LanguageModel, Rows, Step
from streamtts.models.higgs.dac import BOOKS
from streamtts.models.layers.transformer import Transformer, TransformerShape, rope_table
from streamtts.models.prompt import AUDIO, Prompt, with_frames

BOC, EOC = 1024, 1025
AUDIO_VOCABULARY = EOC + 1
AUDIO_PREFIX = "tied.embedding.modality_embeddings.0."
MAX_CONTEXT = 4096


class HiggsLM(LanguageModel):
    prompt_columns = 1 + BOOKS
    draws = BOOKS
    delay_steps = BOOKS - 1
    # The last seven rows, then the count of rows since the first codebook ended.
    state_width = delay_steps * BOOKS + 1

    def __init__(self, checkpoint: Checkpoint, sampling: Sampling, rope_dtype: torch.dtype, tags: str | None) -> None:
        """`tags` matches the special tokens that a text may hold."""
        config, weights = checkpoint.config["text_config"], checkpoint.weights()
        self.ops, self.sampling, self.tags = weights.ops, sampling, tags
        self.input_width = self.hidden_width = width = config["hidden_size"]
        self.context = min(config["max_position_embeddings"], MAX_CONTEXT)
        shape = TransformerShape.of(config, qk_norm=True)
        rope = rope_table(self.context, shape.head_dim, config["rope_parameters"]["rope_theta"])
        self.stacks = [Transformer(weights.under("body."), shape, rope.to(rope_dtype))]
        self.text_table = weights.take("tied.embedding.text_embedding.weight", config["vocab_size"], width)
        self.audio_table = weights.take(AUDIO_PREFIX + "embedding.weight", BOOKS * AUDIO_VOCABULARY, width)
        self.head = self.ops.pack(self.audio_table, None)
        weights.skip(r"tied\.head\..*")  # copies of the two tables
        self.books = torch.arange(BOOKS, device=weights.device)
        self.offsets = self.books * AUDIO_VOCABULARY
        self.tokenizer = checkpoint.tokenizer()
        names = ("tts", "ref_text", "ref_audio", "text", "audio")
        self.marks = {name: self.tokenizer.special(f"<|{name}|>") for name in names}

    def prompt(self, text: str, voice: VoicePrompt | None, description: str, language: str | None = None) -> Prompt:
        prefix, rows = [self.marks["tts"]], None
        if voice is not None:
            if voice.text:
                prefix += [self.marks["ref_text"], *self.tokenizer.encode(voice.text, self.tags)]
            rows = delay(voice.frames)
            prefix += [self.marks["ref_audio"], *[AUDIO] * len(rows)]
        spoken = self.tokenizer.split(text, self.tags)
        tokens = with_frames([*prefix, self.marks["text"], *spoken.ids, self.marks["audio"]], rows, BOOKS)
        return Prompt(tokens=tokens, prefix=len(prefix), text_start=len(prefix) + 1, text_ends=spoken.ends)

    def embed(self, tokens: Tensor) -> Tensor:
        text = F.embedding(tokens[:, 0].clamp_min(0), self.text_table)
        return torch.where(tokens[:, :1] == AUDIO, self._embed_rows(tokens[:, 1:]), text)

    def step(self, hidden: Tensor, rows: Rows) -> Step:
        logits = self.ops.project(hidden, self.head).unflatten(1, (BOOKS, AUDIO_VOCABULARY))
        row = self.ops.sample(logits, rows.uniform, rows.temperature, rows.top_k, rows.top_p, False)
        waiting = self.books > rows.steps[:, None]
        row = row.masked_fill(waiting, BOC)
        recent, ended = torch.cat([rows.state[:, :-1], row], 1), rows.state[:, -1:]
        # EOC counts from row 0, as in vllm-omni; sglang-omni overlooks it before row 8.
        ended = ended + ((ended > 0) | (row[:, :1] == EOC))
        frame = recent[:, :: BOOKS + 1]  # the diagonal of the last eight rows undoes the delay
        return Step(
            frame=frame.masked_fill(frame >= BOC, 0),
            valid=rows.steps >= self.delay_steps,
            done=ended[:, 0] == self.delay_steps,
            next_input=self._embed_rows(row),
            state=torch.cat([recent[:, BOOKS:], ended], 1),
            draws=[(logits, row)],
            forced=waiting,
        )

    def _embed_rows(self, rows: Tensor) -> Tensor:
        return F.embedding(rows + self.offsets, self.audio_table).sum(1)


def delay(frames: np.ndarray) -> np.ndarray:
    """Frames [T, 8] to rows [T + 7, 8]: codebook c starts c rows late, after BOC, and is followed by EOC."""
    rows = np.full((len(frames) + BOOKS - 1, BOOKS), EOC)
    for book in range(BOOKS):
        rows[:book, book] = BOC
        rows[book : book + len(frames), book] = frames[:, book]
    return rows
