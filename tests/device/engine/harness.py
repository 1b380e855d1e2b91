"""Drives an engine step by step on the test's own thread."""

import itertools
from collections import defaultdict
from functools import cache

import numpy as np
import torch

from streamtts.config.pipeline import EngineConfig, PipelineConfig
from streamtts.device.actors.mailbox import Mailbox
from streamtts.device.engine.messages import Drop, Request
from streamtts.device.startup.loading import build_engine, load_family
from streamtts.link.speech import Sampling


@cache
def family_of(model="nano", kernels=True):
    return load_family(PipelineConfig(model=str(model), kernels=kernels), torch.device("cpu"))


class Driver:
    def __init__(self, family, slots=4, positions=None, config=None, head=None, max_rows=None, **engine_keys):
        config = config or PipelineConfig(engine=EngineConfig(**{"lookahead": True} | engine_keys))
        device = family.lm.stacks[0].rope.device
        self.family = family
        heads = [head] if head else []
        self.engine = build_engine(config, family, device, slots, positions or slots * 768, heads, max_rows)
        self.engine.outbox = Mailbox()
        self.ids = itertools.count()
        self.rows, self.drawn, self.endings = defaultdict(list), defaultdict(list), {}
        self.attended = defaultdict(list)

    def submit(self, text, reference=None, max_frames=200, **fields):
        prompt, steps = self.family.lm.prompt(text, reference, ""), max_frames + self.family.lm.delay_steps
        return self.send(prompt, steps, **fields)

    def send(self, prompt, max_steps, temperature=0.0, top_k=0, top_p=1.0, **fields):
        sampling = Sampling(temperature=temperature, top_k=top_k, top_p=top_p)
        request = Request(id=next(self.ids), prompt=prompt, max_steps=max_steps, sampling=sampling, **fields)
        self.engine.receive(request)
        return request.id

    def abort(self, request_id):
        self.engine.receive(Drop(request_id))

    def step(self, count=1):
        with torch.inference_mode():
            for _ in range(count):
                busy = self.engine.work()
        for output in self.engine.outbox.drain(wait=False):
            assert not self.endings.keys() & {
                *output.ids,
                *output.attended,
                *(x.id for x in output.drawn + output.ended),
            }
            for request_id, frame in zip(output.ids, output.frames):
                self.rows[request_id].append(frame)
            for drawn in output.drawn:
                self.drawn[drawn.id].append(drawn)
            for request_id, chars in output.attended.items():
                self.attended[request_id].append(chars)
            self.endings |= {ended.id: ended for ended in output.ended}
        return busy

    def run(self):
        while self.step():
            pass

    def frames(self, request_id):
        return np.array(self.rows[request_id])

    def speak(self, *args, **fields):
        request_id = self.submit(*args, **fields)
        self.run()
        assert self.endings[request_id].outcome in ("stop", "length")
        return self.frames(request_id)

    def assert_all_free(self):
        stats, free = self.engine.stats, self.engine.scheduler.free_slots
        assert (stats.waiting, stats.running, stats.kv_positions_used) == (0, 0, 0)
        assert sorted(free) == list(range(stats.slots))
