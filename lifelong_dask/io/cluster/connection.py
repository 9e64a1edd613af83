"""Starting a local Dask cluster or attaching to one, and making sure that its workers can do the job."""

import importlib.metadata
import logging
import os
import pkgutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any, Self

from lifelong_dask._version import __version__
from lifelong_dask.core.computing import ProcessSetting
from lifelong_dask.core.errors import InputError, LifelongError
from lifelong_dask.core.home import home_folder, remote_home
from lifelong_dask.core.options import ClusterOptions
from lifelong_dask.core.phrases import listing
from lifelong_dask.core.progress import step
from lifelong_dask.data.workers import InProcess, Workers
from lifelong_dask.io.cluster.workers import DaskWorkers
from lifelong_dask.io.readers.formats import estimated_cells
from lifelong_dask.io.readers.paths import path_of, stamp
from lifelong_dask.io.store.files import exists, temporary_prefix
from lifelong_dask.io.store.leftovers import temporary_folder

_DEFAULT_BUDGET_BYTES = 150_000_000
_WORKER_WAIT_SECONDS = 600
_LIBRARIES = ("numpy", "scipy", "numba", "lightgbm", "pandas", "pyarrow", "zarr")
_LOST_SCHEDULER = ("CommClosedError", "FutureCancelledError", "FuturesCancelledError", "ClosedClientError")
_WORKER_ENVIRONMENT = {
    # With Dask's default, glibc maps every array over 128 kB afresh, and page faults take a fifth of the time.
    "MALLOC_TRIM_THRESHOLD_": 2**27,
    "MALLOC_MMAP_THRESHOLD_": 2**25,
    # One heap, so that the thread that computes can use the room that a shuffle's threads have freed.
    "MALLOC_ARENA_MAX": 1,
    "OMP_NUM_THREADS": 1,
    "MKL_NUM_THREADS": 1,
    "OPENBLAS_NUM_THREADS": 1,
}
_LOCAL_CONFIG = {
    # A large block may hold a worker for minutes, and that is no sign of its death.
    "distributed.scheduler.worker-ttl": None,
    # A paused worker waits for memory that only its own work could free. Without the pause it ends, or is ended.
    "distributed.worker.memory.pause": False,
    # The sampling profiler and the 20 ms tick interrupt each process a hundred and fifty times a second.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
    # With Dask's defaults, a shuffle's buffers alone can grow to over a gigabyte.
    "distributed.p2p.comm.buffer": "32 MiB",
    "distributed.p2p.storage.buffer": "32 MiB",
    "distributed.nanny.pre-spawn-environ": _WORKER_ENVIRONMENT,
}


