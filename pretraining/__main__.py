"""`python -m pretraining` writes the built-in model again. It reads no data, and every draw is seeded."""

import json
import multiprocessing
from functools import partial
from pathlib import Path

import click
import torch
from safetensors.torch import save
from tqdm import tqdm

from pretraining.examples import lesson
from pretraining.networks import fit_chances, fit_ranker
from stoke_common.files import replacing
from stoke_prep.trees.rows import DEFINITION
from stoke_train.models import built_in
from stoke_train.runtime.allocator import tune_allocator


@click.command()
@click.option("--graphs", default=175, show_default=True)
@click.option("--facts", default=60_000, show_default=True, help="About the most in a graph.")
@click.option("--queries", default=2000, show_default=True, help="Of each graph, for the ranker.")
@click.option("--out", default=str(built_in.FILE), help="[default: the package's file]")
def main(graphs: int, facts: int, queries: int, out: str) -> None:
    """Train the built-in model on invented graphs."""
    tune_allocator()
    with multiprocessing.Pool(min(graphs, multiprocessing.cpu_count())) as pool:
        lessons = list(
            tqdm(
                pool.imap(partial(lesson, facts=facts, queries=queries), range(graphs)),
                "graphs",
                graphs,
                mininterval=10,
            )
        )
    torch.set_num_threads(1)  # sums are then taken in one order on every machine
    torch.set_flush_denormal(True)
    networks = {"chances": fit_chances(lessons), "ranker": fit_ranker(lessons)}
    weights = {f"{part}/{name}": value for part, net in networks.items() for name, value in net.state_dict().items()}
    with replacing(Path(out)) as file:
        file.write_bytes(save(weights, {"definition": json.dumps(DEFINITION)}))


if __name__ == "__main__":
    main()
