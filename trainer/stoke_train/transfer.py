"""Carrying weights over to a model of another graph. Rows that stand for an entity or a relation go by its name."""

import copy
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from stoke_prep.shards import FIRST_ENTITY, Catalog, StokeError
from stoke_train.interface import Model

_Labels = Sequence[Hashable]
# No width of a network is likely to have these sizes.
_PROBE_ENTITIES = 1009
_PROBE_RELATIONS = 101


@torch.no_grad()
def copy_weights(source: Model, target: Model, make: Callable[[Catalog], Model], draw_new_rows: bool) -> None:
    """Copy the source's weights into the target. `make` gives a model of their kind for any catalog.

    Rows that the source lacks are zeros or, with `draw_new_rows`, random with the mean and the spread of its rows.
    """
    stored = source.state_dict()
    weights = target.state_dict()
    has_same_entities = source.catalog.entities == target.catalog.entities
    has_same_relations = source.catalog.relations == target.catalog.relations
    by_name = {} if has_same_entities and has_same_relations else _axes_of_names(target, make)
    of_source = _layouts(source.catalog)
    of_target = _layouts(target.catalog)
    words = source.word_rows()
    for name, wanted in weights.items():
        value = stored.get(name)
        if value is None or value.ndim != wanted.ndim:
            raise StokeError(f"The model to start from has no {name} like this one's. Give its class as it was.")
        for axis, size in enumerate(wanted.shape):
            labels: tuple[_Labels, _Labels]
            if axis == 0 and name in words:
                labels = words[name], target.word_rows()[name]
            elif layout := by_name.get((name, axis)):
                labels = of_source[layout], of_target[layout]
            else:  # such as a table of positions, which is longer for longer trees
                labels = range(value.shape[axis]), range(size)
            value = _rearranged(value, axis, *labels, draw_new_rows)
        weights[name] = value
    target.load_state_dict(weights)
    target.temperature = source.temperature


def _layouts(catalog: Catalog) -> dict[str, _Labels]:
    """Return the ways in which a table can have a row for each name."""
    special = list(range(FIRST_ENTITY))
    entities = list(catalog.entities)
    both = [(name, is_inverse) for is_inverse in (False, True) for name in catalog.relations]
    return {
        "entities": entities,
        "relations": catalog.relations,
        "relations and inverses": both,
        "entities' tokens": [*special, *entities],
        "tokens": [*special, *entities, *both],
    }


def _axes_of_names(model: Model, make: Callable[[Catalog], Model]) -> dict[tuple[str, int], str]:
    """Return the layout of each axis of a weight that has one.

    A model of another number of names shows which those are.
    """
    probe = copy.copy(model.catalog)
    probe.entities = list(map(str, range(_PROBE_ENTITIES)))
    probe.relations = list(map(str, range(_PROBE_RELATIONS)))
    probe.manifest = replace(model.manifest, num_entities=_PROBE_ENTITIES, num_relations=_PROBE_RELATIONS)
    with torch.random.fork_rng([]):
        probed = make(probe).state_dict()
    real = _layouts(model.catalog)
    axes = {}
    layouts = {(len(labels), len(real[layout])): layout for layout, labels in _layouts(probe).items()}
    for name, weight in model.state_dict().items():
        for axis, sizes in enumerate(zip(probed[name].shape, weight.shape, strict=True)):
            if sizes in layouts:
                axes[name, axis] = layouts[sizes]
            elif sizes[0] != sizes[1] and name not in model.word_rows():
                raise StokeError(
                    f"The weight {name} grows with the graph, but we cannot tell which name each of its rows stands "
                    "for. Give it a row for each entity, relation or token."
                )
    return axes


def _rearranged(value: Tensor, axis: int, stored: _Labels, wanted: _Labels, draw_new_rows: bool) -> Tensor:
    if stored == wanted:
        return value
    place = {label: i for i, label in enumerate(stored)}
    rows = value.movedim(axis, 0)
    index = torch.tensor([place.get(label, -1) for label in wanted], dtype=torch.long)
    taken = rows[index]
    is_new = index < 0
    taken[is_new] = 0
    if draw_new_rows and rows.is_floating_point():
        taken[is_new] = rows.mean(0) + rows.std(0, correction=0) * torch.randn_like(taken[is_new])
    return taken.movedim(0, axis)
