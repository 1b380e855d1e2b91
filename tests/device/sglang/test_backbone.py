"""Real SGLang against the native backbone, on the same checkpoints."""

import random
from importlib import import_module

import numpy as np
import pytest
import torch

import streamtts_client
from streamtts.bench import wer
from streamtts.bench.sentences import SENTENCES
from streamtts.config.pipeline import EngineConfig, PipelineConfig
from streamtts.device.engine.backbones import sglang
from streamtts.device.engine.backbones.native import NativeBackbone
from streamtts.device.startup.loading import load_family
from streamtts.link.speech import VoicePrompt
from streamtts.ops.reference import Span
from tests.device.engine.harness import Driver, family_of
from tests.models.prompts import ids_of
from tests.serving import eventually, serving

pytestmark = pytest.mark.usefixtures("real_sglang")

TEXT = "the kettle is on."


def sglang_driver(family, slots=4, positions=None, **engine_keys):
    engine = EngineConfig(**{"lookahead": True} | engine_keys)
    driver = Driver(family, slots, positions, PipelineConfig(backbone="sglang", engine=engine))
    assert type(driver.engine.runner.backbone).__name__ == "SGLangBackbone"
    return driver


def assert_nothing_leaked(backbone):
    """By SGLang's own books: every place is free or in the tree, once, and no row or lock is held."""
    pool, table, tree = backbone.runner.token_to_kv_pool_allocator, backbone.runner.req_to_token_pool, backbone.tree
    cached = tree.all_values_flatten().tolist() if tree.total_size() else []
    assert sorted(pool.free_pages.tolist() + cached) == list(range(1, backbone.positions + 1))
    assert sorted(table.free_slots) == list(range(1, table.size + 1))
    assert (tree.protected_size(), tree.evictable_size()) == (0, len(cached))


def finish(driver):
    driver.run()
    driver.assert_all_free()
    assert_nothing_leaked(driver.engine.runner.backbone)


class Case:
    def __init__(self, name, folder):
        nano = name == "nano"
        self.family = family_of(name if nano else import_module(f"tests.models.{name}.tiny").write_checkpoint(folder))
        # Greedy. A random model's stops mean nothing, so those run to a set length.
        self.fields = {} if nano else {"max_frames": 8, "fixed_length": True}
        self.voices = [self.family.voices["slow"], self.family.voices["fast"]] if nano else [*map(self.clone, (1, 2))]
        self.native = [Driver(self.family).speak(TEXT, voice, **self.fields) for voice in self.voices]
        assert not np.array_equal(*self.native)

    def clone(self, seed):
        clip = torch.randn(2 * self.family.info.reference_sample_rate, generator=torch.Generator().manual_seed(seed))
        with torch.inference_mode():
            return VoicePrompt("a few words", self.family.cloner.encode(clip * 0.1).numpy())

    def submit(self, driver, voice=0, text=TEXT, **fields):
        return driver.submit(text, self.voices[voice], **self.fields | fields)

    def assert_native(self, driver, request_id, voice=0):
        np.testing.assert_array_equal(driver.frames(request_id), self.native[voice])


@pytest.fixture(scope="module", params=["nano", "higgs", "fish"])
def case(request, tmp_path_factory, real_sglang):
    return Case(request.param, tmp_path_factory.mktemp(request.param))


@pytest.mark.parametrize(("lookahead", "prefill_chunk"), [(True, 256), (False, 7), (True, 1)])
def test_greedy_frames_are_native_for_any_lookahead_and_chunk_size(case, lookahead, prefill_chunk):
    driver = sglang_driver(case.family, lookahead=lookahead, prefill_chunk=prefill_chunk)
    request = case.submit(driver)
    finish(driver)
    case.assert_native(driver, request)


def test_prefix_hits_give_native_frames_and_voices_are_not_confused(case):
    driver = sglang_driver(case.family, prefill_chunk=1024)
    for voices in ((0, 0), (1,), (0, 1)):  # the first two both miss, and both offer their prefix to the tree
        requests = [case.submit(driver, voice) for voice in voices]
        finish(driver)
        for request, voice in zip(requests, voices):
            case.assert_native(driver, request, voice)
    assert (driver.engine.stats.prefix_misses, driver.engine.stats.prefix_hits) == (3, 2)


