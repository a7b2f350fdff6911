"""Writes the pages under docs/reference from the commands and the docstrings: `python docs/reference.py`.

They are plain Markdown, so that they can be read in the repository. With --check it only says if they are out of date.
"""

import inspect
import re
import sys
import tomllib
from pathlib import Path
from pkgutil import resolve_name

import click

from stoke_read.options import READING

ROOT = Path(__file__).resolve().parents[1]
# Each public name, with its public methods.
NAMES = {
    "stoke_train": {
        "train": "",
        "sweep": "",
        "SToKE": "from_sizes read sees",
        "check_model": "",
        "evaluate": "",
        "evaluate_questions": "",
        "evaluate_scores": "",
        "TreeDataset": "set_epoch",
        "Evaluator": "add result",
        "Ranking": "metrics directions baselines breakdown write",
        "compare": "",
        "export_vectors": "",
        "export_model": "",
        "Predictor": "predict predict_file fill_blanks nearest_names",
        "Answer": "",
        "Evidence": "",
        "audit": "",
        "Forecast": "as_json text write write_html",
        "forecast": "",
        "Review": "as_json text write write_html",
    },
    "stoke_prep": {"build": "", "on_demand": ""},
    "stoke_prep.shards": {
        "Shards": "batches select trees verify",
        "RowSource": "keeping_index",
        "Catalog": "facts fact_chunks decode",
        "Manifest": "rows",
        "TreeSettings": "",
        "Batch": "lengths take concatenate padded branches answer_in_tree answer_in_candidates",
        "PaddedTrees": "",
        "Branches": "",
        "Candidates": "",
        "structural_mask": "",
        "StokeError": "",
    },
}
RESULTS = (
    "SToKE",
    "RowSource",
    "Ranking",
    "Answer",
    "Evidence",
    "Manifest",
    "TreeSettings",
    "Batch",
    "PaddedTrees",
    "Branches",
    "Candidates",
    "StokeError",
)
SHORT_TYPES = {
    r"str \| PathLike\[str\] \| LazyTable \| ArrowTable( \| Iterable\[.*ArrowTable\])?": "Input",
    r"str \| PathLike\[str\]": "PathLike",
    r"(ndarray|NDArray)\[.*\]": "ndarray",
}


def table(heading, rows):
    lines = [heading, ["---"] * len(heading), *rows]
    return "".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |\n" for line in lines)


def flag_table(command, keep):
    options = [own for own in command.params if isinstance(own, click.Option) and own.expose_value]
    records = [own.get_help_record(click.Context(command)) for own in options if keep(own.name)]
    rows = [[f"`{flag}`", " ".join(text.split())] for flag, text in records]
    return table(["Flag", "Meaning"], rows) if rows else ""


def command_section(name, command):
    text, _, examples = inspect.cleandoc(command.help).partition("\b\n")
    usage = " ".join([name, *command.collect_usage_pieces(click.Context(command))])
    parts = [f"## `{name}`\n", f"{text.strip()}\n", f"```sh\n{usage}\n{examples}".rstrip() + "\n```\n"]
    parts.append(flag_table(command, lambda flag: flag not in READING))
    if any(own.name in READING for own in command.params):
        parts.append("It also takes [the flags that describe an input](#flags-that-describe-an-input).\n")
    return "\n".join(filter(None, parts))


def commands_page():
    scripts = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["scripts"]
    commands = {}
    for name, entry in scripts.items():
        main = resolve_name(entry.replace(":launch", ":main"))
        commands |= {f"{name} {word}".strip(): own for word, own in getattr(main, "commands", {"": main}).items()}
    sections = [command_section(name, command) for name, command in commands.items()]
    reading = flag_table(commands["stoke-prep preview"], lambda flag: flag in READING)
    intro = "`--help` prints the flags that most runs need, and `--help-all` all of them. "
    intro += "`docs/reference.py` writes this page.\n"
    return "\n".join(["# Commands\n", intro, *sections, "## Flags that describe an input\n", reading])


def type_name(annotation):
    spelt = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    name = re.sub(r"\b[a-z_.]+\.(?=\w)", "", spelt)
    for long, short in SHORT_TYPES.items():
        name = re.sub(long, short, name)
    return name


def entries(docstring, section):
    """Return the lines under `Args:` or `Attributes:`, each as what stands before its colon and after it."""
    (block,) = re.findall(rf"{section}:((?:\n    .*)+)", docstring) or [""]
    return re.findall(r"\n    (\w.*?): (.*)", re.sub(r"\n {8}", " ", block))


def argument_table(function, keep):
    parameters = inspect.signature(function).parameters
    has_fields = inspect.isclass(function) and "Args:" not in inspect.getdoc(function)
    rows = []
    for name, meaning in entries(inspect.getdoc(function.__init__ if has_fields else function), "Args"):
        if keep(name):
            default = parameters[name].default
            shown = "required" if default is inspect.Parameter.empty else f"`{default!r}`"
            rows.append([f"`{name}`", f"`{type_name(parameters[name].annotation)}`", shown, meaning])
    return table(["Argument", "Type", "Default", "Meaning"], rows) if rows else ""


def name_section(level, name, value):
    docstring = inspect.getdoc(value) or ""
    call = ""
    reads = False
    if name not in RESULTS and callable(value):
        signature = inspect.signature(value)
        own = [parameter for parameter in signature.parameters.values() if parameter.name != "self"]
        words = [parameter.name for parameter in own if parameter.kind is not parameter.KEYWORD_ONLY]
        call = f"({', '.join(words + ['...'] * (len(words) < len(own)))})"
        reads = "columns" in signature.parameters
        if not inspect.isclass(value) and signature.return_annotation is not None:
            call += f" -> {type_name(signature.return_annotation)}"
    parts = [f"{'#' * level} `{name}{call}`\n", re.split(r"\n*(?:Args|Attributes):\n", docstring)[0] + "\n"]
    if call:
        parts.append(argument_table(value, lambda argument: not (reads and argument in READING)))
    if reads:
        parts.append("It also takes [the keywords that describe an input](#keywords-that-describe-an-input).\n")
    if attributes := entries(docstring, "Attributes"):
        parts.append(table(["Attribute", "Meaning"], [[f"`{own}`", meaning] for own, meaning in attributes]))
    return "\n".join(part for part in parts if part.strip())


def python_page():
    parts = [
        "# Python API\n",
        "`help()` prints the same. `docs/reference.py` writes this page. In a call, `...` stands for arguments that\n"
        "must be given by keyword. An `Input` is a path; a Polars, pandas or Arrow table; or a list of these.\n",
    ]
    for module, names in NAMES.items():
        parts.append(f"## `{module}`\n")
        if module == "stoke_prep.shards":
            parts.append(inspect.getdoc(resolve_name(module)) + "\n")
        for name, methods in names.items():
            value = resolve_name(f"{module}:{name}")
            parts.append(name_section(3, name, value))
            parts += [name_section(4, f"{name}.{method}", getattr(value, method)) for method in methods.split()]
    reading = argument_table(resolve_name("stoke_prep:build"), lambda argument: argument in READING)
    return "\n".join([*parts, "## Keywords that describe an input\n", reading])


if __name__ == "__main__":
    for file, page in (("commands.md", commands_page()), ("python.md", python_page())):
        path = ROOT / "docs/reference" / file
        if sys.argv[1:] != ["--check"]:
            path.write_text(page, encoding="utf-8")
        elif path.read_text(encoding="utf-8") != page:
            sys.exit(f"docs/reference/{file} is out of date. Run: python docs/reference.py")
