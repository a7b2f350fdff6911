"""Seconds per training step, or per ranked batch, of the fast path or a stock one.

python -m benchmarks.steps SHARDS ours|padded|sorted train|rank STEPS
"""

import json
import sys
import time
from itertools import islice

import numpy as np
import torch
import torch.nn.functional as F

from stoke_prep.shards import Batch, Shards
from stoke_train.config.settings import Settings
from stoke_train.evaluation.protocol import RankingProtocol
from stoke_train.loading import initial_model
from stoke_train.runtime.allocator import tune_allocator
from stoke_train.runtime.hardware import Hardware
from stoke_train.runtime.process_group import ProcessGroup
from stoke_train.training.recipe import resolve
from stoke_train.training.step import Stepper
from tests.plain.bert import StockModel


def batches(shards: Shards, side: str, split: str, size: int, steps: int) -> list[Batch]:
    """Random batches; for `sorted`, batches from evenly spaced quantiles of a large pool sorted by length."""
    if side != "sorted":
        return list(islice(shards.batches(split, size, seed=0), steps))
    pool = next(shards.batches(split, 65_536, seed=0))
    order = np.argsort(pool.lengths)
    starts = ((np.arange(steps) + 0.5) / steps * (len(pool) - size)).astype(int)
    return [pool.take(order[start : start + size]) for start in starts]


def time_steps(
    shards: Shards, settings: Settings, side: str, work: str, steps: int, *, warm_up: int = 0, compile: bool = False
) -> dict:
    """Each side prepares its own inputs inside the timed part. `warm_up` counts untimed passes over the batches."""
    hardware = Hardware.choose("auto", settings.run.precision)
    model = initial_model(settings, shards)
    if side in ("ours", "unrecorded"):
        model.place(hardware, [])
        if compile:
            model.compile_layers()
        stepper = Stepper(model, steps, 1, ProcessGroup(), replay=side == "ours")
        logits = model.logits

        def step(batch: Batch) -> None:
            stepper(stepper.prepare(batch, 0), 0)
    else:
        model = StockModel(model).to(hardware.device).train(work == "train")
        optimizer = torch.optim.Adam(model.parameters(), settings.model.encoder.learning_rate, fused=True)
        length = shards.manifest.tree.longest(shards.manifest.time.steps) if side == "padded" else None

        def logits(batch: Batch) -> torch.Tensor:
            with hardware.autocast(), torch.set_grad_enabled(work == "train"):
                return model(*model.inputs(batch, length))

        def step(batch: Batch) -> None:
            F.cross_entropy(logits(batch), torch.tensor(batch.answer, device=hardware.device).long()).backward()
            optimizer.step()
            optimizer.zero_grad()

    def rank(batch: Batch) -> None:
        RankingProtocol.of_all(shards).ranks_of_rows(logits(batch), batch)

    timed = batches(shards, side, "train" if work == "train" else "valid", settings.run.batch_size, steps)
    seconds = []
    for batch in [timed[0].take(np.arange(2)), *timed * (warm_up + 1)]:  # the first makes the optimizer's state
        start = time.perf_counter()
        (step if work == "train" else rank)(batch)
        if hardware.cuda:
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    return {"seconds": seconds[-len(timed) :], "mean_length": float(np.mean([batch.lengths for batch in timed]))}


if __name__ == "__main__":
    tune_allocator()
    data = Shards(sys.argv[1])
    print(json.dumps(time_steps(data, resolve({}, data.manifest), sys.argv[2], sys.argv[3], int(sys.argv[4]))))
