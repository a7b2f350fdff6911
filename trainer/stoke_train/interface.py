"""What the loop, the evaluator and the predictor know of a model. B queries, E entities."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from stoke_common.arrays import Bools, Ints
from stoke_common.facts import Facts
from stoke_prep.shards import Batch, Catalog, RowSource
from stoke_train.config.families import RANDOM
from stoke_train.config.settings import Settings
from stoke_train.runtime.hardware import Hardware
from stoke_train.runtime.memory import encoder_bytes

_SCORES_PER_BATCH = 1 << 26
_WORKING_BYTES = 2 << 30


class Scores(NamedTuple):
    logits: Tensor  # [B, E] in float32, on the device
    choices: Tensor  # [B, N]: the logits that share the probability; without "someone else", the same
    someone_else: Tensor | None = None  # [B]: its logit, which is among the choices

    def probability(self, logits: Tensor) -> Tensor:
        """Return the probability of some of the logits, [B, K]."""
        return (logits - self.choices.logsumexp(1, keepdim=True)).exp()


class Model(nn.Module, ABC):
    """Each model is a subclass, which `loading.py` chooses. It has the abstract methods, and may refine others."""

    # Whether a step's kernels follow from the shapes of its inputs, and those are few. A GPU then replays them.
    replayable = False
    # Whether it has an `encoder`, to which --precision and --compile apply.
    has_layers = False
    # Whether it can score names that its data did not have. One that takes new relations holds nothing per name.
    takes_new_entities = False
    takes_new_relations = False
    # Whether a step may leave some weights without a gradient.
    may_skip_weights = False
    # Whether it chooses among a row's candidates and "someone else", and not among all entities.
    has_someone_else = False
    # Whether, in a forecast, entities without a past tie below all others. Their vectors would tell who is yet to come.
    hides_newcomers = False
    # Whether `judge` leaves out all that may have learned the train facts by heart.
    judges_without_memory = False

    def __init__(self, settings: Settings, catalog: Catalog) -> None:
        super().__init__()
        self.settings = settings
        self.catalog = catalog
        self.manifest = catalog.manifest
        self.hardware = Hardware(torch.device("cpu"))
        self.temperature = 1.0  # the calibration, which is fitted on valid and changes no rank
        self._newcomers: Newcomers | None = None

    @property
    def starts_trained(self) -> bool:
        """Return whether its first weights are worth ranking. Training must then beat them on valid."""
        return self.settings.run.start != RANDOM

    @property
    def cpu_threads(self) -> int:
        """Return into how many threads its work on a CPU falls. Torch then gets a share of the cores for each."""
        return 1

    def start(self, shards: RowSource) -> None:
        """Set the weights that a new run does not leave as they were made."""

    def place(self, hardware: Hardware, facts: Iterable[Facts]) -> Self:
        """Move to the device, and take in the facts that queries may see, if it reads more than their trees."""
        self.hardware = hardware
        if self.hides_newcomers and self.manifest.visibility.sees_only_the_past:
            self._newcomers = Newcomers(facts, self.manifest.num_entities)
        return self.to(hardware.device)

    @abstractmethod
    def training_inputs(self, batch: Batch, left_out: Facts | None, rng: np.random.Generator) -> Any:
        """Return host tensors for `forward`, nested in tuples. `left_out` is as in `RowBuilder.build`."""

    @abstractmethod
    def forward(self, inputs: Any) -> Tensor:
        """Return [B]: each query's loss."""

    @abstractmethod
    def score(self, batch: Batch, left_out: Facts | None) -> Tensor:
        """Return [B, E]: logits in float32, on the device. They may not depend on the batch's answers."""

    @abstractmethod
    def vectors(self) -> tuple[Tensor, Tensor]:
        """Return the vectors to export: a row for each entity, and one for each relation and then each inverse."""

    @abstractmethod
    def rate_and_decay(self, name: str, decay: float) -> tuple[float, float]:
        """Return the peak rate and the weight decay of a parameter, whose decay would otherwise be `decay`."""

    def word_rows(self) -> dict[str, list[str]]:
        """Return, by name, the weights that have a row for each of some words, with those words."""
        return {}

    def bytes_per_query(self, tokens: int, training: bool) -> int:
        """Return about what a tree of this length costs in memory, where that matters."""
        return encoder_bytes(self.settings.model.encoder, tokens, training) if self.has_layers else 0

    def ranking_order(self, batch: Batch) -> Ints:
        """Return [B]: a key by which queries are sorted into batches. Trees of like length need less padding."""
        return batch.lengths if self.has_layers else batch.time

    def compile_layers(self) -> None:
        """Do what --compile asks."""
        if self.has_layers:
            self.get_submodule("encoder").compile(dynamic=True)  # token counts change with every batch
            self.replayable = False

    def attention(self, tree: Batch) -> list[Tensor]:
        """Return, for one tree, each layer's attention from token to token, averaged over its heads."""
        return []

    def outputs_on(self, trees: Batch) -> dict[str, Tensor]:
        """Return, by name, what it computes from these trees alone. A run knows its code by those, if any."""
        return {}

    @torch.no_grad()
    def logits(self, batch: Batch, left_out: Facts | None = None) -> Tensor:
        """Do as `score`, for any number of queries that `most_queries` allows, however long their trees."""
        if self.training:
            self.eval()
        size = max(1, _WORKING_BYTES // max(1, self.bytes_per_query(int(batch.lengths.max()), training=False)))
        if size >= len(batch):
            return self._without_newcomers(self.score(batch, left_out), batch)
        parts = np.split(np.arange(len(batch)), range(size, len(batch), size))
        logits = []
        for rows in parts:
            left_out_of_part = None if left_out is None else left_out[rows]
            logits.append(self.score(batch.take(rows), left_out_of_part))
        return self._without_newcomers(torch.cat(logits), batch)

    def _without_newcomers(self, logits: Tensor, batch: Batch) -> Tensor:
        if self._newcomers is None:
            return logits
        is_new = self.hardware.move(torch.from_numpy(self._newcomers.after(self.manifest.visibility.cut(batch.time))))
        lowest = logits.masked_fill(is_new, 0).amin(1, keepdim=True)
        return torch.where(is_new, lowest - 1, logits)

    def scores(self, batch: Batch, left_out: Facts | None, temperature: float) -> Scores:
        logits = self.logits(batch, left_out)
        if temperature != 1:
            logits = logits / temperature
        return Scores(logits, logits)

    def judge(self, batch: Batch, left_out: Facts | None) -> Tensor:
        """Return [B]: the log-probability of the choice that is each query's answer, which may be "someone else".

        A family may estimate it, or leave out what memorises.
        """
        logits, choices, _ = self.scores(batch, left_out, self.temperature)
        answer = torch.tensor(batch.answer, dtype=torch.long, device=logits.device)
        return logits.gather(1, answer[:, None])[:, 0] - choices.logsumexp(1)

    @property
    def most_queries(self) -> int:
        """Return how many queries' logits to hold at once."""
        return max(1, _SCORES_PER_BATCH // self.manifest.num_entities)


class Newcomers:
    def __init__(self, facts: Iterable[Facts], num_entities: int) -> None:
        self._first_step = np.full(num_entities, np.iinfo(np.int32).max)
        for chunk in facts:
            np.minimum.at(self._first_step, chunk.subject, chunk.time)
            np.minimum.at(self._first_step, chunk.object, chunk.time)

    def after(self, cut: Ints) -> Bools:
        """Return [queries, entities]: whether the entity has no fact up to the query's cut."""
        return self._first_step > cut[:, None]
