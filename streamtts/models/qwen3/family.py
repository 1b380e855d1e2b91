"""Qwen3-TTS: the talker, a causal codec, and in the Base models a cloner."""

import math
from typing import Any

import torch
from msgspec.structs import replace
from torch import Tensor

from streamtts.link.errors import SpeechError
from streamtts.link.speech import ModelInfo, VoicePrompt
from streamtts.models.checkpoint import Checkpoint
from streamtts.models.family import Cloner, Family
from streamtts.models.qwen3 import tuning
from streamtts.models.qwen3.codec import Decoder
from streamtts.models.qwen3.config import CODEC, GENERATION_FILE, HUB_IDS, released
from streamtts.models.qwen3.encoder import Encoder
from streamtts.models.qwen3.lm import Talker
from streamtts.models.qwen3.speaker import SAMPLE_RATE, SpeakerEncoder
from streamtts.models.tokenizer import BPE_FILES
from streamtts.ops.clips import RunClip, as_is

CODEC_CONFIG_FILE, CODEC_FILE = "speech_tokenizer/config.json", "speech_tokenizer/model.safetensors"
PRIMED_VOICES = 32


class Qwen3(Family):
    hub_ids = HUB_IDS
    files = (*BPE_FILES, GENERATION_FILE, CODEC_CONFIG_FILE, CODEC_FILE)
    adapter_files = ("config.json", tuning.SPEAKER_FILE)
    overflows_float16 = True
    adapt = staticmethod(tuning.adapt)

    @staticmethod
    def matches(config: dict[str, Any]) -> bool:
        return config.get("model_type") == "qwen3_tts"

    @staticmethod
    def released_config(hub_id: str) -> dict[str, Any]:
        return released(hub_id)

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.lm = lm = Talker(checkpoint)
        self.voices = lm.prompter.voices
        codec, codec_config = checkpoint.weights(CODEC_FILE), checkpoint.json(CODEC_CONFIG_FILE, CODEC)
        self.codec = self.load_codec(checkpoint)
        self.codec.primed_voices = 0 if self.voices else PRIMED_VOICES
        features = {"logprobs"}
        if checkpoint.config["tts_model_type"] == "base":
            features.add("reference")
            encoder = Encoder(codec.for_clips("encoder."), codec_config["encoder_config"], 2 * lm.context)
            speaker = SpeakerEncoder(checkpoint.weights().under("speaker_encoder.", torch.float32), lm.input_width)
            self.cloner = Qwen3Cloner(encoder, speaker, self.codec.samples_per_frame, lm.context)
        else:
            codec.skip(r"encoder\..*")
            if checkpoint.adapter:  # which has made a Base model one with a speaker of its own
                checkpoint.weights().skip(r"speaker_encoder\..*")
            if checkpoint.config["tts_model_size"] != "0b6":  # the makers give the small model no instructions
                features.add("description")
        self.info = ModelInfo(
            name=checkpoint.name,
            sample_rate=codec_config["output_sample_rate"],
            features=frozenset(features),
            max_segment_chars=300,
            live_text="estimated",
            joins_short_sentences=True,
            reference_sample_rate=SAMPLE_RATE,
        )

    def load_codec(self, checkpoint: Checkpoint) -> Decoder:
        weights = checkpoint.weights(CODEC_FILE).under("decoder.", checkpoint.codec_dtype)
        return Decoder(weights, checkpoint.json(CODEC_CONFIG_FILE, CODEC)["decoder_config"], self.lm.context)


class Qwen3Cloner(Cloner):
    def __init__(self, encoder: Encoder, speaker: SpeakerEncoder, samples_per_frame: int, max_frames: int) -> None:
        self.encoder, self.speaker = encoder, speaker
        self.samples_per_frame, self.max_frames = samples_per_frame, max_frames

    def clone(self, samples: Tensor, run: RunClip = as_is) -> VoicePrompt:
        return VoicePrompt("", self.encode(samples, run).numpy(), self.speaker(samples, run).numpy())

    def adopt(self, speech: VoicePrompt, samples: Tensor, run: RunClip = as_is) -> VoicePrompt:
        return replace(speech, vector=self.speaker(samples, run).numpy())

    def encode(self, samples: Tensor, run: RunClip = as_is) -> Tensor:
        if (frames := math.ceil(len(samples) / self.samples_per_frame)) > self.max_frames:
            seconds = self.max_frames * self.samples_per_frame / SAMPLE_RATE
            raise SpeechError("bad_reference", f"the clip is longer than the model's context of {seconds:.0f} s")
        return run(self.encoder, samples, self.samples_per_frame)[:frames]
