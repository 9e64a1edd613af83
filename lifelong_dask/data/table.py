"""Raw typed columns, grouped by task: what the store holds and what encodings are learned from."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lifelong_dask.core.errors import InputError, unknown
from lifelong_dask.core.limits import MAX_TASK_ROWS
from lifelong_dask.core.numerics.arrays import (
    Ints,
    Keys,
    Mask,
    Texts,
    among_last,
    count_by_task,
    owners_of,
    rows_of,
    starts_of,
)
from lifelong_dask.core.numerics.hashing import add_cell_keys, mix, text_keys
from lifelong_dask.core.numerics.threads import on_threads
from lifelong_dask.core.records.base import ColumnKind
from lifelong_dask.data.batch import Memo
from lifelong_dask.data.statistics import Statistics


@dataclass(frozen=True)
class Column:
    """Numbers and dates (seconds since 1970) are floats, NaN if missing. Text is codes, −1 if missing."""

    kind: ColumnKind
    values: NDArray[Any]
    labels: Texts = field(default_factory=lambda: np.empty(0, dtype=object))

    @classmethod
    def of_text(cls, texts: pa.Array) -> Self:
        """Labels come out sorted, so the codes do not depend on the order of the rows."""
        encoded = pc.dictionary_encode(texts)
        order = pc.sort_indices(encoded.dictionary).to_numpy()
        ranks = np.full(len(order) + 1, -1, dtype=np.int32)
        ranks[order] = np.arange(len(order))
        labels = encoded.dictionary.take(order).to_numpy(zero_copy_only=False)
        return cls("text", ranks[encoded.indices.fill_null(-1).to_numpy()], labels)

    @classmethod
    def blank(cls, kind: ColumnKind, rows: int) -> Self:
        return cls(kind, np.full(rows, -1, dtype=np.int32) if kind == "text" else np.full(rows, np.nan))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        if parts[0].kind != "text":
            return cls(parts[0].kind, np.concatenate([part.values for part in parts]))
        merged = cls.of_text(pa.array(np.concatenate([part.labels for part in parts]), pa.large_string()))
        recodings = np.split(merged.values, np.cumsum([len(part.labels) for part in parts])[:-1])
        codes = [np.append(new, np.int32(-1))[part.values] for part, new in zip(parts, recodings, strict=True)]
        return cls("text", np.concatenate(codes), merged.labels)

    @property
    def missing(self) -> Mask:
        return self.values < 0 if self.kind == "text" else np.isnan(self.values)

    def decoded(self) -> NDArray[Any]:
        """With labels in place of codes, and None for a missing one."""
        return np.array([*self.labels, None], dtype=object)[self.values] if self.kind == "text" else self.values

    def take(self, rows: Ints | Mask | slice) -> Self:
        return type(self)(self.kind, self.values[rows], self.labels)

    def relabelled(self, labels: pa.Array) -> "Column":
        """With a new label for each old one. Equal ones merge, and a null one is missing."""
        renamed = Column.of_text(labels)
        return Column("text", np.append(renamed.values, np.int32(-1))[self.values], renamed.labels)

    def compact(self) -> Self:
        """Without the labels that no row has."""
        if self.kind != "text":
            return self
        used = np.bincount(self.values + 1, minlength=len(self.labels) + 1)[1:] > 0
        codes = np.append(np.cumsum(used) - 1, -1).astype(np.int32)
        return replace(self, values=codes[self.values], labels=self.labels[used])

    def level_keys(self) -> Keys:
        """A hash of each row's value, and 0 where it is missing."""
        return np.where(self.missing, np.uint64(0), mix(self.bits()))

    def bits(self) -> Keys:
        if self.kind == "text":
            return np.append(text_keys(self.labels), np.uint64(0))[self.values]
        # Adding zero turns −0 into 0, and NaN has many bit patterns.
        values = self.values + 0.0
        values[np.isnan(values)] = np.nan
        return values.view(np.uint64)


