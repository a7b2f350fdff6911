"""stoke-export"""

import click

from stoke_train.cli.options import run_option


@click.command()
@run_option
@click.option("--out", metavar="DIR", help="Where to write.  [default: the run's folder]")
def main(run: str, out: str | None) -> None:
    """Write a run's entity and relation vectors, with their names, as Parquet."""
    from stoke_prep.shards.console import command, log
    from stoke_train.cli.text import example_question
    from stoke_train.export import export_vectors
    from stoke_train.run import Run

    with command():
        for path in export_vectors(run, out):
            click.echo(path)
        log.info("Next: %s", example_question(Run(run)))


if __name__ == "__main__":
    main()
