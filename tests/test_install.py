"""The package as users get it: from a wheel or a git URL, outside the checkout, on the oldest and a recent Python."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import ROOT

pytestmark = pytest.mark.install


def uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *map(str, arguments)], check=True)


@pytest.mark.parametrize("python", ["3.11", "3.13"])
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_flow_runs_when_installed(python, origin):
    package = f"git+{ROOT.as_uri()}"
    if origin == "wheel":
        uv("build", ROOT, "--out-dir", "dist")
        (package,) = Path("dist").glob("*.whl")
    uv("venv", "--python", python, "--no-python-downloads", "env")
    uv("pip", "install", "--compile-bytecode", "--python", "env/bin/python", package)
    command = ["env/bin/lifelong", "run", "synthetic", "--out", "out", "--repeats", "2", "--json"]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    assert "Warning" not in finished.stderr
    assert json.loads(finished.stdout)["transfer_helps"]
    assert not list(Path("env/lib").glob("*/site-packages/flows"))
