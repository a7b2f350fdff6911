"""The command `stoke-export`."""

from dataclasses import dataclass

import click

import stoke_train
from stoke_common.commands import command_with
from stoke_common.console import log
from stoke_common.options import REQUIRED, flag
from stoke_common.shell import command_line


@dataclass(frozen=True)
class ExportCommand:
    run: str = flag(REQUIRED, "The folder that stoke-train wrote.", metavar="RUN")
    out: str | None = flag(None, "A folder to write the vectors to. By default the run's.", metavar="DIR")
    model: str | None = flag(
        None, "A folder to write the model to instead, without the run's facts, to share it.", metavar="FOLDER"
    )


@command_with(ExportCommand)
def main(options: ExportCommand) -> None:
    """Write a run's entity and relation vectors, with their names, as Parquet; or its model, without the facts."""
    if options.out and options.model:
        raise click.UsageError("--out is for the vectors, and --model for the model. Give one of them.")
    from stoke_train.cli.text import example_question
    from stoke_train.runs.folder import Run

    if options.model:
        folder = stoke_train.export_model(options.run, options.model)
        click.echo(folder)
        log.info("Next: open %s", command_line(folder / "README.md"))
        return
    for path in stoke_train.export_vectors(options.run, options.out):
        click.echo(path)
    log.info("Next: %s", example_question(Run(options.run)))


if __name__ == "__main__":
    main()
