"""Runs the family without the engine."""

import torch

from streamtts.models.family import Rows
from streamtts.models.registry import build, find
from streamtts.ops.reference import Paging, Span
from tests.models.higgs import tiny
from tests.models.prompts import embedded, ids_of


def load(folder):
    return build(find(str(folder)))


def first_rows(family, count=1, temperature=0.0, top_k=0, top_p=1.0):
    settings = (torch.full((count,), float(value)) for value in (temperature, top_k, top_p))
    state = torch.zeros(count, family.lm.state_width, dtype=torch.int64)
    return Rows(torch.zeros(count, dtype=torch.int64), state, torch.full((count, family.lm.draws), 0.5), *settings)


def generate(family, prompt, limit, seed=0, **sampling):
    """The steps of one request, up to its end or the limit."""
    (stack,), ops = family.lm.stacks, family.lm.ops
    context = len(ids_of(prompt)) + limit
    pools = torch.zeros(stack.shape.layers, context, 2, stack.shape.kv_heads, stack.shape.head_dim)

    def extend(x, start):
        positions, span = torch.arange(start, start + len(x)), Span(0, start, len(x))
        paging = Paging(torch.arange(context)[None], torch.zeros_like(positions), positions, context, (span,))

        def attention(index, qkv):
            q = ops.store(qkv, stack.layers[index].qk_norm, stack.rope, pools[index], paging)
            return ops.attend(q, pools[index], paging)

        return stack(x, attention)[-1:]

    rows, random = first_rows(family, **sampling), torch.Generator().manual_seed(seed)
    hidden, steps = extend(embedded(family, prompt), 0), []
    for position in range(len(ids_of(prompt)), context):
        steps.append(step := family.lm.step(hidden, rows._replace(uniform=torch.rand(1, 8, generator=random))))
        if step.done:
            break
        hidden, rows = extend(step.next_input, position), rows._replace(steps=rows.steps + 1, state=step.state)
    return steps


def qwen3(tensors):
    """transformers' model of the tiny checkpoint's body, in float32."""
    from transformers import Qwen3Config, Qwen3Model

    model = Qwen3Model(Qwen3Config(**tiny.CONFIG["text_config"])).float().eval()
    body = {name.removeprefix("body."): value for name, value in tensors.items() if name.startswith("body.")}
    model.load_state_dict(body | {"embed_tokens.weight": tensors[tiny.TEXT_TABLE]})
    return model.requires_grad_(False)
