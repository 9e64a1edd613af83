"""The README's examples run, and the files in deploy/ agree with the package."""

import importlib
import re
import runpy
import shlex
import shutil
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
import yaml

from lifelong_dask import LifelongRegressor
from lifelong_dask.app.cli.arguments import build_parser
from lifelong_dask.app.commands.registry import COMMANDS
from lifelong_dask.data.families import base as family_base
from lifelong_dask.data.sources import MemoryTasks
from lifelong_dask.models import registry
from lifelong_dask.models.mixed.fit import PLF
from lifelong_dask.models.paper import ridge
from tests.helpers import ROOT, fit, source_of, synthetic

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("lifelong ")]


def test_the_readme_examples_agree(cli):
    shutil.copytree(ROOT / "data", "data")
    assert len(commands(PAGES[0])) == 3
    for command in commands(PAGES[0]):
        cli.text(*command)
    (example,), names = blocks(PAGES[0], "python"), {}
    exec(example, names)
    query = pd.read_csv("predictions.csv")
    assert names["model"].predict(query) == pytest.approx(query["prediction"].to_numpy())


def test_the_tutorial_runs(cli):
    page = ROOT / "docs" / "tutorial.md"
    exec(*blocks(page, "python"), {})
    update, predict, explain, evaluate, _ = commands(page)
    said = cli.text(*update, "--verbose")
    assert all(word in said for word in ("higher than in an average month", "40 cities", "backtest"))
    assert said.index("month=February") < said.index("month=March") < said.index("month=August")
    for command in (predict, explain):
        cli.text(*command)
    assert {"part_month", "part_task", "part_drift"} < set(pd.read_csv("forecast.csv"))
    result = cli.json(*evaluate)
    assert result["loss"] < result["baseline_loss"]


def test_the_reference_of_options_is_current():
    page = runpy.run_path(ROOT / "docs" / "make_options.py")["page"]()
    assert page == (ROOT / "docs" / "options.md").read_text(encoding="utf-8"), "Run `make options`."


def test_the_worked_method_and_family_work(monkeypatch):
    names = {"dataclass": dataclass, "ClassVar": ClassVar} | vars(ridge) | vars(family_base)
    for code in blocks(ROOT / "docs" / "architecture.md", "python"):
        exec(code, names)
    monkeypatch.setitem(registry.METHODS, "median", names["Median"])
    frame = synthetic()
    assert fit(LifelongRegressor("median"), frame).score(frame, frame["y"]) > 0.7
    frame["y"] = np.random.default_rng(0).exponential(np.exp(frame["x1"]))
    tasks = source_of([(rows[["x1"]].to_numpy(), rows["y"].to_numpy()) for _, rows in frame.groupby("task")])
    prior = PLF().fit(MemoryTasks(tasks.batch, replace(tasks.design, family=names["Waiting"]())))
    assert prior.summary().mean == pytest.approx([1], abs=0.15)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_lead_somewhere(page):
    for command in commands(page):
        assert build_parser().parse_args(command).command == command[0]
    for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / link).exists(), link


def test_the_deployments_name_real_flows_and_settings():
    for deployment in yaml.safe_load((ROOT / "deploy/prefect.yaml").read_text())["deployments"]:
        module, _, flow = deployment["entrypoint"].rpartition(".")
        assert f"def {flow}(" in (ROOT / "flows" / f"{module.rpartition('.')[2]}.py").read_text()
        COMMANDS[flow.removesuffix("_flow")].settings.checked(**deployment["parameters"]["settings"])


def test_compose_publishes_on_loopback_only_and_its_command_parses():
    services = yaml.safe_load((ROOT / "deploy/compose.yaml").read_text())["services"]
    assert {port.partition(":")[0] for service in services.values() for port in service.get("ports", ())} == {
        "127.0.0.1"
    }
    assert build_parser().parse_args(services["update"]["command"][1:]).flow == "update"


def test_composes_server_keeps_its_leases_on_disk_and_can_write_its_pages():
    server = yaml.safe_load((ROOT / "deploy/compose.yaml").read_text())["services"]["prefect"]
    (volume,) = server["volumes"]
    assert server["environment"]["PREFECT_UI_STATIC_DIRECTORY"].startswith(volume.partition(":")[2])
    importlib.import_module(server["environment"]["PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE"]).ConcurrencyLeaseStorage()
