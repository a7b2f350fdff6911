"""A step of `mini` as a share of the hardware's limit: `python -m benchmarks.limit`.

The limit is the time that the step's matrix products would take at the rate of one large product. Results go to
records/limit.json and docs/performance.md.
"""

import json
import sys
import time
from itertools import islice, product

import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.accuracy import shards
from benchmarks.measuring import fill, machines, measure, read_record, record, table
from stoke_prep.shards import Shards
from stoke_train.loading import initial_model
from stoke_train.runtime.allocator import restart_without_small_caches, tune_allocator
from stoke_train.runtime.hardware import Hardware
from stoke_train.runtime.process_group import ProcessGroup
from stoke_train.training.recipe import resolve
from stoke_train.training.step import Stepper

TREES = {"`rff`": [], "`wide`, budget 32": ["--strategy=wide", "--budget=32"]}
PRECISIONS = ("bfloat16", "float32")
CORES = (1, 2)
WARM_UP = 30  # steps
TIMED = 30
SIDE = 2048  # of the large product's matrices


def best_rate(precision: torch.dtype) -> float:
    """Return the operations a second of a large matrix product."""
    matrix = torch.randn(SIDE, SIDE).to(precision)
    seconds = []
    for _ in range(6):
        start = time.perf_counter()
        matrix @ matrix
        seconds.append(time.perf_counter() - start)
    return 2 * SIDE**3 / min(seconds)


def time_step(folder: str, precision: str, cores: int) -> dict:
    torch.set_num_threads(cores)
    data = Shards(folder)
    settings = resolve({"preset": "mini"}, data.manifest)
    model = initial_model(settings, data).place(Hardware.choose("cpu", precision), [])
    stepper = Stepper(model, WARM_UP + TIMED, 1, ProcessGroup())
    batches = islice(data.batches("train", settings.run.batch_size, seed=0), WARM_UP + TIMED)
    shares = [stepper.prepare(batch, 0) for batch in batches]
    for step, share in enumerate(shares):
        if step == WARM_UP:
            start = time.perf_counter()
        stepper(share, step)
    seconds = (time.perf_counter() - start) / TIMED
    # The counter does not see into fused attention, which bfloat16 does without.
    model.hardware = Hardware.choose("cpu", "bfloat16")
    with FlopCounterMode(display=False) as counter:
        for share in shares[:3]:
            model(share.parts[0].inputs).sum().backward()
    return {
        "seconds": seconds,
        "operations": counter.get_total_flops() / 3,
        "rate": best_rate(getattr(torch, precision)),
    }


def measure_all() -> None:
    for (trees, flags), precision in product(TREES.items(), PRECISIONS):
        command = ["python", "-m", "benchmarks.limit", shards("icews05-15", flags), precision]
        spins = {"GOMP_SPINCOUNT": "3000"}  # as the commands set it
        steps = [json.loads(measure(*command, cores, environment=spins).output) for cores in CORES]
        record("limit", f"{trees}, {precision}", {"steps": steps})


def report() -> None:
    found = read_record("limit")
    rows = []
    for name, entry in found.items():
        cells = [
            f"{step['seconds']:.3f} s, {step['operations'] / step['rate'] / step['seconds']:.0%} of "
            f"{step['rate'] / 1e9:.0f} GFLOP/s"
            for step in entry["steps"]
        ]
        rows.append([name, f"{entry['steps'][0]['operations'] / 1e9:.1f}", *cells])
    header = ["A step of `mini` on ICEWS05-15", "GFLOP", "One core", "Two cores"]
    fill(limit=f"{table(header, rows)}\n\nOn {machines(found.values())}.")


if __name__ == "__main__":
    if len(sys.argv) == 4:
        restart_without_small_caches()
        tune_allocator()
        print(json.dumps(time_step(sys.argv[1], sys.argv[2], int(sys.argv[3]))))
    else:
        if sys.argv[1:] != ["report"]:
            measure_all()
        report()
