"""`check_model`: what every model must do, ours and anyone's."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stoke_common.files import PathLike
from stoke_common.own_code import imported
from stoke_prep.shards import Batch, Shards, StokeError
from stoke_train.config.settings import split_options, with_settings
from stoke_train.interface import Model
from stoke_train.loading import blank_model, initial_model, with_form_checked
from stoke_train.own_model import ModelClass
from stoke_train.runtime.hardware import Hardware
from stoke_train.runtime.process_group import ProcessGroup
from stoke_train.training.recipe import resolve
from stoke_train.training.step import Stepper

_QUERIES = 16
_STEPS = 30
_TOLERANCE = 1e-3  # between logits that should be the same, and were summed in another order


@with_settings
def check_model(
    model: ModelClass | str | None,
    shards: Shards | PathLike,
    *,
    model_args: Mapping[str, Any] | None = None,
    **settings: Any,
) -> None:
    """Raise a `StokeError` that lists each check that a model fails. It trains for 30 small steps, and writes nothing.

    Its logits must have the right shape and no NaN, and be the same each time. A query's logits must depend on neither
    the other queries of its batch nor the answers. Every weight must get a finite gradient, and steps on one batch must
    lower its loss. A new model that loads its `state_dict` must score as it does.

    Args:
        model: A `torch.nn.Module` class, or its name as "package.module:Class". None checks one of our own models.
        shards: A shard folder, or its `Shards`.
        model_args: Keywords for the constructor of `model`.
    """
    data = shards if isinstance(shards, Shards) else Shards(shards)
    user_class = None if model is None else imported("--model", model)
    given, execution = split_options(settings | {"model_args": model_args})
    resolved = resolve(given, data.manifest, on_gpu=False, user_class=user_class)
    hardware = Hardware.choose(execution.device, "float32")
    resolved = with_form_checked(resolved, data, hardware, user_class)
    checked = initial_model(resolved, data, user_class).place(hardware, data.visible_fact_chunks())
    batch = next(data.batches("train", _QUERIES))
    faults = list(_of_training(checked, batch))  # first, since a model may start with logits that are all the same
    torch.manual_seed(resolved.run.seed + 1)
    loaded = blank_model(resolved, data, user_class)
    loaded.load_state_dict(checked.state_dict())
    faults += _of_scoring(checked, loaded.place(hardware, data.visible_fact_chunks()), batch)
    if faults:
        raise StokeError("\n- ".join([f"The {resolved.title} fails these checks:", *faults]))


def _of_training(model: Model, batch: Batch) -> Iterator[str]:
    stepper = Stepper(model, _STEPS, 1, ProcessGroup())
    share = stepper.prepare(batch, 0)
    model.train()(model.hardware.move(share.parts[0].inputs)).sum().backward()
    weights = {name.removeprefix("module."): weight for name, weight in model.named_parameters()}
    gradients = {name: weight.grad.to_dense() for name, weight in weights.items() if weight.grad is not None}
    model.zero_grad()
    unused = [name for name, weight in weights.items() if weight.requires_grad and name not in gradients]
    if unused:
        yield f"These weights get no gradient, so they never learn: {', '.join(unused)}."
    broken = [name for name, gradient in gradients.items() if not gradient.isfinite().all()]
    if broken:
        yield f"The gradients of these weights are not finite: {', '.join(broken)}."
        return
    first, *_, last = (float(stepper(share, step)) for step in range(_STEPS))
    if not last < first:
        yield f"{_STEPS} steps on one batch took its loss from {first:.3g} to {last:.3g}. Try another learning_rate."


def _of_scoring(model: Model, loaded: Model, batch: Batch) -> Iterator[str]:
    logits = model.logits(batch)

    def differs(other: Tensor) -> bool:
        return not torch.allclose(logits, other, rtol=_TOLERANCE, atol=_TOLERANCE)

    if logits.isnan().any():
        yield "Its logits have a NaN."
    elif differs(model.logits(batch)):
        yield "It scores one batch differently each time. Draw random numbers only while `self.training`."
    else:
        if differs(torch.cat([model.logits(batch.take(np.array([row]))) for row in range(len(batch))])):
            yield "A query's logits depend on the other queries of its batch. Is padding, which is token 0, masked?"
        if differs(model.logits(replace(batch, answer=np.roll(batch.answer, 1), other_answers=batch.answer))):
            yield "Its logits depend on the answers."
        if differs(loaded.logits(batch)):
            yield "A new model that loads its `state_dict` scores differently. Keep tensors as parameters or buffers."
