"""Unmodified clients against a running server. They live in `.venv-clients`, which `make test-clients` builds."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
import trustme

from streamtts.bench.sentences import SENTENCES
from streamtts.bench.wer import packed_word_error
from tests.fake import fake_server
from tests.recordings import play, record
from tests.serving import serving

CLIENTS = Path(__file__).parents[2] / ".venv-clients"
KEY = "key-for-the-clients"
# Each check has only a sentence or two. A wrong rate or encoding, a lost sentence or a broken container costs far more.
MAX_WORD_ERROR = 0.2
VOICES = ["default", "fast", "slow"]

pytestmark = pytest.mark.skipif(not CLIENTS.exists(), reason="the clients are not installed: run `make test-clients`")


@pytest.fixture(scope="module")
def plain():
    with serving(api_keys=[KEY], fronts=0) as server:
        yield server


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    """For the clients whose sockets are always wss."""
    folder, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "authority.pem")
    certificate = authority.issue_cert("127.0.0.1")
    certificate.cert_chain_pems[0].write_to_path(folder / "cert.pem")
    certificate.private_key_pem.write_to_path(folder / "key.pem")
    with serving(api_keys=[KEY], fronts=0, tls_cert=folder / "cert.pem", tls_key=folder / "key.pem") as server:
        yield server


@pytest.fixture
def run(tmp_path, monkeypatch):
    # Most of these clients cannot send a seed, so the one that the server picks is fixed instead.
    monkeypatch.setattr("secrets.randbelow", lambda _: 1)

    def run(server, script, *texts):
        """Returns the script's report and the clips that it saved."""
        interpreter = shutil.which("node") if script.endswith(".js") else CLIENTS / "bin" / "python"
        command = [interpreter, Path(__file__).parent / "clients" / script, server.url, KEY, tmp_path, *texts]
        # No inherited proxies, keys or telemetry endpoints.
        environment = {"HOME": tmp_path, "OTEL_SDK_DISABLED": "true", "DO_NOT_TRACK": "1"}
        environment["NODE_PATH"] = CLIENTS / "node_modules"
        if server.config.tls_cert:
            authority = Path(server.config.tls_cert).with_name("authority.pem")
            environment |= dict.fromkeys(["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"], authority)
        result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
        assert result.returncode == 0, result.stderr[-4000:]
        clips = [play(path.read_bytes(), 16000) for path in sorted(tmp_path.glob("[0-9].*"))]
        return json.loads((tmp_path / "report.json").read_text()), clips

    return run


def assert_understood(texts, clips):
    """Clips are heard in pairs, which halves Whisper's time. One that is lost or garbled still fails its pair."""
    assert len(clips) == len(texts)
    for start in range(0, len(texts), 2):
        assert packed_word_error(texts[start : start + 2], clips[start : start + 2], 16000) <= MAX_WORD_ERROR, start


def test_the_openai_sdk_gets_speech_in_every_format_whole_files_and_typed_errors(run, plain):
    texts = SENTENCES[:6]
    report, clips = run(plain, "openai_sdk.py", *texts)
    for text, clip in zip(texts, clips, strict=True):
        assert_understood([text], [clip])
    assert (report["last_event"], report["refusal"]) == ("speech.audio.done", [400, "unknown_voice"])
    stated_and_read = [samples for pair in report["lengths"] for samples in pair]
    assert stated_and_read == pytest.approx([stated_and_read[0]] * 8, abs=24)
    assert 0.5 < stated_and_read[0] / 24000 < 2


def test_the_openai_sdks_realtime_socket_reads_several_texts_at_once_and_is_cut_short(run, plain):
    report, clips = run(plain, "openai_realtime.py", *SENTENCES[:2], " ".join(SENTENCES))
    assert_understood(SENTENCES[:2], clips)
    assert report == {"statuses": {"0": "completed", "1": "completed", "cut": "cancelled"}, "errors": ["unsupported"]}


def test_the_vendors_sdks_clone_find_and_delete_voices_and_speak_a_dialogue(run, tmp_path):
    (tmp_path / "clip.wav").write_bytes(record())
    with fake_server(api_keys=[KEY], info={"needs_transcript": True}) as server:
        report, _ = run(server, "cloning_sdks.py")
    assert report == {"names": ["My Voice", "Another"], "spoke": True, "left": VOICES, "speed": 1}


def test_the_cartesia_sdk_gets_speech_and_words_on_every_route_and_speaks_with_a_token(run, plain):
    texts = SENTENCES[:5]
    report, clips = run(plain, "cartesia_sdk.py", *texts)
    assert_understood(texts, clips)
    assert report == {"words": " ".join([*texts[:2], texts[4]]).split(), "voices": VOICES, "name": "slow"}


def test_cartesias_javascript_sdk_speaks_over_tls_with_a_token(run, tls):
    texts = SENTENCES[:3]
    report, clips = run(tls, "cartesia_sdk.js", *texts)
    assert_understood(texts, clips)
    assert report == {"words": texts[0].split(), "voices": VOICES, "refusal": 403}


def test_the_elevenlabs_sdk_gets_speech_on_every_route_with_times_for_its_own_characters(run, tls):
    texts = SENTENCES[:6]
    report, clips = run(tls, "elevenlabs_sdk.py", *texts)
    assert_understood(texts, clips)
    assert report == {"characters": list(texts[2:4]), "voices": [VOICES, VOICES], "refusals": ["unknown_voice"] * 2}


def test_livekit_gets_speech_through_each_plugin_after_a_barge_in_with_an_aligned_transcript_and_errors(run, plain):
    texts = [*SENTENCES[:3], " ".join(SENTENCES[3:5]), SENTENCES[5], " ".join(SENTENCES[:2])]
    report, clips = run(plain, "livekit_agent.py", *texts, " ".join(SENTENCES[7:10]))
    assert_understood(texts, clips)
    assert report["voices"] == VOICES
    for reply, text in [(report["cartesia"], texts[3]), (report["elevenlabs"], texts[5])]:
        words, starts = zip(*reply["words"])
        assert "".join(words).strip() == text
        assert list(starts) == sorted(starts) and reply["seconds"] - 1.5 < starts[-1] < reply["seconds"]
        assert "unknown_voice" in reply["refusal"]


def test_pipecat_gets_speech_through_each_service_and_keeps_the_heard_part_of_an_interrupted_turn(run, plain):
    texts = [*SENTENCES[2:4], " ".join(SENTENCES[4:7:2]), " ".join(SENTENCES[:2])]
    interrupted = " ".join(SENTENCES[7:13])
    report, clips = run(plain, "pipecat_agent.py", *texts, interrupted)
    assert_understood(texts, clips)
    assert (report["openai"], report["elevenlabs_http"]) == ([texts[0]], [texts[1]])
    for (heard, reply), text in [(report["cartesia"], texts[2]), (report["elevenlabs"], texts[3])]:
        assert interrupted.startswith(heard)
        assert 2 <= len(heard.split()) < len(SENTENCES[7].split())
        assert reply == text
