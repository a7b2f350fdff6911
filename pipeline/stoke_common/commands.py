"""What all commands do with their flags."""

import atexit
import gc
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import click

from stoke_common import VERSION, shell
from stoke_common.console import NeedsFlags, StokeError, command
from stoke_common.keywords import Flag

_Function = TypeVar("_Function", bound=Callable[..., Any])

version_option = click.version_option(VERSION, message="stoke-tkg %(version)s")

_OBJECTS_BETWEEN_COLLECTIONS = 20_000
# An idle thread of OpenMP or OpenBLAS spins for milliseconds before it sleeps. Beside other work, it then takes the
# core from the very thread that it waits for. The libraries read these as they load: GNU's, LLVM's and OpenBLAS.
_SHORT_SPINS = {"GOMP_SPINCOUNT": "3000", "KMP_BLOCKTIME": "0", "OPENBLAS_THREAD_TIMEOUT": "16"}
_NAMES_A_PATH = re.compile("FILE|DIR|RUN")  # in a parameter's metavar


def skip_last_collection() -> None:
    """Spare an ending process its last walk for garbage, unless nanobind would then report every object as leaked."""
    if not any(kind.__module__ == "nanobind" for kind in object.__subclasses__()):
        gc.freeze()


class _Program(click.Command):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """As a program. Importing torch makes a million objects, and by default Python spends over a second walking
        them for garbage, again and again and once more on exit.
        """
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        atexit.register(skip_last_collection)
        if "OMP_WAIT_POLICY" not in os.environ:
            os.environ.update(_SHORT_SPINS | os.environ)
        return super().__call__(*args, **kwargs)

    def main(self, *args: Any, **kwargs: Any) -> Any:
        # On Windows, click would expand every word: our "?" would become the names of files with one letter.
        kwargs["windows_expand_args"] = False
        return super().main(*args, **kwargs)


class Group(_Program, click.Group):
    pass


class Command(_Program):
    """Has --version, and warns of a flag that is given twice, where click would keep the last value without a word."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        version_option(self)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(given).items():
            if count > 1 and isinstance(option, click.Option) and not option.multiple:
                click.echo(f"Warning: {option.opts[0]} is given {count} times, and only the last counts.", err=True)
        rest = super().parse_args(ctx, args)
        if shell.on_windows():
            self._expand_paths(ctx)
        return rest

    def invoke(self, ctx: click.Context) -> Any:
        with command():
            try:
                return super().invoke(ctx)
            except NeedsFlags as error:
                raise StokeError(error.cause + _same_command_with(ctx, error.flags)) from error

    def _expand_paths(self, ctx: click.Context) -> None:
        for parameter in self.params:
            name = str(parameter.name)
            if not (_names_a_path(parameter) and (value := ctx.params.get(name))):
                continue
            if isinstance(value, tuple):
                ctx.params[name] = tuple(path for each in value for path in shell.expanded(each))
                continue
            ctx.params[name], *others = shell.expanded(value)
            if others:
                raise click.BadParameter(f"{value} matches {1 + len(others)} names. Give one.", ctx, parameter)


def _same_command_with(context: click.Context, flags: Mapping[str, Any]) -> str:
    """Return the last lines of a message: the running command with these flags, if it has them."""
    parameters = {str(parameter.name): parameter for parameter in context.command.params}
    if not flags or flags.keys() - parameters.keys():
        return ""
    options = [name for name, parameter in parameters.items() if isinstance(parameter, click.Option)]
    words = flags_given(set(options) - flags.keys(), context)
    for name, value in flags.items():
        words += _as_words(parameters[name], value)
    arguments: list[str] = []
    for name in parameters:
        value = None if name in options else context.params[name]
        arguments += value if isinstance(value, tuple) else filter(None, [value])
    has_dash = any(argument.startswith("-") for argument in arguments)
    words = [*words, "--", *arguments] if has_dash else [*arguments, *words]
    line = shell.command_line(*context.command_path.split(), *words)
    return f"\n\nThe whole command, with the first of any choices:\n{line}"


def _as_words(option: click.Parameter, value: Any) -> list[str]:
    if isinstance(value, bool):
        return [option.opts[0] if value else option.secondary_opts[0]]
    values = value if isinstance(value, tuple | list) else [value]
    return [word for each in values for word in (option.opts[0], str(each))]


def _names_a_path(parameter: click.Parameter) -> bool:
    return _NAMES_A_PATH.search(parameter.metavar or "") is not None


def files_given(but: str) -> list[str]:
    """Return the paths on the running command's line, without those of the parameter `but`."""
    context = click.get_current_context()
    paths: list[str] = []
    for parameter in filter(_names_a_path, context.command.params):
        value = context.params[str(parameter.name)]
        if value and parameter.name != but:
            paths += value if isinstance(value, tuple) else [value]
    return paths


def with_flags(flags: Mapping[str, Flag], *names: str) -> Callable[[_Function], _Function]:
    """Give a command the named flags, or all of them."""

    def decorate(command: _Function) -> _Function:
        for name in reversed(names or list(flags)):
            flag, word = flags[name], name.replace("_", "-")
            if flag.kind is bool:
                spelling = f"--{word}/--no-{word}" if flag.default is None else f"--{word}"
                add = click.option(spelling, is_flag=True, default=flag.default, help=flag.help)
            else:
                add = click.option(
                    f"--{word}",
                    type=click.Choice(flag.choices) if flag.choices else flag.kind,
                    default=flag.default,
                    show_default=True,
                    metavar=flag.metavar,
                    multiple=flag.multiple,
                    help=flag.help,
                )
            command = add(command)
        return command

    return decorate


def flags_given(names: Iterable[str], context: click.Context | None = None) -> list[str]:
    """Return those of the named options that stand on the running command's line, as words for another one."""
    context = context or click.get_current_context()
    wanted = set(names)
    words = []
    for option in context.command.params:
        name = str(option.name)
        if name in wanted and context.get_parameter_source(name) == click.core.ParameterSource.COMMANDLINE:
            words += _as_words(option, context.params[name])
    return words
