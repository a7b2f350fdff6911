"""From a preset or a trained model, the data and the user's flags to the settings of a run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stoke_common.console import log
from stoke_common.options import flag_name, flags_of
from stoke_common.own_code import name_of
from stoke_prep.shards import Manifest, Shards, StokeError
from stoke_train import pretrained
from stoke_train.config.families import BUILT_IN, OF_CANDIDATES, OWN, RANDOM, EncoderSettings
from stoke_train.config.presets import default_preset, preset_values, with_pretrained_encoder
from stoke_train.config.settings import GROUPS, Settings
from stoke_train.config.values import flat
from stoke_train.loading import is_subclass_of_stoke
from stoke_train.runs.folder import Trained
from stoke_train.runs.model_folder import open_trained

# A model's settings that do not change what its weights mean.
_FREE = (
    "learning_rate",
    "table_rate",
    "dropout",
    "label_smoothing",
    "packed",
    "class_name",
    "model_args",
    "head_learning_rate",
    "head_dropout",
    "entity_decay",
    "entity_weight",
    "negatives",
    "dated_paths",
)
# Flags that do for the copy head what others do for the encoder.
_COUNTERPARTS = {"learning_rate": "head_learning_rate", "dropout": "head_dropout", "hidden_size": "head_size"}


def resolve(given: Mapping[str, Any], manifest: Manifest, on_gpu: bool = True, user_class: Any = None) -> Settings:
    """Return the settings of a new run."""
    given = _with_whole_path(given)
    if given.get("start", RANDOM) in (RANDOM, BUILT_IN):
        values = _from_preset(given, manifest, on_gpu, user_class)
    else:
        source = open_trained(given["start"])
        source.own_class(user_class, by_name=True)
        kept = kept_settings(source, given)
        of_preset = preset_values(kept["preset"], manifest)
        values = of_preset | kept
        values["dated_paths"] = kept.get("dated_paths") and of_preset["dated_paths"]
        values |= given
        _check_head(values, manifest)
    if user_class:
        values["class_name"] = name_of(user_class)
    elif given.get("model_args"):
        raise StokeError("--model-arg is for a class of your own. Give that as --model package.module:Class.")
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


def _from_preset(given: Mapping[str, Any], manifest: Manifest, on_gpu: bool, user_class: Any) -> dict[str, Any]:
    extends_stoke = is_subclass_of_stoke(user_class)
    is_own_family = bool(user_class) and not extends_stoke  # a subclass takes all that its preset gives
    preset = given.get("preset") or preset_for(manifest, on_gpu, user_class)
    values = {"preset": preset} | preset_values(preset, manifest)
    if is_own_family:
        values["head"] = OWN
    values |= given
    head = values.get("head")
    encoder = values.get("encoder", EncoderSettings.encoder)
    if (head == OWN) != is_own_family:
        remedy = "Leave --head out." if is_own_family else "Give its class as --model package.module:Class."
        raise StokeError(f"--head {OWN} and --preset {OWN} are for a model of your own, and no other head is. {remedy}")
    if extends_stoke and head not in (None, "decoder"):
        raise StokeError("A subclass of SToKE has the paper's decoder, so it goes with --preset paper or mini.")
    _check_head(values, manifest)
    if encoder != RANDOM and given.get("layers") != 0 and not is_own_family:
        fixed = pretrained.shape(encoder)
        values |= fixed | {"echo_init": False} | with_pretrained_encoder(preset, values, fixed["layers"])
        values |= {name: value for name, value in given.items() if name != "echo_init"}
        _check_fits(encoder, fixed, given)
    if head in OF_CANDIDATES:
        from stoke_train.variants.forecaster.start import starting_settings

        return values | starting_settings(values, given, manifest)
    if given.get("start") == BUILT_IN:
        log.warning("--start %s has no effect: the built-in model is a forecaster, and this model is none.", BUILT_IN)
    return values | {"start": RANDOM}


def preset_for(manifest: Manifest, on_gpu: bool, user_class: Any) -> str:
    """Return the preset of a run that names none."""
    if is_subclass_of_stoke(user_class):
        return "paper" if on_gpu else "mini"
    return OWN if user_class else default_preset(manifest, on_gpu)


def _with_whole_path(given: Mapping[str, Any]) -> Mapping[str, Any]:
    """Make the path of --start absolute.

    A run records where it started from, and may be resumed from another working directory.
    """
    start = given.get("start", RANDOM)
    is_folder = start not in (RANDOM, BUILT_IN) and Path(start).exists()
    return {**given, "start": str(Path(start).resolve())} if is_folder else given


def _check_fits(encoder: str, fixed: Mapping[str, Any], given: Mapping[str, Any]) -> None:
    """Refuse flags that go against the settings that a pretrained encoder fixes. Only its layers may be fewer."""
    if given.get("echo_init"):
        log.warning("--echo-init has no effect on a pretrained encoder. It goes with --encoder %s.", RANDOM)
    for name, of_encoder in fixed.items():
        value = given.get(name, of_encoder)
        fits = value <= of_encoder if name == "layers" else value == of_encoder
        if not fits:
            raise StokeError(
                f"{flag_name(name)} is {value}, but {encoder} has {of_encoder}. "
                f"Leave the flag out, or add --encoder {RANDOM}."
            )


def _check_head(values: Mapping[str, Any], manifest: Manifest) -> None:
    head = values.get("head")
    if head == "walks" and not manifest.has_intervals:
        raise StokeError("--head walks ranks the candidates of intervals, so it needs shards that keep those whole.")
    if head == "forecast" and (manifest.has_intervals or not manifest.has_candidates):
        raise StokeError(
            "--head forecast ranks candidates, so it needs shards from `stoke-prep build --task forecast`."
        )
    if head == "copy" and manifest.visibility.sees_only_the_past:
        raise StokeError("The copy head counts facts after a query, so it cannot forecast. Leave --head out.")
    if head in OF_CANDIDATES and (values.get("layers", 1) or values.get("encoder", RANDOM) != RANDOM):
        raise StokeError(
            "The forecaster takes no encoder, and nor does the ranker of walks. Leave --layers and --encoder out."
        )


def confirm(given: Mapping[str, Any], settings: Settings, folder: Path) -> Settings:
    """Return the settings of a run that resumes."""
    given = _with_whole_path(given)
    applying = settings.values()
    if given.get("start") == BUILT_IN and settings.run.head != "forecast":
        given = {**given, "start": RANDOM}
    differences = [
        f"{flag_name(name)} is {value}, but the run has {applying[name]}"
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
        if name not in applying and name != "model_args":
            owner: Any = next(group for group in GROUPS if name in flags_of(group))
            part = str(owner.heading).split(" (")[0].lower()
            instead = f" Use {flag_name(counterparts[name])}." if counterparts.get(name) in applying else ""
            log.warning(
                "%s has no effect: it belongs to the %s, and this model has none.%s", flag_name(name), part, instead
            )


def kept_settings(source: Trained, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that a new run keeps: those of the model itself.

    The epochs, the batch size and the optimiser are its preset's for the new data.
    """
    settings = source.settings
    kept = {"preset": settings.run.preset, "head": settings.run.head, "layers": 0} | flat(settings.model)
    for name, value in given.items():
        if name not in _FREE and value != kept.get(name, value):
            raise StokeError(f"{flag_name(name)} is {value}, but {source.name} has {kept[name]}. Leave the flag out.")
    return kept


def describe_start(source: Trained, shards: Shards, has_names: bool) -> None:
    of_source = source.manifest
    of_shards = shards.manifest
    if has_names:
        entities = len(set(source.entities) & set(shards.entities))
        relations = len(set(source.relations) & set(shards.relations))
        shares = f"{entities:,} of the {of_shards.num_entities:,} entities"
        shares += f" and {relations:,} of the {of_shards.num_relations:,} relations"
        log.info("Starting from %s, which has %s by name. Others get new rows.", source.name, shares)
        if of_source.time.unit != of_shards.time.unit:
            log.warning(
                "It learned distances in %ss, and these shards count %ss.", of_source.time.unit, of_shards.time.unit
            )
    else:
        log.info("Starting from %s, which has no weights for any one name.", source.name)
