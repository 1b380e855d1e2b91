"""Keeps the device processes running, and gives them new weights one at a time."""

import asyncio
import logging
import socket
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from streamtts.config import Config
from streamtts.launch.child import BACKOFF_S, Child
from streamtts.link.calls import Line
from streamtts.link.errors import SpeechError, StartupError
from streamtts.link.messages import Description, Recount
from streamtts.parent.host import Parent
from streamtts.parent.roster import Member

log = logging.getLogger(__name__)

MODULE = "streamtts.launch.device"
WEIGHT_KEYS = ("model", "revision", "adapter", "adapter_scale")
# A device that is leaving is stopped once it has had nothing to do at two looks this far apart.
IDLE_S = 0.25


class DeviceKeeper:
    """One entry of `device`. Its config names that device alone, and has its share of the turns."""

    description: Description
    _child: Child

    def __init__(self, index: int, config: Config, folder: Path) -> None:
        self.index, self.config, self._path = index, config, folder / str(index)
        self.is_given_up = False
        # Held while the process is being replaced.
        self._changing = asyncio.Lock()
        self._serving: asyncio.Task[None] | None = None

    async def start(self, config: Config) -> None:
        """Returns once the model is warm. Raises StartupError."""
        self._path.unlink(missing_ok=True)
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(self._path))
            listener.listen(128)
            self._child = await Child.start(MODULE, config, listener)
        try:
            description = await anext(aiter(self._child), None)
        except asyncio.CancelledError:
            await self._child.end()
            raise
        if description is None:
            raise StartupError(await self._child.end())
        self.description = description

    def join(self, parent: Parent) -> None:
        """Serves the fronts from now on, and is started again if it ends."""
        self._member = Member(self.index, Line(self._child.send), str(self._path), self.description.seats)
        parent.metrics.add_process(f"device-{self.index}", self._child.pid)
        parent.add_device(self._member)
        self._child.watch(partial(parent.inspect, self._member), self.config.timeouts.frozen_s)
        self._serving = asyncio.create_task(self._serve(parent))

    async def swap(self, parent: Parent, config: Config) -> None:
        """Raises StartupError if the new weights are of no use, with the old ones serving again."""
        async with self._changing:
            if self.is_given_up:
                return
            old = self.description
            parent.retire_device(self.index)
            with suppress(TimeoutError, SpeechError):
                await asyncio.wait_for(self._until_idle(parent), self.config.timeouts.drain_s)
            await self.stop()
            parent.remove_device(self.index)
            try:
                await self.start(config)
                _check_alike(parent.description, self.description)
            except StartupError:
                await self._child.end()
                self.description = old
                await self._restart(parent)
                raise
            self.config = config
            self.join(parent)

    async def stop(self) -> None:
        if self._serving:
            self._serving.cancel()
            await asyncio.wait([self._serving])
        with suppress(AttributeError):  # it was never started
            await self._child.end()

    async def _serve(self, parent: Parent) -> None:
        async for message in self._child:
            if isinstance(message, Recount):
                parent.recount(self._member, message.seats)
            else:
                self._member.line.receive(message)
        parent.remove_device(self.index)
        log.error("device %d is lost, as %s; starting it again", self.index, await self._child.end())
        self._member.line.lose()
        parent.metrics.restarts.labels(f"device-{self.index}").inc()
        async with self._changing:
            await self._restart(parent)

    async def _restart(self, parent: Parent) -> None:
        for wait_s in (0, *BACKOFF_S):
            await asyncio.sleep(wait_s)
            try:
                # The same weights, though the hub may have newer ones by now.
                await self.start(replace(self.config, revision=self.description.commit or None))
            except (StartupError, OSError) as error:
                log.error("device %d could not start: %s", self.index, cause := error)
            else:
                log.info("device %d is serving again", self.index)
                return self.join(parent)
        self.is_given_up = True
        parent.give_up_device(f"a device could not start: {cause}")

    async def _until_idle(self, parent: Parent) -> None:
        idle_looks = 0
        while idle_looks < 2:
            await asyncio.sleep(IDLE_S)
            await parent.inspect(self._member)
            stats = self._member.stats
            idle_looks = 0 if stats.waiting or stats.running or stats.vocoder_streams else idle_looks + 1


async def roll(parent: Parent, keepers: list[DeviceKeeper], weights: Config) -> None:
    """Gives every device these weights. Raises StartupError with the old ones serving, if any cannot take them."""
    keys, before = {key: getattr(weights, key) for key in WEIGHT_KEYS}, [keeper.config for keeper in keepers]
    await _fetch(replace(before[0], **keys))
    try:
        for keeper in keepers:
            await keeper.swap(parent, replace(keeper.config, **keys))
    except StartupError:
        for keeper, config in zip(keepers, before):
            if keeper.config is not config:
                await keeper.swap(parent, config)
        raise
    parent.describe(next((keeper.description for keeper in keepers if not keeper.is_given_up), parent.description))


async def _fetch(config: Config) -> None:
    """In a process of its own, so that every device serves during a download, and through a mistyped name."""
    child = await Child.start(MODULE, config)
    try:
        has_passed = await anext(aiter(child), None)
    finally:
        cause = await child.end()
    if not has_passed:
        raise StartupError(cause)


def _check_alike(old: Description, new: Description) -> None:
    """Open turns go on with what they know of the old weights."""
    if replace(new.info, name="") != replace(old.info, name="") or new.frames_per_second != old.frames_per_second:
        raise StartupError("they differ from the old in their family or their features, which takes a restart")
    presets = [{voice.preset for voice in each.voices.values() if voice and voice.preset} for each in (old, new)]
    if missing := presets[0] - presets[1]:
        raise StartupError(f"they lack the voices {', '.join(sorted(missing))}, which takes a restart")
