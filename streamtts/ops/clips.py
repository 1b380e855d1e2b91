"""Runs a reference encoder at a few fixed lengths, for its graphs and for cuDNN, which plans anew for each length."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from streamtts.ops.graphs import GraphRunner, bucket

# Takes samples [time], padded with zeros, and an int32 scalar of how many are real. It makes no host sync.
ClipEncoder = Callable[[Tensor, Tensor], Tensor]
# Takes one, a clip on the host, and what its padded length must be a multiple of. Gives the result on the host.
RunClip = Callable[[ClipEncoder, Tensor, int], Tensor]

# Longer clips run eagerly: they keep the GPU busy anyway, and their graphs would hold gigabytes for good.
GRAPHED_S = [2, 3, 3.5, 4, 4.5, 5, 5.5, 6, 6.5, 7, 8, 9, 10, 11, 12, 14, 16]
EAGER_STEP_S = 2


def as_is(encoder: ClipEncoder, samples: Tensor, multiple: int) -> Tensor:
    """Where the samples are, with no more padding than the encoder needs."""
    return encoder(*_padded(samples, len(samples), multiple))


class ClipRunner:
    def __init__(self, graphs: GraphRunner, sample_rate: int) -> None:
        self._graphs, self._eager_step = graphs, EAGER_STEP_S * sample_rate
        self._sizes = [int(seconds * sample_rate) for seconds in GRAPHED_S]
        self._captured: set[ClipEncoder] = set()
        # TF32 changes some of a clip's codes. These flags are the whole process's, so they are never switched back.
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False

    def run(self, encoder: ClipEncoder, samples: Tensor, multiple: int) -> Tensor:
        size = len(samples)
        size = bucket(size, self._sizes) if size <= self._sizes[-1] else size + -size % self._eager_step
        return self._graphs.run(encoder, *_padded(samples, size, multiple)).cpu()

    def capture(self, encoder: ClipEncoder, samples: Tensor, multiple: int) -> Tensor:
        """As `run`, after capturing the encoder's graphs: largest first, so that the rest fit in its memory."""
        if encoder not in self._captured:
            self._captured.add(encoder)
            for size in reversed(self._sizes):
                self._graphs.capture(encoder, *_padded(samples, size, multiple))
        return self.run(encoder, samples, multiple)


def _padded(samples: Tensor, size: int, multiple: int) -> tuple[Tensor, Tensor]:
    length = torch.tensor(len(samples), dtype=torch.int32, device=samples.device)
    return F.pad(samples, (0, size + -size % multiple - len(samples))), length
