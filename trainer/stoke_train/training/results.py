"""A run's results: the metrics of its best weights, and the ranks of test.

Results that a run has already are those of these weights, since training clears them. So they are only ever added to:
a split that was not ranked, or more queries than a sample had.
"""

from stoke_common.arrays import Ints
from stoke_common.console import log
from stoke_common.files import write_json
from stoke_prep.shards import Shards, StokeError
from stoke_train.evaluation.baselines import baselines_of
from stoke_train.evaluation.evaluate import queries_of_rows, sample
from stoke_train.evaluation.rank_files import write_ranks
from stoke_train.evaluation.ranking import Metrics, baseline_metrics
from stoke_train.runs import provenance
from stoke_train.runs.checkpoint import read_weights
from stoke_train.runs.folder import METRICS, RANKS, Run
from stoke_train.training.loop import Loop


def complete_results(loop: Loop, run: Run, shards: Shards) -> None:
    """Rank what the run's results lack of what is asked for, and record how the run ended."""
    team = loop.team
    team.meet()  # the leader has written the weights
    recorded = _recorded(run)
    lacking = team.from_leader(_lacking_splits(loop, run, recorded))
    added = {split: _rank(loop, run, split) for split in lacking}
    if not team.leads:
        return
    if added:
        baselines = baselines_of(shards, loop.protocol)
        for split, metrics in added.items():
            metrics["baselines"] = baseline_metrics(
                baselines, queries_of_rows(shards, split, _ranked_rows(loop, split))
            )
            metrics["preset"] = run.settings.run.preset
        provenance.record_environment(run, loop.model.hardware, team.size)
    results = recorded | added
    provenance.record_ending(run, has_ranked_test="test" in results)
    if added or not results:
        write_json(run.folder / METRICS, {split: results[split] for split in ("valid", "test") if split in results})


def _recorded(run: Run) -> dict[str, Metrics]:
    try:
        return run.results() if run.has(METRICS) else {}
    except StokeError:
        log.warning("%s is damaged, so it is written again.", run.folder / METRICS)
        return {}


def _ranked_rows(loop: Loop, split: str) -> Ints:
    return sample(loop.protocol.rows(loop.rows, split), loop.execution.eval_limit)


def _lacking_splits(loop: Loop, run: Run, recorded: dict[str, Metrics]) -> list[str]:
    """Return the splits to rank, and warn of each flag that asks for less than the run has."""
    asked = {split: len(_ranked_rows(loop, split)) for split in ("valid", "test")}
    if not loop.execution.test:
        del asked["test"]
        if "test" in recorded:
            log.warning("--no-test has no effect: the run has ranked test already, and keeps that result.")
    had = {split: recorded.get(split, {}).get("queries", 0) for split in asked}
    if any(had[split] > asked[split] for split in asked):
        log.warning("--eval-limit has no effect: the run keeps its results on more queries. stoke-eval ranks a sample.")
    if asked.get("test") == len(loop.protocol.rows(loop.rows, "test")) and not run.has(RANKS):
        had["test"] = 0
    return [split for split in asked if asked[split] > had[split]]


def _rank(loop: Loop, run: Run, split: str) -> Metrics:
    """Return the metrics of the best weights. Test's ranks are written, if all of it was ranked."""
    if split == "valid":
        when_chosen = read_weights(run).valid
        if when_chosen and when_chosen["queries"] == len(_ranked_rows(loop, split)):
            return when_chosen
    ranking = loop.rank_best(split)
    metrics = ranking.metrics()
    if split == "test" and "sampled_from" not in metrics and loop.team.leads:
        write_ranks(run.folder / RANKS, ranking.table(run.id))
    return metrics
