"""The paper's method at the size of `mini`, on ICEWS14: `python -m benchmarks.mini [PART ...]`.

The parts are `mini`, `case`, each key of `VARIANTS`, and `report`. Results go to records/mini.json and docs/results.md.
"""

import json
import sys
from functools import partial

from benchmarks.accuracy import WORK, shards
from benchmarks.measuring import measure, record

RUNS, BUDGET = WORK / "runs", ["--epochs=1"]
MRR, MINUTES = 0.57, 90
# Each one's title, flags of the build, flags of training, and the test MRR in the paper's Table 4.
VARIANTS = {
    "full": ("The full model", [], [], 0.659),
    "seed": ("The same, another seed", [], ["--seed=1"], None),
    "sc": ("No structural context (n = 1)", ["--facts-per-step=1"], [], 0.647),
    "tc": ("No temporal context (m = 0)", ["--window=0"], [], 0.543),
    "aff": ("`aff` trees", ["--strategy=aff"], [], 0.641),
    "te": ("No temporal embedding", [], ["--absolute-positions"], 0.641),
    "sm": ("No structural mask", [], ["--full-attention"], 0.634),
    "random": ("From random weights", [], ["--encoder=random"], None),
    "wide": ("`wide` trees", ["--strategy=wide"], [], None),
    "names": ("With `--names`", [], ["--names"], None),
}
QUESTION = ("South Korea", "Criticize or denounce", "North Korea", "2014-01-29")


def train(key: str, build_flags: list[str], flags: list[str]) -> None:
    out = RUNS / f"mini-{key}"
    done = measure(
        "stoke-train", "--shards", shards("icews14", build_flags), "--out", out, "--overwrite", "--preset=mini", *flags
    )
    epochs = json.loads((out / "run.json").read_text())["settings"]["epochs"]
    cost = {"seconds": done.seconds, "gib": done.gib, "epochs": epochs}
    record("mini", key, json.loads((out / "metrics.json").read_text()) | cost)


def variant(key: str) -> None:
    _, build_flags, flags, _ = VARIANTS[key]
    train(key, build_flags, [*BUDGET, *flags])


PARTS = {"mini": partial(train, "default", [], [])} | {key: partial(variant, key) for key in VARIANTS}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
