"""Grouping rows by task when they do not fit in memory, with Dask's peer-to-peer shuffle."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from lifelong_dask.core.computing import ProcessSetting, release_freed_memory
from lifelong_dask.core.numerics.hashing import text_keys
from lifelong_dask.core.progress import step
from lifelong_dask.core.records.base import ColumnKind
from lifelong_dask.data.table import Column, Rows
from lifelong_dask.io.cluster.workers import DaskWorkers
from lifelong_dask.io.store.files import file_system, writing

Kinds = dict[str, ColumnKind]
# Gives its rows on a worker.
Piece = Callable[[], Rows]


def _to_arrow(rows: Rows, kinds: Kinds) -> pa.Table:
    arrays = {"task": rows.tasks.cast(pa.large_string()), "key": text_keys(rows.tasks), "source": rows.sources}
    for index, column in enumerate(rows.columns[name] for name in kinds):
        text = column.kind == "text"
        arrays[f"c{index}"] = (
            pa.array(column.labels, pa.large_string()).take(pa.array(column.values, mask=column.missing))
            if text
            else column.values
        )
    return pa.table(arrays)


def _from_arrow(table: pa.Table, kinds: Kinds) -> Rows:
    columns = {}
    for index, (name, kind) in enumerate(kinds.items()):
        array = table[f"c{index}"].combine_chunks()
        columns[name] = (
            Column.of_text(array.cast(pa.large_string()))
            if kind == "text"
            else Column(kind, array.to_numpy(zero_copy_only=False))
        )
    return Rows(table["task"].combine_chunks().cast(pa.large_string()), columns, table["source"].to_numpy())


@dataclass(frozen=True)
class Spooled:
    """Rows that were parsed in one place and put down where any worker can pick them up."""

    location: str
    kinds: Kinds

    @staticmethod
    def write(rows: Rows, location: str, kinds: Kinds) -> "Spooled":
        with writing(location) as file:
            pq.write_table(_to_arrow(rows, kinds), file, compression="none", use_dictionary=False)
        return Spooled(location, kinds)

    def __call__(self) -> Rows:
        fs, path = file_system(self.location)
        with fs.open(path, "rb") as file:
            return _from_arrow(pq.read_table(file), self.kinds)


@dataclass(frozen=True)
class _Stages:
    """Opaque to Dask, and named by a token of its own, so that no earlier result is taken for this one."""

    kinds: Kinds
    consume: Callable[[Rows], str]
    token: str

    def __dask_tokenize__(self) -> str:
        return self.token

    def read(self, piece: Piece) -> pd.DataFrame:
        return _to_arrow(piece(), self.kinds).to_pandas()

    def read_and_report(self, piece: Piece) -> pd.DataFrame:
        from distributed import get_worker

        frame = self.read(piece)
        get_worker().log_event(self.token, "read")
        return frame

    def finish(self, frame: pd.DataFrame) -> pd.DataFrame:
        rows = _from_arrow(pa.Table.from_pandas(frame, preserve_index=False), self.kinds) if len(frame) else None
        return pd.DataFrame({"result": pd.array([] if rows is None else [self.consume(rows)], dtype="str")})


@ProcessSetting
def _strings_as_they_are() -> AbstractContextManager[object]:
    import dask

    return dask.config.set({"dataframe.convert-string": False})


def group_by_task(
    workers: DaskWorkers,
    pieces: Sequence[Piece],
    kinds: Kinds,
    partitions: int,
    consume: Callable[[Rows], str],
    token: str,
) -> list[str]:
    """Call `consume` on about `partitions` sets of rows, each with all rows of its tasks, and return its answers."""
    import dask.dataframe as dd
    from distributed import futures_of

    stages = _Stages(kinds, consume, token)
    no_rows = {
        name: Column(kind, np.empty(0, dtype=np.int32 if kind == "text" else np.float64))
        for name, kind in kinds.items()
    }
    meta = stages.read(lambda: Rows(pa.array([], pa.large_string()), no_rows, np.empty(0, dtype=np.int32)))
    with _strings_as_they_are:
        frame: Any = dd.from_map(stages.read_and_report, list(pieces), meta=meta, enforce_metadata=False)
        grouped = frame.shuffle("key", npartitions=max(partitions, 1), ignore_index=True, shuffle_method="p2p")
        answers = grouped.map_partitions(stages.finish, meta=stages.finish(meta), enforce_metadata=False)
        with _counting_reads(workers.client, token) as reads:
            parts = futures_of(answers := workers.client.persist(answers))
            with step(lambda: _stage(len(reads), len(pieces), parts)):
                finished = workers.client.gather(parts)
    workers.client.run(_give_room_back, on_error="ignore")
    return [answer for part in finished for answer in part["result"]]


def _give_room_back() -> None:
    """The allocators would keep what the shuffle's many small buffers took."""
    pa.default_memory_pool().release_unused()
    release_freed_memory()


@contextmanager
def _counting_reads(client: Any, token: str) -> Iterator[list[object]]:
    """The pieces have no futures of their own, which would keep them in memory, so the workers report each."""
    reads: list[object] = []
    client.subscribe_topic(token, reads.append)
    try:
        yield reads
    finally:
        client.unsubscribe_topic(token)


def _stage(read: int, pieces: int, parts: Sequence[Any]) -> str:
    written = sum(part.done() for part in parts)
    if read < pieces and not written:
        return f"grouping rows by task: {read:,} of {pieces:,} pieces read"
    return f"grouping rows by task: {written:,} of {len(parts):,} parts written"
