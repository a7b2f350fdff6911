"""A training loop of your own, ranked by our evaluator: `python -m examples.own_loop SHARDS`."""

import sys

import torch
from torch import nn

from examples.own_model import DistMult
from stoke_prep.shards import Shards
from stoke_train import Evaluator, TreeDataset


def main(folder: str) -> dict[str, float]:
    torch.manual_seed(0)
    shards = Shards(folder)
    model = DistMult(shards.manifest)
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
