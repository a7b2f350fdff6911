"""A digest of a model's source, by which a comparison tells experiments apart.

It covers a class, its bases, and what their methods name of the user's own functions, classes and constants.
Comments, docstrings, layout and the rest of the file do not count.
"""

import ast
import hashlib
import inspect
import sys
import sysconfig
import textwrap
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any, cast

_OF_THE_MODEL = ("stoke_train.model", "stoke_train.variants.mini")  # which a researcher may edit in place
_WRAPPERS = (staticmethod, classmethod, FunctionType)
_PLAIN = (bool, int, float, complex, str, bytes, type(None))


def source_digest(*roots: Any) -> str:
    own_modules = {*_OF_THE_MODEL, *(getattr(root, "__module__", "") for root in roots)}
    seen: set[int] = set()
    text = "\n".join(line for root in roots for line in _described(root, own_modules, seen))
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def _described(value: Any, own_modules: set[str], seen: set[int]) -> Iterator[str]:
    if isinstance(value, property):
        value = value.fget
    if isinstance(value, _WRAPPERS):
        value = inspect.unwrap(cast(Any, value))
    if isinstance(value, _PLAIN):
        yield repr(value)
    elif isinstance(value, tuple):
        for item in value:
            yield from _described(item, own_modules, seen)
    elif isinstance(value, partial):
        yield from _described((value.func, value.args, tuple(value.keywords.items())), own_modules, seen)
    elif isinstance(value, type | FunctionType) and id(value) not in seen and _is_own(value.__module__, own_modules):
        seen.add(id(value))
        if isinstance(value, type):
            members = tuple(item for item in vars(value).items() if item[0] == "__init__" or item[0][:2] != "__")
            yield from _described((value.__bases__, members), own_modules, seen)
        else:
            yield _text_of(value)
            yield from _described(_named_by(value), own_modules, seen)


def _is_own(module: str, own_modules: set[str]) -> bool:
    """Return whether a module is the user's or the model's, and no library."""
    file = getattr(sys.modules.get(module), "__file__", None)
    if module in own_modules:
        return True
    if file is None or module.startswith("stoke_"):
        return False
    return not any(Path(file).is_relative_to(sysconfig.get_path(kind)) for kind in ("stdlib", "purelib", "platlib"))


def _text_of(function: FunctionType) -> str:
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    except (OSError, SyntaxError):  # it was typed at a prompt, or is a lambda within a longer statement
        return repr([_steps_of(code) for code in _with_inner(function.__code__)])
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef) and ast.get_docstring(node) is not None:
            node.body = node.body[1:]
    return ast.unparse(tree)


def _steps_of(code: CodeType) -> tuple[Any, ...]:
    return code.co_code, code.co_names, [constant for constant in code.co_consts if isinstance(constant, _PLAIN)]


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner(constant)


def _named_by(function: FunctionType) -> tuple[Any, ...]:
    """Return the function's defaults, and the values of the outer names that it uses."""
    names = sorted({name for code in _with_inner(function.__code__) for name in code.co_names})
    outer = [function.__globals__[name] for name in names if name in function.__globals__]
    of_modules = [vars(module).get(name) for module in filter(inspect.ismodule, outer) for name in names]
    enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
    defaults = (function.__defaults__, tuple((function.__kwdefaults__ or {}).items()))
    return (defaults, *outer, *filter(callable, of_modules), *enclosed)
