"""Judging each new file on its own, before it joins the store. The least that will do is set aside."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from lifelong_dask.app.updating.history import Recalled, Wanted, judged_tasks, recalled, recent_hashes
from lifelong_dask.core.numerics.arrays import Keys, Mask
from lifelong_dask.core.options import DEFAULT_BLOCK_ROWS
from lifelong_dask.core.phrases import plural
from lifelong_dask.data.duplicates import keyed_rows, latest_rows
from lifelong_dask.data.panel.reading import later_tidier
from lifelong_dask.data.table import Table
from lifelong_dask.data.workers import Workers
from lifelong_dask.evaluate.monitor.faults import (
    absurd_values,
    frame_of,
    is_cut_off,
    plain_shuffle,
    respelled_ids,
    ruin,
    stray_dates,
)
from lifelong_dask.evaluate.monitor.gate import Suspicion, suspicion
from lifelong_dask.io.cluster.connection import Cluster
from lifelong_dask.io.store.blocks import read_all_rows
from lifelong_dask.io.store.draft import BlockWriter, Draft, with_keys
from lifelong_dask.io.store.ledger import Ledger
from lifelong_dask.io.store.manifest import Aside
from lifelong_dask.io.store.tasks import Store
from lifelong_dask.predict.model import Model

# A file is scored by so many of its tasks.
_ENOUGH_TASKS = 2_000
# A file with so many new periods has shown itself how its surprise went on.
_SETTLED_PERIODS = 3
# A surprising change to the past of so few series is taken for a correction.
_MOST_CORRECTED = 4
# With a larger share of faulty rows, it is the file that is at fault.
_MOST_FAULTY = 0.25
_ABSURD = "values that are absurd for their series"
# A value that was set aside was real if the series' next is within this factor of it.
_AGREEING = 2.0


@dataclass(eq=False)
class _Held:
    source: int
    kind: Literal["file", "rows", "surprise"]
    cause: str
    rows: Table


class _Verdict(NamedTuple):
    taken: Table
    held: list[_Held]
    notes: list[str]


def rows_of(item: Aside, store: Store) -> Table:
    return Table.concatenate([read_all_rows(block, store.root, store.schema) for block in item.blocks])


def decided(store: Store, cluster: Cluster, accepted: Sequence[Aside], discarded: Sequence[Aside] = ()) -> Store:
    """Accepted rows take the place in the order of arrival that their file had."""
    with Draft(store.root, store, store.schema, DEFAULT_BLOCK_ROWS) as draft:
        blocks = draft.writer.write(Table.merge([rows_of(item, store) for item in accepted])) if accepted else []
        left = tuple(item for item in store.manifest.aside if item not in (*accepted, *discarded))
        return draft.commit(cluster.workers_for(store.cells), blocks, store.sources, aside=left)


def judged(
    store: Store,
    published: Model | None,
    workers: Workers,
    notes: list[str],
    table: Table,
    ledger: Ledger,
    writer: BlockWriter,
) -> tuple[Table, tuple[Aside, ...]]:
    """The intake of one update. The new rows go to a worker, and the store's stay with the workers."""
    for number in ledger.fresh:
        ledger.sources[number] = ledger.sources[number].model_copy(update={"judged": True})
    time = store.schema.roles.time
    wanted = Wanted(
        arriving=table.keys,
        judged=table.keys,
        since=table.columns[time].values.min(initial=np.inf) if time else np.inf,
        replaced=list(ledger.replaced),
        end=_end_of(store),
    )
    if len(table) > _ENOUGH_TASKS:
        overlapping = store.blocks if time and wanted.since <= wanted.end else ()
        sample = partial(judged_tasks, table, _ENOUGH_TASKS)
        wanted = wanted._replace(
            judged=workers.gather(sample, recent_hashes, overlapping, store.root, store.schema, wanted)
        )
    judge = partial(_verdict, store, published, table, wanted.judged, ledger)
    verdict = workers.gather(judge, recalled, store.blocks, store.root, store.schema, wanted)
    notes += verdict.notes
    aside = (
        Aside(source=each.source, kind=each.kind, cause=each.cause, blocks=tuple(writer.write(each.rows)))
        for each in verdict.held
    )
    return verdict.taken, tuple(aside)


