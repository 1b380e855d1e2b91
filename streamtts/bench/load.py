"""Plans a run, and has worker processes carry it out."""

import itertools
import os
import random
import subprocess
import sys
import time
from collections.abc import Sequence
from multiprocessing.connection import Connection, Pipe
from typing import Any

from streamtts.bench.figures import Figures, Outcome, summarise
from streamtts.bench.prompts import Prompt
from streamtts.bench.worker import Request, Share
from streamtts.bench.workloads import Target, Workload, noisy_tone

# Not multiprocessing.Process, which would import the caller's main module, and whatever that imports, once more.
WORKER = [sys.executable, "-P", "-c", "from streamtts.bench.worker import main; main()"]
# Time for the start signal to reach every worker.
HEAD_START_S = 0.1
# A worker's outcomes, and the CPU time that it took.
Report = tuple[list[Outcome], float]


def plan(
    target: Target, prompts: Sequence[Prompt], clients: int, workers: int, rate: float | None, stagger_s: float
) -> list[Share]:
    """Deals the clients out to the workers, and the requests to the clients. With a `rate`, arrivals are Poisson."""
    dues_s: Sequence[float | None] = [None] * len(prompts)
    if rate:
        chance = random.Random(target.seed)
        dues_s = list(itertools.accumulate(chance.expovariate(rate) for _ in prompts))
    clients = min(clients, len(prompts))
    shares = [Share(target, [], []) for _ in range(min(workers, clients))]
    for client in range(clients):
        shares[client % len(shares)].starts_s.append(stagger_s * client / clients)
    for index, (prompt, due_s) in enumerate(zip(prompts, dues_s)):
        shares[index % clients % len(shares)].requests.append(Request(index, prompt, due_s))
    return shares


def plan_timed(
    target: Target, prompts: Sequence[Prompt], clients: int, workers: int, workload: Workload
) -> list[Share]:
    """A closed loop that lasts as long as the workload says. Request n speaks prompt n, counting round."""
    chance, workers = random.Random(target.seed), min(workers, clients)
    lap, tone = workers * len(prompts), noisy_tone() if target.clones else b""
    return [
        Share(
            target,
            [chance.uniform(0, workload.spread_s) for _ in range(worker, clients, workers)],
            [Request(index, prompts[index % len(prompts)], None) for index in range(worker, lap, workers)],
            workload.end_s,
            lap,
            tone,
        )
        for worker in range(workers)
    ]


def measure(
    shares: Sequence[Share], rate: float | None, steady_s: tuple[float, float] | None = None
) -> tuple[Figures, list[Outcome]]:
    return figures_of(shares, carry_out(shares), rate, steady_s)


def carry_out(shares: Sequence[Share]) -> list[Report]:
    """The clock starts once every worker is up and every socket is open."""
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    pipes, processes = [], []
    try:
        for _ in shares:
            ours, theirs = Pipe()
            with theirs:
                command = [*WORKER, str(theirs.fileno())]
                processes.append(subprocess.Popen(command, env=env, pass_fds=[theirs.fileno()]))
            pipes.append(ours)
        for pipe, share in zip(pipes, shares):
            pipe.send(share)
        for pipe in pipes:
            _receive(pipe)
        zero_s = time.monotonic() + HEAD_START_S  # One clock for all of a machine's processes.
        for pipe in pipes:
            pipe.send(zero_s)
        return [_receive(pipe) for pipe in pipes]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def figures_of(
    shares: Sequence[Share], reports: Sequence[Report], rate: float | None, steady_s: tuple[float, float] | None
) -> tuple[Figures, list[Outcome]]:
    outcomes = sorted((outcome for some, _ in reports for outcome in some), key=lambda outcome: outcome.index)
    worker_cpu = max(cpu_s for _, cpu_s in reports) / max(outcome.ended_s for outcome in outcomes)
    clients = sum(len(share.starts_s) for share in shares)
    return summarise(outcomes, clients, rate, shares[0].target.paced, worker_cpu, steady_s), outcomes


def _receive(pipe: Connection) -> Any:
    try:
        answer = pipe.recv()
    except (EOFError, ConnectionResetError):
        raise ChildProcessError("a load-generating worker died") from None
    if isinstance(answer, Exception):
        raise answer
    return answer
