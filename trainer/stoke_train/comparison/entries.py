"""The things to compare: runs, and files of ranks."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa

from stoke_common.console import log
from stoke_prep.shards import StokeError
from stoke_train.config.files import read_config
from stoke_train.config.settings import FLAGS
from stoke_train.evaluation.evaluate import evaluate
from stoke_train.evaluation.rank_files import QUERY, protocol, read_ranks
from stoke_train.runs.folder import CONFIG, METRICS, RANKS, RECORD, Run


@dataclass
class Entry:
    path: Path
    protocol: dict[str, str]
    ranks: pa.Table
    run: Run | None = None
    settings: dict[str, Any] = field(default_factory=dict)  # all that decide its result, but the seed


def read_entries(
    given: Sequence[Path], split: str | None, filter: str | None, eval_limit: int | None, device: str
) -> list[Entry]:
    """Runs are ranked only once all are known to be comparable."""
    paths = [path for each in given for path in _runs_in(each)]
    if len({path.resolve() for path in paths}) < len(paths):
        raise StokeError("A run is given twice, which would count it twice. Give each once.")
    asked, split, filter = {"split": split, "filter": filter}, split or "test", filter or "time"
    entries = [_entry(path, split, filter) for path in paths]
    for entry in entries:
        _check_protocol(entry, entries[0], asked)
    for entry in entries:
        if entry.run and (split, filter, eval_limit) == ("test", "time", None) and entry.run.has(RANKS):
            entry.ranks = read_ranks(entry.path / RANKS)[0]
        elif entry.run:
            log.info("Ranking %s", entry.path)
            entry.ranks = evaluate(entry.path, split, filter=filter, eval_limit=eval_limit, device=device).table()
        if not entry.ranks.select(QUERY).equals(entries[0].ranks.select(QUERY)):
            raise StokeError(
                f"{entry.path} ranks other queries than {entries[0].path}: {len(entry.ranks):,} against "
                f"{len(entries[0].ranks):,}. Rank both with the same --eval-limit, or without one."
            )
    return entries


def _runs_in(path: Path) -> list[Path]:
    """The folder of --seeds stands for its runs."""
    if (path / RECORD).exists() or not path.is_dir():
        return [path]
    return sorted(record.parent for record in path.glob(f"seed-*/{RECORD}")) or [path]


def _entry(path: Path, split: str, filter: str) -> Entry:
    if path.is_file():
        ranks, found = read_ranks(path)
        return Entry(path, found, ranks)
    run = Run(path)
    if not run.has(METRICS):
        raise StokeError(f"{path} has not finished. Go on with `stoke-train --resume`, or leave it out.")
    settings = {name: value for name, value in run.settings.values().items() if name in FLAGS and name != "seed"}
    settings |= asdict(run.manifest.tree) | {"train_queries": run.manifest.rows("train")}
    settings["max_steps"] = read_config(path / CONFIG).get("max_steps") if run.has(CONFIG) else None
    return Entry(path, protocol(run, split, filter), pa.table({}), run, settings)


def _check_protocol(entry: Entry, first: Entry, asked: dict[str, str | None]) -> None:
    for key, value in entry.protocol.items():
        if value != first.protocol.get(key):
            how = "their facts, names or splits differ" if key == "data" else f"{first.protocol.get(key)} and {value}"
            raise StokeError(
                f"{first.path} and {entry.path} differ in their {key} ({how}), so their figures do not compare. "
                "Compare each with its like."
            )
        if asked.get(key) not in (None, value):
            raise StokeError(f"{entry.path} was ranked with --{key} {value}, not {asked[key]}. Write it again.")
