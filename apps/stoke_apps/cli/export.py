"""stoke-export"""

import click

from stoke_common.commands import Command
from stoke_train.cli.options import run_option


@click.command(cls=Command)
@run_option(required=True)
@click.option("--out", metavar="DIR", help="Where to write.  [default: the run's folder]")
def main(run: str, out: str | None) -> None:
    """Write a run's entity and relation vectors, with their names, as Parquet."""
    from stoke_apps.prediction.export import export_vectors
    from stoke_common.console import command, log
    from stoke_train.cli.text import example_question
    from stoke_train.runs.folder import Run

    with command():
        for path in export_vectors(run, out):
            click.echo(path)
        log.info("Next: %s", example_question(Run(run)))


if __name__ == "__main__":
    main()
