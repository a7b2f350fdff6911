"""`--scheduler`, on a real cluster of processes that listens on the loopback address alone."""

import os
import signal
import socket
import subprocess
import sys
import time

import pytest
from distributed import Client, LocalCluster

from stoke_prep import build
from stoke_prep.building import cluster as cluster_module
from stoke_prep.building import split_rows
from stoke_prep.cli import main
from stoke_prep.shards import Shards, StokeError
from tests.support import ROOT, invoke, python, random_facts, write_facts

pytestmark = pytest.mark.slow
SMALL_SHARDS = "import stoke_prep.building.split_rows as rows; rows.ROWS_PER_GROUP = 16"
# Once the file `stop` is there and five shards are finished, each call waits. So a build can be met halfway.
WAITING_STRATEGY = """
import os, pathlib, time

def choose(query, facts):
    folder = pathlib.Path({folder!r})
    while (folder / "stop").exists() and len(list(folder.glob("out/.*/*/*/*.finished"))) >= 5:
        (folder / f"{{os.getpid()}}.waits").touch()
        time.sleep(0.02)
    return range(min({count}, len(facts)))
"""


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "processes": True, "memory_limit": 0, "silence_logs": 50}
    with (
        LocalCluster(host="127.0.0.1", dashboard_address="127.0.0.1:0", **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setattr(split_rows, "ROWS_PER_GROUP", 16)
    return write_facts(tmp_path / "facts.tsv", random_facts(500))


def latest(query, facts):
    return range(len(facts))[::-1]


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".stoke-lock")
    return {path.relative_to(folder): path.read_bytes() for path in files}


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


@pytest.mark.parametrize("task", ["complete", "forecast"])
@pytest.mark.parametrize("strategy", [None, latest])
def test_the_folder_is_that_of_a_local_build_and_each_worker_reads_the_index_once(
    client, source, tmp_path, task, strategy
):
    reads = len(client.get_events("stoke"))
    local = build(input=source, out=tmp_path / "local", task=task, strategy=strategy)
    build(input=source, out=tmp_path / "out", task=task, strategy=strategy, scheduler=client)
    assert contents(tmp_path / "out") == contents(tmp_path / "local")
    assert len(local.manifest.shards["train"]) > 10
    assert wait_until(lambda: len(client.get_events("stoke")) - reads) <= 2
    assert client.run(lambda: len(cluster_module._writers)) == dict.fromkeys(client.nthreads(), 0)


class Interrupted:
    """A build by the command, in a process of its own, that has finished some shards and now waits."""

    def __init__(self, client, folder, source):
        self.folder, self.write_strategy = (
            folder,
            lambda count: (folder / "mine.py").write_text(WAITING_STRATEGY.format(folder=str(folder), count=count)),
        )
        self.command = [sys.executable, "-B", "-c", f"{SMALL_SHARDS}; import stoke_prep.cli as c; c.main()", "build"]
        self.command += ["--input", source, "--strategy", "mine:choose"]
        self.on_cluster = [*self.command, "--out", "out", "--scheduler", client.scheduler.address]
        self.write_strategy(3)
        (folder / "stop").touch()
        self.process = subprocess.Popen(self.on_cluster, cwd=folder, stderr=subprocess.PIPE, text=True)
        wait_until(lambda: len(list(folder.glob("*.waits"))) == 2 or self.process.poll() is not None)

    def run(self, command):
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=True).stderr

    def is_as_a_local_build(self):
        self.run([*self.command, "--out", "local"])
        return contents(self.folder / "out") == contents(self.folder / "local")


@pytest.fixture
def halfway(client, source, tmp_path):
    client.wait_for_workers(2)
    interrupted = Interrupted(client, tmp_path, source)
    yield interrupted
    (tmp_path / "stop").unlink(missing_ok=True)
    interrupted.process.kill()
    interrupted.process.communicate()


@pytest.mark.parametrize("edited", [False, True])
def test_after_the_client_is_killed_the_same_command_keeps_what_was_finished(halfway, tmp_path, edited):
    halfway.process.kill()
    halfway.process.wait()
    finished = {path.with_suffix(".parquet") for path in tmp_path.glob("out/.*/*/*/*.finished")}
    written = {(path.parent.name, path.name): path.stat().st_mtime_ns for path in finished}
    (tmp_path / "stop").unlink()
    with pytest.raises(StokeError):
        Shards(tmp_path / "out")
    halfway.write_strategy(2 if edited else 3)
    said = halfway.run(halfway.on_cluster)
    kept = [tmp_path.joinpath("out", *name).stat().st_mtime_ns == then for name, then in written.items()]
    assert len(kept) >= 5 and set(kept) == {not edited} and ("Kept" in said) != edited
    assert halfway.is_as_a_local_build()


def test_a_worker_that_is_killed_changes_nothing(client, halfway, tmp_path):
    os.kill(int(next(tmp_path.glob("*.waits")).stem), signal.SIGKILL)
    (tmp_path / "stop").unlink()
    assert halfway.process.wait(120) == 0, halfway.process.stderr.read()
    assert halfway.is_as_a_local_build()
    client.wait_for_workers(2)


