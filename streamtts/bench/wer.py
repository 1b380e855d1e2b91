"""Word error rate, by Whisper. Needs the `bench` extra."""

import functools
import importlib.util
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import soxr

WHISPER = "openai/whisper-base"
FILES = (
    "config.json",
    "generation_config.json",
    "preprocessor_config.json",
    "tokenizer_config.json",
    "tokenizer.json",
    "model.safetensors",
)
RATE = 16_000
WINDOW_S = 30
# Whisper tends to drop the last words of a full window.
PACKED_S = 26
PAUSE = np.zeros(RATE // 2, np.float32)


def require(user: str) -> None:
    if not (importlib.util.find_spec("jiwer") and importlib.util.find_spec("transformers")):
        raise ValueError(f"{user} needs Whisper, which the bench extra brings: pip install '.[bench]' in a clone")


def transcribe(clips: Sequence[np.ndarray], sample_rate: int) -> list[str]:
    """What Whisper hears in each clip of mono float or int16 samples, decoding greedily as English."""
    return [_transcribe(_whisper_samples(clip, sample_rate)) for clip in clips]


def word_error(texts: Sequence[str], transcripts: Sequence[str]) -> float:
    """Words substituted, dropped or added, as a share of all the texts' words. Case and punctuation are ignored."""
    import jiwer

    return float(jiwer.wer([_plain(text) for text in texts], [_plain(text) for text in transcripts]))


def packed_word_error(texts: Sequence[str], clips: Sequence[np.ndarray], sample_rate: int) -> float:
    """The word error of the clips, at a fraction of the cost: Whisper pads every input to 30 s, so short ones share."""
    windows: list[np.ndarray] = []
    window_texts: list[str] = []
    for text, clip in zip(texts, clips, strict=True):
        samples = _whisper_samples(clip, sample_rate)
        if windows and len(windows[-1]) + len(PAUSE) + len(samples) <= PACKED_S * RATE:
            windows[-1] = np.concatenate([windows[-1], PAUSE, samples])
            window_texts[-1] += " " + text
        else:
            windows.append(samples)
            window_texts.append(text)
    return word_error(window_texts, [_transcribe(window) for window in windows])


def _plain(text: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"['’]", "", text.casefold())))


def _whisper_samples(clip: np.ndarray, sample_rate: int) -> np.ndarray:
    samples = clip.astype(np.float32) / (32768 if clip.dtype == np.int16 else 1)
    return soxr.resample(samples, sample_rate, RATE)


def _transcribe(samples: np.ndarray) -> str:
    processor, model = load_whisper()
    # Past one window, Whisper needs the whole clip and its own timestamps to find where to go on.
    long = len(samples) > WINDOW_S * RATE
    inputs = processor(
        samples,
        sampling_rate=RATE,
        return_tensors="pt",
        return_attention_mask=True,
        truncation=False,
        padding="longest" if long else "max_length",
    )
    tokens = model.generate(
        **inputs.to(model.device), language="en", task="transcribe", num_beams=1, return_timestamps=long
    )
    return processor.batch_decode(tokens, skip_special_tokens=True)[0].strip()


@functools.cache
def load_whisper() -> tuple[Any, Any]:
    """The processor and the model, downloaded on first use."""
    import transformers
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    for name in FILES:
        cached = try_to_load_from_cache(WHISPER, name)
        folder = Path(cached if isinstance(cached, str) else hf_hub_download(WHISPER, name)).parent
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    processor = transformers.WhisperProcessor.from_pretrained(folder)
    return processor, transformers.WhisperForConditionalGeneration.from_pretrained(folder)
