"""Process-wide settings for whatever hosts the app: `streamtts serve`, its children, or a Ray replica."""

import gc
import logging
import os
import queue
import signal
import sys
import threading
from contextlib import suppress
from typing import NoReturn

import msgspec

from streamtts.config import Config

QUEUED_LINES = 10_000
FLUSH_S = 1.0
# Each torch call lets go of the GIL, and by default would wait up to 5 ms to get it back from a busy event loop.
GIL_SWITCH_S = 0.0005


class _LogWriter(logging.Handler):
    """Writes to standard error from a thread, so that a pipe that nobody reads costs lines and not speech."""

    def __init__(self) -> None:
        super().__init__()
        self._lines: queue.Queue[str | threading.Event] = queue.Queue(QUEUED_LINES)
        self._dropped = 0
        threading.Thread(target=self._write, name="log", daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        notice = f"{self._dropped} lines of the log were dropped, as it was not being read\n" if self._dropped else ""
        try:
            self._lines.put_nowait(f"{notice}{self.format(record)}\n")
            self._dropped = 0
        except queue.Full:
            self._dropped += 1

    def flush(self) -> None:
        with suppress(queue.Full):
            self._lines.put_nowait(written := threading.Event())
            written.wait(FLUSH_S)

    def _write(self) -> None:
        # Not sys.stderr, whose lock would be held for ever at exit.
        with open(2, "wb", buffering=0, closefd=False) as file:
            while True:
                if isinstance(line := self._lines.get(), threading.Event):
                    line.set()
                else:
                    with suppress(OSError):
                        file.write(line.encode(errors="replace"))


def start_logging(*, replace_handlers: bool) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", handlers=[_LogWriter()], force=replace_handlers)
    logging.getLogger("streamtts").setLevel(logging.INFO)


def flush_log() -> None:
    for handler in logging.getLogger().handlers:
        handler.flush()


def log_crash(error: Exception) -> str:
    """Returns the cause. The traceback is written at once, as the parent kills a child whose channel has closed."""
    logging.getLogger("streamtts").error("A process of the server failed", exc_info=error)
    flush_log()
    return f"it failed with {error!r}"


def exit_now(status: int) -> NoReturn:
    """An ordinary exit could wait for ever on a hung thread, or crash under it."""
    flush_log()
    os._exit(status)


def become_child() -> Config:
    """Returns the config, which comes on standard input as it holds the keys."""
    # A terminal or systemd signals every process of the server, and only the parent may act on it.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    start_logging(replace_handlers=True)
    return msgspec.json.decode(sys.stdin.buffer.readline(), type=Config)


def freeze_heap() -> None:
    """A full collection would otherwise walk all of torch, and stall every stream while it does."""
    gc.collect()
    gc.freeze()
