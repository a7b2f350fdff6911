"""The options of `evaluate`, which are flags of `stoke-eval`."""

from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING

from stoke_common.files import PathLike
from stoke_common.options import flag
from stoke_common.own_code import OwnCode
from stoke_train.config.settings import DEVICES, FILTERS, PRECISIONS

if TYPE_CHECKING:
    from stoke_prep.shards import RowSource

RANKED_SPLITS = ("valid", "test")
RUN_OR_MODEL = "The folder that stoke-train wrote; or a model's folder, or its name on the Hugging Face hub."
OWN_CLASS = 'A class, as "package.module:Class": that of a run of your own model.'


@dataclass(frozen=True, kw_only=True)
class ProtocolOptions:
    """These say which queries are ranked, and against whom."""

    heading = "The protocol"

    filter: str = flag(
        "time",
        "Which other true answers to leave out: those of the query's time, of any time, or none.",
        choices=FILTERS,
    )
    protocol: str | None = flag(
        None, "Rank as TGB does: objects alone, or both ends on its tkgl sets.", choices=("tgb",)
    )
    negatives: PathLike | None = flag(
        None,
        "A file: TGB's negative samples for this split, which give each query its candidates. It implies the protocol.",
        metavar="FILE.pkl",
    )
    no_baselines: bool = flag(False, "Do without the baselines, so that a graph too large for them is not refused.")
    eval_limit: int | None = flag(None, "Rank a seeded sample of this many queries.")


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    """These say how a model is loaded and run."""

    heading = "The model"

    keep_overlap: bool = flag(False, "Also rank the facts that the model, or one that it started from, was trained on.")
    eval_batch_size: int | None = flag(None, "How many queries are ranked at once. By default 256.")
    device: str = flag("auto", "Where the model runs. auto takes CUDA where it works.", choices=DEVICES)
    precision: str | None = flag(None, "The precision of an encoder. By default the run's.", choices=PRECISIONS)
    model: OwnCode | None = flag(None, OWN_CLASS, metavar="MODULE:CLASS")


@dataclass(frozen=True)
class EvaluateOptions(ProtocolOptions, ModelOptions):
    run: PathLike | None = flag(None, RUN_OR_MODEL, metavar="RUN")
    split: str = flag("test", "The split to rank.", choices=RANKED_SPLITS)
    _: KW_ONLY
    shards: "PathLike | RowSource | None" = flag(
        None,
        "The run's shards, if they have moved; or any, for a forecaster, a model folder or the built-in model. "
        "From Python, a forecaster also takes what `stoke_prep.on_demand` returns.",
        metavar="DIR",
    )
    zero_shot: bool = flag(False, "In place of a run: the built-in model, which forecasts.")
