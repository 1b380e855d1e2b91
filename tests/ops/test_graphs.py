"""The graph runner on a stand-in for Ascend's `torch.npu`, and compile targets."""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from streamtts.ops import graphs
from streamtts.ops.compile import compile_targets
from streamtts.ops.device import runtime


class RecordedGraph(TorchDispatchMode):
    """Like a real graph, it replays the captured operators on the captured tensors, and no Python."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.calls.append((operator, args, operator(*args)))
        return self.calls[-1][2]

    def replay(self):
        for operator, args, out in self.calls:
            out.copy_(operator(*args))


@pytest.fixture
def npu(monkeypatch):
    @contextmanager
    def graph(recording, pool, stream):
        with recording:
            yield

    api = SimpleNamespace(NPUGraph=RecordedGraph, graph=graph, graph_pool_handle=object, Stream=lambda *args: None)
    api.stream, api.set_device, api.synchronize = nullcontext, lambda device: None, lambda: None
    monkeypatch.setattr(torch, "npu", api, raising=False)
    # PyTorch has no such device without Ascend's package, so tensors stay where they are.
    monkeypatch.setattr(torch.Tensor, "to", lambda self, device, copy=False, **_: self.clone() if copy else self)
    return SimpleNamespace(type="npu")


def scaled(x, factor):
    return (x + 1) * factor


def test_known_shapes_replay_and_others_run_eagerly(npu):
    runner = graphs.GraphRunner(npu, max_graphs=8)
    with runner.active():
        runner.capture(scaled, torch.zeros(2), 3)
        assert runner.run(scaled, torch.tensor([1.0, 2.0]), 3).tolist() == [6, 9]
        assert (runner.replays, runner.eager_runs) == (1, 0)
        assert runner.run(scaled, torch.ones(3), 3).tolist() == [6, 6, 6]
        assert runner.run(scaled, torch.ones(2), 4).tolist() == [8, 8]
        assert runner.run(scaled, torch.ones(2).long(), 3).tolist() == [6, 6]
        assert (runner.replays, runner.eager_runs) == (1, 3)


def test_shapes_past_the_cap_run_eagerly_after_one_warning(npu, caplog):
    runner = graphs.GraphRunner(npu, max_graphs=1)
    for size in (1, 2, 3):
        runner.capture(scaled, torch.zeros(size), 2)
    assert [runner.run(scaled, torch.ones(size), 2).sum() for size in (1, 2, 3)] == [4, 8, 12]
    assert (runner.replays, runner.eager_runs, len(caplog.records)) == (1, 2, 1)


def test_a_device_without_graphs_runs_eagerly(npu):
    del runtime(npu).NPUGraph
    runner = graphs.GraphRunner(npu, max_graphs=8)
    runner.capture(scaled, torch.zeros(1), 2)
    assert (runner.run(scaled, torch.ones(1), 2), runner.replays) == (4, 0)


def test_a_target_that_fails_to_compile_on_its_first_call_runs_eagerly_with_one_warning(caplog):
    def breaks_the_graph(x):
        torch._dynamo.graph_break()
        return x + 1

    owner = SimpleNamespace(target=breaks_the_graph)
    compile_targets(owner, ["target"])
    assert [owner.target(torch.ones(1)).item() for _ in range(2)] == [2, 2]
    assert caplog.text.count("Could not compile target") == 1