class Cluster:
    """Connects on first use, so that small jobs start nothing."""

    def __init__(self, options: ClusterOptions, client: Any = None) -> None:
        if options.scheduler and (options.workers or options.memory_limit):
            raise InputError("--workers and --memory-limit size a local cluster, so they do not go with --scheduler.")
        self._options = options
        self._given = client
        self._stack = ExitStack()
        self._memory_limit = _bytes(options.memory_limit, "--memory-limit") if options.memory_limit else None
        self._dask: DaskWorkers | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        lost = self._dask is not None and self._dask.client.status != "running"
        self._stack.close()
        name = getattr(error[0], "__name__", "")
        if name in _LOST_SCHEDULER or (
            lost and isinstance(error[1], Exception) and not isinstance(error[1], LifelongError)
        ):
            raise LifelongError(
                "The connection to the Dask scheduler was lost. What was committed is whole, and the same command goes "
                "on from there."
            ) from None
        if name == "KilledWorker":
            raise LifelongError(
                "Workers died again and again on the same piece of work, most likely for lack of memory. "
                "Raise --memory-limit, or ingest with a smaller --block-rows."
            ) from None

    def fits_in_memory(self, cells: int) -> bool:
        """Whether one process may hold data of this many cells, with the several copies that work makes."""
        given = os.environ.get("LIFELONG_MEMORY_BUDGET")
        budget = _bytes(given, "LIFELONG_MEMORY_BUDGET") if given else _DEFAULT_BUDGET_BYTES
        return 8 * cells <= min(budget, (self._memory_limit or sys.maxsize) // 12)

    @property
    def attached(self) -> bool:
        return bool(self._given or self._options.scheduler)

    def needs_workers(self, cells: int, sequential: bool = False) -> bool:
        """The one decision between memory and cluster: workers serve if they were asked for or the data is large.

        Sequential work gains nothing from them, so it stays in memory whenever it can.
        """
        requested = self.attached or self._options.workers or self._memory_limit
        return bool(requested and not sequential) or not self.fits_in_memory(cells)

    def workers_for(self, cells: int) -> Workers:
        return self.dask() if self.needs_workers(cells) else InProcess()

    def scratch(self, shared: bool = True) -> str:
        """A folder until this ends. If other machines are to see it, it lies in object storage or else in the home."""
        if not (shared and self.attached):
            return self._stack.enter_context(temporary_folder(Path(tempfile.gettempdir())))
        if parent := remote_home() or self._beside_a_url():
            return self._stack.enter_context(temporary_prefix(parent))
        return self._stack.enter_context(temporary_folder(home_folder() / "scratch"))

    def _beside_a_url(self) -> str | None:
        """Of the command's output or data. A reader of that folder passes over a name with a dot."""
        options = self._options
        given = [getattr(options, name, None) for name in ("out", "store", "history", "support", "query")]
        urls = [str(each).rstrip("/") for each in (*given, *getattr(options, "source", ())) if "://" in str(each)]
        return next((url.rpartition("/")[0] if url.count("/") > 2 else url for url in urls), None)

    def dask(self) -> DaskWorkers:
        if self._dask is None:
            with step("waiting for workers"):
                client = self._given or self._stack.enter_context(self._connect())
                _check_versions(client)
            self._dask = DaskWorkers(client)
        return self._dask

    @contextmanager
    def _connect(self) -> Iterator[Any]:
        import dask
        from distributed import Client, LocalCluster

        address = self._options.scheduler or ""
        if dask.config.get("distributed.comm.require-encryption") and not address.startswith(("tls://", "wss://")):
            raise InputError(
                f"Dask is set to require encryption, and {address or 'a local cluster'} has none. Give a scheduler's "
                "tls:// address with --scheduler."
            )
        if address:
            try:
                client = Client(address, set_as_default=False)
            except (OSError, ValueError, TypeError) as error:
                raise InputError(f"Cannot reach a Dask scheduler at {address}: {error}") from None
            with client:
                yield client
            return
        with _local_settings:
            local = LocalCluster(
                n_workers=self._options.workers or dask.system.CPU_COUNT,
                threads_per_worker=1,
                memory_limit=self._memory_limit or "auto",
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                worker_dashboard_address=None,
                silence_logs=logging.CRITICAL,
            )
            with local, Client(local, set_as_default=False) as client:
                yield client


@ProcessSetting
@contextmanager
def _local_settings() -> Iterator[None]:
    """Dask passes settings to its workers through this process's environment, and leaves them there."""
    import dask
    from distributed.utils import silence_logging_cmgr

    names = (*_WORKER_ENVIRONMENT, "PYTHONHASHSEED", "DASK_PARENT", "__DASK_PARENT_PID")
    before = {name: os.environ[name] for name in names if name in os.environ}
    try:
        # The scheduler appends to this list in place.
        routes = {"distributed.scheduler.http.routes": list(dask.config.get("distributed.scheduler.http.routes"))}
        with (
            dask.config.set(_LOCAL_CONFIG | routes),
            silence_logging_cmgr(logging.CRITICAL),
            _main_not_imported_by_workers(),
        ):
            yield
    finally:
        for name in names:
            os.environ.pop(name, None)
        os.environ.update(before)


@contextmanager
def _main_not_imported_by_workers() -> Iterator[None]:
    """A spawned process runs its parent's script again, unless that script's name is plain `__main__`.

    Workers need nothing from it, so users need no `if __name__ == "__main__"` guard.
    """
    main = sys.modules["__main__"]
    spec, main.__spec__ = getattr(main, "__spec__", None), ModuleSpec("__main__", None)
    try:
        yield
    finally:
        main.__spec__ = spec


def _bytes(size: str, name: str) -> int:
    from dask.utils import parse_bytes

    try:
        if (count := parse_bytes(size)) > 0:
            return int(count)
    except ValueError:
        pass
    raise InputError(f"{name} must be a size such as 2GB, not {size!r}.")


def _check_versions(client: Any) -> None:
    try:
        # An adaptive cluster starts workers only when it has work.
        client.submit(abs, 0, pure=False).result(timeout=_WORKER_WAIT_SECONDS)
    except TimeoutError:
        raise LifelongError(f"No worker joined the Dask scheduler within {_WORKER_WAIT_SECONDS} seconds.") from None
    # A function of the standard library, which a worker can unpickle whatever it has installed.
    found = client.run(pkgutil.resolve_name, "lifelong_dask._version:__version__", on_error="return")
    for worker, version in found.items():
        if version != __version__:
            has = f"version {version}" if isinstance(version, str) else "no working copy"
            raise InputError(
                f"The worker {worker} has {has} of lifelong-dask, and this machine has version {__version__}. "
                "Install the same version everywhere."
            )
    ours = _library_versions()
    for worker, theirs in client.run(_library_versions).items():
        if name := next((name for name in ours if theirs[name] != ours[name]), None):
            raise InputError(
                f"The worker {worker} has {name} {theirs[name]}, and this machine has {ours[name]}, so results would "
                "depend on where they are computed. Install the same versions everywhere, as constraints.txt does."
            )


def _library_versions() -> dict[str, str]:
    """Without the number of the patch."""
    return {name: ".".join(importlib.metadata.version(name).split(".")[:2]) for name in _LIBRARIES}


def check_visible(workers: Workers, location: str) -> None:
    if not isinstance(workers, DaskWorkers):
        return
    seen = workers.client.run(exists, location, on_error="return")
    if blind := [worker for worker, answer in seen.items() if answer is not True]:
        raise InputError(
            f"The workers {listing(blind, 3)} cannot see {location}. Use a path that every machine mounts at "
            "the same place, or a URL such as s3://bucket/store, with credentials on the workers. For temporary files, "
            "set LIFELONG_HOME to such a path or URL."
        )


def readers_of(files: Sequence[Path], cluster: Cluster) -> Workers:
    """The workers, if the files are large and every worker has these very files at the same paths."""
    if cluster.fits_in_memory(sum(map(estimated_cells, files))):
        return InProcess()
    paths, dask = [str(path.absolute()) for path in files], cluster.dask()
    here = _sizes_and_times(paths)
    seen = dask.client.run(_sizes_and_times, paths, on_error="return")
    return dask if all(there == here for there in seen.values()) else InProcess()


def _sizes_and_times(paths: Sequence[str]) -> list[list[int]]:
    return [list(stamp(path_of(path))[:2]) for path in paths]
