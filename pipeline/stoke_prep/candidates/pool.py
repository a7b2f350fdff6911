"""The kernels that keep the pool of a query. Equal scores stay or go together, so no id decides anything."""

from stoke_common.arrays import Doubles
from stoke_prep.candidates.workspace import NOTES_PER_ENTITY, NOWHERE, TIES_MAY_ADD, Workspace
from stoke_prep.indexing.compiling import kernel


@kernel
def clear(values: Doubles) -> None:
    for i in range(len(values)):
        values[i] = 0


@kernel
def add_to_pool(work: Workspace, entity: int, size: int) -> tuple[int, int]:
    """Return the entity's place in the pool, and the pool's new size."""
    is_new = work.place_in_pool[entity] == NOWHERE  # no branch depends on it, since a processor would guess it wrong
    place = size if is_new else int(work.place_in_pool[entity])
    work.place_in_pool[entity] = place
    work.entity[size] = entity
    return place, size + is_new


@kernel
def empty_pool(work: Workspace, size: int) -> None:
    for place in range(size):
        work.place_in_pool[work.entity[place]] = NOWHERE
    clear(work.note_values[: size * NOTES_PER_ENTITY])


@kernel
def choose_scored(work: Workspace, size: int) -> int:
    """List in `work.chosen` the places that have a score above 0, and return their number."""
    count = 0
    for place in range(size):
        work.chosen[count] = place
        count += work.scores[place] > 0
    return count


@kernel
def keep_best(work: Workspace, size: int, count: int) -> None:
    """Zero all scores but the best `count`. Those that tie with the last stay too, or if they are too many, all go."""
    scores = work.scores
    heap = work.heap  # the heap holds the best so far, with the least of them at its root
    for i in range(count):
        heap[i] = 0
    for place in range(size):
        if scores[place] > heap[0]:
            at = 0
            while 2 * at + 1 < count:
                child = 2 * at + 1
                if child + 1 < count and heap[child + 1] < heap[child]:
                    child += 1
                if heap[child] >= scores[place]:
                    break
                heap[at] = heap[child]
                at = child
            heap[at] = scores[place]
    least = heap[0]
    kept_with_ties = 0
    for place in range(size):
        if scores[place] >= least:
            kept_with_ties += 1
    ties_go = kept_with_ties > count * (1 + TIES_MAY_ADD)
    for place in range(size):
        if scores[place] < least or (scores[place] == least and ties_go):
            scores[place] = 0
