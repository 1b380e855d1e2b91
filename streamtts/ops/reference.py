"""Every hot operation in plain PyTorch. These run anywhere, and the kernels are tested against them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

GREEDY_BELOW = 1e-5
FP8_MAX = 448.0
# Up to this many tokens, a product only waits for its weights: FP8 then leaves the tokens as they are.
FEW_TOKENS = 16
# The most that `attend_short` takes: its kernel holds all of a row's keys in one tile.
SHORT_POSITIONS = 16
# Positions in a page of the KV pool. Their rows lie side by side, and only whole pages are shared.
PAGE = 16

# A tensor [2, channels] is Snake, x + sin²(alpha x) / beta: alphas, then betas.
# A float is a leaky ReLU's slope.
Activation = Tensor | float | None


class Matrix(NamedTuple):
    weight: Tensor  # [out, in]
    bias: Tensor | None = None
    scale: Tensor | None = None  # one number, for FP8 weights
    packed: Any = None


class Pointwise(NamedTuple):
    """An activation, then a convolution of one tap that keeps the width: the second half of a residual unit."""

    activation: Activation
    weight: Tensor  # [width, 1, width]
    bias: Tensor | None


class Norm(NamedTuple):
    gain: Tensor
    eps: float


class Scaled(NamedTuple):
    """Tokens that are `values * scales`: quantised ones, or their product with a matrix."""

    values: Tensor  # [tokens, width]
    scales: Tensor  # float32 [tokens, 1]


class Span(NamedTuple):
    """Consecutive positions of one slot."""

    slot: int
    start: int
    length: int


@dataclass
class Paging:
    """Where a flat batch of tokens lives in the KV pool. Each token attends to its slot's positions up to its own."""

    table: Tensor  # [slots, context]: position -> row of the pool
    slots: Tensor  # [tokens]
    positions: Tensor  # [tokens]
    # Host knowledge, which a graph cannot use: there `spans` is empty, and `context` bounds every position.
    context: int
    spans: tuple[Span, ...] = ()
    # [slots]: how many of a slot's first positions are a cached voice, whose rows other slots may have too.
    shared: Tensor | None = None
    # The kernels' plan for reading those rows once, which a step's first layer makes for the rest.
    tiles: Any = None

    @cached_property
    def rows(self) -> Tensor:
        return self.table[self.slots, self.positions].long()

    @cached_property
    def groups(self) -> list[tuple[slice, Tensor, Tensor]]:
        """Tokens that attend as one dense batch, with their pool rows [batch, context] and mask."""
        singles = next((i for i, span in enumerate(self.spans) if span.length > 1), len(self.slots))
        shapes = [(singles, 1, self.context)] if singles else []
        shapes += [(1, span.length, span.start + span.length) for span in self.spans[singles:]]
        groups, first = [], 0
        for batch, length, context in shapes:
            tokens = slice(first, first := first + batch * length)
            positions = self.positions[tokens].view(batch, length)
            earlier = torch.arange(context, device=positions.device)
            # Masked columns repeat the last real one: another request's stale NaN would survive a zero weight.
            rows = self.table[self.slots[tokens][::length, None], earlier.minimum(positions[:, -1:])]
            groups.append((tokens, rows, (earlier <= positions[..., None])[:, None]))
        return groups


class Clock(NamedTuple):
    """Where each row of a codec batch stands in its stream. Tensors are int32 [rows] and count frames."""

    slots: Tensor
    starts: Tensor  # fed before this batch
    counts: Tensor  # fed now; a row's later columns are padding
    ends: Tensor  # that the stream has so far; any fed past them are filler
    frames: int  # the batch's width


def activate(x: Tensor, activation: Activation) -> Tensor:
    if isinstance(activation, Tensor):
        wide, (alpha, beta) = x.to(activation.dtype), activation
        return torch.addcdiv(wide, (wide * alpha).sin_().square_(), beta).to(x.dtype)
    return x if activation is None else F.leaky_relu(x, activation)


