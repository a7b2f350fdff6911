"""From batches to a model's inputs and logits. Training, ranking and prediction all come through here."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from stoke_prep.shards import Batch, Manifest
from stoke_prep.shards.batch import Ints
from stoke_train.hardware import Hardware
from stoke_train.model.candidates import Candidates, sampling_chance
from stoke_train.model.counts import Counts, Floats
from stoke_train.model.packing import Packed, in_groups, in_rows
from stoke_train.model.stoke import Inputs, Model
from stoke_train.settings import Settings

_SCORES_PER_CHUNK = 1 << 19
_SCORES_PER_BATCH = 1 << 26


class Scorer:
    """A model, its hardware and the facts it may count. `facts` is read only if the model has a copy head."""

    def __init__(
        self, model: Model, settings: Settings, manifest: Manifest, facts: Iterable[Ints], hardware: Hardware
    ) -> None:
        self.model, self.settings, self.manifest, self.hardware = (
            model.to(hardware.device),
            settings,
            manifest,
            hardware,
        )
        self._cores = torch.get_num_threads()
        sizes = manifest.num_entities, manifest.num_relations
        self._counts = Counts(facts, *sizes, keep_facts=settings.dated_paths) if model.heads else None

    @property
    def most_queries(self) -> int:
        """How many queries' logits to hold at once."""
        return max(1, _SCORES_PER_BATCH // self.manifest.num_entities)

    def pack(self, batch: Batch, rows: bool | None = None) -> Packed | None:
        settings = self.settings
        if not settings.layers:
            return None
        return (in_rows if (self.hardware.cuda if rows is None else rows) else in_groups)(
            batch,
            settings.layers,
            full_attention=settings.full_attention,
            absolute_positions=settings.absolute_positions,
        )

    @cached_property
    def _chance(self) -> Floats:
        assert self._counts is not None
        return sampling_chance(self._counts, self.settings.negatives)

    def training_inputs(self, batch: Batch, step: int) -> Inputs:
        """Host tensors for a batch of train rows. The sampled candidates depend on the seed and `step` alone."""
        slots = sample = None
        if self._counts is not None:
            own = np.stack([batch.subject, batch.relation, batch.answer, batch.time], axis=1)
            candidates = Candidates(batch, own, self._counts)
            slots = candidates.slots
            sample = candidates.sample(self._chance, np.random.default_rng([self.settings.seed, step, 2]))
        return self.hardware.pin(Inputs(self.pack(batch), slots, sample, torch.tensor(batch.answer, dtype=torch.long)))

    @torch.no_grad()
    def logits(self, batch: Batch, without: Ints | None = None) -> Tensor:
        """[B, E] in float32, on the device, computed a chunk of candidates at a time.

        `without` names the fact that each tree was built without, as in `TreeBuilder.build`.
        """
        model, hardware, size = self.model.eval(), self.hardware, self.manifest.num_entities
        width = max(1, _SCORES_PER_CHUNK // len(batch))
        chunks = [slice(first, min(first + width, size)) for first in range(0, size, width)]
        logits = torch.zeros(len(batch), size, device=hardware.device)
        with hardware.autocast():
            state = model.encode(hardware.move(self.pack(batch)))
        if model.decoder is not None:
            for chunk in chunks:
                logits[:, chunk] = model.decoder(state, chunk)
            return logits
        assert self._counts is not None
        candidates = Candidates(batch, without, self._counts)
        slots = hardware.move(candidates.slots)
        tables = [head.entities() for head in model.heads]
        readings = [head.read(slots, table, state) for head, table in zip(model.heads, tables, strict=True)]
        for chunk in chunks:
            outside = hardware.move(candidates.outside(np.arange(chunk.start, chunk.stop)))
            for head, reading in zip(model.heads, readings, strict=True):
                logits[:, chunk] += head.outside_logits(reading, outside)
        logits[slots.row, slots.entity] = torch.stack([reading.slot_logits for reading in readings]).sum(0)
        for table, reading in zip(tables, readings, strict=True):
            logits.addmm_(reading.vector, table.T, alpha=self.settings.entity_weight)
        return logits.div_(len(readings))

    @contextmanager
    def threads(self) -> Iterator[int]:
        """Share the CPU out, and yield how many batches to rank at once.

        Without an encoder, about half the work is NumPy's, on one core a batch. Torch then does best on half the cores.
        """
        before = torch.get_num_threads()
        halved = not self.settings.layers and not self.hardware.cuda and self._cores > 1
        torch.set_num_threads(self._cores // 2 if halved else before)
        try:
            yield 2 if halved else 1
        finally:
            torch.set_num_threads(before)
