"""What the paper does not have. A run of the paper's own model loads none of it.

- `mini`: the parts that let the paper's model learn at a laptop's size
- `copy`: the copy head, which is the preset `fast`
- `forecaster`: the preset `fast` on a forecast's shards, and the built-in weights
- `walks`: the preset `fast` on shards of intervals
"""
