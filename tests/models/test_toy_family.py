"""A whole family in one file, served with no change to the core. It hums a note for each letter."""

import base64
import json

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from streamtts.link.speech import ModelInfo, Sampling, VoicePrompt
from streamtts.models import registry
from streamtts.models.family import Cloner, Codec, Family, LanguageModel, Step
from streamtts.models.layers.conv import Signal
from streamtts.models.layers.transformer import Transformer, TransformerShape, rope_table
from streamtts.models.prompt import Prompt
from streamtts.ops.clips import as_is
from tests.models.qwen3.test_serving import float_wav
from tests.server.wire import PATIENT, connect
from tests.serving import serving

RATE, FRAME, WIDTH, NOTES = 24000, 480, 32, 256


class ToyLM(LanguageModel):
    context, prompt_columns, input_width, hidden_width, draws = 1024, 1, WIDTH, WIDTH, 1
    sampling = Sampling(temperature=0.2, top_k=0, top_p=1.0)

    def __init__(self, weights):
        shape = TransformerShape(
            WIDTH, layers=1, heads=1, kv_heads=1, head_dim=WIDTH, ffn=WIDTH, eps=1e-6, qk_norm=False
        )
        self.stacks = [Transformer(weights, shape, rope_table(self.context, WIDTH, 10000))]
        self.table, self.ops = weights.take("table", NOTES, WIDTH), weights.ops

    def prompt(self, text, voice, description, language=None):
        notes = [] if voice is None else voice.frames[:, 0].tolist()
        return Prompt(tokens=np.array([*notes, *text.encode()])[:, None], prefix=len(notes))

    def embed(self, tokens):
        return F.embedding(tokens[:, 0], self.table)

    def step(self, hidden, rows):
        logits = (hidden @ self.table.T)[:, None]
        note = self.ops.sample(logits, rows.uniform, rows.temperature, rows.top_k, rows.top_p, False)
        return Step(note, valid=rows.steps >= 0, done=rows.steps < 0, next_input=self.embed(note), state=rows.state)


class ToyCodec(Codec):
    samples_per_frame, frame_shape = FRAME, (1,)

    def decode(self, frames, chunk=None):
        cycles = (1 + frames % 8) * torch.arange(FRAME) / FRAME
        return Signal(0.5 * (2 * torch.pi * cycles).sin().flatten(1)[..., None], chunk)


class ToyCloner(Cloner):
    def clone(self, samples, run=as_is):
        return VoicePrompt("", np.full((20, 1), int(samples.abs().max() * (NOTES - 1))))


class Toy(Family):
    @staticmethod
    def matches(config):
        return config == {"model_type": "toy"}

    def __init__(self, checkpoint):
        self.lm, self.codec, self.cloner, self.voices = ToyLM(checkpoint.weights()), ToyCodec(), ToyCloner(), {}
        self.info = ModelInfo(
            name="toy",
            sample_rate=RATE,
            features=frozenset({"reference"}),
            max_segment_chars=100,
            reference_sample_rate=RATE,
        )


@pytest.fixture
def toy(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "FAMILIES", [*registry.FAMILIES, Toy])
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "toy"}))
    with serving(model=tmp_path, random_weights=True, random_frames=30, timeouts=PATIENT) as server:
        yield server


async def test_it_speaks_repeats_a_seed_and_clones(toy):
    clip = float_wav(np.sin(np.arange(2 * RATE, dtype="f4") / 9) / 2)
    async with connect(toy) as wire:
        first, again, other = [await wire.speak("Hello there.", seed=seed) for seed in (1, 1, 2)]
        cloned = await wire.speak("Hello there.", reference={"audio": base64.b64encode(clip).decode()})
    assert [(turn.outcome, len(turn.samples)) for turn in (first, cloned)] == [("stop", 30 * FRAME)] * 2
    assert first.audio == again.audio
    assert len({first.audio, other.audio, cloned.audio}) == 3
    assert [word["text"] for word in first.words] == ["Hello", "there."]
