"""`lifelong aside`: list, accept or discard what updates have set aside."""

from collections.abc import Sequence
from typing import TypedDict

from lifelong_dask.app.commands.options import AsideOptions
from lifelong_dask.app.report.view import Grid, View
from lifelong_dask.app.updating.intake import decided, rows_of
from lifelong_dask.core.errors import InputError
from lifelong_dask.core.phrases import plural
from lifelong_dask.data.encoding.roles import time_text
from lifelong_dask.data.table import Rows
from lifelong_dask.io.cluster.connection import Cluster
from lifelong_dask.io.store.manifest import Aside
from lifelong_dask.io.store.tasks import Store

_SHOWN_ROWS = 2


class Item(TypedDict):
    number: int
    file: str
    kind: str
    rows: int
    cause: str
    first_rows: list[str]


class SetAside(TypedDict):
    accepted: int
    discarded: int
    items: list[Item]


def execute(settings: AsideOptions) -> SetAside:
    store = Store.open(settings.store)
    accepted, discarded = (_named(store, numbers) for numbers in (settings.accept, settings.discard))
    if any(item in discarded for item in accepted):
        raise InputError("An item cannot be both accepted and discarded.")
    if accepted or discarded:
        with Cluster(settings) as cluster:
            store = decided(store, cluster, accepted, discarded)
    items = [_described(store, number, item) for number, item in enumerate(store.manifest.aside, 1)]
    return {
        "accepted": sum(item.rows for item in accepted),
        "discarded": sum(item.rows for item in discarded),
        "items": items,
    }


def _named(store: Store, numbers: Sequence[str]) -> list[Aside]:
    items = {str(number): item for number, item in enumerate(store.manifest.aside, 1)}
    if "all" in numbers:
        return list(items.values())
    if unknown := [number for number in numbers if number not in items]:
        raise InputError(f"{store.root} has {plural(len(items), 'item')} set aside, and none is {unknown[0]!r}.")
    return [items[number] for number in dict.fromkeys(numbers)]


def _described(store: Store, number: int, item: Aside) -> Item:
    rows, schema, shown = Rows.of_table(rows_of(item, store)), store.schema, []
    for row in range(min(len(rows), _SHOWN_ROWS)):
        time = [
            time_text(rows.columns[name].values[row], schema.kinds[name]) for name in filter(None, [schema.roles.time])
        ]
        shown.append(", ".join(map(str, [rows.tasks[row].as_py(), *time, rows.columns[schema.target].decoded()[row]])))
    file = store.manifest.source(item.source).path
    return {
        "number": number,
        "file": file,
        "kind": item.kind,
        "rows": item.rows,
        "cause": item.cause,
        "first_rows": shown,
    }


def view(result: SetAside) -> View:
    if result["accepted"]:
        yield f"Took in {plural(result['accepted'], 'row')}. The next update learns from them."
    if result["discarded"]:
        yield f"Dropped {plural(result['discarded'], 'row')}."
    if not result["items"]:
        yield "Nothing is set aside."
        return
    lines = [
        [str(item["number"]), item["file"], f"{item['rows']:,}", item["cause"], "; ".join(item["first_rows"])]
        for item in result["items"]
    ]
    yield Grid("Set aside", ["item", "file", "rows", "cause", "such as"], lines, (1, 3, 4))
    yield (
        "--accept N takes an item in, and --discard N drops it. A surprise comes in by itself once later periods "
        "arrive."
    )
