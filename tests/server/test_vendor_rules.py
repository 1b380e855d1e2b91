"""Rules of the vendors' own SDKs that a client's speech depends on."""

import base64
import json

import numpy as np
import pytest
import websockets

from streamtts.server.protocols import vendors
from tests.fake import LEVEL, RATE, SECONDS_PER_CHAR, fake_server
from tests.recordings import hum, record
from tests.server.vendors import (
    cartesia,
    cartesia_socket,
    elevenlabs,
    elevenlabs_socket,
    get,
    http,
    openai,
    post,
    refusal,
)
from tests.server.wire import LONG_TEXT, is_voice


async def test_close_socket_speaks_all_that_every_context_was_sent(fake):
    async with elevenlabs_socket(fake) as socket:
        await socket.send(context_id="a", text="Never flushed")
        await socket.send(contextId="b", text="Flushed. ", flush=True)
        await socket.send(contextId="b", text="And more")
        await socket.send(close_socket=True)
        assert await socket.close_code() == 1000
    assert [socket.characters(id).split() for id in "ab"] == [["Never", "flushed"], ["Flushed.", "And", "more"]]


async def test_an_id_that_is_used_again_at_once_is_heard_after_its_first_reply(fake):
    async with elevenlabs_socket(fake) as socket:
        with fake.model.gate():
            for text in ("The first reply is long. It goes on.", "Two.", "Three."):
                await socket.send(context_id="a", text=text, flush=True)
                await socket.send(context_id="a", close_context=True)
            await socket.send(close_socket=True)
        assert await socket.close_code() == 1000
    assert " ".join(socket.characters("a").split()) == "The first reply is long. It goes on. Two. Three."
    assert [message["reason"] for message in socket.of("a", "isFinal")] == ["stop"] * 3


async def test_close_context_finishes_what_was_flushed_and_no_more(fake):
    async with elevenlabs_socket(fake) as socket:
        with fake.model.gate():
            await socket.send(context_id="b", text="Flushed.", flush=True)
            await socket.send(context_id="b", text=f" {LONG_TEXT}")
            await socket.send(context_id="b", close_context=True)
            await socket.send(context_id="sync", text=5)
            await socket.until("sync", "error")
        await socket.until("b", "isFinal")
    assert socket.characters("b") == "Flushed. "


async def test_empty_text_keeps_a_context_alive_and_a_cartesia_context_expires_quietly(capable):
    idle_s = capable.config.timeouts.turn_idle_s
    async with elevenlabs_socket(capable) as socket, cartesia_socket(capable) as left_open:
        await left_open.send("a", more=True)
        await left_open.sync()
        await socket.send(context_id="a", text=" ", voice_settings={"speed": 2})
        for _ in range(3):
            await socket.send(context_id="a", text="")
            await socket.send(context_id="sync", text=5, flush=True)
            await socket.until("sync", "error")
            await capable.advance(idle_s * 0.9)
        await socket.send(context_id="a", text="Hi.", flush=True, close_context=True)
        await socket.until("a", "isFinal")
        assert not socket.of("a", "error") and capable.model.requests[0].speed == 2
        await left_open.send("a", "Again.")
        assert (await left_open.ending("a"))["type"] == "done"


async def test_alignments_are_right_by_the_sdks_rule_by_pipecats_and_by_livekits(fake):
    async def alignments(**options):
        async with elevenlabs_socket(fake, **options) as socket:
            await socket.send(text='One long word. <break time="1s"/> Then three more.', flush=True, close_socket=True)
            await socket.close_code()
        return socket.received

    def word_starts(messages, offset_of):
        starts, chunk_ms, pipecat_ms = [], 0, 0
        for message in messages:
            if times := message["normalizedAlignment"]:
                assert times == message["alignment"]
                rows = zip([" ", *times["chars"]], times["chars"], times["charStartTimesMs"])
                starts += [ms + offset_of(chunk_ms, pipecat_ms) for before, char, ms in rows if before == " " != char]
                pipecat_ms += times["charStartTimesMs"][-1] + times["charDurationsMs"][-1]
            chunk_ms += len(base64.b64decode(message["audio"] or "")) / 32
        return starts

    usual, livekit = await alignments(), await alignments(sync_alignment="true", user_agent="Python/3.11 aiohttp/3.14")
    true = word_starts(livekit, lambda chunk_ms, pipecat_ms: 0)
    assert len(true) == 6 and true[3] > 1800
    assert word_starts(usual, lambda chunk_ms, pipecat_ms: pipecat_ms) == true
    assert word_starts(usual, lambda chunk_ms, pipecat_ms: chunk_ms) == pytest.approx(true, abs=51)


