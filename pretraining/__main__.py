"""`python -m pretraining` writes a new edition of the built-in model. It reads no data, and every draw is seeded."""

import json
import multiprocessing
from collections.abc import Callable
from functools import partial
from multiprocessing.pool import Pool
from pathlib import Path
from typing import TypeVar

import click
import torch
from safetensors.torch import save
from tqdm import tqdm

from pretraining.examples import chance_examples, ranker_examples
from pretraining.graphs import invented, invented_growth, invented_lasting, invented_stream
from pretraining.networks import fit_chances, fit_ranker
from stoke_common.files import replacing
from stoke_prep.candidates.definition import CURRENT
from stoke_train.runtime.allocator import tune_allocator
from stoke_train.variants.forecaster import built_in

_Examples = TypeVar("_Examples")


def _of_each_seed(pool: Pool, make: Callable[[int], _Examples], count: int) -> list[_Examples]:
    return list(tqdm(pool.imap(make, range(count)), "graphs", count, mininterval=10, disable=not count))


@click.command()
@click.option("--graphs", default=175, show_default=True, help="Of events, sessions and states, mostly in days.")
@click.option("--streams", default=132, show_default=True, help="With exact times, for the ranker.")
@click.option("--growing", default=25, show_default=True, help="Of states that grow quickly, for the ranker.")
@click.option("--lasting", default=60, show_default=True, help="Of states that hold for long, for the ranker.")
@click.option("--facts", default=60_000, show_default=True, help="About the most in a graph.")
@click.option("--queries", default=2000, show_default=True, help="Of each graph, for the ranker.")
@click.option(
    "--start",
    type=click.IntRange(1, len(built_in.editions())),
    help="An edition with today's features: train its ranker further, and keep its network of chances.",
)
@click.option("--out", help="[default: the next numbered file in the package]")
def main(
    graphs: int, streams: int, growing: int, lasting: int, facts: int, queries: int, start: int | None, out: str | None
) -> None:
    """Train the built-in model on invented graphs."""
    earlier = built_in.editions()[start - 1] if start else None
    if earlier and earlier.definition != CURRENT.manifest_keys():
        raise click.UsageError(f"Edition {start} has other features or candidates than today's. Leave --start out.")
    tune_allocator()
    counts = {invented: graphs, invented_stream: streams, invented_growth: growing, invented_lasting: lasting}
    with multiprocessing.Pool() as pool:
        rows = [
            batch
            for invent, count in counts.items()
            for batch in _of_each_seed(pool, partial(ranker_examples, invent, facts=facts, queries=queries), count)
        ]
        cuts = _of_each_seed(pool, partial(chance_examples, facts=facts), 0 if start else graphs)
    torch.set_num_threads(1)  # sums are then taken in one order on every machine
    torch.set_flush_denormal(True)
    if earlier:
        chances = earlier.weights("chances")
        chance_features = earlier.chance_features
    else:
        network = fit_chances([cut for of_graph in cuts for cut in of_graph])
        chances = network.state_dict()
        chance_features = list(network.feature_names)
    networks = {"chances": chances, "ranker": fit_ranker(rows, earlier).state_dict()}
    weights = {f"{part}/{name}": value for part, of_network in networks.items() for name, value in of_network.items()}
    definition = CURRENT.manifest_keys() | {"chance_features": chance_features}
    next_edition = built_in.FOLDER / f"{int(built_in.newest().path.stem) + 1}.safetensors"
    with replacing(Path(out) if out else next_edition) as file:
        file.write_bytes(save(weights, {"definition": json.dumps(definition)}))  # several keys would come in any order


if __name__ == "__main__":
    main()
