"""One graph runner for every device: it replays what it has captured, and runs anything else eagerly."""

import logging
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, TypeVar

import torch
from torch import Tensor

from streamtts.ops.device import runtime

log = logging.getLogger(__name__)

T = TypeVar("T")


class GraphRunner:
    """Graphs are keyed by function, by the exact shape and dtype of each tensor, and by every other argument's value.

    One actor owns a runner, with its stream and memory pool. Runners must not share a stream even for capture: the
    BLAS workspace goes with the stream, and their graphs replay at the same time.
    """

    def __init__(self, device: torch.device, max_graphs: int, *, urgent: bool = False) -> None:
        """An `urgent` runner's kernels go ahead of those that other runners have waiting."""
        self.device, self._api = device, runtime(device)
        self._max_graphs = max_graphs
        self._graphs: dict[Hashable, tuple[Any, list[Any], Any]] = {}
        self._graph_type = getattr(self._api, f"{device.type.upper()}Graph", None)
        self.enabled = self._graph_type is not None and max_graphs > 0
        self._stream = self._api.Stream(device, -1 if urgent else 0) if self._api else None
        self._pool = self._api.graph_pool_handle() if self.enabled else None
        self.replays = self.eager_runs = 0

    @contextmanager
    def active(self) -> Iterator[None]:
        """Puts this thread's work on the runner's stream, after all that has been enqueued elsewhere."""
        self.synchronize()
        with torch.inference_mode(), self._api.stream(self._stream) if self._api else nullcontext():
            yield

    def synchronize(self) -> None:
        """Raises if the device has faulted, which no later work survives."""
        if self._api:
            self._api.set_device(self.device)
            self._api.synchronize()

    def capture(self, function: Callable[..., Any], *args: Any) -> None:
        """Calls the function twice, so the arguments must be harmless. Nothing else may use the device meanwhile."""
        if not self.enabled:
            return
        if len(self._graphs) >= self._max_graphs:
            log.warning("Reached max_graphs (%d): other shapes run eagerly", self._max_graphs)
            self.enabled = False
            return
        inputs = [arg.to(self.device, copy=True) if isinstance(arg, Tensor) else arg for arg in args]
        function(*inputs)  # compiles kernels and makes lazy state, neither of which can be captured
        graph = self._graph_type()  # type: ignore[misc]
        with self._api.graph(graph, pool=self._pool, stream=self._stream):
            outputs = function(*inputs)
        self._graphs[_key(function, args)] = graph, inputs, outputs

    def run(self, function: Callable[..., T], *args: Any) -> T:
        """Tensors may be on the host. A replay's outputs last only until this runner's next call."""
        captured = self._graphs.get(_key(function, args))
        if captured is None:
            self.eager_runs += 1
            return function(*(x.to(self.device, non_blocking=True) if isinstance(x, Tensor) else x for x in args))
        graph, inputs, outputs = captured
        for static, arg in zip(inputs, args):
            if isinstance(arg, Tensor):
                static.copy_(arg, non_blocking=True)
        graph.replay()
        self.replays += 1
        return outputs


def bucket(size: int, buckets: list[int]) -> int:
    """The smallest of the ascending buckets that holds `size`, or `size` itself if none does."""
    return next((candidate for candidate in buckets if candidate >= size), size)


def _key(function: Callable[..., Any], args: tuple[Any, ...]) -> Hashable:
    return function, *((arg.shape, arg.dtype) if isinstance(arg, Tensor) else arg for arg in args)
