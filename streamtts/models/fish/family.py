"""Fish S2-Pro: a language model of two decoders, and a codec with its encoder."""

import math
from typing import Any

from torch import Tensor

from streamtts.link.errors import SpeechError
from streamtts.link.speech import ModelInfo, VoicePrompt
from streamtts.models.checkpoint import Checkpoint
from streamtts.models.family import Cloner, Family
from streamtts.models.fish import merged
from streamtts.models.fish.codec import SAMPLE_RATE, SAMPLES_PER_FRAME, Decoder, Encoder
from streamtts.models.fish.lm import MARKERS, SPEAKER, FishLM
from streamtts.models.layers.weights import Weights
from streamtts.ops.clips import RunClip, as_is

CODEC_FILE = "codec.pth"
# Free-form, such as [whisper] or [pitch up], but not a footnote's number.
DIRECTION = r"\[[^\W\d_][^\[\]\n]{0,79}\]"

RELEASED_LAYER = {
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
    files = ("tokenizer.json", CODEC_FILE)
    adapter_advice = "S2-Pro takes none: merge it with the makers' merge_lora.py, and serve the folder that writes"
    licence_notice = (
        "Built with Fish Audio. S2-Pro's weights are under the Fish Audio Research License, for research and "
        "non-commercial use only: any commercial use needs a written licence from Fish Audio."
    )

    @staticmethod
    def matches(config: dict[str, Any]) -> bool:
        return config.get("model_type") in ("fish_qwen3_omni", merged.MODEL_TYPE)

    @staticmethod
    def released_config(hub_id: str) -> dict[str, Any]:
        return {
            "model_type": "fish_qwen3_omni",
            "text_config": RELEASED_LAYER | {"n_layer": 36, "vocab_size": 155776, "max_seq_len": 32768},
            "audio_decoder_config": RELEASED_LAYER | {"n_layer": 4},
        }

    def __init__(self, checkpoint: Checkpoint) -> None:
        if checkpoint.config["model_type"] == merged.MODEL_TYPE:
            merged.as_released(checkpoint)
        self.lm, codec = FishLM(checkpoint), checkpoint.weights(CODEC_FILE)
        self.codec = self.load_codec(checkpoint)
        self.cloner = FishCloner(codec.for_clips(), self.lm.context)
        self.voices = {}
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

    def load_codec(self, checkpoint: Checkpoint) -> Decoder:
        return Decoder(checkpoint.weights(CODEC_FILE).under("", checkpoint.codec_dtype), self.lm.context)


class FishCloner(Cloner):
    def __init__(self, weights: Weights, max_frames: int) -> None:
        self.encoder, self.max_frames = Encoder(weights, 2 * max_frames), max_frames  # with room for padding

    def clone(self, samples: Tensor, run: RunClip = as_is) -> VoicePrompt:
        return VoicePrompt("", self.encode(samples, run).numpy())

    def encode(self, samples: Tensor, run: RunClip = as_is) -> Tensor:
        if (frames := math.ceil(len(samples) / SAMPLES_PER_FRAME)) > self.max_frames:
            seconds = self.max_frames * SAMPLES_PER_FRAME / SAMPLE_RATE
            raise SpeechError("bad_reference", f"the clip is longer than the model's context of {seconds:.0f} s")
        return run(self.encoder, samples, SAMPLES_PER_FRAME)[:frames]
