"""Forecasts on streams with exact times: `python -m benchmarks.streams [PART ...]`.

The parts are the streams' names; `resolution`, which multiplies tgbl-wiki's times by 1,000; and `report`, which only
rewrites the page. Each stream is $STOKE_DATA/streams/NAME.csv.gz. Results go to records/streams.json and
docs/results-forecasting.md.
"""

import json
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import polars as pl

from benchmarks.accuracy import WORK
from benchmarks.measuring import Measured, fill, measure, read_record, record, run_parts, table, weight

GUIDED_THE_DESIGN = ("tgbl-wiki", "tgbl-uci", "tgbl-enron", "bitcoin-otc")
BLIND = ("email-eu", "findkg")
BASELINES = ("last_contact", "tuned_recency", "recency")
PUBLISHED = {"TPNet": 0.827, "A recency heuristic": 0.821, "DyGFormer": 0.798}  # on tgbl-wiki
_FINDKG_WEEKS = {"train": (0, 99), "valid": (100, 112), "test": (113, 999)}


def _file(name: str) -> Path:
    return Path(os.environ["STOKE_DATA"], "streams", f"{name}.csv.gz")


def _source(name: str) -> list[object]:
    """Return the flags that build it."""
    if name.startswith("tgbl"):
        return ["--dataset", name]
    if name != "findkg":
        return ["--input", _file(name), "--split-by=tgb"]
    facts = pl.read_csv(_file(name))
    folder = WORK / name
    folder.mkdir(parents=True, exist_ok=True)
    for split, weeks in _FINDKG_WEEKS.items():
        facts.filter(pl.col("time").is_between(*weeks)).write_csv(folder / f"{split}.csv")
    return ["--input", folder]


def _ranked(*model: object, split: str = "test") -> Measured:
    return measure("stoke-eval", *model, "--protocol=tgb", "--split", split, "--json")


def _built_in(source: list[object], shards: Path) -> dict:
    """From the file to the built-in model's result on test."""
    built = measure("stoke-prep", "build", "--task=forecast", *source, "--out", shards, "--overwrite")
    ranked = _ranked("--shards", shards, "--zero-shot")
    return {
        "build": built.seconds,
        "built-in": json.loads(ranked.output) | {"seconds": built.seconds + ranked.seconds},
        "gib": max(built.gib, ranked.gib),
        "gb": weight(shards),
    }


def run(name: str) -> None:
    shards = WORK / f"{name}-forecast"
    out = WORK / "runs" / name
    found = _built_in(_source(name), shards)
    trained = measure("stoke-train", "--shards", shards, "--out", out, "--overwrite", "--no-test")
    ranked = _ranked("--run", out)
    found["fast"] = json.loads(ranked.output) | {"seconds": found["build"] + trained.seconds + ranked.seconds}
    found["gib"] = max(found["gib"], trained.gib, ranked.gib)
    record("streams", name, found)


def resolution() -> None:
    found = {}
    events = pl.read_csv(_file("tgbl-wiki"))
    for factor in (1, 1000):
        file = WORK / f"wiki-times-{factor}.csv"
        events.with_columns(pl.col("time").cast(pl.Int64) * factor).write_csv(file)
        source = ["--input", file, "--two-sided", "--split-by=tgb", "--time-format=number"]
        found[str(factor)] = _built_in(source, WORK / "wiki-times")["built-in"]
    record("streams", "resolution", found)


def report() -> None:
    found = read_record("streams")
    names = [name for name in (*GUIDED_THE_DESIGN, *BLIND) if name in found]

    def row(title: str, cell: Callable[[dict], float], digits: int = 3) -> list[object]:
        return [title, *(f"{cell(found[name]):.{digits}f}" for name in names)]

    def baseline(name: str, result: dict) -> float:
        return result["built-in"]["baselines"][name]["mrr"]

    rows = [
        row("**`fast`**", lambda result: result["fast"]["mrr"], 4),
        row("**Built-in model**, no training", lambda result: result["built-in"]["mrr"], 4),
        *(row(f"`{name}`, untrained", partial(baseline, name), 4) for name in BASELINES),
        *([f"*Published:* {name}", figure, *[""] * (len(names) - 1)] for name, figure in PUBLISHED.items()),
        row("Minutes from the file: built-in model", lambda result: result["built-in"]["seconds"] / 60, 1),
        row("Minutes from the file: `fast`", lambda result: result["fast"]["seconds"] / 60, 1),
        row("Peak GiB", lambda result: result["gib"], 1),
    ]
    text = f"On {found[names[0]]['machine']}."
    if times := found.get("resolution"):
        coarse = times["1"]
        fine = times["1000"]
        text += (
            f" With tgbl-wiki's times multiplied by 1,000, the built-in model takes "
            f"{fine['seconds'] / coarse['seconds']:.2f} times as long, and its MRR moves by "
            f"{abs(fine['mrr'] - coarse['mrr']):.4f}."
        )
    header = [f"{name} (blind)" if name in BLIND else name for name in names]
    fill(streams=f"{table(['Test MRR of objects', *header], rows)}\n\n{text}")


PARTS = {name: partial(run, name) for name in (*GUIDED_THE_DESIGN, *BLIND)} | {"resolution": resolution}

if __name__ == "__main__":
    run_parts(PARTS)
    report()
