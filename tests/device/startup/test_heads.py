import numpy as np
import pytest
import torch

from streamtts.config.pipeline import EngineConfig, PipelineConfig
from streamtts.device.engine.probe import Head
from streamtts.device.startup import heads
from streamtts.device.startup.loading import load_family
from tests.device.engine.harness import family_of

CPU = torch.device("cpu")


@pytest.fixture
def searches(monkeypatch, tmp_path):
    """nano as a stranger's checkpoint, with a cache of its own and a search that is only counted."""
    calls = []
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(heads, "SHIPPED", {})
    monkeypatch.setattr(heads, "search", lambda *args: calls.append(args) or Head(2, 1))
    return calls


@pytest.fixture(scope="module")
def random_nano():
    return load_family(PipelineConfig(random_weights=True), CPU)


def test_the_search_finds_the_head_that_nano_ships_with():
    with torch.inference_mode():
        assert heads.search(family_of(), CPU) == heads.SHIPPED[heads.fingerprint(family_of())]


def test_a_random_checkpoint_has_no_head_and_that_is_kept_too(random_nano, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert heads.choose_head(random_nano, CPU) is None
    monkeypatch.delattr(heads, "search")
    assert heads.choose_head(random_nano, CPU) is None


def test_a_checkpoint_is_known_by_its_weights_in_any_dtype(searches, random_nano):
    halved = load_family(PipelineConfig(kernels=False, engine=EngineConfig(dtype="float16")), CPU)
    assert heads.choose_head(family_of(), CPU) == heads.choose_head(halved, CPU) == Head(2, 1)
    assert len(searches) == 1
    heads.choose_head(random_nano, CPU)
    assert len(searches) == 2


@pytest.mark.parametrize("damage", [b"", b'{"layer": 2', b"\xff\x00", b"[]", b'{"layer": 99, "index": 0}'])
def test_a_damaged_result_is_found_and_written_again(searches, tmp_path, damage):
    heads.choose_head(family_of(), CPU)
    (file,) = tmp_path.glob("streamtts/*")
    file.write_bytes(damage)
    assert heads.choose_head(family_of(), CPU) == heads.choose_head(family_of(), CPU) == Head(2, 1)
    assert len(searches) == 2


def test_a_cache_that_cannot_be_written_costs_only_a_warning(searches, tmp_path, caplog):
    (tmp_path / "streamtts").write_text("not a folder")
    assert heads.choose_head(family_of(), CPU) == Head(2, 1)
    assert "Could not write" in caplog.text


def test_a_search_that_fails_leaves_estimates_and_is_tried_again(searches, monkeypatch, tmp_path, caplog):
    def fail(*args):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(heads, "search", fail)
    assert heads.choose_head(family_of(), CPU) is None
    assert "OutOfMemoryError" in caplog.text
    assert not list(tmp_path.rglob("*.json"))


def test_only_a_head_that_keeps_pace_through_the_text_scores_well():
    """Over 14 tokens in 90 steps, as for a model that reads whole words."""
    steps, rng = np.arange(90), np.random.default_rng(0)
    walks, noise = steps * 14 // 90, rng.integers(14, size=90)
    glances = np.where(steps % 10, walks, noise)
    good, bad = [walks, glances], [noise, 0 * steps, walks[::-1], steps.clip(max=13), steps // 30 * 5]
    scores = heads.walk_scores(np.stack(good + bad, 1))
    assert (scores >= heads.GOOD_SCORE).tolist() == [True] * len(good) + [False] * len(bad)