def rotate(x: Tensor, rope: Tensor) -> Tensor:
    """Half-split RoPE of x [..., positions, heads, dim], by rope [..., positions, dim]: cosines, then sines."""
    cos, sin = rope.unsqueeze(-2).chunk(2, -1)
    a, b = x.chunk(2, -1)
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1).to(x.dtype)


def quantize(x: Tensor) -> Scaled:
    scales = x.abs().amax(-1, keepdim=True).float().clamp_min(1e-12) / FP8_MAX
    return Scaled((x / scales).to(torch.float8_e4m3fn), scales)


def quantize_matrix(weight: Tensor) -> Matrix:
    """FP8 has an exponent, so one scale serves a whole matrix, and cuBLAS's quickest products take no more."""
    values, scales = quantize(weight.reshape(1, -1))
    return Matrix(values.view(weight.shape), scale=scales.view(()))


def rescale(x: Tensor, scales: Tensor | None) -> Tensor:
    """Applies a factor for each token to x [..., heads, dim]."""
    return x if scales is None else (x * scales.view(*x.shape[:-2], 1, 1)).to(x.dtype)


class Ops:
    # Whether padding costs nothing, so that one graph serves any context and any mix of prefill and decode.
    ragged = False

    def pack(self, weight: Tensor, bias: Tensor | None) -> Matrix:
        return Matrix(weight, bias)

    def pack_filters(self, weight: Tensor) -> Tensor:
        """A convolution's weight [out, taps, in], in the form that `convolve` takes."""
        return weight

    def for_clips(self) -> "Ops":
        """The operations for a reference encoder, which takes one whole clip in float32."""
        return self

    def normalize(self, x: Tensor, norm: Norm) -> Tensor:
        return F.rms_norm(x, x.shape[-1:], eps=norm.eps) * norm.gain

    def multiply(self, x: Tensor, matrix: Matrix) -> Tensor:
        if matrix.scale is None:
            return F.linear(x, matrix.weight, matrix.bias)
        return F.linear(x, (matrix.weight.float() * matrix.scale).to(x.dtype), matrix.bias)

    def gate(self, x: Tensor) -> Tensor:
        gate, up = x.chunk(2, -1)
        return F.silu(gate) * up

    def project(
        self, x: Tensor, matrix: Matrix, norm: Norm | None = None, gated: bool = False, onto: Tensor | None = None
    ) -> Tensor:
        """RMSNorm, a matrix product of x [tokens, in], SwiGLU, and a residual add that overwrites `onto`."""
        y = self.multiply(x if norm is None else self.normalize(x, norm), matrix)
        y = self.gate(y) if gated else y
        return y if onto is None else onto.add_(y)

    def quantize(self, x: Tensor) -> Scaled:
        return quantize(x)

    def normalize_fp8(self, x: Tensor, branch: Scaled | None, norm: Norm) -> Scaled:
        """Adds the last `branch` to the residual x, in place, before the norm."""
        return quantize(self.normalize(x if branch is None else x.addcmul_(branch.values, branch.scales), norm))

    def multiply_fp8(self, x: Scaled, matrix: Matrix, dtype: torch.dtype) -> Scaled:
        return Scaled(self.multiply(x.values.to(dtype), matrix), x.scales)

    def gate_fp8(self, x: Scaled) -> Scaled:
        return quantize(self.gate(x.values * x.scales))

    def store(
        self, qkv: Tensor, norm: Norm | None, rope: Tensor, pool: Tensor, paging: Paging, scales: Tensor | None = None
    ) -> Tensor:
        """QK-norm and RoPE of qkv [tokens, all heads, dim]; writes pool [rows, 2, kv heads, dim] and returns q."""
        kv_heads, qkv = pool.shape[2], rescale(qkv, scales)
        qk, v = qkv[:, :-kv_heads], qkv[:, -kv_heads:]
        qk = rotate(qk if norm is None else self.normalize(qk, norm), rope.index_select(0, paging.positions))
        pool.index_copy_(0, paging.rows, torch.stack([qk[:, -kv_heads:], v], 1))
        return qk[:, :-kv_heads]

    def attend(self, q: Tensor, pool: Tensor, paging: Paging) -> Tensor:
        """Paged attention of q [tokens, heads, dim], giving [tokens, heads * dim]."""
        (_, heads, dim), kv_heads, mixed = q.shape, pool.shape[2], []
        for tokens, rows, mask in paging.groups:
            batch, length = len(rows), mask.shape[2]
            k, v = pool.index_select(0, rows.flatten()).view(batch, -1, 2, kv_heads, dim).permute(2, 0, 3, 1, 4)
            if length == 1:  # the heads that share a KV head stand in for positions, so it is read once
                out = F.scaled_dot_product_attention(q[tokens].reshape(batch, kv_heads, -1, dim), k, v, mask)
            else:
                out = F.scaled_dot_product_attention(q[None, tokens].transpose(1, 2), k, v, mask, enable_gqa=True)
                out = out.transpose(1, 2)
            mixed.append(out.reshape(-1, heads * dim))
        return torch.cat(mixed) if len(mixed) > 1 else mixed[0]

    def locate(self, q: Tensor, pool: Tensor, paging: Paging, texts: Tensor, first_head: int, out: Tensor) -> None:
        """Finds the token of its text that each of q's first tokens attends to most, by heads from `first_head` on.

        `texts` is int32 [slots, 2]: the position and the length of each slot's text. Results count from that position,
        and fill int32 `out` [tokens, heads]. Text past the query's own position is not looked at. No text gives 0.
        """
        tokens, heads = min(len(q), len(out)), out.shape[1]
        slots, device = paging.slots[:tokens], q.device
        start, length = texts[slots, :, None, None].unbind(1)
        length = length.minimum(paging.positions[:tokens, None, None] + 1 - start)
        kv_heads = torch.arange(first_head, first_head + heads, device=device) // (q.shape[1] // pool.shape[2])
        keys = pool[paging.table[slots, None, : paging.context], 0, kv_heads[:, None]]
        scores = (keys @ q[:tokens, first_head : first_head + heads, :, None])[..., 0]
        places = torch.arange(paging.context, device=device) - start
        best = scores.masked_fill((places < 0) | (places >= length), -torch.inf).argmax(2)
        out[:tokens] = (best - start[:, 0]).clamp_min(0)

    def attend_short(
        self,
        qkv: Tensor,
        norm: Norm | None,
        kv_heads: int,
        rope: Tensor,
        past: Tensor | None,
        start: int,
        scales: Tensor | None = None,
    ) -> Tensor:
        """QK-norm, RoPE and attention within each row of qkv [rows, length, all heads, dim].

        With `past` [rows, positions, 2, kv heads, dim] it is causal, and goes on from `start`; without, it is full.
        """
        (rows, length), qkv = qkv.shape[:2], rescale(qkv, scales)
        stop, qk = start + length, qkv[:, :, :-kv_heads]
        qk = rotate(qk if norm is None else self.normalize(qk, norm), rope[start:stop])
        q, kv, mask = qk[:, :, :-kv_heads], torch.stack([qk[:, :, -kv_heads:], qkv[:, :, -kv_heads:]], 2), None
        if past is not None:
            past[:, start:stop] = kv
            kv, mask = past[:, :stop], torch.ones(length, stop, dtype=torch.bool, device=q.device).tril(start)
        k, v = kv.permute(2, 0, 3, 1, 4)
        out = F.scaled_dot_product_attention(q.transpose(1, 2), k, v, mask, enable_gqa=True)
        return out.transpose(1, 2).reshape(rows * length, -1)

    def sample(
        self, logits: Tensor, uniform: Tensor, temperature: Tensor, top_k: Tensor, top_p: Tensor, filter_first: bool
    ) -> Tensor:
        """Draws from logits [rows, n, vocabulary] by inverting the CDF at uniform [rows, n]; settings are [rows].

        The usual order is temperature, top-k, then top-p of what is left, keeping the token that crosses p.
        With `filter_first`, top-p is of the whole untempered distribution, and the crossing token is dropped.
        Tokens that tie with a kept one are kept.
        """
        logits, size = logits.float(), logits.shape[-1]
        temperature, top_p = temperature[:, None, None], top_p[:, None, None]
        top_k = torch.where(top_k > 0, top_k, size)[:, None, None]
        best = logits.sort(descending=True).values
        kept = torch.arange(size, device=best.device) < top_k
        tempered = temperature.clamp_min(GREEDY_BELOW)
        if filter_first:
            mass = (best - logits.logsumexp(-1, keepdim=True)).exp().cumsum(-1)
        else:
            shares = (best / tempered).masked_fill(~kept, -torch.inf).softmax(-1)
            mass = shares.cumsum(-1) - shares
        kept = kept & ((mass <= top_p) | (top_p >= 1))
        floor = best.gather(-1, (kept.sum(-1, keepdim=True) - 1).clamp_min(0))
        cdf = (((logits - best[..., :1]) / tempered).clamp_min(-80).exp() * (logits >= floor)).cumsum(-1)
        drawn = (cdf <= uniform[..., None] * cdf[..., -1:]).sum(-1).clamp_max(size - 1)
        return torch.where(temperature[..., 0] <= GREEDY_BELOW, logits.argmax(-1), drawn)

    def window(self, x: Tensor, activation: Activation, tails: Tensor | None, clock: Clock, lag: int) -> Tensor:
        """Activates x [rows, time, channels] and puts each stream's tail before it; `tails` moves on.

        Columns outside the stream are zeroed. That is a convolution's padding, and it hides a slot's last stream.
        Columns past a row's count are undefined.
        """
        x = activate(x, activation)
        if tails is None:
            return x
        rate, history = x.shape[1] // clock.frames, tails.shape[1]
        x = torch.cat([tails[clock.slots], x], 1)
        columns = torch.arange(x.shape[1], device=x.device)
        times = columns + (clock.starts * rate - history - lag)[:, None]
        x.masked_fill_(((times < 0) | (times >= clock.ends[:, None] * rate))[..., None], 0)
        rows = torch.arange(len(x), device=x.device)[:, None]
        tails[clock.slots] = x[rows, columns[:history] + clock.counts[:, None] * rate]
        return x

    def pad(self, x: Tensor, activation: Activation, padding: tuple[int, int], length: Tensor | None) -> Tensor:
        """Activates whole clips x [rows, time, channels], with zeros on each side and from column `length` on."""
        x = activate(x, activation)
        if length is not None:
            x = x.masked_fill((torch.arange(x.shape[1], device=x.device) >= length)[:, None], 0)
        return F.pad(x, (0, 0, *padding)) if any(padding) else x

    def convolve(
        self,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        dilation: int,
        skip: Tensor | None,
        clock: Clock | None,
        stride: int = 1,
        then: Pointwise | None = None,
    ) -> Tensor:
        """An unpadded convolution of x [rows, time, in] by weight [out, taps, in or 1], `then` another, plus `skip`."""
        # As a channels-last 2D convolution, which oneDNN and cuDNN run without reordering anything.
        image, filters = x[:, None].permute(0, 3, 1, 2), weight[:, None].permute(0, 3, 1, 2)
        y = F.conv2d(image, filters, bias, (1, stride), dilation=(1, dilation), groups=x.shape[2] // weight.shape[2])
        y = y[:, :, 0].transpose(1, 2)
        if then:
            return self.convolve(activate(y, then.activation), then.weight, then.bias, 1, skip, clock)
        return y if skip is None else y.add_(skip)
