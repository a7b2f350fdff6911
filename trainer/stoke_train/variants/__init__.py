"""What the paper does not have. A run of the paper's own model loads none of it.

- `mini`: changes to the paper's model that let it learn at a laptop's size
- `on_forecasts`: that model on a forecast's shards
- `copy`: the copy head, which is the preset `fast`
- `forecaster`: the preset `fast` on a forecast's shards, and the built-in weights
"""
