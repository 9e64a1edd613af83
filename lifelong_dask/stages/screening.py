"""Finding the files that must not go into a store, so that the others can."""

import itertools
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lifelong_dask.core.limits import MAX_CATEGORIES
from lifelong_dask.core.schema import Schema
from lifelong_dask.core.summary import ColumnSummary
from lifelong_dask.core.table import plain_name
from lifelong_dask.datasets.reader import file_chunks, infer_schema, schema_rows, wanted_names
from lifelong_dask.errors import InputError
from lifelong_dask.settings import ColumnOptions
from lifelong_dask.stages.writing import settled
from lifelong_dask.store.tasks import Store


def screen(
    files: Sequence[Path], options: ColumnOptions, store: Store | None, name: str
) -> tuple[Schema | None, dict[Path, str]]:
    """The schema that the files must fit, and what is wrong with each that does not."""
    rejected: dict[Path, str] = {}
    schema = store.schema if store else _commonest_schema(files, options, name, rejected)
    if schema is None:
        return None, rejected
    held = dict(store.summary.columns) if store else {}
    for path in (path for path in files if path not in rejected):
        try:
            held = _with_file(held, path, schema, options)
            schema = settled(schema, held[schema.target])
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
        file_chunks(path, wanted_names(options), options, [])
        for path, layout in layouts.items()
        if layout == usual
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
                own = ColumnSummary.of(column, np.zeros(len(rows), dtype=np.int64))
                joined[name] = joined[name] + own if name in joined else own
    if not count:
        raise InputError(f"{path} has a header but no rows.")
    settled(schema, joined[schema.target])
    for name, column in held.items():
        if (
            column.counts is not None
            and joined[name].counts is None
            and (schema.listed or not joined[name].unique_in_tasks)
        ):
            raise InputError(
                f"{path} would give column {name!r} more than {MAX_CATEGORIES} categories, which is the limit."
            )
    return joined
