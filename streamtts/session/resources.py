"""What all of a front's turns share."""

import asyncio
import os
import time
from collections.abc import Callable
from pathlib import Path

from streamtts.config import Config
from streamtts.config.keys import shares
from streamtts.link.client import Link
from streamtts.link.speech import ModelInfo
from streamtts.session.budget import BYTES_PER_CHAR, Budget
from streamtts.session.reports import Reporter
from streamtts.session.text.pronunciations import Lexicon
from streamtts.session.voices.library import VoiceLibrary

# How long the loop rests between two bouts of work that make no audio.
REST_S = 0.001
# Past its first megabyte, a message or a body is taken in with rests: about 50 MB a second for all of them together.
UNPACED_BYTES, BYTES_PER_REST = 1 << 20, 64 << 10


class Resources:
    def __init__(self, config: Config, link: Link, clock: Callable[[], float] = time.monotonic) -> None:
        limits = config.limits
        self.link, self.now_s, self.reporter = link, clock, Reporter(link.send)
        self.live_text = config.live_text if self.info.live_text else "never"
        self.voices = VoiceLibrary(
            link,
            Path(os.path.expanduser(config.voice_dir)),
            config.voice_aliases,
            max_voices=limits.voices,
            max_reference_s=limits.reference_s,
            trims=config.trims_silence,
        )
        # The largest request that the other limits allow must fit: its body, and its turn's text and clip.
        largest_bytes = 2 * max(limits.upload_bytes, limits.message_bytes) + BYTES_PER_CHAR * limits.text_chars
        input_bytes = max(limits.total_input_bytes, largest_bytes)
        self.input = Budget("limits.total_input_bytes", input_bytes, largest_bytes, link.send)
        self.unsent = Budget("limits.total_unsent_bytes", limits.total_unsent_bytes, 0, link.send)
        self._resting = asyncio.Lock()
        self.configure(config)

    @property
    def info(self) -> ModelInfo:
        return self.link.description.info

    def configure(self, config: Config) -> None:
        """Takes the keys that a reload may change."""
        self.config, self.lexicon, self.voices.aliases = config, Lexicon(config.pronunciations), config.voice_aliases
        self.input.shares = self.unsent.shares = shares(config, self.link.description.seats)

    async def rest(self) -> None:
        """For work that no seat bounds. Its turns go one at a time, so any number of them delay others as one does."""
        async with self._resting:
            await asyncio.sleep(REST_S)
