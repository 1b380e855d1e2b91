"""Drives the family without the engine: every step runs the whole sequence again, with no KV cache."""

from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from streamtts.link.speech import VoicePrompt
from streamtts.models.family import Rows
from streamtts.ops.reference import rotate
from tests.models.prompts import embedded
from tests.models.voxcpm import cases

RECORDED = dict(np.load(Path(__file__).with_name("recorded.npz")))


def assert_matches(actual, key):
    torch.testing.assert_close(torch.as_tensor(actual), torch.from_numpy(RECORDED[key]), atol=1e-4, rtol=0)


def prompt_for(family, case):
    frames = family.cloner.encode(torch.from_numpy(cases.clip())).numpy()
    return family.lm.prompt(
        case.text, VoicePrompt(case.transcript, frames) if case.has_clip else None, case.description
    )


def last_hidden(family, inputs):
    def attention(stack, index, qkv):
        kv_heads = stack.shape.kv_heads
        qk = rotate(qkv[:, :-kv_heads], stack.rope[: len(qkv)])
        q, k, v = (x.transpose(0, 1)[None] for x in (qk[:, :-kv_heads], qk[:, -kv_heads:], qkv[:, -kv_heads:]))
        return F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)[0].transpose(0, 1).flatten(1)

    return family.lm.forward(
        inputs, None, [partial(stack, attention=partial(attention, stack)) for stack in family.lm.stacks]
    )[-1:]


def rows_for(uniform, step=0, temperature=1.0):
    ones = uniform.new_ones(len(uniform))
    return Rows((ones * step).long(), uniform[:, :0].long(), uniform, ones * temperature, ones * 0, ones)


def steps(family, prompt, count, seed=0, temperature=1.0):
    inputs = embedded(family, prompt)
    for index in range(count):
        yield (
            step := family.lm.step(
                last_hidden(family, inputs), rows_for(cases.uniform(seed, index), index, temperature)
            )
        )
        inputs = torch.cat([inputs, step.next_input])


def patches(family, prompt, count=cases.STEPS, **sampling):
    return torch.cat([step.frame for step in steps(family, prompt, count, **sampling)])
