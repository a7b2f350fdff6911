"""stoke-prep. Imports wait until a command runs, so that `--help` is quick."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from stoke_common.commands import Command, Group, flags_given, version_option, with_flags
from stoke_common.shell import command_line
from stoke_read.flags import READING

if TYPE_CHECKING:
    from stoke_prep.shards import Shards


@click.group(cls=Group)
@version_option
def main() -> None:
    """Turn dated facts into event evolution trees, in Parquet shards."""


def _say_next(shards: "Shards") -> None:
    from stoke_common.console import log

    manifest = shards.manifest
    preset = ["--preset", "fast"] if manifest.tree.strategy == "wide" and not manifest.has_candidates else []
    log.info("Next: %s", command_line("stoke-train", "--shards", shards.folder, *preset))


@main.command(cls=Command)
@click.option(
    "--dataset",
    type=click.Choice(
        [
            "icews14",
            "icews05-15",
            "yago11k",
            "wikidata12k",
            "icews18",
            "yago",
            "wiki",
            "gdelt",
            "tgbl-wiki",
            "tgbl-uci",
            "tgbl-enron",
            "demo",
        ]
    ),
    help="A benchmark, from $STOKE_DATA or downloaded there; demo is synthetic.",
)
@click.option(
    "--input",
    metavar="FILE_OR_FOLDER",
    multiple=True,
    help="Your own facts: files that make one table, or a folder with train, valid and test. Can be repeated.",
)
@click.argument("more", nargs=-1, metavar="[MORE FILES]")
@click.option("--out", metavar="DIR", help="The shard folder.  [default: artifacts/NAME, or NAME-forecast]")
@click.option(
    "--extend",
    metavar="DIR",
    help="Earlier shards, whose facts, ids and splits are kept. The task, trees and seed are by default theirs.",
)
@click.option(
    "--task",
    type=click.Choice(["complete", "forecast"]),
    help="Fill gaps among known facts, or predict what comes next from the past alone.  [default: complete]",
)
@click.option("--horizon", type=int, metavar="K", help="A forecast sees facts at least K steps old.  [default: 1]")
@click.option("--max-train-queries", type=int, help="A forecast stores the latest so many.  [default: 400000]")
@click.option(
    "--strategy",
    metavar="[rff|aff|wide|MODULE:NAME]",
    help="rff and aff are the paper's; wide suits `stoke-train --preset fast`; MODULE:NAME is your own function.  "
    "[default: rff; wide in a forecast]",
)
@click.option("--window", type=int, metavar="M", help="Steps to either side.  [default: the dataset's, or 10]")
@click.option("--facts-per-step", type=int, metavar="N", help="Branches in a layer.  [default: 2]")
@click.option("--budget", type=int, metavar="K", help="The most facts in a wide tree, or in your own.  [default: 64]")
@click.option("--seed", type=int, help="Seeds the split and the order of train.  [default: 0]")
@click.option("--overwrite", is_flag=True, help="Replace the shards in --out.")
@with_flags(READING)
@click.option("--split", metavar="80/10/10", help="Shares of train, valid and test for a single file.")
@click.option(
    "--split-by",
    type=click.Choice(["random", "time", "tgb"]),
    help="time holds out the latest facts. tgb does so as TGB does, and keeps exact times.",
)
@click.option("--valid-fraction", type=float, help="Take a missing valid split from train.")
@click.option("--threads", type=int, help="Threads that build trees.  [default: every core]")
@click.option("--scheduler", metavar="ADDRESS", help="Build on the Dask cluster whose scheduler is there.")
def build(input: tuple[str, ...], more: tuple[str, ...], **arguments: Any) -> None:
    """Build a shard folder."""
    if more and not input:  # they are what a shell makes of `--input *.csv`
        raise click.UsageError(f"Got an unexpected argument ({more[0]}). Files go after --input.")
    import stoke_prep
    from stoke_prep.building.describe import summary

    shards = stoke_prep.build(input=[*input, *more] or None, **arguments)
    click.echo(summary(shards.manifest))
    _say_next(shards)


@main.command(cls=Command)
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@with_flags(READING)
def preview(files: tuple[str, ...], **options: Any) -> None:
    """Show how the first 10,000 rows of an input are read."""
    from stoke_common.console import log
    from stoke_read.doubts import PREVIEWED
    from stoke_read.options import ReadOptions
    from stoke_read.reading import read_graph
    from stoke_read.sources import find_source

    read_graph(find_source(files), ReadOptions(**options), PREVIEWED)
    inputs = [word for file in files for word in ("--input", file)]
    log.info("No more than the first %s rows were read.", f"{PREVIEWED:,}")
    log.info("Next: %s", command_line("stoke-prep", "build", *inputs, *flags_given(options)))


@main.command(cls=Command)
@click.argument("folder", metavar="DIR")
@click.option("--json", "as_json", is_flag=True, help="Print the manifest.")
def info(folder: str, as_json: bool) -> None:
    """Describe a shard folder."""
    from stoke_prep.building.describe import summary
    from stoke_prep.shards import Shards

    shards = Shards(folder)
    click.echo(json.dumps(asdict(shards.manifest), indent=2) if as_json else summary(shards.manifest))
    _say_next(shards)


@main.command(cls=Command)
@click.argument("folder", metavar="DIR")
def verify(folder: str) -> None:
    """Check every file against the manifest, and every row against the rules of the format."""
    from stoke_prep.shards import Shards

    shards = Shards(folder)
    shards.verify()
    manifest = shards.manifest
    click.echo(f"{manifest.title}: all {len(manifest.checksums())} files match the manifest.")
    click.echo(f"All {sum(map(manifest.rows, manifest.shards)):,} rows keep the rules of the format.")
    _say_next(shards)


@main.command(cls=Command)
@click.argument("folder", metavar="DIR")
@click.option("--split", type=click.Choice(["train", "valid", "test"]), default="train", show_default=True)
@click.option("--row", default=0, show_default=True, help="Counted from 0.")
def show(folder: str, split: str, row: int) -> None:
    """Draw one query's tree, with names."""
    from stoke_prep.building.describe import draw_tree
    from stoke_prep.shards import Shards

    shards = Shards(folder)
    click.echo(draw_tree(shards, split, row))
    _say_next(shards)


if __name__ == "__main__":
    main()
