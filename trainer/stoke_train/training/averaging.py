"""A moving average of the weights (Polyak averaging), which is ranked and kept in place of the latest ones."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

_KEY = "average"


class Average:
    """It lives in the optimizer's state, so a checkpoint holds it. With a `share` of 0 there is none."""

    def __init__(self, optimizer: torch.optim.Optimizer, share: float) -> None:
        self._optimizer, self._share = optimizer, share

    @torch.no_grad()
    def update(self, step: int) -> None:
        """After `step`, counted from 0. The average reaches back over about its share of the steps so far."""
        groups = self._optimizer.param_groups if self._share else []
        for parameter in (parameter for group in groups for parameter in group["params"]):
            state = self._optimizer.state[parameter]
            if not state and isinstance(self._optimizer, torch.optim.AdamW):  # it starts a state only where none is
                continue
            if _KEY not in state:
                state[_KEY] = parameter.clone()
            state[_KEY].lerp_(parameter, 1 / (1 + self._share * step))

    @contextmanager
    def in_place(self) -> Iterator[None]:
        """The model has the averaged weights meanwhile."""
        self._swap()
        try:
            yield
        finally:
            self._swap()

    @torch.no_grad()
    def _swap(self) -> None:
        for parameter, state in self._optimizer.state.items():
            if _KEY in state:
                latest = parameter.clone()
                parameter.copy_(state[_KEY])
                state[_KEY] = latest
