"""The examples of changed and outside models: `python -m benchmarks.changes [PART ...]`.

The parts are `subclasses`, on the demo, and `tntcomplex`, on ICEWS14. Results go to records/changes.json and the docs.
"""

import json

from benchmarks.accuracy import METRICS, WORK, shards
from benchmarks.measuring import fill, measure, read_record, record, run_parts, table
from stoke_train import compare

RUNS = WORK / "runs"
SUBCLASSES = {
    "`mini`": [],
    "Rotary time": ["--model=examples.rotary_time:RotaryTime"],
    "The nearby mask": ["--model=examples.nearby_mask:Nearby", "--model-arg=reach=3"],
}


def subclasses() -> None:
    folders = [RUNS / f"changes-{number}" for number in range(len(SUBCLASSES))]
    for folder, flags in zip(folders, SUBCLASSES.values(), strict=True):
        common = ["--shards", shards("demo", []), "--preset=mini", "--seeds=0,1,2", "--overwrite"]
        measure("stoke-train", *common, "--out", folder, *flags)
    record("changes", "subclasses", {"rows": compare(folders, columns="mrr").drop("run").to_dicts()})


def tntcomplex() -> float:
    """Return its seconds."""
    out = RUNS / "tntcomplex"
    model = "--model=examples.tntcomplex:TNTComplEx"
    trained = measure("stoke-train", "--config=examples/tntcomplex.toml", model, "--out", out, "--overwrite")
    record("changes", "tntcomplex", json.loads((out / "seed-0/metrics.json").read_text()))
    return trained.seconds


def report() -> None:
    found = read_record("changes")
    if "subclasses" in found:
        rows = []
        for title, row in zip(SUBCLASSES, found["subclasses"]["rows"], strict=True):
            gap = "" if row["mrr_diff"] is None else "{mrr_diff:+.4f} ({mrr_low:+.4f} to {mrr_high:+.4f})".format(**row)
            rows.append([title, "{mrr:.4f} ± {mrr_sd:.4f}".format(**row), gap])
        header = ["On the demo (synthetic)", "Test MRR, three seeds", "Less the preset's (95% interval)"]
        fill(changes=table(header, rows))
    if run := found.get("tntcomplex"):
        row = ["TNTComplEx", *(f"{run['test'][metric]:.4f}" for metric in METRICS), f"{run['valid']['mrr']:.4f}"]
        fill(tntcomplex=table(["ICEWS14", "MRR", "Hits@1", "Hits@3", "Hits@10", "Valid MRR"], [row]))


if __name__ == "__main__":
    run_parts({"subclasses": subclasses, "tntcomplex": tntcomplex})
    report()
