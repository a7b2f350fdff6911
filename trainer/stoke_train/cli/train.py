"""stoke-train"""

import json
import shlex
import sys
from typing import Any

import click

from stoke_train.cli.options import setting_options


@click.command()
@click.option("--shards", required=True, metavar="DIR", help="A folder from `stoke-prep build`.")
@click.option("--out", metavar="RUN", help="The run's folder.  [default: a new one under artifacts/runs]")
@click.option("--resume", is_flag=True, help="Go on from the checkpoint in --out, or start if there is none.")
@click.option("--overwrite", is_flag=True, help="Replace the run in --out.")
@setting_options()
def main(shards: str, out: str | None, **options: Any) -> None:
    """Train a model, then rank valid and test with its best checkpoint.

    --preset paper (the default) fine-tunes BERT-base and wants a GPU. --preset fast takes minutes on a CPU.
    The preset sets every flag that is not given.
    """
    from stoke_prep.shards.console import command, log
    from stoke_train.cli.text import example_question, metrics_table
    from stoke_train.hardware import tune_allocator
    from stoke_train.run import METRICS, Run
    from stoke_train.stopping import Stopped
    from stoke_train.team import is_leader
    from stoke_train.training import train

    tune_allocator()
    with command():
        try:
            folder = train(shards, out, **options)
        except Stopped as stop:
            again = ["stoke-train", "--shards", shards, "--out", str(stop.folder), "--resume"]
            log.info("%s The checkpoint is saved.\nNext: %s", stop, shlex.join(again))
            sys.exit(128 + stop.signal if stop.signal else 0)
        if is_leader():
            run, results = Run(folder), json.loads((folder / METRICS).read_text(encoding="utf-8"))
            if results:
                click.echo(metrics_table(run.manifest.title, results))
                split = ["--split", "valid"] if "test" not in results else []
                log.info("Next: %s", shlex.join(["stoke-eval", "--run", str(folder), *split]))
            else:
                log.info("Next: %s", example_question(run))


if __name__ == "__main__":
    main()
