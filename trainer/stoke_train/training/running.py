"""Carrying a run's plan out: the checks, then the training, and then the results."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from stoke_common.console import counted, log
from stoke_prep.shards import StokeError
from stoke_train.interface import Model
from stoke_train.loading import blank_model, initial_model, source_of, with_form_checked
from stoke_train.runs import preparing
from stoke_train.runs.checkpoint import read_progress
from stoke_train.runs.folder import CHECKPOINT, Run, create
from stoke_train.runs.lineage import HELD_OUT, Inheritance, own_overlap
from stoke_train.runs.model_folder import open_trained
from stoke_train.runs.tensors import Diverged
from stoke_train.runtime.memory import out_of_memory
from stoke_train.runtime.stopping import stop_requests
from stoke_train.runtime.team import Team, assemble
from stoke_train.training.advice import WHY_DEFAULT
from stoke_train.training.keeping import RunKeeper
from stoke_train.training.loop import Callback, Loop
from stoke_train.training.plan import Plan
from stoke_train.training.preflight import check_on_hardware, check_plan
from stoke_train.training.results import complete_results

_TOO_LARGE = "The model does not fit: lower --hidden-size, or --entity-size and --members."


def start_or_resume(plan: Plan, callback: Callback | None = None) -> Path:
    """Do the work of `train`, and return the run's folder."""
    check_plan(plan, has_callback=callback is not None)
    with assemble(plan.hardware) as team:
        plan = _with_form_checked(plan, team)
        model = _make_model(plan)
        check_on_hardware(model, plan, team)
        with (
            _run_folder(plan, model, team) as run,
            stop_requests(run.folder, team, plan.execution.max_minutes) as check,
        ):
            _announce(plan, model, run, team)
            keeper = RunKeeper(model, run, plan, team)
            overlap = own_overlap(run, plan.shards)
            overlap.warn("The model that it starts from")
            loop = Loop(keeper, plan.shards, plan.execution, team, check, overlap)
            with _saying_what_is_kept(run):
                loop.fit(callback)
            complete_results(loop, run, plan.shards)
            team.meet()
    return run.folder


def _with_form_checked(plan: Plan, team: Team) -> Plan:
    """A new run records the form of its encoder. One that resumes keeps it, and is checked by its signature."""
    if plan.earlier:
        return plan
    with out_of_memory(_TOO_LARGE):
        settings = with_form_checked(plan.settings, plan.shards, plan.hardware, plan.user_class)
    return replace(plan, settings=team.from_leader(settings))


def _make_model(plan: Plan) -> Model:
    make = blank_model if plan.has_checkpoint else initial_model
    with out_of_memory(_TOO_LARGE):
        model = make(plan.settings, plan.shards, plan.user_class)
        model.place(plan.hardware, plan.shards.visible_fact_chunks())
    if plan.execution.compile:
        model.compile_layers()
    return model


@contextmanager
def _run_folder(plan: Plan, model: Model, team: Team) -> Iterator[Run]:
    """Yield the run, new or resumed. The leader holds its lock meanwhile."""
    team.meet()  # every process has looked at the folder before the leader changes it
    with ExitStack() as stack:
        folder = Path()
        if team.leads:
            folder = plan.out or preparing.new_folder(plan.shards.folder.resolve().name, plan.settings.run.preset)
            stack.enter_context(preparing.locked(folder))
            if not plan.earlier:
                preparing.check_free(folder, plan.shards, plan.overwrite)  # again, now that no other run can take it
                _create_run(folder, plan, model)
        folder = team.from_leader(folder)
        yield plan.earlier or Run(folder)


def _create_run(folder: Path, plan: Plan, model: Model) -> None:
    inheritance = Inheritance()
    if plan.settings.run.starts_from_folder:
        inheritance = Inheritance.handed_down(open_trained(plan.settings.run.start), plan.shards)
    overlap = inheritance.overlap(plan.shards)
    preparing.clear(folder)
    inherited = inheritance.write(folder) | {"overlap": {split: overlap.notes(split) for split in HELD_OUT}}
    create(folder, plan.settings, plan.shards, source_of(model, plan.user_class), inherited)


def _announce(plan: Plan, model: Model, run: Run, team: Team) -> None:
    preset = plan.settings.run.preset
    if plan.has_default_preset:
        log.info("%s", WHY_DEFAULT[preset])
    parameters = sum(parameter.numel() for parameter in model.parameters())
    what = f"{plan.settings.own_model or preset} ({parameters:,} parameters)"
    where = f"{plan.hardware}, {counted(team.size, 'process', 'processes')}"
    log.info("Training %s on %s: %s, into %s", what, run.manifest.title, where, run.folder)


@contextmanager
def _saying_what_is_kept(run: Run) -> Iterator[None]:
    """Add to the message of a run that diverges."""
    try:
        yield
    except Diverged as error:
        if not run.has(CHECKPOINT):
            raise StokeError(f"{error} It had written no checkpoint yet.") from error
        raise StokeError(f"{error} Its checkpoint of step {read_progress(run).step} is kept.") from error
