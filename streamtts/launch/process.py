"""Process-wide settings for whatever hosts the app: `streamtts serve`, or a Ray replica."""

import gc
import logging


def start_logging(*, replace_handlers: bool) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", force=replace_handlers)
    logging.getLogger("streamtts").setLevel(logging.INFO)


def freeze_heap() -> None:
    """A full collection would otherwise walk all of torch, and stall every stream while it does."""
    gc.collect()
    gc.freeze()
