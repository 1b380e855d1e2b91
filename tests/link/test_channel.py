import asyncio
import socket

import numpy as np
import pytest

from streamtts.link.channel import Channel
from streamtts.link.messages import Abort, Call, Encode, ToDevice, ToFront


@pytest.fixture
async def ends():
    front, device = socket.socketpair()
    channels = await Channel.open(front, ToFront), await Channel.open(device, ToDevice)
    yield channels
    for channel in channels:
        await channel.close()


@pytest.mark.parametrize("seed", range(3))
async def test_arrays_of_any_size_and_layout_cross_whole_and_in_order_before_the_end(ends, seed):
    (front, device), rng = ends, np.random.default_rng(seed)
    shapes = [(0,), (1,), (7, 8), (0, 8), (3_000_000,), *((size,) for size in rng.integers(0, 50_000, 20))]
    arrays = [rng.integers(0, 999, shape).astype(rng.choice(["<f4", "<i8", "<i2"])).T for shape in shapes]
    for index, array in enumerate(arrays):
        front.send(Call(index, Encode("hash", array)))
    closing = asyncio.create_task(front.close())
    calls = [call async for call in device]
    await closing
    assert [call.id for call in calls] == list(range(len(arrays)))
    for call, array in zip(calls, arrays):
        np.testing.assert_array_equal(call.body.samples, array, strict=True)
        assert call.body.samples.flags.writeable  # torch warns of one that is not


async def test_a_peer_that_dies_within_a_message_ends_the_messages_and_takes_no_more():
    ours, theirs = socket.socketpair()
    channel = await Channel.open(ours, ToDevice)
    with theirs:
        theirs.sendall((100).to_bytes(4) + b"half")
    assert [message async for message in channel] == []
    channel.send(Abort(1))
    await channel.close()
