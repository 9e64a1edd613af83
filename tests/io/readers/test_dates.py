"""Spellings that dateutil, left to itself, reads otherwise than people mean them."""

import pandas as pd
import pyarrow as pa
import pytest

from lifelong_dask.io.readers.dates import read_dates


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("2024-03-05 12:00:00 GMT+0200", "2024-03-05 10:00"),
        ("2024-03-05 12:00 UTC-05:00", "2024-03-05 17:00"),
        ("Tue Mar 05 2024 12:00:00 GMT+0200 (Eastern European Standard Time)", "2024-03-05 10:00"),
        ("01-Jan-72", "1972-01-01"),
        ("Jan 1, 72", "1972-01-01"),
        ("01-Jan-69", "2069-01-01"),
    ],
)
def test_offsets_and_short_years(written, meant):
    for seconds in read_dates(pa.array([written])).values():
        assert seconds.tolist() == [pd.Timestamp(meant).timestamp()]
