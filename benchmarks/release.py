"""This code beside the last release, on one machine in one sitting: `python -m benchmarks.release [PART ...]`.

The parts are lists, fast, busy, forecast, ranking and `report`, which only rewrites the page. They need $STOKE_DATA,
and a clone with its history. Results go to records/release.json and docs/performance.md.
"""

import json
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import islice
from pathlib import Path
from statistics import median

from benchmarks.accuracy import WORK
from benchmarks.logs import LOGS, path_of
from benchmarks.measuring import Measured, fill, machines, measure, read_record, record, run_parts, table, weight

RELEASE = "dd8f5c6"
HERE = WORK / "release"
SIDES = ("release", "now")
REPEATS = 3
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"), "1")


@cache
def installed_release() -> Path:
    """It uses this Python's libraries, so the two sides differ in our code alone."""
    source, target = HERE / f"{RELEASE}-source", (HERE / RELEASE).absolute()
    if not target.exists():
        HERE.mkdir(parents=True, exist_ok=True)
        subprocess.run(["git", "archive", "--output", source.with_suffix(".zip"), RELEASE], check=True)
        shutil.unpack_archive(source.with_suffix(".zip"), source)
        measure("python", "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--target", target, source)
    return target


def run(side: str, program: str, *arguments: object, environment: dict[str, str] | None = None) -> Measured:
    if side == "now":
        return measure(program, *arguments, environment=environment)
    environment = {"PYTHONPATH": str(installed_release())} | (environment or {})
    return measure("python", installed_release() / "bin" / program, *arguments, environment=environment)


def cost(*steps: Measured) -> dict:
    return {"seconds": sum(step.seconds for step in steps), "gib": max(step.gib for step in steps)}


