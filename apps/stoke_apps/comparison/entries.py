"""The things to compare: runs, and files of ranks."""

import hashlib
import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa

from stoke_common.console import log
from stoke_common.own_code import is_named, name_of
from stoke_prep.shards import StokeError
from stoke_train.evaluation.evaluate import evaluate
from stoke_train.evaluation.rank_files import NAMED_QUERY, RankingSetup, read_ranks
from stoke_train.evaluation.ranking import metrics
from stoke_train.runs.digests import unordered_digest
from stoke_train.runs.folder import METRICS, RANKS, RECORD, Run
from stoke_train.runs.lineage import notes_in_words, own_overlap
from stoke_train.runs.log import read_validations
from stoke_train.runs.preparing import runs_in
from stoke_train.runs.provenance import stopped_at_step

_CHANGE_NO_RANK = ("calibrated", "pruned")


@dataclass
class Entry:
    path: Path
    setup: RankingSetup
    unordered_data: str | None
    ranks: pa.Table
    run: Run | None = None
    settings: dict[str, Any] = field(default_factory=dict)  # all that decide its result, but the seed
    notes: dict[str, int] = field(default_factory=dict)  # as a `RankFile` has them


def read_entries(
    given: Sequence[Path],
    split: str | None,
    filter: str | None,
    eval_limit: int | None,
    device: str,
    models: Sequence[Any],
) -> list[Entry]:
    """Return an entry for each run or file.

    Their ranks are of the same queries, in one order. Runs are ranked only once all are known to be comparable.
    """
    paths = [path for each in given for path in _runs_in(each)]
    if len({path.resolve() for path in paths}) < len(paths):
        raise StokeError("A run is given twice, which would count it twice. Give each once.")
    entries = [_entry(path, split or "test", filter or "time") for path in paths]
    _check_setups(entries, {"split": split, "filter": filter})
    split = split or "test"
    filter = filter or "time"
    for entry in entries:
        if entry.run:
            is_as_training_ranks = (split, filter, eval_limit) == ("test", "time", None)
            stored = _stored_ranks(entry, entry.run) if is_as_training_ranks else None
            if stored is None:
                log.info("Ranking %s", entry.path)
                user_class = _class_of(entry.run, models)
                stored = evaluate(
                    entry.path, split, filter=filter, eval_limit=eval_limit, device=device, model=user_class
                ).table()
            entry.ranks = stored
    _keep_shared_queries(entries)
    return entries


def _class_of(run: Run, models: Sequence[Any]) -> Any:
    """Return the likeliest of the user's classes for a run. Ranking then checks that it is the right one."""
    if not (recorded := run.settings.own_model):
        return None
    return max(models, key=lambda code: (name_of(code) == recorded, is_named(code, recorded)), default=None)


def _runs_in(path: Path) -> list[Path]:
    """Return the runs that a path names. The folder of an experiment, or of --seeds, stands for its runs."""
    if (path / RECORD).exists() or not path.is_dir():
        return [path]
    return runs_in(path) or [path]


def _entry(path: Path, split: str, filter: str) -> Entry:
    if path.is_file():
        file = read_ranks(path)
        return Entry(path, file.setup, file.unordered_data, file.table, notes=file.notes)
    run = Run(path)
    if not run.has(METRICS):
        raise StokeError(f"{path} has not finished. Go on with `stoke-train --resume`, or leave it out.")
    setup = RankingSetup.of(run, split, filter)
    notes = own_overlap(run).notes(split)
    return Entry(path, setup, unordered_digest(run), pa.table({}), run, deciding_settings(run), notes)


def _stored_ranks(entry: Entry, run: Run) -> pa.Table | None:
    """Return the run's file of test ranks, if it is really its own. Where it names no run, the metrics decide."""
    if not run.has(RANKS):
        return None
    file = read_ranks(run.folder / RANKS)
    recorded = run.results().get("test", {})
    gives_its_metrics = all(
        math.isclose(value, recorded.get(name, math.nan), rel_tol=1e-12)
        for name, value in metrics(file.table["rank"].to_numpy()).items()
    )
    if file.run_id in (None, run.id) and file.setup == entry.setup and gives_its_metrics:
        return file.table
    log.warning("%s does not hold this run's test ranks, so it is not used.", run.folder / RANKS)
    return None


