"""Builds and training on synthetic graphs: `python -m benchmarks.scale [PART ...]`.

The parts are gdelt, hub and million. Results go to records/scale.json and docs/performance.md.
"""

import sys
import tempfile
from pathlib import Path

from benchmarks.measuring import fill, measure, read_record, record, table

STRATEGIES = ("rff", "aff", "wide")


def build(work: Path, shape: str, strategy: str = "rff") -> dict:
    if not (work / shape).exists():
        measure("python", "-m", "benchmarks.synthetic", shape, work / shape)
    options = ["--strategy", strategy, "--overwrite"] + ["--window=5"] * (strategy != "wide")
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
    machines = "; ".join(sorted({entry["machine"] for entry in found.values()}))
    fill("performance.md", scale=table(["Work (synthetic)", "Result", "Aim"], rows) + f"\n\nOn {machines}.")


PARTS = {"gdelt": gdelt, "hub": hub, "million": million, "report": lambda work: None}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        measure("stoke-prep", "build", "--dataset=demo", "--out", Path(scratch, "warm"))
        measure("stoke-prep", "build", "--dataset=demo", "--out", Path(scratch, "warm-wide"), "--strategy=wide")
        for part in sys.argv[1:] or PARTS:
            PARTS[part](Path(scratch))
    report()
