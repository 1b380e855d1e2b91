"""VoxCPM2 as a family. A frame is one patch of latents, and takes one position in each of two language models.

An input row is [embedding, patch, 1] at an audio position and [embedding, zeros, 0] at a text position.
A hidden row is [base LM, residual LM, patch].
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from streamtts.link.speech import ModelInfo, VoicePrompt
from streamtts.models.checkpoint import Checkpoint
from streamtts.models.family import AUDIO, Family, Prompt, Rows, Step
from streamtts.models.layers.transformer import Linear, Transformer
from streamtts.models.voxcpm.config import FULL_CONFIG, check_supported, lm_shape, long_rope, no_rope
from streamtts.models.voxcpm.local import LocDiT, LocEnc, euler_step
from streamtts.models.voxcpm.prompt import Prompter
from streamtts.models.voxcpm.vae import Decoder, Encoder
from streamtts.ops.clips import RunClip, as_is
from streamtts.ops.device import upload

VAE_FILE = "audiovae.pth"
MAX_CONTEXT = 4096
MIN_PATCHES = 4
CACHED_VOICES = 128
# A voice is embedded in blocks of this many patches, as cuBLAS chooses its kernels anew for each shape.
VOICE_BLOCK = 128
# The sounds that the model makes for a tag in its text.
SOUNDS = r"(?i:\[(?:laughing|sigh|uhm|shh|(?:question|surprise|dissatisfaction)-[a-z]{2,3})\])"


class VoxCPM(Family):
    hub_ids = ("openbmb/VoxCPM2",)
    full_config = FULL_CONFIG
    extra_files = (VAE_FILE,)
    compile_targets = ("euler_step",)
    # Speech that carries on from an English clip would keep its accent in every other language.
    default_has_transcript = False
    euler_step = staticmethod(euler_step)
    frame_dtype = torch.float32
    primed_voices = CACHED_VOICES

    @staticmethod
    def matches(config: dict[str, Any]) -> bool:
        return str(config.get("architecture")).lower() == "voxcpm2"

    def __init__(self, checkpoint: Checkpoint) -> None:
        config = checkpoint.config
        check_supported(config)
        weights = checkpoint.weights()
        self.device, self.dtype = weights.device, weights.dtype
        self.context = min(config["max_length"], MAX_CONTEXT)
        patch_size, channels = self.frame_shape = (config["patch_size"], config["feat_dim"])
        self.draws = patch_size * channels

        base = lm_shape(config, config["lm_config"]["num_hidden_layers"])
        residual = lm_shape(config, config["residual_lm_num_layers"])
        rope = long_rope(config, base, self.context)
        residual_rope = no_rope(residual, self.context) if config.get("residual_lm_no_rope") else rope
        self.stacks = [
            Transformer(weights.under("base_lm."), base, rope),
            Transformer(weights.under("residual_lm."), residual, residual_rope),
        ]
        self.width = width = base.width
        self.input_width, self.hidden_width = width + self.draws + 1, 2 * width + self.draws
        self.text_table = weights.take("base_lm.embed_tokens.weight", config["lm_config"]["vocab_size"], width)
        self.loc_enc = LocEnc(weights.under("feat_encoder."), config)
        self.loc_dit = LocDiT(weights.under("feat_decoder.estimator."), config, checkpoint.solver)

        def linear(name: str, out: int, into: int) -> Linear:
            return Linear(weights.under(f"{name}."), out, into)

        fsq_width, self.fsq_scale = config["scalar_quantization_latent_dim"], config["scalar_quantization_scale"]
        self.fsq_in = linear("fsq_layer.in_proj", fsq_width, width)
        self.fsq_out = linear("fsq_layer.out_proj", width, fsq_width)
        self.patch_to_lm = linear("enc_to_lm_proj", width, self.loc_enc.transformer.shape.width)
        self.fuse = linear("fusion_concat_proj", width, 2 * width)
        self.base_to_dit = linear("lm_to_dit_proj", self.loc_dit.width, width)
        self.residual_to_dit = linear("res_to_dit_proj", self.loc_dit.width, width)
        self.stop_hidden = linear("stop_proj", width, width)
        self.stop_head = Linear(weights.under("stop_head."), 2, width, bias=False)
        self.audio_flag = self.text_table.new_ones(1, 1)

        vae, vae_config = checkpoint.weights(VAE_FILE), config["audio_vae_config"]
        self.codec = Decoder(vae.under("decoder.", checkpoint.codec_dtype), vae_config, patch_size)
        self.encoder = Encoder(vae.under("encoder.", torch.float32), vae_config, patch_size)
        self.prompter = Prompter(checkpoint.tokenizer(), patch_size)
        # A clip that is carried on from follows the text, so the prefix cache cannot spare it from LocEnc.
        self._voice_inputs = lru_cache(CACHED_VOICES)(self._embed_voice)

        self.voices = {}
        self.temperature, self.top_k, self.top_p = 1.0, 0, 1.0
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

    def prompt(self, text: str, reference: VoicePrompt | None, description: str, language: str | None = None) -> Prompt:
        return self.prompter(text, reference, description)

    def max_frames(self, text: str) -> int:
        """The makers' cap, leaving room for the prompt."""
        return min(6 * len(self.prompter.tokenize(text)) + 10, self.context // 2)

    def embed(self, prompt: Prompt, start: int) -> Tensor:
        ids = np.array(prompt.ids[start:])
        inputs = F.pad(F.embedding(upload(ids.clip(0), self.device), self.text_table), (0, self.draws + 1))
        places = np.flatnonzero(ids == AUDIO)
        if prompt.frames is not None and len(places):
            patches = prompt.frames[-len(places) :].astype(np.float32, copy=False)
            inputs.index_copy_(0, upload(places, self.device), self._voice_inputs(patches.tobytes()))
        return inputs

    def forward(self, x: Tensor, stacks: Sequence[Callable[[Tensor], Tensor]]) -> Tensor:
        embedding, patch, is_audio = x.split([self.width, self.draws, 1], 1)
        base = stacks[0](embedding)
        quantized = self.fsq_out((self.fsq_in(base).tanh() * self.fsq_scale).round() / self.fsq_scale)
        base = torch.lerp(base, quantized, is_audio)  # exactly one or the other
        residual = stacks[1](self.fuse(torch.cat([base, embedding * is_audio], 1)))
        return torch.cat([base, residual, patch], 1)

    def step(self, hidden: Tensor, rows: Rows) -> Step:
        base, residual, previous = (part.contiguous() for part in hidden.split([self.width, self.width, self.draws], 1))
        plan = torch.stack([self.base_to_dit(base), self.residual_to_dit(residual)], 1)
        noise = (torch.special.ndtri(rows.uniform) * rows.temperature[:, None]).unflatten(1, self.frame_shape)
        patch = self.loc_dit.sample(noise, plan, previous.unflatten(1, self.frame_shape), self.euler_step)
        go_on, stop = self.stop_head(F.silu(self.stop_hidden(base))).unbind(1)
        done = (stop > go_on) & (rows.steps >= MIN_PATCHES - 1)
        return Step(patch, torch.ones_like(done), done, self._embed_patches(patch), rows.state)

    def encode(self, samples: Tensor, run: RunClip = as_is) -> Tensor:
        """Gives [patches, 2 * latents, channels]: the clip padded on the right, then on the left.

        The first is the voice's sample. Speech carries on from the second, so that one must not end in padding.
        """
        size = self.encoder.samples_per_patch
        late = F.pad(samples, (-len(samples) % size, 0))
        return torch.cat([run(self.encoder, clip, size)[: len(late) // size] for clip in (samples, late)], 1)

    def _embed_patches(self, patches: Tensor) -> Tensor:
        patches = patches.to(self.dtype)
        embedding = self.patch_to_lm(self.loc_enc(patches))
        return torch.cat([embedding, patches.flatten(1), self.audio_flag.expand(len(patches), 1)], 1)

    def _embed_voice(self, patches: bytes) -> Tensor:
        array = np.frombuffer(patches, np.float32).reshape(-1, *self.frame_shape)
        padding = 0 if self.device.type == "cpu" else -len(array) % VOICE_BLOCK
        return self._embed_patches(upload(np.pad(array, [(0, padding), (0, 0), (0, 0)]), self.device))[: len(array)]
