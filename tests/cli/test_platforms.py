"""Other systems, as far as Linux can stand in for them."""

import subprocess
import sys

import pytest

from tests.serving import PATIENCE_S, server_process

# The standard library is imported first, as it would look for Windows' own modules.
WINDOWS = """import asyncio, multiprocessing, os, shutil, signal, socket, ssl, subprocess, sys, tempfile, numpy, tqdm
sys.modules.update(uvloop=None, resource=None, fcntl=None, torch=None)
del signal.SIGHUP, signal.SIGKILL, os.sched_getaffinity, os.fork
from streamtts.cli import flags, main
flags.sys = type(sys)("sys"); flags.sys.platform = "win32"
main()"""
MACOS = """import os, sys
del os.sched_getaffinity
sys.modules["triton"] = None
from streamtts.server.transport import listener
listener.sys = type(sys)("sys"); listener.sys.platform = "darwin"
"""


def on_windows(*arguments):
    return subprocess.run(
        [sys.executable, "-c", WINDOWS, *arguments], capture_output=True, text=True, timeout=PATIENCE_S
    )


@pytest.mark.parametrize("command", ["serve", "check", "pull", "bench", "say Hi. --dry-run"])
def test_on_windows_a_command_that_cannot_run_says_so_in_one_line(command):
    result = on_windows(*command.split())
    assert result.returncode == 1 and result.stderr.count("\n") == 1 and "needs Linux or macOS" in result.stderr


@pytest.mark.slow
def test_a_mac_serves_nano_to_the_clients_commands_on_windows(tmp_path):
    with server_process(prelude=MACOS, fronts=0) as server:
        said = on_windows("say", "Hello.", "--url", server.ws_url, "-o", tmp_path / "a.mp3")
        assert said.returncode == 0 and (tmp_path / "a.mp3").stat().st_size > 1000, said.stderr
        assert "slow" in on_windows("voices", "list", "--url", server.ws_url).stdout
