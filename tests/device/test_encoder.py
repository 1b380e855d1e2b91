from types import SimpleNamespace

import numpy as np
import pytest
import torch

from streamtts.device.actors.mailbox import Mailbox
from streamtts.device.encoder.actor import EncodeJob, Encoder
from streamtts.device.engine.messages import Drop
from streamtts.ops.clips import ClipRunner
from streamtts.ops.graphs import GraphRunner
from tests.fake import INFO

CPU = GraphRunner(torch.device("cpu"), 0)


def test_an_aborted_clip_is_never_encoded():
    encoded = []
    family = SimpleNamespace(info=INFO, cloner=SimpleNamespace(clone=lambda clip, run: encoded.append(clip)))
    encoder = Encoder(family, CPU)
    encoder.outbox = Mailbox()
    for message in [*(EncodeJob(i, np.full(1, i, "f")) for i in range(4)), Drop(0), Drop(2), Drop(99)]:
        encoder.receive(message)
    assert encoder.work()
    encoder.receive(Drop(3))
    assert not encoder.work()
    assert encoded == [1]
    assert [delivery.id for batch in encoder.outbox.drain(wait=False) for delivery in batch] == [1]


def test_clips_of_any_length_come_in_few_shapes_and_each_short_one_has_a_graph(monkeypatch):
    captured, sizes, runner = [], {}, ClipRunner(CPU, 1000)
    monkeypatch.setattr(CPU, "capture", lambda encoder, samples, length: captured.append(len(samples)))

    def encoder(samples, length):
        sizes[int(length)] = len(samples)
        assert samples[:length].all() and not samples[length:].any()
        return samples

    runner.capture(encoder, torch.ones(1), 48)
    for length in [*range(1, 60_000, 199), 2000, 2001, 16_000, 16_001]:
        runner.run(encoder, torch.ones(length), 48)
    assert {size for length, size in sizes.items() if length <= 16_000} == set(captured)
    assert len(set(sizes.values())) < 50
    assert all(size % 48 == 0 and length <= size < length + 2048 for length, size in sizes.items())


@pytest.mark.parametrize("flags", [torch.backends.cudnn, torch.backends.cuda.matmul], ids=["cudnn", "matmul"])
def test_tf32_is_turned_off(flags):
    flags.allow_tf32 = True
    ClipRunner(CPU, 1000)
    assert not flags.allow_tf32


def test_a_model_with_no_cloner_refuses_a_clip():
    encoder = Encoder(SimpleNamespace(info=INFO, cloner=None), CPU)
    encoder.outbox = Mailbox()
    encoder.receive(EncodeJob(0, np.ones(9, "f")))
    encoder.work()
    assert [delivery.event.code for (delivery,) in encoder.outbox.drain(wait=False)] == ["unsupported"]
