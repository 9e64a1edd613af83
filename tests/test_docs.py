"""The README's examples run, and the files in deploy/ agree with the package."""

import re
import shlex
import shutil

import pandas as pd
import pytest
import yaml

from lifelong_dask.cli.arguments import build_parser
from lifelong_dask.commands.registry import COMMANDS
from tests.helpers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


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
    query = pd.read_csv("predictions.csv").query("store == 'S081'")
    assert names["task"].predict(query) == pytest.approx(query["prediction"].to_numpy())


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
