"""Runs a recorded turn through our family and engine."""

from unittest.mock import patch

import torch
from msgspec.structs import replace

from streamtts.device.engine.messages import Request
from tests.device.engine.harness import Driver
from tests.models.qwen3 import cases


def voice_for(family, turn):
    if not family.cloner:
        return family.voices.get(turn.preset)
    with torch.inference_mode():
        return replace(family.cloner.clone(torch.from_numpy(cases.voice_clip())), text=turn.transcript)


def prompt_for(family, turn):
    arguments = (turn.text, voice_for(family, turn), turn.description, turn.language[0])
    return family.lm.live_prompt(*arguments, is_growing=False) if turn.is_live else family.lm.prompt(*arguments)


def greedy(family, turn):
    """The frames, how they ended, and the arguments and result of each step."""
    driver, steps, step = Driver(family, slots=1, lookahead=False), [], family.lm.step

    def recorded(*arguments):
        steps.append((arguments, step(*arguments)))
        return steps[-1][1]

    with patch.object(family.lm, "step", recorded):
        driver.engine.receive(Request(id=0, prompt=prompt_for(family, turn), max_steps=cases.MAX_FRAMES))
        driver.run()
    return driver.frames(0), driver.endings[0].outcome, steps