def _check_setups(entries: list[Entry], asked: dict[str, str | None]) -> None:
    # A file of ranks may have only the digest that follows the rows' order. Another entry may link it to the other.
    unordered = {entry.setup.data: entry.unordered_data for entry in entries if entry.unordered_data}

    def compared(setup: RankingSetup) -> dict[str, str]:
        return setup._asdict() | {"data": unordered.get(setup.data, setup.data)}

    first = compared(entries[0].setup)
    for entry in entries:
        for key, value in compared(entry.setup).items():
            if value != first[key]:
                how = "their facts, names or splits differ" if key == "data" else f"{first[key]} and {value}"
                raise StokeError(
                    f"{entries[0].path} and {entry.path} differ in their {key} ({how}), so their figures do not "
                    "compare. Compare each with its like."
                )
            if asked.get(key) not in (None, value):
                raise StokeError(f"{entry.path} was ranked with --{key} {value}, not {asked[key]}. Write it again.")


def _keep_shared_queries(entries: list[Entry]) -> None:
    """Keep the ranks of the queries that all entries have, in the first one's order."""
    queries = [_numbered_queries(entry.ranks) for entry in entries]
    keys = [*NAMED_QUERY, "copy"]
    shared = queries[0].select(keys)
    for of_entry in queries[1:]:
        shared = shared.join(of_entry, keys, "semi", maintain_order="left")

    smallest = min(entries, key=lambda entry: len(entry.ranks))
    are_the_same = all(len(entry.ranks) == len(shared) for entry in entries)
    have_cause_to_differ = any(entry.notes.keys() & {"overlap_left_out", "unanswered"} for entry in entries)
    if shared.is_empty() or not (are_the_same or have_cause_to_differ):
        counts = ", ".join(f"{len(entry.ranks):,} in {entry.path}" for entry in entries)
        raise StokeError(
            f"These rank other queries ({counts}), and share only {len(shared):,}. A sample goes by row number and "
            "by --eval-limit, so rank them with the same, or without one."
        )
    for entry in entries:
        if words := notes_in_words(entry.notes):
            log.warning("The figures of %s are %s.", entry.path, words)
    if not are_the_same:
        log.warning(
            "Every row is of the %s queries that all have ranked. %s has the fewest.", f"{len(shared):,}", smallest.path
        )
    for entry, of_entry in zip(entries, queries, strict=True):
        entry.ranks = entry.ranks.take(shared.join(of_entry, keys, maintain_order="left")["row"].to_numpy())


def _numbered_queries(ranks: pa.Table) -> pl.DataFrame:
    """Return each query with its `row`, and with which `copy` of it that is, since valid and test may repeat a fact."""
    queries = pl.DataFrame(ranks.select(NAMED_QUERY)).with_row_index("row")
    return queries.with_columns(pl.col("time").cast(pl.Int64), copy=pl.int_range(pl.len()).over(NAMED_QUERY))


def deciding_settings(run: Run) -> dict[str, Any]:
    """Return what decides a run's result, by name and without the seed. Runs that agree in all of it share a row."""
    settings: dict[str, Any] = run.settings.values() | asdict(run.manifest.tree)
    settings["train_queries"] = run.manifest.rows("train")
    if "candidate_features" in settings:
        settings["candidates"] = run.manifest.candidates
    settings |= {f"model_args.{name}": str(value) for name, value in settings.pop("model_args", {}).items()}
    if run.settings.own_model or settings["layers"]:
        settings["source"] = run.source
    validations = read_validations(run.folder)
    was_sampled = bool(validations) and "sampled_from" in validations[-1]
    settings |= {
        "stopped_at_step": stopped_at_step(run),
        "valid_sample": validations[-1]["queries"] if was_sampled else None,  # the best weights were chosen on it
    }
    return {name: _in_brief(value) for name, value in settings.items() if name not in ("seed", *_CHANGE_NO_RANK)}


def _in_brief(value: Any) -> Any:
    """Return a list, such as that of the features, as its length and a digest."""
    if not isinstance(value, tuple | dict):
        return value
    return f"{len(value)} ({hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:6]})"
