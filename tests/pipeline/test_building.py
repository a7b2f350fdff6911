import json
import shutil
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import pytest

from stoke_prep import build
from stoke_prep.building import split_rows
from stoke_prep.cli import main
from stoke_prep.shards import Shards, StokeError
from tests.support import both_directions, invoke, python, random_facts, rows, write_facts, write_splits


@pytest.fixture
def source(tmp_path):
    return write_facts(tmp_path / "facts.tsv", random_facts(300))


def test_files_do_not_depend_on_the_number_of_threads(source, tmp_path, monkeypatch):
    monkeypatch.setattr(split_rows, "ROWS_PER_GROUP", 16)
    one, many = (build(input=source, out=tmp_path / str(threads), threads=threads).manifest for threads in (1, 5))
    assert one == many
    assert len(one.shards["train"]) > 5


def test_rows_and_other_answers(tmp_path, monkeypatch):
    monkeypatch.setattr(split_rows, "_VALUES_PER_GROUP", 20)  # lists of answers now decide where groups end
    splits = {name: random_facts(60, 6, 1, 2, seed) for seed, name in enumerate(("train", "valid", "test"))}
    shards = build(input=write_splits(tmp_path / "in", **splits), out=tmp_path / "out", window=0)
    true = defaultdict(set)
    for s, r, o, t in shards.facts(inverses=True).tolist():
        true[s, r, t].add(o)
    for split in splits:
        found = rows(shards, split).select("subject", "relation", "answer", "time", "other_answers").rows()
        queries = shards.facts(split, inverses=True).tolist()
        expected = [(s, r, o, t, [] if split == "train" else sorted(true[s, r, t] - {o})) for s, r, o, t in queries]
        assert (sorted(found) == sorted(expected) and found != expected) if split == "train" else found == expected
    assert shards.facts(inverses=True).tolist() == both_directions(shards.facts(), 1).tolist()
    assert [len(shards.facts(split)) for split in splits] == [len(set(splits["train"])), 60, 60]


def test_commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    built = invoke(main, "build", "--dataset", "demo")
    assert "demo (synthetic)" in built.stdout
    assert built.stderr.splitlines()[-1] == "Next: stoke-train --shards artifacts/demo"
    assert "synthetic" in Path("artifacts/demo/README.md").read_text()
    assert "answer in the tree for" in invoke(main, "info", "artifacts/demo").stdout
    assert json.loads(invoke(main, "info", "artifacts/demo", "--json").stdout)["num_entities"] == 96
    assert "match the manifest" in invoke(main, "verify", "artifacts/demo").stdout
    shards, drawn = (
        Shards("artifacts/demo"),
        invoke(main, "show", "artifacts/demo", "--split", "test", "--row", 0).stdout,
    )
    s, r, o, t = shards.facts("test")[0]
    assert f"({shards.entities[s]}, {shards.relations[r]}, ?, {shards.manifest.time.label(t)})" in drawn
    assert f"answer: {shards.entities[o]}" in drawn
    assert "no row 99999" in invoke(main, "show", "artifacts/demo", "--row", 99999, code=1).stderr
    assert "does not exist" in invoke(main, "info", "nowhere", code=1).stderr
    assert "either --dataset" in invoke(main, "build", code=1).stderr


def test_names_cannot_steer_the_terminal(tmp_path):
    source = write_facts(tmp_path / "f.tsv", [("a\x1b]0;x\x07", "r\u202e", "b", 1)])
    drawn = invoke(main, "show", build(input=source, out=tmp_path / "out", split="100/0/0").folder).stdout
    assert r"a\x1b]0;x\x07" in drawn
    assert not {"\x1b", "\u202e"} & set(drawn)