def row_keys(columns: Mapping[str, Column], rounded: bool = False) -> Keys:
    """A hash of each row's content, whatever the columns' order and letter case."""
    keys = np.zeros(len(next(iter(columns.values())).values), dtype=np.uint64)
    for salt, column in zip(text_keys([plain_name(name) for name in columns]), columns.values(), strict=True):
        add_cell_keys(keys, column.bits(), salt, rounded)
    return keys


def plain_name(name: str) -> str:
    """Column names match if these forms do."""
    return " ".join(name.replace("_", " ").casefold().split())


@dataclass(frozen=True, eq=False)
class Table(Memo):
    tasks: Texts
    sizes: Ints
    columns: dict[str, Column]
    # The number of the file that each row came from.
    sources: NDArray[np.int32]
    # Statistics that were computed before, as a function of (encoding, task keys).
    known_statistics: Callable[[Any, Keys], Statistics] | None = None

    @staticmethod
    def group(tasks: Column, columns: Mapping[str, Column], sources: NDArray[np.int32] | None = None) -> "Table":
        """Order tasks by id and rows by content, so that nothing depends on the order of the input."""
        tasks = tasks.compact()
        order = _by_task_and_key(tasks, _content_order(partial(row_keys, columns), len(tasks.values)))
        sizes = np.bincount(tasks.values, minlength=len(tasks.labels))
        if len(sizes) and sizes.max() > MAX_TASK_ROWS:
            raise InputError(
                f"Task {tasks.labels[sizes.argmax()]!r} has {sizes.max():,} rows; the limit is "
                f"{MAX_TASK_ROWS:,}. Check the task column, or sample that task's rows."
            )
        sources = np.zeros(len(order), dtype=np.int32) if sources is None else sources[order]
        return Table(tasks.labels, sizes, _reordered(columns, order), sources)

    @staticmethod
    def concatenate(tables: Sequence["Table"]) -> "Table":
        """Tables with no task in common, one after the other."""
        if len(tables) == 1:
            return tables[0]
        return Table(
            np.concatenate([table.tasks for table in tables]),
            np.concatenate([table.sizes for table in tables]),
            {name: Column.concatenate([table.columns[name] for table in tables]) for name in tables[0].columns},
            np.concatenate([table.sources for table in tables]),
        )

    @staticmethod
    def merge(tables: Sequence["Table"]) -> "Table":
        """Tables that may share tasks, grouped afresh."""
        whole = Table.concatenate(tables)
        ids = Column.of_text(pa.array(whole.tasks, pa.large_string())).take(owners_of(whole.sizes))
        return Table.group(ids, whole.columns, whole.sources)

    def __len__(self) -> int:
        return len(self.tasks)

    def __getstate__(self) -> dict[str, Any]:
        # What was derived is cheaper to derive again than to send.
        return {name: getattr(self, name) for name in ("tasks", "sizes", "columns", "sources")}

    @property
    def rows(self) -> int:
        return len(self.sources)

    @cached_property
    def starts(self) -> Ints:
        return starts_of(self.sizes)

    @cached_property
    def keys(self) -> Keys:
        return text_keys(self.tasks)

    def take(self, tasks: Ints) -> "Table":
        rows = rows_of(self.starts, tasks)
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        return Table(self.tasks[tasks], self.sizes[tasks], columns, self.sources[rows], self.known_statistics)

    def between(self, first: int, last: int) -> "Table":
        span = slice(self.starts[first], self.starts[last])
        columns = {name: column.take(span) for name, column in self.columns.items()}
        return Table(self.tasks[first:last], self.sizes[first:last], columns, self.sources[span], self.known_statistics)

    def select_rows(self, keep: Mask) -> "Table":
        """Some of the rows; tasks that keep none are left out."""
        if keep.all():
            return self
        sizes = count_by_task(keep, self.starts)
        columns = {name: column.take(keep) for name, column in self.columns.items()}
        return Table(self.tasks[sizes > 0], sizes[sizes > 0], columns, self.sources[keep])

    def last_rows(self, count: int) -> "Table":
        """Of each task."""
        return self.select_rows(among_last(self.sizes, count))

    def labelled(self, target: str) -> "Table":
        return self.select_rows(~self.columns[target].missing)

    def only(self, names: Iterable[str]) -> "Table":
        return replace(self, columns={name: self.columns[name] for name in names})

    def in_order_of(self, name: str) -> "Table":
        """With each task's rows sorted by a column, and ties by the content of the columns that vary in that task."""
        values = self.columns[name].values
        owners = owners_of(self.sizes)
        if ((np.diff(values) > 0) | (np.diff(owners) > 0)).all():
            return self
        ranks, distinct = pd.factorize(values, sort=True, use_na_sentinel=False)
        order = np.argsort(owners * len(distinct) + ranks)
        if ((np.diff(values[order]) == 0) & (np.diff(owners) == 0)).any():
            order = np.lexsort((_content_order(self._varying_keys, self.rows), values, owners))
        return Table(
            self.tasks, self.sizes, _reordered(self.columns, order), self.sources[order], self.known_statistics
        )

    def _varying_keys(self, rounded: bool) -> Keys:
        keys = np.zeros(self.rows, dtype=np.uint64)
        for name, column in self.columns.items():
            bits = column.bits()
            varies = count_by_task(bits != bits[np.repeat(self.starts[:-1], self.sizes)], self.starts) > 0
            keys += row_keys({name: column}, rounded) * np.repeat(varies, self.sizes)
        return keys

    def fingerprint(self) -> int:
        """A hash of the content that adds over tables modulo 2⁶⁴, so it ignores how tasks are sharded."""
        return int(mix(row_keys(self.columns) ^ np.repeat(self.keys, self.sizes)).sum())


