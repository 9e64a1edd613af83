"""One immutable Zarr group for each block of tasks, in the CF contiguous ragged layout."""

import itertools
import re
import uuid
from collections.abc import Iterator

import numpy as np

from lifelong_dask.core.numerics.arrays import Ints, Keys, Texts, count_by_task
from lifelong_dask.core.numerics.hashing import text_keys
from lifelong_dask.core.numerics.threads import on_threads
from lifelong_dask.core.records.migrations import FORMAT_VERSION
from lifelong_dask.core.records.schema import Schema
from lifelong_dask.data.duplicates import latest_rows, overlaps
from lifelong_dask.data.summary import Summary
from lifelong_dask.data.table import Column, Table
from lifelong_dask.io.store.files import flush_folder
from lifelong_dask.io.store.groups import Variable, check_digest, digest, read_array, read_group, write_group
from lifelong_dask.io.store.manifest import BlockRef

_ROSTER = ("task_key", "labelled_size")
_LAYOUT = ("task", "row_size", "source", *_ROSTER)
# However wide the table, a block and what is derived from it fit a small worker.
_MOST_CELLS = 4_000_000


def variable_names(schema: Schema) -> dict[str, str]:
    """A column keeps its name in Zarr if that is safe as a file name on any system."""
    taken, names = {"row", *_LAYOUT}, {}
    for index, name in enumerate(schema.kinds):
        reserved = re.fullmatch(r"(?i)column_\d+|.*_labels?|con|prn|aux|nul|(com|lpt)\d", name)
        safe = re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", name) and not reserved and name.lower() not in taken
        names[name] = name if safe else f"column_{index}"
        taken.add(name.lower())
    return names


def rows_per_block(schema: Schema, wanted: int) -> int:
    return max(1, min(wanted, _MOST_CELLS // len(schema.kinds)))


def cut(table: Table, rows: int) -> Iterator[Table]:
    """Whole tasks, in runs of about `rows` rows."""
    parts = max(1, round(table.rows / rows))
    edges = np.unique(np.searchsorted(table.starts, np.linspace(0, table.rows, parts + 1)))
    for first, last in itertools.pairwise(edges):
        yield table.between(first, last)


def write_blocks(root: str, schema: Schema, table: Table, block_rows: int, writer: str) -> list[BlockRef]:
    """`writer` starts each block's name, so that a failed writer can find its own leftovers."""
    parts = cut(table, rows_per_block(schema, block_rows))
    return on_threads(lambda part: _write(root, schema, part, writer), parts, table.rows)


def _write(root: str, schema: Schema, table: Table, writer: str) -> BlockRef:
    # Replaced rows are stored too, and count again if the later file is forgotten.
    current = latest_rows(table, schema.key)
    labelled = count_by_task(~current.columns[schema.target].missing, current.starts)
    variables = {
        "task": Variable(("task",), table.tasks, {"cf_role": "timeseries_id"}),
        "row_size": Variable(("task",), table.sizes.astype(np.int64), {"sample_dimension": "row"}),
        "source": Variable(("row",), table.sources, {"long_name": "the file's number in the manifest"}),
        "task_key": Variable(("task",), table.keys, {"long_name": "a hash of the task's id"}),
        "labelled_size": Variable(("task",), labelled, {"long_name": "rows that have a target"}),
    }
    for name, variable in variable_names(schema).items():
        column, attributes = table.columns[name].compact(), {"long_name": name}
        if column.kind == "date":
            attributes["units"] = "seconds since 1970-01-01"
        if column.kind == "text":
            attributes["comment"] = f"an index into {variable}_labels, or -1 if missing"
        variables[variable] = Variable(("row",), column.values, attributes)
        if column.kind == "text":
            variables[f"{variable}_labels"] = Variable((f"{variable}_label",), column.labels)
    path = f"blocks/{writer}-{uuid.uuid4().hex[:12]}.zarr"
    write_group(f"{root}/{path}", variables, {"format_version": FORMAT_VERSION})
    flush_folder(f"{root}/{path}")
    return BlockRef(
        path=path,
        sha256=digest(variable.values for variable in variables.values()),
        roster_sha256=digest(variables[name].values for name in _ROSTER),
        tasks=len(table),
        rows=current.rows,
        fingerprint=current.fingerprint(),
        sources=tuple(np.flatnonzero(np.bincount(table.sources)).tolist()),
        summary=Summary.of(current, schema.target),
        overlaps=() if schema.key else overlaps(table),
    )


def read_block(block: BlockRef, root: str, schema: Schema) -> Table:
    return latest_rows(read_all_rows(block, root, schema), schema.key)


def read_all_rows(block: BlockRef, root: str, schema: Schema) -> Table:
    """With the rows that later ones have replaced."""
    variables, names = variable_names(schema), list(_LAYOUT)
    for name, variable in variables.items():
        names += [variable, f"{variable}_labels"] if schema.kinds[name] == "text" else [variable]
    arrays = read_group(f"{root}/{block.path}", names, block.sha256)
    no_labels = np.empty(0, dtype=object)
    columns = {
        name: Column(schema.kinds[name], arrays[variable], arrays.get(f"{variable}_labels", no_labels))
        for name, variable in variables.items()
    }
    return Table(arrays["task"], arrays["row_size"], columns, arrays["source"])


def read_roster(block: BlockRef, root: str) -> tuple[Keys, Ints]:
    """Each task's key and its number of labelled rows."""
    keys, sizes = read_group(f"{root}/{block.path}", _ROSTER, block.roster_sha256).values()
    return keys, sizes


def read_ids(block: BlockRef, root: str) -> tuple[Texts, Keys]:
    """The tasks' ids and their keys, without the rows."""
    location = f"{root}/{block.path}"
    ids = read_array(location, "task")
    keys = text_keys(ids)
    check_digest(location, (keys, read_array(location, "labelled_size")), block.roster_sha256)
    return ids, keys
