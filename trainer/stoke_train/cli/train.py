"""The command `stoke-train`."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from stoke_common.commands import command_with, flags_given, is_given, values_given
from stoke_common.options import flag, flags_of
from stoke_common.shell import command_line
from stoke_train.config.settings import EverySetting
from stoke_train.runtime.allocator import restart_without_small_caches

if TYPE_CHECKING:
    from stoke_train.config.experiment import Experiment
    from stoke_train.runs.folder import Run


@dataclass(frozen=True)
class TrainCommand(EverySetting):
    shards: str | None = flag(None, "A folder from `stoke-prep build`.  [required]", metavar="DIR")
    out: str | None = flag(None, "The run's folder. By default a new one under artifacts/runs.", metavar="RUN")
    resume: bool = flag(False, "Go on from the checkpoint in --out, or start if there is none.")
    overwrite: bool = flag(False, "Replace the run in --out.")
    config: str | None = flag(
        None, "These flags as keys, for one run or a grid. Flags given here win.", metavar="FILE.toml"
    )
    seeds: str | None = flag(None, "A run for each, in folders seed-0, seed-1, ... of --out.", metavar="0,1,2")
    model: str | None = flag(
        None, "A class to train: your subclass of SToKE, or any torch module.", metavar="MODULE:CLASS"
    )
    model_arg: tuple[str, ...] = flag(
        (), "A keyword for that class. It can be repeated.", metavar="NAME=VALUE", multiple=True
    )


@command_with(TrainCommand, first=("preset", "epochs"), has_presets=True)
def main(options: TrainCommand) -> None:
    """Train a model, then rank valid and test with its best checkpoint.

    On a GPU the preset is paper, which fine-tunes BERT-base. On a CPU it is mini, the same method at a laptop's size.
    The preset fast is another method, which takes minutes. The preset sets every flag that is not given.
    """
    if not (options.config or is_given("shards")):
        raise click.UsageError("Missing option '--shards'.")
    if is_given("seed") and is_given("seeds"):
        raise click.UsageError("Give --seed or --seeds, not both.")
    from stoke_train.cli.resuming import say_how_to_go_on
    from stoke_train.config.files import model_args_of
    from stoke_train.runtime.allocator import tune_allocator
    from stoke_train.runtime.process_group import is_leader
    from stoke_train.runtime.stopping import Stopped
    from stoke_train.training.train import carry_out, experiment_in

    tune_allocator()
    given = values_given(options, flags_of(TrainCommand).keys() - {"config", "model", "model_arg"})
    if options.model_arg:
        given["model_args"] = model_args_of(options.model_arg)
    config = Path(options.config) if options.config else None
    experiment = experiment_in(config, dict(sorted(given.items())))
    try:
        folder, runs = carry_out(experiment, options.model)
    except Stopped as stop:
        say_how_to_go_on(stop, experiment)
        sys.exit(128 + stop.signal if stop.signal else 0)
    if is_leader():
        _report(experiment, folder, runs)


def _show_results(run: "Run", title: str) -> dict[str, Any]:
    from stoke_train.cli.text import metrics_table, warn_unless_ahead
    from stoke_train.evaluation.published import published_for
    from stoke_train.runs.lineage import noted_results

    if results := noted_results(run):
        click.echo(metrics_table(title, results, published_for(run.manifest)))
        warn_unless_ahead(results)
    return results


def _report(experiment: "Experiment", folder: Path, run_folders: list[Path]) -> None:
    """Print each run's results, and what to do next."""
    from stoke_common.console import log
    from stoke_train.cli.resuming import say_if_cut_short, say_what_does_better
    from stoke_train.cli.text import example_question
    from stoke_train.runs.folder import Run

    for run in map(Run, run_folders):
        title = [run.title]
        if not experiment.is_one_run:
            title += filter(None, [*run.folder.parent.relative_to(folder).parts, f"seed {run.settings.run.seed}"])
        results = _show_results(run, ", ".join(title))
    say_if_cut_short(run, experiment, folder)
    if experiment.is_one_run and "preset" not in experiment.variants[0].options:
        say_what_does_better(run, experiment.variants[0].options["shards"])

    split = [] if "test" in results else ["--split", "valid"]
    flags = flags_given(["eval_limit", "device", "model"])
    if not results:
        log.info("Next: %s", example_question(run, flags_given(["device"])))
    elif experiment.is_one_run:
        flags = flags_given(["eval_limit", "eval_batch_size", "device", "model"])
        log.info("Next: %s", command_line("stoke-eval", "--run", folder, *split, *flags))
    else:
        log.info("Next: %s", command_line("stoke-compare", folder, *split, *flags))


def launch() -> None:
    """Run as the program. `main` is the same command, within a process that is running already."""
    restart_without_small_caches()
    main()


if __name__ == "__main__":
    launch()