def on_both(key: str, work: Callable[[str], dict], repeats: int = 1) -> None:
    """The sides take turns, and each keeps its run of the median time."""
    turns = [{side: work(side) for side in SIDES} for _ in range(repeats)]
    by_time = {side: sorted((turn[side] for turn in turns), key=lambda own: own["seconds"]) for side in SIDES}
    record("release", key, {side: own[repeats // 2] for side, own in by_time.items()})


def build(side: str, *flags: object) -> tuple[Path, Measured]:
    out = HERE / f"shards-{side}"
    return out, run(side, "stoke-prep", "build", "--out", out, "--overwrite", *flags)


def few_facts() -> Path:
    HERE.mkdir(parents=True, exist_ok=True)
    with (path_of("icews14") / "train.txt").open("rb") as file:
        (HERE / "few.txt").write_bytes(b"".join(islice(file, 4000)))
    return HERE / "few.txt"


@cache
def compile_kernels() -> None:
    for side in SIDES:
        run(side, "stoke-forecast", few_facts())
        build(side, "--dataset=demo", "--task=forecast")
        build(side, "--dataset=demo", "--strategy=wide")


def lists() -> None:
    compile_kernels()
    for name in ("icews14", "retail"):
        flags = [path_of(name), "--ahead=7", "--top=200", "--json"]
        flags += ["--columns", LOGS[name].columns] if LOGS[name].columns else []

        def work(side: str, flags: list = flags) -> dict:
            done = run(side, "stoke-forecast", *flags)
            return cost(done) | {"accuracy": json.loads(done.output)["backtest"]["came_true"]}

        on_both(f"list {name}", work, REPEATS)


def fast() -> None:
    compile_kernels()
    for dataset in ("icews14", "icews05-15"):

        def work(side: str, dataset: str = dataset) -> dict:
            shards, out = build(side, "--dataset", dataset, "--strategy=wide")[0], HERE / f"{dataset}-fast-{side}"
            done = run(side, "stoke-train", "--shards", shards, "--out", out, "--preset=fast", "--overwrite")
            found = json.loads((out / "metrics.json").read_text())
            return cost(done) | {"accuracy": found["test"]["mrr"], "valid": found["valid"]["mrr"]}

        on_both(f"fast {dataset}", work)


@contextmanager
def one_core_taken() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other_work:
        try:
            yield
        finally:
            other_work.kill()


def busy() -> None:
    compile_kernels()
    shards = {side: build(side, "--dataset=icews14", "--strategy=wide")[0] for side in SIDES}
    steps = ["--preset=fast", "--max-steps=60", "--eval-limit=256", "--no-test", "--overwrite"]
    commands = {
        "steps": lambda side: ["stoke-train", "--shards", shards[side], "--out", HERE / f"busy-{side}", *steps],
        "list": lambda side: ["stoke-forecast", few_facts()],
    }
    for name, command in commands.items():

        def work(side: str, command: Callable = command) -> dict:
            alone = median(run(side, *command(side), environment=ONE_THREAD).seconds for _ in range(REPEATS))
            runs = sorted((run(side, *command(side)) for _ in range(REPEATS)), key=lambda own: own.seconds)
            return cost(runs[REPEATS // 2]) | {"one_thread": alone}

        with one_core_taken():
            on_both(f"busy {name}", work)


def forecast() -> None:
    """The second build has ten times the rows, as well as ten times the facts."""
    compile_kernels()
    for shape, queries, repeats in (("events", 40_000, REPEATS), ("events-x10", 400_000, 1)):
        measure("python", "-m", "benchmarks.synthetic", shape, HERE / shape)
        flags = ["--input", HERE / shape, "--task=forecast", "--split=99/0.5/0.5", f"--max-train-queries={queries}"]

        def work(side: str, flags: list = flags) -> dict:
            shards, done = build(side, *flags)
            statistics = json.loads((shards / "manifest.json").read_text())["statistics"]
            return cost(done) | {"gb": weight(shards), "accuracy": statistics["test"]["answer_in_candidates"]}

        on_both(f"forecast {shape}", work, repeats)


def ranking() -> None:
    """The release can rank only stored shards."""
    compile_kernels()

    def work(side: str) -> dict:
        if side == "now":
            steps, stored = [run(side, "stoke-eval", "--dataset=icews18", "--zero-shot", "--json")], 0.0
        else:
            shards, built = build(side, "--dataset=icews18", "--task=forecast")
            steps, stored = (
                [built, run(side, "stoke-eval", "--shards", shards, "--zero-shot", "--json")],
                weight(shards),
            )
        return cost(*steps) | {"gb": stored, "accuracy": json.loads(steps[-1].output)["mrr"]}

    on_both("ranking icews18", work)


TITLES = {
    "list icews14": "A list for ICEWS14",
    "list retail": "A list for retail",
    "fast icews14": "`fast` on ICEWS14",
    "fast icews05-15": "`fast` on ICEWS05-15",
    "ranking icews18": "The built-in model on ICEWS18",
    "busy steps": "One core taken: 60 steps of `fast`",
    "busy list": "One core taken: a list for 4,000 facts",
    "forecast events": "Build a forecast of 1.5M facts (synthetic)",
    "forecast events-x10": "The same of 15M",
}


def report() -> None:
    found, rows = read_record("release"), []
    for key in filter(found.__contains__, TITLES):
        then, now = (found[key][side] for side in SIDES)
        rows.append(
            [
                TITLES[key],
                f"{now['seconds']:.0f} ({then['seconds']:.0f})",
                f"{then['seconds'] / now['seconds']:.2f}",
                f"{now['gib']:.1f} ({then['gib']:.1f})",
                f"{now['accuracy'] - then['accuracy']:+.4f}" if "accuracy" in now else "",
            ]
        )

    def both(figure: Callable[[str], float]) -> str:
        return f"{figure('now'):.2f} ({figure('release'):.2f})"

    def over_one_thread(key: str) -> str:
        return both(lambda side: found[key][side]["seconds"] / found[key][side]["one_thread"])

    growth = both(
        lambda side: found["forecast events-x10"][side]["seconds"] / found["forecast events"][side]["seconds"]
    )
    fill(
        "performance.md",
        release=table(["Work", "Seconds", "Times as fast", "GiB", "Change in accuracy"], rows)
        + f"\n\nWith one core taken, the steps take {over_one_thread('busy steps')} times as long as with one thread, "
        f"and the list {over_one_thread('busy list')}. Ten times the facts take {growth} times as long to build. "
        f"On {machines(found.values())}.",
    )


if __name__ == "__main__":
    run_parts({part.__name__: part for part in (lists, fast, busy, forecast, ranking)})
    report()
