"""What the demo page and its JavaScript client play, in headless Chromium."""

import json
import wave

import numpy as np
import pytest

from tests.clients.web.driving import RATE, TONE, Script, expect, speak, visit


def render(page, samples):
    """Runs the audio clock for at least this many samples, and returns all that the speakers got meanwhile."""
    script = (
        "async (count) => { const from = tap.samples.length; await tap.run(count); return tap.samples.slice(from) }"
    )
    return np.array(page.evaluate(script, samples))


def first_audio_and_sound_ms(page):
    return [float(page.locator(f"#first-{name}").inner_text().removesuffix(" ms")) for name in ("audio", "sound")]


def pieces(data, size):
    return [data[offset : offset + size] for offset in range(0, len(data), size)]


@pytest.mark.parametrize("chunk_bytes", [2 * RATE * 80 // 1000, 1001])
def test_chunks_are_rendered_end_to_end_even_when_they_split_a_sample(tapped, server, chunk_bytes):
    Script(tapped, [*pieces(TONE.tobytes(), chunk_bytes), "done"])
    visit(tapped, server)
    speak(tapped, "A tone.")
    expect(tapped.locator("#duration")).to_have_text("1.0 s")
    tapped.evaluate("tap.start()")
    expect(tapped.locator("#status")).to_have_text("Finished")
    render(tapped, 1024)
    np.testing.assert_array_equal(np.trim_zeros(np.array(tapped.evaluate("tap.samples"))), TONE)


def test_stop_is_silent_at_once_and_the_next_turn_holds_none_of_the_last(tapped, server):
    level = np.full(RATE // 2, 1000, "<i2")
    script = Script(tapped, [TONE.tobytes()] * 60, [level.tobytes(), "done"])
    visit(tapped, server)
    speak(tapped, "A long tone.")
    expect(tapped.locator("#duration")).to_have_text("60.0 s")
    assert render(tapped, RATE // 4)[-128:].any()

    tapped.get_by_role("button", name="Stop").click()
    assert not render(tapped, RATE // 4).any()
    assert script.received[-1] == {"type": "cancel", "id": 1}

    speak(tapped, "Another.")
    expect(tapped.locator("#duration")).to_have_text("0.5 s")
    np.testing.assert_array_equal(np.trim_zeros(render(tapped, RATE)), level)


def test_the_module_discards_a_cancelled_turns_queued_audio(page, server):
    script = Script(page, [b"AA"] * 3, [b"BB", "done"])
    visit(page, server)
    heard = page.evaluate("""async () => {
        const tts = await (await import("./web/client.js")).connect(location.origin);
        const read = async (turn) => (await Array.fromAsync(turn)).filter((event) => event.type === "audio").length;
        const first = tts.speak("a" + "🎉".repeat(5000));
        const second = await read(tts.speak("Two."));  // By its end, the first turn's audio is queued.
        first.cancel();
        return [await read(first), second];
    }""")
    assert heard == [0, 1]
    texts = [message["text"] for message in script.received if message["type"] == "text"]
    assert len(texts) == 3
    assert "".join(texts) == "a" + "🎉" * 5000 + "Two."


def test_real_speech_is_rendered_whole_and_downloads_with_true_sizes(tapped, server):
    with tapped.expect_websocket() as opened:
        visit(tapped, server)
    frames = []
    opened.value.on("framereceived", lambda frame: frames.append(frame))
    with opened.value.expect_event("framereceived", lambda frame: isinstance(frame, str) and '"done"' in frame):
        speak(tapped, "Hello there. Good morning.")
    sent = np.frombuffer(b"".join(frame[4:] for frame in frames if isinstance(frame, bytes)), "<i2")
    expect(tapped.locator("#duration")).to_have_text(f"{len(sent) / 22_050:.1f} s")
    expect(tapped.locator("#transcript span")).to_have_count(4)
    assert tapped.locator(".heard").count() == 0  # All of it has arrived, and none of it has played.

    tapped.evaluate("tap.start()")
    expect(tapped.locator("#status")).to_have_text("Finished")
    render(tapped, 1024)
    np.testing.assert_array_equal(np.trim_zeros(np.array(tapped.evaluate("tap.samples"))), np.trim_zeros(sent))
    assert tapped.locator(".heard").all_inner_texts() == ["Hello", "there.", "Good", "morning."]
    audio_ms, sound_ms = first_audio_and_sound_ms(tapped)
    assert 0 < audio_ms < sound_ms
    assert float(tapped.locator("#rtf").inner_text()) > 0

    with tapped.expect_download() as download:
        tapped.get_by_role("button", name="Download WAV").click()
    data = download.value.path().read_bytes()
    assert int.from_bytes(data[4:8], "little") == len(data) - 8
    with wave.open(str(download.value.path())) as file:
        assert (file.getframerate(), file.getnframes()) == (22_050, len(sent))
        assert file.readframes(-1) == sent.tobytes()


def test_it_plays_where_the_browser_withholds_worklets(tapped, server):
    tapped.add_init_script("Object.defineProperty(AudioContext.prototype, 'audioWorklet', {value: undefined})")
    Script(tapped, [TONE.tobytes(), "done"])
    visit(tapped, server)
    speak(tapped, "A tone.")
    expect(tapped.locator("#duration")).to_have_text("1.0 s")
    tapped.evaluate("tap.start()")
    expect(tapped.locator("#status")).to_have_text("Finished")
    assert max(tapped.evaluate("tap.samples")) == TONE.max()


def test_the_first_sound_is_not_before_the_first_audio_however_long_the_players_blocks_are(page, server):
    page.add_init_script("""
        Object.defineProperty(AudioContext.prototype, "audioWorklet", {value: undefined});
        const create = AudioContext.prototype.createScriptProcessor;
        AudioContext.prototype.createScriptProcessor = function () { return create.call(this, 16384, 0, 1) };
    """)
    Script(page, [TONE.tobytes(), "done"])
    visit(page, server)
    speak(page, "A tone.")
    expect(page.locator("#status")).to_have_text("Finished")
    audio_ms, sound_ms = first_audio_and_sound_ms(page)
    assert sound_ms >= audio_ms


def test_markup_in_the_text_stays_text(page, server):
    text = "<b>Hi</b> &lt;<img>"
    visit(page, server)
    page.get_by_label("Token stream").check()
    speak(page, text)
    expect(page.locator("#status")).to_have_text("Finished")
    assert page.locator("#transcript").text_content() == text
    assert page.locator("#transcript :not(span)").count() == 0


def test_the_keyboard_alone_picks_a_voice_speaks_and_stops_at_a_phones_width(page, server):
    page.set_viewport_size({"width": 320, "height": 640})
    with page.expect_websocket() as opened:
        visit(page, server)
    with opened.value.expect_event("framesent") as start:
        for key in ["Tab", "Tab", "Tab", "s", "Tab", "ArrowRight", "Tab", "Enter"]:
            page.keyboard.press(key)
    assert json.loads(start.value).items() >= {"voice": "slow", "speed": 1.05}.items()
    page.keyboard.press("Escape")
    expect(page.locator("#status")).to_have_text("Stopped")
    page.keyboard.press("Control+Enter")
    expect(page.locator(".heard").first).to_have_text("Hello!")
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    assert page.get_by_text("Clone a voice").is_hidden()


def test_a_lost_connection_is_shown_and_the_next_turn_connects_again(page, server):
    script = Script(page, [TONE.tobytes()], [TONE[:2400].tobytes(), "done"])
    visit(page, server)
    speak(page, "One.")
    expect(page.locator("#duration")).to_have_text("1.0 s")
    script.socket.close()
    expect(page.locator("#status")).to_contain_text("connection to the server was lost")
    speak(page, "Two.")
    expect(page.locator("#status")).to_have_text("Finished")


def test_audio_that_came_before_an_error_is_played_to_its_end(tapped, server):
    script = Script(tapped, [TONE.tobytes()])
    visit(tapped, server)
    speak(tapped, "A tone.")
    expect(tapped.locator("#duration")).to_have_text("1.0 s")
    script.send("error", id=1, code="too_long", message="a turn takes at most 5 characters (limits.text_chars)")
    expect(tapped.locator("#status")).to_have_text("A turn takes at most 5 characters")
    np.testing.assert_array_equal(np.trim_zeros(render(tapped, RATE + 4096)), TONE)
    assert tapped.locator("#status").inner_text() == "A turn takes at most 5 characters"
