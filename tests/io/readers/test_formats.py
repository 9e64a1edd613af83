"""Files of other programs read as the plain table does."""

import datetime as dt
import itertools
from decimal import Decimal
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
import rdata
import xlsxwriter

from lifelong_dask import open_store
from lifelong_dask.io.store.spreadsheets import write_table
from tests.helpers import COLUMNS, ROOT, lifelong, synthetic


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
        "rds": lambda: rdata.write_rds(name, frame.astype({"task": object, "colour": object})),
        "RData": lambda: rdata.write_rda(name, {"table": frame.astype({"task": object, "colour": object})}),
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


def test_a_table_at_a_url_is_read_there(cli):
    synthetic().to_csv("table.csv", index=False)
    synthetic().to_csv("memory://data/table.csv.gz", index=False)
    here, there = (
        cli.json("ingest", table, *COLUMNS, "--out", out)
        for table, out in (("table.csv", "a"), ("memory://data/table.csv.gz", "b"))
    )
    assert here["data_hash"] == there["data_hash"]
    assert "does not exist" in cli.refusal("fit", "memory://data/other.csv", *COLUMNS, "--out", "prior.json")
    assert "Download it first" in cli.refusal("fit", "http://127.0.0.1/table.csv", *COLUMNS, "--out", "prior.json")


@pytest.mark.parametrize("name", ["0b4e7a0e-5f1c-4c3b-9a57-1f0e6d2c8b11.parquet", "sales.csv", "sales.csv.gz"])
@pytest.mark.parametrize("large", [False, True])
def test_partitions_are_columns_whatever_the_files_are_called(
    frame, ingest, plain, name, large, scheduler, out_of_core
):
    for (colour, task), rows in frame.groupby(["colour", "task"]):
        (folder := Path(f"run=1/export/colour={colour}/task={task}")).mkdir(parents=True)
        write = pd.DataFrame.to_parquet if name.endswith("parquet") else pd.DataFrame.to_csv
        write(rows.drop(columns=["colour", "task"]), folder / name, index=False)
    if large:
        out_of_core()
    assert ingest("run=1/export", *("--scheduler", scheduler) * large)["data_hash"] == plain


@pytest.mark.parametrize(
    ("mark", "name"),
    [("_delta_log/0.json", "Delta Lake"), (".hoodie/x", "Hudi"), ("metadata/v1.metadata.json", "Iceberg")],
)
@pytest.mark.parametrize("source", ["lake", "lake/table", "lake/table/year=2024"])
def test_a_table_that_keeps_deleted_rows_is_refused_by_name(frame, cli, mark, name, source):
    for path in (Path("lake/table", mark), Path("lake/table/year=2024/part-0.parquet")):
        path.parent.mkdir(parents=True)
        frame.to_parquet(path)
    assert f"holds a {name} table" in cli.refusal("ingest", source, *COLUMNS, "--out", "store")


@pytest.mark.parametrize("ids", [[Decimal("7.0000000000"), Decimal("10.0000000000")], [b"7", b"10"]])
def test_parquet_types_keep_their_meaning(ids):
    months = pd.period_range("2024-01", periods=2, freq="M")
    table = pd.DataFrame(
        {"task": ids, "month": months, "until": np.array(["9999-12-31"] * 2, "M8[us]"), "y": [1.5, 2.5]}
    )
    pq.write_table(
        pa.Table.from_pandas(table), "table.parquet", use_deprecated_int96_timestamps=True, store_schema=True
    )
    # In a process of its own, since writing has taught this one's Arrow what a period is.
    assert lifelong("ingest", "table.parquet", *COLUMNS, "--out", "store").returncode == 0
    store = open_store("store")
    assert store["task"].values.tolist() == ["10", "7"]
    assert sorted(store["month"].values.astype("M8[D]").astype(str)) == ["2024-01-01", "2024-02-01"]
    assert set(store["until"].values.astype("M8[D]").astype(str)) == {"9999-12-31"}


def test_predictions_in_parquet_keep_long_ids_with_gaps_and_late_types(frame, cli):
    frame.to_csv("table.csv", index=False)
    cli.json("fit", "table.csv", *COLUMNS, "--method", "pooled:C=1", "--out", "prior.json")
    orders = pd.array([2**62 + 1, None], "Int64")
    frame[:2].assign(order=orders).to_parquet("query.parquet")
    cli.json("predict", "prior.json", "--query", "query.parquet", "--out", "out.parquet")
    assert pd.read_parquet("out.parquet")["order"].array.equals(orders)
    write_table("late.parquet", [pd.DataFrame({"a": [None], "b": [1]}), pd.DataFrame({"a": ["x"], "b": ["y"]})])
    assert pq.read_table("late.parquet").to_pydict() == {"a": [None, "x"], "b": ["1", "y"]}


def test_rs_long_integers_labels_and_dates(ingest):
    ingest(ROOT / "tests/fixtures/classes.rds")
    store = open_store("store-0")
    assert store["task"].values.tolist() == ["5000000001", "9007199254740993"]
    assert store["sex"].values.tolist() == ["female", "male"]
    assert store["day"].values.astype("M8[s]").astype(str).tolist() == ["2024-01-31T00:00:00", "2024-02-01T00:00:00"]
    assert store["at"].values.astype("M8[s]").astype(str).tolist() == ["2024-01-31T11:30:00", "NaT"]
    assert store["wait"].values.tolist() == [120, 180]
    assert store["town"].values.tolist() == ["Zürich", "東京"]


def test_two_stata_values_may_share_a_label(frame, ingest, plain):
    coded = frame.assign(colour=[1, 2, 3, 2] * 18)
    pyreadstat.write_dta(coded, "table.dta", variable_value_labels={"colour": {1: "red", 2: "blue", 3: "red"}})
    assert ingest("table.dta")["data_hash"] == plain


def test_formulas_that_were_saved_as_zero_are_refused(frame, ingest, cli):
    with xlsxwriter.Workbook("book.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["task", "y", "double", "computed"])
        for place, row in enumerate(frame.itertuples(), 1):
            sheet.write_row(place, 0, [row.task, row.y, f"=2*B{place + 1}"])
            sheet.write_formula(place, 3, "=ROW()-2", value=place - 1)
    assert "'double', row 73 is a formula" in cli.refusal("ingest", "book.xlsx", *COLUMNS, "--out", "refused")
    assert ingest("book.xlsx", "--features", "computed")["rows"] == 72


def test_many_products_in_every_store_are_no_row_id(cli):
    frame = synthetic(tasks=3, rows=501).assign(product=[f"p{number}" for number in range(501)] * 3)
    frame.to_csv("table.csv", index=False)
    fit = ("fit", "table.csv", *COLUMNS, "--method", "pooled:C=1", "--out", "prior.json")
    assert "--groups" in cli.refusal(*fit)
    frame.assign(product=[f"p{number}" for number in frame.index]).to_csv("table.csv", index=False)
    assert "looks like a row id" in cli.json(*fit)["notes"][0]
