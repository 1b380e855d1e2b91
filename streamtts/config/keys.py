"""The API keys in a config, and each one's share of the limits."""

import os

from streamtts.config.server import ApiKey, Config

# Of what the other keys leave of a limit, the parts that one key may hold.
LEAST_SHARE, MOST_SHARE = 1 / 16, 3 / 4


def api_keys(config: Config) -> list[ApiKey]:
    entries = [*config.api_keys, os.environ.get("STREAMTTS_API_KEY", "").strip()]
    return [ApiKey(name="", key=entry, manage=True) if isinstance(entry, str) else entry for entry in entries if entry]


def shares(config: Config, seats: int) -> dict[str, float]:
    """By name, so the keys with none are one. A key that has the server to itself is left out, as it may hold all."""
    turns = {key.name: key.turns or seats for key in api_keys(config)}
    clamped = {name: min(max(count / seats, LEAST_SHARE), MOST_SHARE) for name, count in turns.items()}
    return clamped if len(clamped) > 1 else {}
