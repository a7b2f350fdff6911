"""The network of chances is written out in NumPy. The one that `pretraining` fits in torch is the reference."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from pretraining.networks import Chances
from stoke_apps.forecasting.lists.chances import BuiltInChances, ChanceNetwork, Examples
from stoke_apps.forecasting.lists.tuning import TrainingExamples, tuned
from stoke_train.variants.forecaster import built_in


def examples(chances, count):
    rng = np.random.default_rng(0)
    features, direct = (rng.standard_normal((count, width), np.float32) for width in (len(chances.feature_names), 3))
    return Examples(features, direct, rng.uniform(0.2, 2, count).astype(np.float32))


@pytest.fixture
def reference():
    network = Chances(built_in.newest().chance_features)
    network.load_state_dict(built_in.newest().weights("chances"))
    return network


def test_rates_and_gradient_are_those_of_torch(reference):
    chances = BuiltInChances()
    facts, came_true = examples(chances, 64), np.arange(64) % 3 == 0
    features = abs(facts.features)
    facts = facts._replace(features=chances.whitened(dict(zip(chances.feature_names, features.T, strict=True))))
    network = ChanceNetwork(chances.network.layers, 3)
    network.weights[-3:] = direct = [0.5, -1.0, 0.25]
    direct, (_, passing, activity) = torch.tensor(direct, requires_grad=True), map(torch.from_numpy, facts)
    rates = F.softplus(reference(torch.from_numpy(features)) + passing @ direct) * activity
    losses = torch.where(torch.from_numpy(came_true), -torch.log(-torch.expm1(-rates)), rates)
    (losses @ (weight := torch.linspace(0, 1 / 32, 64))).backward()
    expected = torch.cat([own.grad.flatten() for own in (*reference.layers.parameters(), direct)])
    assert network.log_rates(facts) == pytest.approx(rates.log().detach().numpy(), abs=1e-4)
    assert network.gradient(facts, came_true, weight.numpy()) == pytest.approx(expected.numpy(), abs=1e-5)


def test_tuning_learns_what_came_true_and_leaves_the_built_in_network_alone():
    chances = BuiltInChances()
    facts = examples(chances, 4000)
    before, came_true = chances.log_rates(facts.features), facts.direct[:, 0] > 0
    lessons = TrainingExamples(facts, np.ones(4000), came_true, untuned=-np.expm1(-np.exp(before)))
    rates = np.exp(tuned(chances.network, [lessons], 3).log_rates(facts))
    assert np.mean((rates > np.log(2)) == came_true) > 0.9
    assert np.array_equal(chances.log_rates(facts.features), before)


@pytest.mark.parametrize(("activity", "untuned"), [(1.0, 0.05), (1.0, 0.95), (0.2, 0.05)])
def test_tuning_moves_chances_to_what_came_true_whichever_facts_are_drawn_more_often(reference, activity, untuned):
    chances, ones = BuiltInChances(), np.ones(4000, np.float32)
    facts = Examples(np.zeros((4000, len(chances.feature_names)), np.float32), ones[:, None], activity * ones)
    pasts = [], [TrainingExamples(facts, np.ones(4000), np.arange(4000) % 2 == 0, untuned * ones)]
    before, after = (-np.expm1(-np.exp(tuned(chances.network, past, 1).log_rates(facts)[0])) for past in pasts)
    of_average_period = reference.layers(torch.from_numpy(facts.features))[0].sigmoid().item()
    assert 1 - (1 - of_average_period) ** activity == pytest.approx(before, abs=1e-6)
    assert before < 0.12 and after == pytest.approx(0.5, abs=0.04)
