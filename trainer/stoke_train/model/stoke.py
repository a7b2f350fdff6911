"""The whole model: an encoder of any depth under the paper's decoder or copy heads. B queries, E entities."""

from typing import NamedTuple, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stoke_prep.shards.batch import FIRST_ENTITY
from stoke_prep.shards.tables import Tables
from stoke_train.model.candidates import Sample, Slots
from stoke_train.model.copy_head import CopyHead
from stoke_train.model.encoder import Encoder, init_as_bert
from stoke_train.model.packing import Packed
from stoke_train.settings import Settings


class Inputs(NamedTuple):
    """A batch as a model reads it. Only the loss reads `answer` and `sample`."""

    packed: Packed | None
    slots: Slots | None
    sample: Sample | None
    answer: Tensor


class Decoder(nn.Module):
    """Eq. 4, over entities alone."""

    def __init__(self, width: int, num_entities: int) -> None:
        super().__init__()
        self.first = nn.Linear(width, width)
        self.second = nn.Linear(width, num_entities)
        self.apply(init_as_bert)

    def forward(self, state: Tensor, entities: slice = slice(None)) -> Tensor:
        # In float32: bfloat16 logits would tie where the model does not.
        with torch.autocast(state.device.type, enabled=False):
            return F.linear(self.first(state), self.second.weight[entities], self.second.bias[entities])


class Model(nn.Module):
    def __init__(self, settings: Settings, tables: Tables) -> None:
        super().__init__()
        manifest, copies = tables.manifest, settings.head == "copy"
        self.label_smoothing = settings.label_smoothing
        self.encoder = Encoder(settings, manifest) if settings.layers else None
        self.decoder = None if copies else Decoder(settings.hidden_size, manifest.num_entities)
        names = tables.entities if settings.names else None
        self.members = nn.ModuleList(CopyHead(settings, manifest, names) for _ in range(settings.members * copies))
        if settings.echo_init and self.encoder is not None:
            self._start_as_echo(self.encoder)

    @torch.no_grad()
    def _start_as_echo(self, encoder: Encoder) -> None:
        """Start so that an entity in the tree raises its own logit. Nothing stays tied.

        Otherwise the decoder must learn that entity by entity, and most entities have too few facts for it.
        """
        tokens = encoder.embedding.token.weight
        width = tokens.shape[1]
        nn.init.normal_(tokens, std=width**-0.5)
        for name, parameter in encoder.named_parameters():
            if name.endswith(("position.weight", "displacement.weight", "query.weight", "key_value.weight")):
                nn.init.normal_(parameter, std=width**-0.5 / 2)
            if name.endswith(("key_value.weight", "attention_output.weight")):
                nn.init.eye_(parameter[-width:])
        if self.decoder is not None:
            nn.init.eye_(self.decoder.first.weight)
            self.decoder.second.weight.copy_(tokens[FIRST_ENTITY:][: self.decoder.second.out_features])

    @property
    def heads(self) -> list[CopyHead]:
        return cast(list[CopyHead], list(self.members))

    def encode(self, packed: Packed | None) -> Tensor | None:
        return None if self.encoder is None else cast(Tensor, self.encoder(packed)).float()

    def forward(self, inputs: Inputs) -> Tensor:
        """[B]: each query's loss (Eq. 5). Each copy head has a loss of its own, so that they stay different."""
        state = self.encode(inputs.packed)
        if self.decoder is not None:
            logits = self.decoder(state)
            return F.cross_entropy(logits, inputs.answer, reduction="none", label_smoothing=self.label_smoothing)
        assert inputs.slots is not None and inputs.sample is not None
        with torch.autocast(inputs.answer.device.type, enabled=False):  # the copy head is small, and stays in float32
            return torch.stack([head.loss(inputs.slots, inputs.sample, state) for head in self.heads]).mean(0)
