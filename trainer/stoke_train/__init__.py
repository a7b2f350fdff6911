"""Training, ranking and prediction from shards.

The names below are public; the modules that hold them are internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stoke_train.auditing.auditing import audit
    from stoke_train.comparison.comparing import compare
    from stoke_train.evaluation.evaluate import evaluate
    from stoke_train.evaluation.ranking import Evaluator, Ranking
    from stoke_train.features.dataset import TreeDataset
    from stoke_train.forecasting.forecast import Forecast, forecast
    from stoke_train.prediction.explanation import Answer, Evidence
    from stoke_train.prediction.export import export_vectors
    from stoke_train.prediction.predictor import Predictor
    from stoke_train.reviewing.review import Review
    from stoke_train.training.train import train

__all__ = [
    "Answer",
    "Evaluator",
    "Evidence",
    "Forecast",
    "Predictor",
    "Ranking",
    "Review",
    "TreeDataset",
    "audit",
    "compare",
    "evaluate",
    "export_vectors",
    "forecast",
    "train",
]

_MODULES = {
    "Answer": "prediction.explanation",
    "Evaluator": "evaluation.ranking",
    "Evidence": "prediction.explanation",
    "Forecast": "forecasting.forecast",
    "Predictor": "prediction.predictor",
    "Ranking": "evaluation.ranking",
    "Review": "reviewing.review",
    "TreeDataset": "features.dataset",
    "audit": "auditing.auditing",
    "compare": "comparison.comparing",
    "evaluate": "evaluation.evaluate",
    "export_vectors": "prediction.export",
    "forecast": "forecasting.forecast",
    "train": "training.train",
}


def __getattr__(name: str) -> Any:
    # Imported on use: `--help` must not wait for torch, and training must not need what prediction does.
    if name in _MODULES:
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
