"""VoxCPM2: a language model that draws patches of latents by flow matching, and a VAE for a codec."""

from typing import Any

import torch
import torch.nn.functional as F
from msgspec.structs import replace
from torch import Tensor

from streamtts.link.speech import ModelInfo, VoicePrompt
from streamtts.models.checkpoint import Checkpoint
from streamtts.models.family import Cloner, Family
from streamtts.models.voxcpm.config import FULL_CONFIG, check_supported
from streamtts.models.voxcpm.lm import VoxCPMLM
from streamtts.models.voxcpm.vae import Decoder, Encoder
from streamtts.ops.clips import RunClip, as_is

VAE_FILE = "audiovae.pth"
# The sounds that the model makes for a tag in its text.
SOUNDS = r"(?i:\[(?:laughing|sigh|uhm|shh|(?:question|surprise|dissatisfaction)-[a-z]{2,3})\])"


class VoxCPM(Family):
    hub_ids = ("openbmb/VoxCPM2",)
    files = ("tokenizer.json", VAE_FILE)
    lm: VoxCPMLM

    @staticmethod
    def matches(config: dict[str, Any]) -> bool:
        return str(config.get("architecture")).lower() == "voxcpm2"

    @staticmethod
    def released_config(hub_id: str) -> dict[str, Any]:
        return FULL_CONFIG

    def __init__(self, checkpoint: Checkpoint) -> None:
        check_supported(checkpoint.config)
        self.lm, vae = VoxCPMLM(checkpoint), checkpoint.weights(VAE_FILE)
        vae_config, patch_size = checkpoint.config["audio_vae_config"], checkpoint.config["patch_size"]
        self.codec = self.load_codec(checkpoint)
        self.cloner = VoxCPMCloner(Encoder(vae.for_clips("encoder."), vae_config, patch_size))
        self.voices = {}
        self.info = ModelInfo(
            name=checkpoint.name,
            sample_rate=vae_config["out_sample_rate"],
            features=frozenset({"reference", "description"}),
            max_segment_chars=300,
            joins_short_sentences=True,
            tags=SOUNDS,
            opening_description=True,
            reference_sample_rate=vae_config["sample_rate"],
        )

    def load_codec(self, checkpoint: Checkpoint) -> Decoder:
        weights = checkpoint.weights(VAE_FILE).under("decoder.", checkpoint.codec_dtype)
        return Decoder(weights, checkpoint.config["audio_vae_config"], checkpoint.config["patch_size"])

    def max_frames(self, text: str) -> int:
        """The makers' cap, leaving room for the prompt."""
        return min(6 * len(self.lm.prompter.tokenize(text)) + 10, self.lm.context // 2)


class VoxCPMCloner(Cloner):
    def __init__(self, encoder: Encoder) -> None:
        self.encoder = encoder

    def clone(self, samples: Tensor, run: RunClip = as_is) -> VoicePrompt:
        return VoicePrompt("", self.encode(samples, run).numpy())

    def adopt(self, speech: VoicePrompt, samples: Tensor, run: RunClip = as_is) -> VoicePrompt:
        """With no transcript: speech that carries on from an English clip would keep its accent in every language."""
        return replace(speech, text="")

    def encode(self, samples: Tensor, run: RunClip = as_is) -> Tensor:
        """Gives [patches, 2 * latents, channels]: the clip padded on the right, then on the left.

        The first is the voice's sample. Speech carries on from the second, so that one must not end in padding.
        """
        size = self.encoder.samples_per_patch
        late = F.pad(samples, (-len(samples) % size, 0))
        return torch.cat([run(self.encoder, clip, size)[: len(late) // size] for clip in (samples, late)], 1)
