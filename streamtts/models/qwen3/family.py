"""A Qwen3 decoder, the talker, draws each frame's first code; within the same step, the predictor draws the rest."""

import math
from typing import Any

import torch
from torch import Tensor

from streamtts.link.errors import SpeechError, StartupError
from streamtts.link.speech import ModelInfo, VoicePrompt
from streamtts.models.checkpoint import Checkpoint
from streamtts.models.family import Family, Prompt, Rows, Step
from streamtts.models.layers.transformer import Transformer, rope_table
from streamtts.models.qwen3.codec import Decoder
from streamtts.models.qwen3.config import BOOKS, CODEC, CODES, GENERATION, HUB_IDS, Config, released, stack_shape
from streamtts.models.qwen3.embeddings import Embeddings
from streamtts.models.qwen3.encoder import Encoder
from streamtts.models.qwen3.predictor import Predictor
from streamtts.models.qwen3.prompt import Prompter
from streamtts.models.qwen3.speaker import SAMPLE_RATE, SpeakerEncoder
from streamtts.models.tokenizer import BPE_FILES
from streamtts.ops.clips import RunClip, as_is

GENERATION_FILE = "generation_config.json"
CODEC_CONFIG_FILE, CODEC_FILE = "speech_tokenizer/config.json", "speech_tokenizer/model.safetensors"
END = CODES  # the head's last row
MAX_CONTEXT = 4096
# Without this minimum, some segments end before they have begun.
MIN_FRAMES = 2
PRIMED_VOICES = 32


class Qwen3(Family):
    hub_ids = HUB_IDS
    tokenizer_files = BPE_FILES
    extra_files = (GENERATION_FILE, CODEC_CONFIG_FILE, CODEC_FILE)
    compile_targets = ("predictor",)

    draws = BOOKS
    # A one for each first code that the segment has drawn.
    state_width = END + 1
    frame_shape = (BOOKS,)
    frame_dtype = torch.int64

    @staticmethod
    def matches(config: dict[str, Any]) -> bool:
        return config.get("model_type") == "qwen3_tts"

    @classmethod
    def released_config(cls, hub_id: str) -> dict[str, Any]:
        return released(hub_id)

    def __init__(self, checkpoint: Checkpoint) -> None:
        if checkpoint.dtype == torch.float16:
            raise StartupError("Qwen3-TTS overflows in float16: set engine.dtype to bfloat16 or float32")
        config, weights = checkpoint.config["talker_config"], checkpoint.weights().under("talker.")
        generation: Config = GENERATION | checkpoint.json(GENERATION_FILE, GENERATION)
        self.ops, self.device = weights.ops, weights.device
        self.input_width = self.hidden_width = width = config["hidden_size"]
        self.context = min(config["max_position_embeddings"], MAX_CONTEXT)
        self.prompter = Prompter(checkpoint.tokenizer(self.tokenizer_files), checkpoint.config)
        self.voices = self.prompter.voices

        shape = stack_shape(config, qk_norm=True)
        rope = rope_table(self.context, shape.head_dim, config["rope_theta"])
        self.stacks = [Transformer(weights.under("model."), shape, rope)]
        # Of the first codebook's tokens, speech may draw only the codes and the end.
        head = weights.take("codec_head.weight", config["vocab_size"], width)
        self.head = self.ops.pack(torch.cat([head[:CODES], head[config["codec_eos_token_id"], None]]), None)
        self.temperature, self.top_k, self.top_p = (generation[name] for name in ("temperature", "top_k", "top_p"))
        self.penalty = generation["repetition_penalty"]

        self.embeddings = Embeddings(weights, config, self.prompter.pad)
        predictor = weights.under("code_predictor.")
        self.predictor = Predictor(predictor, config["code_predictor_config"], generation, self.embeddings.books)

        codec, codec_config = checkpoint.weights(CODEC_FILE), checkpoint.json(CODEC_CONFIG_FILE, CODEC)
        self.codec = Decoder(
            codec.under("decoder.", checkpoint.codec_dtype), codec_config["decoder_config"], self.context
        )
        self.primed_voices = 0 if self.voices else PRIMED_VOICES
        features, self.encoder = {"logprobs"}, None
        if checkpoint.config["tts_model_type"] == "base":
            features.add("reference")
            self.encoder = Encoder(
                codec.under("encoder.", torch.float32), codec_config["encoder_config"], 2 * self.context
            )
            self.speaker_encoder = SpeakerEncoder(checkpoint.weights().under("speaker_encoder.", torch.float32), width)
        else:
            codec.skip(r"encoder\..*")
            if checkpoint.config["tts_model_size"] != "0b6":  # the makers give the small model no instructions
                features.add("description")
        self.info = ModelInfo(
            name=checkpoint.name,
            sample_rate=codec_config["output_sample_rate"],
            features=frozenset(features),
            max_segment_chars=300,
            joins_short_sentences=True,
            reference_sample_rate=SAMPLE_RATE,
        )

    def prompt(self, text: str, reference: VoicePrompt | None, description: str, language: str | None = None) -> Prompt:
        return self.prompter(text, reference, description, language)

    def embed(self, prompt: Prompt, start: int) -> Tensor:
        return self.embeddings.of_prompt(prompt, start)

    def step(self, hidden: Tensor, rows: Rows) -> Step:
        logits = self.ops.project(hidden, self.head)
        logits = torch.where(rows.state > 0, torch.minimum(logits * self.penalty, logits / self.penalty), logits)
        logits[:, END].masked_fill_(rows.steps < MIN_FRAMES, -torch.inf)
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

    def encode(self, samples: Tensor, run: RunClip = as_is) -> Tensor:
        if self.encoder is None:
            raise SpeechError("unsupported", "of the Qwen3-TTS models, only the Base ones can clone a voice")
        if (frames := math.ceil(len(samples) / self.codec.samples_per_frame)) > self.context:
            seconds = self.context / self.frames_per_second
            raise SpeechError("bad_reference", f"the clip is longer than the model's context of {seconds:.0f} s")
        return run(self.encoder, samples, self.codec.samples_per_frame)[:frames]
