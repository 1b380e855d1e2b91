"""The two transformers that work within a patch: LocEnc reads one, and LocDiT draws the next by flow matching."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from streamtts.config.pipeline import SolverConfig
from streamtts.models.layers.transformer import Linear, Transformer
from streamtts.models.layers.weights import Weights
from streamtts.models.voxcpm.config import local_shape, long_rope
from streamtts.ops.reference import SHORT_POSITIONS

DTYPES = {"bfloat16": torch.bfloat16, "float16": torch.float16, "float32": torch.float32}


class LocEnc:
    def __init__(self, weights: Weights, config: dict[str, Any]) -> None:
        shape = local_shape(config, "encoder_config")
        self.summary = weights.take("special_token", 1, 1, 1, shape.width)[0]
        self.project = Linear(weights.under("in_proj."), shape.width, config["feat_dim"])
        self.transformer = Transformer(weights.under("encoder."), shape, long_rope(config, shape, SHORT_POSITIONS))

    def __call__(self, patches: Tensor) -> Tensor:
        """Patches [rows, latents, channels] to [rows, width]."""
        tokens = torch.cat([self.summary.expand(len(patches), -1, -1), self.project(patches)], 1)
        return self.transformer.short(tokens, wanted=slice(1))[:, 0]


class LocDiT:
    def __init__(self, weights: Weights, config: dict[str, Any], solver: SolverConfig) -> None:
        shape, channels = local_shape(config, "dit_config"), config["feat_dim"]
        self.width = width = shape.width
        self.guidance = solver.guidance
        self.project_noisy = Linear(weights.under("in_proj."), width, channels)
        self.project_previous = Linear(weights.under("cond_proj."), width, channels)
        self.velocity = Linear(weights.under("out_proj."), channels, width)
        self.transformer = Transformer(weights.under("decoder."), shape, long_rope(config, shape, SHORT_POSITIONS))
        self.guided = torch.tensor([1.0, 0.0]).view(2, 1, 1, 1).to(weights.device, weights.dtype)

        def time_mlp(name: str, times: Tensor) -> Tensor:
            def linear(layer: str, x: Tensor) -> Tensor:
                take = weights.under(f"{name}.{layer}.").take
                return F.linear(x, take("weight", width, width), take("bias", width))

            return linear("linear_2", F.silu(linear("linear_1", sinusoids(times, width).to(self.guided))))

        # Angles reach 1000, so rounding decides the time tokens. They are worked out in the dtype that the
        # checkpoint names, as the makers' are, whichever dtype is served.
        times, strides = schedule(solver.steps, DTYPES[config["dtype"]])
        self.time_tokens = time_mlp("time_mlp", times) + time_mlp("delta_time_mlp", times.new_zeros(1))
        self.strides = [stride.to(weights.device, torch.float32, copy=True) for stride in strides]

    def sample(
        self, noise: Tensor, plan: Tensor, previous: Tensor, advance: Callable[[Tensor, Tensor, Tensor, float], Tensor]
    ) -> Tensor:
        """Float32 noise [rows, latents, channels] to a patch, given the language models' `plan` [rows, 2, width].

        `advance` is `euler_step`, perhaps compiled.
        """
        rows, latents, _ = noise.shape
        # Each row runs twice for guidance: with its plan, and with zeros in the plan's place.
        plans, context = plan * self.guided, self.project_previous(previous).expand(2, -1, -1, -1)
        x = noise
        for time, stride in zip(self.time_tokens, self.strides):
            noisy = self.project_noisy(x.to(plan.dtype)).expand(2, -1, -1, -1)
            tokens = torch.cat([plans, time.expand(2, rows, 1, -1), context, noisy], 2)
            velocities = self.velocity(self.transformer.short(tokens.flatten(0, 1), wanted=slice(-latents, None)))
            x = advance(x, velocities.unflatten(0, (2, rows)), stride, self.guidance)
        return x


def euler_step(x: Tensor, velocities: Tensor, stride: Tensor, guidance: float) -> Tensor:
    """Moves x against the guided velocity. The unplanned velocity is first scaled to best fit the planned, by row."""
    planned, unplanned = velocities
    overlap, energy = (velocities * unplanned).sum((2, 3), keepdim=True, dtype=torch.float32)
    direction = torch.addcmul(planned, overlap / (energy + 1e-8), unplanned, value=(1 - guidance) / guidance)
    return torch.addcmul(x, direction, stride, value=-guidance)


def schedule(steps: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """The times at which LocDiT runs, falling from 1 to 0, and the stride taken from each.

    The order of the arithmetic is the makers', as it shows in 16 bits. Their first strides leave the noise alone.
    """
    even = torch.linspace(1, 0, steps + 1, dtype=dtype)
    time, *targets = even + ((math.pi / 2 * even).cos() - 1 + even)
    times, strides = [], []
    for target in targets:
        times.append(time)
        strides.append(time - target)
        time = time - strides[-1]
    idle = max(1, int((steps + 1) * 0.04))
    return torch.stack(times[idle:]), torch.stack(strides[idle:])


def sinusoids(times: Tensor, width: int) -> Tensor:
    rates = (torch.arange(width // 2, dtype=times.dtype) * (-math.log(10000) / (width // 2 - 1))).exp()
    angles = 1000 * times[:, None] * rates
    return torch.cat([angles.sin(), angles.cos()], 1)
