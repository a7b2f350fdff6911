"""A finished forecast, and the work from the user's input to it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from stoke_apps.forecasting.answers import CountAnswer, ListAnswer, count_groups, list_facts
from stoke_apps.forecasting.backtest import verdicts
from stoke_apps.forecasting.event_log import EventLog
from stoke_apps.forecasting.question import ForecastRequest
from stoke_common.console import StokeError, log, warnings_heard
from stoke_common.files import PathLike
from stoke_read.options import LogOptions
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
        frame, backtest = self.answer.frame.drop("from", "to"), verdicts.as_json(self.answer.backtest)
        if len(horizons := self.question.horizons) > 1:
            chances = {str(horizon): f"chance_{horizon}" for horizon in horizons}
            frame = frame.with_columns(
                chances=pl.struct(pl.col(name).alias(key) for key, name in chances.items())
            ).drop(chances.values())
        if isinstance(self.answer, ListAnswer) and self.answer.amounts:
            backtest["amounts"] = verdicts.as_json(self.answer.amounts)
        return self.span | {self.key: frame.to_dicts(), "backtest": backtest}


def work_out(events: Source, arguments: Mapping[str, Any]) -> ForecastResult:
    """`arguments` are the keywords of `Forecast`."""
    options, question = LogOptions.among({**arguments, "extra": ()}), ForecastRequest.among(arguments)
    with warnings_heard() as warnings:
        run = None if arguments["run"] is None else _forecast_run(arguments["run"])
        by, amount, as_of = question.by or (), question.amount, question.as_of
        read = EventLog(
            events,
            options,
            question.horizons[0],
            by=by,
            amount=amount,
            as_of=as_of,
            run=run,
            own_code={name: arguments[name] for name in ("model", "strategy")},
        )
        answer = list_facts(read, question, run) if question.by is None else count_groups(read, question)
        for warning in verdicts.warnings_of(answer.backtest):
            log.warning("%s", warning)
    return ForecastResult(read, question, answer, warnings)


def _forecast_run(folder: PathLike) -> Trained:
    run = open_trained(folder)
    if not run.manifest.visibility.sees_only_the_past:
        raise StokeError(f"{run.name} fills gaps, and cannot forecast. Build with --task forecast, or leave --run out.")
    return run
