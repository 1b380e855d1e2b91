"""A Qwen3 decoder, the talker, draws each frame's first code; within the same step, the predictor draws the rest."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from streamtts.link.speech import Sampling, VoicePrompt
from streamtts.models.checkpoint import Checkpoint
from streamtts.models.family import LanguageModel, Rows, Step
from streamtts.models.layers.transformer import Transformer, TransformerShape, rope_table
from streamtts.models.prompt import Prompt
from streamtts.models.qwen3.config import BOOKS, CODES, GENERATION, GENERATION_FILE
from streamtts.models.qwen3.embeddings import Embeddings
from streamtts.models.qwen3.predictor import Predictor
from streamtts.models.qwen3.prompt import Prompter
from streamtts.models.tokenizer import BPE_FILES

END = CODES  # the head's last row
MAX_CONTEXT = 4096
# Without this minimum, some segments end before they have begun.
MIN_FRAMES = 2


class Talker(LanguageModel):
    compile_targets = ("predictor",)
    prompt_columns = 1 + BOOKS
    draws = BOOKS
    # A one for each first code that the segment has drawn.
    state_width = END + 1

    def __init__(self, checkpoint: Checkpoint) -> None:
        config, weights = checkpoint.config["talker_config"], checkpoint.weights().under("talker.")
        generation = GENERATION | checkpoint.json(GENERATION_FILE, GENERATION)
        self.ops = weights.ops
        if self.ops.ragged:  # plain attention would copy gigabytes of context for so many rows
            self.full_batch = 1024  # with fewer, the predictor's products are too small to fill a GPU
        self.input_width = self.hidden_width = width = config["hidden_size"]
        self.context = min(config["max_position_embeddings"], MAX_CONTEXT)
        self.prompter = Prompter(checkpoint.tokenizer(BPE_FILES), checkpoint.config)

        shape = TransformerShape.of(config, qk_norm=True)
        rope = rope_table(self.context, shape.head_dim, config["rope_theta"])
        self.stacks = [Transformer(weights.under("model."), shape, rope)]
        # Of the first codebook's tokens, speech may draw only the codes and the end.
        head = weights.take("codec_head.weight", config["vocab_size"], width)
        self.head = self.ops.pack(torch.cat([head[:CODES], head[config["codec_eos_token_id"], None]]), None)
        self.sampling = Sampling(**{name: generation[name] for name in ("temperature", "top_k", "top_p")})
        self.penalty = generation["repetition_penalty"]

        self.embeddings = Embeddings(weights, config, self.prompter.pad)
        predictor = weights.under("code_predictor.")
        self.predictor = Predictor(predictor, config["code_predictor_config"], generation, self.embeddings.books)

    def prompt(self, text: str, voice: VoicePrompt | None, description: str, language: str | None = None) -> Prompt:
        prompt = self.prompter(text, voice, description, language, "whole")
        assert prompt
        return prompt

    def live_prompt(
        self, text: str, voice: VoicePrompt | None, description: str, language: str | None, *, is_growing: bool
    ) -> Prompt | None:
        return self.prompter(text, voice, description, language, "growing" if is_growing else "live")

    def embed(self, tokens: Tensor) -> Tensor:
        return self.embeddings.of_tokens(tokens)

    def forward(self, x: Tensor, text: Tensor, stacks: Sequence[Callable[[Tensor], Tensor]]) -> Tensor:
        return stacks[0](x + self.embeddings.of_text(text))

    def step(self, hidden: Tensor, rows: Rows) -> Step:
        logits = self.ops.project(hidden, self.head)
        logits = torch.where(rows.state > 0, torch.minimum(logits * self.penalty, logits / self.penalty), logits)
        logits[:, END].masked_fill_((rows.steps < MIN_FRAMES) | (rows.steps < rows.text_steps), -torch.inf)
        logits = logits[:, None]
        token = self.ops.sample(logits, rows.uniform[:, :1], rows.temperature, rows.top_k, rows.top_p, False)
        code, done = token.clamp_max(CODES - 1), token[:, 0] == END
        rest, temperature = self.predictor(hidden, code, rows.uniform[:, 1:], rows.temperature)
        frame = torch.cat([code, *(drawn for _, drawn in rest)], 1)
        return Step(
            frame=frame,
            valid=~done,
            done=done,
            next_input=self.embeddings.of_frames(frame),
            state=rows.state.scatter(1, code, 1),
            draws=[(logits, token), *rest],
            temperatures=[rows.temperature, *[temperature] * len(rest)],
        )
