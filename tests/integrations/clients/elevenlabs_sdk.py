import base64

from harness import ELEVENLABS_VOICE, FOLDER, KEY, TEXTS, URL, report, save_pcm, tokens

# isort: split
from elevenlabs import ElevenLabs, VoiceSettings, save
from elevenlabs.core import ApiError

client = ElevenLabs(base_url=URL, api_key=KEY)
speech = client.text_to_speech
request = {"voice_id": ELEVENLABS_VOICE, "model_id": "eleven_flash_v2_5"}

save(speech.convert(text=TEXTS[0], **request), FOLDER / "0.mp3")
save(speech.stream(text=TEXTS[1], output_format="opus_48000_64", language_code="en", **request), FOLDER / "1.opus")

whole = speech.convert_with_timestamps(text=TEXTS[2], output_format="wav_32000", **request)
(FOLDER / "2.wav").write_bytes(base64.b64decode(whole.audio_base_64))
chunks = list(speech.stream_with_timestamps(text=TEXTS[3], output_format="pcm_16000", **request))
save_pcm(3, b"".join(base64.b64decode(chunk.audio_base_64) for chunk in chunks), 16000)
timed = [whole.alignment.characters, [c for chunk in chunks if chunk.alignment for c in chunk.alignment.characters]]

save(speech.convert_realtime(text=tokens(TEXTS[4]), **request), FOLDER / "4.mp3")
settings = VoiceSettings(stability=0.5, similarity_boost=0.8, speed=1.1)
pcm = speech.convert_realtime(text=tokens(TEXTS[5]), output_format="pcm_24000", voice_settings=settings, **request)
save_pcm(5, b"".join(pcm), 24000)

refusals = []
try:
    list(speech.convert("nobody", text="Hello."))
except ApiError as error:
    refusals.append(error.body["detail"]["status"])
try:
    list(speech.convert_realtime("nobody", text=["Hello."]))
except ApiError as error:
    # The SDK gives the last message if it has read it, and else the reason for the close.
    refusals.append(error.body["error"] if isinstance(error.body, dict) else error.body)

lists = [client.voices.search(), client.voices.get_all()]
report(
    characters=["".join(characters) for characters in timed],
    voices=[[voice.voice_id for voice in listed.voices] for listed in lists],
    refusals=refusals,
)
