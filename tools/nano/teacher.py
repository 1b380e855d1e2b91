"""Piper's LJSpeech voice as batched PyTorch modules: phonemes -> latents -> waveform.

python teacher.py teacher.safetensors    # converts the ONNX voice once
"""

import re
import sys

import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import VitsConfig
from transformers.models.vits import modeling_vits as vits

REPO = "rhasspy/piper-voices"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
SAMPLE_RATE = 22050
LATENT_DIM = 192

# ONNX tensor name -> our module's name, applied in order.
RENAMES = [
    (r"^sid$", "text.embed_tokens.weight"),
    (r"^onnx::Exp_\d+$", "dp.flows.0.log_scale"),
    (r"gamma$", "weight"),
    (r"beta$", "bias"),
    (r"^enc_p\.proj", "text.project"),
    (r"^enc_p\.encoder\.attn_layers\.(\d)", r"text.encoder.layers.\1.attention"),
    (r"^enc_p\.encoder\.ffn_layers\.(\d)", r"text.encoder.layers.\1.feed_forward"),
    (r"^enc_p\.encoder\.norm_layers_1\.(\d)", r"text.encoder.layers.\1.layer_norm"),
    (r"^enc_p\.encoder\.norm_layers_2\.(\d)", r"text.encoder.layers.\1.final_layer_norm"),
    (r"conv_([qkv])\.", r"\1_proj."),
    (r"conv_o\.", "out_proj."),
    (r"^dp\.flows\.0\.m$", "dp.flows.0.translate"),
    (r"^dp\.flows\.([357])", lambda m: f"dp.flows.{(int(m[1]) + 1) // 2}"),
    (r"^flow\.flows\.(\d)", lambda m: f"flow.flows.{int(m[1]) // 2}"),
    (r"^(dp|flow)(.*)\.(pre|proj|post)\.", r"\1\2.conv_\3."),
    (r"^dp(.*?)\.convs\.", r"dp\1.conv_dds."),
    (r"convs_sep", "convs_dilated"),
    (r"convs_1x1", "convs_pointwise"),
    (r"\.enc\.", ".wavenet."),
]


class ResBlock(nn.Module):
    def __init__(self, channels: int, kernel: int, dilations: tuple[int, int]) -> None:
        super().__init__()
        self.convs = nn.ModuleList(
            nn.Conv1d(channels, channels, kernel, dilation=d, padding=d * (kernel // 2)) for d in dilations
        )

    def forward(self, x: Tensor) -> Tensor:
        for conv in self.convs:
            x = x + conv(F.leaky_relu(x, 0.1))
        return x


class HifiGan(nn.Module):
    """Latents [B, 192, T] -> waveform [B, 256 T]."""

    def __init__(self) -> None:
        super().__init__()
        self.conv_pre = nn.Conv1d(LATENT_DIM, 256, 7, padding=3)
        self.ups = nn.ModuleList(
            nn.ConvTranspose1d(c, c // 2, 2 * stride, stride, stride // 2)
            for c, stride in ((256, 8), (128, 8), (64, 4))
        )
        self.resblocks = nn.ModuleList(
            ResBlock(c, kernel, dilations)
            for c in (128, 64, 32)
            for kernel, dilations in ((3, (1, 2)), (5, (2, 6)), (7, (3, 12)))
        )
        self.conv_post = nn.Conv1d(32, 1, 7, padding=3, bias=False)

    def forward(self, z: Tensor) -> Tensor:
        x = self.conv_pre(z)
        for i, up in enumerate(self.ups):
            x = up(F.leaky_relu(x, 0.1))
            x = sum(block(x) for block in self.resblocks[3 * i : 3 * i + 3]) / 3
        return torch.tanh(self.conv_post(F.leaky_relu(x, 0.01))).squeeze(1)


class Teacher(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        config = VitsConfig(vocab_size=256, layerdrop=0.0)
        self.text = vits.VitsTextEncoder(config)
        self.dp = vits.VitsStochasticDurationPredictor(config)
        self.flow = vits.VitsResidualCouplingBlock(config)
        self.dec = HifiGan()
        for module in list(self.flow.modules()):
            if nn.utils.parametrize.is_parametrized(module):
                nn.utils.parametrize.remove_parametrizations(module, "weight")
        # Used only when training the duration predictor, so absent from the ONNX file.
        del self.dp.post_conv_pre, self.dp.post_conv_proj, self.dp.post_conv_dds, self.dp.post_flows
        self.dp.flows[1] = nn.Identity()

    @classmethod
    def load(cls, path: str, device: str) -> "Teacher":
        teacher = cls()
        teacher.load_state_dict(load_file(path))
        return teacher.to(device).eval().requires_grad_(False)

    def latents(
        self, ids: Tensor, lengths: Tensor, pace: Tensor, noise: float, duration_noise: float = 0.333
    ) -> tuple[Tensor, Tensor]:
        """Latents [B, 192, T] and their lengths; `pace` [B] stretches the durations."""
        device = ids.device
        mask = (torch.arange(ids.shape[1], device=device) < lengths[:, None]).float()
        text = self.text(ids, mask[..., None], attention_mask=mask.long(), return_dict=True)
        log_duration = self.dp(
            text.last_hidden_state.transpose(1, 2), mask[:, None], reverse=True, noise_scale=duration_noise
        )[:, 0]
        ends = (log_duration.exp() * mask * pace[:, None]).ceil().cumsum(1)
        frames = ends[:, -1].long()
        # Rounded up so that few distinct shapes reach cuDNN.
        steps = torch.arange(-(-int(frames.max()) // 64) * 64, device=device).float()
        owner = torch.searchsorted(ends, steps.expand(len(ids), -1).contiguous(), right=True)
        owner = owner.clamp_max(ids.shape[1] - 1)[..., None].expand(-1, -1, LATENT_DIM)
        mean, log_std = text.prior_means.gather(1, owner), text.prior_log_variances.gather(1, owner)
        prior = (mean + torch.randn_like(mean) * log_std.exp() * noise).transpose(1, 2)
        frame_mask = (steps < frames[:, None]).float()[:, None]
        with torch.autocast("cuda", torch.float16, enabled=ids.is_cuda):
            z = self.flow(prior * frame_mask, frame_mask, reverse=True)
        return z.float() * frame_mask, frames


def convert(out: str) -> None:
    import onnx
    from huggingface_hub import hf_hub_download

    graph = onnx.load(hf_hub_download(REPO, VOICE)).graph
    # Export folded the flow's weight norm and lost those weights' names; the nodes keep them.
    lost = {
        n.input[1]: n.name.strip("/").replace("/", ".").removesuffix("Conv") + "weight"
        for n in graph.node
        if n.op_type == "Conv" and n.input[1].startswith("onnx::")
    }
    state = {}
    for tensor in graph.initializer:
        name = lost.get(tensor.name, tensor.name)
        for pattern, replacement in RENAMES:
            name = re.sub(pattern, replacement, name)
        value = torch.from_numpy(onnx.numpy_helper.to_array(tensor).copy())
        if name.endswith("_proj.weight") and ".attention." in name:
            value = value.squeeze(-1)
        state[name] = (-value if name.endswith("log_scale") else value).half()
    Teacher().load_state_dict(state)
    save_file(state, out)


if __name__ == "__main__":
    convert(sys.argv[1])
