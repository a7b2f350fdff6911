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
    from stoke_train.config.experiment import Experiment
    from stoke_train.runs.folder import Run


@click.command(cls=GroupedCommand)
@click.option("--shards", metavar="DIR", help="A folder from `stoke-prep build`.  [required]")
@click.option("--out", metavar="RUN", help="The run's folder.  [default: a new one under artifacts/runs]")
@click.option("--resume", is_flag=True, help="Go on from the checkpoint in --out, or start if there is none.")
@click.option("--overwrite", is_flag=True, help="Replace the run in --out.")
@click.option("--config", metavar="FILE.toml", help="These flags as keys, for one run or a grid. Flags given here win.")
@click.option("--seeds", metavar="0,1,2", help="A run for each, in folders seed-0, seed-1, ... of --out.")
@click.option("--model", metavar="MODULE:CLASS", help="A class of your own: a subclass of SToKE, or any torch module.")
@click.option("--model-arg", metavar="NAME=VALUE", multiple=True, help="A keyword for that class; can be repeated.")
@with_flags(KEYWORDS)
def main(config: str | None, model: str | None, model_arg: tuple[str, ...], **flags: Any) -> None:
    """Train a model, then rank valid and test with its best checkpoint.

    On a GPU the preset is paper, which fine-tunes BERT-base. On a CPU it is mini, the same method at a laptop's size.
    The preset fast is another method, which takes minutes. The preset sets every flag that is not given.
    """
    from stoke_train.cli.going_on import say_how_to_go_on
    from stoke_train.config.files import model_args_of
    from stoke_train.runtime.allocator import tune_allocator
    from stoke_train.runtime.stopping import Stopped
    from stoke_train.runtime.team import is_leader
    from stoke_train.training.experiments import carry_out, experiment_in

    tune_allocator()
    given = {name: value for name, value in flags.items() if flags_given([name])}
    if not (config or "shards" in given):
        raise click.UsageError("Missing option '--shards'.")
    if {"seed", "seeds"} <= given.keys():
        raise click.UsageError("Give --seed or --seeds, not both.")
    if model_arg:
        given["model_args"] = model_args_of(model_arg)
    experiment = experiment_in(Path(config) if config else None, given)
    try:
        folder, runs = carry_out(experiment, model)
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
    from stoke_train.cli.going_on import say_if_cut_short, say_what_does_better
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
    """The program's entry point. `main` is the same command, within a process that is running already."""
    restart_without_small_caches()
    main()


if __name__ == "__main__":
    launch()
