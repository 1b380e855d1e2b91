"""The SDK for a streamtts server. The names here, in `messages` and in `sync` are public; the rest are not."""

from streamtts_client import sync
from streamtts_client._client import Client, attach
from streamtts_client._errors import (
    AuthenticationError,
    ConnectionLostError,
    InvalidRequestError,
    OverloadedError,
    SynthesisError,
    TTSError,
)
from streamtts_client._session import Event, Transport
from streamtts_client._socket import connect
from streamtts_client._turn import Turn
from streamtts_client._voices import Voice, Voices
from streamtts_client._wav import WavWriter
from streamtts_client.messages import Reference, Word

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
    "Transport",
    "Turn",
    "Voice",
    "Voices",
    "WavWriter",
    "Word",
    "attach",
    "connect",
    "sync",
]
