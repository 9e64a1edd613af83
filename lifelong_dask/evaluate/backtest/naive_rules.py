"""The rules that a forecast has to beat: the last value, and those a season and a year earlier."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from lifelong_dask.core.numerics.arrays import Floats, owners_of
from lifelong_dask.data.encoding.recipe import Recipe
from lifelong_dask.data.panel.frequency import DAY, YEAR, Frequency
from lifelong_dask.data.table import Table
from lifelong_dask.models.series.naive import seasonal_naive
from lifelong_dask.models.series.window import with_newer_rows
from lifelong_dask.predict.forecast.dates import frequency_of

NAIVE_RULES = ("last", "season", "year")


def lags_of(frequency: Frequency, span: float) -> dict[str, int]:
    """In periods: the shortest season, and a year if the rows span one. 52 weeks keep the weekday."""
    found = {}
    if (season := round(min(frequency.seasonal_periods, default=1))) > 1:
        found["season"] = season
    if frequency.unit != "number" and frequency.seconds < YEAR / 1.5 and span + frequency.seconds >= 364 * DAY:
        year = round((YEAR if frequency.unit == "month" else 364 * DAY) / frequency.seconds)
        found |= {"year": year} if year != season else {}
    return found


def in_words(frequency: Frequency, lags: Mapping[str, int]) -> dict[str, str]:
    lengths = {"a day": DAY, "a week": 7 * DAY, "a year": YEAR} if frequency.unit != "number" else {}
    words = {"last": "last value"}
    for rule, lag in lags.items():
        named = (name for name, length in lengths.items() if abs(lag * frequency.seconds / length - 1) < 0.02)
        words[rule] = f"value {next(named, f'{lag} periods')} earlier"
    return words


def naive_forecasts(recipe: Recipe, lags: Mapping[str, int], past: Table, asked: pd.DataFrame) -> dict[str, Floats]:
    """The naive rules' forecasts, and each task's scale: its mean absolute change over a season, or else a row."""
    frequency, season = frequency_of(recipe), lags.get("season", 1)
    periods, y = (
        np.rint(frequency.periods(past.columns[recipe.roles.time or ""].values)),
        past.columns[recipe.target].values,
    )
    rows = pd.Series(y, pd.MultiIndex.from_arrays([owners_of(past.sizes), periods]))
    earlier = (
        rows.groupby(level=[0, 1]).last().reindex(pd.MultiIndex.from_arrays([owners_of(past.sizes), periods - season]))
    )
    over_a_season, over_a_row = (
        each.abs().groupby(level=0).mean() for each in (rows - earlier.to_numpy(), rows.groupby(level=0).diff())
    )
    window = min(max(lags.values(), default=1), int(np.ptp(periods)) + 1)
    values, seen = (with_newer_rows(np.full((len(past), window), np.nan), each, past.sizes) for each in (y, periods))
    owners = pd.Index(past.tasks).get_indexer(asked["task"])
    found = {"scale": over_a_season.fillna(over_a_row).to_numpy()[owners], "last": values[owners, 0]}
    ahead = np.rint(frequency.periods(asked["time"].to_numpy())) - seen[owners, 0]
    for rule, lag in lags.items():
        seasonal = seasonal_naive(values, seen, owners, ahead, lag)[0]
        found[rule] = np.where(np.isnan(seasonal), found.get("season", found["last"]), seasonal)
    return found
