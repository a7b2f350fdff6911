"""The forecaster: it scores a query's candidates from their features, and holds nothing per entity or relation.

Shapes: B queries, S slots (see `inputs`), W the most slots of one query, E entities.
"""

import math
import re

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stoke_common.facts import Facts
from stoke_prep.shards import Batch, Catalog, RowSource, StokeError
from stoke_train.config.families import BUILT_IN, ForecastFamily
from stoke_train.config.settings import Settings
from stoke_train.interface import Model, Scores
from stoke_train.variants.forecaster import built_in
from stoke_train.variants.forecaster.inputs import FeatureColumns, ForecastInputs, Target, forecast_inputs, target
from stoke_train.variants.forecaster.whitening import Whitening
from stoke_train.variants.grouped import sum_by


class Network(nn.Module):
    def __init__(self, settings: ForecastFamily) -> None:
        super().__init__()
        width = settings.head_size
        self.query = nn.Sequential(
            nn.Linear(len(settings.query_features), 2 * width), nn.SiLU(), nn.Linear(2 * width, width)
        )
        self.slot = nn.Linear(len(settings.candidate_features), width, bias=False)
        self.attention = nn.Linear(width, 1)
        self.summary = nn.Sequential(
            nn.Linear(2 * width + 1, 2 * width),
            nn.SiLU(),
            nn.Linear(2 * width, 2 * width + 1),
        )
        self.mix = nn.Linear(width, width, bias=False)
        self.logit = nn.Linear(width, 1, bias=False)

    def read_query(self, inputs: ForecastInputs, query_features: Tensor) -> Tensor:
        query: Tensor = self.query(query_features)
        return query

    def forward(self, inputs: ForecastInputs, features: Tensor, query_features: Tensor) -> Tensor:
        """Return [B, W + 1]: each query's slots' logits, then -inf, and last the logit of someone else."""
        size = len(inputs.query_features)
        row = inputs.row
        query = self.read_query(inputs, query_features)
        x = F.silu(self.slot(features) + query.index_select(0, row))
        rough = 2 * self.attention(x).squeeze(1)

        def in_rows(values: Tensor, last: Tensor) -> Tensor:
            rows = values.new_full((size, inputs.widest), -torch.inf).index_put((row, inputs.column), values)
            return torch.cat([rows, last], 1)

        # Each slot is judged again, now against a summary of all its query's slots.
        total = in_rows(rough, query.new_zeros(size, 1)).logsumexp(1, keepdim=True)
        share = rough - total.squeeze(1).index_select(0, row)
        pooled = sum_by(share.exp()[:, None] * x, row, size)
        summary, gate, someone_else = self.summary(torch.cat([pooled, query, total / 4], 1)).split(x.shape[1], 1)
        x = F.silu(self.mix(x) + summary.index_select(0, row))
        second = (x * (self.logit.weight + gate / 8).index_select(0, row)).sum(1)
        return in_rows(share + 2 * second, someone_else)


