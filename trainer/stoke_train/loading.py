"""The model that some settings describe: new, or from a run. A variant is imported only when it is used."""

from functools import partial
from pkgutil import resolve_name
from typing import Any

import torch

from stoke_common.console import and_more
from stoke_prep.shards import Catalog, Shards, StokeError
from stoke_train.config.settings import Settings
from stoke_train.interface import Model
from stoke_train.model import SToKE
from stoke_train.own_model import ModelClass, OwnModel
from stoke_train.packed import PackedEncoder
from stoke_train.runs.checkpoint import load_weights
from stoke_train.runs.folder import Trained
from stoke_train.runs.model_folder import open_trained
from stoke_train.transfer import copy_weights

_VARIANTS = {
    "copy": "copy.model:CopyModel",
    "copy_on_encoder": "copy.on_encoder:CopyOnEncoder",
    "forecast": "forecaster.model:Forecaster",
}


def model_class(settings: Settings) -> type[Model]:
    if settings.own_model:
        return OwnModel
    if settings.family == "decoder":
        return SToKE
    variant: type[Model] = resolve_name(f"stoke_train.variants.{_VARIANTS[settings.family]}")
    return variant


def blank_model(settings: Settings, catalog: Catalog, own: ModelClass | None = None) -> Model:
    """Make the model, with weights that are neither started nor loaded. `own` is the user's class, if it is theirs."""
    if own:
        return OwnModel(settings, catalog, own)
    kind = model_class(settings)
    choices: dict[str, Any] = {}
    if kind.has_layers and settings.model.encoder.packed:
        choices["form"] = PackedEncoder
    if kind is SToKE and not settings.model.is_the_papers:
        choices["parts"] = resolve_name("stoke_train.variants.mini:MiniParts")
    return kind(settings, catalog, **choices)


def initial_model(settings: Settings, shards: Shards, own: ModelClass | None = None) -> Model:
    source = best_model(open_trained(settings.run.start), own=own) if settings.run.starts_from_folder else None
    torch.manual_seed(settings.run.seed)
    model = blank_model(settings, shards, own)
    if source:
        copy_weights(source, model, lambda catalog: blank_model(settings, catalog, own), draw_new_rows=True)
    else:
        model.start(shards)
    return model


def best_model(trained: Trained, catalog: Catalog | None = None, own: ModelClass | str | None = None) -> Model:
    """`catalog` describes the rows that it will read, where those may have other features or names than its own."""
    trained.warn_of_later_settings()
    make = partial(blank_model, trained.settings, own=trained.own_class(own))
    kind, catalog = model_class(trained.settings), catalog or trained
    reads_as_it_is = kind.takes_new_relations or trained.has_the_rows_of(catalog)
    model = make(catalog if reads_as_it_is else trained)
    load_best(trained, model)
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


def load_best(trained: Trained, model: Model) -> None:
    model.temperature = load_weights(trained, model).get("temperature", 1.0)


def built_in_model(catalog: Catalog) -> Model:
    from stoke_train.variants.forecaster import built_in

    edition = built_in.newest_for(catalog.manifest)
    model = blank_model(
        Settings.from_values(built_in.RANKER_SHAPE | edition.ranker_inputs | {"calibrated": True}), catalog
    )
    model.load_state_dict(edition.weights("ranker"))
    return model.eval()
