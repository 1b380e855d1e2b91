"""The reference encoder: a clip takes far longer than a step, so it has an actor of its own."""

import logging

import numpy as np
import torch
from msgspec import Struct

from streamtts.device.actors.actor import Actor
from streamtts.device.engine.messages import Drop
from streamtts.device.vocoder.actor import Delivery
from streamtts.link.errors import SpeechError
from streamtts.link.speech import Ending
from streamtts.models.family import Family
from streamtts.ops.clips import ClipRunner, RunClip, as_is
from streamtts.ops.graphs import GraphRunner

log = logging.getLogger(__name__)


class EncodeJob(Struct):
    id: int
    samples: np.ndarray


class Encoder(Actor[EncodeJob | Drop, list[Delivery]]):
    """Takes clips in order. One that is aborted before its turn is dropped, with no reply."""

    name = "encoder"

    def __init__(self, family: Family, graphs: GraphRunner) -> None:
        super().__init__()
        self._family, self.graphs = family, graphs
        self._clips: dict[int, EncodeJob] = {}
        self._run: RunClip = as_is  # a CPU has no graphs, and would pay for padding
        if graphs.device.type != "cpu" and "reference" in family.info.features:
            runner = ClipRunner(graphs, family.info.reference_sample_rate)
            with graphs.active():
                self._encode(np.zeros(family.info.reference_sample_rate, np.float32), runner.capture)
            self._run = runner.run

    def receive(self, message: EncodeJob | Drop) -> None:
        if isinstance(message, Drop):
            self._clips.pop(message.id, None)
        else:
            self._clips[message.id] = message

    def work(self) -> bool:
        if not self._clips:
            return False
        clip = self._clips.pop(next(iter(self._clips)))
        try:
            delivery = Delivery(clip.id, self._encode(clip.samples, self._run))
        except SpeechError as refusal:
            delivery = Delivery(clip.id, refusal)
        except Exception as error:
            log.exception("Encoding a reference failed")
            self.graphs.synchronize()  # a faulted device raises again here, which kills the actor
            delivery = Delivery(clip.id, SpeechError("internal", f"the encoder failed: {type(error).__name__}"))
        self.outbox.put([delivery])
        return bool(self._clips)

    def _encode(self, samples: np.ndarray, run: RunClip) -> Ending:
        family, clip = self._family, torch.tensor(self._family.prepare_clip(samples))
        vector = None if family.speaker_encoder is None else family.speaker_encoder(clip, run).numpy()
        return Ending("stop", 0.0, family.encode(clip, run).numpy(), vector)
