"""From a preset, the data and the user's flags to the settings of a run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stoke_common.console import log
from stoke_prep.shards import Manifest, StokeError
from stoke_train.config import encoders
from stoke_train.config.families import BUILT_IN, RANDOM, EncoderSettings, ForecastFamily
from stoke_train.config.flags import checked, flags_of, option
from stoke_train.config.presets import preset_values
from stoke_train.config.settings import FLAGS, GROUPS, Execution, Settings

# Flags that do for the copy head what others do for the encoder.
_COUNTERPARTS = {"learning_rate": "head_learning_rate", "dropout": "head_dropout", "hidden_size": "head_size"}


def split_options(options: Mapping[str, Any]) -> tuple[dict[str, Any], Execution]:
    """Check the options that were given, and part them into settings and execution."""
    given = {}
    for name, value in options.items():
        if value is None:
            continue
        if name not in FLAGS:
            raise TypeError(f"train() has no option {name!r}")
        given[name] = checked(FLAGS[name], value)
    execution = {name: given.pop(name) for name in flags_of(Execution) if name in given}
    return given, Execution(**execution)


def preset_of(given: Mapping[str, Any], manifest: Manifest) -> str:
    return str(given.get("preset", "paper" if manifest.horizon is None else "fast"))


def resolve(given: Mapping[str, Any], manifest: Manifest) -> Settings:
    """The settings of a new run."""
    preset = preset_of(given, manifest)
    values = {"preset": preset} | preset_values(preset, manifest) | dict(given)
    _check_task(values, manifest)
    encoder = values.get("encoder", EncoderSettings.encoder)
    if encoder != RANDOM and given.get("layers") != 0:
        if given.get("echo_init"):
            log.warning("--echo-init has no effect on a pretrained encoder. It goes with --encoder %s.", RANDOM)
        values["echo_init"] = False
        for name, value in encoders.shape(encoder).items():
            fewer = name == "layers" and preset == "mini"  # other presets take all that the encoder has
            values[name] = given.get(name, min(value, values[name]) if fewer else value)
            if values[name] > value if name == "layers" else values[name] != value:
                raise StokeError(
                    f"{option(name)} is {values[name]}, but {encoder} has {value}. "
                    f"Leave the flag out, or add --encoder {RANDOM}."
                )
    if (
        values.get("start") == BUILT_IN
        and values.get("head_size", ForecastFamily.head_size) != ForecastFamily.head_size
    ):
        if "start" in given:
            raise StokeError(
                f"--start {BUILT_IN} needs its own --head-size, {ForecastFamily.head_size}. Leave one out."
            )
        log.info("This --head-size is not the built-in model's, so training starts from random weights.")
        values["start"] = RANDOM
    settings = Settings.from_values(values)
    applying = settings.values()
    if applying.get("hidden_size", 0) % applying.get("attention_heads", 1):
        raise StokeError("--hidden-size must be a multiple of --attention-heads.")
    if settings.run.head == "decoder" and not applying["layers"]:
        raise StokeError("The decoder needs an encoder: give --layers 1 or more, or --head copy.")
    if given.get("names") and ("names" not in applying or (settings.run.head == "decoder" and encoder == RANDOM)):
        raise StokeError(
            "--names needs the copy head (--head copy, --preset fast), or a pretrained encoder to read them."
        )
    if (given.get("absolute_positions") or given.get("full_attention")) and not applying["layers"]:
        raise StokeError("--absolute-positions and --full-attention change the encoder: give --layers 1 or more.")
    _warn_of_others(given, applying)
    return settings


def _check_task(values: Mapping[str, Any], manifest: Manifest) -> None:
    head = values.get("head")
    if head == "forecast" and manifest.horizon is None:
        raise StokeError("--head forecast needs shards from `stoke-prep build --task forecast`.")
    if head == "copy" and manifest.horizon is not None:
        raise StokeError("The copy head counts facts after a query, so it cannot forecast. Leave --head out.")
    if head == "forecast" and (values.get("layers", 1) or values.get("encoder") != RANDOM):
        raise StokeError("The forecaster takes no encoder. Use --preset fast without --layers or --encoder.")


def confirm(given: Mapping[str, Any], settings: Settings, folder: Path) -> Settings:
    """The settings of a run that resumes."""
    applying = settings.values()
    differences = [
        f"{option(name)} is {value}, but the run has {applying[name]}"
        for name, value in given.items()
        if value != applying.get(name, value)
    ]
    if differences:
        raise StokeError(
            f"Cannot resume {folder}: {'; '.join(differences)}. Leave those flags out, or start a new run."
        )
    _warn_of_others(given, applying)
    return settings


def _warn_of_others(given: Mapping[str, Any], applying: Mapping[str, Any]) -> None:
    counterparts = _COUNTERPARTS | {head: encoder for encoder, head in _COUNTERPARTS.items()}
    for name in given:
        if name not in applying:
            owner = next(group for group in GROUPS if name in flags_of(group))
            part = str(owner.__doc__).split(" (")[0].lower()
            instead = f" Use {option(counterparts[name])}." if counterparts.get(name) in applying else ""
            log.warning(
                "%s has no effect: it belongs to the %s, and this model has none.%s", option(name), part, instead
            )
