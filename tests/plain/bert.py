"""SToKE the stock way: transformers' `BertModel` on padded trees under a dense mask.

It is both the baseline of the speed benchmarks and an independent twin that both of our forms must equal.
"""

import copy
from contextlib import AbstractContextManager, nullcontext

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import BertConfig, BertModel

from stoke_prep.shards import Batch, structural_mask
from stoke_train.model import SToKE
from stoke_train.pretrained import LAYER_NAMES
from stoke_train.runtime.hardware import Hardware


class StockModel(nn.Module):
    """Starts with a copy of the weights of `model`, which has the paper's decoder."""

    def __init__(self, model: SToKE) -> None:
        super().__init__()
        self.settings = settings = model.encoder.settings
        self.num_relations = model.manifest.num_relations
        config = BertConfig(
            vocab_size=1,
            hidden_size=settings.hidden_size,
            num_hidden_layers=settings.layers,
            num_attention_heads=settings.attention_heads,
            intermediate_size=settings.intermediate_size,
            layer_norm_eps=settings.layer_norm_eps,
            hidden_dropout_prob=settings.dropout,
            attention_probs_dropout_prob=settings.dropout,
        )
        self.bert = BertModel(config, add_pooling_layer=False)
        # BERT adds its absolute positions to `inputs_embeds` too.
        self.bert.embeddings.position_embeddings.weight.requires_grad_(False).zero_()
        self.tables = copy.deepcopy(model.encoder.embedding)
        del self.tables.norm, self.tables.segment
        self.changes = model.settings.model.mini
        for name in ("first", "second", "entity_bias"):
            setattr(self, name, copy.deepcopy(getattr(model.decoder, name, None)))
        with torch.no_grad():
            for name, parts in self.counterparts().items():
                for part, value in zip(parts, model.get_parameter(name).chunk(len(parts)), strict=True):
                    part.copy_(value)

    def counterparts(self) -> dict[str, list[nn.Parameter]]:
        """For each parameter of our model, those here that are stacked to make it."""
        found = {f"encoder.embedding.{name}": [p] for name, p in self.tables.named_parameters()}
        found["encoder.embedding.segment.weight"] = [self.bert.embeddings.token_type_embeddings.weight]
        layers = ("first",) if self.second is None else ("first", "second")
        found |= {"decoder.entity_bias": [self.entity_bias]} if self.second is None else {}
        for kind in ("weight", "bias"):
            found[f"encoder.embedding.norm.{kind}"] = [getattr(self.bert.embeddings.LayerNorm, kind)]
            found |= {f"decoder.{name}.{kind}": [self.get_parameter(f"{name}.{kind}")] for name in layers}
            for i, layer in enumerate(self.bert.encoder.layer):
                for ours, theirs in LAYER_NAMES.items():
                    found[f"encoder.layers.{i}.{ours}.{kind}"] = [layer.get_parameter(f"{t}.{kind}") for t in theirs]
        return found

    def inputs(self, batch: Batch, length: int | None = None) -> list[Tensor]:
        trees = batch.padded(length)
        sees = structural_mask(trees)
        if self.settings.full_attention:
            sees = sees | (trees.tokens != 0)[:, None, :]
        arrays = (trees.tokens, trees.temporal_index, trees.displacement, sees, batch.mask_position)
        return [torch.tensor(array, device=self.first.weight.device) for array in arrays]

    def roles(self, tokens: list[int], index: list[int], mask_at: int) -> list[int]:
        """0 for the trunk. Then two tags each for the query, its relation, that one's inverse, and any other."""
        roles, asked = [0] * len(tokens), tokens[mask_at - 1]
        for i in (i for i in range(len(tokens)) if index[i] % 3 == 2):
            inverse = tokens[i] in (asked + self.num_relations, asked - self.num_relations)
            first = 1 if i + 1 == mask_at else 3 if tokens[i] == asked else 5 if inverse else 7
            roles[i : i + 2] = first, first + 1
        return roles

    def forward(self, tokens: Tensor, index: Tensor, displacement: Tensor, sees: Tensor, mask_at: Tensor) -> Tensor:
        tables, device = self.tables, tokens.device
        if self.settings.absolute_positions:
            temporal = tables.position(torch.arange(tokens.shape[1], device=device))
        else:
            summed = tables.position(index) + tables.displacement(displacement.abs())
            past, now, future = (F.linear(summed, w) for w in tables.past_now_future)
            shift = displacement[..., None]
            temporal = torch.where(shift < 0, past, torch.where(shift == 0, now, future))
        # Additive, because a boolean mask is silently ignored under eager attention.
        mask = torch.zeros(sees.shape, device=device).masked_fill(~sees, torch.finfo(torch.bfloat16).min)
        embedded = tables.token(tokens)
        if self.changes.trunk_gate:
            embedded = torch.where(((index % 3 == 1) | (index == 0))[..., None], embedded * tables.trunk_gate, embedded)
        if self.changes.role_segments:
            roles = [self.roles(*tree) for tree in zip(tokens.tolist(), index.tolist(), mask_at.tolist(), strict=True)]
            embedded = embedded + tables.role(torch.tensor(roles, device=device))
        states = self.bert(inputs_embeds=embedded + temporal, attention_mask=mask[:, None])
        state = states.last_hidden_state[torch.arange(len(tokens), device=device), mask_at]
        with torch.autocast(device.type, enabled=False):
            hidden = self.first(state.float())
            if self.second is None:
                return hidden @ tables.token.weight[4 : 4 + len(self.entity_bias)].T + self.entity_bias
            return self.second(hidden)


