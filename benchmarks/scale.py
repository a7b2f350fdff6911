"""Builds and training on synthetic graphs: `python -m benchmarks.scale [PART ...]`.

The parts are gdelt, hub, million, crowd, cluster and tkgl. Results go to records/scale.json and docs/performance.md.
"""

import json
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.measuring import fill, machines, measure, read_record, record, table
from stoke_prep.shards import Shards

STRATEGIES = ("rff", "aff", "wide")
SAMPLES = {"small": 20_000, "large": 200_000}  # queries


def build(work: Path, shape: str, strategy: str = "rff") -> dict:
    if not (work / shape).exists():
        measure("python", "-m", "benchmarks.synthetic", shape, work / shape)
    options = ["--strategy", strategy, "--overwrite"] + ([] if strategy == "wide" else ["--window=5"])
    run = measure("stoke-prep", "build", "--input", work / shape, "--out", work / "shards", *options)
    return {"seconds": run.seconds, "gib": run.gib}


def train(work: Path, preset: str, steps: int) -> float:
    options = [f"--preset={preset}", f"--max-steps={steps}", "--eval-limit=256", "--no-test", "--overwrite"]
    return measure("stoke-train", "--shards", work / "shards", "--out", work / "run", *options).gib


def gdelt(work: Path) -> None:
    for shape in ("gdelt", "gdelt-x10"):
        record("scale", shape, build(work, shape) | {preset: train(work, preset, 40) for preset in ("small", "fast")})


def hub(work: Path) -> None:
    for shape in ("hub-quarter", "hub"):
        record("scale", shape, {strategy: build(work, shape, strategy)["seconds"] for strategy in STRATEGIES})


def million(work: Path) -> None:
    build(work, "million")
    found = {}
    for preset in ("small", "fast"):
        train(work, preset, 1)
        run = measure("stoke-eval", "--run", work / "run", "--json", "--eval-limit=256")
        found[preset] = {"gib": run.gib, "model": (work / "run/model.safetensors").stat().st_size / 2**30}
    record("scale", "million", found)


def crowd(work: Path) -> None:
    record("scale", "crowd", {shape: build(work, shape)["seconds"] for shape in ("crowd-quarter", "crowd")})


def cluster(work: Path) -> None:
    """Whole commands. The workers are started before the clock, as a cluster's are."""
    from distributed import LocalCluster

    measure("python", "-m", "benchmarks.synthetic", "gdelt", work / "gdelt")
    command = ["stoke-prep", "build", "--input", work / "gdelt", "--window=5", "--overwrite", "--out"]
    with LocalCluster(host="127.0.0.1", dashboard_address="127.0.0.1:0", n_workers=2, threads_per_worker=1) as two:
        sides = {"local": [], "cluster": ["--scheduler", two.scheduler_address]}
        turns = [{side: measure(*command, work / side, *flags) for side, flags in sides.items()} for _ in range(3)]
    if Shards(work / "local").manifest.checksums() != Shards(work / "cluster").manifest.checksums():
        raise SystemExit("The cluster's shards are not those of the local build.")
    record("scale", "cluster", {side: median(turn[side].seconds for turn in turns) for side in sides})


def rank_sample(work: Path, queries: int, *flags: str) -> dict:
    if not (work / "tkgl-icews").exists():
        measure("python", "-m", "benchmarks.synthetic", "tkgl-icews", work / "tkgl-icews")
    data = ["--input", work / "tkgl-icews", "--split-by=tgb", "--protocol=tgb"]
    run = measure("stoke-eval", *data, "--zero-shot", "--json", f"--eval-limit={queries}", *flags)
    return json.loads(run.output) | {"seconds": run.seconds, "gib": run.gib}


def tkgl(work: Path) -> None:
    measure("stoke-eval", "--dataset=demo", "--zero-shot")
    samples = {name: rank_sample(work, queries, "--no-baselines") for name, queries in SAMPLES.items()}
    record("scale", "tkgl-icews", samples | {"with baselines": rank_sample(work, SAMPLES["small"])})


def report() -> None:
    found = read_record("scale")
    rows = {}
    if "gdelt-x10" in found:
        one = found["gdelt"]
        ten = found["gdelt-x10"]
        rows["Build 3.4M facts"] = f"{one['seconds']:.0f} s, {one['gib']:.2f} GiB"
        rows["Build 34M facts"] = f"{ten['seconds'] / one['seconds']:.1f} times the time, {ten['gib']:.2f} GiB"
        for preset in ("small", "fast"):
            rows[f"Memory of `{preset}` on the two"] = f"{one[preset]:.2f} and {ten[preset]:.2f} GiB"
    for strategy in STRATEGIES if "hub" in found else ():
        small = found["hub-quarter"][strategy]
        large = found["hub"][strategy]
        rows[f"Build the hub, `{strategy}`"] = f"{large:.0f} s, {large / small:.1f} times that of a quarter of it"
    for preset in ("small", "fast") if "million" in found else ():
        beyond = found["million"][preset]["gib"] - found["million"][preset]["model"]
        rows[f"Rank a million entities, `{preset}`"] = f"{beyond:.2f} GiB beyond the weights"
    if both := found.get("crowd"):
        rows["Build 100,000 facts that share subject, relation and time"] = (
            f"{both['crowd']:.0f} s, {both['crowd'] / both['crowd-quarter']:.1f} times that of a quarter of them"
        )
    if both := found.get("cluster"):
        rows["Build 3.4M facts on a cluster of two one-thread workers"] = (
            f"{both['cluster']:.0f} s, {both['cluster'] / both['local']:.2f} times that of a local build"
        )
    if ranked := found.get("tkgl-icews"):
        small = ranked["small"]
        large = ranked["large"]
        beside = ranked["with baselines"]
        for run in (small, large):
            rows[f"Rank {run['queries']:,} queries of 15.5M facts"] = f"{run['seconds']:.0f} s, {run['gib']:.2f} GiB"
        per_query = (large["seconds"] - small["seconds"]) / (large["queries"] - small["queries"])
        whole = large["seconds"] + per_query * (large["sampled_from"] - large["queries"])
        rows[f"All {large['sampled_from']:,} queries, extrapolated from those two"] = f"{whole / 60:.0f} minutes"
        rows[f"The {small['queries']:,} with their baselines"] = f"{beside['seconds']:.0f} s, {beside['gib']:.2f} GiB"
    fill(
        scale=table(["Work (synthetic)", "Result"], list(map(list, rows.items())))
        + f"\n\nOn {machines(found.values())}.",
    )


PARTS = {
    "gdelt": gdelt,
    "hub": hub,
    "million": million,
    "crowd": crowd,
    "cluster": cluster,
    "tkgl": tkgl,
    "report": lambda work: None,
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        measure("stoke-prep", "build", "--dataset=demo", "--out", Path(scratch, "warm"))
        measure("stoke-prep", "build", "--dataset=demo", "--out", Path(scratch, "warm-wide"), "--strategy=wide")
        for part in sys.argv[1:] or PARTS:
            PARTS[part](Path(scratch))
    report()
