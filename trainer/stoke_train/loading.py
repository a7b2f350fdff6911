"""The model that some settings describe: new, or from a run. A variant is imported only when it is used."""

from pkgutil import resolve_name

import torch

from stoke_common.task import Task
from stoke_prep.shards import Catalog, Manifest, Shards
from stoke_train.config.settings import Settings
from stoke_train.interface import Model
from stoke_train.model import SToKE
from stoke_train.packed import PackedEncoder
from stoke_train.runs.checkpoint import load_weights
from stoke_train.runs.folder import Run

_VARIANTS = {
    "decoder": "mini:Mini",
    "copy": "copy.model:CopyModel",
    "copy_on_encoder": "copy.on_encoder:CopyOnEncoder",
    "forecast": "forecaster.model:Forecaster",
}


def model_class(settings: Settings, manifest: Manifest) -> type[Model]:
    name = _VARIANTS[settings.family]
    if settings.family == "decoder":
        if manifest.task == Task.FORECAST:
            name = "on_forecasts:OnForecasts"
        elif settings.model.is_the_papers:
            return SToKE
    variant: type[Model] = resolve_name(f"stoke_train.variants.{name}")
    return variant


def blank_model(settings: Settings, catalog: Catalog) -> Model:
    kind = model_class(settings, catalog.manifest)
    if issubclass(kind, SToKE) and settings.model.encoder.packed:
        return kind(settings, catalog, PackedEncoder)
    return kind(settings, catalog)


def initial_model(settings: Settings, shards: Shards) -> Model:
    torch.manual_seed(settings.run.seed)
    model = blank_model(settings, shards)
    model.start(shards)
    return model


def best_model(run: Run, catalog: Catalog | None = None) -> Model:
    """`catalog` describes the rows that it will read, where those may have more features or names than the run's."""
    run.warn_of_later_settings()
    model = blank_model(run.settings, catalog or run)
    load_best(run, model)
    return model.eval()


def load_best(run: Run, model: Model) -> None:
    model.temperature = load_weights(run, model).get("temperature", 1.0)


def built_in_model(catalog: Catalog) -> Model:
    from stoke_train.variants.forecaster import built_in

    edition = built_in.newest_for(catalog.manifest)
    model = blank_model(Settings.from_values(built_in.RANKER_SHAPE | edition.ranker_inputs), catalog)
    model.load_state_dict(edition.weights("ranker"))
    return model.eval()
