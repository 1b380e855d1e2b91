"""Runs a recorded turn through our family and engine."""

from unittest.mock import patch

import torch

from streamtts.device.engine.messages import Request
from streamtts.link.speech import VoicePrompt
from streamtts.ops.clips import as_is
from tests.device.engine.harness import Driver
from tests.models.qwen3 import cases


def clone(family, samples, transcript="", run=as_is):
    with torch.inference_mode():
        samples = torch.from_numpy(samples)
        return VoicePrompt(
            transcript, family.encode(samples, run).numpy(), family.speaker_encoder(samples, run).numpy()
        )


def prompt_for(family, turn):
    voice = clone(family, cases.voice_clip(), turn.transcript) if family.encoder else family.voices.get(turn.preset)
    return family.prompt(turn.text, voice, turn.description, turn.language[0])


def greedy(family, turn):
    """The frames, how they ended, and the arguments and result of each step."""
    driver, steps, step = Driver(family, slots=1, lookahead=False), [], family.step

    def recorded(*arguments):
        steps.append((arguments, step(*arguments)))
        return steps[-1][1]

    with patch.object(family, "step", recorded):
        driver.engine.receive(Request(id=0, prompt=prompt_for(family, turn), max_steps=cases.MAX_FRAMES))
        driver.run()
    return driver.frames(0), driver.endings[0].outcome, steps
