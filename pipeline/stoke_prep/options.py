"""The options of `build` and `on_demand`."""

from dataclasses import dataclass
from typing import Any

from stoke_common.files import PathLike
from stoke_common.options import flag
from stoke_common.own_code import OwnCode
from stoke_read.options import Input, ReadOptions

DATASETS = (
    "icews14",
    "icews05-15",
    "yago11k",
    "wikidata12k",
    "icews18",
    "yago",
    "wiki",
    "gdelt",
    "tgbl-wiki",
    "tgbl-uci",
    "tgbl-enron",
    "demo",
)


@dataclass(frozen=True, kw_only=True)
class _Splits:
    heading = "Splitting a single table"

    split: str | None = flag(None, "The shares of train, valid and test. By default 80/10/10.", metavar="80/10/10")
    split_by: str | None = flag(
        None,
        "time holds out the latest facts. tgb does so as TGB does, and keeps exact times.",
        choices=("random", "time", "tgb"),
    )


@dataclass(frozen=True, kw_only=True)
class OnDemandOptions(_Splits, ReadOptions):
    dataset: str | None = flag(
        None,
        "A benchmark, from $STOKE_DATA or downloaded there; demo is synthetic. Give this or an input.",
        choices=DATASETS,
    )
    input: Input | None = flag(
        None,
        "Your own facts: files that make one table, or a folder with train, valid and test. From Python, tables too.",
        metavar="FILE_OR_FOLDER",
        multiple=True,
    )
    horizon: int | None = flag(None, "A forecast sees facts that are at least K steps old. By default 1.", metavar="K")
    threads: int | None = flag(None, "How many threads build rows. By default one for each core.")


@dataclass(frozen=True, kw_only=True)
class _Rare:
    heading = "Less often"

    max_train_queries: int | None = flag(
        None, "In a forecast, keep at most this many train queries, the latest first. By default 400,000."
    )
    seed: int | None = flag(None, "Seeds the split and the order of train. By default 0.")
    valid_fraction: float | None = flag(None, "Take this share of train for a valid split that is missing.")
    scheduler: Any = flag(
        None,
        "Build on a Dask cluster, given its scheduler's address. From Python, a `distributed.Client` too.",
        metavar="ADDRESS",
    )


@dataclass(frozen=True, kw_only=True)
class BuildOptions(_Rare, OnDemandOptions):
    out: PathLike | None = flag(
        None, "The shard folder. By default artifacts/NAME, or artifacts/NAME-forecast.", metavar="DIR"
    )
    overwrite: bool = flag(False, "Replace the shards in that folder.")
    extend: PathLike | None = flag(
        None,
        "Earlier shards, whose facts, ids and splits are kept. The input has the new facts, or all. The task, the "
        "trees and the way to split are by default theirs.",
        metavar="DIR",
    )
    task: str | None = flag(
        None,
        "Fill gaps among known facts, which is the default, or predict what comes next from the past alone.",
        choices=("complete", "forecast"),
    )
    strategy: OwnCode | None = flag(
        None,
        "rff and aff are the paper's trees, and wide is ours. MODULE:NAME is your own function `choose(query, facts)`. "
        "By default rff, and wide in a forecast or for intervals.",
        metavar="[rff|aff|wide|MODULE:NAME]",
    )
    window: int | None = flag(
        None, "The paper's trees reach M steps to either side. By default the dataset's, or 10.", metavar="M"
    )
    facts_per_step: int | None = flag(
        None, "A layer of the paper's trees has at most N branches. By default 2.", metavar="N"
    )
    budget: int | None = flag(None, "A wide tree, or one of your own, has at most K facts. By default 64.", metavar="K")
