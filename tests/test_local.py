from streamtts.config import load_config
from streamtts.contract.options import TurnOptions
from streamtts.local import speak_locally
from streamtts_client.messages import Done, Words


async def test_a_turn_in_this_process_is_held_to_no_limit_on_text(tmp_path):
    config = load_config(None, {"voice_dir": str(tmp_path), "limits.text_chars": 5})
    async with speak_locally(config, TurnOptions(), "Good morning. Come in.") as turn:
        *events, done = [event async for event in turn]
    words = [word.text for event in events if isinstance(event, Words) for word in event.words]
    audio = b"".join(event for event in events if isinstance(event, bytes))
    assert words == ["Good", "morning.", "Come", "in."]
    assert done == Done(0, "stop", len(audio) / 2 / turn.started.sample_rate, done.engine_seconds)
