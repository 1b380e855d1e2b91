"""Compiles every kernel that the full-size models launch, for a GPU that need not be there. Prints JSON.

    python -m tests.ops.compile_kernels CAPABILITY

It is a program because Triton chooses between its compiler and its interpreter once, on import.
"""

import json
import sys
from types import SimpleNamespace

import torch
from triton.backends.compiler import GPUTarget
from triton.runtime import driver

from streamtts.device.engine.backbones.native import NativeBackbone
from streamtts.device.engine.probe import Head, Probe
from streamtts.models import registry
from streamtts.models.family import Rows
from streamtts.models.layers.conv import Chunk, StreamState
from streamtts.ops.reference import Clock
from streamtts.ops.triton import clips as fused_clips
from streamtts.ops.triton import conv as fused_conv
from streamtts.ops.triton import fp8 as fused_fp8
from streamtts.ops.triton import launch as launching
from streamtts.ops.triton import operations as fused
from streamtts.ops.triton import paged as fused_paged
from tests.gpu.models import MODELS

META = torch.device("meta")


def launch_everything(model, fp8):
    checkpoint = registry.find(model, random_weights=True)
    checkpoint.device, checkpoint.ops, checkpoint.fp8 = META, fused.FusedOps(), fp8
    checkpoint.dtype, checkpoint.codec_dtype = torch.bfloat16, torch.float16
    family = registry.build(checkpoint)
    for stack in family.lm.stacks:
        del stack.layers[1:]
    backbone = NativeBackbone(family.lm.stacks, family.lm.context, 64, 64)
    Probe(family.lm, backbone, 64, [Head(0, 1)])
    with META:
        for size in (80,) if fp8 else (1, 8, 80):
            ints, settings = torch.empty(size, dtype=torch.int32), torch.empty(3, size)
            inputs = torch.empty(size, family.lm.input_width, dtype=torch.bfloat16)
            hidden = family.lm.forward(inputs, ints, backbone.bind(ints, ints, family.lm.context, ()))
            state = torch.empty(size, family.lm.state_width, dtype=torch.int64)
            family.lm.step(hidden, Rows(ints.long(), state, torch.empty(size, family.lm.draws), *settings))
            frames = torch.empty(size, 1, *family.codec.frame_shape, dtype=family.codec.frame_dtype)
            family.codec.decode(frames, Chunk(StreamState(64), Clock(ints, ints, ints, ints, 1)))
        if model == MODELS["voxcpm"]:  # its encoder has every kind of layer
            family.cloner.encode(torch.empty(5 * family.info.reference_sample_rate))


def main(capability):
    target, shared_bytes, forms = GPUTarget("cuda", capability, 32), {}, set()
    driver.set_active(
        SimpleNamespace(get_current_target=lambda: target, get_current_device=int, get_current_stream=int)
    )
    launching._capability = lambda device: divmod(capability, 10)
    overlap = launching._overlap(META)

    def compile_only(kernel, grid, *args, **options):
        if kernel.__name__ in (
            "project_token",
            "project_few",
        ):  # half of all launches, and a width only sets the length of a loop
            form = (kernel, *(getattr(arg, "dtype", arg) for arg in args if type(arg) not in (int, float)))
            if form in forms:
                return
            forms.add(form)
        needed = kernel.warmup(*args, grid=grid, **options, **overlap).metadata.shared
        shared_bytes[kernel.__name__] = max(needed, shared_bytes.get(kernel.__name__, 0))

    fused.launch = fused_clips.launch = fused_conv.launch = fused_fp8.launch = fused_paged.launch = compile_only
    for model in MODELS.values():
        launch_everything(model, fp8=False)
    if capability >= 89:
        launch_everything(MODELS["voxcpm"], fp8=True)  # it has both kinds of attention
    print(json.dumps(shared_bytes))


if __name__ == "__main__":
    main(int(sys.argv[1]))
