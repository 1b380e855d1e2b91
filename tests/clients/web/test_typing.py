"""The demo page's "As you type": each new word is sent once, and whole."""

import pytest

from tests.clients.web.driving import TONE, Script, expect, stop_the_clock, visit


def start_typing(page, server, *replies):
    script = Script(page, *replies)
    stop_the_clock(page)
    visit(page, server)
    page.get_by_label("As you type").check()
    page.get_by_label("Text to speak").focus()
    page.keyboard.press("Control+A")  # the sample
    return script


def act(page, *actions):
    """A number waits that many milliseconds, a list presses keys, and a string is typed."""
    for action in actions:
        if isinstance(action, int):
            page.clock.run_for(action)
        elif isinstance(action, str):
            page.keyboard.type(action)
        else:
            for key in action:
                page.keyboard.press(key)


def sent_until(page, script, type, count=1):
    while sum(message["type"] == type for message in script.received) < count:
        page.evaluate("0")  # Playwright hands over the socket's messages only while it is being called.
    return [message.get("text", message["type"]) for message in script.received]


def test_each_new_word_is_sent_once_and_whole(page, server):
    cases = [
        (["How are you today?"], "How are you today?"),  # over a sample that starts with the same letter
        (["How are you today?"], "How are you today?"),  # over itself
        (["cat ", ["Backspace"], "s sleep"], "cats sleep"),
        (["Good morx", 2000, ["Backspace"], "ning, you."], "Good morning, you."),
        (["Below.", 1000, ["Control+Home"], "Above it.", 1000, ["Enter"], "Between"], "Below. Above it. Between"),
        (["one three", ["Control+ArrowLeft"], "two "], "one three two"),
        (["A cat", 3000, "s"], "A cat cats"),
        (["Gone now.", 1000, ["Control+A", "Delete", "Control+Z", "End"], " Back."], "Gone now. Back."),
        (["你好。再见", 3000, "吧"], "你好。再见 吧"),
    ]
    script = start_typing(page, server)
    for id, (actions, expected) in enumerate(cases, 1):
        act(page, ["Control+A"], *actions, 10_000)
        assert "".join(sent_until(page, script, "end")).replace("flush", "") == f"start{expected} end"
        script.send("done", id=id, reason="stop")
        script.received.clear()


@pytest.mark.parametrize(("text", "wait_ms"), [("Come in.", 700), ("Come in", 2500)])
def test_the_last_word_is_spoken_after_a_pause(page, server, text, wait_ms):
    script = start_typing(page, server)
    act(page, text, wait_ms)
    assert sent_until(page, script, "flush") == ["start", "Come ", f"{text[5:]} ", "flush"]


def test_a_change_of_voice_speed_or_mode_loses_no_word_and_cuts_off_no_audio(page, server):
    script = start_typing(page, server, [TONE[:2400].tobytes()])
    act(page, "one two")
    sent_until(page, script, "text")
    page.locator("select").select_option("slow")
    page.get_by_label("Speed").fill("1.5")
    page.get_by_label("Text to speak").focus()
    act(page, " three four")
    page.get_by_label("All at once").check()
    assert sent_until(page, script, "end") == ["start", "one ", "two ", "end"]
    script.send("done", id=1, reason="stop")
    assert sent_until(page, script, "end", 2)[4:] == ["start", "three ", "four ", "end"]
    assert script.received[4].items() >= {"voice": "slow", "speed": 1.5}.items()


def test_stop_drops_the_words_that_wait_and_speak_says_the_whole_box(page, server):
    script = start_typing(page, server)
    act(page, "one", 10_000)
    sent_until(page, script, "end")
    act(page, " two three", ["Escape"])
    expect(page.locator("#status")).to_have_text("Stopped")
    act(page, ["Control+Enter"])
    assert sent_until(page, script, "flush", 2)[4:] == ["cancel", "start", "one two three ", "flush"]
