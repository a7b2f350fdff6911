"""The shards as PyTorch Geometric graphs, trained and ranked: `python -m examples.graphs SHARDS`.

A tree becomes a star. Its centre is the query, and each branch is a node with an edge to it. This example needs
`pip install torch-geometric`.
"""

import sys

import torch
from torch import nn
from torch_geometric.data import Batch, Data
from torch_geometric.nn import GATConv

from stoke_prep.shards import Shards
from stoke_train import Evaluator


def as_graphs(batch, num_entities):
    """Node 0 of a graph has the query's subject and relation. Each other node has a branch's object and relation."""
    row, *columns = (torch.tensor(column, dtype=torch.long) for column in batch.branches(num_entities))
    branches = torch.stack(columns, 1).split(row.bincount(minlength=len(batch)).tolist())
    graphs = []
    for subject, asked, own in zip(batch.subject.tolist(), batch.relation.tolist(), branches, strict=True):
        relation, entity, displacement = torch.cat([torch.tensor([[asked, subject, 0]]), own]).T
        nodes = torch.arange(len(entity))
        edges = torch.stack([nodes, torch.zeros_like(nodes)])
        graphs.append(
            Data(entity=entity, relation=relation, shift=displacement, edge_index=edges, num_nodes=len(nodes))
        )
    return Batch.from_data_list(graphs)


class StarNetwork(nn.Module):
    """The centre attends to its branches, and then each branch votes for its object."""

    def __init__(self, manifest, width=32):
        super().__init__()
        self.relation = nn.Embedding(2 * manifest.num_relations, width)
        self.distance = nn.Embedding(16, width)
        self.attention = GATConv(width, width, add_self_loops=False)
        self.vote = nn.Sequential(nn.Linear(2 * width, width), nn.ReLU(), nn.Linear(width, 1))
        self.prior = nn.Parameter(torch.zeros(manifest.num_entities))

    def forward(self, graphs):
        nodes = self.relation(graphs.relation) + self.distance(graphs.shift.abs().clamp(max=15))
        centres = graphs.ptr[:-1]
        query = (nodes + self.attention(nodes, graphs.edge_index))[centres]
        votes = self.vote(torch.cat([nodes, query[graphs.batch]], 1))[:, 0].index_fill(0, centres, 0)
        return self.prior.repeat(len(centres), 1).index_put((graphs.batch, graphs.entity), votes, accumulate=True)


def main(folder, epochs=1):
    torch.manual_seed(0)
    shards = Shards(folder)
    model = StarNetwork(shards.manifest)
    entities = shards.manifest.num_entities
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for epoch in range(epochs):
        for batch in shards.batches("train", 256, seed=0, epoch=epoch):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(as_graphs(batch, entities)), torch.tensor(batch.answer).long()).backward()
            optimizer.step()
    evaluator = Evaluator(shards, "valid")
    for batch in shards.batches("valid", 256):
        evaluator.add(model(as_graphs(batch, entities)))
    return evaluator.result()


if __name__ == "__main__":
    ranking = main(sys.argv[1])
    print(ranking.metrics(), ranking.baselines(), sep="\n")
