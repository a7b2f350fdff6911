"""`evaluate_scores`: any system's answers, ranked by our evaluator."""

from dataclasses import replace

import numpy as np

from stoke_apps.options import ScoreOptions
from stoke_apps.scoring.score_files import ScoredAnswers, read_scores
from stoke_common.arrays import Doubles, Ints, find_sorted, offsets_of, ranges, slices
from stoke_common.console import StokeError, counted, log
from stoke_common.facts import Queries
from stoke_common.options import optional_whole, takes
from stoke_common.packed_ids import fact_hashes
from stoke_common.true_answers import Lists, question_hashes
from stoke_prep.shards import Batch
from stoke_read.sources import locate
from stoke_train.evaluation.baselines import check_room_for_baselines
from stoke_train.evaluation.breakdown import RankedQueries
from stoke_train.evaluation.evaluate import open_rows, queries_of_rows, sample, verify_split
from stoke_train.evaluation.protocol import RankingProtocol
from stoke_train.evaluation.ranking import Ranking
from stoke_train.evaluation.ranks import ListedStandings

_SCORES_AT_ONCE = 1 << 22
_UNASKED = -1


@takes(ScoreOptions)
def evaluate_scores(options: ScoreOptions) -> Ranking:
    """Rank a split by any system's answers. This is `stoke-eval --scores`.

    Rows are matched by their question, in any order. Entities that are not listed tie below those that are, and names
    that are not in the graph keep their places. If questions are lacking, the metrics have `sampled_from`.
    """
    split = options.split
    limit = optional_whole("--eval-limit", options.eval_limit, 1)
    data = open_rows(options.shards)
    verify_split(data, split)
    source = locate(options.scores)
    asked = RankingProtocol.asked(data, split, options.filter, options.protocol, options.negatives)
    asked = replace(asked, input_files=(*asked.input_files, *source.paths))
    if not options.no_baselines:
        check_room_for_baselines(data, "--no-baselines ranks the scores alone.")
    answers = read_scores(source, data, options.reading)

    every_row = asked.rows(data, split)
    queries = queries_of_rows(data, split, every_row)
    list_of_query = _lists_of(queries, answers)
    rows = np.intersect1d(sample(every_row, limit), every_row[list_of_query != _UNASKED])
    if not len(rows):
        raise StokeError(
            f"None of the {counted(len(answers.queries), 'question')} in {source.title} is among the {split} queries "
            f"of {data.folder}{' in this sample' if limit else ''}. Check --split, --shards and the times."
        )
    _warn_of_mismatch(source.title, split, queries, list_of_query, answers)
    if not data.manifest.visibility.sees_only_the_past:
        _warn_if_seen(source.title, split, queries, answers)

    ranks = []
    ranked_queries = []
    longest_list = max(1, int(np.diff(answers.listed.offsets).max()))
    for group in data.select(split, rows):
        ranked_queries.append(RankedQueries.of(group))
        for part in slices(len(group), max(1, _SCORES_AT_ONCE // longest_list)):
            batch = group.take(np.arange(len(group))[part])
            ranks.append(_ranks(batch, answers, asked, data.manifest.num_entities))
    unanswered = int(np.count_nonzero(list_of_query == _UNASKED))
    return Ranking(np.concatenate(ranks), RankedQueries.concatenate(ranked_queries), data, split, asked, {}, unanswered)


def _lists_of(queries: Queries, answers: ScoredAnswers) -> Ints:
    """Return the number of each query's list, or _UNASKED."""
    of_lists = question_hashes(answers.queries.as_facts(), ["object"])
    order = np.argsort(of_lists)
    place, is_asked = find_sorted(of_lists[order], question_hashes(queries.as_facts(), ["object"]))
    return np.where(is_asked, order[place], _UNASKED)


def _ranks(batch: Batch, answers: ScoredAnswers, protocol: RankingProtocol, num_entities: int) -> Doubles:
    number = _lists_of(batch.queries, answers)
    starts = answers.listed.offsets[number]
    lengths = answers.listed.offsets[number + 1] - starts
    places = ranges(starts, lengths)
    listed = Lists(offsets_of(lengths), answers.listed.ids[places])
    standings = ListedStandings(listed, answers.scores[places], batch.answer, num_entities)
    return protocol.ranks(standings, batch.queries, protocol.filter.of_rows(batch))


def _warn_of_mismatch(file: str, split: str, queries: Queries, list_of_query: Ints, answers: ScoredAnswers) -> None:
    is_asked = list_of_query != _UNASKED
    if not is_asked.all():
        log.warning(
            "%s answers %s of the %s, so the figures are of that subset. A row with an "
            "empty entity counts a question as asked and not answered.",
            file,
            f"{np.count_nonzero(is_asked):,}",
            counted(len(queries), f"{split} query", f"{split} queries"),
        )
    if others := len(answers.queries) - len(np.unique(list_of_query[is_asked])):
        log.warning("%s has %s that %s does not ask. Those are not ranked.", file, counted(others, "question"), split)


def _warn_if_seen(file: str, split: str, queries: Queries, answers: ScoredAnswers) -> None:
    if seen := np.count_nonzero(np.isin(fact_hashes(queries.as_facts()), fact_hashes(answers.known.as_facts()))):
        log.warning(
            "%s marks %s as known, so its model had the %s facts before it, and the figures are too good. "
            "Give stoke-predict --context train.",
            file,
            counted(int(seen), "true answer"),
            split,
        )