class Forecaster(Model):
    takes_new_entities = True
    takes_new_relations = True
    has_someone_else = True
    standardised_on = 4096  # train queries

    def __init__(self, settings: Settings, catalog: Catalog) -> None:
        super().__init__(settings, catalog)
        family: ForecastFamily = settings.model
        self._columns = FeatureColumns.find(self.manifest, family.candidate_features, family.query_features)
        self.members = nn.ModuleList(self.new_member() for _ in range(family.members))
        self.of_slots = Whitening(len(family.candidate_features))
        self.of_queries = Whitening(len(family.query_features))

    def new_member(self) -> Network:
        return Network(self.settings.model)

    def start(self, shards: RowSource) -> None:
        if self.settings.run.start == BUILT_IN:
            weights = built_in.with_id(self.settings.model.built_in_id).weights("ranker")
            count = built_in.RANKER_SHAPE["members"]

            def source(name: str) -> str:
                """Return the built-in weight that one of its own starts from.

                Members past the built-in ones start as those do, in turn.
                """
                return re.sub(r"(?<=^members\.)\d+", lambda member: str(int(member[0]) % count), name)

            self.load_state_dict({name: weights[source(name)] for name in self.state_dict()})
        else:
            sample = next(shards.batches("train", self.standardised_on))
            self.standardise(sample, floor=0.02 + 200 / shards.manifest.rows("train"))

    def standardise(self, sample: Batch, floor: float) -> None:
        inputs = forecast_inputs(sample, self._columns)
        self.of_slots.fit(inputs.features, floor)
        self.of_queries.fit(inputs.query_features, floor)

    def _logits_of_members(self, inputs: ForecastInputs) -> Tensor:
        """Return each member's logits, as [members, B, W + 1]."""
        features = self.of_slots(inputs.features)
        # Without noise, a query's features give away its subject and its day, which the network then learns by heart.
        noise = self.settings.model.head_dropout if self.training else 0.0
        return torch.stack(
            [member(inputs, features, self.of_queries(inputs.query_features, noise)) for member in self.members]
        )

    def training_inputs(
        self, batch: Batch, left_out: Facts | None, rng: np.random.Generator
    ) -> tuple[ForecastInputs, Target]:
        inputs = forecast_inputs(batch, self._columns)
        return inputs, target(batch, inputs)

    def forward(self, inputs: tuple[ForecastInputs, Target]) -> Tensor:
        """Return each member's own cross-entropy, without the query's other true answers.

        N answers to one question are one burst rather than N observations, so they may weigh less than N.
        """
        slots, (column, is_other, answers) = inputs
        logits = self._logits_of_members(slots)
        hidden = is_other.new_zeros(logits.shape[1:]).index_put_((slots.row, slots.column), is_other)
        logits = logits.masked_fill(hidden, -torch.inf)
        losses = logits.logsumexp(2) - logits[:, torch.arange(len(column), device=column.device), column]
        weighted: Tensor = losses.mean(0) * answers**-self.settings.model.burst_damping
        return weighted

    @torch.no_grad()
    def scores(self, batch: Batch, left_out: Facts | None, temperature: float) -> Scores:
        """Return the scores of all entities.

        Entities outside the candidates tie below them, and together have at most someone else's share.
        """
        inputs = self.hardware.move(forecast_inputs(batch, self._columns))
        size = self.manifest.num_entities
        self.eval()
        choices = self._logits_of_members(inputs).log_softmax(2).mean(0) / temperature
        someone_else = choices[:, -1]
        least_choice = choices.nan_to_num(torch.nan, neginf=0).amin(1)
        rest = torch.minimum(someone_else - math.log(size), least_choice - 1)
        logits = rest[:, None].expand(-1, size).contiguous()
        logits[inputs.row, inputs.entity] = choices[inputs.row, inputs.column]
        return Scores(logits, choices, someone_else)

    def score(self, batch: Batch, left_out: Facts | None) -> Tensor:
        return self.scores(batch, left_out, 1.0).logits

    def judge(self, batch: Batch, left_out: Facts | None) -> Tensor:
        scores = self.scores(batch, left_out, self.temperature)
        assert scores.someone_else is not None
        answer, is_candidate = self.hardware.move(
            (torch.tensor(batch.answer, dtype=torch.long), torch.from_numpy(batch.answer_in_candidates()))
        )
        chosen = torch.where(is_candidate, scores.logits.gather(1, answer[:, None])[:, 0], scores.someone_else)
        return chosen - scores.choices.logsumexp(1)

    def vectors(self) -> tuple[Tensor, Tensor]:
        raise StokeError("This model holds no vectors, which is why it takes new entities. --preset mini has them.")

    def rate_and_decay(self, name: str, decay: float) -> tuple[float, float]:
        return self.settings.model.head_learning_rate, decay