async def test_a_single_use_token_opens_one_socket_and_a_key_may_be_in_the_query():
    with fake_server(api_keys=["key"]) as server, http(server) as client:
        token = client.post("/v1/single-use-token/tts_websocket?api_key=key").json()["token"]
        for query in ({"single_use_token": token}, {"authorization": "Bearer key"}):
            async with elevenlabs_socket(server, "stream-input", **query) as socket:
                await socket.send(text="")
                assert await socket.close_code() == 1000
        with pytest.raises(websockets.InvalidStatus, match="401"):
            await elevenlabs_socket(server, single_use_token=token).__aenter__()
        token = client.post("/access-token?api_key=key").json()["token"]
        assert client.post(f"/v1/single-use-token/tts_websocket?api_key={token}").status_code == 403


def test_a_stock_voice_and_its_settings_are_found(fake):
    stock = "/v1/voices/JBFqnCBsd6RMkjVDRZzb"
    assert get(fake, stock).json()["voice_id"] == stock[-20:]
    assert get(fake, f"{stock}/settings").json() == get(fake, "/v1/voices/settings/default").json()
    assert get(fake, "/v1/voices/nobody/settings").status_code == 404


@pytest.mark.parametrize("as_tags", [False, True])
async def test_a_cartesia_context_changes_speed_and_volume_between_sentences(fake, as_tags):
    levels = [(1, 1), (0.5, 1), (1, 0.5), (1, 1)]
    async with cartesia_socket(fake) as socket:
        for speed, volume in levels:
            tags, config = f'<speed ratio="{speed}"/><volume ratio="{volume}"/>', {"speed": speed, "volume": volume}
            fields = {} if as_tags or config == {"speed": 1, "volume": 1} else {"generation_config": config}
            await socket.send("a", tags * as_tags + "Hello there. ", more=True, add_timestamps=True, **fields)
        await socket.send("a")
        await socket.ending("a")
    assert socket.words("a") == ["Hello", "there."] * 4
    starts = [start for times in socket.of("a", "timestamps") for start in times["word_timestamps"]["start"]][::2]
    samples = np.frombuffer(socket.audio("a"), "<i2") / 32768
    for start_s, end_s, (speed, volume) in zip(starts, [*starts[1:], None], levels):
        sentence = samples[round(start_s * RATE) : end_s and round((end_s - 0.1) * RATE)]
        loud = np.flatnonzero(np.abs(sentence) > 0.01)
        assert (loud[-1] - loud[0]) / RATE == pytest.approx(12 * SECONDS_PER_CHAR / speed, abs=0.06)
        assert np.abs(sentence).max() == pytest.approx(LEVEL * volume, abs=0.01)


async def test_cartesias_older_speed_and_error_fields_and_its_emotion(capable):
    for fields in ({"speed": "slow"}, {"generation_config": {"emotion": "sad"}}):
        assert post(capable, cartesia(**fields)).status_code == 200
    assert [(request.speed, request.description) for request in capable.model.requests] == [(0.8, ""), (1, "sad")]
    async with cartesia_socket(capable) as socket:
        await socket.send("a", "Hi.", voice="nobody")
        assert "voice" in (await socket.ending("a"))["error"]


def test_speaker_names_the_voice_in_any_case(capable):
    assert post(capable, openai(speaker="Slow")).status_code == 200
    assert is_voice(capable.model.requests[0].reference, capable.model.voices["slow"])
    assert refusal(post(capable, openai(speaker="nobody")))[1] == "unknown_voice"


