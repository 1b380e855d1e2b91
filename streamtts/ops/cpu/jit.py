"""Compiles functions with Numba."""

from collections.abc import Callable
from typing import Any

import numba


def kernel(signature: str, *, nogil: bool = True) -> Callable[[Callable[..., Any]], Any]:
    """With a signature it compiles on import, so never while someone listens."""

    def build(function: Callable[..., Any]) -> Any:
        # Sums may be reordered, which lets them vectorise, but NaN and infinity keep their meaning.
        options: dict[str, Any] = {"nogil": nogil, "fastmath": {"reassoc", "contract"}, "error_model": "numpy"}
        try:
            return numba.njit(signature, cache=True, **options)(function)
        except Exception:  # the cache is damaged or has nowhere to go; any other fault is raised again below
            return numba.njit(signature, **options)(function)

    return build
