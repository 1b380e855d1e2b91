"""Unmodified clients against a running server. They live in `.venv-clients`, which `make test-clients` builds."""

import json
import subprocess
from pathlib import Path

import pytest

from streamtts.bench.sentences import SENTENCES
from streamtts.bench.wer import packed_word_error
from tests.recordings import play
from tests.serving import serving

PYTHON = Path(__file__).parents[2] / ".venv-clients" / "bin" / "python"
KEY = "key-for-the-clients"
# Each check has only a sentence or two. A wrong rate or encoding, a lost sentence or a broken container costs far more.
MAX_WORD_ERROR = 0.2

pytestmark = pytest.mark.skipif(not PYTHON.exists(), reason="the clients are not installed: run `make test-clients`")


@pytest.fixture(scope="module")
def keyed_server():
    with serving(api_keys=[KEY]) as server:
        yield server


@pytest.fixture
def run(keyed_server, tmp_path, monkeypatch):
    # Most of these clients cannot send a seed, so the one that the server picks is fixed instead.
    monkeypatch.setattr("secrets.randbelow", lambda _: 1)

    def run(script, *texts):
        """Returns the script's report and the clips that it saved."""
        command = [PYTHON, Path(__file__).parent / "clients" / script, keyed_server.url, KEY, tmp_path, *texts]
        # No inherited proxies, keys or telemetry endpoints.
        environment = {"HOME": str(tmp_path), "OTEL_SDK_DISABLED": "true", "DO_NOT_TRACK": "1"}
        result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
        assert result.returncode == 0, result.stderr[-4000:]
        clips = [play(path.read_bytes(), 16000) for path in sorted(tmp_path.glob("[0-9].*"))]
        return json.loads((tmp_path / "report.json").read_text()), clips

    return run


def assert_understood(texts, clips):
    assert packed_word_error(texts, clips, 16000) <= MAX_WORD_ERROR


def test_the_openai_sdk_gets_speech_in_every_format_and_typed_errors(run):
    texts = SENTENCES[:6]
    report, clips = run("openai_sdk.py", *texts)
    for text, clip in zip(texts, clips, strict=True):
        assert_understood([text], [clip])
    assert report == {"last_event": "speech.audio.done", "refusal": [400, "unknown_voice"]}


def test_the_cartesia_sdk_gets_speech_and_words_from_the_socket_and_files_over_http(run):
    texts = SENTENCES[:4]
    report, clips = run("cartesia_sdk.py", *texts)
    assert_understood(texts[:2], clips[:2])
    assert_understood(texts[2:], clips[2:])
    assert report["words"] == " ".join(texts[:2]).split()


def test_livekit_gets_speech_through_both_plugins_with_an_aligned_transcript_and_errors(run):
    texts = [*SENTENCES[:3], " ".join(SENTENCES[3:5])]
    report, clips = run("livekit_agent.py", *texts)
    assert_understood(texts[:2], clips[:2])
    assert_understood(texts[2:], clips[2:])
    assert report["transcript"].strip() == texts[3]
    assert "unknown_voice" in report["refusal"]


def test_pipecat_gets_speech_through_both_services_and_keeps_the_heard_part_of_an_interrupted_turn(run):
    texts = [" ".join(SENTENCES[:2]), " ".join(SENTENCES[4:7:2])]
    interrupted = " ".join(SENTENCES[7:13])
    report, clips = run("pipecat_agent.py", *texts, interrupted)
    for text, clip in zip(texts, clips, strict=True):
        assert_understood([text], [clip])
    assert report["openai"] == [texts[0]]
    heard, reply = report["cartesia"]
    assert interrupted.startswith(heard)
    assert 2 <= len(heard.split()) < len(SENTENCES[7].split())
    assert reply == texts[1]
