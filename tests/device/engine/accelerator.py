"""Makes a CPU behave as an accelerator does, in the ways that the engine could get wrong."""

from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from streamtts.device.engine import runner
from streamtts.ops import device, graphs

aten = torch.ops.aten
HOST_SYNCS = {aten.item, aten._local_scalar_dense, aten.is_nonzero, aten.nonzero, aten.masked_select}


class Graph(TorchDispatchMode):
    """Replays the captured operators on the captured tensors, and no Python."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        assert operator.overloadpacket not in HOST_SYNCS
        self.calls.append((operator, args, kwargs or {}, operator(*args, **kwargs or {})))
        return self.calls[-1][-1]

    def replay(self):
        for operator, args, kwargs, captured in self.calls:
            for old, new in zip(tree_leaves(captured), tree_leaves(operator(*args, **kwargs))):
                if old.data_ptr() != new.data_ptr():
                    old.copy_(new)


def install(monkeypatch):
    """Engines built from here on replay graphs, pad nearly every batch, and get their results only at a fence."""
    api = SimpleNamespace(CPUGraph=Graph, graph=lambda graph, **_: graph, graph_pool_handle=object, stream=nullcontext)
    api.Stream = api.set_device = api.synchronize = lambda *args: None
    copies = []

    class LateBuffer(device.HostBuffer):
        def download(self, tensor):
            array = super().download(tensor)
            copies.append((array, array.copy()))
            array.fill(0)
            return array

    class Fence:
        def __init__(self, device):
            self.copies, copies[:] = copies[:], []

        def wait(self):
            for array, values in self.copies:
                np.copyto(array, values)

    monkeypatch.setattr(graphs, "runtime", lambda device: api)
    monkeypatch.setattr(runner, "batch_buckets", lambda largest: [2, largest])
    monkeypatch.setattr(runner, "HostBuffer", LateBuffer)
    monkeypatch.setattr(runner, "Fence", Fence)
