"""A finished forecast, and the work from the user's input to it."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from stoke_apps.forecasting.answers import CountAnswer, ListAnswer, count_groups, list_facts
from stoke_apps.forecasting.backtest import verdicts
from stoke_apps.forecasting.event_log import EventLog
from stoke_apps.forecasting.question import ForecastRequest
from stoke_apps.options import ForecastOptions, OwnCodeOptions
from stoke_common.console import StokeError, log, warnings_heard
from stoke_common.files import PathLike
from stoke_common.options import keywords_for
from stoke_read.sources import Source
from stoke_train.runs.folder import Trained
from stoke_train.runs.model_folder import open_trained


@dataclass(frozen=True)
class ForecastResult:
    events: EventLog
    question: ForecastRequest
    answer: ListAnswer | CountAnswer
    warnings: list[str]

    @property
    def span(self) -> dict[str, str]:
        return self.events.span(self.events.cut, self.question.horizons[0])

    @property
    def key(self) -> str:
        return "events" if isinstance(self.answer, ListAnswer) else "groups"

    @property
    def has_happened(self) -> bool:
        frame = self.answer.frame
        return "happened" in frame and not frame["happened"].has_nulls() and not frame.is_empty()

    def as_json(self) -> dict[str, Any]:
        frame = self.answer.frame.drop("from", "to")
        backtest = verdicts.as_json(self.answer.backtest)
        horizons = self.question.horizons
        if len(horizons) > 1:
            chances = {str(horizon): f"chance_{horizon}" for horizon in horizons}
            by_horizon = pl.struct(pl.col(name).alias(key) for key, name in chances.items())
            frame = frame.with_columns(chances=by_horizon).drop(chances.values())
        if isinstance(self.answer, ListAnswer) and self.answer.amounts:
            backtest["amounts"] = verdicts.as_json(self.answer.amounts)
        return self.span | {self.key: frame.to_dicts(), "backtest": backtest}


def work_out(source: Source, options: ForecastOptions) -> ForecastResult:
    reading = options.of_log
    question = ForecastRequest.of(options)
    with warnings_heard() as warnings:
        run = None if options.run is None else _forecast_run(options.run)
        events = EventLog(
            source,
            reading,
            question.horizons[0],
            by=question.by or (),
            amount=question.amount,
            as_of=question.as_of,
            run=run,
            own_code=keywords_for(OwnCodeOptions, options),
        )
        answer = list_facts(events, question, run) if question.by is None else count_groups(events, question)
        for warning in verdicts.warnings_of(answer.backtest):
            log.warning("%s", warning)
    return ForecastResult(events, question, answer, warnings)


def _forecast_run(folder: PathLike) -> Trained:
    run = open_trained(folder)
    if not run.manifest.visibility.sees_only_the_past:
        raise StokeError(f"{run.name} fills gaps, and cannot forecast. Build with --task forecast, or leave --run out.")
    return run
