"""Writing shards on a Dask cluster. A task is one shard.

The client indexes the facts, and leaves its writer in the output folder, which all workers share. Each worker reads
that once, at its first task. So a worker may die or join at any time, and nothing large goes through the scheduler.
"""

import hashlib
import io
import pickle
import queue
import re
import sys
import sysconfig
import threading
import uuid
from collections.abc import Generator, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from stoke_common.console import StokeError, and_more, counted, log
from stoke_common.files import sha256
from stoke_common.own_code import name_of
from stoke_common.resources import in_words
from stoke_prep.building.reuse import software
from stoke_prep.building.writer import ShardWriter, Written
from stoke_prep.trees.own import Strategy

try:
    import cloudpickle
    import distributed
except ImportError as missing:
    raise StokeError('--scheduler needs Dask. In the project\'s folder, run: pip install ".[dask]"') from missing

_SECONDS_TO_CONNECT = 10
_SECONDS_FOR_A_WORKER = 120
_SECONDS_BETWEEN_LOOKS = 2
_USABLE_MEMORY = 0.8  # of a worker's limit. Past it, Dask pauses the worker.
_BYTES_BESIDE_THE_INDEX = 400_000_000


@contextmanager
def connected(scheduler: "str | distributed.Client") -> Iterator[distributed.Client]:
    if isinstance(scheduler, distributed.Client):
        yield scheduler
        return
    if not isinstance(scheduler, str):
        raise StokeError(f"--scheduler must be an address or a Dask Client, not a {type(scheduler).__name__}.")
    try:
        client = distributed.Client(scheduler, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise StokeError(
            f"There is no Dask scheduler at {scheduler} ({error}). Give the address that `dask scheduler` printed."
        ) from error
    with client:
        yield client


def _is_id_of_a_class(value: object) -> bool:
    return isinstance(value, str) and re.fullmatch("[0-9a-f]{32}", value) is not None


class _SameInEveryProcess(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles for a digest alone. It leaves out what differs by process: the id of a class, and the order of a set."""

    @classmethod
    def bytes_of(cls, value: object) -> bytes:
        content = io.BytesIO()
        cls(content).dump(value)
        return content.getvalue()

    def reducer_override(self, value: object) -> Any:
        reduced = super().reducer_override(value)
        if not (isinstance(value, type) and isinstance(reduced, tuple)):
            return reduced
        make, arguments, *rest = reduced
        kept = tuple(argument for argument in arguments if not _is_id_of_a_class(argument))
        return make, kept, *rest

    def persistent_id(self, value: object) -> object:
        return sorted(map(self.bytes_of, value)) if isinstance(value, set | frozenset) else None


class Cluster:
    """Workers that have been found fit to build into `out`. `choose` is the strategy, if it is a user's own."""

    def __init__(self, client: distributed.Client, out: Path, choose: Strategy | None) -> None:
        self._client = client
        self._choose = choose
        with self._strategy_by_value():
            try:
                self._strategy: bytes = cloudpickle.dumps(choose)
            except Exception as error:  # pickling can raise nearly anything
                raise StokeError(f"--strategy {name_of(choose)} cannot be sent to workers: {error}.") from error
        self._wait_for_a_worker()
        self._check_pythons()
        self._check_workers(out.absolute())
        threads = client.nthreads().values()
        self.threads: int = max(threads)  # of a worker
        log.info("Building on %s, with %s in all.", counted(len(threads), "worker"), counted(sum(threads), "thread"))

    def _wait_for_a_worker(self) -> None:
        if self._client.nthreads():
            return
        log.info("The scheduler has no worker. Waiting up to %d seconds for one.", _SECONDS_FOR_A_WORKER)
        try:
            self._client.wait_for_workers(1, _SECONDS_FOR_A_WORKER)
        except TimeoutError as error:
            raise StokeError(
                "The scheduler has no worker. Start one with `dask worker ADDRESS`, and run the same command again."
            ) from error

    def _check_pythons(self) -> None:
        """Refuse a worker on another minor version of Python.

        This sends no code, since that would crash such a worker.
        """
        of_cluster: Any = self._client.get_versions()
        for worker, versions in sorted(of_cluster["workers"].items()):
            version = ".".join(str(versions["packages"]["python"]).split(".")[:2])
            if version != software()["Python"]:
                raise StokeError(
                    f"The worker {worker} has Python {version}, not {software()['Python']}. "
                    "Install the same on every machine."
                )

    def strategy_digest(self) -> str:
        """Return a digest of the strategy, of the values that it holds, and of the user's loaded modules."""
        installed = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
        modules = [module for module in list(sys.modules.values()) if hasattr(module, "__dict__")]
        files = [vars(module).get("__file__") for module in modules]
        user_files = sorted(file for file in files if file and Path(file).is_file() and not file.startswith(installed))
        with self._strategy_by_value():
            strategy = _SameInEveryProcess.bytes_of(self._choose)
        of_files = "".join(sha256(Path(file)) for file in user_files)
        return hashlib.sha256(strategy + of_files.encode()).hexdigest()[:16]

    def _check_workers(self, out: Path) -> None:
        def fault(*arguments: Any) -> str | None:  # sent by value, so that it runs where we are not installed
            try:
                from stoke_prep.building.cluster import fault_of_worker
            except ImportError as error:
                return f"lacks this release of stoke-tkg ({error}). Install the same on every machine"
            return fault_of_worker(*arguments)

        probe = next(folder for folder in (out, *out.parents) if folder.is_dir()) / f".stoke-probe-{uuid.uuid4().hex}"
        probe.mkdir()
        try:
            faults = self._client.run(fault, software(), self._strategy, str(probe))
        finally:
            probe.rmdir()
        if faulty := {worker: cause for worker, cause in faults.items() if cause}:
            worker = min(faulty)
            raise StokeError(f"The worker {worker}{and_more(len(faulty))} {faulty[worker]}.")

    @contextmanager
    def _strategy_by_value(self) -> Iterator[None]:
        """Have the strategy's code pickled with it, so that no worker needs its module, or can have another version."""
        with ExitStack() as stack:
            if self._choose and (module := sys.modules.get(name_of(self._choose).split(":")[0])):
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
            yield

    def write(self, writer: ShardWriter) -> Generator[Written, None, None]:
        """Write every file. Closing it drops those that are not begun."""
        job = self._job_of(writer)
        futures = self._client.map(_write_shard, range(len(writer.planned)), job=job, key="shard", pure=False)
        try:
            for future in self._as_completed(futures):
                yield future.result()
        except (distributed.KilledWorker, CancelledError) as error:
            raise StokeError(f"The cluster failed: {error} Mend that, and run the same command again.") from error
        finally:
            job.path.unlink(missing_ok=True)
            if self._client.status == "running":
                self._client.cancel(futures)
                self._client.run(_forget_ended_jobs, on_error="ignore")

    def _as_completed(self, futures: list[Any]) -> Iterator[Any]:
        """Yield each future as it finishes. Dask's own would wait for ever once the last worker has gone."""
        finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for future in futures:
            future.add_done_callback(finished.put)
        left = len(futures)
        while left:
            try:
                yield finished.get(timeout=_SECONDS_BETWEEN_LOOKS)
                left -= 1
            except queue.Empty:
                self._wait_for_a_worker()

    def _job_of(self, writer: ShardWriter) -> "_Job":
        for earlier in writer.folder.glob("*.index"):
            earlier.unlink()
        path = writer.folder / f"{uuid.uuid4().hex}.index"
        with path.open("wb") as file, self._strategy_by_value():
            cloudpickle.dump(writer, file, protocol=5)
        needed = path.stat().st_size + _BYTES_BESIDE_THE_INDEX
        limits = self._client.run(lambda dask_worker: dask_worker.memory_manager.memory_limit)
        for worker, limit in limits.items():
            if limit and needed > _USABLE_MEMORY * limit:
                path.unlink()
                raise StokeError(
                    f"To hold the index, each worker needs a --memory-limit of {in_words(needed / _USABLE_MEMORY)}. "
                    f"{worker} has {in_words(limit)}. Start one worker on a machine, with a thread for each core."
                )
        return _Job(path, sha256(path), software(), one_thread=self._choose is not None)


# What follows runs on the workers.


class _Job(NamedTuple):
    path: Path  # of the pickled writer
    checksum: str  # nothing else is unpickled, whoever may write to the folder
    software: dict[str, str]
    one_thread: bool  # a user's function need not be safe under threads


_writers: dict[Path, ShardWriter] = {}
_loading = threading.Lock()
_running_own_code = threading.Lock()


def fault_of_worker(wanted: dict[str, str], strategy: bytes, shared_folder: str) -> str | None:
    if fault := _other_software(wanted):
        return fault
    try:
        pickle.loads(strategy)
    except Exception as error:
        return f"cannot load the --strategy ({error}). Install what it imports on every machine"
    try:
        mark = Path(shared_folder, uuid.uuid4().hex)
        mark.touch()
        mark.unlink()
    except OSError as error:
        return (
            f"cannot write to {Path(shared_folder).parent} ({error.strerror}). --out must be on storage that all "
            "workers share, under the same path"
        )
    return None


def _other_software(wanted: dict[str, str]) -> str | None:
    installed = software()
    differing = [
        f"{name} {installed.get(name)}, not {version}"
        for name, version in wanted.items()
        if installed.get(name) != version
    ]
    return f"has {'; '.join(differing)}. Install the same on every machine" if differing else None


def _write_shard(number: int, job: _Job) -> Written:
    with _loading:
        if job.path not in _writers:
            _forget_ended_jobs()
            _writers[job.path] = _load(job)
        writer = _writers[job.path]
    with _running_own_code if job.one_thread else ExitStack():
        return writer.write(number)


def _load(job: _Job) -> ShardWriter:
    if fault := _other_software(job.software):  # it may have joined after the check
        raise StokeError(f"The worker {distributed.get_worker().address} {fault}.")
    with job.path.open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() != job.checksum:
            raise StokeError(f"{job.path} has changed since it was written. Run the same command again.")
        file.seek(0)
        writer: ShardWriter = pickle.load(file)
    distributed.get_worker().log_event("stoke", "read the index")
    return writer


def _forget_ended_jobs() -> None:
    for path in [path for path in list(_writers) if not path.exists()]:
        _writers.pop(path, None)
