"""The package as users get it: from a wheel or a git URL, outside the checkout, on the oldest and a recent Python."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import ROOT

pytestmark = pytest.mark.install

# A step that no linear model can follow.
TREES = """
import lifelong_dask, numpy as np, pandas as pd
X = pd.DataFrame(np.random.default_rng(0).normal(size=(2000, 3)), columns=list("abc"))
y = np.sign(X["a"] * X["b"]) + 0.1 * np.sin(X.index)
lifelong_dask.LifelongRegressor("pl-f:trees=true").fit(X, y, tasks=X.index // 50).save("trees.json")
errors = lifelong_dask.load("trees.json").predict(X, tasks=X.index // 50) - y
assert errors.var() < y.var() / 4
"""


def uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *map(str, arguments)], check=True)


@pytest.mark.parametrize("python", ["3.11", "3.13"])
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_flow_and_the_trees_run_when_installed(python, origin):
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
    subprocess.run(["env/bin/python", "-c", TREES], check=True)
