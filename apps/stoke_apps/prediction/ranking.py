"""Ranking the relation or the time of each fact of a split, as `stoke-predict` answers such questions. K choices."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from tqdm import tqdm

from stoke_apps.prediction.context import Context
from stoke_apps.prediction.loading import load_model
from stoke_apps.prediction.probabilities import QuestionScorer
from stoke_common.arrays import Doubles, Ints
from stoke_common.console import StokeError
from stoke_common.facts import Fact, Facts
from stoke_common.files import PathLike
from stoke_common.options import one_of, whole
from stoke_common.true_answers import Lists
from stoke_prep.trees.own import Strategy
from stoke_read.questions import UNKNOWN, Question
from stoke_train.config.settings import FILTERS
from stoke_train.counting.recency import nearness
from stoke_train.evaluation.evaluate import checked_overlap, sample
from stoke_train.evaluation.protocol import Filter
from stoke_train.evaluation.rank_files import RankingSetup, rank_table, write_ranks
from stoke_train.evaluation.ranking import Metrics, check_ranked, metrics
from stoke_train.evaluation.ranks import DenseStandings, filtered_ranks
from stoke_train.own_model import ModelClass
from stoke_train.runs.folder import Run
from stoke_train.runs.lineage import Overlap, own_overlap
from stoke_train.runs.outputs import PARQUET, check_output

_TIE_BREAKER = 1e-9


@dataclass(frozen=True)
class QuestionRanking:
    """The rank of the relation, or of the time, of each fact that was asked about. Its methods are a `Ranking`'s."""

    ranks: Doubles
    catalog: Run
    _facts: Facts
    _setup: RankingSetup
    _of_rules: dict[str, Doubles]
    _overlap: Overlap

    def metrics(self) -> Metrics:
        split = self._setup.split
        facts = len(_ranked_facts(self.catalog, split, self._overlap))
        of_subset = {"sampled_from": facts} if len(self.ranks) < facts else {}
        return metrics(self.ranks) | of_subset | self._overlap.notes(split)

    def baselines(self) -> dict[str, Metrics]:
        return {name: metrics(ranks) for name, ranks in self._of_rules.items()}

    def breakdown(self) -> dict[str, dict[str, Metrics]]:
        relation = self._facts.relation
        names = self.catalog.relations
        by_relation = {names[number]: metrics(self.ranks[relation == number]) for number in np.unique(relation)}
        return {"relation": by_relation}

    def write(self, path: PathLike) -> None:
        notes = self._overlap.notes(self._setup.split)
        write_ranks(
            check_output(path, PARQUET, self.catalog.input_files),
            rank_table(self.catalog, self._setup, self._facts.as_queries(), self.ranks, None, notes),
        )


def _ranked_facts(run: Run, split: str, overlap: Overlap) -> Ints:
    """Return the numbers of the split's facts that count. Each has an even row."""
    return overlap.ranked(split, np.arange(0, run.manifest.rows(split), 2)) // 2


