"""The model that some settings describe: new, or from a run. A variant is imported only when it is used."""

from dataclasses import replace
from functools import partial
from pkgutil import resolve_name
from typing import Any, cast

import torch

from stoke_common.console import and_more
from stoke_common.own_code import constructed, name_of
from stoke_prep.shards import Catalog, Shards, StokeError
from stoke_train.config.families import OWN
from stoke_train.config.settings import Settings
from stoke_train.forms import with_faithful_form
from stoke_train.interface import Model
from stoke_train.model import Encoder, Parts, SToKE, sees
from stoke_train.own_model import ModelClass, OwnModel
from stoke_train.packed import PackedEncoder
from stoke_train.runs.checkpoint import load_weights
from stoke_train.runs.folder import Trained
from stoke_train.runs.model_folder import open_trained
from stoke_train.runtime.hardware import Hardware
from stoke_train.signature import check_signature
from stoke_train.source_digest import source_digest
from stoke_train.transfer import copy_weights

_TREES_CHECKED = 1024
_VARIANTS = {
    "copy": "copy.model:CopyModel",
    "copy_on_encoder": "copy.on_encoder:CopyOnEncoder",
    "forecast": "forecaster.model:Forecaster",
    "walks": "walks:WalkRanker",
}


def is_subclass_of_stoke(user_class: Any) -> bool:
    made = getattr(user_class, "func", user_class)  # of a `functools.partial`
    return isinstance(made, type) and issubclass(made, SToKE)


def model_class(settings: Settings) -> type[Model]:
    """Return our class for these settings. A user's class is a subclass of it, or stands behind it."""
    if settings.family == OWN:
        return OwnModel
    if settings.family == "decoder":
        return SToKE
    variant: type[Model] = resolve_name(f"stoke_train.variants.{_VARIANTS[settings.family]}")
    return variant


def blank_model(settings: Settings, catalog: Catalog, user_class: ModelClass | None = None) -> Model:
    """Make the model, with weights that are neither started nor loaded."""
    kind = model_class(settings)
    if user_class and is_subclass_of_stoke(user_class) != (kind is SToKE):
        relation = "a" if kind is SToKE else "no"
        raise StokeError(
            f"--model {settings.own_model} was {relation} subclass of SToKE, unlike {name_of(user_class)}."
        )
    if user_class and kind is OwnModel:
        return OwnModel(settings, catalog, user_class)
    if not kind.has_layers:
        return kind(settings, catalog)
    form = PackedEncoder if settings.model.encoder.packed else Encoder
    if kind is not SToKE:
        return cast(Any, kind)(settings, catalog, form)  # type: ignore[no-any-return]
    parts = Parts if settings.model.is_the_papers else resolve_name("stoke_train.variants.mini:MiniParts")
    model: Model = constructed(user_class or SToKE, [settings, catalog, parts, form], settings.model.user.model_args)
    return model


def with_form_checked(
    settings: Settings, shards: Shards, hardware: Hardware, user_class: ModelClass | None
) -> Settings:
    """Return the settings under which the encoder computes what its code says, in the quickest form that does."""
    if not (model_class(settings).has_layers and settings.model.encoder.packed):
        return settings
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        model = blank_model(settings, shards, user_class)
    model.hardware = replace(hardware, precision=torch.float32)
    return with_faithful_form(model.to(hardware.device), next(shards.batches("train", _TREES_CHECKED)))


def source_of(model: Model, user_class: ModelClass | None) -> str | None:
    """Return a digest of the code that a researcher may have changed, where the model has any."""
    if isinstance(model, SToKE):
        return source_digest(user_class or SToKE, type(model.parts))
    if user_class:
        return source_digest(user_class)
    return source_digest(Encoder, sees) if model.has_layers else None


def initial_model(settings: Settings, shards: Shards, user_class: ModelClass | None = None) -> Model:
    source = None
    if settings.run.starts_from_folder:  # a new run may change the code, and is ranked afresh under it
        source = best_model(open_trained(settings.run.start), given_class=user_class, is_code_checked=False)
    torch.manual_seed(settings.run.seed)
    model = blank_model(settings, shards, user_class)
    if source:
        copy_weights(source, model, lambda catalog: blank_model(settings, catalog, user_class), draw_new_rows=True)
    else:
        model.start(shards)
    return model


def best_model(
    trained: Trained,
    catalog: Catalog | None = None,
    given_class: ModelClass | str | None = None,
    is_code_checked: bool = True,
) -> Model:
    """Return the model with its best weights.

    `catalog` describes the rows that it will read, where those may have other features or names than its own.
    """
    trained.warn_of_later_settings()
    user_class = trained.own_class(given_class)
    make = partial(blank_model, trained.settings, user_class=user_class)
    kind = model_class(trained.settings)
    catalog = catalog or trained
    reads_as_it_is = kind.takes_new_relations or trained.has_the_rows_of(catalog)
    model = make(catalog if reads_as_it_is else trained)
    recorded_signature = load_best(trained, model)
    if is_code_checked:
        check_signature(model, recorded_signature, trained, user_class and name_of(user_class))
    if reads_as_it_is:
        return model.eval()
    _check_knows(trained, "relation", trained.relations, catalog.relations)
    if not kind.takes_new_entities:
        _check_knows(trained, "entity", trained.entities, catalog.entities)
    adapted = make(catalog)
    copy_weights(model, adapted, make, draw_new_rows=False)
    return adapted.eval()


def _check_knows(trained: Trained, kind: str, known: list[str], wanted: list[str]) -> None:
    if new := sorted(set(wanted) - set(known)):
        raise StokeError(
            f"{trained.name} knows no {kind} {new[0]!r}{and_more(len(new))}. "
            "To fine-tune it on this graph, give it to stoke-train as --start."
        )


def load_best(trained: Trained, model: Model) -> str | None:
    """Load the best weights and their temperature. Return the signature that was stored with them."""
    weights = load_weights(trained, model)
    model.temperature = (weights.valid or {}).get("temperature", 1.0)
    return weights.signature


def built_in_model(catalog: Catalog) -> Model:
    from stoke_train.variants.forecaster import built_in

    edition = built_in.newest_for(catalog.manifest)
    settings = Settings.from_values(built_in.RANKER_SHAPE | edition.ranker_inputs | {"calibrated": True})
    model = blank_model(settings, catalog)
    model.load_state_dict(edition.weights("ranker"))
    return model.eval()
