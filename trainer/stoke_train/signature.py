"""A run knows its code by what that code does: weights are stored with the model's outputs on a few invented trees."""

import json
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from stoke_prep.shards import StokeError
from stoke_train.interface import Model
from stoke_train.invented_trees import ENTITIES, invented_trees
from stoke_train.packed import Form, in_form
from stoke_train.runs.folder import Trained

_TOLERANCE = 1e-3  # as a share of an output's largest number. Another device or library moves it far less.


def signature(model: Model) -> str:
    """Return the outputs of the model's present weights, as JSON. One that is drawn at random is left out."""
    first = _outputs(model, seed=0)
    second = _outputs(model, seed=1)
    return json.dumps({name: output.tolist() for name, output in first.items() if _are_close(output, second[name])})


def check_signature(model: Model, recorded: str | None, trained: Trained, given_name: str | None) -> None:
    """Refuse code that gives other outputs than were recorded with the weights that it has just loaded."""
    expected = json.loads(recorded or "{}")
    if not expected:
        return
    outputs = _outputs(model, seed=0)
    for name, output in expected.items():
        if name not in outputs or not _are_close(outputs[name], torch.tensor(output)):
            raise StokeError(_refusal(trained, name, given_name))


def _refusal(trained: Trained, output: str, given_name: str | None) -> str:
    other = "another loss" if output == "loss" else f"other {output}"
    if given_name is None:
        return (
            f"{trained.name} was trained with another model.py than this one, which gives {other} from its weights. "
            "Use the code that trained it. To keep several variants side by side, make each a subclass of SToKE."
        )
    return (
        f"{trained.name} was trained with --model {trained.settings.own_model}, and {given_name} now gives {other} "
        "from its weights. Give the class as it was."
    )


@torch.no_grad()
def _outputs(model: Model, seed: int) -> dict[str, Tensor]:
    """Return the model's outputs on the invented trees.

    They are in float32 and in the plain form, and nothing of the model or of torch's random state changes.
    """
    hardware = model.hardware
    was_training = model.training
    model.hardware = replace(hardware, precision=torch.float32)
    try:
        with torch.random.fork_rng([hardware.device] if hardware.cuda else []), in_form(Form.PLAIN):
            torch.manual_seed(seed)
            outputs = model.eval().outputs_on(invented_trees(model.manifest))
    finally:
        model.hardware = hardware
        model.train(was_training)
    return {name: output[..., : 2 * ENTITIES].float().cpu() for name, output in outputs.items()}


def _are_close(one: Tensor, other: Tensor) -> bool:
    size = other.nan_to_num(0, 0, 0).abs().max().item()
    return one.shape == other.shape and np.allclose(one, other, rtol=0, atol=_TOLERANCE * size + 1e-6, equal_nan=True)
