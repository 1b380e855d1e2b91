"""What users wrote or stored with a release works with this code. Each release is taken from git's history."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from streamtts.config import Config, load_config
from tests.models.higgs.tiny import write_checkpoint
from tests.recordings import record
from tests.server.wire import PATIENT
from tests.serving import PATIENCE_S, serving

ROOT = Path(__file__).parents[1]
RELEASES = ["564e610", "2830897"]
PROGRAM = """
import asyncio, pathlib, sys
import streamtts_client
from streamtts_client import InvalidRequestError, Reference

assert streamtts_client.__file__.startswith(sys.argv[3])

async def tokens():
    for token in ("Hel", "lo the", "re."):
        yield token

async def main(url, clip):
    async with streamtts_client.connect(url, api_key="plain") as tts:
        assert "desk" in tts.info.voices and tts.info.limits["turns"] > 0
        assert (await tts.voices.add("new", clip, "Hello.")).seconds == 1.5
        assert [voice.name for voice in await tts.voices.list()] == ["default", "desk", "new"]
        await tts.voices.delete("new")
        for options in ({"voice": "desk"}, {"reference": Reference(clip, "Hello.")}, {"speed": 2, "paced": True}):
            async with tts.speak(tokens(), sample_rate=8000, encoding="mulaw", logprobs=True, **options) as turn:
                audio = await turn.read()
            assert abs(len(audio) / 8000 - turn.done.audio_seconds) < 1e-3 < turn.done.audio_seconds
            assert [word.text for word in turn.words] == ["Hello", "there."]
            assert len(turn.codes) == len(turn.logprobs) > 0
        try:
            async with tts.speak("Hello.", voice="new") as turn:
                await turn.read()
        except InvalidRequestError as error:
            print(error.code)

asyncio.run(main(sys.argv[1], pathlib.Path(sys.argv[2]).read_bytes()))
"""


@pytest.fixture(scope="module", params=RELEASES)
def release(request, tmp_path_factory):
    paths = "clients/python", "configs", "docs/configuration.md"
    archive = subprocess.run(["git", "archive", request.param, *paths], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("this checkout lacks git's history")
    folder = tmp_path_factory.mktemp("release")
    subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
    return folder


@pytest.mark.slow
def test_its_sdk_speaks_clones_and_uses_a_voice_that_it_stored(release, tmp_path):
    model, sdk = write_checkpoint(tmp_path / "model"), release / "clients/python"
    voices = shutil.copytree(ROOT / "tests/session/voices/format-1", tmp_path / "voices")
    (clip := tmp_path / "clip.wav").write_bytes(record())
    with serving(model=model, random_weights=True, voice_dir=voices, api_keys=["plain"], timeouts=PATIENT) as server:
        command = [sys.executable, "-P", "-c", PROGRAM, server.ws_url, clip, sdk]
        environment = os.environ | {"PYTHONPATH": str(sdk)}
        result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=PATIENCE_S)
    assert result.stdout == "unknown_voice\n", result.stderr


def test_its_config_files_load(release):
    files = sorted((release / "configs").glob("*.yaml"))
    assert len(files) >= 5
    for file in files:
        keys = yaml.safe_load(file.read_text())
        if "applications" in keys:
            assert load_config(None, keys["applications"][0]["args"]).limits.turns == 4
        else:
            assert load_config(file).model == keys["model"]


def test_every_config_key_that_it_documents_is_still_a_key(release):
    tables = (release / "docs/configuration.md").read_text().partition("## Model")[2]
    keys = re.findall(r"^\| `([a-z0-9_.]+)` \|", tables, re.MULTILINE)
    assert len(keys) > 45
    for key in keys:
        section, _, name = key.rpartition(".")
        assert name in (getattr(Config(), section) if section else Config).__struct_fields__, key
