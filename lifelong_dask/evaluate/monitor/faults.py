"""Faults of form in new rows. They need no model, and no later period can show that they were real."""

import numpy as np
import pandas as pd

from lifelong_dask.core.numerics.arrays import Floats, Mask, Texts
from lifelong_dask.data.encoding.spelling import plain_id
from lifelong_dask.data.table import Table

# A value is absurd at so many times the largest of its series, or that share of the least, over so many earlier rows.
_ABSURD, _FEWEST_ROWS = 20.0, 6
_CODES = (-99, -999, -9_999, -99_999)
# A date is a slip if at most so many rows have it, so many periods from all others of its file.
_MOST_SLIPS, _FAR_PERIODS = 2, 10
# A file is in another unit if that share of its series have moved by such a factor.
_OTHER_UNIT, _MANY = 8.0, 0.25
_FEWEST_SERIES = 5
# An export is cut off if it lacks more than this share of the series.
_MOST_ABSENT = 0.2
# Values are shuffled if they lie so many times as near the series' levels once both are sorted.
_SHUFFLED = 4.0
_SHUFFLE = "its targets seem shuffled between the series"


def frame_of(table: Table, time: str, target: str) -> pd.DataFrame:
    columns = {"time": table.columns[time].values, "y": table.columns[target].values}
    return pd.DataFrame({"task": np.repeat(table.keys, table.sizes), **columns})


def respelled_ids(table: Table, known: Texts) -> Mask:
    """The rows of new ids that look like a known one, which the file lacks."""
    # As pandas's own strings, they would take fifteen times as long.
    arrived, stored = (pd.Index(ids, dtype=object) for ids in (table.tasks, known))
    new = ~arrived.isin(stored)
    lacking = set(map(plain_id, known[~stored.isin(arrived)])) if new.any() else set()
    new[new] = [plain_id(task) in lacking for task in table.tasks[new]]
    return np.repeat(new, table.sizes)


def ranges_of(history: pd.DataFrame) -> pd.DataFrame:
    """Each task's least and largest target, and how many it has."""
    return history.groupby("task")["y"].agg(["min", "max", "count"])


def absurd_values(rows: pd.DataFrame, history: pd.DataFrame, further: pd.DataFrame) -> Mask:
    """`further` are the ranges of rows that the history leaves out."""
    known = pd.concat([ranges_of(history), further]).groupby("task").agg({"min": "min", "max": "max", "count": "sum"})
    (low, high, count), y = known.reindex(rows["task"]).to_numpy().T, rows["y"].to_numpy()
    huge = (np.abs(y) > _ABSURD * np.maximum(np.abs(low), np.abs(high))) & ((high != 0) | (low != 0))
    tiny = (y > 0) & (y * _ABSURD < low) & (low * _ABSURD > high)
    negative = (y < 0) & (low >= 0) & ((y < low - (high - low)) | np.isin(y, _CODES))
    return np.asarray((count >= _FEWEST_ROWS) & (huge | tiny | negative))


def stray_dates(rows: pd.DataFrame, history: pd.DataFrame) -> Mask:
    """A slip lies beyond all other rows, or stands in the place of a row that its series then lacks."""
    counts, known = rows.groupby("time").size(), np.unique(history["time"])
    few = (counts <= _MOST_SLIPS) & (3 * counts <= counts.max())
    if len(known) < 2 or not few.any():
        return np.zeros(len(rows), dtype=bool)
    usual, far = counts.index[~few].to_numpy(), _FAR_PERIODS * np.median(np.diff(known))
    time = rows["time"].to_numpy()
    apart = few[time].to_numpy() & ((time > usual[-1] + far) | (time < usual[0] - far))
    in_main = rows["time"].isin(usual).groupby(rows["task"]).transform("sum").to_numpy()
    return np.asarray(apart & ((time > known[-1] + far) | (time < known[0] - far) | (in_main < len(usual))))


def is_cut_off(rows: pd.DataFrame, living: int) -> bool:
    """Whether files lack many of the series, where files have had them all until now."""
    return living >= _FEWEST_SERIES and rows["task"].nunique() < (1 - _MOST_ABSENT) * living


def ruin(rows: pd.DataFrame, history: pd.DataFrame) -> str | None:
    """What has happened to the values of known series, if it is nothing that the world does."""
    levels = history.sort_values("time").groupby("task").tail(2 * _FEWEST_ROWS).groupby("task")["y"].median()
    both = pd.concat([rows.groupby("task")["y"].median(), levels], axis="columns", join="inner").dropna()
    if len(both) < 2:
        return None
    now, before = both.to_numpy().T
    # Small counts are often all zero.
    if rows["y"].nunique() == 1 and len(rows) >= _FEWEST_SERIES and np.mean(before != now) > 1 - _MANY:
        return f"all of its targets are {now[0]:g}"
    with np.errstate(all="ignore"):
        ratios = now / before
    if np.mean((ratios > 0) & np.isfinite(ratios) & ((ratios > _OTHER_UNIT) | (ratios < 1 / _OTHER_UNIT))) >= _MANY:
        return "its targets may be in another unit"
    return _SHUFFLE if len(both) >= _FEWEST_SERIES and _are_shuffled(now, before) else None


def plain_shuffle(rows: pd.DataFrame, history: pd.DataFrame) -> str | None:
    """One that needs no model's doubt: many series leave all that they have ever been, some upward and some down."""
    past = history.groupby("task")["y"].agg(["min", "max", "median", "count"]).query(f"count >= {2 * _FEWEST_ROWS}")
    both = past.join(rows.groupby("task")["y"].median(), how="inner")
    reach = both["max"] - both["min"]
    above, below = both["y"] > both["max"] + reach / 2, both["y"] < both["min"] - (both["median"] - both["min"]) / 2
    if len(both) < _FEWEST_SERIES or not (above.any() and below.any()) or (above | below).mean() < _MANY:
        return None
    return _SHUFFLE if _are_shuffled(both["y"].to_numpy(), both["median"].to_numpy()) else None


def _are_shuffled(now: Floats, before: Floats) -> bool:
    return bool(
        np.abs(now - before).mean() > _SHUFFLED * np.abs(np.sort(now) - np.sort(before)).mean()
        and np.corrcoef(now, before)[0, 1] < 1 / 2
    )
