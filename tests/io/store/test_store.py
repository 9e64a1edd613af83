import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from lifelong_dask import open_store
from lifelong_dask.core.errors import DamagedStoreError
from lifelong_dask.io.store.blocks import read_ids
from lifelong_dask.io.store.tasks import Store
from tests.helpers import COLUMNS, FIXED, contents, messy, scores_of, synthetic

pytestmark = pytest.mark.filterwarnings("ignore::lifelong_dask.DataWarning")


@pytest.fixture
def ingest(cli):
    def call(frame, file="table.csv", store="store", *more):
        frame.to_csv(file, index=False)
        return cli.json("ingest", file, *COLUMNS, "--out", store, "--block-rows", 100, *more)

    return call


def test_blocks_open_with_xarray_and_hold_the_raw_columns(ingest):
    frame = messy()
    info = ingest(frame)
    blocks = [xr.open_zarr(path, consolidated=False) for path in Path("store/blocks").iterdir()]
    assert len(blocks) == info["blocks"] > 1
    assert sorted(task for block in blocks for task in block["task"].values) == sorted(frame["task"].unique())
    assert (blocks[0]["row_size"].attrs["sample_dimension"], blocks[0]["day"].dtype.kind) == ("row", "M")
    whole = open_store("store")
    back = whole.drop_dims("task").to_dataframe().assign(task=np.repeat(whole["task"].values, whole["row_size"]))
    pd.testing.assert_frame_equal(
        *(f[frame.columns].astype(frame.dtypes).sort_values(["task", "x3"], ignore_index=True) for f in (back, frame))
    )


def test_column_names_never_become_paths(ingest):
    names = {"x1": "../../escape", "x2": "ROW_SIZE", "x3": "zarr.json"}
    assert list(ingest(synthetic().rename(columns=names))["columns"]) == [*names.values(), "y"]
    assert {path.name for path in Path().iterdir()} == {"table.csv", "store"}
    assert open_store("store")["../../escape"].size == 480


def test_appending_equals_ingesting_at_once(ingest, cli):
    frame = messy()
    frame.loc[frame.index[-20:], "colour"] = "late"
    first = (frame["task"] < "t0000030") & (frame.index < 300)
    ingest(frame[first], "first.csv")
    appended = ingest(frame[~first], "second.csv", "store", "--append")
    assert (appended["tasks"], appended["data_hash"]) == (40, ingest(frame, "all.csv", "fresh")["data_hash"])
    assert cli.json("ingest", "second.csv", "--out", "store", "--append")["version"] == appended["version"] == 2
    for store in ("store", "fresh"):
        cli.json("fit", store, "--method", FIXED, "--out", f"{store}.json")
    np.testing.assert_allclose(scores_of("store.json", frame), scores_of("fresh.json", frame), atol=1e-6)


def test_one_more_row_of_every_task_joins_its_block(cli):
    frame = synthetic(tasks=40)
    last = ~frame["task"].duplicated(keep="last")
    for name, rows in (("all", frame), ("earlier", frame[~last]), ("last", frame[last])):
        rows.to_parquet(f"{name}.parquet")
    assert cli.json("ingest", "earlier.parquet", *COLUMNS, "--out", "store", "--block-rows", 48)["blocks"] >= 8
    joined = cli.json("ingest", "last.parquet", "--out", "store", "--append", "--block-rows", 48)
    whole = cli.json("ingest", "all.parquet", *COLUMNS, "--out", "whole")
    assert (joined["tasks"], joined["data_hash"]) == (40, whole["data_hash"])


def test_many_small_appends_are_packed_and_pruning_keeps_the_data(cli):
    frame = synthetic(tasks=20)
    for task, rows in frame.groupby("task"):
        rows.to_csv(f"{task}.csv", index=False)
        info = cli.json("ingest", f"{task}.csv", *COLUMNS, "--out", "store", "--append")
    assert (info["tasks"], info["blocks"]) == (20, 5)
    cli.json("prune", "store")
    assert len(list(Path("store/blocks").iterdir())) == 5
    assert cli.json("verify", "store")["ok"]
    assert cli.json("ingest", "store", "--out", "copy")["data_hash"] == info["data_hash"]