def rounding(model: SToKE, batch: Batch, precision: str) -> dict[str, float]:
    """How far each path's gradient in `precision` lies from the stock one in float32, as a share of its norm."""
    hardware = Hardware.choose("auto", precision)
    stock = StockModel(model).to(hardware.device).eval()
    inputs = hardware.move(model.place(hardware, []).training_inputs(batch, None, None))
    counterparts = stock.counterparts()

    def stock_gradient(context: AbstractContextManager) -> Tensor:
        stock.zero_grad()
        with context:
            logits = stock(*stock.inputs(batch))
        F.cross_entropy(logits, inputs[1], label_smoothing=model.settings.model.decoder.label_smoothing).backward()
        return torch.cat([part.grad.flatten() for name, _ in model.named_parameters() for part in counterparts[name]])

    exact, found = stock_gradient(nullcontext()), {"stock": stock_gradient(hardware.autocast())}
    loss = model.eval()(inputs).mean()
    found["ours"] = torch.cat([part.flatten() for part in torch.autograd.grad(loss, list(model.parameters()))])
    return {side: ((gradient - exact).norm() / exact.norm()).item() for side, gradient in found.items()}


def differences(model: SToKE, batch: Batch, device: str) -> dict[str, float]:
    """The largest gaps between the fast path and the stock one, in float32 and without dropout.

    `batch` compares each query scored alone with the same query in the batch.
    """
    hardware = Hardware.choose(device, "float32")
    stock = StockModel(model).to(hardware.device).eval()
    model.place(hardware, [])
    ours, theirs = model.logits(batch), stock(*stock.inputs(batch))
    alone = torch.cat([model.logits(batch.take(row)) for row in torch.arange(len(batch))[:, None].numpy()])
    inputs = hardware.move(model.training_inputs(batch, None, None))
    F.cross_entropy(theirs, inputs[1], label_smoothing=model.settings.model.decoder.label_smoothing).backward()
    model.eval()(inputs).mean().backward()
    counterparts = stock.counterparts()
    gradients = max(
        (parameter.grad - torch.cat([part.grad for part in counterparts[name]])).abs().max().item()
        for name, parameter in model.named_parameters()
    )
    model.zero_grad()
    return {
        "logits": (ours - theirs).abs().max().item(),
        "gradients": gradients,
        "batch": (ours - alone).abs().max().item(),
    }
