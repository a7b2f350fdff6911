"""stoke-train"""

import os
import sys
from pathlib import Path
from typing import Any

import click

from stoke_common.commands import flags_given
from stoke_train.cli.options import GroupedCommand, setting_options
from stoke_train.config.flags import flags_of
from stoke_train.config.settings import Execution
from stoke_train.runtime.allocator import restart_without_small_caches


@click.command(cls=GroupedCommand)
@click.option("--shards", metavar="DIR", help="A folder from `stoke-prep build`.  [required]")
@click.option("--out", metavar="RUN", help="The run's folder.  [default: a new one under artifacts/runs]")
@click.option("--resume", is_flag=True, help="Go on from the checkpoint in --out, or start if there is none.")
@click.option("--overwrite", is_flag=True, help="Replace the run in --out.")
@click.option("--config", metavar="FILE.toml", help="These flags as keys. Those on the command line win.")
@click.option("--seeds", metavar="0,1,2", help="A run for each, in folders seed-0, seed-1, ... of --out.")
@setting_options()
def main(config: str | None, **flags: Any) -> None:
    """Train a model, then rank valid and test with its best checkpoint.

    The preset paper fine-tunes BERT-base and wants a GPU; mini is its method at a laptop's size. The preset fast takes
    minutes on a CPU. The preset sets every flag that is not given.
    """
    from stoke_common.console import command, log
    from stoke_train.cli.text import command_line
    from stoke_train.config.files import read_config, seed_list
    from stoke_train.runtime.allocator import tune_allocator
    from stoke_train.runtime.stopping import Stopped

    tune_allocator()
    with command():
        given = {name: value for name, value in flags.items() if flags_given([name])}
        options = read_config(Path(config)) if config else {}
        # Either of a pair on the command line replaces both in the file.
        for pair in ({"seed", "seeds"}, {"resume", "overwrite"}):
            options = {name: value for name, value in options.items() if name not in pair or not pair & given.keys()}
        options |= given
        if "shards" not in options:
            raise click.UsageError("Missing option '--shards'.")
        if {"seed", "seeds"} <= options.keys():
            raise click.UsageError("Give --seed or --seeds, not both.")
        several = "seeds" in options
        try:
            if several:
                _train_seeds(seed_list(options.pop("seeds")), options)
            else:
                _train_one(options)
        except Stopped as stop:
            # A run remembers its settings, but the seeds that have not started need them again.
            kept = flags.keys() - {"shards", "out", "resume", "overwrite"} if several else flags_of(Execution)
            words = ["--shards", options["shards"], "--out", stop.folder, "--resume", *flags_given(["config", *kept])]
            launcher = ", under the same torchrun" if "TORCHELASTIC_RUN_ID" in os.environ else ""
            log.info("%s The checkpoint is saved.\nNext%s: %s", stop, launcher, command_line("stoke-train", *words))
            sys.exit(128 + stop.signal if stop.signal else 0)


def _train_one(options: dict[str, Any]) -> None:
    from stoke_common.console import log
    from stoke_train.cli.text import command_line, example_question, metrics_table, warn_unless_ahead
    from stoke_train.runs.folder import Run
    from stoke_train.runtime.team import is_leader
    from stoke_train.training.train import train

    folder = train(**options)
    if not is_leader():
        return
    run = Run(folder)
    if results := run.results():
        click.echo(metrics_table(run.manifest.title, results))
        warn_unless_ahead(results)
        split = ["--split", "valid"] if "test" not in results else []
        moved_shards = ["shards"] if options.get("resume") else []
        flags = flags_given(["eval_limit", "eval_batch_size", "device", *moved_shards])
        log.info("Next: %s", command_line("stoke-eval", "--run", folder, *split, *flags))
    else:
        log.info("Next: %s", example_question(run, flags_given(["device"])))


def _train_seeds(seeds: list[int], options: dict[str, Any]) -> None:
    from stoke_common.console import log
    from stoke_train.cli.text import command_line, metrics_table, warn_unless_ahead
    from stoke_train.runs.folder import Run
    from stoke_train.runtime.team import is_leader
    from stoke_train.training.seeds import train_seeds

    runs = [Run(folder) for folder in train_seeds(seeds, **options)]
    if not is_leader():
        return
    for seed, run in zip(seeds, runs, strict=True):
        if results := run.results():
            click.echo(metrics_table(f"{run.manifest.title}, seed {seed}", results))
            warn_unless_ahead(results)
    if results:
        split = ["--split", "valid"] if "test" not in results else []
        flags = [*split, *flags_given(["eval_limit", "device"])]
        log.info("Next: %s", command_line("stoke-compare", runs[0].folder.parent, *flags))


def launch() -> None:
    """The program's entry point. `main` is the same command, within a process that is running already."""
    restart_without_small_caches()
    main()


if __name__ == "__main__":
    launch()
