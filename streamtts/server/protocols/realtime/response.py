"""One response: a turn's events, as the Realtime API's."""

import secrets
from collections.abc import Iterator

from streamtts.link.errors import SpeechError
from streamtts.server.protocols.bodies import silence
from streamtts.server.protocols.connection import to_json
from streamtts.server.protocols.realtime.fields import Settings, Voicing
from streamtts.server.protocols.vendors import USAGE, plain_words
from streamtts.server.responses import openai_error
from streamtts.session.playout import Event
from streamtts.session.turn import Turn
from streamtts_client.messages import SAMPLE_BYTES, Done, Error, Words

# By the reason of a `Done`: the status, and its own reason.
STATUSES = {
    "stop": ("completed", None),
    "length": ("incomplete", "max_output_tokens"),
    "cancelled": ("cancelled", "client_cancelled"),
}


def new_id(kind: str) -> str:
    return f"{kind}_{secrets.token_hex(12)}"


def server_event(kind: str, **fields: object) -> str:
    return to_json({"type": kind, "event_id": new_id("event"), **fields})


class Response:
    turn: Turn

    def __init__(self, settings: Settings, voicing: Voicing) -> None:
        self.id, self.item_id, self.sent_ms = new_id("resp"), new_id("item"), 0.0
        self._metadata, self._voicing = settings.metadata, voicing
        self._bytes_per_ms = voicing.format.output.sample_rate * SAMPLE_BYTES[voicing.format.output.encoding] / 1000
        self._transcript: list[str] = []

    def opening(self) -> Iterator[str]:
        yield server_event("response.created", response=self._response("in_progress", None, []))
        yield self._of_item("response.output_item.added", item=self._item("in_progress", []))
        yield self._of_part("response.content_part.added", part={"type": "audio", "transcript": ""})

    def to(self, event: Event) -> Iterator[str]:
        match event:
            case bytes():
                self.sent_ms += len(event) / self._bytes_per_ms
                yield self._of_part("response.output_audio.delta", delta=event)
            case Words() if words := plain_words(event):
                self._transcript.append(" " * bool(self._transcript) + " ".join(word.text for word in words))
                yield self._of_part("response.output_audio_transcript.delta", delta=self._transcript[-1])
            case Done():
                if event.reason == "stop" and not self.sent_ms:
                    yield from self.to(silence(self.turn.started))
                status, reason = STATUSES[event.reason]
                yield from self._closing(status, {"type": status, "reason": reason} if reason else None)
            case Error():
                details = {"type": "failed", "error": openai_error(SpeechError(event.code, event.message))}
                yield from self._closing("failed", details)

    def _closing(self, status: str, details: object) -> Iterator[str]:
        transcript = "".join(self._transcript)
        content = [{"type": "output_audio", "transcript": transcript}]
        item = self._item("completed" if status == "completed" else "incomplete", content)
        yield self._of_part("response.output_audio.done")
        yield self._of_part("response.output_audio_transcript.done", transcript=transcript)
        yield self._of_part("response.content_part.done", part={"type": "audio", "transcript": transcript})
        yield self._of_item("response.output_item.done", item=item)
        yield server_event("response.done", response=self._response(status, details, [item]) | {"usage": USAGE})

    def _of_item(self, kind: str, **fields: object) -> str:
        return server_event(kind, response_id=self.id, output_index=0, **fields)

    def _of_part(self, kind: str, **fields: object) -> str:
        return self._of_item(kind, item_id=self.item_id, content_index=0, **fields)

    def _item(self, status: str, content: object) -> dict[str, object]:
        kind = {"object": "realtime.item", "type": "message", "role": "assistant"}
        return {"id": self.item_id, **kind, "status": status, "content": content}

    def _response(self, status: str, details: object, output: object) -> dict[str, object]:
        sound = {"output_modalities": ["audio"], "audio": self._voicing.shown}
        state = {"status": status, "status_details": details, "output": output}
        return {"id": self.id, "object": "realtime.response", **state, **sound, "metadata": self._metadata}
