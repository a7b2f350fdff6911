"""Builds and training on synthetic graphs: `python -m benchmarks.scale [PART ...]`.

The parts are gdelt, hub, million, crowd and forecast. Results go to records/scale.json and docs/performance.md.
"""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks.measuring import fill, measure, read_record, record, table, weight

STRATEGIES = ("rff", "aff", "wide")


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


def forecast(work: Path) -> None:
    """The second build has ten times the rows, as well as ten times the facts."""
    measure("stoke-prep", "build", "--dataset=demo", "--task=forecast", "--out", work / "warm-forecast")
    found = {}
    for shape, queries in (("events", 40_000), ("events-x10", 400_000)):
        measure("python", "-m", "benchmarks.synthetic", shape, work / shape)
        options = ["--task=forecast", "--split=99/0.5/0.5", f"--max-train-queries={queries}", "--overwrite"]
        run = measure("stoke-prep", "build", "--input", work / shape, "--out", work / "shards", *options)
        rows = sum(
            file["rows"]
            for files in json.loads((work / "shards/manifest.json").read_text())["shards"].values()
            for file in files
        )
        found[shape] = {"seconds": run.seconds, "gib": run.gib, "gb": weight(work / "shards"), "rows": rows}
    record("scale", "forecast", found)


def report() -> None:
    found, rows = read_record("scale"), {}
    if "gdelt-x10" in found:
        one, ten = found["gdelt"], found["gdelt-x10"]
        rows["Build 3.4M facts"] = f"{one['seconds']:.0f} s, {one['gib']:.2f} GiB"
        rows["Build 34M facts"] = f"{ten['seconds'] / one['seconds']:.1f} times the time, {ten['gib']:.2f} GiB"
        for preset in ("small", "fast"):
            rows[f"Memory of `{preset}` on the two"] = f"{one[preset]:.2f} and {ten[preset]:.2f} GiB"
    for strategy in STRATEGIES if "hub" in found else ():
        small, large = found["hub-quarter"][strategy], found["hub"][strategy]
        rows[f"Build the hub, `{strategy}`"] = f"{large:.0f} s, {large / small:.1f} times that of a quarter of it"
    for preset in ("small", "fast") if "million" in found else ():
        beyond = found["million"][preset]["gib"] - found["million"][preset]["model"]
        rows[f"Rank a million entities, `{preset}`"] = f"{beyond:.2f} GiB beyond the weights"
    if both := found.get("crowd"):
        rows["Build 100,000 facts that share subject, relation and time"] = (
            f"{both['crowd']:.0f} s, {both['crowd'] / both['crowd-quarter']:.1f} times that of a quarter of them"
        )
    if both := found.get("forecast"):
        one, ten = both["events"], both["events-x10"]
        rows["Build a forecast of 15M facts"] = (
            f"{ten['seconds']:.0f} s, {ten['seconds'] / one['seconds']:.1f} times that of 1.5M"
        )
        rows["Its memory and its shards"] = f"{ten['gib']:.2f} GiB; {ten['gb']:.2f} GB for {ten['rows']:,} rows"
    machines = "; ".join(sorted({entry["machine"] for entry in found.values()}))
    fill(
        "performance.md",
        scale=table(["Work (synthetic)", "Result"], list(map(list, rows.items()))) + f"\n\nOn {machines}.",
    )


PARTS = {
    "gdelt": gdelt,
    "hub": hub,
    "million": million,
    "crowd": crowd,
    "forecast": forecast,
    "report": lambda work: None,
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        measure("stoke-prep", "build", "--dataset=demo", "--out", Path(scratch, "warm"))
        measure("stoke-prep", "build", "--dataset=demo", "--out", Path(scratch, "warm-wide"), "--strategy=wide")
        for part in sys.argv[1:] or PARTS:
            PARTS[part](Path(scratch))
    report()
