"""A model of the family that some settings name: new, or from a run."""

from importlib import import_module

import torch

from stoke_prep.shards import Catalog, Shards
from stoke_train import built_in
from stoke_train.config.settings import Settings
from stoke_train.models.interface import Model
from stoke_train.runs.checkpoint import load_weights
from stoke_train.runs.folder import Run


def model_class(settings: Settings) -> type[Model]:
    family: type[Model] = import_module(f"stoke_train.models.{settings.family}").FAMILY
    return family


def blank_model(settings: Settings, catalog: Catalog) -> Model:
    return model_class(settings)(settings, catalog)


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
    edition = built_in.newest_for(catalog.manifest)
    model = blank_model(Settings.from_values(built_in.RANKER_SHAPE | edition.ranker_inputs), catalog)
    model.load_state_dict(edition.weights("ranker"))
    return model.eval()
