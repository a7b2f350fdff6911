"""Facts that last: `python -m benchmarks.intervals [PART ...]`.

The parts are the two benchmarks' names; `scale`, on synthetic graphs; and `report`, which only rewrites the page.
Results go to records/intervals.json and docs/results-completion.md.
"""

import json
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.accuracy import METRICS, WORK
from benchmarks.measuring import fill, machines, measure, read_record, record, run_parts, table
from stoke_common.arrays import owners
from stoke_common.intervals import Intervals
from stoke_prep.rows import RowBuilder
from stoke_prep.shards import Shards
from stoke_prep.shards.manifest import TreeSettings
from stoke_prep.walks.definition import WalkDefinition
from stoke_train import Evaluator

TITLES = {"yago11k": "YAGO11k", "wikidata12k": "Wikidata12k"}
PUBLISHED = {  # test MRR
    "yago11k": {"LTGQ": 0.251, "TPAR": 0.241, "TILP": 0.241, "TimePlex": 0.236},
    "wikidata12k": {"TPAR": 0.349, "TimePlex": 0.334, "TILP": 0.333},
}
_FACTS = 100_000
_QUERIES = 2000


def run(dataset: str) -> None:
    shards = WORK / dataset
    out = WORK / "runs" / dataset
    built = measure("stoke-prep", "build", "--dataset", dataset, "--out", shards, "--overwrite")
    trained = measure("stoke-train", "--shards", shards, "--out", out, "--overwrite")
    costs = {"minutes": (built.seconds + trained.seconds) / 60, "gib": max(built.gib, trained.gib)}
    record("intervals", dataset, json.loads((out / "metrics.json").read_text()) | costs | {"guess": _by_guess(shards)})


def _by_guess(folder: Path) -> dict:
    shards = Shards(folder)
    evaluator = Evaluator(shards, "test")
    for batch in shards.batches("test"):
        offsets, entity, features, _ = batch.candidates
        scores = np.full((len(batch), shards.manifest.num_entities), -1, np.float32)
        scores[owners(np.diff(offsets)), entity] = features[:, shards.manifest.features.index("guess")]
        evaluator.add(scores)
    return evaluator.result().metrics()


def _milliseconds_for_a_query(facts: int, has_hub: bool) -> float:
    rng = np.random.default_rng(0)
    people = facts // 5
    clubs = facts // 100
    person = rng.integers(people, size=facts)
    club = people + rng.integers(clubs, size=facts)
    if has_hub:
        person[: people // 2] = np.arange(0, people, 2)
        club[: people // 2] = people
    start = rng.integers(100, size=facts)
    zeros = np.zeros(facts, int)
    intervals = Intervals(*np.array([person, zeros, club, start, start + rng.integers(8, size=facts), zeros], np.int32))
    names = list(map(str, range(people + clubs)))
    builder = RowBuilder(
        intervals, names, ["r"], TreeSettings("wide", budget=64), definition=WalkDefinition.for_facts(intervals)
    )
    asked = intervals[rng.integers(facts, size=_QUERIES // 2)].in_both_directions(1)
    builder.build(asked[:2].as_queries())  # The kernels are loaded.
    began = time.perf_counter()
    builder.build(asked.as_queries(), asked)
    return 1000 * (time.perf_counter() - began) / len(asked)


def scale() -> None:
    graphs = {"Without a hub": False, "With a hub": True}
    found = {
        title: [_milliseconds_for_a_query(size * _FACTS, hub) for size in (1, 10)] for title, hub in graphs.items()
    }
    record("intervals", "scale", {"graphs": found})


def report() -> None:
    found = read_record("intervals")
    rows = []
    for dataset, title in TITLES.items():
        own = found[dataset]
        costs = [f"{own['valid']['mrr']:.3f}", f"{own['minutes']:.1f}", f"{own['gib']:.1f}"]
        rows.append([title, "**`fast`**", *(f"{own['test'][metric]:.3f}" for metric in METRICS), *costs])
        rules = {"The fixed sum of walks": own["guess"]} | {
            f"`{name}`": figures for name, figures in own["test"]["baselines"].items()
        }
        for name, figures in rules.items():
            rows.append(["", f"{name}, untrained", *(f"{figures[metric]:.3f}" for metric in METRICS), "", "", ""])
        rows += [["", f"*Published:* {name}", mrr, *[""] * 6] for name, mrr in PUBLISHED[dataset].items()]
    header = ["Test", "Model", "MRR", "Hits@1", "Hits@3", "Hits@10", "Valid MRR", "Minutes", "GiB"]
    of_walks = [[title, *(f"{own:.2f}" for own in times)] for title, times in found["scale"]["graphs"].items()]
    fill(
        intervals=table(header, rows) + f"\n\nMinutes are those of both commands, on {machines(found.values())}.",
        walks=table(["Milliseconds for a row, on one core", f"{_FACTS:,} intervals", "Ten times as many"], of_walks),
    )


PARTS = {dataset: partial(run, dataset) for dataset in TITLES} | {"scale": scale}

if __name__ == "__main__":
    WORK.mkdir(parents=True, exist_ok=True)
    run_parts(PARTS)
    report()
