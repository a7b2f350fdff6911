"""Tensors that are nested in tuples, lists and dictionaries, as a model's inputs are."""

from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor


def leaves(nested: Any) -> Iterator[Any]:
    """All that is no container, in order."""
    if isinstance(nested, tuple | list | dict):
        for item in nested.values() if isinstance(nested, dict) else nested:
            yield from leaves(item)
    else:
        yield nested


def map_tensors(change: Callable[[Tensor], Tensor], nested: Any) -> Any:
    """The same nesting, with each tensor changed."""
    if isinstance(nested, dict):
        return {key: map_tensors(change, item) for key, item in nested.items()}
    if isinstance(nested, tuple | list):
        items = [map_tensors(change, item) for item in nested]
        return type(nested)(*items) if hasattr(nested, "_fields") else type(nested)(items)
    return change(nested) if isinstance(nested, Tensor) else nested
