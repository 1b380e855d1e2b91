"""What all of a front's turns share."""

import asyncio
import os
import time
from collections.abc import Callable
from pathlib import Path

from streamtts.config import Config
from streamtts.link.client import Link
from streamtts.session.budget import BYTES_PER_CHAR, Budget
from streamtts.session.text.pronunciations import Lexicon
from streamtts.session.voices.library import VoiceLibrary

# How long the loop rests between two bouts of work that make no audio.
REST_S = 0.001


class Resources:
    def __init__(
        self, config: Config, link: Link, fronts: int = 1, clock: Callable[[], float] = time.monotonic
    ) -> None:
        """Each of several `fronts` keeps to an equal part of the budgets of memory."""
        limits = config.limits
        self.config, self.link, self.info, self.now_s = config, link, link.description.info, clock
        self.live_text = config.live_text if self.info.live_text else "never"
        self.voices = VoiceLibrary(
            link,
            Path(os.path.expanduser(config.voice_dir)),
            config.voice_aliases,
            max_voices=limits.voices,
            max_reference_s=limits.reference_s,
            trims=config.trims_silence,
        )
        self.lexicon = Lexicon(config.pronunciations)
        # The largest request that the other limits allow must fit: its body, and its turn's text and clip.
        largest_bytes = 2 * max(limits.upload_bytes, limits.message_bytes) + BYTES_PER_CHAR * limits.text_chars
        self.input = Budget(max(limits.total_input_bytes // fronts, largest_bytes), "limits.total_input_bytes")
        self.unsent = Budget(limits.total_unsent_bytes // fronts, "limits.total_unsent_bytes")
        self._resting = asyncio.Lock()

    async def rest(self) -> None:
        """For work that no seat bounds. Its turns go one at a time, so any number of them delay others as one does."""
        async with self._resting:
            await asyncio.sleep(REST_S)
