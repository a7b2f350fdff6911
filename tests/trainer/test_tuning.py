"""The network of chances is tuned with a gradient that is written out. Torch's own is the reference."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from stoke_apps.forecasting.lists.chances import ChanceNetwork
from stoke_apps.forecasting.lists.tuning import Examples, Lessons, TunedNetwork, tuned


def examples(network, count):
    rng = np.random.default_rng(0)
    features, direct = (rng.standard_normal((count, width), np.float32) for width in (len(network.feature_names), 3))
    return Examples(features, direct, rng.uniform(0.2, 2, count).astype(np.float32))


def test_rates_and_gradient_are_those_of_torch():
    network = ChanceNetwork.built_in()
    facts, came_true, model = examples(network, 64), np.arange(64) % 3 == 0, TunedNetwork(network, 3)
    model.weights[-3:] = direct = [0.5, -1.0, 0.25]
    direct, (features, passing, activity) = torch.tensor(direct, requires_grad=True), map(torch.from_numpy, facts)
    rates = F.softplus(network(features) + passing @ direct) * activity
    torch.where(torch.from_numpy(came_true), -torch.log(-torch.expm1(-rates)), rates).mean().backward()
    expected = torch.cat([own.grad.flatten() for own in (*network.layers.parameters(), direct)])
    assert model.log_rates(facts) == pytest.approx(rates.log().detach().numpy(), abs=1e-4)
    assert model.gradient(facts, came_true) == pytest.approx(expected.numpy(), abs=1e-5)


def test_tuning_learns_what_came_true_and_leaves_the_built_in_network_alone():
    network = ChanceNetwork.built_in()
    facts = examples(network, 4000)
    before, came_true = TunedNetwork(network, 3).log_rates(facts), facts.direct[:, 0] > 0
    rates = np.exp(tuned(network, [Lessons(facts, np.ones(4000), came_true)], 3).log_rates(facts))
    assert np.mean((rates > np.log(2)) == came_true) > 0.9
    assert np.array_equal(TunedNetwork(network, 3).log_rates(facts), before)


@pytest.mark.parametrize("activity", [1.0, 0.2])
def test_tuning_moves_chances_to_what_came_true(activity):
    network, ones = ChanceNetwork.built_in().requires_grad_(False), np.ones(4000, np.float32)
    facts = Examples(np.zeros((4000, len(network.feature_names)), np.float32), ones[:, None], activity * ones)
    period = Lessons(facts, np.ones(4000), np.arange(4000) % 2 == 0)
    before, after = (-np.expm1(-np.exp(tuned(network, past, 1).log_rates(facts)[0])) for past in ([], [period]))
    of_average_period = network(torch.from_numpy(facts.features))[0].sigmoid().item()
    assert 1 - (1 - of_average_period) ** activity == pytest.approx(before, abs=1e-6)
    assert before < 0.12 and after == pytest.approx(0.5, abs=0.04)