def test_up_to_date_other_settings_and_repair(source, tmp_path):
    command, manifest = ["build", "--input", source, "--out", tmp_path / "out"], tmp_path / "out/manifest.json"
    invoke(main, *command)
    before = manifest.stat().st_mtime_ns
    assert "up to date" in invoke(main, *command).stderr
    assert "window 10" in invoke(main, *command, "--window", 2, code=1).stderr
    assert "seed 0, not 1" in invoke(main, *command, "--seed", 1, code=1).stderr
    assert manifest.stat().st_mtime_ns == before
    (tmp_path / "out/test/part-00000.parquet").unlink()
    assert "is missing" in invoke(main, *command).stderr
    Shards(tmp_path / "out").verify()
    write_facts(source, random_facts(301))
    assert "other input files" in invoke(main, *command, code=1).stderr
    (tmp_path / "out/notes.txt").write_text("mine")
    invoke(main, *command, "--overwrite", "--split", "90/10/0")
    assert (tmp_path / "out/notes.txt").read_text() == "mine"
    assert not (tmp_path / "out/test").exists()


def test_overwrite_leaves_other_folders_and_the_input_alone(source, tmp_path):
    with pytest.raises(StokeError, match="not a shard folder"):
        build(input=source, out=tmp_path, overwrite=True)
    (tmp_path / "manifest.json").write_text('{"name": "a web app"}')
    with pytest.raises(StokeError, match="not a stoke manifest"):
        build(input=source, out=tmp_path, overwrite=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["facts.tsv", "manifest.json"]
    out = build(input=source, out=tmp_path / "out").folder
    with pytest.raises(StokeError, match="would replace the input"):
        build(input=out / "facts.parquet", out=out, overwrite=True)


def test_two_builds_into_one_folder_do_not_interleave(source, tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda m: build(input=source, out=tmp_path / "out", window=m, overwrite=True), range(8)))
    Shards(tmp_path / "out").verify()


@pytest.mark.slow
def test_a_death_between_any_two_changes_to_the_folder_leaves_the_old_dataset_or_none(source, tmp_path, monkeypatch):
    class Death(BaseException):
        pass

    def dying(function):
        def call(*arguments, **keywords):
            if next(changes) >= last:  # the dead do not clean up either
                raise Death
            return function(*arguments, **keywords)

        return call

    outcomes = []
    for last in count():
        out, changes = tmp_path / f"out{last}", count()
        build(input=source, out=out, window=1)
        with monkeypatch.context() as patch:
            for owner, attribute in ((Path, "replace"), (Path, "unlink"), (Path, "touch"), (shutil, "rmtree")):
                patch.setattr(owner, attribute, dying(getattr(owner, attribute)))
            try:
                build(input=source, out=out, window=2, overwrite=True)
                break
            except Death:
                pass
        outcomes.append(Shards(out).manifest.tree.window if (out / "manifest.json").exists() else None)
        if outcomes[-1]:
            Shards(out).verify()
        build(input=source, out=out, window=2, overwrite=outcomes[-1] == 1).verify()
    assert list(dict.fromkeys(outcomes)) == [1, None, 2]


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        ("b.write_tables = lambda *_: os.kill(os.getpid(), 9)", -9),
        ("resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))", 1),  # writes fail as on a full disk
    ],
)
@pytest.mark.slow
def test_a_real_kill_or_failed_write_keeps_the_old_dataset(source, tmp_path, fault, code):
    old = build(input=source, out=tmp_path / "out", window=1).manifest
    command = ["build", "--input", source, "--out", tmp_path / "out", "--overwrite"]
    result = python(
        f"import os, resource, stoke_prep.building.build as b, stoke_prep.cli as c; {fault}; c.main()", *command
    )
    assert result.returncode == code
    assert "Traceback" not in result.stderr
    assert Shards(tmp_path / "out").manifest == old
    Shards(tmp_path / "out").verify()
    assert "window 10" in invoke(main, *command).stdout


@pytest.mark.slow
def test_the_pipeline_never_imports_torch(source, tmp_path):
    code = (
        "import sys, stoke_prep; stoke_prep.build(input=sys.argv[1], out=sys.argv[2]); sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, source, tmp_path / "out"], check=True)


@pytest.mark.slow
def test_a_build_works_where_numba_can_keep_nothing(source, tmp_path):
    code = """import numba.core.caching as caching, stoke_prep.cli
def read_only(_): raise PermissionError
caching._CacheLocator.ensure_cache_path = read_only
stoke_prep.cli.main()"""
    result = python(code, "build", "--input", source, "--out", tmp_path / "out", "--strategy", "wide")
    assert result.returncode == 0, result.stderr
    assert "set NUMBA_CACHE_DIR" in result.stderr
