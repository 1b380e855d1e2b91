from harness import FOLDER, KEY, URL, report

# isort: split
import cartesia
import elevenlabs

clip = FOLDER / "clip.wav"
eleven = elevenlabs.ElevenLabs(base_url=URL, api_key=KEY)
with clip.open("rb") as file:
    text = {"additional_body_parameters": {"text": "Hello."}}
    first = eleven.voices.ivc.create(name="My Voice", files=[file], request_options=text).voice_id
client = cartesia.Cartesia(api_key=KEY, base_url=URL)
second = client.voices.clone(clip=clip, name="Another", language="en", extra_body={"text": "Hello."}).id

lines = [elevenlabs.DialogueInput(text="Hello.", voice_id=voice) for voice in (first, second)]
dialogue = eleven.text_to_dialogue.convert_with_timestamps(inputs=lines)
names = [eleven.voices.get(first).name, client.voices.get(second).name]
eleven.voices.delete(first)
client.voices.delete(second)
report(
    names=names,
    spoke=[segment.voice_id for segment in dialogue.voice_segments] == [first, second],
    left=[voice.voice_id for voice in eleven.voices.search().voices],
    speed=eleven.voices.settings.get("JBFqnCBsd6RMkjVDRZzb").speed,
)