def _end_of(store: Store) -> float:
    time = store.schema.roles.time
    return store.summary.columns[time].extremes[1] if time else np.inf


def _verdict(
    store: Store, published: Model | None, table: Table, sample: Keys, ledger: Ledger, *parts: Recalled
) -> _Verdict:
    return _Judge(store, published, table, sample, ledger, Recalled.concatenate(parts)).verdict()


class _Judge:
    def __init__(
        self, store: Store, published: Model | None, table: Table, sample: Keys, ledger: Ledger, stored: Recalled
    ) -> None:
        self._sample = sample
        self._store, self._published, self._arrived, self._ledger = store, published, table, ledger
        self._known, self._ranges, self._end = stored.ids, stored.ranges, _end_of(store)
        self._history = Table.concatenate(stored.rows or [table.between(0, 0)])
        # How many series the last period has from the one file that gave it most.
        self._series_a_file = int(np.bincount(stored.last_sources).max(initial=0))
        before = [item for item in store.manifest.aside if item.source not in ledger.replaced]
        self._held = [_Held(item.source, item.kind, item.cause, rows_of(item, store)) for item in before]
        self._taken, self._notes = [table.between(0, 0)], list[str]()

    def verdict(self) -> _Verdict:
        for number in self._ledger.fresh:
            if len(rows := self._arrived.select_rows(self._arrived.sources == number)):
                self._judge(number, rows)
        return _Verdict(Table.merge(self._taken), [each for each in self._held if len(each.rows)], self._notes)

    @property
    def _time(self) -> str | None:
        return self._store.schema.roles.time

    @property
    def _has_series_values(self) -> bool:
        """Whether a row is the quantity of one series in one period."""
        return bool(self._time) and self._store.schema.kind == "regression" and not self._store.schema.roles.aggregate

    def _frame(self, table: Table) -> pd.DataFrame:
        return frame_of(table, self._time or "", self._store.schema.target)

    def _judge(self, number: int, rows: Table) -> None:
        """A file's rows that the store has already are not judged again."""
        schema = self._store.schema
        history = (
            latest_rows(Table.merge([self._history, *self._taken]), schema.key)
            if len(self._taken) > 1
            else self._history
        )
        unchanged = self._unchanged(rows, history)
        faulty = self._faulty_rows(rows, history, unchanged)
        any_fault = np.logical_or.reduce(list(faulty.values()))
        found = None
        if any_fault.sum() > max(_MOST_FAULTY * (~unchanged).sum(), 2):
            found = Suspicion(f"it has many {max(faulty, key=lambda cause: faulty[cause].sum())}")
        elif self._has_series_values and (
            cause := plain_shuffle(self._frame(rows.select_rows(~unchanged)), self._frame(history))
        ):
            found = Suspicion(cause)
        elif len(news := rows.select_rows(~any_fault & ~unchanged)):
            found = self._of_file(rows, news, history)
        if found and found.is_surprise:
            found = self._unless_settled(found, news)
        if found is None or found.is_surprise:
            self._drop_corrected(number, rows.select_rows(~any_fault))
        if found and not found.is_surprise:
            self._held.append(_Held(number, "file", found.cause, rows))
            return
        for cause, which in faulty.items():
            if which.any():
                self._held.append(_Held(number, "rows", cause, rows.select_rows(which)))
                self._notes.append(
                    f"{self._ledger.fresh[number]}: set aside {plural(int(which.sum()), 'row')} with {cause}."
                )
        rows = rows.select_rows(~any_fault)
        if found:
            self._held.append(_Held(number, "surprise", found.cause, rows))
        elif len(rows):
            self._release_surprises(rows)
            self._taken.append(rows)

    def _unchanged(self, rows: Table, history: Table) -> Mask:
        if not self._time:
            return np.zeros(rows.rows, dtype=bool)
        overlap = history.select_rows(history.columns[self._time].values >= rows.columns[self._time].values.min())
        return np.isin(keyed_rows(rows, rows.columns), keyed_rows(overlap, rows.columns))

    def _faulty_rows(self, rows: Table, history: Table, unchanged: Mask) -> dict[str, Mask]:
        found = {"ids that look like known ones, spelled otherwise": respelled_ids(rows, self._known)}
        if self._has_series_values:
            now, before = self._frame(rows), self._frame(history)
            found["dates far from all others"] = stray_dates(now, before) & ~unchanged
            found[_ABSURD] = self._but_confirmed(now, absurd_values(now, before, self._ranges) & ~unchanged)
        return found

    def _but_confirmed(self, now: pd.DataFrame, absurd: Mask) -> Mask:
        """A series that stays at its absurd level has moved there, and its row that was set aside comes in too."""
        for held in (each for each in self._held if each.cause == _ABSURD and absurd.any()):
            pairs = (
                now[absurd].reset_index().merge(self._frame(held.rows).reset_index(), on="task", suffixes=("", "_held"))
            )
            pairs = pairs.query(f"time > time_held and y > 0 and {1 / _AGREEING} < y / y_held < {_AGREEING}")
            real = np.isin(np.arange(held.rows.rows), pairs["index_held"])
            self._taken.append(held.rows.select_rows(real))
            held.rows, absurd[pairs["index"].to_numpy()] = held.rows.select_rows(~real), False
        return absurd

    def _of_file(self, rows: Table, news: Table, history: Table) -> Suspicion | None:
        schema, published = self._store.schema, self._published
        if self._time and self._lacks_series(rows):
            return Suspicion("it lacks many of the series, as an export does that was cut off")
        # Only these have their history at hand.
        news = with_keys(news, self._sample)
        if published is None or not len(news) or schema.unfit(published.encoding.labelled_kinds):
            return None
        news = with_keys(news, np.sort(news.keys)[:_ENOUGH_TASKS])
        history = with_keys(history, news.keys)
        if tidier := later_tidier(published.encoding.recipe, self._arrived):
            news = tidier(news.labelled(schema.target).in_order_of(self._time or ""))
            earlier = later_tidier(published.encoding.recipe, history)
            history = earlier(history.labelled(schema.target).in_order_of(self._time or "")) if earlier else history
        found = suspicion(published, news, history)
        if (
            found
            and found.is_surprise
            and schema.kind == "regression"
            and (cause := ruin(self._frame(news), self._frame(history)))
        ):
            return Suspicion(f"{cause}: {found.cause}")
        return found

    def _lacks_series(self, rows: Table) -> bool:
        """Only a file that brings a later period can. Files that arrive together may share the series between them."""
        schema = self._store.schema
        if not schema.key or schema.roles.absent == "zero" or rows.columns[self._time or ""].values.max() <= self._end:
            return False
        return is_cut_off(self._frame(self._arrived), self._series_a_file)

    def _last_time(self, rows: Table) -> float:
        return float(rows.columns[self._time or ""].values.max(initial=-np.inf))

    def _unless_settled(self, surprise: Suspicion, news: Table) -> Suspicion | None:
        """It is real once further periods have followed it. But no period to come can settle a change of the past."""
        times = np.unique(news.columns[self._time or ""].values)
        if times[-1] < self._end:
            return surprise._replace(is_surprise=False) if len(news) > _MOST_CORRECTED else None
        earlier = any(
            each.kind == "surprise" and len(each.rows) and self._last_time(each.rows) < times[-1] for each in self._held
        )
        return None if earlier or (times > self._end).sum() >= _SETTLED_PERIODS else surprise

    def _release_surprises(self, rows: Table) -> None:
        for held in [
            each
            for each in self._held
            if each.kind == "surprise" and self._last_time(each.rows) < self._last_time(rows)
        ]:
            self._held.remove(held)
            self._taken.append(held.rows)
            self._notes.append(
                f"Took in {self._ledger.sources[held.source].path}: later periods show that its surprise was real."
            )

    def _drop_corrected(self, number: int, rows: Table) -> None:
        """What was set aside is void once its file's next version covers its periods, or another file has its keys."""
        sources, key = self._ledger.sources, self._store.schema.key
        for held in (each for each in self._held if self._time and len(each.rows) and len(rows)):
            times, now = (each.columns[self._time or ""].values for each in (held.rows, rows))
            void = np.isin(keyed_rows(held.rows, key), keyed_rows(rows, key)) & bool(key)
            if sources[held.source].first_version == sources[number].first_version:
                void |= (times >= now.min()) & (times <= now.max())
            held.rows = held.rows.select_rows(~void)
