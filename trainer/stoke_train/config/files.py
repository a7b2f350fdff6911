"""The flags of `stoke-train` as a TOML file."""

import difflib
import json
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stoke_common.console import StokeError
from stoke_common.values import whole
from stoke_train.config.flags import checked, kind_of, option
from stoke_train.config.settings import FLAGS

_OF_THE_COMMAND = {"shards": str, "out": str, "resume": bool, "overwrite": bool}


def read_config(path: Path) -> dict[str, Any]:
    """Its options, checked, under their Python names."""
    try:
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise StokeError(f"{path} is not in UTF-8, which TOML needs. Save it so.") from None
    except tomllib.TOMLDecodeError as error:
        raise StokeError(f'{path} is not TOML: {error}. Write lines such as epochs = 3 and preset = "fast".') from None
    options: dict[str, Any] = {}
    for word, value in content.items():
        try:
            if (name := word.lstrip("-").replace("-", "_")) in options:
                raise StokeError(f"{word} is set twice. Remove one.")
            options[name] = _checked(name, value)
        except StokeError as error:
            raise StokeError(f"{path}: {error}") from None
    return options


def _checked(name: str, value: Any) -> Any:
    if isinstance(value, dict):
        raise StokeError(f"[{name}] is a section. Put all keys at the top, without sections.")
    if name == "model":
        raise StokeError(
            "a file cannot name the model, since that would run its code. Give --model on the command line."
        )
    if name == "seeds":
        return seed_list(value)
    if name in FLAGS:
        if isinstance(value, bool) and kind_of(FLAGS[name]) in (int, float):
            raise StokeError(f"{option(name)} must be a number, not {str(value).lower()}.")
        return checked(FLAGS[name], value)
    if name not in _OF_THE_COMMAND:
        close = difflib.get_close_matches(name, [*FLAGS, *_OF_THE_COMMAND, "seeds"], 1)
        hint = f"Did you mean {close[0]}?" if close else "The keys are the flags in stoke-train --help."
        raise StokeError(f"there is no setting {name!r}. {hint}")
    if not isinstance(value, _OF_THE_COMMAND[name]):
        wanted = "a path in quotes" if _OF_THE_COMMAND[name] is str else "true or false"
        raise StokeError(f"{name} must be {wanted}, not {value!r}.")
    return value


def seed_list(value: Any) -> list[int]:
    """From a list of numbers, or text with commas."""
    words = value if isinstance(value, list) else [word.strip() for word in str(value).split(",")]
    if not words or not all(str(word).isdecimal() for word in words):
        raise StokeError(f"--seeds takes whole numbers, such as 0,1,2, not {value!r}.")
    seeds = [whole("--seeds", int(word), 0, 2**64) for word in words]
    if len(set(seeds)) < len(seeds):
        raise StokeError("--seeds names a seed twice, which would only repeat a run.")
    return seeds


def as_toml(options: Mapping[str, Any]) -> str:
    """JSON spells plain values as TOML does."""
    spelt = {name: json.dumps(value, ensure_ascii=False) for name, value in options.items() if value is not None}
    return "".join(f"{name} = {value}\n" for name, value in spelt.items())
