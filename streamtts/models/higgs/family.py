"""A Qwen3 decoder that draws one code for each codebook in a step, codebook c running c steps behind the first."""

import json
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from streamtts.link.errors import SpeechError
from streamtts.link.speech import ModelInfo, VoicePrompt
from streamtts.models.checkpoint import Checkpoint
from streamtts.models.family import AUDIO, Family, Prompt, Rows, Step
from streamtts.models.higgs.dac import BOOKS, SAMPLE_RATE, Dac, read_codebooks
from streamtts.models.higgs.encoder import Encoder, frame_count
from streamtts.models.higgs.ending import end_in_silence
from streamtts.models.higgs.hifigan import HifiGan
from streamtts.models.higgs.tags import LEADING_TAGS, TAGS
from streamtts.models.layers.transformer import Transformer, TransformerShape, rope_table
from streamtts.models.layers.weights import Weights
from streamtts.ops.clips import RunClip, as_is

BOC, EOC = 1024, 1025
AUDIO_VOCABULARY = EOC + 1
AUDIO_PREFIX = "tied.embedding.modality_embeddings.0."
MAX_CONTEXT, MAX_STEPS = 4096, 2048
# Parts of the codec that only its training used.
UNUSED = r"(decoder_semantic|fc1)\..*|.*\.codebook\.(inited|cluster_size|embed_avg)|semantic_model\.masked_spec_embed"
LICENCE_NOTICE = (
    "Higgs Audio v3 is for research and non-commercial use only, under the Boson Higgs Audio v3 Research and "
    "Non-Commercial License. Production, hosted or paid use needs a written licence from Boson AI, and cloning a "
    "real voice needs its owner's consent."
)


