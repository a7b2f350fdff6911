"""What we do for Windows, with its behaviour imitated."""

import os
import shlex
from pathlib import Path

import click
import pytest

from stoke_apps.cli.predict import main as stoke_predict
from stoke_common import files, shell
from stoke_common.files import WriteError, check_replaceable, replacing
from stoke_common.shell import command_line, in_quotes
from stoke_prep.cli import main as stoke_prep
from tests.support import invoke, random_facts, write_facts


@pytest.fixture
def windows(monkeypatch, tmp_path):
    monkeypatch.setattr(shell, "on_windows", lambda: True)
    monkeypatch.setenv("PROMPT", "$P$G")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("word", "in_cmd", "in_powershell"),
    [
        (r"artifacts\runs\a-1", r"artifacts\runs\a-1", None),
        ("?", '"?"', None),
        ("", '""', None),
        ("R&D (Côte d'Ivoire)", '"R&D (Côte d\'Ivoire)"', None),
        ("my runs\\", r'"my runs\\"', None),
        ('Joe "&" Co', '"Joe ""&"" Co"', "'Joe \"&\" Co'"),
        ("%PATH%", '^%"PATH"^%', "'%PATH%'"),
        ("$(it's)", '"$(it\'s)"', "'$(it''s)'"),
    ],
)
def test_printed_words_are_quoted_for_the_shell(windows, monkeypatch, word, in_cmd, in_powershell):
    assert command_line("stoke-predict", word) == f"stoke-predict {in_cmd}"
    monkeypatch.delenv("PROMPT")
    assert command_line(word) == (in_powershell or in_cmd)
    monkeypatch.setattr(shell, "on_windows", lambda: False)
    assert shlex.split(command_line(word)) == shlex.split(in_quotes(word)) == [word]


def test_a_flag_that_a_message_suggests_is_quoted_for_cmd(windows):
    Path("facts.txt").write_text("a::r::b::2020-01-01\nb::r::c::2020-01-02\n")
    assert '--separator "::"' in invoke(stoke_prep, "preview", "facts.txt", code=1).stderr


@pytest.mark.parametrize("command", [stoke_predict, stoke_prep])
def test_click_expands_no_word(windows, monkeypatch, command):
    Path("a").touch()
    heard = []
    monkeypatch.setattr(click.core, "os", type("Windows", (), {"name": "nt", "environ": os.environ}))
    monkeypatch.setattr("sys.argv", ["stoke", "?"])
    monkeypatch.setattr(command, "make_context", lambda _, words, **__: heard.append(words) or exit())
    with pytest.raises(SystemExit):
        command()
    with pytest.raises(SystemExit):
        click.Command.main(command)
    assert heard == [["?"], ["a"]]


def test_patterns_are_expanded_where_they_name_files(windows):
    for name in ("a", "b[1].tsv", "b[2].tsv"):
        write_facts(Path(name), random_facts(5))
    words = ["--facts", "b[1]*", "--add-facts", "*.tsv", "--candidate", "*", "x", "r", "?", "1"]
    given = stoke_predict.make_context("stoke-predict", words).params
    assert (given["facts"], given["add_facts"]) == (("b[1].tsv",), ("b[1].tsv", "b[2].tsv"))
    assert (given["candidate"], given["question"]) == (("*",), ("x", "r", "?", "1"))
    assert "matches 2 names" in invoke(stoke_predict, "--queries", "*.tsv", code=2).stderr


@pytest.fixture
def held_open(windows, monkeypatch):
    """The file `f`, and a list with an item for each rename that is yet to fail."""
    refusals, replace = [], Path.replace

    def refusing(source, target):
        if refusals and refusals.pop():
            raise PermissionError(13, "Access is denied")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", refusing)
    Path("f").write_text("old")
    return Path("f"), refusals


def test_a_file_that_is_open_for_a_moment_is_replaced(held_open):
    path, refusals = held_open
    with replacing(path) as partial:
        partial.write_text("new")
        refusals += [True] * 2
    assert (path.read_text(), refusals) == ("new", [])


def test_a_file_that_stays_open_is_named_before_the_work(held_open, monkeypatch):
    path, refusals = held_open
    monkeypatch.setattr(files, "_SECONDS_TO_CLOSE", 0.1)
    refusals += [True] * 100
    with pytest.raises(WriteError, match="it is open in a program"):
        check_replaceable(path)
    assert path.read_text() == "old"
