"""The built-in network for the chance that a whole fact occurs in the coming period. P proposed facts."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from stoke_apps.forecasting.lists.event_features import Features
from stoke_train.variants.forecaster import built_in
from stoke_train.variants.forecaster.whitening import Whitening


class ChanceNetwork(nn.Module):
    def __init__(self, feature_names: Sequence[str]) -> None:
        super().__init__()
        self.feature_names, width = feature_names, len(feature_names)
        self.whitening = Whitening(width)
        self.layers = nn.Sequential(nn.Linear(width, 96), nn.SiLU(), nn.Linear(96, 32), nn.SiLU(), nn.Linear(32, 1))

    @classmethod
    def built_in(cls) -> Self:
        edition = built_in.newest()
        network = cls(edition.chance_features)
        network.load_state_dict(edition.weights("chances"))
        return network

    def inputs(self, features: Features) -> Tensor:
        """[P, features]: those that it reads, whitened."""
        chosen = np.stack([features[name] for name in self.feature_names], axis=1)
        whitened: Tensor = self.whitening(torch.from_numpy(chosen))
        return whitened

    def forward(self, features: Tensor) -> Tensor:
        """[P]: logits."""
        logits: Tensor = self.layers(features)[:, 0]
        return logits
