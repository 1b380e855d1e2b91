"""The inline tags that users may type. Every other special token in their text stays text."""

# These set the delivery of a whole segment, and belong at its start.
LEADING = {
    "emotion": "elation amusement enthusiasm determination pride contentment affection relief contemplation confusion "
    "surprise awe longing arousal anger fear disgust bitterness sadness shame helplessness",
    "style": "singing shouting whispering",
    "prosody": "speed_very_slow speed_slow speed_fast speed_very_fast pitch_low pitch_high expressive_high "
    "expressive_low",
}
IN_PLACE = {
    "sfx": "cough laughter crying screaming burping humming sigh sniff sneeze",
    "prosody": "pause long_pause",
}


def _expression(*tables: dict[str, str]) -> str:
    kinds = (f"{kind}:(?:{'|'.join(values.split())})" for table in tables for kind, values in table.items())
    return rf"<\|(?:{'|'.join(kinds)})\|>"


TAGS, LEADING_TAGS = _expression(LEADING, IN_PLACE), _expression(LEADING)