def test_frames_are_native_while_neighbours_join_end_and_cancel(case):
    driver = sglang_driver(case.family, slots=3, prefill_chunk=48)
    doomed = case.submit(driver, 1, "this one will be cut off before it ends.", max_frames=200)
    driver.step(5)
    watched, _ = case.submit(driver), case.submit(driver, 0, "no.", max_frames=2)
    driver.step(6)
    driver.abort(doomed)
    late = case.submit(driver, 1)
    finish(driver)
    assert driver.endings[doomed].outcome == "cancelled"
    case.assert_native(driver, watched)
    case.assert_native(driver, late, 1)


def test_a_full_pool_makes_requests_wait_and_evicts_idle_voices(case):
    longest = max(len(ids_of(case.family.lm.prompt(TEXT, voice, ""))) for voice in case.voices)
    driver = sglang_driver(case.family, positions=longest + 8 + case.family.lm.delay_steps)
    requests = [case.submit(driver, voice, max_frames=8, fixed_length=True) for voice in (0, 1, 0)]
    finish(driver)
    assert driver.engine.stats.prefix_hits == 0
    for request, voice in zip(requests, (0, 1, 0)):
        np.testing.assert_array_equal(driver.frames(request), case.native[voice][:8])


def hidden_states(build, family):
    """Of prefill, then a step that mixes decode and prefill, then decode."""
    backbone, stack = build(family.lm.stacks, family.lm.context, 2, 256), family.lm.stacks[0]
    chance, outputs = torch.Generator().manual_seed(0), []
    for slot in (0, 1):
        backbone.admit(slot, 64, b"", 0)
    backbone.commit()
    for spans in ([(0, 0, 40)], [(0, 40, 1), (1, 0, 5)], [(1, 5, 1), (0, 41, 3)], [(0, 44, 1), (1, 6, 1)]):
        slots, positions = torch.tensor([(slot, at + i) for slot, at, length in spans for i in range(length)]).int().T
        x = torch.randn(len(slots), stack.shape.width, generator=chance).to(stack.norm.gain.dtype)
        with torch.inference_mode():
            outputs.append(backbone.bind(slots, positions, 64, tuple(Span(*span) for span in spans))[0](x))
    return torch.cat(outputs).float()


def distance(got, expected):
    return (got - expected).norm() / expected.norm()


def assert_native_hidden_states(family):
    assert distance(hidden_states(sglang.build, family), hidden_states(NativeBackbone, family)) < 1e-5


def test_hidden_states_are_native_to_rounding(case):
    """Close enough to tell S2-Pro's rounded RoPE table from an exact one, or an input rounded to bfloat16."""
    assert_native_hidden_states(case.family)


def test_the_attention_that_a_gpu_gets_agrees_in_tritons_interpreter(tmp_path, monkeypatch):
    from streamtts.device.engine.backbones.sglang.launcher import ATTENTION
    from tests.models.higgs.tiny import write_checkpoint

    monkeypatch.setitem(ATTENTION, "cpu", ATTENTION["cuda"])
    assert_native_hidden_states(family_of(write_checkpoint(tmp_path)))


def test_bfloat16_strays_from_float32_about_as_far_as_native_does():
    """Rounding alone moves nano's hidden states by 4 to 5%, and each backbone rounds in its own places."""
    family = load_family(PipelineConfig(engine=EngineConfig(dtype="bfloat16")), torch.device("cpu"))
    exact = hidden_states(NativeBackbone, family_of())
    native, theirs = (distance(hidden_states(build, family), exact) for build in (NativeBackbone, sglang.build))
    assert theirs < 1.5 * native < 0.1


