"""Every public function says what it takes."""

import inspect
import re

import pytest

import stoke_prep
import stoke_prep.shards
import stoke_train
from stoke_train.cli.train import main as train_command


def public_functions():
    """Those of the three public modules, with the constructors and the methods of the trainer's classes."""
    found = {"build": stoke_prep.build, "Shards": stoke_prep.shards.Shards}
    for name in stoke_train.__all__:
        value = getattr(stoke_train, name)
        if name not in ("Answer", "Evidence", "Ranking"):  # these are results, which users do not make
            found[name] = value
        if inspect.isclass(value):
            methods = {key: method for key, method in vars(value).items() if inspect.isfunction(method)}
            found |= {f"{name}.{key}": method for key, method in methods.items() if not key.startswith("_")}
    del found["Ranking.table"]
    # We make a subclass of SToKE, and its other methods are those of every model.
    found = {name: function for name, function in found.items() if not name.startswith("SToKE")}
    return found | {f"SToKE.{name}": getattr(stoke_train.SToKE, name) for name in ("from_sizes", "read", "sees")}


@pytest.mark.parametrize("name", public_functions())
def test_keywords_are_explicit_typed_and_described(name):
    function = public_functions()[name]
    docstring = function.__doc__ + (function.__init__.__doc__ or "")
    for parameter in inspect.signature(function).parameters.values():
        assert parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        if parameter.name != "self":
            assert parameter.annotation is not parameter.empty
            assert re.search(rf"\b{parameter.name}[:`]", docstring), parameter.name


def test_train_has_a_keyword_for_each_flag_of_its_command():
    flags = {parameter.opts[0].removeprefix("--").replace("-", "_") for parameter in train_command.params}
    flags = flags - {"version", "help_all", "config", "model_arg"} | {"model_args", "callback"}
    assert inspect.signature(stoke_train.train).parameters.keys() == flags


@pytest.mark.parametrize("name", ["build", "Forecast", "forecast", "Review", "Predictor", "audit"])
def test_every_reader_takes_the_options_of_reading(name):
    keywords = inspect.signature(public_functions()[name]).parameters.keys()
    assert {"columns", "time_format", "granularity", "missing", "encoding", "separator"} < keywords


def test_a_wrong_keyword_is_blamed_on_the_function_that_was_called():
    with pytest.raises(TypeError, match=r"^forecast\(\) got an unexpected keyword argument 'horizon'"):
        stoke_train.forecast("events.csv", horizon=7)


def test_dir_shows_the_public_names():
    assert {"train", "Predictor", "SToKE"} < set(dir(stoke_train))
    assert "lazy_loader" not in dir(stoke_train)
    assert "build" in dir(stoke_prep)
