"""Every public function says what it takes."""

import inspect
import re
from dataclasses import fields

import pytest

import stoke_prep
import stoke_prep.shards
import stoke_train
from stoke_read.flags import READING
from stoke_read.options import ReadOptions
from stoke_train.config.settings import FLAGS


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
    for parameter in inspect.signature(function).parameters.values():
        assert parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        if parameter.name != "self":
            assert parameter.annotation is not parameter.empty
            assert re.search(rf"\b{parameter.name}[:`]", function.__doc__), parameter.name


def test_train_has_a_keyword_for_each_flag():
    others = {"shards", "out", "resume", "overwrite", "callback", "model", "model_args", "seeds"}
    assert inspect.signature(stoke_train.train).parameters.keys() - others == FLAGS.keys()


def test_every_reader_has_a_keyword_for_each_option_of_reading():
    assert {field.name for field in fields(ReadOptions)} == READING.keys()
    for name in ("build", "Forecast", "forecast", "Review", "Predictor", "audit"):
        assert READING.keys() < inspect.signature(public_functions()[name]).parameters.keys()


def test_a_wrong_keyword_is_blamed_on_the_function_that_was_called():
    with pytest.raises(TypeError, match=r"^forecast\(\) got an unexpected keyword argument 'horizon'"):
        stoke_train.forecast("events.csv", horizon=7)


def test_dir_shows_the_public_names():
    assert {"train", "Predictor", "SToKE"} < set(dir(stoke_train))
    assert "lazy_loader" not in dir(stoke_train)
    assert "build" in dir(stoke_prep)