def test_a_refused_ingest_changes_nothing(ingest, cli):
    frame = synthetic(kind="classification")
    ingest(frame)
    before = contents("store")
    frame.assign(y=2).to_csv("third_label.csv", index=False)
    frame.drop(columns="x2").to_csv("short.csv", index=False)
    assert "--append" in cli.refusal("ingest", "table.csv", *COLUMNS, "--out", "store")
    assert "exactly two labels" in cli.refusal("ingest", "third_label.csv", "--out", "store", "--append")
    assert "has no column 'x2'" in cli.refusal("ingest", "short.csv", "--out", "store", "--append")
    assert "has the target 'y'" in cli.refusal("ingest", "short.csv", "--target", "x1", "--out", "store", "--append")
    assert contents("store") == before
    assert "not a store" in cli.refusal("ingest", "table.csv", *COLUMNS, "--out", ".")
    frame[:0].to_csv("header.csv", index=False)
    assert "no rows" in cli.refusal("ingest", "header.csv", *COLUMNS, "--out", "new")
    assert not Path("new").exists()


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("damage", [flip, Path.unlink])
@pytest.mark.parametrize("chunk", ["x2/c/0", "task_key/c/0", "y/zarr.json"])
def test_damage_is_named_and_never_read_as_data(ingest, cli, scheduler, damage, chunk):
    ingest(synthetic())
    block = Store.open("store").blocks[2].path
    damage(Path("store", block, chunk)) if damage is Path.unlink or "c/0" in chunk else Path(
        "store", block, chunk
    ).write_text("{")
    outcome = cli("verify", "store", "--json")
    assert (outcome.status, [entry["block"] for entry in json.loads(outcome.out)["damaged"]]) == (2, [block])
    assert block in cli.refusal("fit", "store", "--method", FIXED, "--out", "prior.json")
    assert block in cli.refusal("fit", "store", "--method", FIXED, "--out", "prior.json", "--scheduler", scheduler)
    assert not Path("prior.json").exists()


def test_ids_that_are_read_without_their_rows_are_checked_too(ingest):
    ingest(synthetic())
    store = Store.open("store")
    block, table = store.blocks[0], next(store.tables())
    ids, keys = read_ids(block, store.root)
    assert (ids.tolist(), keys.tolist()) == (table.tasks.tolist(), table.keys.tolist())
    Path("store", block.path, "task/c/0").unlink()
    with pytest.raises(DamagedStoreError, match="checksum"):
        read_ids(block, store.root)


@pytest.mark.parametrize("damage", [flip, Path.unlink])
def test_damaged_cached_statistics_are_computed_again(ingest, cli, damage):
    ingest(synthetic())
    first = cli.json("fit", "store", "--method", FIXED, "--out", "prior.json")
    damage(next(Path("store/statistics").glob("*/root/c/0/0")))
    assert cli.json("fit", "store", "--method", FIXED, "--out", "prior.json") == first


def test_damaged_and_newer_files_are_refused(ingest, cli):
    ingest(synthetic())
    cli.json("fit", "store", "--method", FIXED, "--out", "prior.json")
    for target, file in (
        ("store", Path("store/manifests/00000001.json")),
        ("prior.json", Path("prior.json")),
    ):
        text = file.read_text()
        file.write_text(text.replace('"rows": ', '"rows": 1'))
        assert "checksum" in cli.refusal("info", target)
        file.write_text(text.replace('"format_version": 4', '"format_version": 99'))
        assert "Upgrade" in cli.refusal("info", target)


def test_merges_that_may_be_unwanted_are_reported(ingest, cli):
    frame = synthetic()
    assert (
        "'Total' was read as a task"
        in ingest(frame.assign(task=frame["task"].mask(frame.index % 13 == 5, "Total")))["notes"][0]
    )
    for folder, rows in (("north", frame[:9]), ("south", frame[9:20])):
        Path("files", folder).mkdir(parents=True)
        rows.drop(columns="task").to_csv(f"files/{folder}/shop.csv", index=False)
    assert "are one task: 'shop'" in cli.json("ingest", "files", "--target", "y", "--out", "shops")["notes"][0]
    assert "Give it to ingest" in cli.refusal("fit", "store", "--missing", "x", "--out", "prior.json")
