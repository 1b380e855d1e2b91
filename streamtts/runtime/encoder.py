"""The reference encoder: a clip takes far longer than a step, so it has an actor of its own."""

import logging

import numpy as np
import torch
from msgspec import Struct

from streamtts.accel.graphs import GraphRunner
from streamtts.actors.actor import Actor
from streamtts.contract.speech import Ending, SpeechError
from streamtts.engine.messages import Abort
from streamtts.models.family import Family
from streamtts.vocoder.actor import Delivery

log = logging.getLogger(__name__)


class Clip(Struct):
    id: int
    samples: np.ndarray


class Encoder(Actor[Clip | Abort, list[Delivery]]):
    """Takes clips in order. One that is aborted before its turn is dropped, with no reply."""

    name = "encoder"

    def __init__(self, family: Family, graphs: GraphRunner) -> None:
        super().__init__()
        self._family, self.graphs = family, graphs
        self._clips: dict[int, Clip] = {}

    def receive(self, message: Clip | Abort) -> None:
        if isinstance(message, Abort):
            self._clips.pop(message.id, None)
        else:
            self._clips[message.id] = message

    def work(self) -> bool:
        if not self._clips:
            return False
        clip = self._clips.pop(next(iter(self._clips)))
        try:
            family, samples = self._family, torch.tensor(clip.samples)
            frames = self.graphs.run(family.encode, samples).to("cpu", family.frame_dtype).numpy()
            vector = family.speaker_encoder and self.graphs.run(family.speaker_encoder, samples).cpu().numpy()
            delivery = Delivery(clip.id, Ending("stop", 0.0, frames, vector))
        except SpeechError as refusal:
            delivery = Delivery(clip.id, refusal)
        except Exception as error:
            log.exception("Encoding a reference failed")
            self.graphs.synchronize()  # a faulted device raises again here, which kills the actor
            delivery = Delivery(clip.id, SpeechError("internal", f"the encoder failed: {type(error).__name__}"))
        self.outbox.put([delivery])
        return bool(self._clips)
