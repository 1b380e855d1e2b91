"""Higgs Audio v3: a language model over delayed codebooks, and a DAC codec with its encoder."""

from typing import Any

import torch
import torch.nn.functional as F
from msgspec.structs import replace
from torch import Tensor

from streamtts.link.errors import StartupError
from streamtts.link.speech import ModelInfo, Sampling, VoicePrompt
from streamtts.models.adapter import Adapter
from streamtts.models.checkpoint import Checkpoint
from streamtts.models.family import Cloner, Family
from streamtts.models.higgs.dac import SAMPLE_RATE, Dac, read_codebooks
from streamtts.models.higgs.encoder import Encoder, frame_count
from streamtts.models.higgs.ending import end_in_silence
from streamtts.models.higgs.lm import AUDIO_PREFIX, HiggsLM
from streamtts.models.higgs.tags import LEADING_TAGS, TAGS
from streamtts.ops.clips import RunClip, as_is

MAX_STEPS = 2048
# That of sglang-omni's speech endpoint, which was chosen by word error.
SAMPLING = Sampling(temperature=0.8, top_k=30, top_p=0.8)
# Parts of the codec that only its training used.
UNUSED = r"(decoder_semantic|fc1)\..*|.*\.codebook\.(inited|cluster_size|embed_avg)|semantic_model\.masked_spec_embed"
RELEASED_TEXT_CONFIG = {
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
}
TUNED_AUDIO_FILE = "higgs_v3_audio_modules.pt"


class Higgs(Family):
    adapter_files = (TUNED_AUDIO_FILE,)
    hub_ids = ("bosonai/higgs-audio-v3-tts-4b", "bosonai/higgs-tts-3-4b")
    licence_notice = (
        "Higgs Audio v3 is for research and non-commercial use only, under the Boson Higgs Audio v3 Research and "
        "Non-Commercial License. Production, hosted or paid use needs a written licence from Boson AI, and cloning a "
        "real voice needs its owner's consent."
    )

    @staticmethod
    def matches(config: dict[str, Any]) -> bool:
        return config.get("model_type") == "higgs_multimodal_qwen3"

    @staticmethod
    def released_config(hub_id: str) -> dict[str, Any]:
        return {"model_type": "higgs_multimodal_qwen3", "text_config": RELEASED_TEXT_CONFIG}

    def __init__(self, checkpoint: Checkpoint) -> None:
        # It was trained on a RoPE table rounded to bfloat16.
        self.lm = HiggsLM(checkpoint, SAMPLING, rope_dtype=checkpoint.dtype, tags=TAGS)
        weights = checkpoint.weights().under(AUDIO_PREFIX + "model.", checkpoint.codec_dtype)
        codebooks = read_codebooks(weights)
        self.codec, self.cloner = Dac(weights, codebooks), HiggsCloner(Encoder(weights, codebooks))
        weights.skip(UNUSED)
        self.voices = checkpoint.voices()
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

    def load_codec(self, checkpoint: Checkpoint) -> Dac:
        weights = checkpoint.weights().under(AUDIO_PREFIX + "model.", checkpoint.codec_dtype)
        return Dac(weights, read_codebooks(weights))

    @staticmethod
    def adapt(adapter: Adapter, config: dict[str, Any]) -> dict[str, Any]:
        """Trainers wrap the backbone alone, as a Qwen3 model."""
        adapter.rename(r"^(model\.)*(?=layers\.)", "body.")
        adapter.rename(r"^(model\.)*embed_tokens\.", "tied.embedding.text_embedding.")
        if tables := [table for part in adapter.read(TUNED_AUDIO_FILE).values() for table in part.values()]:
            if not all(table.equal(tables[0]) for table in tables):
                raise StartupError(f"{TUNED_AUDIO_FILE} unties the audio head from its embedding")
            adapter.whole[AUDIO_PREFIX + "embedding.weight"] = tables[0]
        return config

    def max_frames(self, text: str) -> int:
        return min(super().max_frames(text), MAX_STEPS - self.lm.delay_steps)


class HiggsCloner(Cloner):
    def __init__(self, encoder: Encoder) -> None:
        self.encoder = encoder

    def clone(self, samples: Tensor, run: RunClip = as_is) -> VoicePrompt:
        return VoicePrompt("", self.encode(torch.from_numpy(end_in_silence(samples.numpy())), run).numpy())

    def adopt(self, speech: VoicePrompt, samples: Tensor, run: RunClip = as_is) -> VoicePrompt:
        """Encoded again from its audio, so that it ends in silence too."""
        return replace(self.clone(samples, run), text=speech.text)

    def encode(self, samples: Tensor, run: RunClip = as_is) -> Tensor:
        samples = F.pad(samples, (0, max(0, SAMPLE_RATE - len(samples))))  # to a second, as sglang-omni does
        return run(self.encoder, samples, Dac.samples_per_frame)[: frame_count(len(samples))]