def test_the_weights_are_shared_not_copied(case):
    (stack,) = case.family.lm.stacks
    model = sglang.build([stack], case.family.lm.context, 1, 64).runner.model
    parts = [part for layer in stack.layers for part in vars(layer).values()] + [stack.norm]
    ours = {part[0].untyped_storage().data_ptr() for part in parts}
    copied = [name for name, x in model.named_parameters() if x.untyped_storage().data_ptr() not in ours]
    assert set(copied) <= {"model.embed_tokens.weight", "lm_head.weight"}


def test_a_forward_pass_that_raises_fails_only_its_own_batch(case, monkeypatch):
    driver = sglang_driver(case.family, slots=1)
    failed, waiting = case.submit(driver), case.submit(driver)

    def fail_once(*args, **kwargs):
        monkeypatch.undo()
        raise torch.OutOfMemoryError

    monkeypatch.setattr(driver.engine.runner.backbone.runner.model.model.layers[1].mlp, "forward", fail_once)
    finish(driver)
    assert driver.endings[failed].outcome == "failed"
    case.assert_native(driver, waiting)


def test_running_out_of_memory_at_admission_holds_nothing(case, monkeypatch):
    driver = sglang_driver(case.family)
    driver.speak(TEXT, case.voices[0], **case.fields)

    def fail_once(*args):
        monkeypatch.undo()
        raise torch.OutOfMemoryError

    monkeypatch.setattr(driver.engine.runner.backbone.runner.req_to_token_pool, "write", fail_once)
    failed, waiting = case.submit(driver), case.submit(driver)
    finish(driver)
    assert driver.endings[failed].outcome == "failed"
    case.assert_native(driver, waiting)


def test_random_admits_shrinks_shares_and_releases_never_hand_out_a_place_twice_or_leak_one():
    family, chance, live, refused = family_of(), random.Random(0), {}, 0
    backbone = sglang.build(family.lm.stacks, family.lm.context, 6, 200)
    table = backbone.runner.req_to_token_pool.req_to_token
    for _ in range(3000):
        slot, voice = chance.randrange(6), chance.randrange(5)
        if slot not in live:
            prefix = max(0, 10 * voice - chance.choice([0, 0, 3]))
            length = prefix + chance.randint(1, 50)
            if backbone.admit(slot, length, bytes([voice]), prefix) is None:
                refused += 1
            else:
                live[slot] = voice, prefix, length
        elif chance.random() < 0.2:
            voice, prefix, length = live[slot]
            backbone.shrink(slot, length := chance.randint(prefix + 1, length))
            live[slot] = voice, prefix, length
        elif chance.random() < 0.5:
            backbone.share_prefix(slot)
        else:
            backbone.release(slot)
            del live[slot]
        owners = dict.fromkeys(backbone.runner.token_to_kv_pool_allocator.free_pages.tolist(), "free")
        for slot, (voice, prefix, length) in live.items():
            for position, place in enumerate(table[backbone._leases[slot].row, :length].tolist()):
                owner = (voice, position) if position < prefix else ("slot", slot, position)
                assert owners.setdefault(place, owner) == owner
    assert refused
    for slot in live:
        backbone.release(slot)
    assert_nothing_leaked(backbone)


async def test_nano_speaks_through_it_over_a_websocket():
    """Here SGLang is set up on one thread and runs on the engine's."""
    texts, clips = SENTENCES[:8], []
    with serving(backbone="sglang", device="cpu") as server:
        async with streamtts_client.connect(server.ws_url) as client:
            assert client.info.word_times == "estimated"
            async with client.speak(" ".join(texts)) as interrupted:
                await anext(aiter(interrupted))
            for seed, text in enumerate(texts):
                async with client.speak(text, seed=seed) as turn:
                    clips.append(np.frombuffer(await turn.read(), "<i2"))
                assert [word.text for word in turn.words] == text.split()
        await eventually(server.is_idle)
        assert server.pipeline.stats().prefix_hits >= len(texts)
        assert_nothing_leaked(server.pipeline.engine.runner.backbone)
    assert wer.packed_word_error(texts, clips, client.info.sample_rate) <= 0.06
