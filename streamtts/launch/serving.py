"""A server of several processes: this one as the parent, one for each device, and the fronts."""

import asyncio
import math
import socket
import subprocess
import sys
import tempfile
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from streamtts.config import Config, ConfigError
from streamtts.config.cores import default_threads, usable_cores
from streamtts.launch.devices import DeviceKeeper, roll
from streamtts.launch.fronts import Fronts
from streamtts.parent.host import Parent

FRONTS_FOR_A_GPU = 8
COUNT_GPUS = "import torch; print(torch.cuda.device_count())"
# Gives every device the weights that a config names.
Roll = Callable[[Config], Awaitable[None]]


def plan(config: Config) -> Config:
    """Settles `device: all` and the number of fronts. With none, the server is to be one process."""
    devices, on_cpu = config.devices, set(config.devices) == {"cpu"}
    if devices == ("all",) or (devices == ("auto",) and config.fronts is None):
        gpus = [f"cuda:{index}" for index in range(_count_gpus())]
        devices, on_cpu = tuple(gpus) if devices == ("all",) and gpus else ("auto",), not gpus
    gpus = [name if ":" in name else f"{name}:0" for name in devices if name != "cpu"]
    if len(set(gpus)) < len(gpus) and config.memory_gb is None:
        raise ConfigError("`device` names one GPU twice, so set memory_gb to what each may use of it")
    # On a CPU the model needs the cores, and is too slow for the sessions to hold it back.
    usual = 0 if on_cpu else min(usable_cores() // 2, FRONTS_FOR_A_GPU * len(devices))
    fronts = max(usual if config.fronts is None else config.fronts, len(devices) > 1)
    return replace(config, device=devices, fronts=int(fronts))


async def serve(config: Config, listener: socket.socket, on_ready: Callable[[Parent, Roll], None]) -> Parent:
    """Returns once the parent has closed and every process has stopped."""
    threads = config.cpu_threads or default_threads(len(config.devices))
    limits = replace(config.limits, turns=config.limits.turns and math.ceil(config.limits.turns / len(config.devices)))
    with tempfile.TemporaryDirectory(prefix="streamtts-") as folder:  # which only this user can enter
        keepers = [
            DeviceKeeper(index, replace(config, device=name, cpu_threads=threads, limits=limits), Path(folder))
            for index, name in enumerate(config.devices)
        ]
        starting = [asyncio.create_task(keeper.start(keeper.config)) for keeper in keepers]
        try:
            await asyncio.gather(*starting)
            parent = Parent(config, [keeper.description for keeper in keepers])
            for keeper in keepers:
                keeper.join(parent)
            await Fronts(parent, listener).run(lambda: on_ready(parent, partial(roll, parent, keepers)))
        finally:
            for task in starting:
                task.cancel()
            await asyncio.gather(*starting, *(keeper.stop() for keeper in keepers), return_exceptions=True)
    return parent


def _count_gpus() -> int:
    """In a process of its own, so that this one stays small. If torch fails there, the device will say why."""
    counted = subprocess.run([sys.executable, "-P", "-c", COUNT_GPUS], capture_output=True)
    return 0 if counted.returncode else int(counted.stdout.split()[-1])
