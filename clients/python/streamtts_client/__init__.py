"""The SDK for a streamtts server. The names here, in `messages` and in `sync` are public; the rest are not."""

from streamtts_client._client import Client
from streamtts_client._errors import (
    AuthenticationError,
    ConnectionLostError,
    InvalidRequestError,
    OverloadedError,
    SynthesisError,
    TTSError,
)
from streamtts_client._socket import connect
from streamtts_client._turn import Event, Turn
from streamtts_client._voices import Voice, Voices
from streamtts_client._wav import WavWriter
from streamtts_client.messages import Reference, Word

# isort: split
from streamtts_client import sync  # last, as it uses the names above

__all__ = [
    "AuthenticationError",
    "Client",
    "ConnectionLostError",
    "Event",
    "InvalidRequestError",
    "OverloadedError",
    "Reference",
    "SynthesisError",
    "TTSError",
    "Turn",
    "Voice",
    "Voices",
    "WavWriter",
    "Word",
    "connect",
    "sync",
]
