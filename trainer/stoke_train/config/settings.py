"""The settings that every run has. A new setting needs a line in `runs/upgrade.py`."""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from stoke_common.options import check_call, documented_as, flag, flags_of, kind_of
from stoke_train.config.families import (
    BUILT_IN,
    FAMILIES,
    HEADS,
    OWN,
    RANDOM,
    CopySettings,
    DecoderSettings,
    EncoderSettings,
    ForecastFamily,
    MiniSettings,
    OwnFamily,
    family_of,
)
from stoke_train.config.presets import PRESETS
from stoke_train.config.values import checked, checked_model_args, filled, flat

_Function = TypeVar("_Function", bound=Callable[..., Any])

DEVICES = ("auto", "cpu", "cuda", "mps")
PRECISIONS = ("auto", "float32", "bfloat16", "float16")
FILTERS = ("time", "static", "raw")


@dataclass(frozen=True)
class RunSettings:
    """These decide the course of every run."""

    heading = "The run"

    preset: str = flag(
        "paper",
        "The recipe that the other settings change. By default paper on a GPU, mini on a CPU, and fast for a forecast "
        "or for intervals.",
        choices=tuple(PRESETS),
        hidden=("small",),  # it is for tests
    )
    epochs: int = flag(30, "Passes over train.", least=1)
    seed: int = flag(0, "Seeds the weights, the data order and dropout.", least=0, below=2**64)
    batch_size: int = flag(128, "Queries per step, over all processes.", least=1)
    patience: int = flag(0, "Stop after this many epochs without a better valid MRR; 0 runs all.", least=0)
    precision: str = flag(
        "auto",
        "auto takes bfloat16 or float16 where the hardware is quick at it.",
        choices=PRECISIONS,
    )
    head: str = flag(
        "decoder",
        "The paper's decoder, the copy head, the forecaster, the ranker of walks, or your --model.",
        choices=HEADS,
    )
    start: str = flag(
        RANDOM,
        "The weights to start from: a run's folder, or a model's folder or name on the Hugging Face hub. "
        f"Or '{RANDOM}'; or '{BUILT_IN}', the default for a forecaster.",
    )
    calibrated: bool = False  # whether its temperature is fitted on valid

    @property
    def starts_from_folder(self) -> bool:
        return self.start not in (RANDOM, BUILT_IN)

    def steps_per_epoch(self, train_rows: int) -> int:
        return math.ceil(train_rows / self.batch_size)


@dataclass(frozen=True)
class OptimiserSettings:
    """These decide how a step changes the weights."""

    heading = "Optimiser"

    optimizer: str = flag("adamw", "Without decay, adamw is the paper's Adam.", choices=("adamw", "adagrad", "sgd"))
    schedule: str = flag("constant", "The rate after warm-up; linear falls to 0.", choices=("constant", "linear"))
    warmup: float = flag(0.0, "Share of the steps over which the rate rises.", least=0, below=1)
    weight_decay: float = flag(0.0, "The optimizer's decay, on matrices and tables.", least=0)
    clip_norm: float = flag(0.0, "Largest norm of the gradient; 0 does not clip.", least=0)
    average: float = flag(
        0.0, "Rank with a moving average of the weights, over this share of the steps.", least=0, below=1
    )


@dataclass(frozen=True)
class Execution:
    """These change no result, so they may change when a run resumes."""

    heading = "Carrying a run out (these may change when it resumes)"

    max_steps: int | None = flag(None, "Stop after this step and rank. The schedule stays the whole run's.", least=1)
    max_minutes: float | None = flag(None, "Save a checkpoint and pause after this long.", least=0)
    eval_limit: int | None = flag(None, "Rank a seeded sample of this many queries per split.", least=1)
    test: bool = flag(True, "Rank test at the end.")
    accumulate: int = flag(1, "Split each batch into this many parts, to save memory.", least=1)
    eval_batch_size: int = flag(256, "Queries ranked at once.", least=1)
    checkpoint_minutes: float = flag(5.0, "Time between checkpoints within an epoch.", least=0)
    log_every: int = flag(20, "Steps between lines of the log.", least=1)
    device: str = flag("auto", "auto takes CUDA where it works.", choices=DEVICES)
    compile: bool = flag(False, "Compile the encoder's layers with torch.compile.")
    cuda_graphs: bool | None = flag(None, "Replay steps as CUDA graphs. By default for the decoder on one GPU.")


@dataclass(frozen=True)
class Settings:
    """What decides the result of training. A run resumes only under the same settings."""

    run: RunSettings
    optimiser: OptimiserSettings
    family: str
    model: Any  # of the family's class in `FAMILIES`

    @classmethod
    def from_values(cls, values: Mapping[str, Any]) -> "Settings":
        run = filled(RunSettings, values)
        family = family_of(run.head, values.get("layers", EncoderSettings.layers))
        return cls(run, filled(OptimiserSettings, values), family, filled(FAMILIES[family], values))

    @property
    def own_model(self) -> str | None:
        """Return the name of the user's class, if the model is theirs."""
        return self.model.user.class_name if hasattr(self.model, "user") else None

    @property
    def title(self) -> str:
        if not self.own_model:
            return f"preset {self.run.preset}"
        return f"model {self.own_model}" + ("" if self.family == OWN else f", preset {self.run.preset}")

    def values(self) -> dict[str, Any]:
        """Return the settings that apply to its family, by name."""
        return flat(self.run) | flat(self.optimiser) | {"layers": 0} | flat(self.model)


@dataclass(frozen=True)
class EverySetting(
    RunSettings,
    Execution,
    OptimiserSettings,
    EncoderSettings,
    MiniSettings,
    DecoderSettings,
    CopySettings,
    ForecastFamily,
    OwnFamily,
):
    """All groups in one. Where two have a setting of one name, the earlier describes it."""


GROUPS = EverySetting.__bases__
FLAGS = flags_of(EverySetting)


def with_settings(function: _Function) -> _Function:
    """Let a function's `**settings` be these, as if they were written out. One that is None is left to the preset."""
    signature = inspect.signature(function)
    *parameters, _ = signature.parameters.values()
    for name, setting in FLAGS.items():
        annotation = kind_of(setting) | None
        parameters.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation))
    signature = signature.replace(parameters=parameters)

    def call(*arguments: Any, **keywords: Any) -> Any:
        check_call(function.__name__, signature, arguments, keywords)
        return function(*arguments, **keywords)

    documented_as(function, call, signature, FLAGS.values())
    return cast(_Function, call)


def split_options(options: Mapping[str, Any]) -> tuple[dict[str, Any], Execution]:
    """Check the options that were given, and separate them into settings and execution."""
    given: dict[str, Any] = {
        name: checked_model_args(value) if name == "model_args" else checked(FLAGS[name], value)
        for name, value in options.items()
        if value is not None
    }
    execution = {name: given.pop(name) for name in flags_of(Execution) if name in given}
    return given, Execution(**execution)
