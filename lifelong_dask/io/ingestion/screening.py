"""Finding the files that must not go into a store, so that the others can."""

import itertools
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lifelong_dask.core.errors import InputError
from lifelong_dask.core.limits import MAX_CATEGORIES, MAX_FEATURES
from lifelong_dask.core.options import ColumnOptions
from lifelong_dask.core.records.schema import Schema
from lifelong_dask.data.summary import ColumnSummary
from lifelong_dask.data.table import Rows, plain_name
from lifelong_dask.data.workers import InProcess, Workers
from lifelong_dask.io.cluster.connection import Cluster, check_visible, readers_of
from lifelong_dask.io.ingestion.inputs import continued
from lifelong_dask.io.ingestion.pieces import Parsed, spool
from lifelong_dask.io.readers.folders import anchored
from lifelong_dask.io.readers.formats import estimated_cells, format_of
from lifelong_dask.io.readers.reader import Chunk, file_chunks, infer_schema, schema_rows, wanted_names
from lifelong_dask.io.store.draft import settled
from lifelong_dask.io.store.tasks import Store


class Screened(NamedTuple):
    # The one that the files must fit, and what is wrong with each that does not.
    schema: Schema | None
    rejected: dict[Path, str]
    # By path. Large Parquet files are not among them, since they are read as fast as a copy would be.
    parsed: dict[str, Parsed]


class _Read(NamedTuple):
    summaries: dict[str, ColumnSummary]
    parsed: Parsed | None


def screen(
    files: Sequence[Path],
    options: ColumnOptions,
    store: Store | None,
    name: str,
    cluster: Cluster,
    staging: Callable[[], str],
) -> Screened:
    readable, rejected = [], {}
    for path in files:
        if isinstance(cause := _or_its_fault(path, estimated_cells), str):
            rejected[path] = cause
        else:
            readable.append(path)
    workers, small = readers_of(readable, cluster), cluster.fits_in_memory(sum(map(estimated_cells, readable)))
    schema = (
        continued(store.schema, options) if store else _commonest_schema(readable, options, name, rejected, workers)
    )
    screened, held = Screened(schema, rejected, {}), dict(store.summary.columns) if store else {}
    if schema is None:
        return screened
    readable = [path for path in readable if path not in rejected]
    if folder := None if small else staging():
        check_visible(workers, folder)
    for path, read in zip(readable, _on_each(workers, readable, _read, schema, options, folder), strict=True):
        found = read if isinstance(read, str) else _or_its_fault(path, _with_file, held, read.summaries, schema)
        if isinstance(found, str):
            rejected[path] = found
            continue
        held = found
        if read.parsed:
            screened.parsed[str(path)] = read.parsed
    return screened


def _or_its_fault(path: Path, function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(path, *arguments)
    except InputError as error:
        return str(error)


def _on_each(workers: Workers, files: Sequence[Path], function: Callable[..., Any], *arguments: Any) -> list[Any]:
    return workers.map(_or_its_fault, _as_seen_by(workers, files), function, *arguments)


def _as_seen_by(workers: Workers, files: Sequence[Path]) -> Sequence[Path]:
    return files if isinstance(workers, InProcess) else list(map(anchored, files))


def _schema_of(files: Sequence[Path], options: ColumnOptions, name: str) -> Schema:
    chunks = (file_chunks(path, wanted_names(options), options, []) for path in files)
    return infer_schema(itertools.chain.from_iterable(chunks), options, name)[0]


def _layout(path: Path, options: ColumnOptions, name: str) -> frozenset[str]:
    return frozenset(map(plain_name, _schema_of([path], options, name).kinds))


def _read(path: Path, schema: Schema, options: ColumnOptions, folder: str | None) -> _Read:
    """The rows stay in memory, unless there is a folder for them."""
    summaries: dict[str, ColumnSummary] = {}
    notes: list[str] = []

    def summarised(chunk: Chunk) -> Rows:
        rows = schema_rows(chunk, schema, notes)
        for name, column in rows.columns.items():
            if column.kind == "text" or name == schema.target:
                summary = ColumnSummary.of(column, np.zeros(len(rows), dtype=np.int64))
                summaries[name] = summaries[name] + summary if name in summaries else summary
        return rows

    parts, parsed = map(summarised, file_chunks(path, schema.wanted, options, notes)), None
    if folder is None:
        parsed = Parsed([(partial(replace, rows), len(rows)) for rows in parts], notes)
    elif format_of(path) != "parquet":
        parsed = Parsed(list(spool(parts, f"{folder}/{uuid.uuid4().hex}", schema.kinds)), notes)
    if not sum((rows for _, rows in parsed.pieces) if parsed else map(len, parts)):
        raise InputError(f"{path} has a header but no rows.")
    return _Read(summaries, parsed)


def _commonest_schema(
    files: Sequence[Path], options: ColumnOptions, name: str, rejected: dict[Path, str], workers: Workers
) -> Schema | None:
    """Of the files with the commonest set of columns, taken together."""
    layouts = dict(zip(files, _on_each(workers, files, _layout, options, name), strict=True))
    rejected |= {path: layouts.pop(path) for path in files if isinstance(layouts[path], str)}
    if not layouts:
        return None
    usual = Counter(layouts.values()).most_common(1)[0][0]
    alike = [path for path, layout in layouts.items() if layout == usual]
    return workers.map(_schema_of, [_as_seen_by(workers, alike)], options, name)[0]


def _with_file(
    path: Path, held: dict[str, ColumnSummary], new: dict[str, ColumnSummary], schema: Schema
) -> dict[str, ColumnSummary]:
    """The columns' summaries with this file's in, if a prior could still be fitted to them."""
    joined = held | {name: held[name] + summary if name in held else summary for name, summary in new.items()}
    # Refuses a target that does not fit. While the kind is open, it is decided on all files together.
    settled(schema, joined[schema.target], held.get(schema.target))
    # The row ids among them are left out of a fit, however many labels they have.
    used = {
        name: c
        for name, c in joined.items()
        if name not in (*schema.roles.groups, *schema.key_only)
        and (schema.listed or not (c.unique_in_tasks and c.counts is None))
    }
    if crowded := [name for name, column in used.items() if column.counts is None]:
        raise InputError(
            f"{path} would give column {crowded[0]!r} more than {MAX_CATEGORIES} categories, which is the limit."
        )
    if len(schema.kinds) + sum(
        len(c.counts or ()) for c in used.values() if not c.unique_in_tasks
    ) > MAX_FEATURES + len(used):
        raise InputError(
            f"With the categories of {path}, encoding would give more than {MAX_FEATURES:,} features, which "
            "is the limit."
        )
    return joined
