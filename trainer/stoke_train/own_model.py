"""A user's own `torch.nn.Module`, behind the interface that the loop, the evaluator and the predictor know.

B queries, E entities.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch.nn.functional as F
from torch import Tensor, nn

from stoke_common.facts import Facts
from stoke_common.own_code import constructed
from stoke_prep.shards import Batch, Catalog, StokeError
from stoke_train.config.settings import Settings
from stoke_train.dataset import as_tensors
from stoke_train.interface import Model

ModelClass = Callable[..., nn.Module]
_Inputs = tuple[dict[str, Tensor], Tensor]


class OwnModel(Model):
    may_skip_weights = True

    def __init__(self, settings: Settings, catalog: Catalog, make: ModelClass) -> None:
        super().__init__(settings, catalog)
        self._name = f"--model {settings.own_model}"
        self._has_stepped = False
        self.module = constructed(make, [catalog.manifest], settings.model.user.model_args)
        if not isinstance(self.module, nn.Module):
            raise StokeError(f"{self._name} must make a torch.nn.Module, not a {type(self.module).__name__}.")
        if not any(weight.requires_grad for weight in self.module.parameters()):
            raise StokeError(f"{self._name} has no weights to train. `stoke_train.Evaluator` ranks a rule's scores.")

    def training_inputs(self, batch: Batch, left_out: Facts | None, rng: np.random.Generator | None) -> _Inputs:
        tensors = as_tensors(batch, mask=True)
        return tensors, tensors.pop("answer")

    def _logits(self, batch: dict[str, Tensor]) -> Tensor:
        wanted = [len(batch["subject"]), self.manifest.num_entities]
        logits = self.module(batch)
        if not isinstance(logits, Tensor) or list(logits.shape) != wanted or not logits.is_floating_point():
            raise StokeError(
                f"{self._name} returned {_described(logits)}. It must return logits of shape [queries, entities], "
                f"which here is {wanted}."
            )
        return logits.float()

    @property
    def _own_loss(self) -> Callable[..., Any] | None:
        loss = getattr(self.module, "loss", None)
        return loss if callable(loss) and not isinstance(loss, nn.Module) else None

    def outputs_on(self, trees: Batch) -> dict[str, Tensor]:
        batch, answer = self.hardware.move(self.training_inputs(trees, None, None))
        outputs = {"scores": self._logits(batch)}
        if self._own_loss:
            outputs["loss"] = self._own_loss(batch, answer).reshape(-1)
        return outputs

    def forward(self, inputs: _Inputs) -> Tensor:
        batch, answer = inputs
        own_loss = self._own_loss
        logits = None
        if not (own_loss and self._has_stepped):  # its logits are checked at the first step in any case
            logits = self._logits(batch)
        if own_loss:
            loss = own_loss(batch, answer)
            if not isinstance(loss, Tensor) or loss.shape not in ((), answer.shape):
                raise StokeError(
                    f"The `loss` of {self._name} returned {_described(loss)}. It must return a loss for each of the "
                    f"{len(answer)} queries, or their mean."
                )
        else:
            assert logits is not None
            loss = F.cross_entropy(logits, answer, reduction="none")
        if not self._has_stepped and logits is not None:
            self._check_first_step(logits, loss)
        return loss.float().expand(len(answer))

    def _check_first_step(self, logits: Tensor, loss: Tensor) -> None:
        if self.training and not loss.requires_grad:
            raise StokeError(f"The loss of {self._name} has no gradient: none of its weights reach it.")
        if not logits.is_meta and logits.isnan().any():
            raise StokeError(
                f"{self._name} returned NaN logits at the first step, for {int(logits.isnan().any(1).sum())} of "
                f"{len(logits)} queries. A mean or a softmax over a tree without branches is a common cause."
            )
        if not loss.is_meta and not loss.isfinite().all():
            raise StokeError(f"The loss of {self._name} is {loss[~loss.isfinite()][0].item()} at the first step.")
        self._has_stepped = True

    def score(self, batch: Batch, left_out: Facts | None) -> Tensor:
        return self._logits(self.hardware.move(self.training_inputs(batch, None, None)[0]))

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        ours = {name: list(weight.shape) for name, weight in self.state_dict().items()}
        stored = {name: list(weight.shape) for name, weight in state_dict.items()}
        if unlike := sorted(name for name in ours | stored if ours.get(name) != stored.get(name)):
            name = unlike[0]
            raise StokeError(
                f"{self._name} has changed since it was trained: its {name.removeprefix('module.')} has the shape "
                f"{ours.get(name)}, and the stored one has {stored.get(name)}. Give the class as it was."
            )
        return super().load_state_dict(state_dict, strict, assign)

    def vectors(self) -> tuple[Tensor, Tensor]:
        raise StokeError(
            f"We cannot tell which weights of {self._name} are vectors. They are all in model.safetensors."
        )

    def rate_and_decay(self, name: str, decay: float) -> tuple[float, float]:
        return self.settings.model.learning_rate, decay


def _described(value: object) -> str:
    if isinstance(value, Tensor):
        return f"a tensor of {str(value.dtype).removeprefix('torch.')} of shape {list(value.shape)}"
    return f"a {type(value).__name__}"
