"""From a preset, the data and the user's flags to the settings of a run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stoke_common.console import log
from stoke_common.task import Task
from stoke_prep.shards import Manifest, StokeError
from stoke_train import built_in
from stoke_train.config import encoders
from stoke_train.config.families import BUILT_IN, RANDOM, EncoderSettings
from stoke_train.config.flags import checked, flags_of, option
from stoke_train.config.presets import MINI_IF_PRETRAINED, default_preset, preset_values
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


def resolve(given: Mapping[str, Any], manifest: Manifest, on_gpu: bool = True) -> Settings:
    """The settings of a new run."""
    preset = given.get("preset") or default_preset(manifest, on_gpu)
    values = {"preset": preset} | preset_values(preset, manifest) | dict(given)
    _check_task(values, manifest)
    encoder = values.get("encoder", EncoderSettings.encoder)
    if encoder != RANDOM and given.get("layers") != 0:
        values |= _pretrained_shape(encoder, values, given)
        if preset == "mini":
            values |= {name: value for name, value in MINI_IF_PRETRAINED.items() if name not in given}
    if values.get("head") == "forecast":
        values |= _forecaster_start(values, given, manifest)
    settings = Settings.from_values(values)
    applying = settings.values()
    if applying.get("hidden_size", 0) % applying.get("attention_heads", 1):
        raise StokeError("--hidden-size must be a multiple of --attention-heads.")
    if settings.run.head == "decoder" and not applying["layers"]:
        raise StokeError("The decoder needs an encoder: give --layers 1 or more, or --head copy.")
    if given.get("names") and "names" not in applying:
        raise StokeError("--names needs the copy head or the decoder. The forecaster has no vector for a name.")
    if (given.get("absolute_positions") or given.get("full_attention")) and not applying["layers"]:
        raise StokeError("--absolute-positions and --full-attention change the encoder: give --layers 1 or more.")
    _warn_of_others(given, applying)
    return settings


def _pretrained_shape(encoder: str, values: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that a pretrained encoder fixes. Only its number of layers may be lowered."""
    if given.get("echo_init"):
        log.warning("--echo-init has no effect on a pretrained encoder. It goes with --encoder %s.", RANDOM)
    fixed = encoders.shape(encoder)
    shape = fixed | {name: value for name, value in given.items() if name in fixed}
    if values["preset"] == "mini" and "layers" not in given:  # other presets take all that the encoder has
        shape["layers"] = min(fixed["layers"], values["layers"])
    for name, value in shape.items():
        fits = value <= fixed[name] if name == "layers" else value == fixed[name]
        if not fits:
            raise StokeError(
                f"{option(name)} is {value}, but {encoder} has {fixed[name]}. "
                f"Leave the flag out, or add --encoder {RANDOM}."
            )
    return shape | {"echo_init": False}


def _forecaster_start(values: Mapping[str, Any], given: Mapping[str, Any], manifest: Manifest) -> dict[str, Any]:
    """Its first weights, and the features that it reads: those of the built-in weights, or else all of its shards'."""
    from_random = {"start": RANDOM, "candidate_features": manifest.features, "query_features": manifest.query_features}
    if values.get("start") != BUILT_IN:
        return from_random
    head_size = built_in.RANKER_SHAPE["head_size"]
    if values.get("head_size", head_size) != head_size:
        if "start" in given:
            raise StokeError(f"--start {BUILT_IN} needs its own --head-size, {head_size}. Leave one out.")
        log.info("This --head-size is not the built-in model's, so training starts from random weights.")
        return from_random
    inputs = built_in.newest_for(manifest).ranker_inputs
    unread = [name for name in manifest.features if name not in inputs["candidate_features"]]
    unread += [name for name in manifest.query_features if name not in inputs["query_features"]]
    if unread:
        log.info("The built-in weights do not read %s. --start %s reads every feature.", ", ".join(unread), RANDOM)
    return inputs


def _check_task(values: Mapping[str, Any], manifest: Manifest) -> None:
    head = values.get("head")
    if head == "forecast" and manifest.task != Task.FORECAST:
        raise StokeError("--head forecast needs shards from `stoke-prep build --task forecast`.")
    if head == "copy" and manifest.task == Task.FORECAST:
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
