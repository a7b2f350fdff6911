"""stoke-train"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from stoke_common.commands import flags_given, with_flags
from stoke_common.shell import command_line
from stoke_train.cli.options import GroupedCommand
from stoke_train.config.settings import KEYWORDS
from stoke_train.runtime.allocator import restart_without_small_caches

if TYPE_CHECKING:
    from stoke_train.runs.folder import Run


@click.command(cls=GroupedCommand)
@click.option("--shards", metavar="DIR", help="A folder from `stoke-prep build`.  [required]")
@click.option("--out", metavar="RUN", help="The run's folder.  [default: a new one under artifacts/runs]")
@click.option("--resume", is_flag=True, help="Go on from the checkpoint in --out, or start if there is none.")
@click.option("--overwrite", is_flag=True, help="Replace the run in --out.")
@click.option("--config", metavar="FILE.toml", help="These flags as keys. Those on the command line win.")
@click.option("--seeds", metavar="0,1,2", help="A run for each, in folders seed-0, seed-1, ... of --out.")
@click.option("--model", metavar="MODULE:CLASS", help="Train a torch module of your own, in place of ours.")
@with_flags(KEYWORDS)
def main(config: str | None, **flags: Any) -> None:
    """Train a model, then rank valid and test with its best checkpoint.

    On a GPU the preset is paper, which fine-tunes BERT-base. On a CPU it is mini, the same method at a laptop's size.
    The preset fast is another method, which takes minutes. The preset sets every flag that is not given.
    """
    from stoke_common.console import command
    from stoke_train.cli.going_on import say_how_to_go_on
    from stoke_train.config.files import seed_list
    from stoke_train.runtime.allocator import tune_allocator
    from stoke_train.runtime.stopping import Stopped

    tune_allocator()
    with command():
        given = {name: value for name, value in flags.items() if flags_given([name])}
        options = _options_in(Path(config)) if config else {}
        # Either of a pair on the command line replaces both in the file.
        for pair in ({"seed", "seeds"}, {"resume", "overwrite"}):
            options = {name: value for name, value in options.items() if name not in pair or not pair & given.keys()}
        options |= given
        if "shards" not in options:
            raise click.UsageError("Missing option '--shards'.")
        if {"seed", "seeds"} <= options.keys():
            raise click.UsageError("Give --seed or --seeds, not both.")
        if config:
            _warn_unless_a_repeat(Path(config), options["shards"])
        several = "seeds" in options
        try:
            if several:
                _train_seeds(seed_list(options.pop("seeds")), options)
            else:
                _train_one(options)
        except Stopped as stop:
            say_how_to_go_on(stop, options, several)
            sys.exit(128 + stop.signal if stop.signal else 0)


def _run_of(config: Path) -> "Run | None":
    """Return the run whose own file this is, if it is one."""
    from stoke_train.runs.folder import CONFIG, RECORD, Run

    return Run(config.parent) if config.name == CONFIG and (config.parent / RECORD).exists() else None


def _options_in(config: Path) -> dict[str, Any]:
    """A run's own file repeats that run, even if its preset has since gained settings."""
    from stoke_train.config.files import read_config

    run = _run_of(config)
    return (run.implied if run else {}) | read_config(config)


def _warn_unless_a_repeat(config: Path, folder: str) -> None:
    """A run's own file names its shards by their path, and they may have been built again since."""
    from stoke_common.console import log
    from stoke_prep.shards import Shards

    if not (run := _run_of(config)):
        return
    shards = Shards(folder)
    differences = run.how_shards_differ(shards)
    if not differences and not run.has_the_same_rows(shards, "train"):
        differences = ["the train rows differ, or their order"]
    if differences:
        log.warning(
            "This is no repeat of %s: %s holds other shards than it was trained on (%s).",
            run.folder,
            folder,
            "; ".join(differences),
        )


def _show_results(run: "Run", title: str) -> dict[str, Any]:
    from stoke_train.cli.text import metrics_table, warn_unless_ahead
    from stoke_train.evaluation.published import published_for

    if results := run.results():
        click.echo(metrics_table(title, results, published_for(run.manifest)))
        warn_unless_ahead(results)
    return results


def _train_one(options: dict[str, Any]) -> None:
    from stoke_common.console import log
    from stoke_train.cli.going_on import say_if_cut_short
    from stoke_train.cli.text import example_question
    from stoke_train.runs.folder import Run
    from stoke_train.runtime.team import is_leader
    from stoke_train.training.train import train

    folder = train(**options)
    if not is_leader():
        return
    run = Run(folder)
    results = _show_results(run, run.title)
    say_if_cut_short(run, options, folder)
    if results:
        split = ["--split", "valid"] if "test" not in results else []
        flags = flags_given(["eval_limit", "eval_batch_size", "device", "model"])
        log.info("Next: %s", command_line("stoke-eval", "--run", folder, *split, *flags))
    else:
        log.info("Next: %s", example_question(run, flags_given(["device"])))


def _train_seeds(seeds: list[int], options: dict[str, Any]) -> None:
    from stoke_common.console import log
    from stoke_train.cli.going_on import say_if_cut_short
    from stoke_train.runs.folder import Run
    from stoke_train.runtime.team import is_leader
    from stoke_train.training.seeds import train_seeds

    runs = [Run(folder) for folder in train_seeds(seeds, **options)]
    if not is_leader():
        return
    for seed, run in zip(seeds, runs, strict=True):
        results = _show_results(run, f"{run.title}, seed {seed}")
    say_if_cut_short(runs[-1], options, runs[-1].folder.parent, several=True)
    if results:
        split = ["--split", "valid"] if "test" not in results else []
        flags = [*split, *flags_given(["eval_limit", "device", "model"])]
        log.info("Next: %s", command_line("stoke-compare", runs[0].folder.parent, *flags))


def launch() -> None:
    """The program's entry point. `main` is the same command, within a process that is running already."""
    restart_without_small_caches()
    main()


if __name__ == "__main__":
    launch()
