"""The Numba kernels that choose a forecast's candidates and work out their features.

A query reads a bounded part of its past, always in whole layers, and equal scores are kept or dropped together: so its
cost does not grow with its subject's history, and no id decides anything. Queries are as in `kernels`. The *pool* holds
every entity that a query meets on its way.

They share one file because Numba's cache notices a change to no other, not even to the constants imported here.
"""

import math
from collections import namedtuple
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from stoke_common.arrays import Floats, Ints
from stoke_prep.trees.affinity import CONTINUED, FACTS, FOLLOWED, FOLLOWING, FOLLOWING_SOON, MET_BEFORE
from stoke_prep.trees.compiling import kernel
from stoke_prep.trees.features import FEATURES, QUERY_FEATURES, TURNS
from stoke_prep.trees.index import Timeline
from stoke_prep.trees.past import OLDEST, Past

_Doubles = NDArray[np.float64]
_int = cast(Callable[[Any], int], np.int64)  # Numba would compile a callee again for each literal argument

# How many facts are read: of the subject, of it with the query's relation, of a via, of the relation, of a candidate.
OF_SUBJECT, OF_ASKED, OF_VIA, OF_RELATION, OF_CANDIDATE = 1024, 512, 192, 384, 32
CROWD = 2048  # a layer with more facts than this, or than 16 times what is to be read, is passed over
VIAS, SHORTLIST, CANDIDATES = 12, 128, 64  # ties may add half as many again
MOST = CANDIDATES * 3 // 2 + CROWD  # the last answers are candidates too
POOL = OF_SUBJECT + OF_ASKED + OF_RELATION + 3 * CROWD + VIAS * 3 // 2 * (OF_VIA + 2 * CROWD)
MOST_LIFT = 30.0

_OBJECT, _TIME = (1 << 24) - 1, (1 << 32) - 1
_H1, _H4, _H16, _H128, _ALL = range(5)  # see `HALF_LIVES`
_TURN_DECAY = 0.5 ** (np.arange(256)[:, None] / np.array(TURNS))
_FADING = ((1 + np.arange(OLDEST + 1)) * (1 + np.arange(OLDEST + 1) / 32)) ** -0.5
# A feature's byte, by the exponent and first 8 bits of the float32 1 + 32 x. Logarithms would be slow.
_BYTES = (
    np.rint(12 * (np.arange(22)[:, None] + np.log2(1 + np.arange(0.5, 256) / 256)))
    .clip(max=255)
    .astype(np.uint8)
    .ravel()
)

# The pool's columns. Those from _PATHS to _POPULAR are the features of the same names, in order.
_OWN, _BOND, _BOND_RECENT, _ANSWERED, _LAST_ANSWER, _LAST_MET, _LAST_VIA, _PLACE = range(8)
_PATHS, _PATHS_RECENT, _PATHS_AFFINE, _PATHS_SAME, _PATHS_FROM_ANSWERS, _PATHS_VIAS, _TOGETHER, _POPULAR = range(8, 16)
COLUMNS = 16

_F: Any = namedtuple("_F", [name.replace(".", "_") for name in FEATURES])(*range(len(FEATURES)))
_Q: Any = namedtuple("_Q", QUERY_FEATURES)(*range(len(QUERY_FEATURES)))


class Work(NamedTuple):
    """One thread's memory."""

    place: Ints  # [E]: each entity's row in the pool, plus 1; all zero between queries
    entity: Ints  # [POOL]
    pool: _Doubles  # [POOL, COLUMNS]
    scores: Floats  # [POOL]. Rounding to float32 removes the trace of the order in which a sum was taken.
    heap: Floats  # [SHORTLIST]
    lift: _Doubles  # [R2]: how much likelier each relation makes the query's
    prompt: _Doubles  # [R2]: the same, for following soon
    steps: _Doubles  # [OLDEST + 1, 2]: by age, the weight of the subject's and of its vias' layers
    chosen: _Doubles  # [MOST, FEATURES]
    of_query: _Doubles  # [QUERY_FEATURES]


