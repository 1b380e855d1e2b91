"""What the engine and the vocoder ask of a model family. A family never sees a socket or a scheduler."""

from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
import torch
from msgspec import Struct
from torch import Tensor

from streamtts.link.speech import ModelInfo, VoicePrompt
from streamtts.models.checkpoint import Checkpoint
from streamtts.models.layers.conv import Chunk, Signal
from streamtts.models.layers.transformer import Transformer
from streamtts.ops.clips import RunClip, as_is
from streamtts.ops.device import upload

# In a prompt's ids, the place of one reference frame.
AUDIO = -1


class Prompt(Struct, frozen=True):
    """Host data. `frames` fill the AUDIO places of `ids` in order; the first `prefix` ids depend on the voice alone."""

    ids: list[int]
    frames: np.ndarray | None = None
    prefix: int = 0
    # Where a position is the sum of two embeddings: the second one's id, for each of `ids`.
    second_ids: list[int] | None = None
    # A `VoicePrompt`'s speaker vector, which the prefix holds.
    vector: np.ndarray | None = None
    # Frames that the speech carries on from. The codec decodes them first, and their audio is dropped.
    lead_in: np.ndarray | None = None
    # For word times: the place in `ids` where the text to speak starts, and for each of its tokens, how many of the
    # text's characters have been covered by that token's end.
    text_start: int = 0
    text_ends: Sequence[int] = ()

    @property
    def prefix_key(self) -> bytes:
        ids = self.ids[: self.prefix]
        frames = b"" if self.frames is None else self.frames[: ids.count(AUDIO)].tobytes()
        vector = b"" if self.vector is None else self.vector.tobytes()
        return array("i", [len(ids), *ids, *(self.second_ids or [])[: self.prefix]]).tobytes() + frames + vector

    def codes(self, start: int, books: int) -> np.ndarray:
        """Int64 [positions, 1 + books] from `start` on: each id, and its frame, or zeros at a text position."""
        codes = np.full((len(self.ids) - start, 1 + books), 0, np.int64)
        codes[:, 0] = self.ids[start:]
        if self.frames is not None:
            places = [place for place, token in enumerate(self.ids[start:]) if token == AUDIO]
            for place, frame in zip(places, self.frames[len(self.frames) - len(places) :], strict=True):
                codes[place, 1:] = frame  # they are usually few, and indexing by an array would give up the GIL
        return codes


class Rows(NamedTuple):
    """What a step knows of each request in its batch. Everything is on the device, one entry a row."""

    steps: Tensor  # int64; 0 for the step that ends the prefill
    state: Tensor  # int64 [rows, state_width]: what the last step returned, or zeros at step 0
    uniform: Tensor  # float32 [rows, draws] in (0, 1), addressed by seed, segment and step: the only randomness
    temperature: Tensor
    top_k: Tensor  # float32, like the other two; 0 filters nothing
    top_p: Tensor


class Step(NamedTuple):
    frame: Tensor  # [rows, *frame_shape]; legal for the codec even where `done`
    valid: Tensor  # bool: the frame is audio
    done: Tensor  # bool: this is the request's last step
    next_input: Tensor  # [rows, input_width]
    state: Tensor
    # For `logprobs`: pairs of logits [rows, n, vocabulary] and the codes [rows, n] drawn from them.
    draws: Sequence[tuple[Tensor, Tensor]] = ()
    # Bool [rows, the codes of all draws]: the code was imposed, whatever its logits said. None if none ever is.
    forced: Tensor | None = None
    # One [rows] for each of `draws`, if they do not all use the request's temperature.
    temperatures: Sequence[Tensor] = ()


class Codec(Protocol):
    samples_per_frame: int

    def decode(self, frames: Tensor, chunk: Chunk | None = None) -> Signal:
        """Frames [rows, time, *frame_shape] to samples [rows, time * samples_per_frame, 1], with no host sync."""


