"""Trains and ranks on the real benchmarks: `python -m benchmarks.accuracy [PART ...]`.

The parts are icews14, names, icews05-15 and paper; `report` only rewrites the page.
Results go to records/accuracy.json and docs/results.md. Shards and runs are left under artifacts/results.
"""

import json
import sys
from pathlib import Path
from statistics import mean, stdev

from benchmarks.measuring import fill, machines, measure, read_record, record, table
from stoke_train.evaluation import published

WORK = Path("artifacts/results")
METRICS = ("mrr", "hits@1", "hits@3", "hits@10")
PAPER = "Gao et al. 2023"
# Test MRR, then Hits@1, 3 and 10 where they were read: on ICEWS14, and on ICEWS05-15.
PUBLISHED = {
    f"SToKE ({PAPER})": tuple(tuple(published.PUBLISHED[name].values()) for name in ("icews14", "icews05-15")),
    f"SPA (in {PAPER})": ((0.658, 0.544, 0.737, 0.857), (0.713, 0.580, 0.820, 0.933)),
    "TPAR (its paper)": ((0.651,), (0.693,)),
    "TQuatE (its paper)": ((0.639,), (0.694,)),
    f"TNTComplEx (in {PAPER})": ((0.620, 0.520, 0.660, 0.760), (0.670, 0.590, 0.710, 0.810)),
    f"BoxTE (in {PAPER})": ((0.613, 0.528, 0.664, 0.763), (0.667, 0.582, 0.719, 0.820)),
}
WIDE = ["--strategy=wide"]
PAPER_STEPS = ["--preset=paper", "--batch-size=32", "--max-steps=200", "--log-every=1", "--eval-limit=500", "--no-test"]


def shards(dataset: str, flags: list[str]) -> Path:
    out = WORK / "".join([dataset, *flags])
    measure("stoke-prep", "build", "--dataset", dataset, "--out", out, *flags)
    return out


def train(key: str, dataset: str, build_flags: list[str], flags: list[str]) -> None:
    out = WORK / "runs" / key.replace(" ", "-")
    run = measure("stoke-train", "--shards", shards(dataset, build_flags), "--out", out, "--overwrite", *flags)
    keep(key, out, {"seconds": run.seconds, "gib": run.gib})


def keep(key: str, run: Path, cost: dict) -> None:
    found = json.loads((run / "metrics.json").read_text())
    if key == "paper":
        lines = map(json.loads, (run / "log.jsonl").read_text().splitlines())
        found["losses"] = [round(line["loss"], 3) for line in lines if line["split"] == "train"]
    record("accuracy", key, found | (cost if "test" in found else {}))


def dataset_table(found: dict, dataset: str, column: int) -> str:
    rows = []
    for key, name in (
        ("fast", "**`fast`**"),
        ("names", "`fast --names`"),
    ):
        runs = [run for label, run in found.items() if label.startswith(f"{dataset} {key}")]
        if not runs:
            continue
        figures = [[run["test"][metric] for run in runs] for metric in METRICS]
        cells = [f"{mean(f):.4f}" + (f" ± {stdev(f):.4f}" if len(f) > 1 else "") for f in figures]
        if "valid" in runs[0]:
            cells += [f"{mean(run['valid']['mrr'] for run in runs):.4f}", len(runs)]
        if "seconds" in runs[0]:
            cells += [f"{runs[0]['seconds'] / 60:.1f}", f"{runs[0]['gib']:.1f}"]
        rows.append([name, *cells])
    for name, figures in next(run for key, run in found.items() if key.startswith(f"{dataset} fast"))["test"][
        "baselines"
    ].items():
        rows.append([f"{name.capitalize()}, untrained", *(f"{figures[metric]:.4f}" for metric in METRICS)])
    rows += [[f"*Published:* {name}", *(f"{x:.3f}" for x in both[column])] for name, both in PUBLISHED.items()]
    header = ["Model", "MRR", "Hits@1", "Hits@3", "Hits@10", "Valid MRR", "Seeds", "Minutes", "GiB"]
    return table(header, [row + [""] * (len(header) - len(row)) for row in rows])


def report() -> None:
    found = read_record("accuracy")
    losses = found.get("paper", {}).get("losses", [])
    starts = range(0, len(losses), 25)
    fill(
        "results.md",
        icews14=dataset_table(found, "icews14", 0),
        icews05=dataset_table(found, "icews05-15", 1),
        paper=table(
            ["Steps", *(f"{i + 1} to {i + 25}" for i in starts)],
            [["Mean loss", *(f"{mean(losses[i : i + 25]):.2f}" for i in starts)]],
        ),
        machine=machines(run for run in found.values() if "test" in run) + ".",
    )


PARTS = {
    "icews14": lambda: [
        train(f"icews14 fast {i}", "icews14", WIDE, ["--preset=fast", f"--seed={i}"]) for i in range(3)
    ],
    "names": lambda: train("icews14 names", "icews14", WIDE, ["--preset=fast", "--names"]),
    "icews05-15": lambda: train("icews05-15 fast", "icews05-15", WIDE, ["--preset=fast"]),
    "paper": lambda: train("paper", "icews14", [], PAPER_STEPS),
    "report": lambda: None,
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
    report()
