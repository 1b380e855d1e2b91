"""Compiles the functions that a model registers, from outside, so that the same code runs eagerly."""

import logging
from collections.abc import Callable, Iterable
from typing import Any

import torch

log = logging.getLogger(__name__)


class CompileTarget:
    """Compilation happens on a call, so any call may be the one that falls back to eager for good."""

    def __init__(self, name: str, eager: Callable[..., Any]) -> None:
        self.name, self.eager = name, eager
        self.compiled: Callable[..., Any] | None = lambda *args: torch.compile(eager, fullgraph=True)(*args)

    def __call__(self, *args: Any) -> Any:
        if self.compiled is not None:
            try:
                return self.compiled(*args)
            except Exception as error:
                log.warning("Could not compile %s, so it runs eagerly: %s", self.name, str(error).split("\n")[0])
                self.compiled = None
        return self.eager(*args)


def compile_targets(owner: object, names: Iterable[str]) -> None:
    """Replaces the named methods, which take and give tensors only, and must be safe to call twice."""
    for name in names:
        setattr(owner, name, CompileTarget(name, getattr(owner, name)))
