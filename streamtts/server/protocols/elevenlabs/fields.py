"""What a request says, over HTTP and on a socket alike."""

from typing import Any

import msgspec
from starlette.requests import HTTPConnection

from streamtts.link.errors import SpeechError
from streamtts.server.protocols.connection import POLICY_VIOLATION, to_json
from streamtts.server.protocols.reading import one_of
from streamtts.server.protocols.vendors import Output, VendorRequest, language_tag, log_ignored
from streamtts.session.options import TurnOptions
from streamtts_client.messages import Seed, Speed

_RATES = (8000, 16000, 22050, 24000, 32000, 44100, 48000)
_KBITS = (32, 64, 96, 128, 192)
OUTPUTS = {
    "mp3_22050_32": Output("mp3", 22050, bit_rate=32_000),
    "mp3_24000_48": Output("mp3", 24000, bit_rate=48_000),
    **{f"mp3_44100_{kbits}": Output("mp3", 44100, bit_rate=kbits * 1000) for kbits in _KBITS},
    **{f"opus_48000_{kbits}": Output("opus", 48000, bit_rate=kbits * 1000) for kbits in _KBITS},
    **{f"pcm_{rate}": Output("pcm", rate) for rate in _RATES},
    **{f"wav_{rate}": Output("wav", rate) for rate in _RATES},
    "ulaw_8000": Output("pcm", 8000, "mulaw"),
    "alaw_8000": Output("pcm", 8000, "alaw"),
}


class Query(msgspec.Struct):
    output_format: str = "mp3_44100_128"
    language_code: str | None = None
    seed: Seed | None = None
    apply_text_normalization: str | None = None
    # Every message is a whole sentence, to be spoken at once.
    auto_mode: bool = False
    sync_alignment: bool = False

    @property
    def output(self) -> Output:
        return OUTPUTS[one_of("output_format", self.output_format, OUTPUTS)]


class _VoiceSettings(msgspec.Struct):
    speed: Speed | None = None
    stability: Any = None
    similarity_boost: Any = None
    style: Any = None
    use_speaker_boost: Any = None


class Speech(VendorRequest, kw_only=True):
    text: str | None = None
    voice_settings: _VoiceSettings | None = None
    language_code: Any = None
    # "on", "off" or "auto". LiveKit always sends the last, which leaves it to the model. The SDK allows others too.
    apply_text_normalization: str | None = None
    apply_language_text_normalization: Any = None
    pronunciation_dictionary_locators: Any = None
    audio_effects: Any = None
    previous_text: Any = None
    next_text: Any = None

    def options(self, request: HTTPConnection, query: Query, *, word_times: bool) -> TurnOptions:
        log_ignored("elevenlabs", self.voice_settings, "stability", "similarity_boost", "style", "use_speaker_boost")
        log_ignored("elevenlabs", self, "apply_language_text_normalization", "pronunciation_dictionary_locators")
        log_ignored("elevenlabs", self, "audio_effects", "previous_text", "next_text")
        return self.turn_options(
            query.output,
            normalizes=(self.apply_text_normalization or query.apply_text_normalization) == "on",
            voice=request.path_params.get("voice_id"),
            speed=self.voice_settings and self.voice_settings.speed,
            language=language_tag(self.language_code or query.language_code),
            seed=query.seed,
            word_times=word_times,
            text_wait_s=0 if query.auto_mode else None,
        )


def error_message(context_id: str | None, error: SpeechError) -> str:
    return to_json({"error": error.code, "message": error.message, "code": POLICY_VIOLATION, "contextId": context_id})
