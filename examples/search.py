"""An Optuna search over `fast`'s settings, on valid alone: `python examples/search.py SHARDS [TRIALS]`.

It needs `pip install optuna`. The callback lets Optuna end a poor trial after any epoch.
"""

import json
import sys
from functools import partial
from tempfile import TemporaryDirectory

import optuna

import stoke_train


def objective(shards: str, trial: optuna.Trial) -> float:
    def report(validation: dict) -> None:
        trial.report(validation["mrr"], validation["epoch"])
        if trial.should_prune():
            raise optuna.TrialPruned

    with TemporaryDirectory() as folder:
        run = stoke_train.train(
            shards,
            folder,
            preset="fast",
            test=False,
            callback=report,
            head_learning_rate=trial.suggest_float("head_learning_rate", 1e-3, 2e-2, log=True),
            weight_decay=trial.suggest_float("weight_decay", 0.0, 0.5),
        )
        return json.loads((run / "metrics.json").read_text())["valid"]["mrr"]


if __name__ == "__main__":
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))
    study.optimize(partial(objective, sys.argv[1]), n_trials=int(sys.argv[2]) if sys.argv[2:] else 20)
    # What it prints is a file for `stoke-train --config`.
    print(f'# valid MRR {study.best_value:.4f}\npreset = "fast"')
    print(*(f"{name} = {value}" for name, value in study.best_params.items()), sep="\n")