class Family(ABC):
    hub_ids: ClassVar[tuple[str, ...]]
    # The released model's config.json, for random weights. A family of several overrides `released_config` instead.
    full_config: ClassVar[dict[str, Any]]
    tokenizer_files: ClassVar[tuple[str, ...]] = ("tokenizer.json",)
    # Files to download besides the config, the tokenizer's and the model's safetensors.
    extra_files: ClassVar[tuple[str, ...]] = ()
    # Methods that take and give tensors only, to compile at `compile_level: partial`.
    compile_targets: ClassVar[tuple[str, ...]] = ()
    # Whether the default voice, which the model records at start-up, is given with what it says.
    default_has_transcript: ClassVar[bool] = True

    info: ModelInfo
    # Logged at load: any limit that the weights' licence sets.
    licence_notice: str = ""
    voices: dict[str, VoicePrompt]
    temperature: float
    top_k: int
    top_p: float

    # The transformers whose KV the backbone keeps, and the positions that a request may fill.
    stacks: Sequence[Transformer]
    context: int
    input_width: int
    hidden_width: int
    state_width: int = 0
    draws: int
    # Steps before the first valid frame.
    delay_steps: int = 0
    frame_shape: tuple[int, ...]
    frame_dtype: torch.dtype  # int64 for codes, float32 for latents
    codec: Codec
    # How many times the codec is given a segment's last frame again, to look ahead at. Their audio is dropped.
    tail_frames: int = 0
    # If prompts have a `lead_in`: for how many voices the vocoder keeps the codec's state after it.
    primed_voices: int = 0
    # Whether the default voice is encoded from its take's audio, so that `prepare_clip` applies to it too.
    encodes_default: bool = False
    # If a position's input depends only on its row of `Prompt.codes`: from such rows to inputs, with no host sync.
    # The engine then embeds all the prompts of a step at once, in a graph.
    embed_codes: Callable[[Tensor], Tensor] | None = None
    # Takes a clip as `encode` does, and gives the vector of a VoicePrompt. It must take the codec's sample rate.
    speaker_encoder: Callable[[Tensor, RunClip], Tensor] | None = None

    @abstractmethod
    def __init__(self, checkpoint: Checkpoint) -> None:
        """Takes every tensor from the checkpoint. Must work on the meta device."""

    @staticmethod
    @abstractmethod
    def matches(config: dict[str, Any]) -> bool:
        """Whether this config.json is the family's."""

    @classmethod
    def released_config(cls, hub_id: str) -> dict[str, Any]:
        return cls.full_config

    @abstractmethod
    def prompt(self, text: str, reference: VoicePrompt | None, description: str, language: str | None = None) -> Prompt:
        """Runs on the event loop, so host work only. `language` is a BCP 47 tag, which a model is free to ignore."""

    def embed(self, prompt: Prompt, start: int) -> Tensor:
        """Inputs [positions, input_width] for the prompt from `start` on, with no host sync.

        A family overrides this, unless it has `embed_codes`.
        """
        assert self.embed_codes
        return self.embed_codes(upload(prompt.codes(start, *self.frame_shape), self.stacks[0].rope.device))

    def forward(self, x: Tensor, stacks: Sequence[Callable[[Tensor], Tensor]]) -> Tensor:
        """Inputs to hidden states [tokens, hidden_width], for prompt and generated positions of many requests."""
        return stacks[0](x)

    @abstractmethod
    def step(self, hidden: Tensor, rows: Rows) -> Step:
        """A pure function of tensors, with no host sync. It is also given padding rows and rows past their end."""

    @abstractmethod
    def encode(self, samples: Tensor, run: RunClip = as_is) -> Tensor:
        """A float32 clip [time] at the reference rate to the frames of a VoicePrompt. `run` does the device's part."""

    def prepare_clip(self, samples: np.ndarray) -> np.ndarray:
        """What is done to every clip before it is encoded."""
        return samples

    def max_frames(self, text: str) -> int:
        """Well above what a slow speaker needs. Bytes stand for length, as a CJK character is a whole syllable."""
        seconds = 3 + 0.16 * (len(text.encode()) + 3 * sum(map(str.isdigit, text)))
        return int(seconds * self.frames_per_second)

    @property
    def frames_per_second(self) -> float:
        return self.info.sample_rate / self.codec.samples_per_frame
