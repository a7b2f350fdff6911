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

from benchmarks.measuring import fill, machines, measure, read_record, record, table
from tests.plain.trees import neighbours_by_subject, plain_tree

COMMANDS = [f"stoke-{name}" for name in ("prep", "train", "eval", "predict", "export", "forecast", "review")]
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
    manifest = shards.manifest
    batch = next(shards.batches("train", 1000))
    neighbours = neighbours_by_subject(shards.facts("train").tolist(), manifest.num_relations)
    columns = [column.tolist() for column in (batch.subject, batch.relation, batch.answer, batch.time)]
    start = time.perf_counter()
    for s, r, o, t in zip(*columns, strict=True):
        plain_tree(neighbours, (s, r, t), manifest.tree, manifest.num_entities, manifest.num_relations, (r, o, t))
    return (time.perf_counter() - start) / len(batch) * sum(map(manifest.rows, manifest.shards))


def waiting_share(folder: str, preset: str, steps: str) -> float:
    """Time blocked on the next batch over time in steps, after the first step."""
    from stoke_prep.shards import Shards
    from stoke_train.evaluation.evaluate import sharing_cores
    from stoke_train.loading import initial_model
    from stoke_train.runtime.allocator import tune_allocator
    from stoke_train.runtime.hardware import Hardware
    from stoke_train.runtime.prefetch import prefetch
    from stoke_train.runtime.process_group import ProcessGroup
    from stoke_train.training.recipe import resolve
    from stoke_train.training.step import Stepper

    tune_allocator()
    shards = Shards(folder)
    settings = resolve({"preset": preset}, shards.manifest)
    model = initial_model(settings, shards).place(Hardware.choose(), shards.visible_fact_chunks())
    stepper = Stepper(model, int(steps), 1, ProcessGroup())
    marks = []
    batches = shards.batches("train", settings.run.batch_size, seed=0)
    with sharing_cores(model, training=True):
        for step, share in enumerate(islice(prefetch(lambda batch: stepper.prepare(batch, 0), batches), int(steps))):
            marks.append(time.perf_counter())
            stepper(share, step)
            marks.append(time.perf_counter())
    spans = [end - start for start, end in pairwise(marks[1:])]
    return sum(spans[::2]) / sum(spans[1::2])


def build(work: Path) -> None:
    for strategy in ("rff", "wide"):
        build_shards(work, "demo", strategy)
        ours = []
        stock = []
        for _ in range(REPEATS):
            out, built = build_shards(work, "icews05-15", strategy)
            ours.append(built)
            stock.append(in_process("stock_write_seconds", out))
        found = {"seconds": median(run.seconds for run in ours), "gib": max(run.gib for run in ours)}
        found |= {"stock": median(stock), "plain": in_process("plain_builder_seconds", out)}
        record("speed", f"build {strategy}", found)


def paper(work: Path, kind: str, sides: tuple[str, ...]) -> None:
    out = build_shards(work, "icews14", "rff")[0]
    found = {}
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
    found = read_record("speed")
    rows = []
    for strategy in ("rff", "wide"):
        if built := found.get(f"build {strategy}"):
            seconds = built["seconds"]
            stock = built["stock"]
            plain = built["plain"]
            work = f"Build ICEWS05-15, `{strategy}`"
            ours = f"{seconds:.1f} s, {built['gib']:.2f} GiB"
            rows.append([work, ours, f"`write_table` alone: {stock:.1f} s; plain Python: {plain:.0f} s"])
    if sides := found.get("train"):
        ours, padded = (f"{median(sides[s]['seconds']):.1f} s, {sides[s]['gib']:.1f} GiB" for s in ("ours", "padded"))
        rows.append(["Training step, `paper`", ours, f"padded `BertModel`: {padded}"])
        ours, by_length = (f"{mean(sides[side]['seconds']):.1f} s" for side in ("ours", "sorted"))
        rows.append(["The same, as a mean", ours, f"`BertModel` on batches sorted by length: {by_length}"])
    if sides := found.get("rank"):
        ours, padded = (f"{median(sides[side]['seconds']):.1f} s" for side in ("ours", "padded"))
        rows.append(["Ranking a batch, `paper`", ours, f"padded `BertModel`: {padded}"])
    if waits := found.get("wait"):
        rows.append(
            [
                "Waiting for data, in any preset",
                f"at most {max(waits[p] for p in ('paper', 'small', 'fast')):.1%}",
                "the step",
            ]
        )
    starts = {
        "help": "The slowest `--help`",
        "compile": "First build of the demo, compiling",
        "predict": "One question to `fast` on ICEWS14, in a new process",
    }
    rows += [
        [work, f"{found['start'][key]:.2f} s", ""] for key, work in starts.items() if key in found.get("start", {})
    ]
    fill(speed=table(["Work", "Ours", "Beside"], rows) + f"\n\nOn {machines(found.values())}.")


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
