"""Train another model from the shards, and rank it with our evaluator: `python examples/distmult.py SHARDS`.

The model is DistMult, plus a learned bonus for each time a candidate is an object in the query's tree.
"""

import sys

import torch
from torch import Tensor, nn

from stoke_prep.shards import Shards
from stoke_train import Evaluator, TreeDataset


class DistMult(nn.Module):
    def __init__(self, entities: int, relations: int, width: int = 32) -> None:
        super().__init__()
        self.entity = nn.Parameter(0.1 * torch.randn(entities, width))
        self.relation = nn.Parameter(torch.ones(2 * relations, width))
        self.bonus = nn.Parameter(torch.zeros(16))  # by distance in time

    def forward(self, batch: dict[str, Tensor]) -> Tensor:
        scores = (self.entity[batch["subject"]] * self.relation[batch["relation"]]) @ self.entity.T
        entity = batch["tokens"] - 4
        is_object = (batch["branch_id"] > 0) & (entity >= 0) & (entity < len(self.entity))
        bonus = torch.where(is_object, self.bonus[batch["displacement"].abs().clamp(max=15)], 0)
        return scores.scatter_add(1, torch.where(is_object, entity, 0), bonus)


def main(folder: str) -> dict[str, float]:
    torch.manual_seed(0)
    shards = Shards(folder)
    model = DistMult(shards.manifest.num_entities, shards.manifest.num_relations)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    train = TreeDataset(shards, "train", batch_size=256, seed=0)
    for epoch in range(2):
        train.set_epoch(epoch)
        for batch in train:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(batch), batch["answer"]).backward()
            optimizer.step()
    evaluator = Evaluator(shards, "valid")
    with torch.no_grad():
        for batch in TreeDataset(shards, "valid"):
            evaluator.add(model(batch))
    return evaluator.result().metrics()


if __name__ == "__main__":
    print(main(sys.argv[1]))
