"""Training, ranking and prediction from shards.

The names below are public; the modules that hold them are internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stoke_train.dataset import TreeDataset
    from stoke_train.evaluation import evaluate
    from stoke_train.explanation import Evidence
    from stoke_train.export import export_vectors
    from stoke_train.prediction import Answer, Predictor
    from stoke_train.ranking import Evaluator, Ranking
    from stoke_train.training import train

__all__ = [
    "Answer",
    "Evaluator",
    "Evidence",
    "Predictor",
    "Ranking",
    "TreeDataset",
    "evaluate",
    "export_vectors",
    "train",
]

_MODULES = {
    "Answer": "prediction",
    "Evaluator": "ranking",
    "Evidence": "explanation",
    "Predictor": "prediction",
    "Ranking": "ranking",
    "TreeDataset": "dataset",
    "evaluate": "evaluation",
    "export_vectors": "export",
    "train": "training",
}


def __getattr__(name: str) -> Any:
    # Imported on use: `--help` must not wait for torch, and training must not need what prediction does.
    if name in _MODULES:
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
