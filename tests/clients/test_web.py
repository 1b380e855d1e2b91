"""The demo page and its JavaScript client, in headless Chromium."""

import json
import shutil
import wave
from pathlib import Path

import numpy as np
import pytest

from tests.models.higgs.tiny import write_checkpoint
from tests.serving import serving

sync_api = pytest.importorskip("playwright.sync_api")
expect = sync_api.expect
expect.set_options(timeout=300_000)

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--use-fake-device-for-media-stream",
    "--use-fake-ui-for-media-stream",
]
RATE = 24_000
# A cosine, so that its first sample is not silence.
TONE = (12_000 * np.cos(2 * np.pi * 300 * np.arange(RATE) / RATE)).astype("<i2")

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")


@pytest.fixture(scope="module")
def browser():
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)


@pytest.fixture
def page(browser):
    """Fails the test if the page throws, or asks another host for anything."""
    page = browser.new_page()
    page.set_default_timeout(300_000)
    faults = []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda request: "//127.0.0.1:" in request.url or faults.append(request.url))
    yield page
    page.close()
    assert not faults


@pytest.fixture
def tapped(browser):
    """A page whose speakers are recorded. The recorder is a script that the page's own policy would refuse."""
    page = browser.new_page(bypass_csp=True)
    page.set_default_timeout(300_000)
    page.add_init_script(path=Path(__file__).with_name("tap.js"))
    yield page
    page.close()


class Script:
    """Stands in for the page's websocket. Each turn gets the next of `replies`: audio frames, then perhaps `done`."""

    def __init__(self, page, *replies):
        self.replies = iter(replies)
        self.received = []
        page.route_web_socket("**/v1/tts", self.accept)

    def accept(self, socket):
        self.socket = socket
        socket.on_message(self.answer)
        self.send("ready", model="script", sample_rate=RATE, voices=["default"], features=[], limits={})

    def send(self, type, **fields):
        self.socket.send(json.dumps({"type": type, **fields}))

    def audio(self, id, data):
        self.socket.send(id.to_bytes(4, "little") + data)

    def answer(self, frame):
        self.received.append(message := json.loads(frame))
        id = message["id"]
        if message["type"] == "start":
            self.send("started", id=id, sample_rate=RATE, encoding="pcm_s16le", seed=1)
            for reply in next(self.replies, []):
                self.send("done", id=id, reason="stop") if reply == "done" else self.audio(id, reply)
        elif message["type"] == "cancel":
            self.audio(id, TONE.tobytes())  # It was already on its way.
            self.send("done", id=id, reason="cancelled")


def visit(page, server):
    page.goto(server.url)
    expect(page.locator("#status")).to_have_text("Ready")


def speak(page, text):
    page.get_by_label("Text to speak").fill(text)
    page.get_by_role("button", name="Speak").click()


def render(page, samples):
    """Runs the audio clock for at least this many samples, and returns all that the speakers got meanwhile."""
    script = (
        "async (count) => { const from = tap.samples.length; await tap.run(count); return tap.samples.slice(from) }"
    )
    return np.array(page.evaluate(script, samples))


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
    assert float(tapped.locator("#first-audio").inner_text().removesuffix(" ms")) > 0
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
    assert json.loads(start.value).items() >= {"voice": "slow", "speed": 1.1}.items()
    page.keyboard.press("Escape")
    expect(page.locator("#status")).to_have_text("Stopped")
    page.keyboard.press("Control+Enter")
    expect(page.locator(".heard").first).to_have_text("Hello!")
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    assert page.get_by_text("Clone a voice").is_hidden()


def test_typing_sends_each_finished_word_once(page, server):
    script = Script(page)
    page.clock.install()
    visit(page, server)
    page.clock.pause_at(page.evaluate("Date.now() / 1000") + 3600)
    page.get_by_label("As you type").check()
    page.get_by_label("Text to speak").fill("")
    page.keyboard.type("Good ")
    expect(page.locator("#transcript")).to_have_text("Good")
    page.keyboard.type("morx")
    page.clock.run_for(2000)
    for key in ["Backspace", "Home", "O", "h", " ", "End"]:
        page.keyboard.press(key)
    page.keyboard.type("ning, you.")
    page.clock.run_for(20_000)
    page.evaluate("0")  # Playwright hands over the socket's messages only while it is being called.
    sent = [message.get("text", message["type"]) for message in script.received]
    assert sent == ["start", "Good ", "morning, ", "you.", "flush", "end"]


def test_a_lost_connection_is_shown_and_the_next_turn_connects_again(page, server):
    script = Script(page, [TONE.tobytes()], [TONE[:2400].tobytes(), "done"])
    visit(page, server)
    speak(page, "One.")
    expect(page.locator("#duration")).to_have_text("1.0 s")
    script.socket.close()
    expect(page.locator("#status")).to_contain_text("connection to the server was lost")
    speak(page, "Two.")
    expect(page.locator("#status")).to_have_text("Finished")


def test_with_a_key_a_voice_is_cloned_from_a_file_and_from_the_microphone(page, tmp_path):
    write_checkpoint(tmp_path / "model")
    with wave.open(str(tmp_path / "clip.wav"), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes(TONE.tobytes() * 2)
    key = "a&b +c"
    with serving(model=str(tmp_path / "model"), api_keys=[key]) as server:
        page.goto(server.url)
        for attempt, status in [("", "needs an API key"), ("wrong", "key is wrong"), (key, "Ready")]:
            if attempt:
                page.get_by_label("API key").fill(attempt)
                page.keyboard.press("Enter")
            expect(page.locator("#status")).to_contain_text(status)
        visit(page, server)  # The key outlasts a reload.

        def save(name):
            page.get_by_label("Name").fill(name)
            page.get_by_role("button", name="Save voice").click()
            expect(page.locator("#clone-form [role=status]")).not_to_contain_text("Listening")
            assert "Saved" in page.locator("#clone-form [role=status]").inner_text()
            assert page.locator("select").input_value() == name

        page.get_by_text("Clone a voice").click()
        page.locator("[type=file]").set_input_files(tmp_path / "clip.wav")
        save("upload")
        page.get_by_role("button", name="Record").click()
        page.wait_for_selector("text=/Stop recording \\((?![012] )/")
        page.get_by_role("button", name="Stop recording").click()
        expect(page.get_by_role("button", name="Record", exact=True)).to_be_visible()
        save("microphone")

        speak(page, "Hi.")
        expect(page.get_by_role("button", name="Download WAV")).to_be_enabled()
