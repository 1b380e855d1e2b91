"""The server's config keys, on top of the pipeline's."""

from typing import Annotated

import msgspec
from msgspec import Meta

from streamtts.config.pipeline import Count, Name, PipelineConfig, Positive, Section
from streamtts_client.messages import Phrase, Priority, Pronunciation

ORIGIN_FORM = 'an origin such as https://app.example, in lower case with no path, or "*"'
HOSTNAME_FORM = 'a host name with no port, such as tts.example, "*.example" or "*"'
Bytes = Annotated[int, Meta(ge=1, le=1 << 48)]
Origin = Annotated[str, Meta(pattern=r"^(\*|null|[a-z][a-z0-9+.-]*://[^/\sA-Z]+)$", description=ORIGIN_FORM)]
Hostname = Annotated[str, Meta(pattern=r"^(\*|(\*\.)?[A-Za-z0-9_.-]+)$", description=HOSTNAME_FORM)]
KeyName = Annotated[str, Meta(pattern=r"^[\w.@-]{1,64}\Z", description="up to 64 letters, digits or any of . _ @ -")]


class ApiKey(Section, frozen=True, kw_only=True):
    # Labels the key's turns in logs and metrics.
    name: KeyName
    key: Name
    # May add and delete voices.
    manage: bool = False
    # The most turns that it may have speaking or queued. None sets no cap of its own.
    turns: Count | None = None
    # With "background", every turn of the key is a background turn.
    priority: Priority = "live"


class Limits(Section, frozen=True, kw_only=True):
    # Turns speaking at once. None takes what the device can keep gapless.
    turns: Count | None = None
    # Turns waiting for one of those places. None takes as many as `turns`.
    queued_turns: Annotated[int, Meta(ge=0, le=1 << 31)] | None = None
    # Turns of any kind, the idle ones too.
    open_turns: Count = 4096
    turns_per_socket: Count = 512
    sockets: Count = 4096
    message_bytes: Count = 16 << 20
    upload_bytes: Count = 32 << 20
    # Sums over all clients: of text, clips and bodies that are held, and of audio that is not yet read.
    total_input_bytes: Bytes = 512 << 20
    total_unsent_bytes: Bytes = 2 << 30
    text_chars: Count = 2_000_000
    description_chars: Count = 2000
    reference_s: Positive = 60.0
    voices: Count = 1000
    # A turn holds its next segment while this much audio is unsent, or, if paced, not yet played.
    unsent_audio_s: Positive = 10.0
    paced_lead_s: Positive = 2.0
    silence_s: Positive = 4.0


class Timeouts(Section, frozen=True, kw_only=True):
    # Pipecat gives up after 3 s without audio, and these two may both come before the first.
    text_wait_s: Positive = 1.0
    queue_s: Positive = 1.0
    turn_idle_s: Positive = 120.0
    socket_idle_s: Positive = 600.0
    stall_s: Positive = 30.0
    drain_s: Positive = 25.0
    # Longer than clients and load balancers keep a connection, so that it is never closed under a request.
    keep_alive_s: Positive = 130.0
    frozen_s: Positive = 10.0


class Config(PipelineConfig, frozen=True, kw_only=True):
    host: Name = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = 8000
    # Processes for sockets and sessions. None takes 0 on one CPU device, and otherwise follows the cores.
    fronts: Annotated[int, Meta(ge=0, le=64)] | None = None
    # PEM files. The key may be in the certificate's file.
    tls_cert: Name | None = None
    tls_key: Name | None = None
    # A plain string is a key with no name, which may do everything.
    api_keys: tuple[Name | ApiKey, ...] = ()
    allowed_origins: tuple[Origin, ...] = ()
    allowed_hosts: tuple[Hostname, ...] = ()
    voice_dir: Name = "~/.local/share/streamtts/voices"
    voice_aliases: dict[Name, Name] = msgspec.field(default_factory=dict)
    pronunciations: dict[Phrase, Pronunciation] = msgspec.field(default_factory=dict)
    limits: Limits = Limits()
    timeouts: Timeouts = Timeouts()
