"""SToKE with rotary time: `stoke-train --shards SHARDS --model examples.rotary_time:RotaryTime`.

Each query and key is turned by its fact's time, so attention can depend on how far apart two facts are.
"""

import torch

from stoke_train import SToKE


def turned(vectors, days):
    """Turn each pair of a head's dimensions by the days, at a speed of its own."""
    x, y = vectors.chunk(2, -1)
    speeds = torch.logspace(0, -2, x.shape[-1], device=x.device)
    angles = days[..., None, None] * speeds
    return torch.cat([x * angles.cos() - y * angles.sin(), x * angles.sin() + y * angles.cos()], -1).to(x.dtype)


class RotaryTime(SToKE):
    class Layer(SToKE.Layer):
        def project(self, x, context, queries, keys):
            query, key, value = super().project(x, context, queries, keys)
            return turned(query, queries.displacement), turned(key, keys.displacement), value
