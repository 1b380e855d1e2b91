"""A model family is a language model, a codec and a cloner. None of them sees a socket or a scheduler."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from streamtts.link.speech import ModelInfo, Sampling, VoicePrompt, text_weight
from streamtts.models.adapter import Adapter
from streamtts.models.checkpoint import Checkpoint
from streamtts.models.layers.conv import Chunk, Signal
from streamtts.models.layers.transformer import Transformer
from streamtts.models.prompt import Prompt
from streamtts.ops.clips import RunClip, as_is
from streamtts.ops.device import upload


class Rows(NamedTuple):
    """What a step knows of each request in its batch. Everything is on the device, one entry a row."""

    steps: Tensor  # int64; 0 for the step that ends the prefill
    state: Tensor  # int64 [rows, state_width]: what the last step returned, or zeros at step 0
    uniform: Tensor  # float32 [rows, draws] in (0, 1), addressed by seed, segment and step: the only randomness
    temperature: Tensor
    top_k: Tensor  # float32, like the other two; 0 filters nothing
    top_p: Tensor
    # Speech may not end before this step, which takes the last of its live text.
    text_steps: Tensor | int = 0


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


class LanguageModel(ABC):
    """Makes one frame a step. The engine captures `embed`, `forward` and `step` in graphs, so none may sync."""

    # The transformers whose KV the backbone keeps, and the positions that a request may fill.
    stacks: Sequence[Transformer]
    context: int
    prompt_columns: int
    input_width: int
    hidden_width: int
    state_width: int = 0
    # Random numbers for a row in each step.
    draws: int
    # Steps before the first valid frame.
    delay_steps: int = 0
    # The rows of a step on a large card. More would make a step longer, and hardly any more audio in a second.
    full_batch: int = 512
    sampling: Sampling
    # Attributes that take and give tensors only, to compile at `compile_level: partial`.
    compile_targets: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def prompt(self, text: str, voice: VoicePrompt | None, description: str, language: str | None = None) -> Prompt:
        """Runs on the event loop, so host work only. `language` is a BCP 47 tag, which a model is free to ignore."""

    def live_prompt(
        self, text: str, voice: VoicePrompt | None, description: str, language: str | None, *, is_growing: bool
    ) -> Prompt | None:
        """For a family whose info has `live_text`. None while a growing text is too short to start on.

        As the text grows, the prompt's `tokens` stay the same and its `live_ids` only get longer.
        """
        raise NotImplementedError

    @abstractmethod
    def embed(self, tokens: Tensor) -> Tensor:
        """Rows of `Prompt.tokens`, from any prompts, to inputs [positions, input_width]. Padding rows are zeros."""

    def embed_vectors(self, vectors: np.ndarray) -> Tensor:
        """`Prompt.vectors` to [vectors, input_width]. It runs outside the graphs."""
        return upload(vectors.copy(), self.stacks[0].rope.device)

    def forward(self, x: Tensor, text: Tensor, stacks: Sequence[Callable[[Tensor], Tensor]]) -> Tensor:
        """Inputs to hidden states [tokens, hidden_width], for prompt and generated positions of many requests.

        `text` is int32 [tokens]: the id of live text that comes with each, or IN_PROMPT or NO_TEXT.
        """
        return stacks[0](x)

    @abstractmethod
    def step(self, hidden: Tensor, rows: Rows) -> Step:
        """A pure function of tensors. It is also given padding rows, and rows past their end."""


class Codec(ABC):
    """Turns frames into audio."""

    samples_per_frame: int
    frame_shape: tuple[int, ...]
    frame_dtype: torch.dtype = torch.int64  # or float32, for latents
    # How many times it is given a segment's last frame again, to look ahead at. Their audio is dropped.
    tail_frames: int = 0
    # If prompts have a `lead_in`: for how many voices the vocoder keeps the codec's state after it.
    primed_voices: int = 0

    @abstractmethod
    def decode(self, frames: Tensor, chunk: Chunk | None = None) -> Signal:
        """Frames [rows, time, *frame_shape] to samples [rows, time * samples_per_frame, 1], with no host sync."""


class Cloner(ABC):
    """Turns a clip into a voice. Samples are float32 [time] on the host, and `run` does the device's part."""

    @abstractmethod
    def clone(self, samples: Tensor, run: RunClip = as_is) -> VoicePrompt:
        """From a clip at `info.reference_sample_rate`. The caller adds the transcript."""

    def adopt(self, speech: VoicePrompt, samples: Tensor, run: RunClip = as_is) -> VoicePrompt:
        """The default voice, from the text, frames and samples of a segment that the model has spoken."""
        return speech


class Family(ABC):
    hub_ids: ClassVar[tuple[str, ...]] = ()
    # What to download besides config.json and the model's safetensors.
    files: ClassVar[tuple[str, ...]] = ("tokenizer.json",)
    # Logged at load: any limit that the weights' licence sets.
    licence_notice: ClassVar[str] = ""
    # What to download with an adapter, if it has them.
    adapter_files: ClassVar[tuple[str, ...]] = ()
    # Set by a family that takes no adapters: what to do instead.
    adapter_advice: ClassVar[str] = ""
    overflows_float16: ClassVar[bool] = False

    lm: LanguageModel
    codec: Codec
    cloner: Cloner | None = None
    info: ModelInfo
    voices: dict[str, VoicePrompt]

    @abstractmethod
    def __init__(self, checkpoint: Checkpoint) -> None:
        """Takes every tensor from the checkpoint. Must work on the meta device."""

    @staticmethod
    @abstractmethod
    def matches(config: dict[str, Any]) -> bool:
        """Whether this config.json is the family's."""

    @staticmethod
    def released_config(hub_id: str) -> dict[str, Any]:
        """The config.json of one of `hub_ids`, so that random weights need no download."""
        raise NotImplementedError

    @staticmethod
    def adapt(adapter: Adapter, config: dict[str, Any]) -> dict[str, Any]:
        """Gives an adapter's changes the checkpoint's names, and returns the config that the tuned model has."""
        return config

    def load_codec(self, checkpoint: Checkpoint) -> Codec:
        """In the checkpoint's `codec_dtype`. It is called again, with float32, if float16 overflows."""
        raise NotImplementedError

    def max_frames(self, text: str) -> int:
        """Well above what a slow speaker needs."""
        return int((3 + 0.16 * text_weight(text)) * self.frames_per_second)

    @property
    def frames_per_second(self) -> float:
        return self.info.sample_rate / self.codec.samples_per_frame
