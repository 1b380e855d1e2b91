"""The config keys that shape the pipeline. `server.py` adds the server's."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

Name = Annotated[str, Meta(min_length=1)]
Count = Annotated[int, Meta(ge=1, le=1 << 31)]
Positive = Annotated[float, Meta(gt=0, le=1e9)]
_DEVICE, _DEVICES = r"cpu|(cuda|npu)(:\d+)?", "cpu, cuda, cuda:N, npu, npu:N"
Device = Annotated[str, Meta(pattern=rf"^(auto|all|{_DEVICE})$", description=f"one of auto, all, {_DEVICES}")]
ListedDevice = Annotated[str, Meta(pattern=rf"^(auto|{_DEVICE})$", description=f"one of {_DEVICES}")]
Precision = Literal["auto", "float32", "bfloat16", "float16"]
WARMUPS = ("prefill_shapes", "voice_chat", "cloning")


class Section(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A group of config keys."""


class EngineConfig(Section, frozen=True, kw_only=True):
    dtype: Precision = "auto"
    fp8: bool = False
    # Segments decoded at once. None takes 16 on a CPU, 256 on an accelerator, and the model's `full_batch` in 40 GB.
    max_batch: Annotated[int, Meta(ge=1, le=1024)] | None = None
    # Prompt positions in one step. None takes two for each of `max_batch`, and at least 256.
    prefill_chunk: Annotated[int, Meta(ge=1, le=2048)] | None = None
    # None takes what memory is left, up to what a full batch can use.
    kv_positions: Count | None = None
    prefix_cache: bool = True
    # None takes it on an accelerator only: a CPU has nothing to overlap, and would hear each frame a step late.
    lookahead: bool | None = None

    def prefill_positions(self, rows: int) -> int:
        """Prompts must enter as fast as segments end, or a large batch stays empty while requests wait."""
        return self.prefill_chunk or max(256, 2 * rows)


class VocoderConfig(Section, frozen=True, kw_only=True):
    dtype: Precision = "auto"
    max_chunk_s: Annotated[float, Meta(gt=0, le=4)] | None = None
    # A stream with less audio than this left to play is decoded at once, however few its frames.
    low_lead_s: Positive = 0.12

    def longest_chunk_s(self, engine_rows: int) -> float:
        """Every chunk costs the host the same, so a batch that feeds more listeners needs longer ones."""
        return self.max_chunk_s or 0.64 * max(1, engine_rows / 512)


class SolverConfig(Section, frozen=True, kw_only=True):
    """For a model that draws each frame by flow matching. The defaults are those of VoxCPM2's makers."""

    steps: Annotated[int, Meta(ge=2, le=100)] = 10
    guidance: Annotated[float, Meta(ge=0.1, le=10)] = 2.0


class PipelineConfig(Section, frozen=True, kw_only=True):
    model: str = "nano"
    # Of a model on the hub: a branch, a tag or a commit.
    revision: Name | None = None
    # A LoRA adapter's folder or hub id. None takes one that lies beside the weights.
    adapter: Name | None = None
    adapter_scale: Annotated[float, Meta(ge=-100, le=100)] = 1.0
    device: Device | Annotated[tuple[ListedDevice, ...], Meta(min_length=1, max_length=64)] = "auto"
    backbone: Literal["native", "sglang"] = "native"
    random_weights: bool = False
    # Frames per segment under random weights. None follows the text's length, at a speaker's pace.
    random_frames: Count | None = None
    # The most accelerator memory to use. None takes 90% of what is free.
    memory_gb: Positive | None = None
    # PyTorch threads for each actor on a CPU. None takes half the cores, at most 4.
    cpu_threads: Annotated[int, Meta(ge=1, le=256)] | None = None
    graphs: bool = True
    max_graphs: Count = 128
    kernels: bool = True
    compile_level: Literal["none", "partial"] = "none"
    # With "attention", word times are still estimates if the model has no head that follows the text.
    word_times: Literal["attention", "estimated"] = "attention"
    # When to speak a sentence that is still arriving, on a model that can: "auto" does if the listener is waiting.
    live_text: Literal["auto", "always", "never"] = "auto"
    trim_silence: bool = True
    warmups: tuple[str, ...] = WARMUPS
    # An actor that is busy with one batch for this long counts as hung.
    hang_timeout_s: Positive = 60.0
    engine: EngineConfig = EngineConfig()
    vocoder: VocoderConfig = VocoderConfig()
    solver: SolverConfig = SolverConfig()

    @property
    def devices(self) -> tuple[str, ...]:
        return (self.device,) if isinstance(self.device, str) else self.device

    @property
    def first_device(self) -> str:
        """For whatever runs in one process."""
        return "auto" if self.device == "all" else self.devices[0]

    @property
    def trims_silence(self) -> bool:
        """Random weights make noise at any level, and a benchmark needs all of it."""
        return self.trim_silence and not self.random_weights
