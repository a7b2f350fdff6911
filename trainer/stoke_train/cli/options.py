"""Flags made from the fields of `Settings` and `Execution`."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any, TypeVar, get_args

import click

from stoke_train.settings import Execution, Settings

_Command = TypeVar("_Command", bound=Callable[..., Any])

run_option = click.option("--run", required=True, metavar="RUN", help="The folder that stoke-train wrote.")


def setting_options(*names: str) -> Callable[[_Command], _Command]:
    """Add a flag for each named field, or for all. One that is not given arrives as None."""

    def decorate(command: _Command) -> _Command:
        for field in reversed((*fields(Settings), *fields(Execution))):
            if names and field.name not in names:
                continue
            flag, text = field.name.replace("_", "-"), field.metadata["help"]
            kind = (get_args(field.type) or (field.type,))[0]
            if kind is bool:
                option = click.option(f"--{flag}/--no-{flag}", default=None, help=text)
            else:
                choices = field.metadata.get("choices")
                option = click.option(f"--{flag}", type=click.Choice(choices) if choices else kind, help=text)
            command = option(command)
        return command

    return decorate
