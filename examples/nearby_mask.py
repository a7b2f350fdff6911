"""SToKE under another mask: `stoke-train --shards SHARDS --model examples.nearby_mask:Nearby --model-arg reach=3`.

Beside what Eq. 2 allows, the tokens of the query's day see every token within `reach` steps of it.
"""

from stoke_train import SToKE


class Nearby(SToKE):
    def __init__(self, *args, reach=3):
        super().__init__(*args)
        self.reach = reach

    def sees(self, query, key):
        is_nearby = (query.displacement == 0) & (key.displacement.abs() <= self.reach)
        return super().sees(query, key) | is_nearby
