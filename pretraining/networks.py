"""Fitting the built-in model's two networks."""

import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from tqdm import trange

from pretraining.examples import FALSE_KEPT, WholeFacts
from pretraining.graphs import invented
from stoke_prep.building.in_memory import forecast_catalog
from stoke_prep.candidates.definition import CURRENT
from stoke_prep.shards import Batch
from stoke_read.options import ReadOptions
from stoke_train.config.settings import Settings
from stoke_train.runtime.process_group import process_group
from stoke_train.training.step import Stepper
from stoke_train.variants.forecaster import built_in
from stoke_train.variants.forecaster.model import Forecaster
from stoke_train.variants.forecaster.whitening import Whitening

_RECIPE = {"schedule": "linear", "warmup": 0.05, "weight_decay": 0.1, "clip_norm": 1.0, "burst_damping": 0.3}
_RANKER_EPOCHS = 1.5
_RANKER_BATCH = 256
# of a ranker that starts from an edition
_FURTHER_EPOCHS = 1
_FURTHER_RATE = 2e-3
_CHANCES_EPOCHS = 1
_CHANCES_BATCH = 512


def fit_ranker(batches: Sequence[Batch], start: built_in.Edition | None) -> Forecaster:
    epochs, rate = (_FURTHER_EPOCHS, {"head_learning_rate": _FURTHER_RATE}) if start else (_RANKER_EPOCHS, {})
    torch.manual_seed(0)
    rows = Batch.concatenate(batches)
    rng = np.random.default_rng(0)
    order = np.concatenate([rng.permutation(len(rows)) for _ in range(math.ceil(epochs))])
    inputs = {"candidate_features": CURRENT.features, "query_features": CURRENT.query_features}
    any_catalog = forecast_catalog(invented(0, most=1000), ReadOptions(), CURRENT.manifest_keys(), budget=1)
    model = Forecaster(Settings.from_values(built_in.RANKER_SHAPE | inputs | _RECIPE | rate), any_catalog)
    if start:
        model.load_state_dict(start.weights("ranker"))
    else:
        model.standardise(rows.take(order[:8192]), 0.02)
    steps = int(epochs * len(rows) / _RANKER_BATCH)
    with process_group(model.hardware) as team:
        stepper = Stepper(model, steps, 1, team)
        for step in trange(steps, desc="ranker", mininterval=10):
            stepper(stepper.prepare(rows.take(order[step * _RANKER_BATCH :][:_RANKER_BATCH]), step), step)
    return model


class Chances(nn.Module):
    """The network of chances as it is fitted and stored. A list runs it as `ChanceNetwork`."""

    def __init__(self, feature_names: Sequence[str]) -> None:
        super().__init__()
        self.feature_names = feature_names
        width = len(feature_names)
        self.whitening = Whitening(width)
        self.layers = nn.Sequential(nn.Linear(width, 96), nn.SiLU(), nn.Linear(96, 32), nn.SiLU(), nn.Linear(32, 1))

    def forward(self, features: Tensor) -> Tensor:
        """Return [facts]: logits."""
        logits: Tensor = self.layers(self.whitening(features))[:, 0]
        return logits


def fit_chances(cuts: Sequence[WholeFacts]) -> Chances:
    torch.manual_seed(0)
    features = torch.from_numpy(np.concatenate([cut.features for cut in cuts]))
    came_true = torch.from_numpy(np.concatenate([cut.came_true for cut in cuts])).float()
    network = Chances(cuts[0].feature_names)
    steps = _CHANCES_EPOCHS * len(features) // _CHANCES_BATCH
    network.whitening.fit(features[:: 1 + len(features) // 20_000], floor=0.1, least_spread=1)
    optimizer = torch.optim.AdamW(network.layers.parameters(), weight_decay=0.3, fused=True)
    for step in trange(steps, desc="chances", mininterval=10):
        optimizer.param_groups[0]["lr"] = 5e-3 * min((step + 1) / (0.05 * steps), (steps - step) / (0.95 * steps))
        rows = torch.randint(len(features), (_CHANCES_BATCH,))
        logits = network(features[rows]) - math.log(FALSE_KEPT)
        F.binary_cross_entropy_with_logits(logits, came_true[rows]).backward()
        optimizer.step()
        network.zero_grad()
    return network
