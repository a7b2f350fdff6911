"""Training and ranking from shards, and the public names of the applications that stand on them.

The names below are public; the modules that hold them are internal. Each is imported when it is first used, so that
`--help` does not wait for torch, and training does not load the applications. docs/walkthrough.md is a guide to the
code, and `model.py` is the paper's model.
"""

from typing import TYPE_CHECKING, Any

import lazy_loader

if TYPE_CHECKING:  # for editors and type checkers, which do not run the tables below
    from stoke_apps.auditing.auditing import audit as audit
    from stoke_apps.comparison.comparing import compare as compare
    from stoke_apps.forecasting.forecast import Forecast as Forecast
    from stoke_apps.forecasting.forecast import forecast as forecast
    from stoke_apps.prediction.explanation import Answer as Answer
    from stoke_apps.prediction.explanation import Evidence as Evidence
    from stoke_apps.prediction.export import export_model as export_model
    from stoke_apps.prediction.export import export_vectors as export_vectors
    from stoke_apps.prediction.predictor import Predictor as Predictor
    from stoke_apps.prediction.ranking import evaluate_questions as evaluate_questions
    from stoke_apps.reviewing.review import Review as Review
    from stoke_apps.scoring.evaluating import evaluate_scores as evaluate_scores
    from stoke_train.checks import check_model as check_model
    from stoke_train.dataset import TreeDataset as TreeDataset
    from stoke_train.evaluation.evaluate import evaluate as evaluate
    from stoke_train.evaluation.ranking import Evaluator as Evaluator
    from stoke_train.evaluation.ranking import Ranking as Ranking
    from stoke_train.model import SToKE as SToKE
    from stoke_train.training.train import sweep as sweep
    from stoke_train.training.train import train as train

_of_trainer, _, _TRAINER = lazy_loader.attach(
    "stoke_train",
    submod_attrs={
        "checks": ["check_model"],
        "dataset": ["TreeDataset"],
        "evaluation.evaluate": ["evaluate"],
        "evaluation.ranking": ["Evaluator", "Ranking"],
        "model": ["SToKE"],
        "training.train": ["sweep", "train"],
    },
)
_of_applications, _, _APPLICATIONS = lazy_loader.attach(
    "stoke_apps",
    submod_attrs={
        "auditing.auditing": ["audit"],
        "comparison.comparing": ["compare"],
        "forecasting.forecast": ["Forecast", "forecast"],
        "prediction.explanation": ["Answer", "Evidence"],
        "prediction.export": ["export_model", "export_vectors"],
        "prediction.ranking": ["evaluate_questions"],
        "prediction.predictor": ["Predictor"],
        "reviewing.review": ["Review"],
        "scoring.evaluating": ["evaluate_scores"],
    },
)
__all__ = _TRAINER + _APPLICATIONS


def __getattr__(name: str) -> Any:
    return (_of_applications if name in _APPLICATIONS else _of_trainer)(name)


def __dir__() -> list[str]:
    return sorted(__all__)
