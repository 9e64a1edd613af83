"""A table that is made in parts, wherever those are computed: one file, or a folder that each part is written into."""

import re
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from lifelong_dask.core.errors import InputError
from lifelong_dask.data.workers import InProcess, Workers
from lifelong_dask.io.cluster.connection import Cluster, check_visible
from lifelong_dask.io.cluster.spill import Spilled, name_after, spill
from lifelong_dask.io.store.files import absolute, check_output, file_system, mark, names_in, reaching, remove, writing
from lifelong_dask.io.store.spreadsheets import check_table_name, write_table

_OURS = re.compile(r"part-[0-9a-f]{32,}\.parquet|_SUCCESS|_temporary")


def is_folder(out: str) -> bool:
    return out.endswith("/")


def check_table_output(out: str, *inputs: str | None) -> None:
    """Before the work starts. A folder may hold nothing but an earlier output."""
    if not is_folder(out):
        check_table_name(out)
        check_output(out, *inputs)
        return
    check_output(f"{absolute(out)}/_SUCCESS")
    is_input = absolute(out) in (absolute(each) for each in inputs if each)
    if is_input or not all(map(_OURS.fullmatch, names_in(absolute(out)))):
        raise InputError(f"{out} holds other files, so it cannot be the output. Choose an empty folder.")


def check_writable_by(workers: Workers, out: str, cluster: Cluster) -> None:
    """What `table_output` would refuse, for before a long fit."""
    with _parts_folder(out, cluster, workers):
        pass


@dataclass(frozen=True)
class Sink:
    folder: str
    # Whether its parts are the output's own files. Otherwise they wait to be joined.
    final: bool

    def put(self, frame: pd.DataFrame, keys: Any) -> None:
        """One file has its rows in the order of the keys. No two parts have the same first key."""
        if not self.final:
            spill(self.folder, keys, frame)
            return
        rows = pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()
        # All parts must have one schema, also those in which a column of text is empty.
        fields = [
            (each.name, pa.large_string() if each.type in (pa.null(), pa.string()) else each.type)
            for each in rows.schema
        ]
        with writing(f"{self.folder}/part-{name_after(keys[0])}.parquet") as file:
            pq.write_table(rows.cast(pa.schema(fields)), file)


@contextmanager
def table_output(out: str, cluster: Cluster, workers: Workers, write: Any = write_table) -> Iterator[Sink]:
    """An earlier output stays until all parts are there. `write` makes one file of frames."""
    with _parts_folder(out, cluster, workers) as folder:
        yield Sink(folder, final=is_folder(out))
        if is_folder(out):
            _publish(folder, absolute(out))
        else:
            write(out, Spilled(folder).in_order())


@contextmanager
def _parts_folder(out: str, cluster: Cluster, workers: Workers) -> Iterator[str]:
    with ExitStack() as stack:
        if is_folder(out):
            mark(folder := f"{absolute(out)}/_temporary/{uuid.uuid4().hex}")
            stack.callback(remove, f"{absolute(out)}/_temporary")
        else:
            folder = cluster.scratch(shared=not isinstance(workers, InProcess))
        check_visible(workers, folder)
        yield folder


def _publish(draft: str, root: str) -> None:
    """As with Spark, `_SUCCESS` is there only while the folder is whole."""
    (fs, target), source = file_system(root), file_system(draft)[1]
    with reaching(root):
        for name in (name for name in names_in(root) if name != "_temporary" and _OURS.fullmatch(name)):
            fs.rm_file(f"{target}/{name}")
        for name in (name for name in names_in(draft) if name.endswith(".parquet")):
            fs.mv(f"{source}/{name}", f"{target}/{name}")
        fs.pipe_file(f"{target}/_SUCCESS", b"")
