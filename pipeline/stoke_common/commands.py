"""What all commands do with their flags."""

import atexit
import gc
import inspect
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import Field
from typing import Any, TypeVar

import click

from stoke_common import VERSION, shell
from stoke_common.console import NeedsFlags, StokeError, command
from stoke_common.options import REQUIRED, flag_name, flags_of, kind_of, shown_choices

_Options = TypeVar("_Options")

version_option = click.version_option(VERSION, message="stoke-tkg %(version)s")

_OBJECTS_BETWEEN_COLLECTIONS = 20_000
# An idle thread of OpenMP or OpenBLAS spins for milliseconds before it sleeps. Beside other work, it then takes the
# core from the very thread that it waits for. The libraries read these as they load: GNU's, LLVM's and OpenBLAS.
_SHORT_SPINS = {"GOMP_SPINCOUNT": "3000", "KMP_BLOCKTIME": "0", "OPENBLAS_THREAD_TIMEOUT": "16"}
_NAMES_A_PATH = re.compile("FILE|DIR|RUN")  # in a parameter's metavar
_SHOWS_ALL = "stoke.help_all"  # a key of click's `meta`


def skip_last_collection() -> None:
    """Spare an ending process its last walk for garbage, unless nanobind would then report every object as leaked."""
    if not any(kind.__module__ == "nanobind" for kind in object.__subclasses__()):
        gc.freeze()


class _Program(click.Command):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Run as a program.

        Importing torch makes a million objects. By default Python spends over a second walking them for garbage, again
        and again and once more on exit.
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
    """A command whose flags are the fields of a dataclass, and whose function gets an instance of that class.

    A base class with a `heading` is a section of --help-all. --help shows the other flags, and those named in `first`.
    With `has_presets`, a preset decides the inherited options. So no default is shown, and a switch can be turned off.
    """

    def __init__(
        self, name: str, function: Callable[[Any], None], group: Any, first: Sequence[str], has_presets: bool
    ) -> None:
        inherited = flags_of(group).keys() - inspect.get_annotations(group).keys() if has_presets else set()
        parameters = [_parameter(option, name in inherited) for name, option in flags_of(group).items()]
        super().__init__(name, callback=self._call, params=parameters, help=function.__doc__)
        self._function = function
        self._group = group
        self._sections = _sections(group, first)
        version_option(self)
        if len(self._sections) > 1:
            text = "Show every flag and exit."
            show = click.option(
                "--help-all", is_flag=True, is_eager=True, expose_value=False, callback=_show_all_help, help=text
            )
            show(self)

    def _call(self, **values: Any) -> None:
        self._function(self._group(**{name: value for name, value in values.items() if is_given(name)}))

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows = {str(parameter.name): parameter.get_help_record(ctx) for parameter in self.get_params(ctx)}
        built_in = [name for name in rows if name not in flags_of(self._group)]
        (usual, names), *others = self._sections.items()
        sections = [(usual, names + built_in)]
        if ctx.meta.get(_SHOWS_ALL):
            sections += others
        for heading, names in sections:
            with formatter.section(heading):
                formatter.write_dl([row for name in names if (row := rows[name])])

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Warn of a flag that is given twice, where click would keep the last value without a word."""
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
            value = ctx.params.get(name)
            if not (_names_a_path(parameter) and value):
                continue
            if isinstance(value, tuple):
                ctx.params[name] = tuple(path for pattern in value for path in shell.expanded(pattern))
                continue
            ctx.params[name], *others = shell.expanded(value)
            if others:
                raise click.BadParameter(f"{value} matches {1 + len(others)} names. Give one.", ctx, parameter)


def command_with(
    group: type[_Options], first: Sequence[str] = (), has_presets: bool = False
) -> Callable[[Callable[[_Options], None]], Command]:
    """Make a function a `Command`."""
    return lambda function: Command(function.__name__, function, group, first, has_presets)


def _parameter(option: Field[Any], is_of_preset: bool) -> click.Parameter:
    rules = option.metadata
    is_required = option.default is REQUIRED
    is_multiple = rules.get("multiple", False)
    if rules.get("argument"):
        count = -1 if is_multiple else 1
        return click.Argument([option.name], required=is_required, nargs=count, metavar=rules["metavar"])
    name = flag_name(option.name)
    if kind_of(option) is bool:
        if is_of_preset or option.default is not False:
            name += f"/--no-{name[2:]}"
        return click.Option([name], is_flag=True, default=None, help=rules["help"])
    text = rules["help"]
    if not (is_of_preset or option.default in (REQUIRED, None, ())):
        text += f"  [default: {option.default}]"
    kind: Any = kind_of(option)
    metavar = rules.get("metavar")
    if "choices" in rules:
        kind = click.Choice(rules["choices"])
        metavar = metavar or f"[{'|'.join(shown_choices(option))}]"
    return click.Option([name], type=kind, required=is_required, metavar=metavar, multiple=is_multiple, help=text)


def _sections(group: Any, first: Sequence[str]) -> dict[str, list[str]]:
    """Return the names of the options under each heading. The first heading is that of --help."""
    heading_of: dict[str, str] = {}
    for base in group.__mro__:
        for name in inspect.get_annotations(base):
            heading_of.setdefault(name, "Options" if name in first else vars(base).get("heading", "Options"))
    sections: dict[str, list[str]] = {"Options": []}
    for name in flags_of(group):
        sections.setdefault(heading_of[name], []).append(name)
    return sections


def _show_all_help(context: click.Context, _: click.Parameter, is_asked: bool) -> None:
    if is_asked:
        context.meta[_SHOWS_ALL] = True
        click.echo(context.get_help())
        context.exit()


def _same_command_with(context: click.Context, flags: Mapping[str, Any]) -> str:
    """Return the last lines of a message: the running command with these flags, if it has them."""
    parameters = {str(parameter.name): parameter for parameter in context.command.params}
    if not flags or flags.keys() - parameters.keys():
        return ""
    options = [name for name, parameter in parameters.items() if isinstance(parameter, click.Option)]
    words = flags_given(set(options) - flags.keys())
    for name, value in flags.items():
        words += _as_words(parameters[name], value)
    arguments: list[str] = []
    for name in parameters:
        value = None if name in options else context.params[name]
        arguments += value if isinstance(value, tuple) else filter(None, [value])
    if as_arguments(arguments) == arguments:
        words = [*arguments, *words]
    else:
        words += as_arguments(arguments)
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


def is_given(name: str) -> bool:
    """Return whether an option stands on the running command's line."""
    return click.get_current_context().get_parameter_source(name) == click.core.ParameterSource.COMMANDLINE


def values_given(options: object, names: Iterable[str]) -> dict[str, Any]:
    """Return the values of those of the named options that stand on the running command's line."""
    return {name: getattr(options, name) for name in names if is_given(name)}


def flags_given(names: Iterable[str]) -> list[str]:
    """Return those of the named options that stand on the running command's line, as words for another one."""
    context = click.get_current_context()
    wanted = set(names)
    words = []
    for option in context.command.params:
        name = str(option.name)
        if name in wanted and isinstance(option, click.Option) and is_given(name):
            words += _as_words(option, context.params[name])
    return words


def as_arguments(words: Sequence[str]) -> list[str]:
    """Return the words, with -- before them if one could be taken for a flag."""
    return ["--", *words] if any(word.startswith("-") for word in words) else list(words)
