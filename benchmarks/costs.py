"""What every command and its Python call cost, on three sizes of input: `python -m benchmarks.costs [PART ...]`.

The parts are `commands`, `calls` and `report`. Results go to records/costs.json and docs/performance.md.
"""

import logging
import os
import shlex
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from benchmarks.measuring import fill, machines, measure, read_record, record, run_parts, table
from benchmarks.synthetic import zipf
from stoke_prep import build
from stoke_prep.shards import Shards

SIZES = (1_000, 15_000, 150_000)  # facts
RELATIONS = 500
DAYS = 11_000
QUESTION = ("e0", "r0", "?", "2010-06-01")  # about the hub
BRIEFLY = {"max_steps": 20, "eval_limit": 500, "test": False, "overwrite": True}
BRIEF_FLAGS = "--max-steps 20 --eval-limit 500 --no-test --overwrite"


class Job(NamedTuple):
    """One piece of work, by command and from Python. Both run in the folder of an input, after the jobs before them."""

    title: str
    command: str
    call: Callable[[], object] | None


def _api():
    """Import the trainer late, so that this process is small while it starts commands."""
    import stoke_train

    return stoke_train


JOBS = [
    Job("Preview a file", "stoke-prep preview events.csv", None),
    Job(
        "Build `rff` trees",
        "stoke-prep build --input events.csv --out rff",
        lambda: build(input="events.csv", out="rff"),
    ),
    Job(
        "Build `wide` trees",
        "stoke-prep build --input events.csv --strategy wide --out wide",
        lambda: build(input="events.csv", strategy="wide", out="wide"),
    ),
    Job(
        "Build a forecast",
        "stoke-prep build --input events.csv --task forecast --out ahead",
        lambda: build(input="events.csv", task="forecast", out="ahead"),
    ),
    Job(
        "Build intervals",
        "stoke-prep build --input intervals.csv --out lasting",
        lambda: build(input="intervals.csv", out="lasting"),
    ),
    Job(
        "Extend `rff` trees",
        "stoke-prep build --input more.csv --extend rff --out grown",
        lambda: build(input="more.csv", extend="rff", out="grown"),
    ),
    Job("Verify `wide` trees", "stoke-prep verify wide", lambda: Shards("wide").verify()),
    Job(
        "20 steps of `mini`",
        f"stoke-train --shards rff --out mini --preset mini {BRIEF_FLAGS}",
        lambda: _api().train("rff", "mini", preset="mini", **BRIEFLY),
    ),
    Job(
        "20 steps of `fast`",
        f"stoke-train --shards wide --out fast --preset fast {BRIEF_FLAGS}",
        lambda: _api().train("wide", "fast", preset="fast", **BRIEFLY),
    ),
    Job(
        "20 steps of a forecaster",
        f"stoke-train --shards ahead --out forecaster {BRIEF_FLAGS}",
        lambda: _api().train("ahead", "forecaster", **BRIEFLY),
    ),
    Job(
        "20 steps on intervals",
        f"stoke-train --shards lasting --out walks {BRIEF_FLAGS}",
        lambda: _api().train("lasting", "walks", **BRIEFLY),
    ),
    Job(
        "Rank test, `mini`",
        "stoke-eval --run mini --no-baselines",
        lambda: _api().evaluate("mini", no_baselines=True),
    ),
    Job("Rank test, `fast`, with baselines", "stoke-eval --run fast", lambda: _api().evaluate("fast").baselines()),
    Job(
        "Rank test, a forecaster, with baselines",
        "stoke-eval --run forecaster",
        lambda: _api().evaluate("forecaster").baselines(),
    ),
    Job(
        "Rank 20 questions for a relation",
        "stoke-eval --run fast --ask relation --eval-limit 20",
        lambda: _api().evaluate_questions("fast", ask="relation", eval_limit=20),
    ),
    Job(
        "Rank a file of scores",
        "stoke-eval --scores scores.csv --shards wide --no-baselines",
        lambda: _api().evaluate_scores("scores.csv", "wide", no_baselines=True),
    ),
    Job(
        "Compare two runs",
        "stoke-compare mini fast --eval-limit 500",
        lambda: _api().compare(["mini", "fast"], eval_limit=500),
    ),
    Job("Export vectors", "stoke-export --run fast", lambda: _api().export_vectors("fast")),
    Job(
        "Explain one answer",
        f"stoke-predict --run fast {shlex.join(QUESTION)} --explain",
        lambda: _api().Predictor("fast").predict(*QUESTION, explain=True),
    ),
    Job(
        "Ask for a time",
        "stoke-predict --run fast e0 r0 e1 ?",
        lambda: _api().Predictor("fast").predict("e0", "r0", "e1", "?"),
    ),
    Job(
        "Answer a file of questions",
        "stoke-predict --run fast --queries questions.csv --out answers.csv",
        lambda: _api().Predictor("fast").predict_file("questions.csv", "answers.csv"),
    ),
    Job(
        "Fit a model, and answer",
        f"stoke-predict --facts events.csv {shlex.join(QUESTION)}",
        lambda: _api().Predictor(facts="events.csv").predict(*QUESTION),
    ),
    Job("Audit every fact", "stoke-audit --run fast", lambda: _api().audit("fast")),
    Job("Forecast a list", "stoke-forecast events.csv --ahead 7", lambda: _api().Forecast("events.csv", ahead=7)),
    Job(
        "A list for each subject",
        "stoke-forecast events.csv --ahead 7 --each subject",
        lambda: _api().Forecast("events.csv", ahead=7, each="subject"),
    ),
    Job(
        "Counts by subject",
        "stoke-forecast events.csv --ahead 7 --by subject",
        lambda: _api().Forecast("events.csv", ahead=7, by="subject"),
    ),
    Job("Review a week", "stoke-review events.csv", lambda: _api().Review("events.csv")),
]


