"""What each released format version wrote still opens, and still means the same.

Fixtures are never regenerated. A new version adds a folder beside the old ones.
"""

import gzip
import hashlib
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import xarray as xr

FIXTURES = Path(__file__).parents[2] / "fixtures"
PRIORS = sorted(path.name for path in (FIXTURES / "v1" / "priors").glob("*.json"))


@pytest.fixture(autouse=True)
def version_1(in_scratch_folder):
    shutil.copytree(FIXTURES / "v1", ".", dirs_exist_ok=True)


def test_info_gives_the_format_that_was_written(cli):
    assert [cli.json("info", path)["format_version"] for path in ("store", "priors/pl-g.json")] == [1, 1]
    pd.read_csv("table.csv").head(3).to_csv("more.csv", index=False)
    cli.json("ingest", "more.csv", "--out", "store", "--append")
    assert cli.json("info", "store")["format_version"] == 4


def test_a_store_opens_verifies_and_takes_more_rows(cli):
    assert cli.json("verify", "store")["ok"]
    assert (
        cli.json("info", "store")["data_hash"]
        == cli.json("ingest", "table.csv", "--task", "task", "--target", "y", "--out", "anew")["data_hash"]
    )
    refitted = cli.json("fit", "store", "--method", "pl-g:C=3:sigma=10", "--out", "prior.json")
    assert pd.DataFrame(refitted["weights"])["shared"].to_numpy() == pytest.approx(
        pd.DataFrame(cli.json("info", "priors/pl-g.json")["weights"])["shared"].to_numpy()
    )
    pd.read_csv("table.csv").head(3).to_csv("more.csv", index=False)
    grown = cli.json("ingest", "more.csv", "--out", "store", "--append")
    assert (grown["tasks"], grown["rows"]) == (8, len(pd.read_csv("table.csv")) + 3)


@pytest.mark.parametrize("name", PRIORS)
def test_a_prior_predicts_as_it_did(cli, name):
    table = "labels.csv" if name.startswith("classify") else "table.csv"
    cli.json("predict", f"priors/{name}", "--support", table, "--query", "query.csv", "--out", "out.csv")
    pd.testing.assert_frame_equal(
        pd.read_csv("out.csv"), pd.read_csv(f"priors/{Path(name).stem}.csv"), rtol=1e-9, atol=1e-12
    )
    assert "Weights" in cli.text("info", f"priors/{name}")


def test_a_run_resumes_with_the_same_splits(cli, scheduler):
    run = (
        "run",
        "store",
        "--methods",
        "ridge,arr",
        "--observed",
        "2,5",
        "--repeats",
        3,
        "--no-prefect",
        "--scheduler",
        scheduler,
    )
    assert cli.json(*run, "--out", "run")["computed_repeats"] == 1
    cli.json(*run, "--out", "anew")
    xr.testing.assert_allclose(
        *(xr.open_zarr(f"{name}/results.zarr", consolidated=False)["task_score"] for name in ("run", "anew"))
    )


@pytest.mark.parametrize("path", ["priors/pl-g.json", "store/manifests/00000001.json", "run/run.json"])
@pytest.mark.parametrize("change", ["version", "field"])
def test_a_file_from_a_newer_release_says_so(cli, path, change):
    document = json.loads(Path(path).read_text())
    if change == "version":
        document["format_version"] = 99
    else:
        body = document.get("model") or document.get("manifest") or document
        body["invented_later"] = 1
        if "sha256" in document:
            document["sha256"] = hashlib.sha256(json.dumps(body).encode()).hexdigest()
    Path(path).write_text(json.dumps(document))
    message = cli.refusal("info", path if path.startswith("priors") else path.partition("/")[0])
    assert "written by a newer version" in message
    assert "damaged" not in message


@pytest.fixture
def version_2():
    shutil.copytree(FIXTURES / "v2", "v2")


