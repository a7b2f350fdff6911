"""Trains and ranks on the real benchmarks: `python -m benchmarks.accuracy [PART ...]`.

The parts are icews14, names and icews05-15. `paper` needs a GPU, so it runs only if named. `report` rewrites the page.
Results go to records/accuracy.json and docs/results-completion.md. Shards and runs are left under artifacts/results.
"""

import json
import sys
import time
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
EPOCHS_SHOWN = (1, 2, 5, 10, 15, 22, 30, 40, 50)


def shards(dataset: str, flags: list[str]) -> Path:
    out = WORK / "".join([dataset, *flags]).removesuffix("--overwrite")
    measure("stoke-prep", "build", "--dataset", dataset, "--out", out, *flags)
    return out


def train(key: str, dataset: str, build_flags: list[str], flags: list[str]) -> float:
    """Return the seconds of both commands."""
    start = time.perf_counter()
    out = WORK / "runs" / key.replace(" ", "-")
    run = measure("stoke-train", "--shards", shards(dataset, build_flags), "--out", out, "--overwrite", *flags)
    keep(key, out, {"seconds": run.seconds, "gib": run.gib})
    return time.perf_counter() - start


def keep(key: str, run: Path, cost: dict) -> None:
    found = json.loads((run / "metrics.json").read_text())
    if key == "paper":
        record("accuracy", key, found | course_of(run))
    else:
        record("accuracy", key, found | cost)


def course_of(run: Path) -> dict:
    """Return each epoch's mean loss and valid MRR, the minutes of training, and the device."""
    log = [json.loads(line) for line in (run / "log.jsonl").read_text().splitlines()]
    steps = [line for line in log if line["split"] == "train"]
    validations = [line for line in log if line["split"] == "valid"]
    losses = [mean(step["loss"] for step in steps if step["epoch"] == line["epoch"]) for line in validations]
    environment = json.loads((run / "run.json").read_text())["environments"][0]
    return {
        "losses": [round(loss, 3) for loss in losses],
        "valid_mrr": [round(line["mrr"], 4) for line in validations],
        "minutes": steps[-1]["seconds"] / 60,
        "device": f"{environment['device']}, torch {environment['torch']}",
    }


def paper_tables(run: dict) -> str:
    def row(name: str, test: dict, valid: dict) -> list[str]:
        return [name, *(f"{test[metric]:.4f}" for metric in METRICS), f"{valid['mrr']:.4f}"]

    figures = [
        row("**`paper`**", run["test"], run["valid"]),
        row("Recency, untrained", *(run[split]["baselines"]["recency"] for split in ("test", "valid"))),
        ["*Published:* BERT-base", *(f"{value:.3f}" for value in published.PUBLISHED["icews14"].values()), ""],
    ]
    course = [
        ["Mean training loss", *(f"{run['losses'][epoch - 1]:.2f}" for epoch in EPOCHS_SHOWN)],
        ["Valid MRR", *(f"{run['valid_mrr'][epoch - 1]:.3f}" for epoch in EPOCHS_SHOWN)],
    ]
    parts = [
        table(["ICEWS14", "MRR", "Hits@1", "Hits@3", "Hits@10", "Valid MRR"], figures),
        table(["Epoch", *map(str, EPOCHS_SHOWN)], course),
        f"Training took {run['minutes']:.0f} minutes on one {run['device']}.",
    ]
    return "\n\n".join(parts)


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
    of_paper = found.pop("paper")
    fill(
        icews14=dataset_table(found, "icews14", 0),
        icews05=dataset_table(found, "icews05-15", 1),
        paper=paper_tables(of_paper),
        machine=machines(run for run in found.values() if "test" in run) + ".",
    )


PARTS = {
    "icews14": lambda: [
        train(f"icews14 fast {i}", "icews14", WIDE, ["--preset=fast", f"--seed={i}"]) for i in range(3)
    ],
    "names": lambda: train("icews14 names", "icews14", WIDE, ["--preset=fast", "--names"]),
    "icews05-15": lambda: train("icews05-15 fast", "icews05-15", WIDE, ["--preset=fast"]),
    "paper": lambda: train("paper", "icews14", [], ["--preset=paper"]),
    "report": lambda: None,
}

if __name__ == "__main__":
    for part in sys.argv[1:] or [name for name in PARTS if name != "paper"]:
        PARTS[part]()
    report()