def write_inputs(facts: int) -> None:
    """Write a log with a hub, many relations and a long sparse span, and the other files that the jobs read."""
    rng = np.random.default_rng(0)
    triples = facts // 2
    subject = zipf(rng, facts // 20, triples)
    subject[::10] = 0  # the hub
    names = {
        "subject": [f"e{number}" for number in subject],
        "relation": [f"r{number}" for number in zipf(rng, RELATIONS, triples)],
        "object": [f"e{number}" for number in zipf(rng, facts // 20, triples)],
    }
    days = np.datetime64("1995-01-01") + rng.integers(DAYS, size=facts).astype("timedelta64[D]")
    events = pl.DataFrame(names)[rng.integers(triples, size=facts)].with_columns(time=days).sort("time")
    events.write_csv("events.csv")
    events.tail(50).with_columns(pl.col("time").dt.offset_by("1d")).write_csv("more.csv")
    events.gather_every(20).with_columns(object=pl.lit("?")).write_csv("questions.csv")
    events.rename({"time": "start"}).with_columns(end=pl.col("start").dt.offset_by("2y")).write_csv("intervals.csv")
    events.with_columns(object=pl.lit("?"), entity="object", score=rng.random(facts)).write_csv("scores.csv")


@contextmanager
def in_new_folder(facts: int) -> Iterator[None]:
    """Work beside new inputs, where no earlier fit is kept."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ["STOKE_CACHE"] = str(Path(folder, "cache"))
        write_inputs(facts)
        yield


def time_commands(facts: int) -> dict:
    costs = {}
    with in_new_folder(facts):
        for job in JOBS:
            done = measure(*shlex.split(job.command))
            costs[job.title] = {"seconds": done.seconds, "gib": done.gib}
    return costs


def time_calls(facts: int) -> dict:
    costs = {}
    with in_new_folder(facts):
        for job in JOBS:
            if job.call:
                start = time.perf_counter()
                job.call()
                costs[job.title] = {"seconds": time.perf_counter() - start}
    return costs


def commands() -> None:
    with in_new_folder(SIZES[0]):  # The builds compile every kernel.
        for job in JOBS[:5]:
            measure(*shlex.split(job.command))
    record("costs", "commands", {"sizes": [time_commands(facts) for facts in SIZES]})


def calls() -> None:
    logging.getLogger("stoke").setLevel(logging.ERROR)
    time_calls(SIZES[0])  # This imports and loads everything.
    record("costs", "calls", {"sizes": [time_calls(facts) for facts in SIZES]})


def report() -> None:
    costs = read_record("costs")
    rows = []
    for job in JOBS:
        row = [job.title]
        for way in ("commands", "calls"):
            seconds = [f"{size[job.title]['seconds']:.1f}" for size in costs[way]["sizes"] if job.title in size]
            row.append(" / ".join(seconds))
        rows.append([*row, f"{costs['commands']['sizes'][-1][job.title]['gib']:.1f}"])
    sizes = " / ".join(f"{facts:,}" for facts in SIZES)
    header = [f"Seconds for {sizes} facts", "By command", "From Python", "GiB at the most"]
    fill(costs=f"{table(header, rows)}\n\nOn {machines(costs.values())}.")


if __name__ == "__main__":
    run_parts({"commands": commands, "calls": calls})
    report()
