"""Our speed beside the stock way's, both sides in one run: `python -m benchmarks.speed [PART ...]`.

The parts are build, step, rank, wait and start. Results go to records/speed.json and docs/performance.md.
"""

import json
import sys
import tempfile
import time
from itertools import islice, pairwise
from pathlib import Path
from statistics import mean, median

from benchmarks.measuring import fill, measure, read_record, record, table
from tests.plain.trees import neighbours_by_subject, plain_tree

COMMANDS = ("stoke-prep", "stoke-train", "stoke-eval", "stoke-predict", "stoke-export")
REPEATS = 3


def build_shards(work: Path, dataset: str, strategy: str):
    out = work / f"{dataset}-{strategy}"
    return out, measure(
        "stoke-prep", "build", "--dataset", dataset, "--strategy", strategy, "--out", out, "--overwrite"
    )


def in_process(function: str, *arguments: object) -> float:
    """Call a function of this module in a new process, so that its memory is not counted as its siblings'."""
    code = f"import sys, benchmarks.speed as s; print(s.{function}(*sys.argv[1:]))"
    return float(measure("python", "-c", code, *arguments).output)


def stock_write_seconds(folder: str) -> float:
    import pyarrow as pa
    import pyarrow.parquet as pq

    tables = [pq.read_table(Path(folder, split)) for split in ("train", "valid", "test")]
    pa.set_cpu_count(1)
    start = time.perf_counter()
    for finished in tables:
        pq.write_table(finished, Path(folder).with_suffix(".parquet"), compression="zstd", row_group_size=16_384)
    return time.perf_counter() - start


def plain_builder_seconds(folder: str) -> float:
    """For all queries, from a sample of 1,000."""
    from stoke_prep.shards import Shards

    shards = Shards(folder)
    manifest, batch = shards.manifest, next(shards.batches("train", 1000))
    neighbours = neighbours_by_subject(shards.facts("train").tolist(), manifest.num_relations)
    columns = [column.tolist() for column in (batch.subject, batch.relation, batch.answer, batch.time)]
    start = time.perf_counter()
    for s, r, o, t in zip(*columns, strict=True):
        plain_tree(neighbours, (s, r, t), manifest.tree, manifest.num_entities, manifest.num_relations, (r, o, t))
    return (time.perf_counter() - start) / len(batch) * sum(map(manifest.rows, manifest.shards))


def waiting_share(folder: str, preset: str, steps: str) -> float:
    """Time blocked on the next batch over time in steps, after the first step."""
    from stoke_prep.shards import Shards
    from stoke_train.config.recipe import resolve
    from stoke_train.evaluation.evaluate import sharing_cores
    from stoke_train.models.loading import initial_model
    from stoke_train.runtime.allocator import tune_allocator
    from stoke_train.runtime.hardware import Hardware
    from stoke_train.runtime.prefetch import prefetch
    from stoke_train.runtime.team import Team
    from stoke_train.training.step import Stepper

    tune_allocator()
    shards = Shards(folder)
    settings = resolve({"preset": preset}, shards.manifest)
    model = initial_model(settings, shards).place(Hardware.choose(), shards.visible_fact_chunks())
    stepper, marks = Stepper(model, int(steps), 1, Team()), []
    batches = shards.batches("train", settings.run.batch_size, seed=0)
    with sharing_cores(model, training=True):
        for step, parts in enumerate(islice(prefetch(lambda batch: stepper.prepare(batch, 0), batches), int(steps))):
            marks.append(time.perf_counter())
            stepper(parts, step)
            marks.append(time.perf_counter())
    spans = [end - start for start, end in pairwise(marks[1:])]
    return sum(spans[::2]) / sum(spans[1::2])


def build(work: Path) -> None:
    for strategy in ("rff", "wide"):
        build_shards(work, "demo", strategy)
        ours, stock = [], []
        for _ in range(REPEATS):
            out, built = build_shards(work, "icews05-15", strategy)
            ours.append(built)
            stock.append(in_process("stock_write_seconds", out))
        found = {"seconds": median(run.seconds for run in ours), "gib": max(run.gib for run in ours)}
        found |= {"stock": median(stock), "plain": in_process("plain_builder_seconds", out)}
        record("speed", f"build {strategy}", found)


def paper(work: Path, kind: str, sides: tuple[str, ...]) -> None:
    out, found = build_shards(work, "icews14", "rff")[0], {}
    for side in sides:
        run = measure("python", "-m", "benchmarks.steps", out, side, kind, REPEATS)
        found[side] = json.loads(run.output) | {"gib": run.gib}
    record("speed", kind, found)


def wait(work: Path) -> None:
    found = {}
    for preset, strategy, steps in (("paper", "rff", 2), ("small", "rff", 60), ("fast", "wide", 200)):
        found[preset] = in_process("waiting_share", build_shards(work, "icews14", strategy)[0], preset, steps)
    record("speed", "wait", found)