def _reordered(columns: Mapping[str, Column], order: Ints) -> dict[str, Column]:
    taken = on_threads(lambda column: column.take(order), columns.values(), len(order))
    return dict(zip(columns, taken, strict=True))


def _content_order(keys_of: Callable[[bool], Keys], rows: int) -> Keys:
    """Rounded values lead, so that a spreadsheet's loss of the last digit reorders nothing."""
    low, (rounded, exact) = np.uint64(2**24 - 1), on_threads(keys_of, (True, False), rows)
    return (rounded & ~low) | (exact & low)


def _by_task_and_key(tasks: Column, keys: Keys) -> Ints:
    """One sort serves if the task's number takes the place of a key's last bits. Those then settle the few ties."""
    bits = max(len(tasks.labels).bit_length(), 1)
    leading = (tasks.values.astype(np.uint64) << np.uint64(64 - bits)) | (keys >> np.uint64(bits))
    order = np.argsort(leading)
    leading = leading[order]
    equal = leading[1:] == leading[:-1]
    tied = np.flatnonzero(np.append(equal, False) | np.append(False, equal))
    order[tied] = order[tied][np.lexsort((keys[order[tied]], leading[tied]))]
    return order


@dataclass(frozen=True)
class Rows:
    """Typed rows in the order of their file."""

    tasks: pa.Array
    columns: dict[str, Column]
    sources: NDArray[np.int32]

    @staticmethod
    def concatenate(parts: Sequence["Rows"]) -> "Rows":
        tasks = pa.concat_arrays([part.tasks.cast(pa.large_string()) for part in parts])
        columns = {name: Column.concatenate([part.columns[name] for part in parts]) for name in parts[0].columns}
        return Rows(tasks, columns, np.concatenate([part.sources for part in parts]))

    @staticmethod
    def of_table(table: Table) -> "Rows":
        return Rows(pa.array(table.tasks, pa.large_string()).take(owners_of(table.sizes)), table.columns, table.sources)

    def __len__(self) -> int:
        return len(self.sources)

    def take(self, rows: Ints) -> "Rows":
        return Rows(
            self.tasks.take(rows),
            {name: column.take(rows) for name, column in self.columns.items()},
            self.sources[rows],
        )

    def group(self) -> Table:
        return Table.group(Column.of_text(self.tasks), self.columns, self.sources)


def spelled(name: str, known: Sequence[str], what: str = "column") -> str:
    """A column's name as the table spells it."""
    plain = {plain_name(candidate): candidate for candidate in known}
    if plain_name(name) not in plain:
        raise unknown(what, name, known)
    return name if name in known else plain[plain_name(name)]
