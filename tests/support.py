"""What several test files share."""

import json
import os
import random
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from click.testing import CliRunner

from stoke_common.facts import Facts
from stoke_common.task import COMPLETION
from stoke_prep.candidates.definition import CURRENT
from stoke_prep.rows import RowBuilder
from stoke_train import evaluate
from stoke_train.loading import initial_model
from stoke_train.runs.folder import Run
from stoke_train.runtime.hardware import Hardware
from stoke_train.training.recipe import resolve

ROOT = Path(__file__).parents[1]
_AS_A_COMMAND = """
import atexit, gc, pkgutil
gc.set_threshold(20_000)
atexit.register(lambda: pkgutil.resolve_name("stoke_common.commands:skip_last_collection")())
"""
TINY = {"preset": "small", "hidden_size": 16, "intermediate_size": 16, "batch_size": 64, "epochs": 2, "dropout": 0.1}
TINY_FAST = {"preset": "fast", "head_size": 16, "entity_size": 8, "batch_size": 64, "epochs": 2, "negatives": 12}
TINY_FORECAST = {"preset": "fast", "head_size": 16, "batch_size": 64, "epochs": 2, "members": 2}
TINY_FAMILIES = {
    "decoder": TINY,
    "mini": TINY | {"preset": "mini"},
    "copy": TINY_FAST,
    "copy_on_encoder": TINY_FAST | {"layers": 2, "hidden_size": 16},
    "forecast": TINY_FORECAST,
    "walks": {"preset": "fast", "epochs": 2, "batch_size": 32, "head_size": 16},
}


def random_facts(count, entities=30, relations=3, days=20, seed=0):
    rng = random.Random(seed)
    return [
        (
            f"e{int(entities * rng.random() ** 2)}",
            f"r{rng.randrange(relations)}",
            f"e{rng.randrange(entities)}",
            f"2020-01-{1 + rng.randrange(days):02}",
        )
        for _ in range(count)
    ]


def random_stream(count, entities=12, relations=1, seed=0):
    """Events in order of time, all numbers. Some share a time, and many answer or repeat the one before."""
    rng, events, time = random.Random(seed), [(0, 0, 1, 7)], 7
    while len(events) < count:
        time += rng.choice([0, 1, 3, 20, 200])
        s, _, o, _ = events[-1]
        s, o = rng.choice([(s, o), (o, s), *[(rng.randrange(entities), rng.randrange(entities))] * 2])
        events.append((s, rng.randrange(relations), o, time))
    return events


def steady_log(seed, subjects=60, weeks=16, week=(1.2, 1.3, 1.2, 1.3, 1.4, 0.4, 0.2), factor=1):
    """Rows that come at random, with a weekly rhythm, from a Monday to a Sunday.

    Subject `s0` has 20 in a week, but `factor` times that in the last. The others have from 0.2 to 60.
    """
    import polars as pl

    rng = np.random.default_rng(seed)
    weekly = np.append(20, np.exp(rng.uniform(np.log(0.2), np.log(60), subjects - 1)))
    means = weekly[:, None] * np.tile(week, weeks) / sum(week)
    means[0, -7:] *= factor
    rows = rng.poisson(means)
    subject, day = (np.repeat(index.ravel(), rows.ravel()) for index in np.indices(rows.shape))
    target = (subject + rng.geometric(0.4, len(day))) % 40
    return pl.DataFrame({"subject": subject, "object": target, "day": day}).select(
        subject=pl.format("s{}", "subject"),
        relation=pl.lit("buys"),
        object=pl.format("o{}", "object"),
        time=pl.date(2024, 1, 1) + pl.duration(days="day"),
        aisle=pl.format("aisle {}", pl.col("object") % 3),
        price=pl.Series(rng.lognormal(1, 0.7, len(day)).round(2)),
    )


def write_facts(path, facts):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join("\t".join(map(str, fact)) + "\n" for fact in facts), encoding="utf-8")
    return path


def write_splits(folder, **splits):
    for split, facts in splits.items():
        write_facts(folder / f"{split}.txt", facts)
    return folder


def rows(shards, split):
    return pl.read_parquet([shards.folder / file.path for file in shards.manifest.shards[split]], glob=False)


def named_facts(shards, split=None):
    names, label = shards.entities, shards.manifest.time.label
    return [(names[s], shards.relations[r], names[o], label(t)) for s, r, o, t in shards.facts(split)]


def as_facts(rows):
    """Of an array, or of a list of rows."""
    return Facts.from_array(np.array(rows, np.int32).reshape(-1, 4))


def both_directions(facts, num_relations):
    """An array with each fact, followed by its inverse."""
    pairs = [[(s, r, o, t), (o, r + num_relations, s, t)] for s, r, o, t in facts.tolist()]
    return np.array(pairs, facts.dtype).reshape(-1, 4)


def as_queries(rows):
    return as_facts(rows).as_queries()


def build_rows(facts, queries, left_out, sizes, tree, visibility=COMPLETION, definition=CURRENT):
    """All three are arrays, or lists of rows. Names sort as their ids do."""
    names = [range(size) if visibility == COMPLETION else [f"{i:04}" for i in range(size)] for size in sizes]
    builder = RowBuilder(as_facts(facts), *names, tree, visibility, None if visibility == COMPLETION else definition)
    return builder.build(as_queries(queries), None if left_out is None else as_facts(left_out))


def new_model(shards, options, device="cpu", precision="float32"):
    model = initial_model(resolve(options, shards.manifest), shards)
    return model.place(Hardware.choose(device, precision), shards.visible_fact_chunks())


def as_stored(printed):
    """Return the figures of `stoke-eval --json` that a run stores too."""
    figures = json.loads(printed.stdout)
    assert 0 <= figures.pop("chance_error") <= 1
    return figures


def results(run):
    return json.loads((run / "metrics.json").read_text())


def evaluated(run, split="test", **options):
    """As `metrics.json` has it."""
    ranking = evaluate(run, split, **options)
    return ranking.metrics() | {"baselines": ranking.baselines(), "preset": Run(run).settings.run.preset}


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def real_data(name):
    path = Path(os.environ.get("STOKE_DATA", "absent"), name).resolve()
    if not path.exists():
        pytest.skip(f"$STOKE_DATA has no {name}")
    return path


def skip_without_torch_geometric():
    if not hasattr(torch.jit, "script"):
        pytest.skip("PyTorch Geometric needs TorchScript, which torch lacks from Python 3.15 on")


def invoke(command, *arguments, code=0):
    """Run a command in this process. Any exception but an exit would have been a traceback, and fails the test."""
    result = CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def flags(options):
    return [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]


def python(code, *arguments):
    code = f"{_AS_A_COMMAND}\n{code}"
    return subprocess.run([sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True, cwd=ROOT)


def read_log(run):
    return [json.loads(line) for line in (run / "log.jsonl").read_text().splitlines(keepends=True) if line[-1] == "\n"]


def wait_for_step(process, run, step):
    deadline = time.monotonic() + 120
    while not ((run / "log.jsonl").exists() and any(line["step"] >= step for line in read_log(run))):
        assert process.poll() is None and time.monotonic() < deadline, "the run ended or hung before that step"
        time.sleep(0.01)