def start(work: Path) -> None:
    found = {"help": max(median(measure(name, "--help").seconds for _ in range(5)) for name in COMMANDS)}
    cold = {"NUMBA_CACHE_DIR": str(work / "numba")}
    found["compile"] = measure(
        "stoke-prep", "build", "--dataset=demo", "--out", work / "cold", environment=cold
    ).seconds
    out = build_shards(work, "icews14", "wide")[0]
    measure("stoke-train", "--shards", out, "--out", work / "run", "--preset=fast", "--max-steps=1", "--eval-limit=9")
    question = ("--run", work / "run", "China", "Sign formal agreement", "?", "2014-12-30")
    found["predict"] = median(measure("stoke-predict", *question).seconds for _ in range(REPEATS))
    record("speed", "start", found)


def report() -> None:
    found, rows = read_record("speed"), []

    def row(work: str, ours: str, beside: str, result: str, aim: str, met: bool | None) -> None:
        rows.append([work, ours, beside, result, aim + {True: ": met", False: ": **missed**", None: ""}[met]])

    for strategy, aim in (("rff", 1.5), ("wide", 3)):
        if b := found.get(f"build {strategy}"):
            ratio, ours = b["seconds"] / b["stock"], f"{b['seconds']:.1f} s, {b['gib']:.2f} GiB"
            met = ratio <= aim and b["gib"] < 1.5
            row(f"Build ICEWS05-15, `{strategy}`", ours, f"`write_table` alone: {b['stock']:.1f} s",
                f"{ratio:.2f} of its time", f"at most {aim}, under 1.5 GiB", met)  # fmt: skip
            row("", "", f"plain Python: {b['plain']:.0f} s", f"{b['plain'] / b['seconds']:.0f} times as fast", "", None)
    for kind, name in (("train", "Training step"), ("rank", "Ranking a batch")):
        if sides := found.get(kind):
            ours, padded = (median(sides[side]["seconds"]) for side in ("ours", "padded"))
            row(f"{name}, `paper`", f"{ours:.1f} s", f"padded `BertModel`: {padded:.1f} s",
                f"{padded / ours:.2f} times as fast", "2.5", padded / ours >= 2.5)  # fmt: skip
        if sides and kind == "train":
            ours, padded = (sides[side]["gib"] for side in ("ours", "padded"))
            row(
                "",
                f"{ours:.1f} GiB",
                f"{padded:.1f} GiB",
                f"{ours / padded:.2f} of its memory",
                "0.5",
                ours <= padded / 2,
            )
            ours, by_length = (mean(sides[side]["seconds"]) for side in ("ours", "sorted"))
            lengths = [f"{sides[side]['mean_length']:.1f} tokens" for side in ("ours", "sorted")]
            row("", f"mean {ours:.1f} s ({lengths[0]})", f"sorted by length: mean {by_length:.1f} s ({lengths[1]})",
                f"{by_length / ours:.2f} times as fast", "above 1", ours < by_length)  # fmt: skip
    for preset in ("paper", "small", "fast") if "wait" in found else ():
        share = found["wait"][preset]
        row(f"Waiting for data, `{preset}`", "", "the step", f"{share:.1%}", "under 5%", share < 0.05)
    for key, name, aim in (
        ("help", "The slowest `--help`", 0.3),
        ("compile", "First build of the demo, compiling", 20),
        ("predict", "One question to `fast` on ICEWS14, new process", 5),
    ):
        if seconds := found.get("start", {}).get(key):
            row(name, f"{seconds:.2f} s", "", "", f"under {aim} s", seconds < aim)
    machines = "; ".join(sorted({entry["machine"] for key, entry in found.items() if key != "release"}))
    if sides := found.get("release"):
        ours, theirs = (f"{sides[s]['seconds']:.0f} s, test MRR {sides[s]['mrr']:.4f}" for s in ("ours", "release"))
        ratio = sides["release"]["seconds"] / sides["ours"]["seconds"]
        row("A whole `fast` run on ICEWS14, once", ours, f"the first release: {theirs}",
            f"{ratio:.2f} times as fast", "1.5", ratio >= 1.5)  # fmt: skip
        machines += f"; the last row on {sides['machine']}"
    fill("performance.md", speed=table(["Work", "Ours", "Beside", "Result", "Aim"], rows) + f"\n\nOn {machines}.")


PARTS = {
    "build": build,
    "step": lambda work: paper(work, "train", ("ours", "padded", "sorted")),
    "rank": lambda work: paper(work, "rank", ("ours", "padded")),
    "wait": wait,
    "start": start,
    "report": lambda work: None,
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for part in sys.argv[1:] or PARTS:
            PARTS[part](Path(scratch))
    report()
