"""Copy heads side by side, and the counts that they read. B queries, E entities."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from stoke_common.facts import Facts
from stoke_prep.shards import Batch, Catalog
from stoke_train.config.families import CopySettings
from stoke_train.runtime.hardware import Hardware
from stoke_train.runtime.prefetch import in_threads
from stoke_train.variants.copy.counts import FactCounts
from stoke_train.variants.copy.head import CopyHead, cross_entropy
from stoke_train.variants.copy.inputs import CopyInputs, NegativeSample, Slots, sampling_chance

_SCORES_PER_CHUNK = 1 << 19


class Members(nn.ModuleList):
    """Each head has a loss of its own, so that they stay different. All run in float32, since they are small."""

    def __init__(self, settings: CopySettings, catalog: Catalog, context_size: int = 0) -> None:
        names = catalog.entities if settings.names else None
        super().__init__(CopyHead(settings, catalog.manifest, names, context_size) for _ in range(settings.members))
        self._settings = settings
        self._manifest = catalog.manifest

    @property
    def heads(self) -> list[CopyHead]:
        return cast(list[CopyHead], list(self))

    def word_rows(self) -> dict[str, list[str]]:
        """Do as `Model.word_rows`, for a model in which these are called `members`."""
        named = ((i, head.names) for i, head in enumerate(self.heads) if head.names)
        return {f"members.{i}.names.word_table": [*names.vocabulary, ""] for i, names in named}  # the last is spare

    def count(self, facts: Iterable[Facts]) -> None:
        settings = self._settings
        sizes = (self._manifest.num_entities, self._manifest.num_relations)
        self._counts = FactCounts(facts, *sizes, settings.inputs.reaches, keep_facts=settings.dated_paths)
        self._chance = sampling_chance(self._counts, settings.negatives)

    def training_inputs(
        self, batch: Batch, left_out: Facts | None, rng: np.random.Generator
    ) -> tuple[Slots, NegativeSample]:
        candidates = CopyInputs(batch, left_out, self._counts, self._settings.inputs)
        return candidates.slots, candidates.sample(self._chance, rng)

    def loss(self, slots: Slots, sample: NegativeSample, context: Tensor | None = None, threads: int = 1) -> Tensor:
        """Return each query's loss. With a `context`, which all heads learn, there can be only one thread."""
        heads = self.heads
        masks = [head.draw_dropout(len(slots.subject)) for head in heads]
        return side_by_side(lambda i: heads[i].loss(slots, sample, context, masks[i]), heads, threads).mean(0)

    def score(self, batch: Batch, left_out: Facts | None, hardware: Hardware, context: Tensor | None = None) -> Tensor:
        """Return [B, E]: the mean of the heads' logits, computed a chunk of candidates at a time."""
        heads = self.heads
        size = self._manifest.num_entities
        width = max(1, _SCORES_PER_CHUNK // len(batch))
        logits = torch.zeros(len(batch), size, device=hardware.device)
        candidates = CopyInputs(batch, left_out, self._counts, self._settings.inputs)
        slots = hardware.move(candidates.slots)
        tables = [head.entities() for head in heads]
        states = [head.read(slots, table, context) for head, table in zip(heads, tables, strict=True)]
        for first in range(0, size, width):
            outside = hardware.move(candidates.outside(np.arange(first, min(first + width, size))))
            for head, state in zip(heads, states, strict=True):
                logits[:, first : first + width] += head.outside_logits(state, outside)
        logits[slots.row, slots.entity] = torch.stack([state.slot_logits for state in states]).sum(0)
        for table, state in zip(tables, states, strict=True):
            logits.addmm_(state.vector, table.T, alpha=self._settings.entity_weight)
        return logits.div_(len(heads))

    def judge(self, batch: Batch, left_out: Facts | None, hardware: Hardware) -> Tensor:
        """Return [B] by the structural part alone. The entity term has learned the train facts, wrong ones too.

        The softmax's sum is estimated as in training, on one sample for all batches.
        """
        slots, sample = hardware.move(self.training_inputs(batch, left_out, np.random.default_rng(0)))
        states = [head.read(slots, head.entities(), None) for head in self.heads]
        inside = torch.stack([state.slot_logits for state in states]).mean(0)
        outside = [head.outside_logits(state, sample.outside) for head, state in zip(self.heads, states, strict=True)]
        return -cross_entropy(inside, torch.stack(outside).mean(0) + sample.correction, slots.row, sample.answer)

    def rate_and_decay(self, name: str, decay: float) -> tuple[float, float]:
        of_entities = name.endswith(("entity_table", "word_table"))
        return self._settings.head_learning_rate, self._settings.entity_decay if of_entities else decay


class _SideBySide(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, work: Callable[[int], Tensor], owned: list[list[Tensor]], threads: int, *_: Tensor) -> Tensor:
        ctx.owned = owned
        ctx.threads = threads
        ctx.outputs = list(in_threads(torch.enable_grad()(work), range(len(owned)), threads))
        return torch.stack([output.detach() for output in ctx.outputs])

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        def back(i: int) -> tuple[Tensor, ...]:
            return tuple(torch.autograd.grad(ctx.outputs[i], ctx.owned[i], gradients[0][i]))

        per_network = in_threads(back, range(len(ctx.owned)), ctx.threads)
        return None, None, None, *(gradient for of_network in per_network for gradient in of_network)


def side_by_side(work: Callable[[int], Tensor], networks: Sequence[nn.Module], threads: int) -> Tensor:
    """Return `work(i)` for each network, stacked.

    It may draw no random numbers, and learn only its own network's weights.
    """
    if min(threads, len(networks)) == 1 or not torch.is_grad_enabled():
        return torch.stack([work(i) for i in range(len(networks))])
    owned = [list(network.parameters()) for network in networks]
    apply: Callable[..., Tensor] = _SideBySide.apply
    return apply(work, owned, threads, *(weights for of_network in owned for weights in of_network))
