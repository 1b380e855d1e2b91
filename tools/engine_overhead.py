"""Measures the CPU time that the engine's thread spends on a step, against a stand-in device that computes nothing.

python tools/engine_overhead.py [--rows 256 512] [--requests 1000] [--draws 8]
"""

import argparse
import itertools
import random
import time
from typing import Any

import torch

from streamtts.bench.sentences import SENTENCES
from streamtts.config.pipeline import EngineConfig, PipelineConfig
from streamtts.device.actors.mailbox import Mailbox
from streamtts.device.engine.messages import Request
from streamtts.device.engine.probe import Head
from streamtts.device.engine.runner import batch_buckets
from streamtts.device.engine.transfers import OUTPUT_SCALARS, OutputFields
from streamtts.device.startup.loading import build_engine, load_family
from streamtts.models.family import Family

CPU = torch.device("cpu")
SETTLING_STEPS, STEPS = 300, 500


def step_ms(family: Family, rows: int, requests: int) -> float:
    """Segments of 3 to 7 s at Higgs's rate, in one voice and with word times. Each that ends is replaced."""
    config = PipelineConfig(engine=EngineConfig(lookahead=True))
    engine = build_engine(config, family, CPU, rows, rows * family.lm.context, [Head(0, 0)])
    engine.outbox, runner = Mailbox(), engine.runner
    runner.row_buckets = batch_buckets(rows)
    runner.token_buckets = batch_buckets(rows + config.engine.prefill_positions(rows))
    runner.backbone.graphs_prefill = True
    output = torch.zeros(rows, OUTPUT_SCALARS + 1 + family.codec.frame_shape[0])
    OutputFields.of(output, heads=1).valid.fill_(1)

    outputs = {size: output[:size] for size in runner.row_buckets}

    def replay(function: Any, inputs: torch.Tensor, *args: Any) -> Any:
        return outputs.get(inputs.shape[1]), None

    runner.graphs.run = replay
    prompts = [family.lm.prompt(text[:30], family.voices["fast"], "") for text in SENTENCES]  # 30 tokens, as for BPE
    ids, rng, owed, spent_s = itertools.count(), random.Random(0), requests, 0.0
    for step in range(SETTLING_STEPS + STEPS):
        arrivals = [
            Request(id=next(ids), prompt=rng.choice(prompts), max_steps=rng.randint(75, 175), word_times=True)
            for _ in range(owed)
        ]
        started_s = time.thread_time()
        for request in arrivals:
            engine.receive(request)
        engine.work()
        spent_s += (time.thread_time() - started_s) * (step >= SETTLING_STEPS)
        owed = sum(len(message.ended) for message in engine.outbox.drain(wait=False))
    return 1000 * spent_s / STEPS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[256, 512])
    parser.add_argument("--requests", type=int, default=1000, help="waiting or running")
    parser.add_argument("--draws", type=int, default=8, help="random numbers for a row: Higgs has 8, VoxCPM2 256")
    args = parser.parse_args()
    torch.set_num_threads(1)
    family = load_family(PipelineConfig(kernels=False), CPU)
    family.lm.draws = args.draws
    with torch.inference_mode():
        for rows in args.rows:
            print(f"{rows} rows: {step_ms(family, rows, args.requests):.2f} ms a step")


if __name__ == "__main__":
    main()
