"""`fast` on two graphs of intervals: `python -m benchmarks.intervals`. It needs $STOKE_DATA/intervals.

Results go to records/intervals.json and docs/results.md.
"""

import json
import os
from pathlib import Path

from benchmarks.accuracy import METRICS, WORK
from benchmarks.measuring import fill, measure, read_record, record, table

CASES = (("yago11k", "ends"), ("wikidata12k", "ends"), ("wikidata12k", "span"))


def run(dataset: str, kind: str) -> None:
    shards, out = WORK / f"{dataset}-{kind}", WORK / "runs" / f"{dataset}-{kind}"
    source = Path(os.environ["STOKE_DATA"], "intervals", dataset)
    measure(
        "stoke-prep", "build", "--input", source, "--intervals", kind, "--strategy=wide", "--out", shards, "--overwrite"
    )
    measure(
        "stoke-train",
        "--shards",
        shards,
        "--out",
        out,
        "--overwrite",
        "--preset=fast",
        "--epochs=1",
        "--members=1",
        "--eval-limit=5000",
    )
    record("intervals", f"{dataset} {kind}", json.loads((out / "metrics.json").read_text()))


if __name__ == "__main__":
    for case in CASES:
        run(*case)
    rows = [
        [*key.split(), *(f"{found['test'][m]:.3f}" for m in METRICS)] for key, found in read_record("intervals").items()
    ]
    fill("results.md", intervals=table(["Dataset", "`--intervals`", "MRR", "Hits@1", "Hits@3", "Hits@10"], rows))
