"""VoxCPM2's language model. A frame is one patch of latents, and takes one position in each of two stacks.

An input row is [embedding, patch, 1] at an audio position and [embedding, zeros, 0] at a text position.
A hidden row is [base LM, residual LM, patch].
"""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from streamtts.link.speech import Sampling, VoicePrompt
from streamtts.models.checkpoint import Checkpoint
from streamtts.models.family import LanguageModel, Rows, Step
from streamtts.models.layers.transformer import Linear, Transformer
from streamtts.models.prompt import AUDIO, Prompt
from streamtts.models.voxcpm.config import CACHED_VOICES, lm_shape, long_rope, no_rope
from streamtts.models.voxcpm.local import LocDiT, LocEnc, euler_step
from streamtts.models.voxcpm.prompt import Prompter
from streamtts.ops.device import upload

MAX_CONTEXT = 4096
MIN_PATCHES = 4
# A voice is embedded in blocks of this many patches, as cuBLAS chooses its kernels anew for each shape.
VOICE_BLOCK = 128


class VoxCPMLM(LanguageModel):
    sampling = Sampling(temperature=1.0, top_k=0, top_p=1.0)
    compile_targets = ("euler_step",)
    euler_step = staticmethod(euler_step)
    prompt_columns = 1

    def __init__(self, checkpoint: Checkpoint) -> None:
        config, weights = checkpoint.config, checkpoint.weights()
        self.device, self.dtype = weights.device, weights.dtype
        self.context = min(config["max_length"], MAX_CONTEXT)
        patch_size, channels = self.patch_shape = (config["patch_size"], config["feat_dim"])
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
        self.loc_dit = LocDiT(weights.under("feat_decoder.estimator."), config, checkpoint.server_config.solver)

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

        self.prompter = Prompter(checkpoint.tokenizer(), patch_size)
        # A clip that is carried on from follows the text, so the prefix cache cannot spare it from LocEnc.
        self._voice_inputs = lru_cache(CACHED_VOICES)(self._embed_voice)

    def prompt(self, text: str, voice: VoicePrompt | None, description: str, language: str | None = None) -> Prompt:
        return self.prompter(text, voice, description)

    def embed(self, tokens: Tensor) -> Tensor:
        text = F.embedding(tokens[:, 0].clamp_min(0), self.text_table).masked_fill(tokens == AUDIO, 0)
        return F.pad(text, (0, self.draws + 1))

    def embed_vectors(self, vectors: np.ndarray) -> Tensor:
        return self._voice_inputs(vectors.astype(np.float32, copy=False).tobytes())

    def forward(self, x: Tensor, text: Tensor, stacks: Sequence[Callable[[Tensor], Tensor]]) -> Tensor:
        embedding, patch, is_audio = x.split([self.width, self.draws, 1], 1)
        base = stacks[0](embedding)
        quantized = self.fsq_out((self.fsq_in(base).tanh() * self.fsq_scale).round() / self.fsq_scale)
        base = torch.lerp(base, quantized, is_audio)  # exactly one or the other
        residual = stacks[1](self.fuse(torch.cat([base, embedding * is_audio], 1)))
        return torch.cat([base, residual, patch], 1)

    def step(self, hidden: Tensor, rows: Rows) -> Step:
        base, residual, previous = (part.contiguous() for part in hidden.split([self.width, self.width, self.draws], 1))
        plan = torch.stack([self.base_to_dit(base), self.residual_to_dit(residual)], 1)
        noise = (torch.special.ndtri(rows.uniform) * rows.temperature[:, None]).unflatten(1, self.patch_shape)
        patch = self.loc_dit.sample(noise, plan, previous.unflatten(1, self.patch_shape), self.euler_step)
        go_on, stop = self.stop_head(F.silu(self.stop_hidden(base))).unbind(1)
        done = (stop > go_on) & (rows.steps >= MIN_PATCHES - 1)
        return Step(patch, torch.ones_like(done), done, self._embed_patches(patch), rows.state)

    def _embed_patches(self, patches: Tensor) -> Tensor:
        patches = patches.to(self.dtype)
        embedding = self.patch_to_lm(self.loc_enc(patches))
        return torch.cat([embedding, patches.flatten(1), self.audio_flag.expand(len(patches), 1)], 1)

    def _embed_voice(self, patches: bytes) -> Tensor:
        array = np.frombuffer(patches, np.float32).reshape(-1, *self.patch_shape)
        padding = 0 if self.device.type == "cpu" else -len(array) % VOICE_BLOCK
        return self._embed_patches(upload(np.pad(array, [(0, padding), (0, 0), (0, 0)]), self.device))[: len(array)]
