"""What all pages share. Each is one file that loads nothing else, and Jinja escapes every name in it."""

import base64
import hashlib
import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader
from markupsafe import Markup

from stoke_common.files import replacing


def fill(template: str, paths: Sequence[Path], warnings: Sequence[str], **values: Any) -> str:
    """Return a page from its template.

    `paths` are what was read. A page is sent to others, so it names these without their folders.
    """
    folders = {str(path.parent) + os.sep for path in paths if path.parent.name}
    pattern = "|".join(map(re.escape, sorted(folders, key=len, reverse=True))) or "$^"

    def without_folders(text: str) -> str:
        return re.sub(rf"(?<![^\s(])(?:{pattern})", "", text)

    return _environment().get_template(template).render(warnings=warnings, without_folders=without_folders, **values)


def write_page(path: Path, page: str) -> None:
    with replacing(path) as partial:
        partial.write_text(page, encoding="utf-8")


def percent(chance: float) -> str:
    """Spell a chance in per cent. No chance is shown as 0% or as 100%."""
    if not 0.0005 <= chance <= 0.995:
        return "<0.1%" if chance < 0.5 else ">99%"
    return f"{chance:.1%}" if chance < 0.095 else f"{chance:.0%}"


def direction(names: Iterable[str]) -> str:
    """Return "rtl" if most letters of these names are written from the right, as Arabic is."""
    text = "".join(names)
    if text.isascii():
        return "ltr"
    kinds = [unicodedata.bidirectional(letter) for letter in text]
    return "rtl" if kinds.count("R") + kinds.count("AL") > kinds.count("L") else "ltr"


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("stoke_apps", "."), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    script = files("stoke_apps.output").joinpath("find.js").read_text(encoding="utf-8")
    # A browser runs this one script, and no other.
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    environment.filters["widest"] = lambda values, spell: max((len(spell(value)) for value in values), default=0)
    environment.globals |= {"direction": direction, "percent": percent}
    environment.globals |= {"script": Markup(script), "script_digest": digest}
    return environment