class Rows(NamedTuple):
    """Buffers for a chunk of queries, in Arrow's list layout."""

    offsets: Ints
    candidates: Ints
    features: NDArray[np.uint8]
    query_features: NDArray[np.uint8]


@kernel
def _after(index: Timeline, subject: int, key: int) -> int:
    """The subject's first layer whose key is above `key`."""
    low, high = index.first_layer[subject], index.first_layer[subject + 1]
    while low < high:
        middle = (low + high) >> 1
        if index.key[middle] <= key:
            low = middle + 1
        else:
            high = middle
    return int(low)


@kernel
def _last(index: Timeline, subject: int, base: int, cut: int) -> int:
    """The last layer up to step `cut`, or -1. `base` is `relation << 32`, or 0 in a timeline of all relations."""
    layer = _after(index, subject, base + cut) - 1
    return layer if layer >= index.first_layer[subject] and index.key[layer] >= base else -1


@kernel
def _facts(index: Timeline, layer: int, wanted: int) -> tuple[int, int]:
    first, end = _int(index.first_pair[layer]), _int(index.first_pair[layer + 1])
    return first, end if end - first <= min(CROWD, 16 * wanted) else first


@kernel
def _recent(index: Timeline, subject: int, base: int, cut: int, wanted: int) -> tuple[int, int]:
    """The last layer, and the one before the earliest that it takes to have `wanted` facts."""
    last = layer = _last(index, subject, base, cut)
    while layer >= index.first_layer[subject] and index.key[layer] >= base:
        if index.first_pair[last + 1] - index.first_pair[layer + 1] >= wanted:
            break
        layer -= 1
    return last, layer


@kernel
def _age(index: Timeline, layer: int, cut: int) -> int:
    return int(cut - (index.key[layer] & _TIME))


@kernel
def _fading(age: int) -> float:
    """A weight that never quite forgets."""
    return float(_FADING[age]) if age <= OLDEST else 1 / math.sqrt((1 + age) * (1 + age / 32))


@kernel
def _meet(work: Work, entity: int, size: int) -> tuple[int, int]:
    """The entity's row in the pool, and the pool's new size."""
    if work.place[entity] == 0:
        work.entity[size] = entity
        for column in range(COLUMNS):
            work.pool[size, column] = 0
        size += 1
        work.place[entity] = size
    return _int(work.place[entity] - 1), size