@pytest.mark.parametrize("name", sorted(path.stem for path in (FIXTURES / "v2").glob("*.json")))
def test_a_prior_of_version_2_predicts_as_it_did(cli, version_2, name):
    cli.json("predict", f"v2/{name}.json", "--query", "v2/query.csv", "--out", "out.csv")
    pd.testing.assert_frame_equal(pd.read_csv("out.csv"), pd.read_csv(f"v2/{name}.csv"), rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("name", sorted(path.stem for path in (FIXTURES / "v2" / "terms").glob("*.json")))
def test_kept_tasks_of_version_2_take_more_rows_and_split_into_parts_as_they_did(cli, version_2, name):
    files = ("--support", "v2/terms/support.csv", "--query", "v2/terms/query.csv")
    cli.json("predict", f"v2/terms/{name}.json", *files, "--explain", "--out", "out.csv")
    now, then = pd.read_csv("out.csv"), pd.read_csv(f"v2/terms/{name}.csv")
    if name == "auto-positive":
        # The changelog's correction: its query lies outside the training range, which widened the intervals too much.
        assert (now.pop("lower") / then.pop("lower")).between(1, 1.02).all()
        assert (now.pop("upper") / then.pop("upper")).between(0.98, 1).all()
    pd.testing.assert_frame_equal(now, then, rtol=1e-9, atol=1e-12)


def test_a_store_and_a_run_of_version_2_open(cli, version_2):
    assert cli.json("verify", "v2/store")["ok"]
    store = cli.json("info", "v2/store")
    assert (store["rows"], store["key"], store["roles"]["time"]) == (168, ["t", "x"], "t")
    assert cli.json("forget", "v2/store", "--file", "again.csv")["store"]["rows"] == 168
    assert cli.json("info", "v2/run")["finished_repeats"] == 1


@pytest.mark.parametrize("name", ["stack", "classes"])
def test_a_prior_of_version_3_predicts_and_adds_up_as_it_did(cli, name):
    shutil.copytree(FIXTURES / "v3", "v3")
    files = ("--support", f"v3/{name}-support.csv", "--query", "v3/query.csv")
    for kind, more in (("rows", ("--explain",)), ("totals", ("--total-by", "region"))):
        cli.json("predict", f"v3/{name}.json", *files, *more, "--out", "out.csv")
        pd.testing.assert_frame_equal(
            pd.read_csv("out.csv"), pd.read_csv(f"v3/{name}-{kind}.csv"), rtol=1e-9, atol=1e-9
        )


def test_a_store_and_a_run_of_version_3_open(cli):
    shutil.copytree(FIXTURES / "v3", "v3")
    assert cli.json("verify", "v3/store")["ok"]
    store = cli.json("info", "v3/store")
    assert (store["task"], store["roles"]["decreasing"], store["roles"]["holidays"]) == (
        "shop,item",
        ["price"],
        {"code": "US"},
    )
    assert cli.json("info", "v3/run")["finished_repeats"] == 1


@pytest.mark.parametrize("name", ["auto", "adapted", "gp"])
def test_a_prior_of_version_4_forecasts_as_it_did(cli, name):
    Path("prior.json").write_bytes(gzip.decompress((FIXTURES / "v4" / f"{name}.json.gz").read_bytes()))
    cli.json("forecast", "prior.json", "--future", FIXTURES / "v4" / "future.csv", "--out", "out.parquet")
    expected = pd.read_csv(FIXTURES / "v4" / f"{name}.csv").iloc[:, 2:]
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet")[list(expected)], expected, rtol=1e-7)


def test_a_store_and_a_run_of_version_4_open(cli):
    shutil.copytree(FIXTURES / "v4", "v4")
    assert cli.json("verify", "v4/store")["ok"]
    assert cli.json("aside", "v4/store", "--accept", "all")["accepted"] == 1
    store = cli.json("info", "v4/store")
    assert (store["tasks"], store["rows"], store["key"]) == (5, 330, ["week"])
    assert cli.json("forget", "v4/store", "--restore", "c")["restored"] == ["c"]
    assert cli.json("info", "v4/run")["finished_repeats"] == 1