class Higgs(Family):
    hub_ids = ("bosonai/higgs-audio-v3-tts-4b", "bosonai/higgs-tts-3-4b")
    full_config: ClassVar[dict[str, Any]] = {
        "model_type": "higgs_multimodal_qwen3",
        "text_config": {
            "vocab_size": 151936,
            "hidden_size": 2560,
            "num_hidden_layers": 36,
            "num_attention_heads": 32,
            "num_key_value_heads": 8,
            "head_dim": 128,
            "intermediate_size": 9728,
            "rms_norm_eps": 1e-6,
            "max_position_embeddings": 32768,
            "rope_parameters": {"rope_theta": 1000000},
        },
    }

    draws = BOOKS
    delay_steps = BOOKS - 1
    # The last seven rows, then the count of rows since the first codebook ended.
    state_width = delay_steps * BOOKS + 1
    frame_shape = (BOOKS,)
    frame_dtype = torch.int64

    @staticmethod
    def matches(config: dict[str, Any]) -> bool:
        return config.get("model_type") == "higgs_multimodal_qwen3"

    def __init__(self, checkpoint: Checkpoint) -> None:
        config, weights = checkpoint.config["text_config"], checkpoint.weights()
        self.ops, self.device = weights.ops, weights.device
        self.input_width = self.hidden_width = width = config["hidden_size"]
        self.context = min(config["max_position_embeddings"], MAX_CONTEXT)
        shape = TransformerShape(
            width=width,
            layers=config["num_hidden_layers"],
            heads=config["num_attention_heads"],
            kv_heads=config["num_key_value_heads"],
            head_dim=config["head_dim"],
            ffn=config["intermediate_size"],
            eps=config["rms_norm_eps"],
            qk_norm=True,
        )
        rope = rope_table(self.context, shape.head_dim, config["rope_parameters"]["rope_theta"])
        is_nano = "codec_config" in checkpoint.config
        if not is_nano:
            rope = rope.to(weights.dtype)  # it was trained on a table rounded to bfloat16
        self.stacks = [Transformer(weights.under("body."), shape, rope)]
        self.text_table = weights.take("tied.embedding.text_embedding.weight", config["vocab_size"], width)
        self.audio_table = weights.take(AUDIO_PREFIX + "embedding.weight", BOOKS * AUDIO_VOCABULARY, width)
        self.head = self.ops.pack(self.audio_table, None)
        weights.skip(r"tied\.head\..*")  # copies of the two tables
        self.books = torch.arange(BOOKS, device=self.device)
        self.offsets = self.books * AUDIO_VOCABULARY

        self.tokenizer = checkpoint.tokenizer()
        names = ("tts", "ref_text", "ref_audio", "text", "audio")
        self.marks = {name: self.tokenizer.special(f"<|{name}|>") for name in names}
        self.voices = {}
        if checkpoint.folder and (checkpoint.folder / "voices.json").is_file():
            voices = json.loads(checkpoint.path("voices.json").read_bytes())
            self.voices = {name: VoicePrompt(voice["text"], np.array(voice["codes"])) for name, voice in voices.items()}

        self.encoder: Encoder | None = None
        codec_weights = weights.under(AUDIO_PREFIX + "model.", checkpoint.codec_dtype)
        if is_nano:
            self._finish_nano(checkpoint, codec_weights)
        else:
            self._finish_v3(checkpoint, codec_weights)

    def _finish_nano(self, checkpoint: Checkpoint, codec_weights: Weights) -> None:
        self.codec = HifiGan(codec_weights)
        self.temperature, self.top_k, self.top_p = 0.5, 30, 1.0
        self.info = ModelInfo(
            name=checkpoint.name,
            sample_rate=checkpoint.config["codec_config"]["sample_rate"],
            features=frozenset({"logprobs"}),
            max_segment_chars=200,
            letters_only=True,
        )

    def _finish_v3(self, checkpoint: Checkpoint, codec_weights: Weights) -> None:
        codebooks = read_codebooks(codec_weights)
        self.codec, self.encoder = Dac(codec_weights, codebooks), Encoder(codec_weights, codebooks)
        codec_weights.skip(UNUSED)
        self.tail_frames = 8  # the decoder hisses where it sees zeros ahead
        self.encodes_default = True
        self.licence_notice = LICENCE_NOTICE
        # Those of sglang-omni's speech endpoint, which were chosen by word error.
        self.temperature, self.top_k, self.top_p = 0.8, 30, 0.8
        self.info = ModelInfo(
            name=checkpoint.name,
            sample_rate=SAMPLE_RATE,
            features=frozenset({"logprobs", "reference"}),
            # About 20 s of English. In Chinese it is over a minute, which still fits MAX_STEPS.
            max_segment_chars=300,
            joins_short_sentences=True,
            tags=TAGS,
            leading_tags=LEADING_TAGS,
            reference_sample_rate=SAMPLE_RATE,
        )

    def prompt(self, text: str, reference: VoicePrompt | None, description: str, language: str | None = None) -> Prompt:
        voice, rows = [self.marks["tts"]], None
        if reference is not None:
            if reference.text:
                voice += [self.marks["ref_text"], *self.tokenizer.encode(reference.text, self.info.tags)]
            rows = delay(reference.frames)
            voice += [self.marks["ref_audio"], *[AUDIO] * len(rows)]
        tokens = self.tokenizer.split(text, self.info.tags)
        ids = [*voice, self.marks["text"], *tokens.ids, self.marks["audio"]]
        return Prompt(ids, rows, prefix=len(voice), text_start=len(voice) + 1, text_ends=tokens.ends)

    def embed_codes(self, codes: Tensor) -> Tensor:
        text = F.embedding(codes[:, 0].clamp_min(0), self.text_table)
        return torch.where(codes[:, :1] == AUDIO, self._embed_rows(codes[:, 1:]), text)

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

    def encode(self, samples: Tensor, run: RunClip = as_is) -> Tensor:
        if self.encoder is None:
            raise SpeechError("unsupported", "nano cannot clone a voice: its codec has no encoder")
        samples = F.pad(samples, (0, max(0, SAMPLE_RATE - len(samples))))  # to a second, as sglang-omni does
        return run(self.encoder, samples, Dac.samples_per_frame)[: frame_count(len(samples))]

    def prepare_clip(self, samples: np.ndarray) -> np.ndarray:
        return end_in_silence(samples)

    def max_frames(self, text: str) -> int:
        return min(super().max_frames(text), MAX_STEPS - self.delay_steps)

    def _embed_rows(self, rows: Tensor) -> Tensor:
        return F.embedding(rows + self.offsets, self.audio_table).sum(1)


def delay(frames: np.ndarray) -> np.ndarray:
    """Frames [T, 8] to rows [T + 7, 8]: codebook c starts c rows late, after BOC, and is followed by EOC."""
    rows = np.full((len(frames) + BOOKS - 1, BOOKS), EOC)
    for book in range(BOOKS):
        rows[:book, book] = BOC
        rows[book : book + len(frames), book] = frames[:, book]
    return rows
