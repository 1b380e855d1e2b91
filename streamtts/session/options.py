"""A turn's options, which every protocol fills in from its own fields."""

from msgspec import Struct, field

from streamtts_client.messages import Encoding, Priority, Reference


class TurnOptions(Struct, frozen=True, kw_only=True):
    """Ranges are the protocols' to check, as decoding does. None takes the model's value, or a random seed."""

    # Repeated in each of the turn's events.
    id: int = 0
    voice: str = "default"
    reference: Reference | None = None
    description: str = ""
    language: str | None = None
    pronunciations: dict[str, str] = field(default_factory=dict)
    # The model gets English numbers, dates and units as words, as one that reads only letters always does.
    spell_out: bool = False
    sample_rate: int | None = None
    encoding: Encoding = "pcm_s16le"
    speed: float = 1.0
    volume: float = 1.0
    seed: int | None = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    paced: bool = False
    logprobs: bool = False
    priority: Priority = "live"
    word_times: bool = True
    # More than one is for a turn that has the engine to itself: the others take no seat.
    segments_at_once: int = 1
    # How long text with no boundary waits for more. None takes `timeouts.text_wait_s`.
    text_wait_s: float | None = None
    # It carries on a reply that has been heard, so it goes ahead of new turns.
    is_sequel: bool = False
    # Of the API key that opened the turn; "" if it has no name, or the server has no keys.
    key_name: str = ""
    # "" has one made up.
    request_id: str = ""

    @property
    def is_background(self) -> bool:
        return self.priority == "background"
