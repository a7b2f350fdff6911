"""The command `stoke-prep`. Imports wait until a command runs, so that `--help` is quick."""

import json
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

import click

import stoke_prep
from stoke_common.commands import Group, command_with, flags_given, version_option
from stoke_common.console import log
from stoke_common.options import REQUIRED, flag, keywords_for
from stoke_common.shell import command_line
from stoke_prep.options import BuildOptions
from stoke_read.options import READING, USUAL_FLAGS, ReadOptions

if TYPE_CHECKING:
    from stoke_prep.shards import Shards


@click.group(cls=Group)
@version_option
def main() -> None:
    """Turn dated facts into event evolution trees, in Parquet shards."""


@dataclass(frozen=True, kw_only=True)
class BuildCommand(BuildOptions):
    more: tuple[str, ...] = flag(
        (), "What a shell makes of `--input *.csv`.", argument=True, multiple=True, metavar="[MORE FILES]"
    )


@command_with(BuildCommand, first=USUAL_FLAGS)
def build(options: BuildCommand) -> None:
    """Build a shard folder."""
    if options.more and not options.input:
        raise click.UsageError(f"Got an unexpected argument ({options.more[0]}). Files go after --input.")
    from stoke_prep.building.describe import summary

    keywords = keywords_for(BuildOptions, options)
    if options.input:
        keywords["input"] = [*keywords["input"], *options.more]
    shards = stoke_prep.build(**keywords)
    click.echo(summary(shards.manifest))
    _say_next(shards)


@dataclass(frozen=True, kw_only=True)
class PreviewCommand(ReadOptions):
    files: tuple[str, ...] = flag(REQUIRED, "The input.", argument=True, multiple=True, metavar="FILE...")


@command_with(PreviewCommand, first=READING)
def preview(options: PreviewCommand) -> None:
    """Show how the first 10,000 rows of an input are read."""
    from stoke_read.doubts import PREVIEWED
    from stoke_read.reading import read_graph
    from stoke_read.sources import find_source

    read_graph(find_source(options.files), options.reading, PREVIEWED)
    inputs = [word for file in options.files for word in ("--input", file)]
    log.info("No more than the first %s rows were read.", f"{PREVIEWED:,}")
    log.info("Next: %s", command_line("stoke-prep", "build", *inputs, *flags_given(READING)))


@dataclass(frozen=True)
class FolderCommand:
    folder: str = flag(REQUIRED, "The shard folder.", argument=True, metavar="DIR")

    def shards(self) -> "Shards":
        from stoke_prep.shards import Shards

        return Shards(self.folder)


@dataclass(frozen=True)
class InfoCommand(FolderCommand):
    json: bool = flag(False, "Print the manifest.")


@command_with(InfoCommand)
def info(options: InfoCommand) -> None:
    """Describe a shard folder."""
    from stoke_prep.building.describe import summary

    shards = options.shards()
    click.echo(json.dumps(asdict(shards.manifest), indent=2) if options.json else summary(shards.manifest))
    _say_next(shards)


@command_with(FolderCommand)
def verify(options: FolderCommand) -> None:
    """Check every file against the manifest, and every row against the rules of the format."""
    shards = options.shards()
    shards.verify()
    manifest = shards.manifest
    click.echo(f"{manifest.title}: all {len(manifest.checksums())} files match the manifest.")
    click.echo(f"All {sum(map(manifest.rows, manifest.shards)):,} rows keep the rules of the format.")
    _say_next(shards)


@dataclass(frozen=True)
class ShowCommand(FolderCommand):
    split: str = flag("train", "The query's split.", choices=("train", "valid", "test"))
    row: int = flag(0, "Its row, counted from 0.")


@command_with(ShowCommand)
def show(options: ShowCommand) -> None:
    """Draw one query's tree, with names."""
    from stoke_prep.building.describe import draw_tree

    shards = options.shards()
    click.echo(draw_tree(shards, options.split, options.row))
    _say_next(shards)


def _say_next(shards: "Shards") -> None:
    manifest = shards.manifest
    words: list[object] = ["stoke-train", "--shards", shards.folder]
    if manifest.tree.strategy == "wide" and not manifest.has_candidates:
        words += ["--preset", "fast"]
    log.info("Next: %s", command_line(*words))


for _command in (build, preview, info, verify, show):
    main.add_command(_command)

if __name__ == "__main__":
    main()
