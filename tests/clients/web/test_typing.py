"""The demo page's "As you type": words leave the box as they are sent, each once and whole."""

from tests.clients.web.driving import TONE, Script, expect, sent_until, stop_the_clock, visit
from tests.fake import NANO_LIKE, fake_server


def start_typing(page, server, *replies):
    script = Script(page, *replies)
    stop_the_clock(page)
    visit(page, server)
    page.get_by_label("As you type").check()
    page.get_by_label("Text to speak").focus()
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


def test_each_word_leaves_the_box_for_the_transcript_once_and_whole(page, server):
    cases = [
        (["cat ", ["Backspace"], "s sleep"], "cats sleep"),
        (["Good morx", 5000, ["Backspace"], "ning, you."], "Good morning, you."),
        (["It is $42.", 5000, "50 now"], "It is $42.50 now"),
        (["Again. Again. Again."], "Again. Again. Again."),
        (["你好。再见", 5000, "吧"], "你好。再见吧"),
    ]
    script, box = start_typing(page, server), page.get_by_label("Text to speak")
    act(page, "Go", ["Enter"])
    sent_until(page, script, "flush")
    for actions, expected in cases:
        script.received.clear()
        act(page, *actions, ["Enter"])
        assert "".join(sent_until(page, script, "flush")) == f"{expected}\nflush"
        expect(box).to_have_value("")
    assert page.locator("#transcript").text_content() == "".join(f"{text}\n" for text in ["Go", *[x for _, x in cases]])


def test_a_sentence_is_spoken_after_a_pause_and_an_unfinished_word_stays_in_the_box(page, server):
    script = start_typing(page, server)
    act(page, "Come in.")
    sent_until(page, script, "text")
    act(page, 700, "And th", 10_000)
    assert sent_until(page, script, "end") == ["start", "Come ", "in. ", "flush", "And ", "end"]
    expect(page.get_by_label("Text to speak")).to_have_value("th")


def test_a_change_of_voice_loses_no_word_and_cuts_off_no_audio(page, server):
    script = start_typing(page, server, [TONE[:2400].tobytes()])
    act(page, "one two")
    sent_until(page, script, "text")
    page.locator("select").select_option("slow")
    page.get_by_label("Text to speak").focus()
    act(page, ["End"], " three four")
    assert sent_until(page, script, "end") == ["start", "one ", "end"]
    script.send("done", id=1, reason="stop")
    assert sent_until(page, script, "text", 2)[3:] == ["start", "two three "]
    assert script.received[3]["voice"] == "slow"


def test_the_sample_is_put_aside_while_typing_and_stop_leaves_unsent_words_in_the_box(page, server):
    script, box = start_typing(page, server), page.get_by_label("Text to speak")
    expect(box).to_have_value("")
    act(page, "one two")
    sent_until(page, script, "text")
    act(page, ["Escape"], 10_000)
    expect(box).to_have_value("two")
    box.fill("")
    page.get_by_label("All at once").check()
    assert box.input_value().startswith("Hello!")


def test_a_word_that_the_model_cannot_read_costs_only_that_word_and_its_error_stays(page):
    with fake_server(info=NANO_LIKE) as server:
        visit(page, server)
        page.get_by_label("As you type").check()
        page.get_by_label("Text to speak").focus()
        act(page, "Say Привет to them.", ["Enter"])
        expect(page.locator(".heard")).to_have_text(["Say", "to", "them."])
        expect(page.locator("#notice")).to_contain_text("“Привет” was left out")
        expect(page.locator("#notice")).to_be_visible()


def test_a_demand_for_the_key_takes_neither_the_focus_nor_the_words(page):
    with fake_server(api_keys=["key"]) as server:
        page.goto(server.url)
        expect(page.locator("#status")).to_contain_text("needs an API key")
        page.get_by_label("As you type").check()
        (box := page.get_by_label("Text to speak")).focus()
        with page.expect_response("**/v1/audio/voices"):
            act(page, "one two")
        expect(page.locator("#status")).to_contain_text("needs an API key")
        act(page, " three")
        expect(box).to_have_value("one two three")
