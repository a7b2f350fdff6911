"""The flags of `stoke-train` as a TOML file."""

import difflib
import json
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from stoke_common.console import StokeError
from stoke_common.options import flag_name, kind_of, whole
from stoke_train.config.settings import FLAGS
from stoke_train.config.values import checked, checked_model_args

_OF_THE_COMMAND = {"shards": str, "out": str, "resume": bool, "overwrite": bool}


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise StokeError(f"{path} is not in UTF-8, which TOML needs. Save it so.") from None
    except tomllib.TOMLDecodeError as error:
        raise StokeError(f'{path} is not TOML: {error}. Write lines such as epochs = 3 and preset = "fast".') from None


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Put the file's name before any message about its content."""
    try:
        yield
    except StokeError as error:
        raise StokeError(f"{path}: {error}") from None


def by_python_name(table: Mapping[str, Any]) -> dict[str, Any]:
    """Return a table's values under their keywords, such as `max_steps` for `max-steps`."""
    values: dict[str, Any] = {}
    for word, value in table.items():
        name = word.lstrip("-").replace("-", "_")
        if name in values:
            raise StokeError(f"{word} is set twice. Remove one.")
        values[name] = value
    return values


def read_config(path: Path) -> dict[str, Any]:
    """Return the options in the file of a single run, as the file has them."""
    content = read_toml(path)
    with naming(path):
        return {name: checked_option(name, value) for name, value in by_python_name(content).items()}


def checked_option(name: str, value: Any) -> Any:
    if name == "model_args":
        return checked_model_args(value)
    if isinstance(value, dict):
        raise StokeError(
            f"[{name}] is a section. Write the flags without sections, but for [build], [model_args] and [[runs]]."
        )
    if name == "model":
        raise StokeError(
            "a file cannot name the model, since that would run its code. Give --model on the command line."
        )
    if name == "seeds":
        return seed_list(value)
    if name in FLAGS:
        if isinstance(value, bool) and kind_of(FLAGS[name]) in (int, float):
            raise StokeError(f"{flag_name(name)} must be a number, not {str(value).lower()}.")
        return checked(FLAGS[name], value)
    if name not in _OF_THE_COMMAND:
        close = difflib.get_close_matches(name, [*FLAGS, *_OF_THE_COMMAND, "seeds"], 1)
        hint = f"Did you mean {close[0]}?" if close else "The keys are the flags in stoke-train --help-all."
        raise StokeError(f"there is no setting {name!r}. {hint}")
    if not isinstance(value, _OF_THE_COMMAND[name]):
        wanted = "a path in quotes" if _OF_THE_COMMAND[name] is str else "true or false"
        raise StokeError(f"{name} must be {wanted}, not {value!r}.")
    return value


def seed_list(value: Any) -> list[int]:
    """Return the seeds from a list of numbers, or text with commas."""
    is_listed = isinstance(value, Iterable) and not isinstance(value, str)
    words = list(value) if is_listed else [word.strip() for word in str(value).split(",")]
    if not words or not all(str(word).isdecimal() for word in words):
        raise StokeError(f"--seeds takes whole numbers, such as 0,1,2, not {value!r}.")
    seeds = [whole("--seeds", int(word), 0, 2**64) for word in words]
    if len(set(seeds)) < len(seeds):
        raise StokeError("--seeds names a seed twice, which would only repeat a run.")
    return seeds


def model_args_of(words: Iterable[str]) -> dict[str, Any]:
    """Return the keywords that --model-arg gives. A value is read as TOML reads it, or else as text."""
    model_args = {}
    for word in words:
        name, has_value, text = (part.strip() for part in word.partition("="))
        name = name.replace("-", "_")
        if not has_value or name in model_args:
            raise StokeError(f"--model-arg {word}: give each keyword once, with its value, such as rank=128.")
        try:
            spelling = text.lower() if text in ("True", "False") else re.sub(r"^(-?)\.(?=\d)", r"\g<1>0.", text)
            model_args[name] = tomllib.loads(f"value = {spelling}")["value"]
        except tomllib.TOMLDecodeError:
            model_args[name] = text
    return checked_model_args(model_args)


def as_toml(options: Mapping[str, Any]) -> str:
    """Return the options as TOML. JSON spells plain values as TOML does."""
    values = {name: value for name, value in options.items() if name != "model_args" and value is not None}
    values |= {f'model_args."{name}"': value for name, value in options.get("model_args", {}).items()}
    return "".join(f"{name} = {json.dumps(value, ensure_ascii=False)}\n" for name, value in values.items())
