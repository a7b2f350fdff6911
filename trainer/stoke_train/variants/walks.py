"""The ranker of intervals: the forecaster's network over the candidates of walks, with weights for each relation.

Shapes: B queries, S slots.
"""

from torch import Tensor, nn

from stoke_train.config.families import ForecastFamily
from stoke_train.variants.forecaster.inputs import ForecastInputs
from stoke_train.variants.forecaster.model import Forecaster, Network


class NetworkByRelation(Network):
    """Which walks lead to an answer differs from relation to relation: a spouse is not found as a club is."""

    def __init__(self, settings: ForecastFamily, num_relations: int) -> None:
        super().__init__(settings)
        self.relation = nn.Embedding(2 * num_relations, settings.head_size)
        nn.init.normal_(self.relation.weight, std=0.5)

    def read_query(self, inputs: ForecastInputs, query_features: Tensor) -> Tensor:
        query: Tensor = super().read_query(inputs, query_features) + self.relation(inputs.relation)
        return query


class WalkRanker(Forecaster):
    takes_new_relations = False
    judges_without_memory = True  # It holds nothing per entity.
    standardised_on = 1024  # Each has several times a forecast's candidates.

    def new_member(self) -> Network:
        return NetworkByRelation(self.settings.model, self.manifest.num_relations)
