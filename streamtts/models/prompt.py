"""A segment's prompt, as a language model makes it and the engine takes it. Host data, and no torch."""

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from streamtts.link.speech import Layout

# In a list of ids, the place of one reference frame.
AUDIO = -1
# The text id that `LanguageModel.forward` gets at a prompt's positions, and at a frame that comes with no live text.
IN_PROMPT, NO_TEXT = -2, -1


class Prompt(Struct, frozen=True, kw_only=True):
    # Int64 [positions, prompt_columns], for `LanguageModel.embed`.
    tokens: np.ndarray
    # How many of the first positions depend on the voice alone. Segments share their KV.
    prefix: int = 0
    # Inputs that are not tokens, for `LanguageModel.embed_vectors`, and the position that each is added to.
    vectors: np.ndarray | None = None
    vector_positions: Sequence[int] = ()
    # Frames that the speech carries on from. The codec decodes them first, and their audio is dropped.
    lead_in: np.ndarray | None = None
    # For word times: the position where the text to speak starts, and for each of its tokens, how many of the text's
    # characters have been covered by that token's end.
    text_start: int = 0
    text_ends: Sequence[int] = ()
    layout: Layout = "whole"
    # Text that is not in `tokens`: one id goes in with each frame that is fed back.
    live_ids: Sequence[int] = ()

    @property
    def prefix_key(self) -> bytes:
        vectors = b"" if self.vectors is None else self.vectors[: self.vectors_before(self.prefix)].tobytes()
        return self.prefix.to_bytes(4) + self.tokens[: self.prefix].tobytes() + vectors

    def vectors_before(self, position: int) -> int:
        return bisect_left(self.vector_positions, position)


def with_frames(ids: list[int], frames: np.ndarray | None, books: int) -> np.ndarray:
    """Tokens [positions, 1 + books]: each id, then zeros, or a frame if the id is AUDIO. Those ids are neighbours."""
    tokens = np.zeros((len(ids), 1 + books), np.int64)
    tokens[:, 0] = ids
    if frames is not None and len(frames):
        tokens[ids.index(AUDIO) :][: len(frames), 1:] = frames
    return tokens
