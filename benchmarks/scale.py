"""Builds and training on synthetic graphs: `python -m benchmarks.scale [PART ...]`.

The parts are gdelt, hub, million, crowd and forecast. Results go to records/scale.json and docs/performance.md.
"""

import json
import sys
import tempfile
from collections import defaultdict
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
    found, rows = read_record("scale"), []

    def row(work: str, result: str, aim: str, met: bool) -> None:
        rows.append([work, result, aim + (": met" if met else ": **missed**")])

    if "gdelt-x10" in found:
        one, ten = found["gdelt"], found["gdelt-x10"]
        ratio = ten["seconds"] / one["seconds"]
        row("Build 3.4M facts", f"{one['seconds']:.0f} s, {one['gib']:.2f} GiB", "90 s, 2 GiB",
            one["seconds"] <= 90 and one["gib"] <= 2)  # fmt: skip
        row("Build 34M facts", f"{ratio:.1f} times the time, {ten['gib']:.2f} GiB", "12 times, 8 GiB",
            ratio <= 12 and ten["gib"] <= 8)  # fmt: skip
        for preset in ("small", "fast"):
            growth = ten[preset] / one[preset] - 1
            row(f"Memory of `{preset}` on the two", f"{one[preset]:.2f} and {ten[preset]:.2f} GiB ({growth:+.0%})",
                "within 25%", abs(growth) < 0.25)  # fmt: skip
    for strategy in STRATEGIES if "hub" in found else ():
        small, large = found["hub-quarter"][strategy], found["hub"][strategy]
        row(f"Build the hub, `{strategy}`", f"{large:.0f} s, {large / small:.1f} times that of a quarter of it",
            "near 4, not 16", large / small < 6)  # fmt: skip
    for preset in ("small", "fast") if "million" in found else ():
        beyond = found["million"][preset]["gib"] - found["million"][preset]["model"]
        row(f"Rank a million entities, `{preset}`", f"{beyond:.2f} GiB beyond the weights", "4 GiB", beyond <= 4)
    if both := found.get("crowd"):
        ratio = both["crowd"] / both["crowd-quarter"]
        result = f"{both['crowd']:.0f} s, {ratio:.1f} times that of a quarter of them"
        row("Build 100,000 facts that share subject, relation and time", result, "at most 4", ratio <= 4)
    if both := found.get("forecast"):
        one, ten = both["events"], both["events-x10"]
        ratio = ten["seconds"] / one["seconds"]
        row(
            "Build a forecast of 15M facts",
            f"{ten['seconds']:.0f} s, {ratio:.1f} times that of 1.5M",
            "12 times",
            ratio <= 12,
        )
        row(
            "Its memory and its shards",
            f"{ten['gib']:.2f} GiB; {ten['gb']:.2f} GB for {ten['rows']:,} rows",
            "8 GiB",
            ten["gib"] <= 8,
        )
    parts = defaultdict(list)
    for key, entry in found.items():
        parts[entry["machine"]].append(key)
    machines = "; ".join(f"{', '.join(keys)} on {machine}" for machine, keys in parts.items())
    fill("performance.md", scale=table(["Work (synthetic)", "Result", "Aim"], rows) + f"\n\nMeasured: {machines}.")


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
