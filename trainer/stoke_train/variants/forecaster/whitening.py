"""Making inputs uncorrelated."""

import torch
from torch import Tensor, nn


class Whitening(nn.Module):
    """Features are alike, as one count is at several half-lives. Made uncorrelated, they are learned much sooner."""

    mean: Tensor
    spread: Tensor
    rotation: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))
        self.register_buffer("rotation", torch.eye(width))

    def fit(self, sample: Tensor, floor: float, least_spread: float = 8) -> None:
        """Fit the whitening to a sample.

        The `floor` under each variance keeps what hardly varies in train from being magnified.
        """
        sample = sample.double() if len(sample) > 1 else torch.zeros(2, len(self.mean), dtype=torch.double)
        self.mean.copy_(sample.mean(0))
        self.spread.copy_(sample.std(0) + least_spread)
        variance, axes = torch.linalg.eigh((sample / self.spread).T.cov())
        self.rotation.copy_(axes * (variance + floor) ** -0.5 @ axes.T)

    def forward(self, features: Tensor, noise: float = 0.0) -> Tensor:
        standard = (features - self.mean).div_(self.spread)
        if noise:
            standard = standard + noise * torch.randn_like(standard)
        return standard @ self.rotation