def test_a_field_that_cannot_be_obeyed_is_logged_once(capable, caplog):
    vendors._log_once.cache_clear()
    for request in [cartesia(accent="x"), elevenlabs(audio_effects={"a": 1}, previous_text=None)] * 2:
        assert post(capable, request).status_code == 200
    assert [message.split("`")[1] for message in caplog.messages if "no effect" in message] == [
        "accent",
        "audio_effects",
    ]


@pytest.mark.parametrize(
    ("add", "field", "id_field", "home"),
    [("/v1/voices/add", "files", "voice_id", "/v1/voices"), ("/voices/clone", "clip", "id", "/voices")],
)
def test_a_vendors_clone_keeps_its_title_never_replaces_another_and_can_be_deleted(capable, add, field, id_field, home):
    title = "../Mój głos 🎙"
    with http(capable) as client:
        replies = [
            client.post(add, data={"name": title, "labels": "null"}, files={field: record(hum(x))}) for x in (120, 260)
        ]
        first, second = (reply.json()[id_field] for reply in replies)
        assert client.get(f"{home}/{first}").json()["name"] == title and client.get(home).text.count(title) == 2
        assert post(capable, openai(voice=first)).content != post(capable, openai(voice=second)).content
        assert [client.delete(f"{home}/{first}").is_success for _ in range(2)] == [True, False]
        assert [client.get(f"{home}/{id}").status_code for id in (first, second)] == [404, 200]


def test_a_model_that_needs_a_transcript_says_how_to_give_it():
    with fake_server(info={"needs_transcript": True}) as server, http(server) as client:
        without, given = (
            client.post("/voices/clone", data={"name": "a"} | x, files={"clip": record()})
            for x in ({}, {"text": "Hi."})
        )
    assert "`extra_body`" in without.json()["message"] and given.status_code == 200


def test_the_upload_of_vllm_omni_and_sglang_omni(capable):
    form, clip = {"name": "desk", "consent": "yes", "ref_text": "Hello."}, record()
    with http(capable) as client:
        reply = client.post("/v1/audio/voices", data=form, files={"audio_sample": ("a.wav", clip, "audio/wav")})
        facts = {"name": "desk", "consent": "yes", "file_size": len(clip), "mime_type": "audio/wav"}
        assert reply.status_code == 200 and reply.json().items() >= facts.items() <= reply.json()["voice"].items()
        assert [voice["name"] for voice in client.get("/v1/audio/voices").json()["uploaded_voices"]] == ["desk"]
        assert refusal(client.post("/v1/audio/voices", data=form | {"speaker_embedding": "[1]"}))[1] == "unsupported"
    post(capable, openai(voice="desk"))
    assert capable.model.requests[0].reference.text == "Hello."


@pytest.mark.parametrize("route", ["", "/stream", "/with-timestamps", "/stream/with-timestamps"])
def test_a_dialogue_is_its_lines_in_a_row_each_in_its_voice(fake, route):
    def dialogue(*voices):
        lines = [{"text": "Hello there.", "voice_id": voice} for voice in voices]
        return post(fake, (f"/v1/text-to-dialogue{route}?output_format=pcm_24000", {"inputs": lines, "seed": 1}))

    assert dialogue("slow", "nobody").status_code == 400 and not fake.model.requests
    reply, alone = (
        dialogue("slow", "fast"),
        [post(fake, elevenlabs("Hello there.", x)).content for x in ("slow", "fast")],
    )
    audio = reply.content
    if "timestamps" in route:
        lines = [json.loads(line) for line in reply.text.splitlines()]
        audio = b"".join(base64.b64decode(line["audio_base64"]) for line in lines)
        starts = [x for line in lines if line["alignment"] for x in line["alignment"]["character_start_times_seconds"]]
        _, second = [segment for line in lines for segment in line["voice_segments"]]
        assert (second["voice_id"], second["start_time_seconds"], second["character_end_index"]) == ("fast", 1.02, 24)
        assert starts[second["character_start_index"]] == pytest.approx(1.02, abs=0.03)
    assert audio == bytes(2 * round(0.3 * RATE)).join(alone)