def test_workers_that_cannot_do_the_work_are_named_before_it_begins(client, source, tmp_path, monkeypatch):
    def refusal(**options):
        with pytest.raises(StokeError) as caught:
            build(input=source, out=tmp_path / "out", scheduler=client, **options)
        assert not (tmp_path / "out/manifest.json").exists() and not list(tmp_path.glob(".stoke-probe*"))
        return str(caught.value)

    def change(name, value):
        """On one worker."""
        before = getattr(cluster_module, name)
        setattr(cluster_module, name, value)
        return before

    worker = max(client.nthreads())
    other = cluster_module.software() | {"stoke-tkg": "0.0.1"}
    before = client.run(change, "software", lambda: other, workers=[worker])[worker]
    assert f"The worker {worker} has stoke-tkg 0.0.1, not" in refusal()
    client.run(change, "software", before, workers=[worker])

    elsewhere = lambda path, *names, root=tmp_path / "another machine": root.joinpath(path[1:], *names)  # noqa: E731
    before = client.run(change, "Path", elsewhere, workers=[worker])[worker]
    assert f"The worker {worker} cannot write" in refusal() and "storage that all workers share" in refusal()
    client.run(change, "Path", before, workers=[worker])
    assert not (tmp_path / "out").exists()

    with socket.socket() as held:
        assert "cannot be sent to workers" in refusal(strategy=lambda query, facts: [held][:0])
    assert "an index twice" in refusal(strategy=lambda query, facts: [0, 0] if len(facts) else [])

    client.run(lambda dask_worker: setattr(dask_worker.memory_manager, "memory_limit", 10**10))
    monkeypatch.setattr(cluster_module, "_BYTES_BESIDE_THE_INDEX", 16 * 10**9)
    assert "needs a --memory-limit of 20.0 GB" in refusal()


def test_without_a_scheduler_or_without_dask_the_message_says_what_to_do(source, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster_module, "_SECONDS_TO_CONNECT", 0.2)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        command = ["build", "--input", source, "--out", tmp_path / "out", "--scheduler", address]
        assert f"no Dask scheduler at {address}" in invoke(main, *command, code=1).stderr
        code = "import sys; sys.modules['distributed'] = None; import stoke_prep.cli as c; c.main()"
        assert 'pip install ".[dask]"' in python(code, *command).stderr
    assert not (tmp_path / "out").exists()


def test_a_worker_on_another_python_is_named_before_any_code_is_sent(client, source, tmp_path, monkeypatch):
    versions = client.get_versions()
    worker = max(versions["workers"])
    versions["workers"][worker]["packages"]["python"] = "3.9.18.final.0"
    monkeypatch.setattr(client, "get_versions", lambda: versions)
    monkeypatch.setattr(client, "run", lambda *_, **__: pytest.fail("code was sent"))
    with pytest.raises(StokeError, match=f"{worker} has Python 3.9, not 3"):
        build(input=source, out=tmp_path / "out", scheduler=client)


def test_when_the_last_worker_goes_the_build_says_so_and_ends(source, tmp_path, monkeypatch, caplog):
    def leave(query, facts):
        os._exit(1)

    monkeypatch.setattr(cluster_module, "_SECONDS_FOR_A_WORKER", 1)
    caplog.set_level("INFO", "stoke")
    with LocalCluster(host="127.0.0.1", dashboard_address=None, n_workers=0, silence_logs=50) as cluster:
        command = ["worker", cluster.scheduler_address, "--no-nanny", "--no-dashboard", "--host", "127.0.0.1"]
        with subprocess.Popen([sys.executable, "-m", "dask", *command], stderr=subprocess.DEVNULL, cwd=ROOT) as worker:
            try:
                cluster.wait_for_workers(1, 60)
                with pytest.raises(StokeError, match="Start one with"):
                    build(input=source, out=tmp_path / "out", strategy=leave, scheduler=cluster.scheduler_address)
            finally:
                worker.kill()
    assert "Waiting up to 1 seconds" in caplog.text


def test_an_instance_of_a_class_has_one_digest_in_every_process(monkeypatch):
    code = """
import sys
from stoke_prep.building.cluster import _SameInEveryProcess

class Nearest:
    def __init__(self, count):
        self.count, self.names = count, {"a", "b", "c", "d", "e"}

    def __call__(self, query, facts):
        return range(min(self.count, len(facts))) if isinstance(self, Nearest) else []

print(_SameInEveryProcess.bytes_of(Nearest(int(sys.argv[1]))).hex())
"""
    digests = []
    for hash_seed, count in enumerate([3, 3, 4]):
        monkeypatch.setenv("PYTHONHASHSEED", str(hash_seed))
        digests.append(python(code, count).stdout)
    assert digests[0] == digests[1] != digests[2]
