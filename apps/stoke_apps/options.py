"""The options of the applications, which are both their keywords and their commands' flags."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import date
from typing import TYPE_CHECKING

from stoke_common.files import PathLike
from stoke_common.options import REQUIRED, flag, keywords_for
from stoke_common.own_code import OwnCode
from stoke_read.options import Input, LogOptions, ReadOptions
from stoke_train.config.ranking import OWN_CLASS, RANKED_SPLITS, RUN_OR_MODEL, ProtocolOptions
from stoke_train.config.settings import DEVICES, FILTERS

if TYPE_CHECKING:
    from stoke_prep.shards import RowSource

CONTEXTS = ("all", "train")
_COLUMNS = '"subject", "relation", "object", any other column or several; or "total"'
_INPUT = "A path; a Polars, pandas or Arrow table; or a list of these."


@dataclass(frozen=True, kw_only=True)
class OwnCodeOptions:
    heading = "A run of your own code"

    model: OwnCode | None = flag(None, OWN_CLASS, metavar="MODULE:CLASS")
    strategy: OwnCode | None = flag(
        None, "A function: the one that chose the run's trees, if they are your own.", metavar="MODULE:NAME"
    )


@dataclass(frozen=True, kw_only=True)
class _ModelAtWork(OwnCodeOptions, ReadOptions):
    context: str = flag("all", "The facts that the model sees: all, or those of train alone.", choices=CONTEXTS)
    device: str = flag("auto", 'Where the model runs. From Python, a card such as "cuda:1" too.', choices=DEVICES)


@dataclass(frozen=True)
class PredictorOptions(_ModelAtWork):
    run: PathLike | None = flag(None, RUN_OR_MODEL, metavar="RUN")
    _: KW_ONLY
    facts: Input | None = flag(
        None, "Your events, for a model's folder or in place of one. A run has its own.", metavar="FILE", multiple=True
    )
    add_facts: Input = flag(
        (),
        "More facts to use. `fast` takes new entities in them, and a forecaster new relations too.",
        metavar="FILE",
        multiple=True,
    )
    task: str | None = flag(
        None,
        "With facts alone: answer from all of them, or from those before each question. By default its time decides.",
        choices=("complete", "forecast"),
    )


@dataclass(frozen=True)
class AuditOptions(_ModelAtWork):
    run: PathLike | None = flag(
        None,
        "The folder that stoke-train wrote, whose own facts are listed. With events, it is a model's folder, or its "
        "name on the Hugging Face hub.",
        metavar="RUN",
    )
    _: KW_ONLY
    events: Input | None = flag(
        None,
        f"Your facts, in place of a run's. {_INPUT} Without a run, a model is fitted to them.",
        argument=True,
        multiple=True,
        metavar="[EVENTS_FILE]...",
    )
    facts: Input | None = flag(None, "Judge these facts, in the light of the others.", metavar="FILE", multiple=True)
    unrecorded: bool = flag(False, "List likely facts that the context lacks, the likeliest first.")
    subject: str | None = flag(None, "List only this subject's facts.", metavar="NAME")
    top: int | None = flag(None, "How many to list. By default all, of which the command prints 20.", metavar="K")
    out: PathLike | None = flag(None, "A .csv, .xlsx or .parquet file to write the list to.", metavar="FILE")


@dataclass(frozen=True)
class ScoreOptions(ProtocolOptions, ReadOptions):
    scores: Input = flag(
        REQUIRED,
        "A file or a table with the columns `subject`, `relation`, `object`, `time`, `entity` and `score`. It has "
        '"?" for the end that is asked for, and a higher score for a better answer.',
    )
    shards: "PathLike | RowSource" = flag(
        REQUIRED, "A shard folder, its `Shards`, or what `stoke_prep.on_demand` returns."
    )
    split: str = flag("test", "The split to rank.", choices=RANKED_SPLITS)


@dataclass(frozen=True)
class CompareOptions:
    runs: PathLike | Iterable[PathLike] = flag(
        REQUIRED,
        "Run folders, folders of several seeds or of a sweep, or files of ranks. Each row has its gap to the first.",
        argument=True,
        multiple=True,
        metavar="RUN...",
    )
    _: KW_ONLY
    split: str | None = flag(None, "By default test, or the split that files of ranks hold.", choices=RANKED_SPLITS)
    filter: str | None = flag(None, "By default time, or the filter that files of ranks hold.", choices=FILTERS)
    baselines: bool = flag(False, "Add a row for each untrained baseline.")
    eval_limit: int | None = flag(None, "Rank a seeded sample of this many queries.")
    device: str = flag("auto", "Where a run is ranked, if it has not kept its ranks.", choices=DEVICES)
    model: OwnCode | Iterable[OwnCode] = flag(
        (), "A class of your own, for each run that must be ranked again.", metavar="MODULE:CLASS", multiple=True
    )
    columns: str | Iterable[str] | None = flag(
        None, "The settings and metrics to show. By default the settings that differ, and all metrics.", metavar="A,B"
    )
    by: str | None = flag(
        None, "Break the rows down: by subject_frequency, direction, relation and so on.", metavar="GROUPS"
    )
    plot: PathLike | None = flag(
        None, "A .png, .svg or .pdf file for a plot of the measure against a setting.", metavar="FILE"
    )
    against: str | None = flag(None, "The setting along that plot's other axis.", metavar="SETTING")
    curves: PathLike | None = flag(None, "Such a file for the measure on valid, after each epoch.", metavar="FILE")
    measure: str = flag("mrr", "What the two figures show.", choices=("mrr", "hits@1", "hits@3", "hits@10"))


@dataclass(frozen=True)
class ReportOptions(ReadOptions):
    """A forecast and a review both have these."""

    events: Input = flag(REQUIRED, _INPUT, argument=True, multiple=True, metavar="FILE...")
    _: KW_ONLY
    amount: str | None = flag(None, "A column to sum, in place of counting rows.", metavar="COLUMN")
    decimal: str | None = flag(
        None, "The mark before an amount's decimals, where 1.200 could be read both ways.", choices=(".", ",")
    )
    empty_as_zero: bool = flag(False, "Count a row without an amount as a row, with the amount 0.")
    keep_empty_object: bool = flag(False, 'Count a row without an object too. It gets "(none)".')
    out: PathLike | None = flag(
        None, "A .csv, .xlsx or .parquet file to write. The command then prints 20 rows.", metavar="FILE"
    )
    html: PathLike | None = flag(None, "A page to write, with evidence and charts.", metavar="FILE")

    @property
    def of_log(self) -> LogOptions:
        return LogOptions(
            **keywords_for(ReadOptions, self),
            decimal=self.decimal,
            empty_as_zero=self.empty_as_zero,
            keep_empty_object=self.keep_empty_object,
        )


@dataclass(frozen=True, kw_only=True)
class ForecastOptions(OwnCodeOptions, ReportOptions):
    ahead: int | Sequence[int] | str = flag(
        7,
        "How many steps to forecast. With several, in rising order, a row has a chance for each.",
        kind=str,
        metavar="N,...",
    )
    each: str | None = flag(
        None, "Give every subject, or every object, a list of its own.", choices=("subject", "object")
    )
    by: str | Sequence[str] | None = flag(None, f"Count the rows of groups: by {_COLUMNS}.", metavar="COLUMN,...")
    as_of: str | int | date | None = flag(
        None, "Forecast from this time, and say what happened. A date means the end of that day.", metavar="TIME"
    )
    subject: str | None = flag(None, "Keep only the facts with this subject.", metavar="NAME")
    relation: str | None = flag(None, "Keep only the facts with this relation.", metavar="NAME")
    object: str | None = flag(None, "Keep only the facts with this object.", metavar="NAME")
    new_only: bool = flag(False, "List only facts that have never occurred.")
    top: int | None = flag(
        None, "How many to list, and to backtest. By default 20 facts, 5 for each name, or all groups.", metavar="K"
    )
    run: PathLike | None = flag(
        None, "A forecaster's run, or its exported model, whose probabilities a list reads too.", metavar="RUN"
    )


@dataclass(frozen=True, kw_only=True)
class ReviewOptions(ReportOptions):
    last: int = flag(7, "How many steps to review.", metavar="N")
    as_of: str | int | date | None = flag(
        None, "Where they end, if not with the data. A date means the end of that day.", metavar="TIME"
    )
    by: str | Sequence[str] = flag("subject", f"The groups to look at: by {_COLUMNS}.", metavar="COLUMN,...")
    top: int | None = flag(
        None,
        "The most rows in each list. By default all that are significant, 10 more movers, and 20 surprises.",
        metavar="K",
    )
