"""The Higgs v3 architecture at small size, laid out for fast training."""

from collections import defaultdict

import torch
import torch.nn.functional as F
from codec import CODE_DIM, CODEBOOKS
from data import AUDIO_VOCAB, PAD, TEXT_BASE
from torch import Tensor, nn

WIDTH, LAYERS, HEADS, KV_HEADS, HEAD_DIM, FFN = 384, 8, 6, 2, 64, 896
ROPE_THETA, EPS = 10_000.0, 1e-6
LOSS_WEIGHTS = (3.0, 2.0, 1.5, 1.0, 1.0, 1.0, 1.0, 1.0)
compiled = torch.compile(dynamic=False, disable=not torch.cuda.is_available())


def norm(x: Tensor, weight: Tensor) -> Tensor:
    x = x.float()
    return x * (x.square().mean(-1, keepdim=True) + EPS).rsqrt() * weight


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    a, b = x.chunk(2, -1)
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)


@compiled
def before_attention(
    x: Tensor, cos: Tensor, sin: Tensor, gain: Tensor, qkv: Tensor, q_gain: Tensor, k_gain: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    heads = F.linear(norm(x, gain), qkv).view(len(x), -1, HEAD_DIM)
    q, k, v = heads.split([HEADS, KV_HEADS, KV_HEADS], 1)
    return (
        rotate(norm(q, q_gain), cos, sin).to(v.dtype),
        rotate(norm(k, k_gain), cos, sin).to(v.dtype),
        v.contiguous(),
    )


@compiled
def after_attention(x: Tensor, mixed: Tensor, out: Tensor, gain: Tensor, gate_up: Tensor, down: Tensor) -> Tensor:
    x = x + F.linear(mixed, out)
    gate, up = F.linear(norm(x, gain), gate_up).chunk(2, -1)
    return x + F.linear(F.silu(gate) * up, down)


@compiled
def codebook_losses(x: Tensor, gain: Tensor, head: Tensor, targets: Tensor) -> Tensor:
    logits = F.linear(norm(x, gain), head).view(-1, AUDIO_VOCAB).float()
    losses = F.cross_entropy(logits, targets.flatten(), reduction="none").view(-1, CODEBOOKS)
    return losses.sum(0) / (targets >= 0).sum(0)


def matrix(rows: int, columns: int, std: float) -> nn.Parameter:
    return nn.Parameter(torch.randn(rows, columns) * std)


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.qkv = matrix((HEADS + 2 * KV_HEADS) * HEAD_DIM, WIDTH, 0.03)
        self.out = matrix(WIDTH, HEADS * HEAD_DIM, 0.0)
        self.gate_up = matrix(2 * FFN, WIDTH, 0.03)
        self.down = matrix(WIDTH, FFN, 0.0)
        self.gain_1, self.gain_2, self.q_gain, self.k_gain = (
            nn.Parameter(torch.ones(size)) for size in (WIDTH, WIDTH, HEAD_DIM, HEAD_DIM)
        )

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor, rows: int) -> Tensor:
        qkv = before_attention(x, cos, sin, self.gain_1, self.qkv, self.q_gain, self.k_gain)
        q, k, v = (t.unflatten(0, (rows, -1)).transpose(1, 2) for t in qkv)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        mixed = mixed.transpose(1, 2).reshape(len(x), -1)
        return after_attention(x, mixed, self.out, self.gain_2, self.gate_up, self.down)


class Model(nn.Module):
    def __init__(self, codebooks: Tensor) -> None:
        super().__init__()
        # Embeddings share a projection of the code vectors, so similar codes start out similar.
        unit = codebooks / codebooks.square().sum(-1).mean(-1).sqrt()[:, None, None]
        vectors = F.pad(unit, (0, 0, 0, 2)).flatten(0, 1)
        self.register_buffer("vectors", F.pad(vectors, (0, 0, 0, PAD + 1 - TEXT_BASE)))
        self.lift = matrix(CODE_DIM, WIDTH, 0.1)
        self.free = matrix(PAD + 1, WIDTH, 0.03)
        self.free.data[TEXT_BASE:] *= 10
        self.blocks = nn.ModuleList(Block() for _ in range(LAYERS))
        self.gain = nn.Parameter(torch.full((WIDTH,), 0.2))

    def table(self) -> Tensor:
        return self.free + self.vectors @ self.lift

    def forward(self, ids: Tensor, targets: Tensor) -> Tensor:
        rows, length, _ = ids.shape
        table = self.table()
        x = F.embedding_bag(ids.flatten(0, 1), table, mode="sum", padding_idx=PAD)
        rates = ROPE_THETA ** -(torch.arange(0, HEAD_DIM, 2, device=x.device) / HEAD_DIM)
        angles = (torch.arange(length, device=x.device).repeat(rows)[:, None] * rates)[:, None]
        cos, sin = angles.cos(), angles.sin()
        with torch.autocast("cuda", torch.bfloat16, enabled=x.is_cuda):
            for block in self.blocks:
                x = block(x, cos, sin, rows)
            return codebook_losses(x, self.gain, table[:TEXT_BASE], targets.flatten(0, 1).contiguous())


class Muon:
    """Orthogonalised momentum, batched over the matrices that share a shape."""

    def __init__(self, matrices: list[Tensor]) -> None:
        shapes = defaultdict(list)
        for weight in matrices:
            shapes[weight.shape].append(weight)
        self.groups = [(group, torch.zeros_like(torch.stack(group))) for group in shapes.values()]

    @torch.no_grad()
    def step(self, rate: float, decay: float) -> None:
        for group, momentum in self.groups:
            grads = torch.stack([weight.grad for weight in group])
            momentum.lerp_(grads, 0.05)
            x = grads.lerp_(momentum, 0.95).to(torch.bfloat16 if grads.is_cuda else torch.float32)
            aspect = x.shape[1] / x.shape[2]
            x = x.mT if aspect > 1 else x
            x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-7)
            for _ in range(5):
                gram = x @ x.mT
                x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
            update = (x.mT if aspect > 1 else x).float().contiguous()
            torch._foreach_mul_(group, 1 - rate * decay)
            torch._foreach_add_(group, list(update), alpha=-rate * max(1.0, aspect) ** 0.5)
