"""The reference encoder: a clip takes far longer than a step, so it has an actor of its own."""

import logging

import numpy as np
import torch
from msgspec import Struct

from streamtts.device.actors.actor import Actor
from streamtts.device.engine.messages import Drop
from streamtts.device.vocoder.actor import Delivery
from streamtts.link.errors import SpeechError
from streamtts.link.speech import Encoded, VoicePrompt
from streamtts.models.family import Family
from streamtts.ops.clips import ClipRunner, RunClip, as_is
from streamtts.ops.graphs import GraphRunner

log = logging.getLogger(__name__)


class EncodeJob(Struct):
    id: int
    samples: np.ndarray
    # If the samples are the model's own speech: its text and frames.
    speech: VoicePrompt | None = None


class Encoder(Actor[EncodeJob | Drop, list[Delivery]]):
    """Takes clips in order. One that is aborted before its turn is dropped, with no reply."""

    name = "encoder"

    def __init__(self, family: Family, graphs: GraphRunner) -> None:
        super().__init__()
        self._family, self.graphs = family, graphs
        self._clips: dict[int, EncodeJob] = {}
        self._run: RunClip = as_is  # a CPU has no graphs, and would pay for padding
        if graphs.device.type != "cpu" and family.cloner:
            runner = ClipRunner(graphs, family.info.reference_sample_rate)
            with graphs.active():
                family.cloner.clone(torch.zeros(family.info.reference_sample_rate), runner.capture)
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
            delivery = Delivery(clip.id, self._encode(clip))
        except SpeechError as refusal:
            delivery = Delivery(clip.id, refusal)
        except Exception as error:
            log.exception("Encoding a reference failed")
            self.graphs.synchronize()  # a faulted device raises again here, which kills the actor
            delivery = Delivery(clip.id, SpeechError("internal", f"the encoder failed: {type(error).__name__}"))
        self.outbox.put([delivery])
        return bool(self._clips)

    def _encode(self, clip: EncodeJob) -> Encoded:
        cloner, info, samples = self._family.cloner, self._family.info, torch.tensor(clip.samples)
        if cloner is None:
            raise SpeechError("unsupported", f"the model {info.name} cannot clone a voice")
        voice = cloner.adopt(clip.speech, samples, self._run) if clip.speech else cloner.clone(samples, self._run)
        return Encoded(voice, len(samples) / (info.sample_rate if clip.speech else info.reference_sample_rate))
