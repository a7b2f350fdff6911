"""Everything that wants a GPU, in one script: `python benchmarks/gpu.py SHARDS --out RUN`.

The first call checks on the device that the fast path equals stock BERT and rounds no worse, that replayed steps equal
plain ones and never make the host wait, and that `fast` scores as on a CPU. It counts a step's operations, and measures
the step ratio. Every call then trains the `paper` preset for one slice of time, from where the last stopped.
It needs a checkout, torch, transformers, PyArrow and NumPy, but no install, no Polars and no network.
"""

import argparse
import json
import os
import sys
import time
from itertools import islice
from pathlib import Path
from statistics import median

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT), str(ROOT / "pipeline"), str(ROOT / "trainer")]
os.environ.setdefault("HF_HUB_OFFLINE", "1")

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.steps import time_steps
from stoke_common.console import command, log
from stoke_prep.shards import Shards, StokeError
from stoke_train.config.families import BERT_BASE, RANDOM
from stoke_train.config.settings import Settings
from stoke_train.loading import initial_model
from stoke_train.runs.folder import METRICS, RECORD, Run
from stoke_train.runtime.hardware import Hardware
from stoke_train.runtime.process_group import ProcessGroup
from stoke_train.runtime.stopping import Stopped
from stoke_train.training.recipe import resolve
from stoke_train.training.step import Stepper
from stoke_train.training.train import train
from tests.plain.bert import differences, rounding

TINY = {"layers": 4, "hidden_size": 16, "attention_heads": 2, "intermediate_size": 16, "batch_size": 32, "epochs": 2}


def choose_settings(shards: Shards, encoder: str, tiny: bool) -> dict:
    try:
        initial_model(resolve({"preset": "paper", "encoder": encoder}, shards.manifest), shards)
    except StokeError as error:
        log.warning("%s\nStarting from RANDOM weights: this run is not the paper's.", str(error).splitlines()[0])
        encoder = RANDOM
    return {"preset": "paper", "encoder": encoder} | (TINY if tiny else {})


def check(shards: Shards, settings: Settings, steps: int, compile: bool) -> dict:
    hardware = Hardware.choose()
    batch = next(shards.batches("train", 16))
    report: dict = {"hardware": str(hardware), "encoder": settings.model.encoder.encoder}
    for ablation in ({}, {"absolute_positions": True}, {"full_attention": True}):
        variant = Settings.from_values(settings.values() | ablation)
        gaps = differences(initial_model(variant, shards), batch, "auto")
        report[f"gaps, {next(iter(ablation), 'paper')}"] = gaps
        if not all(gap < 1e-4 for gap in gaps.values()):
            raise StokeError(f"The fast path differs from stock BERT on {hardware}: {report}")
    report["rounding"] = errors = rounding(initial_model(settings, shards), batch, settings.run.precision)
    if not errors["ours"] < 2 * errors["stock"] + 1e-4:
        raise StokeError(f"The fast path rounds worse than stock BERT on {hardware}: {report}")
    report |= check_steps(shards, settings, hardware) | check_fast(shards, hardware)
    for side in ("ours", "unrecorded", "padded"):
        timed = time_steps(shards, settings, side, "train", steps, warm_up=2, compile=compile)
        report[f"{side} seconds"] = median(timed["seconds"])
    return report | {"step ratio": report["padded seconds"] / report["ours seconds"]}


class Operations(TorchDispatchMode):
    """Counts the operations that compute or copy something."""

    count = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.count += not operation.is_view
        return operation(*args, **(kwargs or {}))


def check_steps(shards: Shards, settings: Settings, hardware: Hardware) -> dict:
    """Replayed steps give the losses of plain ones, dropout included, and neither makes the host wait."""
    report = {}
    losses = {}
    batches = list(islice(shards.batches("train", settings.run.batch_size, seed=0), 3)) * 5
    for side in ("ours", "unrecorded"):
        model = initial_model(settings, shards).place(hardware, [])
        stepper = Stepper(model, len(batches), 1, ProcessGroup(), replay=side == "ours")
        losses[side] = torch.stack([stepper(stepper.prepare(batch, i), i) for i, batch in enumerate(batches)])
        share = stepper.prepare(batches[0], 0)
        if hardware.cuda:
            torch.cuda.set_sync_debug_mode("error")
            stepper(share, 0)
            torch.cuda.set_sync_debug_mode("default")
        with Operations() as operations:
            stepper(share, 0)
        report[f"{side} operations"] = operations.count
    gap = (losses["ours"] - losses["unrecorded"]).abs().max().item()
    if not gap < 0.02:
        raise StokeError(f"Replayed steps differ from plain ones: {losses}")
    return report | {
        "gap, replayed losses": gap,
        "fall of those losses": (losses["ours"][0] - losses["ours"][-3]).item(),
    }


def check_fast(shards: Shards, hardware: Hardware) -> dict:
    """After some steps on the device, `fast` scores there as it does on a CPU."""
    settings = resolve({"preset": "fast"}, shards.manifest)
    model = initial_model(settings, shards)
    facts = list(shards.visible_fact_chunks())
    stepper = Stepper(model.place(hardware, facts), 5, 1, ProcessGroup())
    batch = next(shards.batches("valid", 64))
    for step, rows in enumerate(islice(shards.batches("train", settings.run.batch_size), 5)):
        stepper(stepper.prepare(rows, step), step)
    there = model.logits(batch).cpu()
    gap = (there - model.place(Hardware.choose("cpu"), facts).logits(batch)).abs().max()
    if not gap < 1e-3:
        raise StokeError(f"The scores of fast on {hardware} differ from those on a CPU by {gap}.")
    return {f"gap, fast, {shards.manifest.task}": gap.item()}


def main() -> None:
    start = time.monotonic()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shards")
    parser.add_argument("--out", type=Path, required=True, help="the run's folder; keep it between calls")
    parser.add_argument("--encoder", default=BERT_BASE, help="a folder, or a name in the local model cache")
    parser.add_argument("--minutes", type=float, default=8, help="length of this slice, checks included")
    parser.add_argument("--forecast", metavar="SHARDS", help="forecast shards, to check the forecaster too")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--tiny", action="store_true", help="a tiny random model, on any device")
    arguments = parser.parse_args()
    with command():
        if not (arguments.tiny or torch.cuda.is_available()):
            raise StokeError("torch sees no CUDA device. To try the script on a CPU, add --tiny.")
        shards = Shards(arguments.shards)
        options = {}
        if not (arguments.out / RECORD).exists():
            options = choose_settings(shards, RANDOM if arguments.tiny else arguments.encoder, arguments.tiny)
            report = check(shards, resolve(options, shards.manifest), 3 if arguments.tiny else 30, arguments.compile)
            if arguments.forecast:
                report |= check_fast(Shards(arguments.forecast), Hardware.choose())
            print(json.dumps(report), flush=True)
        left = max(0.0, arguments.minutes - (time.monotonic() - start) / 60)
        try:
            train(shards.folder, arguments.out, resume=True, max_minutes=left, compile=arguments.compile, **options)
            outcome = {"finished": True, **json.loads((arguments.out / METRICS).read_text())}
        except Stopped:
            outcome = {"finished": False, "next": "run the same command again"}
        print(json.dumps({"encoder": Run(arguments.out).settings.model.encoder.encoder, **outcome}))


if __name__ == "__main__":
    main()