def evaluate_questions(
    run: PathLike,
    split: str = "test",
    *,
    ask: str,
    filter: str = "time",
    keep_overlap: bool = False,
    eval_limit: int | None = 300,
    device: str = "auto",
    model: ModelClass | str | None = None,
    strategy: Strategy | str | None = None,
) -> QuestionRanking:
    """Rank each fact's relation among all relations, or its time among all steps. This is `stoke-eval --ask`.

    The result has the `ranks`, `metrics()`, `baselines()`, `breakdown()` and `write(path)` of a `Ranking`.

    Args:
        run: The folder that training wrote. A forecaster ranks relations alone.
        split: "valid" or "test".
        ask: "relation" or "time".
        filter: Which other true answers to leave out: "time" those that complete the same question, "static" also the
            relations that the two entities have at other times, "raw" none.
        keep_overlap: Also ask about the facts that a model which the run started from was trained on.
        eval_limit: Ask about a seeded sample of so many facts, or with None about all. Each takes two queries for
            every relation or step.
        device: "auto", "cpu", "cuda" or "mps".
        model: If the run is of your own model: its class, or its name as "package.module:Class".
        strategy: If the run's trees are your own: the function that chose them, or its name.
    """
    one_of("--ask", ask, ("relation", "time"))
    one_of("--filter", filter, FILTERS)
    opened = Run(run)
    check_ranked(opened, split)
    if opened.manifest.has_intervals:
        raise StokeError(f"--ask {ask} ranks events, and {opened.name} is of intervals. Leave --ask out.")
    limit = None if eval_limit is None else whole("--eval-limit", eval_limit, 1, math.inf)
    facts = Facts.from_array(opened.facts(split))
    overlap = checked_overlap(own_overlap(opened), split, opened.name, keep_overlap)
    facts = facts[sample(_ranked_facts(opened, split, overlap), limit)]
    seen = opened.manifest.visibility.split or "all"
    loaded = load_model(opened, context=seen, device=device, model=model, strategy=strategy)
    context = loaded.context
    scorer = QuestionScorer(context, loaded.model_name)
    choices: Ints = np.arange(opened.manifest.num_relations)
    if ask == "time":
        choices = np.union1d(scorer.steps, facts.time)  # a step that is not offered ranks last
    offered = np.isin(choices, scorer.steps) if ask == "time" else slice(None)
    true_answers = Filter(opened, filter).true_answers(facts, ask)
    ranks: dict[str, list[float]] = {}
    for row, fact in enumerate(tqdm(facts.rows(), split, len(facts), leave=False, disable=None, unit=" facts")):
        relation = UNKNOWN if ask == "relation" else fact.relation
        question = Question(fact.subject, relation, fact.object, fact.time, fact.time)
        of_model = np.full(len(choices), -np.inf)
        of_model[offered] = next(scorer.distributions([question])).order.numpy()
        of_rules = _rules_for_time(context, fact, choices) if ask == "time" else _rules_for_relation(context, fact)
        answer = np.flatnonzero(choices == getattr(fact, ask))
        others = np.flatnonzero(np.isin(choices, true_answers.others(facts[row : row + 1]).ids))
        for name, scores in {"model": of_model, **of_rules}.items():
            standings = DenseStandings(torch.from_numpy(scores)[None], answer)
            ranks.setdefault(name, []).extend(filtered_ranks(standings, Lists(np.array([0, len(others)]), others)))
    by_rule = {name: np.array(of_rule) for name, of_rule in ranks.items()}
    by_model = by_rule.pop("model")
    setup = RankingSetup.of(opened, split, f"{filter}, of the {ask}")
    return QuestionRanking(by_model, opened, facts, setup, by_rule, overlap)


def _rules_for_relation(context: Context, fact: Fact) -> dict[str, Doubles]:
    """Return [K] for each rule: scores by the subject's facts with the object.

    Ties go by the relation's facts in all.
    """
    count = context.catalog.manifest.num_relations
    of_subject = context.facts_seen_of(fact.subject, fact.time)
    pair = of_subject[(of_subject.object == fact.object) & (of_subject.relation < count)]
    overall = np.bincount(context.history.as_of(context.visibility.cut(fact.time)).relation, minlength=count)[:count]
    ties: Doubles = _TIE_BREAKER * overall / max(1, overall.sum())
    return {
        "recency": np.bincount(pair.relation, nearness(pair.time - fact.time, True), count) + ties,
        "frequency": np.bincount(pair.relation, minlength=count) + ties,
    }


def _rules_for_time(context: Context, fact: Fact, steps: Ints) -> dict[str, Doubles]:
    """Return [K] for each rule: how near the two entities' facts together are, and how busy both are."""
    of_subject = context.facts_seen_of(fact.subject, fact.time)
    of_object = context.facts_seen_of(fact.object, fact.time)

    def at_each_step(facts: Facts) -> Ints:
        return np.searchsorted(facts.time, steps, side="right") - np.searchsorted(facts.time, steps)

    pair = of_subject[of_subject.object == fact.object]
    busy = (at_each_step(of_subject) + 0.1) * (at_each_step(of_object) + 0.1)
    near = nearness(steps[:, None] - pair.time, True)
    return {
        "recency": near.sum(axis=1) + _TIE_BREAKER * busy / busy.sum(),
        "frequency": busy,
        "tuned_recency": ((near**4).sum(axis=1) + 0.01) * busy**0.3,  # the best of a few on ICEWS14's valid split
    }
