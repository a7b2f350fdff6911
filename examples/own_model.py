"""A model of your own: `stoke-train --shards SHARDS --model examples.own_model:DistMult`.

It is DistMult, plus a learned bonus for each time that a candidate is an object in the query's tree.
"""

import torch


class DistMult(torch.nn.Module):
    def __init__(self, manifest):
        super().__init__()
        self.entity = torch.nn.Parameter(0.1 * torch.randn(manifest.num_entities, 32))
        self.relation = torch.nn.Parameter(torch.ones(2 * manifest.num_relations, 32))
        self.bonus = torch.nn.Parameter(torch.zeros(16))  # by distance in time

    def forward(self, batch):
        logits = (self.entity[batch["subject"]] * self.relation[batch["relation"]]) @ self.entity.T
        entity = batch["tokens"] - 4  # the tokens 0 to 3 are [PAD], [CLS], [SEP] and [MASK]
        is_object = (batch["branch_id"] > 0) & (entity >= 0) & (entity < len(self.entity))
        bonus = is_object * self.bonus[batch["displacement"].abs().clamp(max=15)]
        return logits.scatter_add(1, is_object * entity, bonus)
