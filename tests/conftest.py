import gc
import os

# Before torch loads: results repeat bit for bit only at one thread count, and tests run side by side.
os.environ["OMP_NUM_THREADS"] = "1"

import pytest
from hypothesis import HealthCheck, settings

import stoke_prep
import stoke_train
from tests.shapes import facts_of
from tests.support import TINY, TINY_FAST, TINY_FORECAST, random_facts, write_facts

gc.set_threshold(20_000)  # as the commands do
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """The examples take longest. They go first, so that the processes finish together."""
    items.sort(key=lambda item: (item.path.name != "test_examples.py", "the_demo" not in item.name))


def _build(factory, **options):
    folder = factory.mktemp("data")
    return stoke_prep.build(
        input=write_facts(folder / "facts.tsv", random_facts(501)), out=folder / "shards", **options
    )


@pytest.fixture(scope="session", autouse=True)
def cache_of_their_own(tmp_path_factory):
    os.environ["STOKE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def shards(tmp_path_factory):
    return _build(tmp_path_factory, window=3)


@pytest.fixture(scope="session")
def wide_shards(tmp_path_factory):
    return _build(tmp_path_factory, strategy="wide", budget=12)


@pytest.fixture(scope="session")
def small_run(shards, tmp_path_factory):
    return stoke_train.train(shards.folder, tmp_path_factory.mktemp("run"), precision="float32", **TINY)


@pytest.fixture(scope="session")
def fast_run(wide_shards, tmp_path_factory):
    return stoke_train.train(wide_shards.folder, tmp_path_factory.mktemp("run"), precision="float32", **TINY_FAST)


@pytest.fixture(scope="session")
def forecast_shards(tmp_path_factory):
    return _build(tmp_path_factory, task="forecast", budget=12)


@pytest.fixture(scope="session")
def interval_shards(tmp_path_factory):
    """Each interval is one step long, so that a question about that step is the same query."""
    from stoke_prep import build

    folder = tmp_path_factory.mktemp("intervals")
    facts = write_facts(folder / "facts.tsv", [(*fact, fact[3]) for fact in random_facts(500)])
    return build(input=facts, out=folder / "shards", intervals="whole", budget=12, strategy="wide")


@pytest.fixture(scope="session")
def forecast_run(forecast_shards, tmp_path_factory):
    return stoke_train.train(forecast_shards.folder, tmp_path_factory.mktemp("run"), **TINY_FORECAST)


@pytest.fixture(params=["small_run", "fast_run"])
def any_run(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def quick(monkeypatch):
    """Lists of whole facts are tuned for a few steps, on short shortlists."""
    from stoke_apps.forecasting.lists import listing, tuning

    monkeypatch.setattr(tuning, "_STEPS", 10)
    for name in ("_LIKELIEST", "_REPEATED", "_NEW", "_OTHERS"):
        monkeypatch.setattr(listing, name, 30)


@pytest.fixture
def no_backtest(monkeypatch):
    """A forecast is tried at no earlier cut. That changes nothing else in it."""
    monkeypatch.setattr("stoke_apps.forecasting.answers.CUTS", 0)


@pytest.fixture
def read(tmp_path):
    def read(content, name="facts.csv", **form):
        (tmp_path / name).write_text(content)
        return facts_of(tmp_path / name, **form)

    return read
