"""On a GPU, nano's head follows the text from inside the graphs."""

import numpy as np
import pytest
import torch

from streamtts.bench.sentences import SENTENCES
from streamtts.config.pipeline import PipelineConfig
from streamtts.device.startup import heads
from streamtts.device.startup.loading import load_family
from tests.device.engine.harness import Driver
from tests.gpu.models import needs_gpu

pytestmark = needs_gpu
DEVICE = torch.device("cuda:0")


@pytest.fixture(scope="module")
def nano():
    return load_family(PipelineConfig(), DEVICE)


def test_the_shipped_head_walks_each_text_of_a_batch_in_graphs_with_no_host_sync(nano):
    driver = Driver(nano, slots=16, head=heads.SHIPPED[heads.fingerprint(nano)])
    graphs, voices = driver.engine.runner.graphs, list(nano.voices.values())
    fields = {"temperature": nano.lm.sampling.temperature, "top_k": nano.lm.sampling.top_k, "word_times": True}
    with graphs.active():
        ids = [driver.submit(text, voices[i % 3], random_key=i, **fields) for i, text in enumerate(SENTENCES[:24])]
        torch.cuda.set_sync_debug_mode("error")
        try:
            driver.run()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    scores = [heads.walk_scores(np.array(driver.attended[x][: len(driver.rows[x])])[:, None])[0] for x in ids]
    assert graphs.eager_runs == 0
    assert np.percentile(scores, 10) > 0.85, scores


def test_the_search_finds_a_head_of_the_same_layer(nano):
    with torch.inference_mode():
        assert heads.search(nano, DEVICE).layer == heads.SHIPPED[heads.fingerprint(nano)].layer
