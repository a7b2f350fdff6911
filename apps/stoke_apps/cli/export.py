"""stoke-export"""

import click

from stoke_common.commands import Command
from stoke_train.cli.options import run_option


@click.command(cls=Command)
@run_option(required=True)
@click.option("--out", metavar="DIR", help="Where to write.  [default: the run's folder]")
@click.option("--model", metavar="FOLDER", help="Write the model instead, without the run's facts, to share it.")
def main(run: str, out: str | None, model: str | None) -> None:
    """Write a run's entity and relation vectors, with their names, as Parquet; or its model, without the facts."""
    if out and model:
        raise click.UsageError("--out is for the vectors, and --model for the model. Give one of them.")
    from stoke_apps.prediction.export import export_model, export_vectors
    from stoke_common.console import log
    from stoke_common.shell import command_line
    from stoke_train.cli.text import example_question
    from stoke_train.runs.folder import Run

    if model:
        folder = export_model(run, model)
        click.echo(folder)
        log.info("Next: open %s", command_line(folder / "README.md"))
        return
    for path in export_vectors(run, out):
        click.echo(path)
    log.info("Next: %s", example_question(Run(run)))


if __name__ == "__main__":
    main()
