"""stoke-train"""

import json
import os
import sys
from typing import Any

import click

from stoke_common.commands import flags_given
from stoke_train.cli.options import GroupedCommand, setting_options
from stoke_train.config.flags import flags_of
from stoke_train.config.settings import Execution
from stoke_train.runtime.allocator import restart_without_small_caches


@click.command(cls=GroupedCommand)
@click.option("--shards", required=True, metavar="DIR", help="A folder from `stoke-prep build`.")
@click.option("--out", metavar="RUN", help="The run's folder.  [default: a new one under artifacts/runs]")
@click.option("--resume", is_flag=True, help="Go on from the checkpoint in --out, or start if there is none.")
@click.option("--overwrite", is_flag=True, help="Replace the run in --out.")
@setting_options()
def main(shards: str, out: str | None, **options: Any) -> None:
    """Train a model, then rank valid and test with its best checkpoint.

    The preset paper fine-tunes BERT-base and wants a GPU. The preset fast takes minutes on a CPU.
    The preset sets every flag that is not given.
    """
    from stoke_common.console import command, log
    from stoke_train.cli.text import command_line, example_question, metrics_table
    from stoke_train.runs.folder import METRICS, Run
    from stoke_train.runtime.allocator import tune_allocator
    from stoke_train.runtime.stopping import Stopped
    from stoke_train.runtime.team import is_leader
    from stoke_train.training.train import train

    tune_allocator()
    with command():
        try:
            folder = train(shards, out, **options)
        except Stopped as stop:
            again = command_line(
                "stoke-train", "--shards", shards, "--out", stop.folder, "--resume", *flags_given(flags_of(Execution))
            )
            launcher = ", under the same torchrun" * ("TORCHELASTIC_RUN_ID" in os.environ)
            log.info("%s The checkpoint is saved.\nNext%s: %s", stop, launcher, again)
            sys.exit(128 + stop.signal if stop.signal else 0)
        if is_leader():
            run, results = Run(folder), json.loads((folder / METRICS).read_text(encoding="utf-8"))
            if results:
                click.echo(metrics_table(run.manifest.title, results))
                split = ["--split", "valid"] if "test" not in results else []
                flags = flags_given(["eval_limit", "eval_batch_size", "device", *["shards"] * options["resume"]])
                log.info("Next: %s", command_line("stoke-eval", "--run", folder, *split, *flags))
            else:
                log.info("Next: %s", example_question(run, flags_given(["device"])))


def launch() -> None:
    """The program's entry point. `main` is the same command, within a process that is running already."""
    restart_without_small_caches()
    main()


if __name__ == "__main__":
    launch()
