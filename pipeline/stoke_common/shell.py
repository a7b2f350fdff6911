"""Words on a command line: quoting those that we print, and on Windows expanding those that name files."""

import glob
import os
import re
import shlex
import sys

from stoke_common.console import printable

_PLAIN_ON_WINDOWS = re.compile(r"[\w./\\:+-]+")
# Between double quotes, cmd.exe still expands %NAME%, and PowerShell $name, `n and its own closing quotes.
_DIFFERS_BY_SHELL = re.compile('[%$`"\u201c-\u201e]')
_POWERSHELL_QUOTES = re.compile("['\u2018-\u201b]")


def on_windows() -> bool:
    return sys.platform == "win32"


def command_line(*words: object) -> str:
    """Return a line that gives a program these words, when it is pasted into this system's shell."""
    quote = _quote_for_windows if on_windows() else shlex.quote
    return printable(" ".join(quote(str(word)) for word in words))


def in_quotes(word: str) -> str:
    """Return one word for this system's shell, in quotes even where it needs none."""
    quoted = command_line(word)
    if quoted != word:
        return quoted
    return f'"{word}"' if on_windows() else f"'{word}'"


def _quote_for_windows(word: str) -> str:
    """Quote a word for cmd.exe or PowerShell.

    Double quotes serve both, whereas cmd.exe keeps single quotes as part of the word.
    """
    if _PLAIN_ON_WINDOWS.fullmatch(word):
        return word
    if _DIFFERS_BY_SHELL.search(word) and "PROMPT" not in os.environ:  # which cmd.exe sets, and PowerShell does not
        return "'" + _POWERSHELL_QUOTES.sub(r"\g<0>\g<0>", word) + "'"
    # A backslash escapes only a quote, so those before one are doubled. A caret escapes only outside quotes.
    parts = (re.sub(r'(\\+)(?="|\Z)', r"\1\1", part).replace('"', '""') for part in word.split("%"))
    return "^%".join(f'"{part}"' if part or not word else "" for part in parts)


def expanded(path: str) -> list[str]:
    """Return what a Unix shell makes of `~`, `*` and `?` in a path. The shells of Windows leave that to the program."""
    path = os.path.expanduser(path)  # noqa: PTH111 (a Path would drop a leading "./")
    # No name on Windows can hold * or ?, but one can hold brackets.
    return sorted(glob.glob(path.replace("[", "[[]"), recursive=True)) or [path]  # noqa: PTH207
