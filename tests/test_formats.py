"""Files of other programs read as the plain table does."""

import datetime as dt
import itertools
from pathlib import Path

import dask.dataframe as dd
import openpyxl
import pandas as pd
import pyreadr
import pyreadstat
import pytest

from lifelong_dask import open_store
from tests.helpers import COLUMNS, synthetic


@pytest.fixture
def frame():
    return synthetic(tasks=6).round(3).assign(colour=["red", "blue"] * 36)


@pytest.fixture
def ingest(cli):
    stores = itertools.count()
    return lambda *arguments: cli.json("ingest", *arguments, *COLUMNS, "--out", f"store-{next(stores)}")


@pytest.fixture
def plain(frame, ingest):
    frame.to_csv("plain.csv", index=False)
    return ingest("plain.csv")["data_hash"]


@pytest.mark.parametrize("name", ["table.dta", "table.sav", "table.rds", "table.RData"])
def test_statistics_packages(frame, ingest, plain, name):
    writers = {
        "dta": lambda: frame.astype({"colour": "category"}).to_stata(name, write_index=False),
        "sav": lambda: pyreadstat.write_sav(frame, name),
        "rds": lambda: pyreadr.write_rds(name, frame.astype({"task": object, "colour": object})),
        "RData": lambda: pyreadr.write_rdata(name, frame.astype({"task": object, "colour": object})),
    }
    writers[name.partition(".")[2]]()
    assert ingest(name)["data_hash"] == plain


def test_a_partitioned_folder_keeps_its_column_and_leaves_its_bookkeeping(frame, ingest, plain):
    dd.from_pandas(frame, npartitions=2).to_parquet("export", partition_on=["colour", "task"])
    Path("export/_temporary").mkdir()
    frame.to_parquet("export/_temporary/part-0.parquet")
    Path("export/_SUCCESS").touch()
    result = ingest("export")
    assert (result["data_hash"], result["notes"]) == (plain, [])


def test_a_file_without_a_header_and_rows_without_a_task(frame, ingest, plain):
    pd.concat([frame, frame[:2].assign(task=None)]).to_csv("bare.csv", index=False, header=False, sep=";")
    result = ingest("bare.csv", "--header", ",".join(frame), "--drop-rows-without-task", "--decimal", ".")
    assert result["data_hash"] == plain
    assert "left out 2 rows" in result["notes"][0]


def test_workbooks_with_hidden_sheets_durations_and_formulas(frame, ingest, cli):
    book = openpyxl.Workbook()
    old = book.create_sheet("old")
    old.sheet_state = "hidden"
    for sheet, rows in ((book.active, 72), (old, 5)):
        sheet.append([*frame, "wait", "double"])
        for place, row in enumerate(frame[:rows].itertuples(index=False)):
            sheet.append([*row, dt.timedelta(hours=place), f"=2*B{place + 2}"])
    book.save("book.xlsx")
    assert "formula with no saved value" in cli.refusal("ingest", "book.xlsx", *COLUMNS, "--out", "refused")
    assert ingest("book.xlsx", "--features", "wait")["rows"] == 72
    assert sorted(open_store("store-0")["wait"].values) == [3600.0 * hours for hours in range(72)]


def test_a_query_takes_the_date_order_of_training(frame, cli):
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(frame.index * 3, "D")
    frame.assign(day=days.strftime("%d/%m/%Y"), y=frame["y"] + frame.index).to_csv("table.csv", index=False)
    cli.json("fit", "table.csv", *COLUMNS, "--method", "pooled", "--out", "prior.json")
    for name, day in (("one", "02/03/2024"), ("other", "2024-03-02")):
        frame[:1].assign(day=day).to_csv("query.csv", index=False)
        cli.json("predict", "prior.json", "--query", "query.csv", "--out", f"{name}.csv")
    assert pd.read_csv("one.csv")["prediction"][0] == pd.read_csv("other.csv")["prediction"][0]


def test_a_table_at_a_url_is_not_taken_for_a_store(cli):
    assert "Download it first" in cli.refusal("fit", "memory://data/table.csv", *COLUMNS, "--out", "prior.json")
