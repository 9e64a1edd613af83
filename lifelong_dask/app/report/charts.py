"""Charts and sections as the plain data that `page.js` draws."""

import base64
import gzip
import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from lifelong_dask.app.report.view import Part
from lifelong_dask.core.limits import MOST_SHOWN_TASKS

Chart = dict[str, Any]
Scale = Literal["linear", "log", "date", "category"]
# Of the tasks' rows, once packed. The scripts and the other charts take under 1 MB.
_MOST_BYTES = 3_800_000
_MOST_ROWS_A_TASK = 200
_MOST_ROWS = 600_000


class Section(NamedTuple):
    heading: str
    aside: str = ""
    text: Sequence[Part] = ()
    charts: Sequence[Chart] = ()
    # From `packed_tasks`, for the search box.
    tasks: str = ""
    below: Sequence[Part] = ()
    # Whether it opens only on a click.
    folded: bool = False


def listed(values: Any, digits: int = 4) -> list[Any]:
    """Rounded, with null for what is missing."""
    values = np.asarray(values)
    if values.dtype.kind not in "fiub":
        return list(map(str, values))
    values = values.astype(np.float64)
    return [float(f"{value:.{digits}g}") if np.isfinite(value) else None for value in values.tolist()]


def series(label: str, x: Any, y: Any, limits: Any = None, kind: str = "line", grey: bool = False) -> dict[str, Any]:
    """`kind` is line, dashes or points."""
    band = {} if limits is None else dict(zip(("lower", "upper"), map(listed, limits), strict=True))
    return {"label": label, "kind": kind, "grey": grey, "x": listed(x, 11), "y": listed(y), **band}


def chart(title: str, x_title: str, y_title: str, *drawn: dict[str, Any], scale: Scale = "linear") -> Chart:
    return {"title": title, "x_title": x_title, "y_title": y_title, "scale": scale, "series": drawn}


def packed_tasks(facts: Mapping[str, str], rows: pd.DataFrame, axes: Chart, predicted: Mapping[str, str]) -> str:
    """`facts` has a sentence for each task, in the order in which they are offered.

    `rows` has task, x, y, lower, upper and the columns that `predicted` gives labels.
    To keep the page small, a task may lose its earliest rows.
    """
    names = pd.Index(list(facts)[:MOST_SHOWN_TASKS], dtype=object)
    rows = rows.reindex(columns=["task", "x", "y", "lower", "upper", *predicted])
    rows = (
        rows.assign(task=names.get_indexer(rows["task"])).query("task >= 0").sort_values(["task", "x"], kind="stable")
    )
    most = min(_MOST_ROWS_A_TASK, _MOST_ROWS // max(len(names), 1))
    while True:
        kept = rows.groupby("task").tail(most)
        tasks = {
            "names": names.tolist(),
            "facts": [facts[name] for name in names],
            "starts": np.searchsorted(kept["task"], np.arange(len(names) + 1)).tolist(),
            "rows": {name: listed(kept[name].astype(float), 11 if name == "x" else 4) for name in kept.columns[1:]},
            "axes": axes,
            "predicted": predicted,
        }
        text = base64.b64encode(gzip.compress(json.dumps(tasks, separators=(",", ":")).encode(), 6, mtime=0)).decode()
        if len(text) <= _MOST_BYTES or not most:
            return text
        most = min(int(0.95 * most * _MOST_BYTES / len(text)), most - 1)
