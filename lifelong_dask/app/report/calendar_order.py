"""Months and weekdays in their own order."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lifelong_dask.data.encoding.derived import MONTHS, WEEKDAYS

CALENDAR = {"month": list(MONTHS), "weekday": np.roll(WEEKDAYS, 3).tolist()}


def in_calendar_order(effects: Sequence[Any]) -> list[Any]:
    """Months and weekdays are encoded as any text is, by the alphabet."""
    names = [f"{kind}={level}" for kind, levels in CALENDAR.items() for level in levels]
    firsts: dict[tuple[object, str], int] = {}
    keys = []
    for index, effect in enumerate(effects):
        column, _, level = effect["term"].rpartition(": ")
        if level in names:
            keys.append((firsts.setdefault((effect.get("label"), column), index), names.index(level)))
        else:
            keys.append((index, 0))
    return [effects[index] for index in sorted(range(len(effects)), key=keys.__getitem__)]
