import json
import math
import platform
import re
import shlex
from pathlib import Path

import click
import numpy as np
import pytest

from stoke_prep import build
from stoke_prep.shards import StokeError
from stoke_train import train
from stoke_train.cli.train import main as stoke_train
from stoke_train.config.settings import split_options
from tests.support import ROOT, TINY, TINY_FAST, flags, invoke, python, read_log, results, write_facts


def test_help_shows_what_most_runs_need():
    text = invoke(stoke_train, "--help").stdout
    listed = re.findall(r"^  (--[a-z-]+)", text, re.MULTILINE)
    assert {"--shards", "--preset", "--out", "--resume", "--epochs", "--help-all"} <= set(listed)
    assert len(listed) < 15
    assert "small" not in text


def test_help_all_lists_every_flag_once():
    text = invoke(stoke_train, "--help-all").stdout
    listed = re.findall(r"^  (--[a-z-]+)", text, re.MULTILINE)
    assert sorted(listed) == sorted(
        parameter.opts[0] for parameter in stoke_train.get_params(click.Context(stoke_train))
    )
    assert text.index("Encoder") < text.index("--hidden-size") < text.index("Copy head") < text.index("--members")


def test_every_flag_of_the_release_is_still_there():
    released = json.loads((ROOT / "tests/fixtures/release-1/fast/run.json").read_text())["settings"]
    assert split_options(released)[0] == released


@pytest.mark.parametrize(
    ("options", "warning"),
    [
        (TINY_FAST | {"learning_rate": 0.1}, "--learning-rate has no effect.*Use --head-learning-rate"),
        (TINY_FAST | {"dropout": 0.5}, "--dropout has no effect.*Use --head-dropout"),
        (TINY_FAST | {"label_smoothing": 0.2}, "--label-smoothing has no effect: it belongs to the decoder"),
        (TINY_FAST | {"compile": True}, "--compile has no effect"),
        (TINY_FAST | {"precision": "bfloat16"}, "--precision bfloat16 has no effect"),
        (TINY | {"head_learning_rate": 0.1}, "--head-learning-rate has no effect.*Use --learning-rate"),
        (TINY | {"cuda_graphs": True, "device": "cpu"}, "--cuda-graphs has no effect"),
        (TINY | {"members": 2}, "--members has no effect: it belongs to the copy head"),
    ],
)
def test_a_flag_that_does_not_apply_gets_one_warning(wide_shards, tmp_path, caplog, options, warning):
    for resume in (False, True):
        caplog.clear()
        train(wide_shards.folder, tmp_path, resume=resume, max_steps=1, eval_limit=1, **options)
        (message,) = (record.getMessage() for record in caplog.records if record.levelname == "WARNING")
        assert re.search(warning, message)


def test_numpy_values_and_paths_work(shards, tmp_path):
    source = shards.folder.parent / "facts.tsv"
    built = build(input=source, out=tmp_path / "out", seed=np.int64(0), window=np.int32(3), threads=np.int8(1))
    assert built.manifest == shards.manifest
    given = {"seed": np.int64(1), "learning_rate": np.float32(0.5), "echo_init": np.True_, "encoder": Path("random")}
    run = train(built.folder, tmp_path / "run", max_steps=np.int64(1), test=0, **TINY, **given)
    recorded = json.loads((run / "run.json").read_text())["settings"]
    assert [recorded[name] for name in given] == [1, 0.5, True, "random"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"learning_rate": "1e-3"}, "--learning-rate must be a number, not '1e-3'"),
        ({"seed": 10**22}, "--seed must be at least 0 and below 18,446,744,073,709,551,616"),
        ({"epochs": 10**400}, "--epochs must be at least 1 and below"),
        ({"epochs": 1.5}, "--epochs must be a whole number"),
        ({"warmup": math.nan}, "--warmup must be at least 0"),
        ({"test": "no"}, "--test must be True or False"),
        ({"preset": ["fast"]}, "--preset must be one of"),
    ],
)
def test_a_value_of_the_wrong_kind_gets_a_message(shards, tmp_path, options, message):
    with pytest.raises(StokeError, match=message):
        train(shards.folder, tmp_path / "run", **TINY | options)


def test_the_printed_commands_keep_their_flags(shards, tmp_path):
    given = ["--max-steps=2", "--no-test", "--eval-limit=5", "--device=cpu"]
    paused = invoke(stoke_train, "--shards", shards.folder, "--out", tmp_path, *flags(TINY), *given, "--max-minutes=0")
    again = shlex.split(paused.stderr.splitlines()[-1])[2:]
    again[again.index("--max-minutes") + 1] = "9"
    ended = invoke(stoke_train, *again)
    assert (read_log(tmp_path)[-1]["step"], list(results(tmp_path))) == (2, ["valid"])
    assert ended.stderr.endswith("--eval-limit 5 --device cpu\n")


def test_a_step_that_would_swap_is_refused_before_it_starts(tmp_path, caplog, monkeypatch):
    facts = [("hub", "r", f"e{i % 7}", i // 2) for i in range(1200)]
    shards = build(input=write_facts(tmp_path / "f.tsv", facts), out=tmp_path / "out", window=1000)
    assert "These trees are long" in caplog.text
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Memory", (), {"total": 4 << 30}))
    with pytest.raises(StokeError, match=r"trees of up to 2,\d+ tokens: that needs .* --accumulate \d+"):
        train(shards.folder, tmp_path / "run", max_minutes=0, **TINY)
    assert not (tmp_path / "run").exists()


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the setting is glibc's")
def test_the_program_restarts_once_without_glibcs_small_caches():
    code = """import os, stoke_train.cli.train as c
c.main = lambda: print(os.environ["GLIBC_TUNABLES"]); c.launch()"""
    assert python(code).stdout == "glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0\n"
