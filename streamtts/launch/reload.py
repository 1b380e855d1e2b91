"""What SIGHUP does: reads the config again, and applies what can change while calls go on."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from streamtts.config import Config, ConfigError
from streamtts.config.keys import api_keys
from streamtts.launch.devices import WEIGHT_KEYS
from streamtts.launch.serving import Roll
from streamtts.link.errors import StartupError
from streamtts.parent.host import Parent
from streamtts.server.transport.listener import tls_context

log = logging.getLogger(__name__)

LIVE_KEYS = ("api_keys", "tls_cert", "tls_key", "voice_aliases", "pronunciations", "allowed_hosts", "allowed_origins")


class Reloader:
    def __init__(self, parent: Parent, written: Config, read: Callable[[], Config], roll: Roll | None) -> None:
        """`written` is what `read` gave at the start. Without `roll`, new weights take a restart."""
        self._parent, self._written, self._read, self._roll = parent, written, read, roll
        # Apart, so that a key can be removed while weights are loading.
        self._reading, self._rolling = asyncio.Lock(), asyncio.Lock()
        self._tasks: set[asyncio.Task[None]] = set()

    def __call__(self) -> None:
        self._tasks.add(task := asyncio.create_task(self._reload()))
        task.add_done_callback(self._tasks.discard)

    async def _reload(self) -> None:
        async with self._reading:
            try:
                new = await asyncio.to_thread(self._read_checked)
            except (StartupError, OSError) as error:
                return log.error("the config was not reloaded, and nothing has changed: %s", error)
            self._parent.reconfigure(replace(self._parent.config, **_take(new, LIVE_KEYS)))
            changeable = LIVE_KEYS + (WEIGHT_KEYS if self._roll else ())
            if stuck := [key for key in _changes(self._written, new) if key not in changeable]:
                log.warning("these keys take a restart to change: %s", ", ".join(stuck))
            log.info("the config has been reloaded")
        async with self._rolling:
            if self._roll and _take(new, WEIGHT_KEYS) != _take(self._written, WEIGHT_KEYS):
                await self._change_weights(self._roll, new)

    async def _change_weights(self, roll: Roll, new: Config) -> None:
        log.info("loading %s on one device at a time", new.model)
        try:
            await roll(new)
        except (StartupError, OSError) as error:
            return log.error("the new weights were not loaded, and the old ones go on serving: %s", error)
        self._written = replace(self._written, **_take(new, WEIGHT_KEYS))
        log.info("the new weights are serving")

    def _read_checked(self) -> Config:
        new, old = self._read(), self._parent.config
        # A file that is cut short reads as a valid one.
        if api_keys(old) and not api_keys(new):
            raise ConfigError("it has no api_keys, and opening the server to everyone takes a restart")
        if bool(tls_context(new)) != bool(old.tls_cert):
            raise ConfigError("turning TLS on or off (tls_cert) takes a restart")
        return new


def _take(config: Config, keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: getattr(config, key) for key in keys}


def _changes(old: Struct, new: Struct, prefix: str = "") -> Iterator[str]:
    for key in old.__struct_fields__:
        before, after = getattr(old, key), getattr(new, key)
        if isinstance(before, Struct):
            yield from _changes(before, after, f"{key}.")
        elif before != after:
            yield prefix + key
