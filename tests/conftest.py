import os
import signal

import pytest
import torch

if not torch.cuda.is_available():
    os.environ.setdefault("TRITON_INTERPRET", "1")  # Triton reads it on import
# A shell starts its background jobs with Ctrl-C ignored, and the processes that tests start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def server():
    from tests.server.wire import PATIENT
    from tests.serving import serving

    with serving(limits={"turns": 16}, timeouts=PATIENT, hang_timeout_s=600) as running:
        yield running
