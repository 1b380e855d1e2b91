import os
import subprocess
import sys

import numpy as np

from streamtts_client import WavWriter
from tests.models.higgs.tiny import write_checkpoint
from tests.serving import serving


def test_a_voice_is_added_listed_and_deleted(tmp_path):
    write_checkpoint(tmp_path / "model")
    with WavWriter(tmp_path / "clip.wav", 16_000) as wav:
        wav.write((9000 * np.sin(np.arange(32_000) / 9)).astype("<i2").tobytes())
    (tmp_path / "clip.txt").write_bytes("A café.".encode("utf-16"))

    with serving(model=str(tmp_path / "model"), api_keys=["k"]) as server:

        def voices(*args, key="k"):
            command = [sys.executable, "-m", "streamtts", "voices", *args, "--url", server.url]
            env = os.environ | {"STREAMTTS_API_KEY": key}
            return subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, env=env)

        added = voices("add", "desk", "clip.wav", "--text-file", "clip.txt")
        assert added.returncode == 0, added.stderr
        assert "warning:" in added.stderr  # The clip ends in mid-sound.
        assert voices("list").stdout.split() == ["default", "desk"]
        for refused in (voices("add", "text", "clip.txt"), voices("delete", "desk?"), voices("list", key="wrong")):
            assert (refused.returncode, len(refused.stderr.splitlines())) == (1, 1)
        assert voices("delete", "desk").returncode == 0
        assert voices("list").stdout.split() == ["default"]
