"""Finding the files that must not go into a store, so that the others can."""

import itertools
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lifelong_dask.core.errors import InputError
from lifelong_dask.core.limits import MAX_CATEGORIES, MAX_FEATURES
from lifelong_dask.core.options import ColumnOptions
from lifelong_dask.core.records.schema import Schema
from lifelong_dask.data.summary import ColumnSummary
from lifelong_dask.data.table import plain_name
from lifelong_dask.io.ingestion.inputs import continued
from lifelong_dask.io.readers.reader import file_chunks, infer_schema, schema_rows, wanted_names
from lifelong_dask.io.store.draft import settled
from lifelong_dask.io.store.tasks import Store


def screen(
    files: Sequence[Path], options: ColumnOptions, store: Store | None, name: str
) -> tuple[Schema | None, dict[Path, str]]:
    """The schema that the files must fit, and what is wrong with each that does not."""
    rejected: dict[Path, str] = {}
    schema = continued(store.schema, options) if store else _commonest_schema(files, options, name, rejected)
    if schema is None:
        return None, rejected
    held = dict(store.summary.columns) if store else {}
    for path in (path for path in files if path not in rejected):
        try:
            held = _with_file(held, path, schema, options)
        except InputError as error:
            rejected[path] = str(error)
    return schema, rejected


def _commonest_schema(
    files: Sequence[Path], options: ColumnOptions, name: str, rejected: dict[Path, str]
) -> Schema | None:
    """Of the files with the commonest set of columns, taken together."""
    layouts = {}
    for path in files:
        try:
            schema, _ = infer_schema(file_chunks(path, wanted_names(options), options, []), options, name)
            layouts[path] = frozenset(map(plain_name, schema.kinds))
        except InputError as error:
            rejected[path] = str(error)
    if not layouts:
        return None
    usual = Counter(layouts.values()).most_common(1)[0][0]
    alike = (
        file_chunks(path, wanted_names(options), options, []) for path, layout in layouts.items() if layout == usual
    )
    return infer_schema(itertools.chain.from_iterable(alike), options, name)[0]


def _with_file(
    held: dict[str, ColumnSummary], path: Path, schema: Schema, options: ColumnOptions
) -> dict[str, ColumnSummary]:
    """The columns' summaries with this file's rows in, if a prior could still be fitted to them."""
    joined, count = dict(held), 0
    for rows in (schema_rows(chunk, schema, []) for chunk in file_chunks(path, schema.wanted, options, [])):
        count += len(rows)
        for name, column in rows.columns.items():
            if column.kind == "text" or name == schema.target:
                summary = ColumnSummary.of(column, np.zeros(len(rows), dtype=np.int64))
                joined[name] = joined[name] + summary if name in joined else summary
    if not count:
        raise InputError(f"{path} has a header but no rows.")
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
