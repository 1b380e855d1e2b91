"""Makes valid JSON of what common encoders write and msgspec will not read."""

import json

# Parsing a longer message twice would hold up other clients.
MAX_MENDED_CHARS = 1 << 16


def mend(message: str | bytes) -> str | None:
    """None if it is beyond mending.

    Half an emoji, left where a token ended, is dropped so that the token's words are kept. NaN and the infinities
    become a number beyond every range, to be refused by their field's name.
    """
    if len(message) > MAX_MENDED_CHARS:
        return None
    try:
        fields = json.loads(message if isinstance(message, str) else message.decode(), parse_constant=lambda _: 1e308)
        return json.dumps(fields, ensure_ascii=False).encode(errors="ignore").decode()
    except (ValueError, RecursionError):
        return None
