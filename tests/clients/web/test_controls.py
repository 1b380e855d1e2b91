"""The demo page's key, voices and errors."""

import wave

import httpx
import pytest

from tests.clients.web.driving import RATE, TONE, Script, expect, sent_until, speak, stop_the_clock, visit
from tests.models.higgs.tiny import write_checkpoint
from tests.serving import serving

KEY = "a&b +c"


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    path = tmp_path_factory.mktemp("clip") / "clip.wav"
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes(TONE.tobytes() * 2)
    return path


@pytest.fixture(scope="module")
def cloner(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cloner") / "model"
    write_checkpoint(folder)
    with serving(model=str(folder), api_keys=[KEY], limits={"upload_bytes": 1_000_000}) as server:
        yield server


def give_key(page, key):
    page.get_by_label("API key").fill(key)
    page.keyboard.press("Enter")


def open_cloning(page, server):
    page.set_viewport_size({"width": 360, "height": 640})
    page.goto(server.url)
    give_key(page, KEY)
    page.get_by_text("Clone a voice").click()


def submit(page, name):
    page.get_by_label("Name").fill(name)
    page.get_by_role("button", name="Save voice").click()
    note = page.locator("#clone-form [role=status]")
    expect(note).not_to_contain_text("Listening")
    return note


def save(page, name):
    assert "Saved" in submit(page, name).inner_text()
    assert page.locator("select").input_value() == name


def assert_beside(note, field):
    expect(note).to_be_in_viewport(ratio=1)
    expect(field).to_be_in_viewport()
    assert 0 < field.bounding_box()["y"] - note.bounding_box()["y"] < 120


def test_the_key_is_asked_for_until_it_is_right(page, cloner):
    status = page.locator("#status")
    page.goto(cloner.url)
    expect(status).to_contain_text("needs an API key")
    give_key(page, f"“{KEY}”")
    expect(status).to_have_text("Ready")
    visit(page, cloner)  # The key outlasts a reload.


def test_the_right_key_clears_a_wrong_ones_error_even_after_a_turn(page, cloner):
    script = Script(page, ["done"])
    visit(page, cloner)
    speak(page, "One.")
    expect(page.locator("#status")).to_have_text("Nothing to say")
    script.send = lambda *_, **__: script.socket.close()  # as if restarted with a key
    script.socket.close()
    speak(page, "Two.")
    expect(page.locator("#status")).to_contain_text("needs an API key")
    give_key(page, "wr–ng")
    expect(page.locator("#status")).to_have_text("That API key is wrong")
    give_key(page, KEY)
    expect(page.locator("#status")).to_have_text("Ready")
    assert page.locator("#problem").is_hidden()


def test_a_voice_is_cloned_from_a_file_and_from_the_microphone(page, cloner, clip):
    open_cloning(page, cloner)
    page.locator("[type=file]").set_input_files(clip)
    save(page, "upload")
    page.get_by_role("button", name="Record").click()
    page.wait_for_selector("text=/Stop recording \\((?![012] )/")
    page.get_by_role("button", name="Stop recording").click()
    expect(page.get_by_role("button", name="Record", exact=True)).to_be_visible()
    save(page, "microphone")
    speak(page, "Hi.")
    expect(page.get_by_role("button", name="Download WAV")).to_be_enabled()


def test_a_voice_that_is_removed_here_or_elsewhere_leaves_the_list(page, cloner, clip):
    voices = httpx.Client(base_url=f"{cloner.url}/v1/audio/voices", headers={"X-API-Key": KEY}, timeout=300)
    remove = page.get_by_role("button", name="Remove")
    open_cloning(page, cloner)
    assert remove.is_hidden()
    page.locator("[type=file]").set_input_files(clip)
    save(page, "here")
    page.on("dialog", lambda dialog: dialog.accept())
    remove.click()
    expect(page.locator("select")).to_have_value("default")
    assert voices.delete("here").status_code == 404

    save(page, "elsewhere")
    voices.delete("elsewhere").raise_for_status()
    speak(page, "Hi.")
    expect(page.locator("#problem")).to_contain_text("not on the server any more")
    assert_beside(page.locator("#problem"), page.locator("select"))
    expect(page.locator("select")).to_have_value("default")
    assert "elsewhere" not in page.locator("select").inner_text()


def test_cloning_errors_are_plain_and_beside_their_field_on_a_phone(page, cloner, clip):
    open_cloning(page, cloner)
    for audio, name, field, words in [
        (clip.read_bytes(), "My voice", "[name=voiceName]", "no spaces"),
        (clip.read_bytes(), "default", "[name=voiceName]", "Name is taken"),
        (bytes(1_500_000), "big", "[type=file]", "1.5 MB, and this server takes 1 MB"),
        (b"not audio", "bad", "[type=file]", "The clip "),
    ]:
        page.locator("[type=file]").set_input_files({"name": "clip.wav", "mimeType": "audio/wav", "buffer": audio})
        note = submit(page, name)
        assert words in note.inner_text()
        assert_beside(note, page.locator(field))


def test_a_description_is_sent_only_while_the_model_takes_one(page, server):
    script = Script(page, ["done"], ["done"], features=["description"])
    visit(page, server)
    page.get_by_label("Describe the voice").fill("Warm")
    speak(page, "One.")
    expect(page.locator("#status")).to_have_text("Nothing to say")
    script.features = []
    script.socket.close()
    speak(page, "Two.")
    expect(page.locator("#transcript")).to_have_text("Two.")
    expect(page.locator("#status")).to_have_text("Nothing to say")
    assert [message["description"] for message in script.received if message["type"] == "start"] == ["Warm", ""]


def test_a_server_that_does_not_answer_is_reported_and_connected_to_again(page, server):
    page.set_viewport_size({"width": 360, "height": 500})
    script = Script(page, ["done"], mute=True)
    stop_the_clock(page)
    visit(page, server)
    speak(page, "One.")
    sent_until(page, script, "end")
    expect(page.locator("#status")).to_have_text("Waiting for audio")
    page.clock.run_for(5000)
    expect(page.locator("#status")).to_have_text("The server is not answering")
    expect(page.locator("#status")).to_be_in_viewport()
    script.mute = False
    speak(page, "Two.")
    expect(page.locator("#status")).to_have_text("Nothing to say")
    assert script.sockets == 2


def test_connecting_to_a_silent_server_gives_up(page, server):
    page.route_web_socket("**/v1/tts", lambda socket: None)
    stop_the_clock(page)
    page.goto(server.url)
    page.clock.run_for(5000)
    expect(page.locator("#status")).to_have_text("The server is not answering")
    page.evaluate("""async () => {
        window.outcome = (await import("./web/client.js")).connect(location.origin).catch((error) => error.code);
    }""")
    page.clock.run_for(30_000)
    assert page.evaluate("outcome") == "connection"


def test_a_server_that_freezes_before_the_first_speak_is_reported_and_speaks_once_it_is_back(page, server):
    # Playwright cannot hold a worklet's request, so the page's own call is held instead.
    page.add_init_script("""const load = AudioWorklet.prototype.addModule;
        AudioWorklet.prototype.addModule = function (url) {
            return window.refuse ? load.call(this, url) : new Promise((_, reject) => (window.refuse = reject));
        }""")
    Script(page, ["done"])
    stop_the_clock(page)
    visit(page, server)
    speak(page, "One.")
    page.wait_for_function("() => Boolean(window.refuse)")
    page.clock.run_for(5000)
    expect(page.locator("#status")).to_have_text("The server is not answering")
    page.evaluate("refuse(new Error())")
    expect(page.locator("#status")).to_have_text("Cannot reach the server")
    speak(page, "Two.")
    expect(page.locator("#status")).to_have_text("Nothing to say")


def test_a_server_that_freezes_during_a_token_stream_is_reported_before_the_stream_ends(page, server):
    script = Script(page, [])
    stop_the_clock(page)
    visit(page, server)
    page.get_by_label("Token stream").check()
    speak(page, "word " * 1000)
    expect(page.locator("#transcript")).to_contain_text("word")
    while page.locator("#status").inner_text() != "The server is not answering":
        page.clock.run_for(1000)
    assert "end" not in [message["type"] for message in script.received]


def test_save_and_remove_report_a_frozen_server_keep_the_focus_and_leave_no_stale_message(page, cloner, clip):
    held, status = [], page.locator("#status")

    def press_while_frozen(button):
        page.get_by_role("button", name=button).press("Enter")
        while not held:
            page.evaluate("0")
        page.clock.run_for(5000)
        expect(status).to_have_text("The server is not answering")
        held.pop().continue_()
        expect(status).to_have_text("Ready")

    stop_the_clock(page)
    open_cloning(page, cloner)
    page.on("dialog", lambda dialog: dialog.accept())
    page.route("**/v1/audio/voices**", lambda x: x.continue_() if x.request.method == "GET" else held.append(x))
    page.locator("[type=file]").set_input_files(clip)
    page.get_by_label("Name").fill("brief")
    press_while_frozen("Save voice")
    expect(page.locator("#clone-form [role=status]")).to_contain_text("Saved")
    expect(page.get_by_role("button", name="Save voice")).to_be_focused()
    press_while_frozen("Remove")
    expect(page.locator("#notice")).to_contain_text("“brief” is not on the server any more")
    expect(page.locator("select")).to_be_focused()
    expect(page.locator("#clone-form [role=status]")).to_be_empty()


def test_after_back_the_labels_agree_with_their_controls(page, server):
    visit(page, server)
    page.get_by_label("Token stream").check()
    page.get_by_label("Speed").fill("2")
    page.goto(f"{server.url}/health")
    page.go_back()
    expect(page.locator("#status")).to_have_text("Ready")
    assert page.locator("#speed-value").inner_text() == f"{float(page.get_by_label('Speed').input_value()):.2f}×"
    assert ("one piece" in page.locator("#hint").inner_text()) == page.get_by_label("All at once").is_checked()
    assert page.get_by_role("region", name="What is being said").is_visible()
