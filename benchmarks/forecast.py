"""Forecasts on the real benchmarks: `python -m benchmarks.forecast [PART ...]`.

The parts are icews14, icews18, icews05-15, yago, wiki and sphinx, which are timed; seed-1, seed-2, horizon-7 and
horizon-30, on ICEWS14; and `report`, which only rewrites the page. Results go to records/forecast.json and
docs/results-forecasting.md. sphinx needs $STOKE_DATA/sphinx-history.csv.gz.
"""

import json
import os
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import mean, stdev

from benchmarks.accuracy import METRICS, WORK
from benchmarks.measuring import fill, machines, measure, read_record, record, run_parts, table, weight

DATASETS = {
    "icews14": "ICEWS14",
    "icews18": "ICEWS18",
    "icews05-15": "ICEWS05-15",
    "yago": "YAGO",
    "wiki": "WIKI",
    "sphinx": "Sphinx history",
}
BASELINES = ("tuned_recency", "last_contact", "recency", "frequency")
# Test MRR under the same protocol, in the order above.
PUBLISHED = {
    "Recurrency Baseline": (0.372, 0.287, None, 0.909),
    "TLogic": (0.425, 0.296, None, 0.765),
    "RE-GCN": (0.421, 0.326, 0.480, 0.822),
    "TiRGN": (0.440, 0.337, 0.500, 0.880),
    "CountTRuCoLa": (0.450, 0.328, None, 0.909),
    "HiSMatch": (0.464, 0.340, 0.529, None),
    "DaeMon": (None, None, None, 0.916),
    "TPAR": (None, None, None, None, 0.832),
}


def sphinx_files() -> Path:
    """In days, without repeats, cut where valid and test begin."""
    import polars as pl

    events = pl.read_csv(Path(os.environ["STOKE_DATA"], "sphinx-history.csv.gz"))
    events = events.with_columns(pl.col("time").str.head(10)).unique(maintain_order=True)
    folder = WORK / "sphinx"
    folder.mkdir(parents=True, exist_ok=True)
    for split, (first, end) in zip(
        ("train", "valid", "test"), pairwise(("0", "2022-08-28", "2024-07-14", "9")), strict=True
    ):
        events.filter(pl.col("time") >= first, pl.col("time") < end).write_csv(folder / f"{split}.csv")
    return folder


def run(key: str, dataset: str = "icews14", horizon: int = 1, seed: int = 0) -> None:
    shards = WORK / f"{dataset}-forecast-{horizon}"
    out = WORK / "runs" / f"forecast-{key}"
    timed = key in DATASETS
    source = ["--input", sphinx_files()] if dataset == "sphinx" else ["--dataset", dataset]
    built = measure(
        "stoke-prep",
        "build",
        "--task=forecast",
        f"--horizon={horizon}",
        *source,
        "--out",
        shards,
        *(["--overwrite"] if timed else []),
    )
    trained = measure("stoke-train", "--shards", shards, "--out", out, "--overwrite", f"--seed={seed}")
    found = json.loads((out / "metrics.json").read_text())
    if timed:
        found |= {
            "build": built.seconds,
            "train": trained.seconds,
            "gib": max(built.gib, trained.gib),
            "gb": weight(shards),
            "zero-shot": {
                split: json.loads(
                    measure("stoke-eval", "--shards", shards, "--zero-shot", "--split", split, "--json").output
                )
                for split in ("valid", "test")
            },
        }
    record("forecast", key, found)


def best_baseline(result: dict) -> float:
    return max(baseline["mrr"] for baseline in result["baselines"].values())


def report() -> None:
    found = read_record("forecast")
    present = [dataset for dataset in DATASETS if dataset in found]
    seeds = {dataset: [found[dataset]] for dataset in present}
    seeds["icews14"] += [result for key, result in found.items() if key.startswith("seed")]

    def figure(dataset: str, metric: str, split: str = "test") -> str:
        values = [result[split][metric] for result in seeds[dataset]]
        return f"{mean(values):.4f}" + (f" ± {stdev(values):.4f}" if len(values) > 1 else "")

    def row(name: str, cell: Callable[[str], object]) -> list[object]:
        return [name, *map(cell, present)]

    def published(figures: tuple, dataset: str) -> str:
        value = dict(zip(DATASETS, figures, strict=False)).get(dataset)
        return f"{value:.3f}" if value else ""

    header = [DATASETS[dataset] for dataset in present]
    mrr = [row("**`fast`**", lambda d: figure(d, "mrr"))]
    zero_shot = {d: found[d]["zero-shot"] for d in present}
    mrr.append(row("**Built-in model**, no training", lambda d: f"{zero_shot[d]['test']['mrr']:.4f}"))
    mrr += [
        row(f"`{name}`, untrained", lambda d, name=name: f"{found[d]['test']['baselines'][name]['mrr']:.4f}")
        for name in BASELINES
    ]
    mrr += [row(f"*Published:* {name}", partial(published, figures)) for name, figures in PUBLISHED.items()]
    more = [row(metric.title(), partial(figure, metric=metric)) for metric in METRICS[1:]]
    more += [
        row("Calibration error", lambda d: figure(d, "calibration_error")),
        row("Seeds", lambda d: len(seeds[d])),
        row("Minutes to build, and to train", lambda d: f"{found[d]['build'] / 60:.1f} + {found[d]['train'] / 60:.1f}"),
        row("Peak GiB", lambda d: f"{found[d]['gib']:.1f}"),
        row("Shards, GB", lambda d: f"{found[d]['gb']:.2f}"),
    ]
    valid = [
        row("`fast`", lambda d: figure(d, "mrr", "valid")),
        row("Built-in model", lambda d: f"{zero_shot[d]['valid']['mrr']:.4f}"),
        row("The best baseline", lambda d: f"{best_baseline(found[d]['valid']):.4f}"),
    ]
    more.append(
        row("Calibration error of the built-in model", lambda d: f"{zero_shot[d]['test']['calibration_error']:.4f}")
    )
    horizons = []
    for steps, key in ((1, "icews14"), (7, "horizon-7"), (30, "horizon-30")):
        if test := found.get(key, {}).get("test"):
            figures = [
                *(test[metric] for metric in METRICS),
                test["calibration_error"],
                best_baseline(test),
            ]
            horizons.append([steps, *(f"{value:.4f}" for value in figures)])
    fill(
        forecast="\n\n".join(
            [
                table(["Test MRR", *header], mrr),
                table(["Valid MRR", *header], valid),
                table(["`fast`", *header], more),
                f"On {machines(found.values())}.",
            ]
        ),
        horizons=table(
            ["Days ahead", "MRR", "Hits@1", "Hits@3", "Hits@10", "Calibration error", "Best baseline"], horizons
        ),
    )


PARTS = {dataset: partial(run, dataset, dataset) for dataset in DATASETS}
PARTS |= {f"seed-{seed}": partial(run, f"seed-{seed}", seed=seed) for seed in (1, 2)}
PARTS |= {f"horizon-{steps}": partial(run, f"horizon-{steps}", horizon=steps) for steps in (7, 30)}

if __name__ == "__main__":
    run_parts(PARTS)
    report()
