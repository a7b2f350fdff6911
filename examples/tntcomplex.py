"""TNTComplEx (Lacroix et al., "Tensor Decompositions for Temporal Knowledge Base Completion", ICLR 2020).

    stoke-train --config examples/tntcomplex.toml --model examples.tntcomplex:TNTComplEx

It reads no tree. Its figures are well known, so it is a check of our evaluator.
"""

import torch
from torch import nn


def table(rows, rank):
    return nn.Parameter(torch.view_as_complex(0.01 * torch.randn(rows, rank, 2)))


def cubed_norms(vectors):
    """Return the sum of the cubed moduli of each vector."""
    return (torch.view_as_real(vectors).square().sum(-1) ** 1.5).sum(-1)


class TNTComplEx(nn.Module):
    def __init__(self, manifest, rank=156, penalty=0.01, smoothness=0.01):
        super().__init__()
        self.penalty = penalty
        self.smoothness = smoothness
        self.entity = table(manifest.num_entities, rank)
        self.temporal_relation = table(2 * manifest.num_relations, rank)
        self.static_relation = table(2 * manifest.num_relations, rank)
        self.time = table(manifest.time.steps, rank)

    def factors(self, batch):
        time = self.time[batch["time"].clamp(0, len(self.time) - 1)]
        relation = batch["relation"]
        return self.entity[batch["subject"]], self.temporal_relation[relation] * time, self.static_relation[relation]

    def scores(self, subject, temporal, static):
        """Return Re <subject, temporal + static, conj(entity)> for every entity, as one product of real matrices."""
        query = torch.view_as_real(subject * (temporal + static))
        return query.flatten(1) @ torch.view_as_real(self.entity).flatten(1).T

    def forward(self, batch):
        return self.scores(*self.factors(batch))

    def loss(self, batch, answer):
        subject, temporal, static = self.factors(batch)
        fit = nn.functional.cross_entropy(self.scores(subject, temporal, static), answer, reduction="none")
        # The model is a sum of two tensors, each with its own nuclear 3-norm. So the entities count twice.
        of_entities = cubed_norms(subject) + cubed_norms(self.entity[answer])
        nuclear = 2 * of_entities + cubed_norms(temporal) + cubed_norms(static)
        roughness = cubed_norms(self.time.diff(dim=0)).mean()
        return fit + self.penalty * nuclear + self.smoothness * roughness