@kernel
def _keep_best(work: Work, size: int, count: int) -> None:
    """Zero all scores but the best `count`. Those that tie with the last stay too, or if they are too many, all go."""
    scores, heap = work.scores, work.heap
    for i in range(count):
        heap[i] = 0
    for i in range(size):
        if scores[i] > heap[0]:
            at = 0
            while 2 * at + 1 < count:
                child = 2 * at + 1 + (2 * at + 2 < count and heap[2 * at + 2] < heap[2 * at + 1])
                if heap[child] >= scores[i]:
                    break
                heap[at], at = heap[child], child
            heap[at] = scores[i]
    tied = 0
    for i in range(size):
        tied += scores[i] >= heap[0]
    for i in range(size):
        if scores[i] < heap[0] or (scores[i] == heap[0] and tied > count * 3 // 2):
            scores[i] = 0


@kernel
def _read_affinity(past: Past, work: Work, relation: int, cut: int) -> float:
    """Fill `work.lift` and `work.prompt`, and return the relation's share of all facts."""
    counts = past.affinity
    count = np.searchsorted(counts.steps, cut, side="right")
    table, lift, out = counts.statistics[count], work.lift, work.of_query
    following = table[relation, FOLLOWING] / (table[-1, FOLLOWING] + 1)
    soon = table[relation, FOLLOWING_SOON] / (table[-1, FACTS] + 1)
    for other in range(len(lift)):
        work.prompt[other] = 0.5 / (0.5 + soon * table[other, FACTS])
        lift[other] = 0.5 / (0.5 + following * table[other, FOLLOWED])
    at = np.searchsorted(counts.key, count << 32 | relation << 16)
    while at < len(counts.key) and counts.key[at] >> 16 == count << 16 | relation:
        other = counts.key[at] & 0xFFFF
        lift[other] = min(MOST_LIFT, lift[other] * (1 + 2 * counts.followed[at, 0]))
        work.prompt[other] = min(MOST_LIFT, work.prompt[other] * (1 + 2 * counts.followed[at, 1]))
        at += 1
    share = (table[relation, FACTS] + 1) / (table[-1, FACTS] + 2)
    out[_Q.relation_share], out[_Q.relation_lift] = 100 * share, lift[relation]
    out[_Q.relation_met_before] = (table[relation, MET_BEFORE] + 1) / (
        table[relation, FACTS] - table[relation, MET_BEFORE] + 1
    )
    out[_Q.relation_continued] = (table[relation, CONTINUED] + 0.1) / (
        table[relation, FACTS] - table[relation, CONTINUED] + 1
    )
    return float(share)


@kernel
def _is_left_out(query: Ints, pair: int, when: int, size: int) -> bool:
    if when != query[5] or query[3] < 0 or pair & _OBJECT != query[4]:
        return False
    return bool(pair >> 24 == query[3] or (query[4] == query[0] and pair >> 24 == (query[3] + size // 2) % size))


@kernel
def _meet_partners(past: Past, work: Work, query: Ints, cut: int) -> int:
    """Start the pool with the objects of the subject's facts."""
    pool, size, index = work.pool, _int(0), past.by_time
    last, stop = _recent(index, query[0], _int(0), cut, _int(OF_SUBJECT))
    for layer in range(last, stop, -1):
        age = _age(index, layer, cut)
        fading, recent = _fading(age), past.decay[min(age, OLDEST), _H4]
        work.steps[min(age, OLDEST), 0] += _fading(last - layer)
        first, end = _facts(index, layer, _int(OF_SUBJECT))
        for pair in index.pair[first:end]:
            if not _is_left_out(query, pair, cut - age, len(work.lift)):
                at, size = _meet(work, pair & _OBJECT, size)
                pool[at, _OWN] += fading * (0.3 + work.lift[pair >> 24])
                if pool[at, _BOND] == 0:
                    pool[at, _LAST_MET] = age + 1
                pool[at, _BOND] += fading
                pool[at, _BOND_RECENT] += recent
    work.of_query[_Q.partners], index = size, past.by_relation
    last, stop = _recent(index, query[0], query[1] << 32, cut, _int(OF_ASKED))
    for layer in range(last, stop, -1):
        first, end = _facts(index, layer, _int(OF_ASKED))
        for pair in index.pair[first:end]:
            if not _is_left_out(query, pair, index.key[layer] & _TIME, len(work.lift)):
                at, size = _meet(work, pair & _OBJECT, size)
                work.of_query[_Q.answers] += pool[at, _ANSWERED] == 0
                work.of_query[_Q.last_answers] += layer == last
                pool[at, _ANSWERED] += _fading(last - layer)
                pool[at, _LAST_ANSWER] += layer == last
    return size


@kernel
def _follow_paths(past: Past, work: Work, query: Ints, cut: int, size: int) -> int:
    """Add the partners of the subject's closest partners, which are its *vias*."""
    pool, index, partners, total = work.pool, past.by_time, size, 0.0
    for at in range(size):
        work.scores[at] = (pool[at, _BOND] + pool[at, _ANSWERED] / 2) * (work.entity[at] != query[0])
    _keep_best(work, size, _int(VIAS))
    for at in range(size):
        total += math.sqrt(work.scores[at])
    for via in range(partners):
        if work.scores[via] == 0:
            continue
        last, stop = _recent(index, _int(work.entity[via]), _int(0), cut, _int(OF_VIA))
        mass = 0.0
        for layer in range(last, stop, -1):
            first, end = _facts(index, layer, _int(OF_VIA))
            mass += (end - first) * _fading(_age(index, layer, cut))
        weight = 16 * math.sqrt(work.scores[via]) / total / (1 + mass)
        recent, answered = math.sqrt(pool[via, _BOND_RECENT] / (1 + mass)), pool[via, _ANSWERED] / (1 + mass)
        if pool[via, _LAST_MET]:
            met = _last(index, _int(work.entity[via]), _int(0), cut + 1 - _int(pool[via, _LAST_MET]))
            first, end = _facts(index, met, _int(OF_VIA))
            for pair in index.pair[first:end]:
                if pair & _OBJECT != query[0]:
                    at, size = _meet(work, pair & _OBJECT, size)
                    pool[at, _TOGETHER] += 16 * math.sqrt(work.scores[via]) / total / (end - first)
        for layer in range(last, stop, -1):
            age = _age(index, layer, cut)
            work.steps[min(age, OLDEST), 1] += 16 * math.sqrt(work.scores[via]) / total / math.sqrt(last - stop)
            fading, lately = _fading(age), past.decay[min(age, OLDEST), _H1]
            first, end = _facts(index, layer, _int(OF_VIA))
            for pair in index.pair[first:end]:
                if pair & _OBJECT == query[0]:
                    continue
                at, size = _meet(work, pair & _OBJECT, size)
                pool[at, _PATHS] += weight * fading
                pool[at, _PATHS_RECENT] += recent * lately
                pool[at, _PATHS_AFFINE] += weight * fading * work.lift[pair >> 24]
                pool[at, _PATHS_SAME] += 8 * weight * fading * (pair >> 24 == query[1])
                pool[at, _PATHS_FROM_ANSWERS] += 8 * answered * fading
                pool[at, _PATHS_VIAS] += pool[at, _LAST_VIA] != via + 1
                pool[at, _LAST_VIA] = via + 1
    return size


@kernel
def _meet_popular(past: Past, work: Work, relation: int, cut: int, size: int) -> int:
    """Add the relation's latest objects, each with its share of them in per cent."""
    index, total = past.objects, 1.0
    last, stop = _recent(index, relation, _int(0), cut, _int(OF_RELATION))
    for layer in range(last, stop, -1):
        fading = _fading(last - layer)
        for pair in index.pair[index.first_pair[layer] : index.first_pair[layer + 1]]:
            at, size = _meet(work, pair & _OBJECT, size)
            work.of_query[_Q.relation_spread] += work.pool[at, _POPULAR] == 0
            work.pool[at, _POPULAR] += fading * (pair >> 24)
            total += fading * (pair >> 24)
    for at in range(size):
        work.pool[at, _POPULAR] *= 100 / total
    if last >= 0:
        work.of_query[_Q.relation_idle] = 1 + _age(index, last, cut)
    return size


@kernel
def _sums(past: Past, entity: int, relation: int, cut: int, out: _Doubles) -> int:
    """Fill `out` with the entity's decayed facts, with `relation` unless it is -1. Returns 1 + the last's age, or 0."""
    index, sums = (past.by_time, past.time_sums) if relation < 0 else (past.by_relation, past.relation_sums)
    layer = _last(index, entity, max(relation, 0) << 32, cut)
    age = -1 if layer < 0 else _age(index, layer, cut)
    for scale in range(sums.shape[1]):
        out[scale] = 0 if layer < 0 else sums[layer, scale] * past.decay[min(age, OLDEST), scale]
    return age + 1


@kernel
def _choose(past: Past, work: Work, inverse: int, cut: int, size: int, share: float) -> None:
    """Leave a score above 0 to the best by a rough measure, corrected for how well each suits the relation."""
    pool, own, sums = work.pool, 1.0, work.chosen[0]
    for at in range(size):
        pool[at, _OWN] += 4 * pool[at, _ANSWERED]
        own += pool[at, _OWN]
    for at in range(size):
        paths = (
            pool[at, _PATHS] + pool[at, _PATHS_AFFINE] / 2 + pool[at, _PATHS_SAME] / 2 + pool[at, _TOGETHER] / 2
        ) / 16
        work.scores[at] = pool[at, _OWN] / own + 0.2 * paths + 0.001 * pool[at, _POPULAR]
    _keep_best(work, size, _int(SHORTLIST))
    for at in range(size):
        if work.scores[at] > 0:
            _sums(past, _int(work.entity[at]), _int(-1), cut, sums)
            expected = share * sums[_ALL]
            _sums(past, _int(work.entity[at]), inverse, cut, sums)
            work.scores[at] *= math.sqrt((sums[_ALL] + 0.5) / (expected + 0.5))
    _keep_best(work, size, _int(CANDIDATES))


@kernel
def _describe_pairs(past: Past, work: Work, query: Ints, cut: int) -> None:
    """The features that come from the subject's facts with each candidate."""
    index, relations = past.by_time, len(work.lift) // 2
    last, stop = _recent(index, query[0], _int(0), cut, _int(OF_SUBJECT))
    for layer in range(last, stop, -1):
        age = _age(index, layer, cut)
        decay, turn = past.decay[min(age, OLDEST)], _TURN_DECAY[min(last - layer, 255)]
        first, end = _facts(index, layer, _int(OF_SUBJECT))
        for pair in index.pair[first:end]:
            if _is_left_out(query, pair, cut - age, 2 * relations):
                continue
            place = _int(work.pool[work.place[pair & _OBJECT] - 1, _PLACE])
            if place == 0:
                continue
            out, relation = work.chosen[place - 1], pair >> 24
            lift, is_inverse = work.lift[relation], abs(relation - query[1]) == relations
            for scale in range(len(decay)):
                out[_F.pair_1 + scale] += decay[scale]
                out[_F.affine_1 + scale] += decay[scale] * lift
                out[_F.prompt_1 + scale] += decay[scale] * work.prompt[relation]
                out[_F.inverse_1 + scale] += decay[scale] * is_inverse
            for scale in range(len(turn)):
                out[_F.pair_turns_0_5 + scale] += turn[scale]
            out[_F.affine_turns] += turn[1] * lift
            out[_F.best_lift] = max(out[_F.best_lift], lift * _fading(age))
            out[_F.pair_outward] += decay[_H128] * ((relation < relations) == (query[1] < relations))
            if out[_F.pair_age] != age + 1:  # the first of its facts in this layer
                if out[_F.pair_steps_all] < 2:
                    out[_F.pair_idle_before if out[_F.pair_steps_all] else _F.pair_idle] = age + 1
                out[_F.pair_age] = age + 1
                out[_F.pair_steps_16] += decay[_H16]
                out[_F.pair_steps_all] += 1
                out[_F.pair_weekly] += decay[_H16] * ((query[2] - cut + age) % 7 == 0)
    index = past.by_relation
    last, stop = _recent(index, query[0], query[1] << 32, cut, _int(OF_ASKED))
    for layer in range(last, stop, -1):
        age = _age(index, layer, cut)
        decay, turn = past.decay[min(age, OLDEST)], _TURN_DECAY[min(last - layer, 255)]
        first, end = _facts(index, layer, _int(OF_ASKED))
        for pair in index.pair[first:end]:
            if _is_left_out(query, pair, cut - age, 2 * relations):
                continue
            place = _int(work.pool[work.place[pair & _OBJECT] - 1, _PLACE])
            if place == 0:
                continue
            out = work.chosen[place - 1]
            if out[_F.same_all] == 0:
                out[_F.same_idle] = age + 1
            out[_F.same_age] = age + 1
            for scale in range(len(decay)):
                out[_F.same_1 + scale] += decay[scale]
            for scale in range(len(turn)):
                out[_F.same_turns_0_5 + scale] += turn[scale]


@kernel
def _describe_candidate(past: Past, work: Work, query: Ints, cut: int, at: int, out: _Doubles) -> None:
    """The features that come from the candidate's own facts, and from the pool."""
    entity, index, pool, size = _int(work.entity[at]), past.by_time, work.pool, len(work.lift)
    _sums(past, entity, query[1], cut, out[_F.role_1 :])
    out[_F.inverse_role_16], out[_F.inverse_role_all] = out[_F.role_16], out[_F.role_all]
    out[_F.role_idle] = _sums(past, entity, (query[1] + size // 2) % size, cut, out[_F.role_1 :])
    out[_F.active_idle] = _sums(past, entity, _int(-1), cut, out[_F.active_1 :])
    out[_F.active_age] = 1 + _age(index, index.first_layer[entity], cut)
    out[_F.is_subject] = 4 * (entity == query[0])
    for column in range(_PATHS, COLUMNS):
        out[_F.paths + column - _PATHS] = pool[at, column]
    last, stop = _recent(index, entity, _int(0), cut, _int(OF_CANDIDATE))
    mass = 0.5
    for layer in range(last, stop, -1):
        age = _age(index, layer, cut)
        fading = _fading(age)
        if age < OLDEST:
            out[_F.in_step_subject] += 4 * work.steps[age, 0] / (last - stop)
            out[_F.in_step_vias] += work.steps[age, 1] / (last - stop)
        first, end = _facts(index, layer, _int(OF_CANDIDATE))
        for pair in index.pair[first:end]:
            if pair & _OBJECT == query[0]:
                continue
            mass += fading
            out[_F.suits] += fading * work.lift[(pair >> 24) + (size // 2 if pair >> 24 < size // 2 else -size // 2)]
            friend = work.place[pair & _OBJECT] - 1
            if friend >= 0:
                out[_F.friends] += fading * pool[friend, _BOND]
                out[_F.friends_recent] += fading * pool[friend, _BOND_RECENT]
                out[_F.friends_answered] += fading * pool[friend, _ANSWERED]
                out[_F.friends_of_friends] += fading * pool[friend, _PATHS]
                out[_F.friends_together] += fading * pool[friend, _TOGETHER]
    for column in range(_F.friends, _F.suits + 1):
        out[column] *= 4 / mass


@kernel
def _to_bytes(values: _Doubles, out: NDArray[np.uint8]) -> None:
    for i in range(len(values)):
        out[i] = _BYTES[min((np.float32(1 + 32 * values[i]).view(np.int32) >> 15) - (127 << 8), len(_BYTES) - 1)]


@kernel
def fill_candidates(past: Past, queries: Ints, ahead: int, work: Work, rows: Rows) -> int:
    """Fill `rows` for as many of `queries` as it surely has room for, and return that number."""
    for row in range(len(queries)):
        query, start, of_query = queries[row], rows.offsets[row], work.of_query
        if start + MOST > len(rows.candidates):
            return row
        subject, relation, cut = query[0], query[1], max(-1, query[2] + ahead)
        for i in range(len(of_query)):
            of_query[i] = 0
        for age in range(min(cut + 1, OLDEST)):
            work.steps[age, 0] = work.steps[age, 1] = 0
        share = _read_affinity(past, work, relation, cut)
        size = _meet_partners(past, work, query, cut)
        size = _follow_paths(past, work, query, cut, size)
        size = _meet_popular(past, work, relation, cut, size)
        _choose(past, work, (relation + len(work.lift) // 2) % len(work.lift), cut, size, share)
        count = 0
        for at in range(size):
            if work.scores[at] > 0 or work.pool[at, _LAST_ANSWER] > 0:
                for i in range(work.chosen.shape[1]):
                    work.chosen[count, i] = 0
                _describe_candidate(past, work, query, cut, at, work.chosen[count])
                rows.candidates[start + count] = work.entity[at]
                count += 1
                work.pool[at, _PLACE] = count
        _describe_pairs(past, work, query, cut)
        of_query[_Q.candidates] = count
        of_query[_Q.asked_idle] = _sums(past, subject, relation, cut, of_query[_Q.asked_1 :])
        of_query[_Q.subject_idle] = _sums(past, subject, _int(-1), cut, of_query[_Q.subject_1 :])
        if of_query[_Q.subject_idle]:
            of_query[_Q.subject_age] = 1 + _age(past.by_time, past.by_time.first_layer[subject], cut)
        _to_bytes(of_query, rows.query_features[row])
        for i in range(count):
            _to_bytes(work.chosen[i], rows.features[start + i])
        rows.offsets[row + 1] = start + count
        for at in range(size):
            work.place[work.entity[at]] = 0
    return len(queries)
