"""Carrying a run's plan out: the checks, then the training, and then the results.

Results that a run has already are those of its best weights, since training clears them. So they are only ever added
to: a split that was not ranked, or more queries than a sample had.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from stoke_common.arrays import Ints
from stoke_common.console import counted, log
from stoke_common.files import write_json
from stoke_prep.shards import Shards, StokeError
from stoke_train.evaluation.baselines import baselines_of
from stoke_train.evaluation.evaluate import queries_of_rows, sample
from stoke_train.evaluation.rank_files import write_ranks
from stoke_train.evaluation.ranking import Metrics, baseline_metrics
from stoke_train.interface import Model
from stoke_train.loading import blank_model, initial_model, source_of, with_form_checked
from stoke_train.runs import preparing, provenance
from stoke_train.runs.checkpoint import read_progress, read_weights
from stoke_train.runs.folder import CHECKPOINT, METRICS, RANKS, Run, create
from stoke_train.runs.lineage import HELD_OUT, Inheritance, own_overlap
from stoke_train.runs.model_folder import open_trained
from stoke_train.runs.tensors import Diverged
from stoke_train.runtime.memory import out_of_memory
from stoke_train.runtime.process_group import ProcessGroup, process_group
from stoke_train.runtime.stopping import stop_requests
from stoke_train.training.keeping import RunKeeper
from stoke_train.training.logger import WHY_DEFAULT
from stoke_train.training.loop import Callback, Loop
from stoke_train.training.plan import Plan, check_on_hardware, check_plan

_TOO_LARGE = "The model does not fit: lower --hidden-size, or --entity-size and --members."


def start_or_resume(plan: Plan, callback: Callback | None = None) -> Path:
    """Do the work of `train`, and return the run's folder."""
    check_plan(plan, has_callback=callback is not None)
    with process_group(plan.hardware) as processes:
        plan = _with_form_checked(plan, processes)
        model = _make_model(plan)
        check_on_hardware(model, plan, processes)
        with (
            _run_folder(plan, model, processes) as run,
            stop_requests(run.folder, processes, plan.execution.max_minutes) as check,
        ):
            _announce(plan, model, run, processes)
            keeper = RunKeeper(model, run, plan, processes)
            overlap = own_overlap(run, plan.shards)
            overlap.warn("The model that it starts from")
            loop = Loop(keeper, plan.shards, plan.execution, processes, check, overlap)
            with _saying_what_is_kept(run):
                loop.fit(callback)
            complete_results(loop, run, plan.shards)
            processes.meet()
    return run.folder


def _with_form_checked(plan: Plan, processes: ProcessGroup) -> Plan:
    """Return the plan with its encoder's form.

    A new run records the form of its encoder. One that resumes keeps it, and is checked by its signature.
    """
    if plan.earlier:
        return plan
    with out_of_memory(_TOO_LARGE):
        settings = with_form_checked(plan.settings, plan.shards, plan.hardware, plan.user_class)
    return replace(plan, settings=processes.from_leader(settings))


def _make_model(plan: Plan) -> Model:
    make = blank_model if plan.has_checkpoint else initial_model
    with out_of_memory(_TOO_LARGE):
        model = make(plan.settings, plan.shards, plan.user_class)
        model.place(plan.hardware, plan.shards.visible_fact_chunks())
    if plan.execution.compile:
        model.compile_layers()
    return model


@contextmanager
def _run_folder(plan: Plan, model: Model, processes: ProcessGroup) -> Iterator[Run]:
    """Yield the run, new or resumed. The leader holds its lock meanwhile."""
    processes.meet()  # every process has looked at the folder before the leader changes it
    with ExitStack() as stack:
        folder = Path()
        if processes.is_leader:
            folder = plan.out or preparing.new_folder(plan.shards.folder.resolve().name, plan.settings.run.preset)
            stack.enter_context(preparing.locked(folder))
            if not plan.earlier:
                preparing.check_free(folder, plan.shards, plan.overwrite)  # again, now that no other run can take it
                _create_run(folder, plan, model)
        folder = processes.from_leader(folder)
        yield plan.earlier or Run(folder)


def _create_run(folder: Path, plan: Plan, model: Model) -> None:
    inheritance = Inheritance()
    if plan.settings.run.starts_from_folder:
        inheritance = Inheritance.handed_down(open_trained(plan.settings.run.start), plan.shards)
    overlap = inheritance.overlap(plan.shards)
    preparing.clear(folder)
    inherited = inheritance.write(folder) | {"overlap": {split: overlap.notes(split) for split in HELD_OUT}}
    create(folder, plan.settings, plan.shards, source_of(model, plan.user_class), inherited)


def _announce(plan: Plan, model: Model, run: Run, processes: ProcessGroup) -> None:
    preset = plan.settings.run.preset
    if plan.has_default_preset:
        log.info("%s", WHY_DEFAULT[preset])
    parameters = sum(parameter.numel() for parameter in model.parameters())
    what = f"{plan.settings.own_model or preset} ({parameters:,} parameters)"
    where = f"{plan.hardware}, {counted(processes.size, 'process', 'processes')}"
    log.info("Training %s on %s: %s, into %s", what, run.manifest.title, where, run.folder)


@contextmanager
def _saying_what_is_kept(run: Run) -> Iterator[None]:
    """Tell a run that diverges which checkpoint it keeps."""
    try:
        yield
    except Diverged as error:
        if not run.has(CHECKPOINT):
            raise StokeError(f"{error} It had written no checkpoint yet.") from error
        raise StokeError(f"{error} Its checkpoint of step {read_progress(run).step} is kept.") from error


def complete_results(loop: Loop, run: Run, shards: Shards) -> None:
    """Rank what the run's results lack of what is asked for, and record how the run ended."""
    processes = loop.processes
    processes.meet()  # the leader has written the weights
    recorded = _recorded(run)
    lacking = processes.from_leader(_lacking_splits(loop, run, recorded))
    added = {split: _rank(loop, run, split) for split in lacking}
    if not processes.is_leader:
        return
    if added:
        baselines = baselines_of(shards, loop.protocol)
        for split, metrics in added.items():
            queries = queries_of_rows(shards, split, _ranked_rows(loop, split))
            metrics["baselines"] = baseline_metrics(baselines, queries)
            metrics["preset"] = run.settings.run.preset
        provenance.record_environment(run, loop.model.hardware, processes.size)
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
    if split == "test" and "sampled_from" not in metrics and loop.processes.is_leader:
        write_ranks(run.folder / RANKS, ranking.table(run.id))
    return metrics
