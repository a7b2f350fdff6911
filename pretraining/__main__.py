"""`python -m pretraining` writes a new edition of the built-in model. It reads no data, and every draw is seeded."""

import json
import multiprocessing
from functools import partial
from pathlib import Path

import click
import torch
from safetensors.torch import save
from tqdm import tqdm

from pretraining.examples import graph_examples
from pretraining.networks import fit_chances, fit_ranker
from stoke_common.files import replacing
from stoke_prep.candidates.definition import CURRENT
from stoke_train import built_in
from stoke_train.runtime.allocator import tune_allocator


@click.command()
@click.option("--graphs", default=175, show_default=True)
@click.option("--facts", default=60_000, show_default=True, help="About the most in a graph.")
@click.option("--queries", default=2000, show_default=True, help="Of each graph, for the ranker.")
@click.option("--out", help="[default: the next numbered file in the package]")
def main(graphs: int, facts: int, queries: int, out: str | None) -> None:
    """Train the built-in model on invented graphs."""
    tune_allocator()
    with multiprocessing.Pool(min(graphs, multiprocessing.cpu_count())) as pool:
        made = pool.imap(partial(graph_examples, facts=facts, queries=queries), range(graphs))
        examples = list(tqdm(made, "graphs", graphs, mininterval=10))
    torch.set_num_threads(1)  # sums are then taken in one order on every machine
    torch.set_flush_denormal(True)
    chances = fit_chances([cut for of_graph in examples for cut in of_graph.cuts])
    networks = {"chances": chances, "ranker": fit_ranker([of_graph.rows for of_graph in examples])}
    weights = {f"{part}/{name}": value for part, net in networks.items() for name, value in net.state_dict().items()}
    definition = CURRENT.manifest_keys() | {"chance_features": chances.feature_names}
    next_edition = built_in.FOLDER / f"{int(built_in.newest().path.stem) + 1}.safetensors"
    with replacing(Path(out) if out else next_edition) as file:
        file.write_bytes(save(weights, {"definition": json.dumps(definition)}))  # several keys would come in any order


if __name__ == "__main__":
    main()
