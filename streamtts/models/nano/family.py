"""nano: Higgs Audio v3's language model at a small size, with a codec of its own. It cannot clone."""

from pathlib import Path
from typing import Any

import torch

from streamtts.link.speech import ModelInfo, Sampling
from streamtts.models.checkpoint import Checkpoint
from streamtts.models.family import Family
from streamtts.models.higgs.lm import AUDIO_PREFIX, HiggsLM
from streamtts.models.nano.hifigan import HifiGan

FOLDER = Path(__file__).parent / "checkpoint"
SAMPLING = Sampling(temperature=0.5, top_k=30, top_p=1.0)


class Nano(Family):
    @staticmethod
    def matches(config: dict[str, Any]) -> bool:
        return config.get("model_type") == "higgs_multimodal_qwen3" and "codec_config" in config

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.lm = HiggsLM(checkpoint, SAMPLING, rope_dtype=torch.float32, tags=None)
        self.codec = self.load_codec(checkpoint)
        self.voices = checkpoint.voices()
        self.info = ModelInfo(
            name=checkpoint.name,
            sample_rate=checkpoint.config["codec_config"]["sample_rate"],
            features=frozenset({"logprobs"}),
            max_segment_chars=200,
            letters_only=True,
        )

    def load_codec(self, checkpoint: Checkpoint) -> HifiGan:
        return HifiGan(checkpoint.weights().under(AUDIO_PREFIX + "model.", checkpoint.codec_dtype))
